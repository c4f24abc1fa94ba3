//! Chooses among several hubs at start. Moving to another one is a restart.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, Result, bail, ensure};
use tracing::{info, warn};

use super::credential::Endpoint;
use crate::{
    ocm::{
        api::cluster::{MANAGED_CLUSTERS, ManagedCluster},
        hub_rights,
    },
    runtime::client::{Connection, DEFAULT_USER_AGENT, Source},
};

const PATIENCE: Duration = Duration::from_secs(20);

/// The hub that the agent has joined, if that still works, else the first that does.
pub async fn choose(candidates: &[PathBuf], hub_kubeconfig: &Path, cluster: &str) -> Result<PathBuf> {
    let server_of = |path: &Path| Endpoint::read(path).ok().map(|endpoint| endpoint.server);
    let joined = server_of(hub_kubeconfig);
    let mut candidates: Vec<_> = candidates.iter().collect();
    candidates.sort_by_cached_key(|candidate| joined.is_none() || server_of(candidate) != joined);

    for candidate in candidates {
        let file = candidate.display();
        match tokio::time::timeout(PATIENCE, check(candidate, cluster)).await.context("no answer").flatten() {
            Ok(()) => {
                info!(%file, "chose a hub");
                return Ok(candidate.clone());
            }
            Err(error) => warn!(%file, error = format!("{error:#}"), "passing over a hub"),
        }
    }
    bail!("none of --bootstrap-kubeconfigs leads to a hub that takes cluster {cluster}")
}

async fn check(bootstrap: &Path, cluster: &str) -> Result<()> {
    let client = Connection::open(Source::file(bootstrap)).await?.client(DEFAULT_USER_AGENT, None);
    if let Some(right) = hub_rights::first_missing(&client, hub_rights::to_join()).await? {
        bail!("the credential may not {right}");
    }
    if let Some(existing) = client.find(&MANAGED_CLUSTERS.object("", cluster)).await? {
        ensure!(existing.parse::<ManagedCluster>()?.spec.hub_accepts_client, "the hub does not accept this cluster");
    }
    Ok(())
}
