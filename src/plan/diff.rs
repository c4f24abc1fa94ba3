//! The fields in which two versions of a Kubernetes object differ, with nothing that a Secret holds.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Field, change::HIDDEN};

/// A change's headline has these, or only the server sets them.
const NOT_SHOWN: [&str; 11] = [
    "apiVersion",
    "kind",
    "status",
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "metadata.resourceVersion",
    "metadata.generation",
    "metadata.creationTimestamp",
    "metadata.deletionTimestamp",
    "metadata.managedFields",
];
/// A copy of a whole manifest, with any Secret that is in it.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// A Secret may lie anywhere, as one does in a ManifestWork or a policy.
#[derive(Clone, Copy, PartialEq)]
enum Shown {
    All,
    /// The metadata of a Secret, whose annotations tools copy its data to.
    ButAnnotations,
    Keys,
    Nothing,
}

/// Null stands for an object that does not exist.
pub fn fields(old: &Value, new: &Value) -> Vec<Field> {
    fields_at("", old, new)
}

pub fn fields_at(path: &str, old: &Value, new: &Value) -> Vec<Field> {
    let mut found = Vec::new();
    compare(path, old, new, Shown::All, &mut found);
    found
}

fn compare(path: &str, old: &Value, new: &Value, shown: Shown, found: &mut Vec<Field>) {
    if old == new || NOT_SHOWN.contains(&path) {
        return;
    }
    let is_map = |value: &Value| value.as_object().is_some_and(|fields| !fields.is_empty());
    let has_parts = |value: &Value| value.as_array().is_some_and(|items| items.iter().any(|item| !is_plain(item)));
    match (old, new) {
        (Value::Null, _) if path.ends_with(".openAPIV3Schema") => {
            found.push(Field { name: path.into(), old: None, new: Some("(a schema)".into()) });
        }
        (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null)
            if shown != Shown::Nothing && (is_map(old) || is_map(new)) =>
        {
            let is_secret = old["kind"] == "Secret" || new["kind"] == "Secret";
            let keys: BTreeSet<_> =
                [old, new].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys()).collect();
            for key in keys {
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                compare(&path, &old[key], &new[key], shown.below(key, is_secret), found);
            }
        }
        (Value::Array(_) | Value::Null, Value::Array(_) | Value::Null)
            if shown == Shown::All && (has_parts(old) || has_parts(new) || (old.is_array() && new.is_array())) =>
        {
            let [old, new] = [old, new].map(|list| list.as_array().map_or(&[][..], Vec::as_slice));
            compare_lists(path, old, new, found);
        }
        _ => {
            // A value that changes its type is not taken apart, so nothing says what is in it.
            let is_open = |value: &Value| is_plain(value) || !value.to_string().contains("Secret");
            let is_shown = shown == Shown::All && is_open(old) && is_open(new);
            let text = |value: &Value| match value {
                Value::Null => None,
                _ if !is_shown => Some(HIDDEN.to_owned()),
                Value::String(text)
                    if !text.is_empty() && [old, new].iter().all(|it| it.is_string() || it.is_null()) =>
                {
                    Some(text.clone())
                }
                _ => Some(value.to_string()),
            };
            found.push(Field { name: path.into(), old: text(old), new: text(new) });
        }
    }
}

/// Items are matched by name, or else by being equal. Those that are left over pair up in their order.
fn compare_lists(path: &str, old: &[Value], new: &[Value], found: &mut Vec<Field>) {
    let mut unmatched: Vec<_> = old.iter().enumerate().collect();
    let mut take = |is_it: &dyn Fn(&Value) -> bool| {
        unmatched.iter().position(|(_, item)| is_it(item)).map(|at| unmatched.remove(at))
    };
    let mut partners: Vec<_> = new.iter().map(|item| take(&|other| other == item)).collect();
    for (item, partner) in new.iter().zip(&mut partners).filter(|(item, _)| item["name"].is_string()) {
        *partner = partner.or_else(|| take(&|other| other["name"] == item["name"]));
    }
    if !partners.iter().flatten().map(|(at, _)| at).is_sorted() {
        found.push(Field { name: format!("{path} (order)"), old: None, new: None });
    }
    let place =
        |at: usize, item: &Value| format!("{path}[{}]", item["name"].as_str().map_or(at.to_string(), Into::into));
    for (at, (item, partner)) in new.iter().zip(partners).enumerate() {
        let partner = partner.or_else(|| take(&|other| !other["name"].is_string() && !item["name"].is_string()));
        compare(&place(at, item), partner.map_or(&Value::Null, |(_, other)| other), item, Shown::All, found);
    }
    unmatched.into_iter().for_each(|(at, item)| compare(&place(at, item), item, &Value::Null, Shown::All, found));
}

fn is_plain(value: &Value) -> bool {
    !value.is_object() && !value.is_array()
}

impl Shown {
    fn below(self, key: &str, is_in_secret: bool) -> Self {
        match (self, key) {
            (Self::Keys | Self::Nothing, _) | (_, LAST_APPLIED) => Self::Nothing,
            (Self::ButAnnotations, "annotations") => Self::Keys,
            (_, "apiVersion" | "kind" | "type" | "immutable") => Self::All,
            (_, "metadata") if is_in_secret => Self::ButAnnotations,
            _ if is_in_secret => Self::Keys,
            _ => Self::All,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::Change;

    fn told(old: &Value, new: &Value) -> String {
        Change { fields: fields(old, new), ..Change::update("A", "a") }.to_string().replace("update A a: ", "")
    }

    #[test]
    fn list_items_are_followed_by_name_or_by_value() {
        let pod = |first, args, second| json!({ "c": [{ "name": first, "args": args }, { "name": second }], "status": first });
        let old = pod("a", json!(["-x", "-y=1"]), "b");
        assert_eq!(
            told(&old, &pod("a", json!(["-y=2"]), "c")),
            "c[a].args[0] -x -> -y=2; c[a].args[1] --y=1; c[c].name +c; c[b].name -b"
        );
        assert_eq!(told(&old, &pod("a", json!(["-y=1", "-x"]), "b")), "c[a].args (order)");
        assert_eq!(told(&json!({ "n": 1 }), &json!({ "n": "1", "e": {} })), r#"e +{}; n 1 -> "1""#);
    }

    #[test]
    fn a_secrets_values_are_hidden_wherever_it_lies_and_whatever_their_shape() {
        let secret = |value: Value| {
            let metadata = json!({ "annotations": { "copy": value }, "labels": { "shown": "yes" } });
            json!({ "kind": "Secret", "metadata": metadata, "data": { "key": value }, "stringData": [value] })
        };
        let wrapped = |inner: &Value| json!({ "metadata": { "annotations": { LAST_APPLIED: inner.to_string() } }, "spec": { "items": [inner] } });
        let versions = [Value::Null, secret(json!("hunter")), secret(json!({ "hunter": ["hunter"] }))];
        let versions = [&versions[..], &versions.each_ref().map(wrapped), &[json!({ "spec": 1 })]].concat();
        for (old, new) in versions.iter().flat_map(|old| versions.iter().map(move |new| (old, new))) {
            assert!(!told(old, new).contains("hunter"), "{}", told(old, new));
        }
        let expected =
            "data.key +(hidden); metadata.annotations.copy +(hidden); metadata.labels.shown +yes; stringData +(hidden)";
        assert_eq!(told(&versions[0], &versions[1]), expected);
    }
}
