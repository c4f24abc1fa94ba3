//! Reads a kubeconfig as client-go does, where kube would read it otherwise.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use kube::config::{AuthInfo, Cluster, ExecInteractiveMode, Kubeconfig};
use parking_lot::Mutex;
use secrecy::ExposeSecret as _;
use tempfile::TempDir;

use super::source::without_excerpt;
use crate::runtime::{files, pod};

#[derive(Debug, thiserror::Error)]
#[error("a kubeconfig that comes from the cluster may not use exec or auth-provider here: pass one of your own")]
pub struct RunsProgram;

static CONFINED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// A private folder for files out of a cluster. Any kubeconfig in it is read as by [`confine`].
pub fn confined_folder() -> io::Result<TempDir> {
    // A workload's copy is removed even if this process is killed.
    let parent = pod::copy().unwrap_or_else(std::env::temp_dir);
    fs::create_dir_all(&parent)?;
    let folder = tempfile::tempdir_in(parent)?;
    CONFINED.lock().push(folder.path().into());
    Ok(folder)
}

pub fn read(path: &Path) -> Result<Kubeconfig> {
    let mut kubeconfig = parse(&files::read_text(path)?, path.parent().unwrap_or(path))?;
    let mut roots = pod::copy().into_iter().chain(CONFINED.lock().clone());
    if let Some(root) = roots.find(|root| path.starts_with(root)) {
        confine(&mut kubeconfig, &root)?;
    }
    Ok(kubeconfig)
}

/// A kubeconfig that came out of a cluster must not run this machine's programs, nor send its files anywhere.
pub fn confine(kubeconfig: &mut Kubeconfig, root: &Path) -> Result<()> {
    let clusters = kubeconfig.clusters.iter_mut().flat_map(|named| &mut named.cluster);
    let mut paths: Vec<_> = clusters.map(|cluster| &mut cluster.certificate_authority).collect();
    for user in kubeconfig.auth_infos.iter_mut().flat_map(|named| &mut named.auth_info) {
        ensure!(user.exec.is_none() && user.auth_provider.is_none(), RunsProgram);
        paths.extend([&mut user.client_certificate, &mut user.client_key, &mut user.token_file]);
    }
    for path in paths.into_iter().flatten() {
        let named = Path::new(path);
        *path = pod::beneath(root, named.strip_prefix(root).unwrap_or(named)).display().to_string();
    }
    Ok(())
}

pub fn parse(text: &str, folder: &Path) -> Result<Kubeconfig> {
    let mut kubeconfig = Kubeconfig::from_yaml(text).map_err(|error| without_excerpt(&error))?;
    kubeconfig.current_context.take_if(|name| name.is_empty());
    kubeconfig.clusters.iter_mut().flat_map(|named| &mut named.cluster).for_each(|c| settle_cluster(c, folder));
    kubeconfig.auth_infos.iter_mut().flat_map(|named| &mut named.auth_info).for_each(|u| settle_user(u, folder));
    Ok(kubeconfig)
}

fn settle_cluster(cluster: &mut Cluster, folder: &Path) {
    cluster.certificate_authority_data.iter_mut().for_each(|base64| base64.retain(|c| !c.is_whitespace()));
    unset_empty([&mut cluster.certificate_authority_data, &mut cluster.proxy_url, &mut cluster.tls_server_name]);
    anchor([&mut cluster.certificate_authority], folder);
    if let Some(server) = cluster.server.as_mut().filter(|server| !server.contains("://")) {
        server.insert_str(0, "https://");
    }
}

fn settle_user(user: &mut AuthInfo, folder: &Path) {
    unset_empty([&mut user.username, &mut user.impersonate, &mut user.impersonate_uid]);
    user.token.take_if(|token| token.expose_secret().is_empty());
    anchor([&mut user.client_certificate, &mut user.client_key, &mut user.token_file], folder);
    if let Some(exec) = &mut user.exec {
        // Nobody is there to answer a prompt, and the plugin's complaints belong in our log's format.
        exec.interactive_mode = Some(ExecInteractiveMode::Never);
        if exec.command.as_ref().is_some_and(|command| command.contains('/')) {
            anchor([&mut exec.command], folder);
        }
    }
}

/// Templates leave unused fields empty, and Go cannot tell those from absent ones.
fn unset_empty<const N: usize>(fields: [&mut Option<String>; N]) {
    for field in fields {
        field.take_if(|text| text.is_empty());
    }
}

/// A relative path starts at the kubeconfig's own folder.
fn anchor<const N: usize>(paths: [&mut Option<String>; N], folder: &Path) {
    for path in paths {
        *path = path.take().filter(|path| !path.is_empty()).map(|path| folder.join(path).display().to_string());
    }
}
