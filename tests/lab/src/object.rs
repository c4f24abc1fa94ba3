//! Reading the fields that Kubernetes objects have in common.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

/// The string, or `""` for anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The list, or an empty one for anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A base64 field, such as a Secret's value or a CSR's request.
pub fn bytes(value: &Value) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(value.as_str()?).ok()
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// The conditions of an object, or of one manifest in a ManifestWork's status.
pub fn conditions(holder: &Value) -> &[Value] {
    items(holder.get("conditions").unwrap_or(&holder["status"]["conditions"]))
}

pub fn condition<'a>(holder: &'a Value, kind: &str) -> Option<&'a Value> {
    conditions(holder).iter().find(|condition| condition["type"] == kind)
}

pub fn is_true(holder: &Value, kind: &str) -> bool {
    condition(holder, kind).is_some_and(|condition| condition["status"] == "True")
}

/// Like [`condition`], but only if it speaks of the object's present generation.
pub fn current_condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    condition(object, kind).filter(|condition| condition["observedGeneration"] == object["metadata"]["generation"])
}

/// The status of each manifest of a ManifestWork, in spec order.
pub fn manifest_statuses(work: &Value) -> &[Value] {
    items(&work["status"]["resourceStatus"]["manifests"])
}

/// The URL path of an API version: `/api/v1`, `/apis/apps/v1`.
pub fn api_root(api_version: &str) -> String {
    if api_version.contains('/') { format!("/apis/{api_version}") } else { format!("/api/{api_version}") }
}

/// Like `assert_eq!`, but names each place where two large values differ.
#[track_caller]
pub fn assert_same(what: &str, found: &Value, expected: &Value) {
    let differences = differences("", found, expected);
    assert!(differences.is_empty(), "{what} differs:\n{}", differences.join("\n"));
}

fn differences(path: &str, found: &Value, expected: &Value) -> Vec<String> {
    match (found, expected) {
        _ if found == expected => Vec::new(),
        (Value::Object(a), Value::Object(b)) => {
            let (keys, absent) = (a.keys().chain(b.keys()).collect::<BTreeSet<_>>(), Value::from("(absent)"));
            let under = |key: &String| {
                differences(&format!("{path}/{key}"), a.get(key).unwrap_or(&absent), b.get(key).unwrap_or(&absent))
            };
            keys.into_iter().flat_map(under).collect()
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            a.iter().zip(b).enumerate().flat_map(|(at, (a, b))| differences(&format!("{path}/{at}"), a, b)).collect()
        }
        _ => vec![format!("  {path}: found {found}, expected {expected}")],
    }
}
