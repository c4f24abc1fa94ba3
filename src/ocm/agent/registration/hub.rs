//! The hub under one credential, with this cluster's ManagedCluster in view.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;

use super::{HUB_ACCEPTED, Tasks};
use crate::{
    ocm::api::cluster::{MANAGED_CLUSTERS, ManagedCluster},
    runtime::{
        cache::Cache,
        client::{Client, Connection, DEFAULT_USER_AGENT, Path, Rate},
        conditions::{Conditions as _, Truth},
        watch::Watch,
    },
};

pub struct Hub {
    pub connection: Arc<Connection>,
    pub cluster_name: String,
    pub clusters: Arc<Cache<ManagedCluster>>,
    pub cluster_changes: watch::Receiver<()>,
}

impl Hub {
    pub fn watch(connection: &Arc<Connection>, cluster_name: &str, tasks: &mut Tasks) -> Self {
        let (changed, cluster_changes) = watch::channel(());
        let hub = Self {
            connection: connection.clone(),
            cluster_name: cluster_name.into(),
            clusters: Arc::default(),
            cluster_changes,
        };
        let watch = hub.watch_of(MANAGED_CLUSTERS.named("", cluster_name));
        tasks.spawn(hub.clusters.clone().follow(watch, move |_| changed.send_replace(())));
        hub
    }

    /// Each caller gets a bucket of its own, of the size that the Go agent's registration clients have.
    pub fn client(&self) -> Client {
        self.connection.client(DEFAULT_USER_AGENT, Some(Rate::CLIENT_GO_DEFAULT))
    }

    /// The hub refuses everything until its administrator accepts the cluster, and then we should be prompt.
    pub fn watch_of(&self, collection: Path) -> Watch {
        Watch::new(&self.client(), collection).retry_within(Duration::from_secs(5))
    }

    pub fn cluster(&self) -> Option<Arc<ManagedCluster>> {
        self.clusters.get(&self.cluster_name)
    }

    pub fn accepted_cluster(&self) -> Option<Arc<ManagedCluster>> {
        self.cluster().filter(|cluster| cluster.status.conditions.is(HUB_ACCEPTED, Truth::True))
    }

    pub async fn until(&self, is_reached: impl Fn(&ManagedCluster) -> bool) {
        let _ = self.cluster_changes.clone().wait_for(|()| self.cluster().is_some_and(|c| is_reached(&c))).await;
    }
}
