//! The binary against what the Go programs really produced. `DECKHAND_REFERENCE` names the folder that holds it.

// Lets clippy see the helpers as test code.
#![cfg(test)]

mod alibaba;
mod crds;
mod gce;
mod klusterlet;
mod node_servant;

use std::{env, path::PathBuf};

const BINARY: &str = env!("CARGO_BIN_EXE_deckhand");

fn reference(path: &str) -> PathBuf {
    let root = env::var_os("DECKHAND_REFERENCE").expect("DECKHAND_REFERENCE must name the reference folder");
    PathBuf::from(root).join(path)
}
