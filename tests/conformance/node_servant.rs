//! Runs the reference manifests in `$DECKHAND_REFERENCE/golden/node-servant` through the binary.

use std::{fs, path::Path, process::Command};

use crate::{BINARY, reference};

#[test]
fn every_reference_manifest_is_converted_or_refused() {
    let root = reference("golden/node-servant");
    let entries = fs::read_dir(&root).unwrap_or_else(|error| panic!("{}: {error}", root.display()));
    let cases: Vec<_> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!cases.is_empty(), "{} holds no cases", root.display());
    for case in cases {
        check(&case);
    }
}

fn check(case: &Path) {
    let name = case.display();
    let folder = tempfile::tempdir().unwrap();
    let manifest = folder.path().join("kube-apiserver.yaml");
    let input = fs::read_to_string(case.join("input.yaml")).unwrap();
    fs::write(&manifest, &input).unwrap();
    let run = |flags: &[&str]| {
        let output = Command::new(BINARY)
            .args(["node-servant", "config", "control-plane", "--pod-manifests-path"])
            .arg(folder.path())
            .args(flags)
            .output()
            .unwrap();
        (output.status.code(), fs::read_to_string(&manifest).unwrap())
    };

    let expected = case.join("expected.yaml");
    let (code, expected) =
        if expected.exists() { (0, fs::read_to_string(expected).unwrap()) } else { (1, input.clone()) };
    assert_eq!(run(&[]), (Some(code), expected.clone()), "{name}");
    assert_eq!(run(&[]), (Some(code), expected.clone()), "{name}: second run");
    if expected == input {
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1, "{name}: nothing may be written");
    } else {
        assert_eq!(run(&["--restore"]), (Some(0), input), "{name}: restore");
    }
}
