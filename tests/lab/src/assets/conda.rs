//! Installs the programs from conda-forge.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use super::{KUBERNETES_MINOR, Tool, run};

/// The quickest conda client on `PATH`.
pub fn find() -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    ["micromamba", "mamba", "conda"]
        .into_iter()
        .find_map(|name| env::split_paths(&path).map(|dir| dir.join(name)).find(|program| program.is_file()))
}

pub fn install(conda: &Path, folder: &Path) -> Result<()> {
    let prefix = folder.join("environment");
    run(Command::new(conda)
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(&prefix)
        .arg(format!("kubernetes-server={KUBERNETES_MINOR}"))
        .arg(format!("kubernetes-client={KUBERNETES_MINOR}"))
        .arg("etcd"))?;
    // Go programs need nothing else from the environment, which is several times their size.
    for name in Tool::ALL.map(Tool::name) {
        fs::copy(prefix.join("bin").join(name), folder.join(name)).with_context(|| format!("copy {name}"))?;
    }
    Ok(fs::remove_dir_all(prefix)?)
}
