//! Converts and restores the manifest in a static pod folder.

use std::{
    fs::File,
    io::{self, Write as _},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use similar::TextDiff;
use tracing::{debug, info, warn};

use super::{
    file::{Snapshot, Staged},
    hazards, plan,
    pod::Pod,
};
use crate::plan::{Cause, Change, Report, diff};

pub const MANIFEST: &str = "kube-apiserver.yaml";
/// Beside the manifest, it outlives a Job and a reboot. The dot hides it from the kubelet.
pub const BACKUP: &str = ".kube-apiserver.yaml.orig";

#[derive(Clone, Copy)]
pub enum Mode<'a> {
    Write,
    DryRun,
    Plan(&'a Report),
}

/// What a restore does with a manifest that someone has changed since the conversion.
#[derive(Clone, Copy, PartialEq)]
pub enum IfChanged {
    Refuse,
    Discard,
}

pub struct Folder<'a> {
    path: PathBuf,
    manifest: PathBuf,
    backup: PathBuf,
    mode: Mode<'a>,
    _lock: File,
}

impl<'a> Folder<'a> {
    /// Waits for any other run on this folder to end, so that manifest and backup change as a pair. A plan waits for nobody.
    pub fn open(path: PathBuf, mode: Mode<'a>) -> Result<Self> {
        let manifest = path.join(MANIFEST);
        let unusable = || format!("cannot look for {}: check --pod-manifests-path", manifest.display());
        // With the trailing dot, anything but a folder fails to open.
        let lock = File::open(path.join(".")).with_context(unusable)?;
        if !matches!(mode, Mode::Plan(_))
            && let Err(error) = lock.lock()
        {
            // NFS cannot lock a folder. The check before the swap still notices another writer.
            debug!(%error, "cannot lock the manifests folder");
        }
        Ok(Self { backup: path.join(BACKUP), path, manifest, mode, _lock: lock })
    }

    pub fn convert(&self) -> Result<()> {
        self.try_convert().with_context(|| format!("cannot convert {}", self.manifest.display()))
    }

    pub fn restore(&self, if_changed: IfChanged) -> Result<()> {
        self.try_restore(if_changed).with_context(|| format!("cannot restore {}", self.manifest.display()))
    }

    fn try_convert(&self) -> Result<()> {
        let current = Snapshot::read(&self.manifest)?;
        let text = current.text()?;
        let pod = Pod::parse(text)?;
        let converted = plan::convert(text)?;
        self.warn_of_twins(&current, &pod);
        if converted == text {
            info!(manifest = %self.manifest.display(), "already converted");
            return Ok(());
        }
        for host in hazards::etcd_hosts_needing_dns(&pod) {
            warn!(
                host,
                backup = %self.backup.display(),
                "the API server will ask cluster DNS for etcd's address, and cluster DNS needs the API server: \
                 add the host to spec.hostAliases, or go back with --restore"
            );
        }
        if !self.admits(text, &converted)? {
            return Ok(());
        }

        ensure!(
            self.backup.is_symlink() || !current.is_at(&self.backup),
            "it links to its own backup: replace the link with a copy of {BACKUP}"
        );
        let staged = current.stage_replacement(converted.as_bytes())?;
        // An older backup gives way: after an upgrade it would restore the previous Kubernetes version.
        Staged::private(&self.backup, current.bytes())
            .and_then(Staged::commit)
            .with_context(|| format!("cannot write the backup {}", self.backup.display()))?;
        current.replace_with(staged)?;
        info!(manifest = %self.manifest.display(), backup = %self.backup.display(), "converted");
        Ok(())
    }

    fn try_restore(&self, if_changed: IfChanged) -> Result<()> {
        let bad_backup = || format!("no usable backup at {}", self.backup.display());
        ensure!(!self.backup.is_symlink(), "{}: it is a symlink, which no conversion writes", bad_backup());
        let backup = Snapshot::read(&self.backup).with_context(bad_backup)?;
        let original = backup.text().with_context(bad_backup)?;
        let pod = Pod::parse(original).with_context(bad_backup)?;

        let current = Snapshot::read(&self.manifest)?;
        self.warn_of_twins(&current, &pod);
        if current.bytes() == backup.bytes() {
            info!(manifest = %self.manifest.display(), "already restored");
            return Ok(());
        }
        // The edit is deterministic, so converting the backup again shows what the conversion left.
        let unchanged = plan::convert(original).is_ok_and(|converted| converted.as_bytes() == current.bytes());
        ensure!(
            unchanged || if_changed == IfChanged::Discard,
            "it has changed since the conversion, perhaps in an upgrade, and {} would undo that too: \
             see what would be lost with --restore --force --dry-run, then edit by hand or use --restore --force",
            self.backup.display()
        );
        if !self.admits(&String::from_utf8_lossy(current.bytes()), original)? {
            return Ok(());
        }

        current.replace_with(current.stage_replacement(backup.bytes())?)?;
        info!(manifest = %self.manifest.display(), backup = %self.backup.display(), "restored");
        Ok(())
    }

    fn warn_of_twins(&self, manifest: &Snapshot, pod: &Pod) {
        for twin in hazards::twins(&self.path, manifest, pod) {
            warn!(
                file = %twin.display(),
                "another file defines the same pod and may hide the change: move it out of the manifests folder"
            );
        }
    }

    /// Says whether to write the edit, and shows it if not.
    fn admits(&self, old: &str, new: &str) -> Result<bool> {
        match self.mode {
            Mode::Write => return Ok(true),
            Mode::DryRun => self.print_diff(old, new)?,
            Mode::Plan(report) => {
                report.change(&Cause::new("File", self.manifest.to_string_lossy()), change(old, new)?);
            }
        }
        Ok(false)
    }

    fn print_diff(&self, old: &str, new: &str) -> Result<()> {
        let name = self.manifest.to_string_lossy();
        // Past the time limit the diff is still right, only longer.
        let diff = TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(old, new);
        write!(io::stdout(), "{}", diff.unified_diff().header(&name, &name)).context("cannot print the diff")
    }
}

/// The kubelet restarts the pod if what the file says has changed, and not for its comments or layout.
fn change(old: &str, new: &str) -> Result<Change> {
    let pod = Pod::parse(new)?;
    // A forced restore may replace a file that no longer parses.
    let fields = diff::fields(&Pod::parse(old).map(|old| old.root.data()).unwrap_or_default(), &pod.root.data());
    let name = pod.identity().map(|(namespace, name)| format!("{namespace}/{name}")).unwrap_or_default();
    Ok(Change { interrupts_traffic: !fields.is_empty(), fields, ..Change::update("static Pod", name) })
}
