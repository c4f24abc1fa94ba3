//! Where a live object fails to contain a wanted one.

use serde_json::Value;

use crate::runtime::{digest::fingerprint, patch::is_zero, quantity::Quantity};

/// Maps whose values the API server rewrites as canonical quantities.
const QUANTITY_MAPS: [&str; 9] =
    ["limits", "requests", "hard", "capacity", "overhead", "default", "defaultRequest", "max", "min"];

/// Holds no value, so that it can be logged.
#[derive(Debug, Hash, PartialEq)]
pub struct Difference {
    pub path: String,
    /// A fingerprint of what is there instead.
    found: u64,
    /// The API server may well have stored the wanted value like this: it drops zeros and respells quantities.
    pub is_cosmetic: bool,
    /// Found by [`added_at`].
    pub is_addition: bool,
}

/// Leaves out `status`, which no manifest governs.
pub fn missing_from(live: &Value, wanted: &Value) -> Vec<Difference> {
    let fields = wanted.as_object().into_iter().flatten().filter(|(key, _)| *key != "status");
    fields.flat_map(|(key, value)| under(key, value, &live[key])).collect()
}

/// What only `live` has at a JSON pointer, which the caller knows that another writer has set.
pub fn added_at(pointer: &str, live: &Value, wanted: &Value) -> Option<Difference> {
    let found = live.pointer(pointer)?;
    has_more(found, wanted.pointer(pointer).unwrap_or(&Value::Null)).then(|| Difference {
        path: pointer.trim_start_matches('/').replace('/', ".").replace("~1", "/").replace("~0", "~"),
        found: fingerprint(found),
        is_cosmetic: false,
        is_addition: true,
    })
}

fn has_more(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (Value::Object(fields), _) => fields.iter().any(|(key, value)| has_more(value, &wanted[key])),
        (Value::Array(items), Value::Array(wanted)) => items.iter().zip(wanted).any(|(a, b)| has_more(a, b)),
        _ => wanted.is_null() && !live.is_null(),
    }
}

pub(super) fn under(path: &str, wanted: &Value, live: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    compare(&mut path.to_owned(), wanted, live, &mut found);
    found
}

fn compare(path: &mut String, wanted: &Value, live: &Value, found: &mut Vec<Difference>) {
    let mut descend = |step: &[&str], wanted: &Value, live: &Value| {
        if wanted != live {
            let length = path.len();
            path.extend(step.iter().copied());
            compare(path, wanted, live, found);
            path.truncate(length);
        }
    };
    match (wanted, live) {
        (Value::Null, _) => {}
        (Value::Object(fields), Value::Object(_) | Value::Null) if !fields.is_empty() || live.is_object() => {
            fields.iter().for_each(|(key, value)| descend(&[".", key], value, &live[key]));
        }
        (Value::Array(wanted), Value::Array(live)) if wanted.len() == live.len() => {
            wanted.iter().zip(live).enumerate().for_each(|(at, (a, b))| descend(&["[", &at.to_string(), "]"], a, b));
        }
        (Value::Number(a), Value::Number(b)) if (a.is_f64() || b.is_f64()) && a.as_f64() == b.as_f64() => {}
        _ if wanted == live => {}
        _ => {
            let is_cosmetic = is_cosmetic(path, wanted, live);
            found.push(Difference { path: path.clone(), found: fingerprint(live), is_cosmetic, is_addition: false });
        }
    }
}

fn is_cosmetic(path: &str, wanted: &Value, live: &Value) -> bool {
    // An empty string is a value like any other here.
    if ["data.", "binaryData.", "metadata.labels.", "metadata.annotations."].iter().any(|map| path.starts_with(map)) {
        return false;
    }
    let holds_quantities = path.ends_with(".sizeLimit") || path.split('.').any(|step| QUANTITY_MAPS.contains(&step));
    let amount = Quantity::from_json(wanted).filter(|_| holds_quantities);
    (live.is_null() && is_zero(wanted)) || (amount.is_some() && amount == Quantity::from_json(live))
}
