//! The built binary against real control planes.

// Lets clippy see the helpers as test code.
#![cfg(test)]

mod generated;
mod klusterlet;
mod node_servant;
mod registration;
mod rules;
mod runtime;
mod work;

const BINARY: &str = env!("CARGO_BIN_EXE_deckhand");
