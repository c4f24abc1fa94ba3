//! Measures a role of deckhand beside the Go program that it replaces. It prints, and asserts nothing.

mod agent;
mod alibaba;
mod cloud;
mod disk;
mod gce;
mod klusterlet;
mod limits;
mod meter;
mod report;
mod scenario;
mod soak;
mod tenants;
mod traffic;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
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
    /// How many Nodes a cloud's cluster has. It gets a Service for every five
    #[arg(long, value_name = "N", default_value_t = cloud::NODES)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=5000))]
    nodes: usize,
    /// How many pods get a disk from disk-config. There is a DiskConfig for every five
    #[arg(long, value_name = "N", default_value_t = disk::PODS)]
    #[arg(value_parser = RangedU64ValueParser::<u32>::new().range(1..=100_000))]
    pods: u32,
    /// How many tenants gke-tenant serves
    #[arg(long, value_name = "N", default_value_t = tenants::TENANTS)]
    #[arg(value_parser = RangedU64ValueParser::<u16>::new().range(2..=1000))]
    tenants: u16,
    /// Also run deckhand with ten times the load, or for a cloud with 5,000 Nodes, and show how its costs grow
    #[arg(long)]
    scale: bool,
    /// Measure deckhand's agent at its stated limits instead
    #[arg(long, conflicts_with_all = ["role", "go", "works", "nodes", "pods", "tenants", "scale"])]
    limits: bool,
    /// Create and delete objects for so many minutes instead, and show deckhand's memory and open files over time
    #[arg(long, value_name = "MINUTES", conflicts_with_all = ["go", "works", "nodes", "pods", "scale", "limits"])]
    soak: Option<u16>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Role {
    Agent,
    Klusterlet,
    DiskConfig,
    Gce,
    GkeTenant,
    Alibaba,
}

fn main() -> Result<()> {
    let Args { binary, role, go, works, nodes, pods, tenants, scale, limits, soak } = Args::parse();
    if let Some(minutes) = soak {
        let soak = match role {
            Role::Agent => soak::agent,
            Role::Klusterlet => soak::klusterlet,
            Role::DiskConfig => soak::disk_config,
            Role::Gce => soak::cloud::<lab::gce::Gce>,
            Role::GkeTenant => anyhow::bail!("gke-tenant has no soak"),
            Role::Alibaba => soak::cloud::<lab::alibaba::Alibaba>,
        };
        return soak(&binary, Duration::from_mins(minutes.into()));
    }
    if limits {
        println!("\n{}", report::limits(&limits::measure(&binary)?));
        return Ok(());
    }
    let (Scenario { describe, measure, baseline, baseline_size }, size) = match role {
        Role::Agent => (agent::SCENARIO, works),
        Role::Klusterlet => (klusterlet::SCENARIO, 1),
        Role::DiskConfig => {
            ensure!(go.is_none() && !scale, "disk-config has no Go column, and takes --pods in place of --scale");
            return disk::report(&binary, pods);
        }
        Role::Gce => return cloud::report::<lab::gce::Gce>(&binary, go.as_deref(), nodes, scale),
        Role::GkeTenant => {
            ensure!(go.is_none() && !scale, "gke-tenant has no Go column, and takes --tenants in place of --scale");
            return tenants::report(&binary, tenants);
        }
        Role::Alibaba => return cloud::report::<lab::alibaba::Alibaba>(&binary, go.as_deref(), nodes, scale),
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
