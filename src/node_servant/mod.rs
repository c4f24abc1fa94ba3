//! Stands in for OpenYurt's `node-servant config control-plane`: a one-off edit of kube-apiserver's static pod.
//!
//! It reads the kubelet's manifests folder, writes `kube-apiserver.yaml` and its backup, and opens no socket.

mod control_plane;
pub mod doctor;
mod file;
mod hazards;
mod plan;
mod pod;
mod splice;
mod yaml;

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Result, bail};
use clap::{Args, Subcommand};

use self::control_plane::{Folder, IfChanged, Mode};
use crate::plan::Report;

#[derive(Args)]
pub struct Flags {
    /// Unused: OpenYurt takes it on every subcommand.
    #[arg(long, global = true, hide = true)]
    kubeconfig: Option<OsString>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Configure this node for an OpenYurt cluster
    #[command(subcommand)]
    Config(Config),
    #[command(hide = true)]
    Convert(Unbuilt),
    #[command(hide = true)]
    Revert(Unbuilt),
    #[command(hide = true)]
    StaticPodUpgrade(Unbuilt),
}

#[derive(Subcommand)]
enum Config {
    /// Make kube-apiserver reach kubelets by host name, through cluster DNS
    ///
    /// Removes --kubelet-preferred-address-types from kube-apiserver.yaml and sets its dnsPolicy to
    /// `ClusterFirstWithHostNet`. No other byte changes. The kubelet then restarts the API server.
    ControlPlane(ControlPlane),
}

#[derive(Args)]
struct ControlPlane {
    /// The kubelet's static pod folder, which holds kube-apiserver.yaml
    #[arg(long, value_name = "FOLDER", default_value = "/etc/kubernetes/manifests")]
    pod_manifests_path: PathBuf,

    /// How kube-apiserver runs; only "pod" is supported
    #[arg(long, value_name = "MODE", default_value = "pod")]
    run_mode: String,

    /// Print the change as a diff, and write nothing
    #[arg(long)]
    dry_run: bool,

    /// Put back the manifest as it was before the last conversion
    #[arg(long)]
    restore: bool,

    /// With --restore: discard whatever has changed in the manifest since the conversion
    #[arg(long, requires = "restore")]
    force: bool,
}

// Takes any arguments, so that the refusal names the subcommand and not its first flag.
#[derive(Args)]
struct Unbuilt {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, hide = true)]
    _arguments: Vec<OsString>,
}

pub fn run(flags: Flags) -> Result<()> {
    dispatch(flags, None)
}

pub fn plan(flags: Flags, report: &Report) -> Result<()> {
    dispatch(flags, Some(report))
}

fn dispatch(flags: Flags, report: Option<&Report>) -> Result<()> {
    let Flags { kubeconfig, command } = flags;
    if kubeconfig.is_some_and(|path| !path.is_empty()) {
        tracing::info!(flag = "--kubeconfig", "flag has no effect");
    }
    match command {
        Command::Config(Config::ControlPlane(flags)) => configure(flags, report),
        Command::Convert(_) => refuse("convert"),
        Command::Revert(_) => refuse("revert"),
        Command::StaticPodUpgrade(_) => refuse("static-pod-upgrade"),
    }
}

fn configure(flags: ControlPlane, report: Option<&Report>) -> Result<()> {
    let ControlPlane { pod_manifests_path, run_mode, dry_run, restore, force } = flags;
    check_run_mode(&run_mode)?;
    let mode = report.map_or(if dry_run { Mode::DryRun } else { Mode::Write }, Mode::Plan);
    let folder = Folder::open(pod_manifests_path, mode)?;
    if restore { folder.restore(if force { IfChanged::Discard } else { IfChanged::Refuse }) } else { folder.convert() }
}

fn check_run_mode(run_mode: &str) -> Result<()> {
    if run_mode != "pod" {
        bail!("--run-mode={run_mode} is not supported: only a static pod can be edited, so use --run-mode=pod");
    }
    Ok(())
}

fn refuse<T>(subcommand: &str) -> Result<T> {
    bail!(
        "`node-servant {subcommand}` is not supported: deckhand covers only `node-servant config control-plane`, \
         so run OpenYurt's node-servant for this"
    )
}
