//! CEL's values: where they come from, their types, optionals, and how they print.

use std::sync::Arc;

use cel::{
    Value,
    objects::{Key, Map, Opaque, OptionalValue},
};
use serde_json::Value as Json;

const TYPES: &str = "bool bytes double int list map null_type optional_type string type uint google.protobuf.Duration \
                     google.protobuf.Timestamp net.IP net.CIDR kubernetes.Quantity kubernetes.Semver kubernetes.URL";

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
    downcast(value)
}

pub fn downcast<T: Opaque>(value: &Value) -> Option<&T> {
    if let Value::Opaque(opaque) = value { opaque.downcast_ref() } else { None }
}

/// Numbers of all three types find each other in a map, and index a list.
#[expect(clippy::cast_possible_truncation, reason = "it is whole and in range")]
pub fn as_key(value: &Value) -> Option<Key> {
    match value {
        Value::Float(number) => (number.fract() == 0.0 && number.abs() < 9e18).then_some(Key::Int(*number as i64)),
        _ => value.clone().try_into().ok(),
    }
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
    TYPES.split(' ').any(|known| known == name).then(|| Value::Opaque(Arc::new(Type(name.into()))))
}

/// The name of a value that is itself a type.
pub fn type_denoted(value: &Value) -> Option<&str> {
    downcast::<Type>(value).map(|Type(name)| name.as_str())
}

pub fn type_name(value: &Value) -> String {
    match value {
        Value::Float(_) => "double".into(),
        Value::Null => "null_type".into(),
        Value::Duration(_) => "google.protobuf.Duration".into(),
        Value::Timestamp(_) => "google.protobuf.Timestamp".into(),
        Value::Opaque(opaque) => opaque.runtime_type_name().into(),
        other => other.type_of().to_string(),
    }
}
