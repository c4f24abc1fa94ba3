//! What a server-side apply would make of an object. Its `managedFields` stand in for the schema: they show which
//! lists merge by key, which maps are replaced whole, and who owns what.

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use http::StatusCode;
use serde_json::{Map, Value, json};

use super::refusal;
use crate::runtime::{
    client::{Error, Path},
    quantity::Quantity,
};

/// The `fieldsV1` trees of those who own something at one place in the object.
#[derive(Clone)]
struct Owners<'a> {
    ours: Option<&'a Value>,
    others: Vec<&'a Value>,
    /// Whether a field that another owns is taken from them.
    is_forced: bool,
}

pub fn applied(live: &Value, manifest: &Value, path: &Path) -> Result<Value, Error> {
    let manager = path.parameter("fieldManager").unwrap_or_default();
    merged(live, manifest, &manager, path.parameter("force").is_some_and(|force| force == "true"))
}

fn merged(live: &Value, manifest: &Value, manager: &str, is_forced: bool) -> Result<Value, Error> {
    let entries = live["metadata"]["managedFields"].as_array().into_iter().flatten();
    let (ours, others): (Vec<_>, Vec<_>) =
        entries.partition(|it| it["manager"] == manager && it["operation"] == "Apply");
    let others = others.into_iter().map(|entry| &entry["fieldsV1"]).collect();
    let owners = Owners { ours: ours.first().map(|entry| &entry["fieldsV1"]), others, is_forced };
    let mut object = owners.merge("", live, manifest)?;
    if live["kind"] == "Secret"
        && let Some(Value::Object(strings)) = object.as_object_mut().and_then(|fields| fields.remove("stringData"))
    {
        let encoded = strings.iter().map(|(key, text)| (key.clone(), json!(text.as_str().map(|it| BASE64.encode(it)))));
        crate::runtime::patch::apply(&mut object, &json!({ "data": encoded.collect::<Map<_, _>>() }));
    }
    Ok(object)
}

impl<'a> Owners<'a> {
    fn at(&self, is_step: impl Fn(&str) -> bool) -> Self {
        let below = |tree: &'a Value| tree.as_object()?.iter().find(|(step, _)| is_step(step)).map(|(_, below)| below);
        let others = self.others.iter().copied().filter_map(below).collect();
        Self { ours: self.ours.and_then(below), others, is_forced: self.is_forced }
    }

    fn steps(&self) -> impl Iterator<Item = &'a str> {
        let trees = self.ours.into_iter().chain(self.others.iter().copied());
        trees.filter_map(Value::as_object).flatten().map(|(step, _)| step.as_str()).filter(|step| *step != ".")
    }

    /// Owned as a whole, as a Service's selector is.
    fn is_atomic(&self) -> bool {
        (self.ours.is_some() || !self.others.is_empty()) && self.steps().next().is_none()
    }

    fn merge(&self, place: &str, live: &Value, sent: &Value) -> Result<Value, Error> {
        match (live, sent) {
            (Value::Object(held), Value::Object(fields)) if !self.is_atomic() || held.is_empty() => {
                let mut merged = Map::new();
                let field = |key: &str| self.at(|step| step.strip_prefix("f:") == Some(key));
                for (key, old) in held.iter().filter(|(key, _)| !fields.contains_key(*key)) {
                    merged.extend(field(key).unsent(old).map(|left| (key.clone(), left)));
                }
                for (key, value) in fields {
                    merged.insert(key.clone(), field(key).merge(&format!("{place}.{key}"), &live[key], value)?);
                }
                Ok(merged.into())
            }
            (Value::Array(held), Value::Array(items)) if self.steps().next().is_some() => {
                self.merge_list(place, held, items)
            }
            _ if self.is_forced || self.others.is_empty() || live.is_null() || holds(live, sent) => Ok(sent.clone()),
            _ => Err(refusal(StatusCode::CONFLICT, &format!("another field manager owns {place}"))),
        }
    }

    /// Our items take each other's places, in the order in which they are sent.
    fn merge_list(&self, place: &str, held: &[Value], items: &[Value]) -> Result<Value, Error> {
        let keys = self.steps().find_map(|step| serde_json::from_str::<Map<_, _>>(step.strip_prefix("k:")?).ok());
        let is_same = |old: &Value, new: &Value| match &keys {
            // A key that is not sent, such as a port's protocol, is at its default.
            Some(keys) => keys.keys().all(|key| new[key].is_null() || new[key] == old[key]),
            None => old == new,
        };
        let mut ours = Vec::new();
        for item in items {
            let old = held.iter().find(|old| is_same(old, item));
            ours.push(old.map_or_else(|| Ok(item.clone()), |old| self.item(old).merge(place, old, item))?);
        }
        let mut ours = ours.into_iter();
        let slot = |old: &Value| {
            if items.iter().any(|item| is_same(old, item)) { ours.next() } else { self.item(old).unsent(old) }
        };
        let mut merged: Vec<_> = held.iter().filter_map(slot).collect();
        merged.extend(ours);
        Ok(merged.into())
    }

    fn item(&self, item: &Value) -> Self {
        self.at(|step| match (step.get(..2), step.get(2..).and_then(|json| serde_json::from_str::<Value>(json).ok())) {
            (Some("k:"), Some(Value::Object(keys))) => keys.iter().all(|(key, value)| item[key] == *value),
            (Some("v:"), Some(value)) => value == *item,
            _ => false,
        })
    }

    /// What is left of a value that is not sent: all but what we alone own.
    fn unsent(&self, live: &Value) -> Option<Value> {
        let Some(ours) = self.ours else { return Some(live.clone()) };
        if self.others.is_empty() && (self.is_atomic() || ours.get(".").is_some()) {
            return None;
        }
        let nothing = match live {
            Value::Object(_) if !self.is_atomic() => json!({}),
            Value::Array(_) if !self.is_atomic() => json!([]),
            _ => return Some(live.clone()),
        };
        self.merge("", live, &nothing).ok().filter(|left| *left != nothing)
    }
}

/// Whether `live` is `sent`, apart from defaults and spelling.
fn holds(live: &Value, sent: &Value) -> bool {
    match (live, sent) {
        (Value::Object(_), Value::Object(fields)) => fields.iter().all(|(key, value)| holds(&live[key], value)),
        (Value::Array(held), Value::Array(items)) => {
            held.len() == items.len() && held.iter().zip(items).all(|(old, new)| holds(old, new))
        }
        _ => live == sent || Quantity::from_json(sent).is_some_and(|amount| Some(amount) == Quantity::from_json(live)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn live() -> Value {
        let entry = |manager, spec| json!({ "manager": manager, "operation": "Apply", "fieldsV1": { "f:spec": spec } });
        let item = |name: &str| json!({ format!(r#"k:{{"name":"{name}"}}"#): { ".": {}, "f:name": {}, "f:v": {} } });
        let entries = [
            entry("us", json!({ "f:ours": {}, "f:shared": {}, "f:selector": {}, "f:list": item("a") })),
            entry("them", json!({ "f:theirs": {}, "f:shared": {}, "f:list": item("b") })),
        ];
        let list = json!([{ "name": "b", "v": 1 }, { "name": "a", "v": 1, "default": 1 }]);
        let spec = json!({ "ours": 1, "theirs": 1, "shared": 1, "default": 1, "selector": { "x": 1 }, "list": list });
        json!({ "metadata": { "managedFields": entries }, "spec": spec })
    }

    fn after(spec: &Value, is_forced: bool) -> Result<Value, Error> {
        merged(&live(), &json!({ "spec": spec }), "us", is_forced).map(|mut object| object["spec"].take())
    }

    #[test]
    fn only_what_we_alone_own_goes_when_it_is_no_longer_sent() {
        let expected = json!({ "theirs": 1, "shared": 1, "default": 1, "list": [{ "name": "b", "v": 1 }] });
        assert_eq!(after(&json!({}), false).unwrap(), expected);
    }

    #[test]
    fn a_keyed_list_merges_and_an_atomic_map_is_replaced() {
        let sent = json!({ "selector": { "y": 1 }, "list": [{ "name": "a", "v": 2 }, { "name": "c" }] });
        let after = after(&sent, false).unwrap();
        assert_eq!(after["selector"], sent["selector"]);
        let list = json!([{ "name": "b", "v": 1 }, { "name": "a", "v": 2, "default": 1 }, { "name": "c" }]);
        assert_eq!(after["list"], list);
    }

    #[test]
    fn anothers_field_changes_only_by_force() {
        assert!(after(&json!({ "theirs": 1 }), false).is_ok());
        assert!(after(&json!({ "theirs": 2 }), false).unwrap_err().is_conflict());
        assert_eq!(after(&json!({ "theirs": 2 }), true).unwrap()["theirs"], 2);
    }
}
