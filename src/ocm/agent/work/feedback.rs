//! Values that a work asks to have read from its objects.

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::Value;

use crate::{
    ocm::{
        api::work::{FeedbackKind, FeedbackPath, FeedbackRule, FeedbackValue, FieldValue},
        update::kind_of,
    },
    runtime::jsonpath::JsonPath,
};

#[derive(Debug, Default)]
pub struct Readings {
    pub has_rules: bool,
    pub values: Vec<FeedbackValue>,
    pub errors: Vec<String>,
}

/// `max_raw` is the longest JSON value to report, or `None` to report none.
pub fn read(object: &Value, rules: &[FeedbackRule], max_raw: Option<usize>) -> Readings {
    let mut readings = Readings { has_rules: !rules.is_empty(), ..Readings::default() };
    let mut take = |name: &str, found: Result<Option<FieldValue>>| match found {
        // The hub refuses a whole status in which a name comes twice.
        Ok(Some(field_value)) if readings.values.iter().all(|value| value.name != name) => {
            readings.values.push(FeedbackValue { name: name.into(), field_value });
        }
        Ok(_) => {}
        Err(error) => readings.errors.push(format!("{name}: {error:#}")),
    };
    for rule in rules {
        match rule.kind {
            FeedbackKind::WellKnownStatus => match well_known(object) {
                Ok(paths) => paths.iter().for_each(|(name, path)| take(name, value_at(object, path, max_raw))),
                Err(error) => take("WellKnownStatus", Err(error)),
            },
            FeedbackKind::JsonPaths => {
                for FeedbackPath { name, path, version } in &rule.json_paths {
                    take(name, check_version(object, version).and_then(|()| value_at(object, path, max_raw)));
                }
            }
        }
    }
    readings
}

fn well_known(object: &Value) -> Result<&'static [(&'static str, &'static str)]> {
    Ok(match kind_of(object) {
        ("apps", "Deployment") => &[
            ("ReadyReplicas", ".status.readyReplicas"),
            ("Replicas", ".status.replicas"),
            ("AvailableReplicas", ".status.availableReplicas"),
        ],
        ("apps", "DaemonSet") => &[
            ("NumberReady", ".status.numberReady"),
            ("DesiredNumberScheduled", ".status.desiredNumberScheduled"),
            ("NumberAvailable", ".status.numberAvailable"),
        ],
        ("batch", "Job") => &[
            ("JobComplete", r#".status.conditions[?(@.type=="Complete")].status"#),
            ("JobSucceeded", ".status.succeeded"),
        ],
        ("", "Pod") => {
            &[("PodReady", r#".status.conditions[?(@.type=="Ready")].status"#), ("PodPhase", ".status.phase")]
        }
        (_, kind) => bail!("a {kind} has no well-known status: use JSONPaths"),
    })
}

fn check_version(object: &Value, wanted: &str) -> Result<()> {
    let version = object["apiVersion"].as_str().and_then(|text| text.rsplit('/').next()).unwrap_or_default();
    ensure!(wanted.is_empty() || wanted == version, "the path is for version {wanted}, and the object has {version}");
    Ok(())
}

fn value_at(object: &Value, path: &str, max_raw: Option<usize>) -> Result<Option<FieldValue>> {
    let found = path.parse::<JsonPath>()?.find(object)?;
    let typed = |kind: &str| FieldValue { kind: kind.into(), ..FieldValue::default() };
    let json = match (found.as_slice(), max_raw) {
        ([] | [Value::Null], _) | ([Value::Null, ..], None) => return Ok(None),
        ([_, _, ..], Some(_)) => serde_json::to_string(&found)?,
        ([Value::String(text), ..], _) => {
            return Ok(Some(FieldValue { string: Some(text.clone()), ..typed("String") }));
        }
        ([Value::Bool(truth), ..], _) => return Ok(Some(FieldValue { boolean: Some(*truth), ..typed("Boolean") })),
        ([number, ..], _) if number.is_i64() => {
            return Ok(Some(FieldValue { integer: number.as_i64(), ..typed("Integer") }));
        }
        ([other, ..], _) => other.to_string(),
    };
    let max = max_raw.context("a fraction, map or list needs gate RawFeedbackJsonString")?;
    let json = escape_as_go_does(json);
    ensure!(json.len() <= max, "the value is longer than --max-json-raw-length ({max})");
    Ok(Some(FieldValue { json_raw: Some(json), ..typed("JsonRaw") }))
}

fn escape_as_go_does(json: String) -> String {
    ['<', '>', '&', '\u{2028}', '\u{2029}']
        .into_iter()
        .fold(json, |json, c| json.replace(c, &format!("\\u{:04x}", u32::from(c))))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn values(path: &str, max_raw: Option<usize>) -> (Value, usize) {
        let object =
            json!({ "apiVersion": "v1", "list": [{ "a": "x" }, { "a": "<" }], "half": 0.5, "n": 2, "none": null });
        let rules = json!([{ "type": "JSONPaths", "jsonPaths": [{ "name": "v", "path": path }] }]);
        let readings = read(&object, &serde_json::from_value::<Vec<_>>(rules).unwrap(), max_raw);
        (json!(readings.values.first().map(|value| &value.field_value)), readings.errors.len())
    }

    #[test]
    fn each_kind_of_value_has_its_form() {
        for (path, max_raw, value, errors) in [
            (".n", None, json!({ "type": "Integer", "integer": 2 }), 0),
            (".none", Some(99), json!(null), 0),
            (".missing.too", None, json!(null), 0),
            (".list[*].a", None, json!({ "type": "String", "string": "x" }), 0),
            (".list[*].a", Some(99), json!({ "type": "JsonRaw", "jsonRaw": r#"["x","\u003c"]"# }), 0),
            (".half", Some(3), json!({ "type": "JsonRaw", "jsonRaw": "0.5" }), 0),
            (".half", Some(2), json!(null), 1),
            (".half", None, json!(null), 1),
            (".list[", None, json!(null), 1),
        ] {
            assert_eq!(values(path, max_raw), (value, errors), "{path} {max_raw:?}");
        }
    }
}
