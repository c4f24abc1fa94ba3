//! JSON merge patches (RFC 7386) that touch only what changed.

pub use json_patch::merge as apply;
use serde_json::{Map, Value, json};

use super::object::Meta;

/// The patch that turns `old` into `new`. What neither mentions is left alone on the server.
pub fn diff(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else { return new.clone() };
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new.iter().filter(|(key, value)| old.get(*key) != Some(value));
    let changed = changed.map(|(key, value)| (key.clone(), diff(old.get(key).unwrap_or(&Value::Null), value)));
    Value::Object(removed.chain(changed).collect::<Map<_, _>>())
}

/// Makes `patch` fail unless the object is still the very one, and the very version, that `meta` describes.
pub fn guarded(meta: &Meta, mut patch: Value) -> Value {
    patch["metadata"]["uid"] = json!(meta.uid);
    patch["metadata"]["resourceVersion"] = json!(meta.resource_version);
    patch
}

pub fn status<S: serde::Serialize>(meta: &Meta, old: &S, new: &S) -> Value {
    guarded(meta, json!({ "status": diff(&json!(old), &json!(new)) }))
}

pub fn add_finalizer(meta: &Meta, finalizer: &str) -> Value {
    let finalizers: Vec<&str> = other_finalizers(meta, finalizer).chain([finalizer]).collect();
    guarded(meta, json!({ "metadata": { "finalizers": finalizers } }))
}

pub fn remove_finalizer(meta: &Meta, finalizer: &str) -> Value {
    let finalizers: Vec<&str> = other_finalizers(meta, finalizer).collect();
    guarded(meta, json!({ "metadata": { "finalizers": finalizers } }))
}

fn other_finalizers<'a>(meta: &'a Meta, ours: &'a str) -> impl Iterator<Item = &'a str> {
    meta.finalizers.iter().map(String::as_str).filter(move |finalizer| *finalizer != ours)
}

/// Whether Go's `omitempty` would leave `value` out, at every depth.
pub fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(set) => !set,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_zero),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_diff_names_changed_and_removed_fields_only() {
        let old = json!({ "same": 1, "gone": 2, "map": { "same": 1, "gone": 2 }, "list": [1, 2] });
        let new = json!({ "same": 1, "new": 3, "map": { "same": 1 }, "list": [1] });
        assert_eq!(diff(&old, &new), json!({ "gone": null, "new": 3, "map": { "gone": null }, "list": [1] }));
    }
}
