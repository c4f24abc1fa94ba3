//! The command tree, and the dispatch to a role.

mod doctor;
mod flag_page;
mod generate;
mod go_habits;
mod inspect;
mod multi_call;
mod plan;
mod workload;

use std::{ffi::OsString, io::Write as _, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory as _, FromArgMatches as _, Parser, Subcommand};
use clap_complete::Shell;

use crate::{
    cloud::{alibaba, gce},
    disk_config, node_servant,
    ocm::{agent, klusterlet},
    runtime::logging,
};

/// One small binary that stands in for Go Kubernetes controllers
#[derive(Parser)]
#[command(version, propagate_version = true, max_term_width = 120, bin_name = "deckhand")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::Flags,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Role(Role),
    /// Show what a role would create, change and delete, and change nothing
    Plan(plan::Flags),
    /// Check that a role has what it needs, and say how to mend what it lacks
    Doctor(doctor::Flags),
    /// Print a completion script for a shell
    #[command(alias = "completions")]
    Completion { shell: Shell },
    /// Write the manifests that are generated from this binary's types
    #[command(hide = true)]
    Generate { repository: PathBuf },
    /// The child process in which the agent evaluates users' expressions
    #[command(hide = true)]
    Evaluate,
    /// The pod that keeps an extra disk attached for disk-config
    #[command(hide = true)]
    DiskHold,
    /// The Job that mounts an extra disk into a running pod for disk-config
    #[command(hide = true)]
    DiskMount(disk_config::helpers::mount::Flags),
}

#[derive(Subcommand)]
enum Role {
    /// Run an Open Cluster Management agent for each Klusterlet
    Klusterlet(Box<klusterlet::Flags>),
    /// Join this cluster to an Open Cluster Management hub, and apply the hub's work
    Agent(Box<agent::Flags>),
    /// The agent's registration half, as a process of its own
    #[command(subcommand)]
    Registration(Half<agent::RegistrationFlags>),
    /// The agent's work half, as a process of its own
    #[command(subcommand)]
    Work(Half<agent::WorkFlags>),
    /// Keep Nodes, routes and load balancers in step with Google Compute Engine
    Gce(Box<gce::Flags>),
    /// Keep Nodes, routes and load balancers in step with Alibaba Cloud
    Alibaba(Box<alibaba::Flags>),
    /// Prepare a control plane node for OpenYurt
    NodeServant(node_servant::Flags),
    /// Give pods the disks that DiskConfigs declare, and grow them before they fill
    DiskConfig(Box<disk_config::Flags>),
}

impl Role {
    fn name(&self) -> &'static str {
        match self {
            Self::Klusterlet(_) => "klusterlet",
            Self::Agent(_) => "agent",
            Self::Registration(_) => "registration",
            Self::Work(_) => "work",
            Self::Gce(_) => "gce",
            Self::Alibaba(_) => "alibaba",
            Self::NodeServant(_) => "node-servant",
            Self::DiskConfig(_) => "disk-config",
        }
    }
}

#[derive(Subcommand)]
enum Half<Flags: clap::Args> {
    /// Run this half of the agent, as a process of its own
    Agent(Box<Flags>),
}

/// Exits by itself, with code 2, on a usage error.
pub fn run(arguments: Vec<OsString>) -> Result<ExitCode> {
    let mut tree = go_habits::adopt(Cli::command());
    let arguments = go_habits::respell(&tree, multi_call::expand(arguments));
    if let Some(request) = workload::Request::find(&tree, &arguments) {
        return request.run();
    }
    let matches = tree.try_get_matches_from_mut(arguments).unwrap_or_else(|error| error.exit());
    let Cli { command, logging } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    logging::init(if matches!(command, Command::Plan(_) | Command::Doctor(_)) { logging.quiet() } else { logging });
    go_habits::report_idle_flags(&tree, &matches);
    drop((tree, matches));

    match command {
        Command::Role(role) => run_role(role),
        Command::Plan(flags) => return plan::run(flags),
        Command::Doctor(flags) => return doctor::run(flags),
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "deckhand", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
        Command::Generate { repository } => generate::write(&repository),
        Command::Evaluate => agent::serve_evaluations(),
        Command::DiskHold => block_on(disk_config::helpers::hold()),
        Command::DiskMount(flags) => disk_config::helpers::mount::run(flags),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn run_role(role: Role) -> Result<()> {
    match role {
        Role::Klusterlet(flags) => block_on(klusterlet::run(*flags)),
        Role::Agent(flags) => block_on(agent::run(*flags)),
        Role::Registration(Half::Agent(flags)) => block_on(agent::run_registration(*flags)),
        Role::Work(Half::Agent(flags)) => block_on(agent::run_work(*flags)),
        Role::Gce(flags) => block_on(gce::run(*flags)),
        Role::Alibaba(flags) => block_on(alibaba::run(*flags)),
        Role::NodeServant(flags) => node_servant::run(flags),
        Role::DiskConfig(flags) => block_on(disk_config::run(*flags)),
    }
}

/// One thread: controllers wait on the network, and each further thread would cost memory.
fn block_on<T>(role: impl Future<Output = Result<T>>) -> Result<T> {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    // Timers get a look after each task, so that a leader which was frozen past its lease runs no other.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().event_interval(1).build()?;
    let outcome = runtime.block_on(Box::pin(role));
    // A name lookup or an exec plugin that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tree_is_consistent() {
        go_habits::adopt(Cli::command()).debug_assert();
    }
}
