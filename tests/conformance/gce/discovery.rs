//! The simulator takes only what Google's discovery document has. `COMPUTE_DISCOVERY` names `compute.v1.json`.

use std::{env, fs};

use lab::cloud::Service;
use lab::gce::Gce;
use lab::gce::schema::{self, COLLECTIONS, COMMON_PARAMETERS, SCHEMAS, Type};
use lab::object::{items, text};
use serde_json::Value;

use crate::BINARY;

fn document() -> Value {
    let path = env::var_os("COMPUTE_DISCOVERY").expect("COMPUTE_DISCOVERY must name compute.v1.json");
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// `Firewall.allowed` stands for the items of that field, which have no schema of their own.
fn schema_of<'a>(document: &'a Value, name: &str) -> &'a Value {
    match name.split_once('.') {
        Some((name, field)) => &document["schemas"][name]["properties"][field]["items"],
        None => &document["schemas"][name],
    }
}

#[test]
fn every_method_has_googles_path_verb_parameters_and_body() {
    let document = document();
    assert_eq!(COMMON_PARAMETERS.iter().find(|name| document["parameters"][name].is_null()), None);
    for collection in &COLLECTIONS {
        for method in collection.methods() {
            let (id, real) =
                (format!("{}.{method}", collection.id), &document["resources"][collection.id]["methods"][method]);
            let scope = match collection.level {
                _ if method == "aggregatedList" => "aggregated/".to_owned(),
                "" => String::new(),
                "global" => "global/".to_owned(),
                level => format!("{level}/*/"),
            };
            let tail = match method {
                "list" | "aggregatedList" | "insert" => String::new(),
                "get" | "delete" | "patch" | "update" => "/*".to_owned(),
                action => format!("/*/{action}"),
            };
            let path =
                format!("projects/*/{scope}{}{tail}", collection.kind).replace("projects/*/projects", "projects");
            let parts = text(&real["path"]).split('/').map(|part| if part.starts_with('{') { "*" } else { part });
            assert_eq!(parts.collect::<Vec<_>>().join("/"), path, "{id}");
            assert_eq!(real["httpMethod"], schema::http_method(method), "{id}");
            assert_eq!(real["request"]["$ref"].as_str(), schema::request(collection, method).as_deref(), "{id}");
            // The document has this one in the methods' descriptions, and no longer among their parameters.
            let mut parameters = schema::parameters(method).iter().filter(|name| **name != "returnPartialSuccess");
            assert_eq!(parameters.find(|name| real["parameters"][name].is_null()), None, "{id}");
        }
    }
}

#[test]
fn every_field_of_a_request_is_googles_with_its_type() {
    let document = document();
    for (name, _) in SCHEMAS {
        for (field, kind) in schema::fields(name) {
            let real = &schema_of(&document, name)["properties"][field];
            assert!(agrees(kind, real), "{name}.{field} is {kind:?} here, and at Google {real}");
        }
    }
}

fn agrees(kind: Type<'_>, real: &Value) -> bool {
    match kind {
        Type::Any | Type::Output => !real.is_null(),
        Type::Text | Type::Link(_) => real["type"] == "string" && real["enum"].is_null(),
        Type::Int => real["type"] == "integer",
        Type::Bool => real["type"] == "boolean",
        Type::OneOf(words) => words.split('|').all(|word| items(&real["enum"]).contains(&word.into())),
        Type::List(item) => agrees(Type::parse(item), &real["items"]),
        Type::Object(name) => real["$ref"] == name || name.contains('.') && real["type"] == "object",
    }
}

#[test]
fn every_resource_that_the_simulator_shows_fits_googles_schema() {
    let (document, mut gce) = (document(), Gce::new(BINARY));
    gce.add_nodes(1);
    gce.with_routes().start();
    gce.cloud.insert("addresses", &serde_json::json!({"name": "reserved"}));
    gce.add_balancer(&Service::new("external"));
    gce.add_balancer(&Service::new("internal").annotation("networking.gke.io/load-balancer-type", "Internal"));
    lab::eventually("the Node has a route", || !gce.cloud.names("routes").is_empty());

    for collection in COLLECTIONS.iter().filter(|it| !["projects", "operations"].contains(&it.kind)) {
        let mut resource = gce.cloud.list(collection.kind).swap_remove(0);
        if collection.kind == "instanceGroups" {
            resource.as_object_mut().unwrap().remove("instances");
        }
        let real = schema_of(&document, collection.schema);
        assert_eq!(resource["kind"], real["properties"]["kind"]["default"]);
        assert_fits(&document, collection.schema, &resource, real);
    }
}

fn assert_fits(document: &Value, path: &str, value: &Value, real: &Value) {
    let real = real["$ref"].as_str().map_or(real, |name| schema_of(document, name));
    match (text(&real["type"]), value) {
        ("object", Value::Object(fields)) => {
            for (name, field) in fields {
                assert_fits(document, &format!("{path}.{name}"), field, &real["properties"][name]);
            }
        }
        ("array", Value::Array(items)) => {
            items.iter().for_each(|item| assert_fits(document, path, item, &real["items"]))
        }
        ("string", Value::String(_)) if real["enum"].is_null() || items(&real["enum"]).contains(value) => {}
        ("integer", Value::Number(_)) | ("boolean", Value::Bool(_)) => {}
        _ => panic!("{path} is {value} here, and at Google {real}"),
    }
}
