//! Finds the Kubernetes programs, and installs them on first use.

mod conda;
mod release;

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

const KUBERNETES_MINOR: &str = "1.34";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
    Kubectl,
}

impl Tool {
    const ALL: [Self; 5] = [Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Scheduler, Self::Kubectl];

    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Kubectl => "kubectl",
        }
    }

    /// The program in `KUBEBUILDER_ASSETS`, or else in the user's cache folder, which the first call fills.
    pub fn path(self) -> Result<PathBuf> {
        if let Some(folder) = variable("KUBEBUILDER_ASSETS")
            && let Some(path) = self.provided_in(&folder)?
        {
            return Ok(path);
        }
        // The count keeps a folder from being taken for complete once there is another tool.
        let folder =
            cache_dir()?.join(format!("kubernetes-{KUBERNETES_MINOR}-{}-{}", env::consts::ARCH, Self::ALL.len()));
        fill_once(&folder, |staging| {
            eprintln!("Installing Kubernetes {KUBERNETES_MINOR} and etcd into {}, once.", folder.display());
            match conda::find() {
                Some(conda) => conda::install(&conda, staging),
                None => release::OFFICIAL.install(staging),
            }
        })
        .with_context(|| format!("install {} (or set KUBEBUILDER_ASSETS to a folder that has it)", self.name()))?;
        Ok(folder.join(self.name()))
    }

    /// envtest's folders have no kube-controller-manager, so the cache makes up for that. A folder without a
    /// kube-apiserver is more likely a typing mistake than a wish for a download.
    fn provided_in(self, folder: &Path) -> Result<Option<PathBuf>> {
        ensure!(
            folder.join(Self::ApiServer.name()).is_file(),
            "KUBEBUILDER_ASSETS is {}, which has no kube-apiserver; correct it, or unset it to have one installed",
            folder.display()
        );
        Ok(Some(folder.join(self.name())).filter(|path| path.is_file()))
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn cache_dir() -> Result<PathBuf> {
    let base = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    Ok(base.context("neither XDG_CACHE_HOME nor HOME is set")?.join("deckhand-lab"))
}

/// Makes `folder` appear whole or not at all, however many processes race for it.
fn fill_once(folder: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    if folder.exists() {
        return Ok(());
    }
    let parent = folder.parent().context("the cache folder has no parent")?;
    fs::create_dir_all(parent).with_context(|| format!("create {}", parent.display()))?;
    let lock = File::create(parent.join("install.lock"))?;
    lock.lock()?;
    if folder.exists() {
        return Ok(());
    }
    let staging = parent.join("staging");
    // What an interrupted install left.
    fs::remove_dir_all(&staging).ok();
    fs::create_dir(&staging)?;
    let filled = fill(&staging).and_then(|()| Ok(fs::rename(&staging, folder)?));
    fs::remove_dir_all(&staging).ok();
    filled
}

/// Runs an installer's step to its end, and returns what it printed.
fn run(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("run {}", command.get_program().display()))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn an_envtest_folder_provides_what_it_has_and_a_wrong_folder_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        assert!(Tool::Etcd.provided_in(folder.path()).unwrap_err().to_string().contains("no kube-apiserver"));

        for name in ["etcd", "kube-apiserver"] {
            fs::write(folder.path().join(name), "").unwrap();
        }
        assert_eq!(Tool::Etcd.provided_in(folder.path()).unwrap(), Some(folder.path().join("etcd")));
        assert_eq!(Tool::ControllerManager.provided_in(folder.path()).unwrap(), None);
    }

    #[test]
    fn racing_installs_run_once() {
        let cache = tempfile::tempdir().unwrap();
        let (folder, installs) = (cache.path().join("tools"), AtomicUsize::new(0));
        let install = |staging: &Path| {
            installs.fetch_add(1, Ordering::Relaxed);
            Ok(fs::write(staging.join("etcd"), "")?)
        };
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| fill_once(&folder, install).unwrap());
            }
        });
        assert_eq!(installs.into_inner(), 1);
        assert!(folder.join("etcd").exists());
    }

    #[test]
    fn a_failed_install_leaves_no_half_filled_cache() {
        let cache = tempfile::tempdir().unwrap();
        let folder = cache.path().join("tools");
        let outcome = fill_once(&folder, |staging| {
            fs::write(staging.join("etcd"), "")?;
            anyhow::bail!("the network went away")
        });
        assert!(outcome.is_err());
        assert!(!folder.exists());
    }
}
