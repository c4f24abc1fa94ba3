//! The CRDs that the binary generates equal upstream's, apart from their descriptions.

use std::{fs, path::Path, process::Command};

use serde_json::Value;

use crate::{BINARY, reference};

#[test]
fn every_generated_definition_equals_upstreams() {
    let repository = tempfile::tempdir().unwrap();
    assert!(Command::new(BINARY).arg("generate").arg(repository.path()).status().unwrap().success());
    let generated: Vec<_> = fs::read_dir(repository.path().join("config/crds")).unwrap().map(Result::unwrap).collect();
    assert!(!generated.is_empty());
    for file in generated {
        let theirs = ["crds/ocm/hub", "crds/ocm/spoke", "crds/discoblocks"]
            .map(|folder| reference(folder).join(file.file_name()));
        let theirs = theirs.iter().find(|path| path.exists()).unwrap_or_else(|| panic!("no reference for {file:?}"));
        let (ours, theirs) = (read(&file.path()), read(theirs));
        assert_eq!(ours["metadata"]["name"], theirs["metadata"]["name"]);
        lab::object::assert_same(&file.file_name().to_string_lossy(), &meaning(ours), &meaning(theirs));
    }
}

fn read(path: &Path) -> Value {
    lab::yaml::documents(&fs::read_to_string(path).unwrap()).unwrap().remove(0)
}

/// The spec, without what the server does not act on.
pub fn meaning(mut definition: Value) -> Value {
    let mut spec = definition["spec"].take();
    spec.as_object_mut().unwrap().retain(|key, value| key != "preserveUnknownFields" || *value != false);
    strip(&mut spec);
    spec
}

fn strip(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|key, value| key != "description" || !value.is_string());
            if let Some(Value::Array(required)) = fields.get_mut("required") {
                required.sort_by_key(ToString::to_string);
            }
            fields.values_mut().for_each(strip);
        }
        Value::Array(items) => items.iter_mut().for_each(strip),
        _ => {}
    }
}
