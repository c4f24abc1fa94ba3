//! Builds a `CustomResourceDefinition` from the Rust types that read and write the resource.

use std::borrow::Cow;

use schemars::{
    JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema, transform::RecursiveTransform,
};
use serde_json::{Value, json};

use super::client::Resource;

pub const QUALIFIED_NAME: &str =
    r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$";

/// Declares a type that stands only for a schema, for use in `#[schemars(with = …)]`.
macro_rules! schema_type {
    ($name:ident, $schema:tt) => {
        pub enum $name {}

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

schema_type!(DateTime, { "type": "string", "format": "date-time" });
schema_type!(Integer, { "type": "integer" });
schema_type!(Base64, { "type": "string", "format": "byte" });
schema_type!(EmbeddedObject, {
    "type": "object",
    "x-kubernetes-embedded-resource": true,
    "x-kubernetes-preserve-unknown-fields": true,
});
schema_type!(Quantity, {
    "anyOf": [{ "type": "integer" }, { "type": "string" }],
    "pattern": r"^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$",
    "x-kubernetes-int-or-string": true,
});

pub struct Definition {
    pub resource: Resource,
    pub kind: &'static str,
    pub description: &'static str,
    pub scope: Scope,
    pub spec: Value,
    pub status: Option<Value>,
}

#[derive(Debug)]
pub enum Scope {
    Cluster,
    Namespaced,
}

impl Definition {
    pub fn build(self) -> Value {
        let Self { resource: Resource { group, version, plural }, kind, description, scope, spec, status } = self;
        let mut served = json!({
            "name": version,
            "served": true,
            "storage": true,
            "schema": { "openAPIV3Schema": {
                "type": "object",
                "description": description,
                "properties": {
                    "apiVersion": { "type": "string" },
                    "kind": { "type": "string" },
                    "metadata": { "type": "object" },
                    "spec": spec,
                },
            }},
        });
        if let Some(status) = status {
            served["schema"]["openAPIV3Schema"]["properties"]["status"] = status;
            served["subresources"] = json!({ "status": {} });
        }
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": { "name": format!("{plural}.{group}") },
            "spec": {
                "group": group,
                "names": {
                    "kind": kind,
                    "listKind": format!("{kind}List"),
                    "plural": plural,
                    "singular": kind.to_lowercase(),
                },
                "scope": format!("{scope:?}"),
                "versions": [served],
            },
        })
    }
}

/// The structural schema of `T`, in the form that controller-gen gives a Go type.
pub fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None))
        .with_transform(RecursiveTransform(make_structural));
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// An absent field is not a null one, and a Rust zero value is not an API default.
fn make_structural(schema: &mut Schema) {
    schema.remove("title");
    if let Some(Value::Array(types)) = schema.get("type") {
        let real = types.iter().find(|name| *name != "null").cloned();
        schema.insert("type".into(), real.unwrap_or_default());
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        required.sort_by_key(ToString::to_string);
    }
    if schema.get("default").is_some_and(super::patch::is_zero) {
        schema.remove("default");
    }
}
