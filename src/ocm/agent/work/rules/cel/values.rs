//! CEL's values: where they come from, their types, optionals, and how they print.

use std::sync::Arc;

use cel::{
    Value,
    objects::{Key, Map, Opaque, OptionalValue},
};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value as Json;

use super::super::spec_hash::go_float;

const TYPES: [&str; 11] =
    ["bool", "bytes", "double", "int", "list", "map", "null_type", "optional_type", "string", "type", "uint"];

/// Whole numbers are ints, as in Go. The crate's own conversion makes them uints.
pub fn from_json(json: Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(truth) => truth.into(),
        Json::Number(number) => number.as_i64().map_or_else(|| number.as_f64().into(), Value::Int),
        Json::String(text) => text.into(),
        Json::Array(items) => Value::List(Arc::new(items.into_iter().map(from_json).collect())),
        Json::Object(fields) => {
            let fields = fields.into_iter().map(|(name, value)| (Key::from(name), from_json(value)));
            Value::Map(Map { map: Arc::new(fields.collect()) })
        }
    }
}

pub fn optional(content: Option<Value>) -> Value {
    Value::Opaque(Arc::new(content.map_or_else(OptionalValue::none, OptionalValue::of)))
}

pub fn as_optional(value: &Value) -> Option<&OptionalValue> {
    if let Value::Opaque(opaque) = value { opaque.downcast_ref() } else { None }
}

#[derive(Debug, Eq, PartialEq)]
struct Type(String);

impl Opaque for Type {
    fn runtime_type_name(&self) -> &'static str {
        "type"
    }
}

pub fn type_of(value: &Value) -> Value {
    Value::Opaque(Arc::new(Type(type_name(value))))
}

pub fn type_named(name: &str) -> Option<Value> {
    TYPES.contains(&name).then(|| Value::Opaque(Arc::new(Type(name.into()))))
}

pub fn type_name(value: &Value) -> String {
    match value {
        Value::Float(_) => "double".into(),
        Value::Null => "null_type".into(),
        Value::Opaque(opaque) => opaque.runtime_type_name().into(),
        other => other.type_of().to_string(),
    }
}

/// As cel-go's `string()` and `%s` do.
pub fn print(value: &Value) -> String {
    match value {
        Value::Null => "null".into(),
        Value::Bool(truth) => truth.to_string(),
        Value::Int(number) => number.to_string(),
        Value::UInt(number) => number.to_string(),
        Value::Float(number) => go_float(*number),
        Value::String(text) => text.to_string(),
        Value::Bytes(bytes) => String::from_utf8_lossy(bytes).into(),
        Value::Duration(span) => format!("{}s", span.as_seconds_f64()),
        Value::Timestamp(time) => {
            let text = time.to_rfc3339();
            text.parse::<Timestamp>().map_or(text, |time| time.to_string())
        }
        Value::List(items) => format!("[{}]", items.iter().map(print).collect::<Vec<_>>().join(", ")),
        Value::Map(fields) => {
            let mut fields: Vec<_> = fields.map.iter().collect();
            fields.sort_unstable_by_key(|(key, _)| *key);
            let fields: Vec<_> = fields.iter().map(|(key, value)| format!("{key}: {}", print(value))).collect();
            format!("{{{}}}", fields.join(", "))
        }
        Value::Function(..) | Value::Opaque(_) => type_name(value),
    }
}
