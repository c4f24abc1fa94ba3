//! The command tree, and the dispatch to a role.

mod generate;
mod go_habits;
mod multi_call;

use std::{ffi::OsString, io::Write as _, path::PathBuf};

use anyhow::Result;
use clap::{CommandFactory as _, FromArgMatches as _, Parser, Subcommand};
use clap_complete::Shell;

use crate::{
    node_servant,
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
    /// Prepare a control plane node for OpenYurt
    NodeServant(node_servant::Flags),
    /// Print a completion script for a shell
    #[command(alias = "completions")]
    Completion { shell: Shell },
    /// Write the manifests that are generated from this binary's types
    #[command(hide = true)]
    Generate { repository: PathBuf },
    /// The child process in which the agent evaluates users' expressions
    #[command(hide = true)]
    Evaluate,
}

#[derive(Subcommand)]
enum Half<Flags: clap::Args> {
    /// Run it
    Agent(Box<Flags>),
}

/// Exits by itself, with code 2, on a usage error.
pub fn run(arguments: Vec<OsString>) -> Result<()> {
    let mut tree = go_habits::adopt(Cli::command());
    let arguments = go_habits::respell(&tree, multi_call::expand(arguments));
    let matches = tree.try_get_matches_from_mut(arguments).unwrap_or_else(|error| error.exit());
    let Cli { command, logging } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    logging::init(logging);
    go_habits::report_idle_flags(&tree, &matches);
    drop((tree, matches));

    match command {
        Command::Klusterlet(flags) => block_on(klusterlet::run(*flags)),
        Command::Agent(flags) => block_on(agent::run(*flags)),
        Command::Registration(Half::Agent(flags)) => block_on(agent::run_registration(*flags)),
        Command::Work(Half::Agent(flags)) => block_on(agent::run_work(*flags)),
        Command::NodeServant(flags) => node_servant::run(flags),
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "deckhand", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
        Command::Generate { repository } => generate::write(&repository),
        Command::Evaluate => agent::serve_evaluations(),
    }
}

/// One thread: controllers wait on the network, and each further thread would cost memory.
fn block_on(role: impl Future<Output = Result<()>>) -> Result<()> {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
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
