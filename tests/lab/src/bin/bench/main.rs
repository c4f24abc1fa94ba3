//! Measures a role of deckhand beside the Go program that it replaces. It prints, and asserts nothing.

mod agent;
mod klusterlet;
mod limits;
mod meter;
mod report;
mod scenario;
mod traffic;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::builder::RangedU64ValueParser;
use clap::{Parser, ValueEnum};

use crate::scenario::{SCALE, Scenario};

/// Measure deckhand's memory, CPU time, requests and speed on throwaway clusters on this machine
#[derive(Parser)]
#[command(name = "bench")]
struct Args {
    /// The deckhand binary, built with --release
    #[arg(long, value_name = "PATH", value_parser = lab::program)]
    binary: PathBuf,
    /// The role to measure
    #[arg(long, value_enum, default_value_t = Role::Agent)]
    role: Role,
    /// The Go program, to measure in place of its stated baseline
    #[arg(long, value_name = "PATH", value_parser = lab::program)]
    go: Option<PathBuf>,
    /// How many ManifestWorks the agent gets
    #[arg(long, value_name = "N", default_value_t = agent::SCENARIO.baseline_size)]
    #[arg(value_parser = RangedU64ValueParser::<u32>::new().range(1..=100_000))]
    works: u32,
    /// Also run deckhand with ten times the load, and show how its costs grow
    #[arg(long)]
    scale: bool,
    /// Measure deckhand's agent at its stated limits instead
    #[arg(long, conflicts_with_all = ["role", "go", "works", "scale"])]
    limits: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Role {
    Agent,
    Klusterlet,
}

fn main() -> Result<()> {
    let Args { binary, role, go, works, scale, limits } = Args::parse();
    if limits {
        println!("\n{}", report::limits(&limits::measure(&binary)?));
        return Ok(());
    }
    let (Scenario { describe, measure, baseline, baseline_size }, size) = match role {
        Role::Agent => (agent::SCENARIO, works),
        Role::Klusterlet => (klusterlet::SCENARIO, 1),
    };
    let run = |program: &Path, size| {
        eprintln!("Measuring {} with {}", program.display(), describe(size));
        measure(program, size).with_context(|| format!("measure {}", program.display()))
    };

    let ours = run(&binary, size)?;
    let (heading, theirs) = match go {
        Some(go) => ("Go", run(&go, size)?),
        None if size == baseline_size => ("Go, stated", baseline.to_vec()),
        None => {
            eprintln!("The stated baseline holds only for {}. Pass --go to compare.", describe(baseline_size));
            ("Go", Vec::new())
        }
    };
    let cores = std::thread::available_parallelism()?;
    println!("\n{}, on {cores} cores\n\n{}", describe(size), report::comparison(&ours, heading, &theirs));

    if scale {
        let large = run(&binary, size * SCALE)?;
        println!("\ndeckhand with {SCALE} times the load\n\n{}", report::growth(size, &ours, &large));
    }
    Ok(())
}
