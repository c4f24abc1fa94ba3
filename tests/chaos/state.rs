//! Makes objects comparable between runs.

use lab::object::{conditions, items, name, text};
use serde_json::{Value, json};

/// What an object says, without the API server's bookkeeping and the conditions' prose.
pub fn gist(object: &Value, more: &[&str]) -> Value {
    let metadata = &object["metadata"];
    let condition = |held: &Value| format!("{}={}", text(&held["type"]), text(&held["status"]));
    let mut gist = json!({
        "finalizers": metadata["finalizers"],
        "is_deleting": metadata["deletionTimestamp"].is_string(),
        "owners": items(&metadata["ownerReferences"]).len(),
        "conditions": conditions(&object["status"]).iter().map(condition).collect::<Value>(),
    });
    for pointer in more {
        gist[*pointer] = object.pointer(pointer).cloned().unwrap_or_default();
    }
    gist
}

/// The [`gist`] of each, by namespace and name.
pub fn gists(objects: &[Value], more: &[&str]) -> Value {
    let key = |object: &Value| format!("{}/{}", text(&object["metadata"]["namespace"]), name(object));
    objects.iter().map(|object| (key(object), gist(object, more))).collect()
}

/// Replaces each word by its stand-in, in keys too, drops the fields that are `noise`, and sorts every list.
pub fn plain(state: &Value, words: &[(String, String)], noise: &[&str]) -> Value {
    let words = words.iter().filter(|(word, _)| !word.is_empty());
    let mut state =
        serde_json::from_str(&words.fold(state.to_string(), |all, (word, by)| all.replace(word, by))).unwrap();
    tidy(&mut state, noise);
    state
}

fn tidy(value: &mut Value, noise: &[&str]) {
    match value {
        Value::Object(fields) => {
            fields.retain(|key, _| !noise.contains(&key.as_str()));
            fields.values_mut().for_each(|field| tidy(field, noise));
        }
        Value::Array(list) => {
            list.iter_mut().for_each(|item| tidy(item, noise));
            list.sort_by_key(Value::to_string);
        }
        _ => {}
    }
}

pub fn count(value: &Value) -> usize {
    value.as_object().map_or_else(|| items(value).len(), serde_json::Map::len)
}
