//! What the stories of the cloud controller managers share.

use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use lab::Tool;
use lab::cloud::{Calls, Cluster, Manager};

use crate::interrupt;
use crate::narrator::{self, detail, duration, shell_word, step};

pub fn start_cluster(cloud: &str) -> Result<Cluster> {
    // The first run installs the programs, which should not count as the cluster's time.
    Tool::ApiServer.path()?;
    step(format!("Starting a cluster and a simulated {cloud}"));
    let start = Instant::now();
    let cluster = Cluster::private()?;
    detail(format!("A real Kubernetes control plane on 127.0.0.1, ready in {}.", duration(start.elapsed())));
    Ok(cluster)
}

/// Shows the cloud writes since the last time.
pub fn show_writes(calls: &Calls) {
    for call in calls.all().iter().filter(|call| call.mutating) {
        let refused = if call.status == 200 { String::new() } else { format!(" ({})", call.status) };
        detail(format!("  {:<36}{}{refused}", call.name, call.target));
    }
    calls.forget();
}

/// Invites the user to look around, and waits for Ctrl-C.
pub fn linger(cluster: &Cluster, manager: &Manager) -> Result<()> {
    let kubectl = shell_word(&std::path::absolute(Tool::Kubectl.path()?)?);
    step("Leaving it running. In another terminal, try:");
    detail(format!("export KUBECONFIG={}", shell_word(&cluster.admin_kubeconfig_path())));
    detail("");
    detail(format!("{kubectl} create service loadbalancer mine --tcp=8080"));
    detail(format!("{kubectl} get nodes,services,events -o wide"));
    detail(format!("tail -f {}", shell_word(&manager.log_path())));
    interrupt::wait("\nPress Ctrl-C to stop.")
}

pub fn finish(lab: impl Sized, outcome: &Result<()>) -> ExitCode {
    step("Cleaning up");
    drop(lab);
    detail("The cluster, the simulator and their files are gone.");
    if outcome.is_err() {
        return ExitCode::FAILURE;
    }
    narrator::line("\nNext: add `KEEP=1` to look around, or `make bench` with the same ROLE to measure it.");
    ExitCode::SUCCESS
}
