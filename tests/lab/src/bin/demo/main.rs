//! Shows a role of deckhand at work on real control planes.
//!
//! Ctrl-C needs no handler while the story runs: a [`lab::Sandbox`] cleans up however its owner ends.

mod agent;
mod alibaba;
mod cloud;
mod disk;
mod gce;
mod interrupt;
mod narrator;
mod status;
mod work_file;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::anyhow;
use clap::{Parser, ValueEnum};

/// Show deckhand at work on throwaway clusters on this machine
#[derive(Parser)]
#[command(name = "demo")]
struct Args {
    /// The deckhand binary
    #[arg(long, value_name = "PATH", value_parser = lab::program)]
    binary: PathBuf,
    /// The role to show
    #[arg(long, value_enum, default_value_t = Role::Agent)]
    role: Role,
    /// A YAML file of ManifestWorks to deliver, in place of config/samples/manifestwork.yaml
    #[arg(long, value_name = "FILE")]
    work: Option<PathBuf>,
    /// Leave everything running until Ctrl-C, and print the kubeconfigs
    #[arg(long)]
    keep: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Role {
    Agent,
    DiskConfig,
    Gce,
    Alibaba,
}

fn main() -> ExitCode {
    let Args { binary, role, work, keep } = Args::parse();
    let outcome = match role {
        _ if work.is_some() && !matches!(role, Role::Agent) => Err(anyhow!("--work is only for the agent")),
        Role::Agent => agent::run(&binary, &work.unwrap_or_else(work_file::sample), keep),
        Role::DiskConfig => disk::run(&binary, keep),
        Role::Gce => gce::run(&binary, keep),
        Role::Alibaba => alibaba::run(&binary, keep),
    };
    outcome.unwrap_or_else(|error| {
        narrator::error(&error);
        ExitCode::FAILURE
    })
}
