//! The built binary against real control planes.

// Lets clippy see the helpers as test code.
#![cfg(test)]

mod alibaba;
mod brake;
mod disk_config;
mod doctor;
mod gce;
mod generated;
mod klusterlet;
mod monitoring;
mod node_servant;
mod registration;
mod rules;
mod runtime;
mod work;
mod workload;

const BINARY: &str = env!("CARGO_BIN_EXE_deckhand");
