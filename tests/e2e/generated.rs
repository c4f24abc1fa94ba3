//! The committed CRDs and RBAC are what the binary generates.

use std::{fs, path::Path, process::Command};

use crate::BINARY;

fn stale(generated: &Path, committed: &Path, compared: &mut usize) -> Vec<String> {
    if generated.is_dir() {
        let names = fs::read_dir(generated).unwrap().map(|entry| entry.unwrap().file_name());
        return names.flat_map(|name| stale(&generated.join(&name), &committed.join(&name), compared)).collect();
    }
    *compared += 1;
    let is_current = fs::read(generated).ok() == fs::read(committed).ok();
    if is_current { Vec::new() } else { vec![committed.display().to_string()] }
}

#[test]
fn no_generated_file_is_stale() {
    let (scratch, mut compared) = (tempfile::tempdir().unwrap(), 0);
    assert!(Command::new(BINARY).arg("generate").arg(scratch.path()).status().unwrap().success());
    let stale = stale(scratch.path(), Path::new(env!("CARGO_MANIFEST_DIR")), &mut compared);
    assert!(compared > 0 && stale.is_empty(), "run `make generate`: {stale:#?}");
}
