//! The one writer of the ManagedCluster's status.
//!
//! Watches that object on the hub, and nodes, claims, properties and managed namespaces on the managed cluster.

mod availability;
mod capacity;
pub mod claims;
mod namespaces;

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};
use tracing::{info, warn};

use self::{availability::Availability, capacity::Node, claims::Source, namespaces::Namespaces};
use super::{Hub, Tasks, flags::Options};
use crate::{
    ocm::{
        agent::{Settings, gates},
        api::cluster::{CLUSTER_CLAIMS, CLUSTER_PROPERTIES, ClusterStatus, MANAGED_CLUSTERS, ManagedCluster},
        process::Process,
    },
    runtime::{
        cache::Cache,
        client::{Client, Connection, DEFAULT_USER_AGENT, Path},
        conditions::{Condition, Conditions as _, Truth},
        events::{Event, Recorder, Reference, Severity},
        patch,
        queue::Queue,
        watch::Watch,
    },
};

const AVAILABLE: &str = "ManagedClusterConditionAvailable";
const CLOCK_SYNCED: &str = "ManagedClusterConditionClockSynced";
/// Lets a burst of changes, such as the first listings, end in one write.
const SETTLE: Duration = Duration::from_millis(200);

struct Controller<'a> {
    hub: &'a Hub,
    client: Client,
    events: Recorder,
    limits: &'a claims::Limits,
    availability: watch::Receiver<Availability>,
    rotation: watch::Receiver<Option<Condition>>,
    nodes: Arc<Cache<Node>>,
    /// Later ones win on equal names.
    claim_sources: Vec<Arc<Cache<Source>>>,
    namespaces: Namespaces,
}

pub(super) async fn run(
    process: &Process,
    settings: &Settings,
    options: &Options,
    spoke: &Arc<Connection>,
    hub: &Hub,
    hub_hash: &str,
    rotation: watch::Receiver<Option<Condition>>,
) -> Infallible {
    let spoke = spoke.client(DEFAULT_USER_AGENT, Some(process.rate));
    let queue = Arc::new(Queue::new("managedcluster"));
    let mut view = View { spoke: &spoke, queue: &queue, stalled: Arc::default(), tasks: Tasks::new() };
    let (probed, availability) = watch::channel(Availability::Undecided);
    let (events, writer) = Recorder::new(hub.client(), hub.cluster_name.clone(), "klusterlet-agent");
    let sources = [(gates::CLUSTER_CLAIM, CLUSTER_CLAIMS), (gates::CLUSTER_PROPERTY, CLUSTER_PROPERTIES)];
    let sources = sources.into_iter().filter(|(gate, _)| settings.gates.is_on(*gate));
    let controller = Controller {
        hub,
        client: hub.client(),
        events,
        limits: &options.claims,
        availability,
        rotation,
        nodes: view.cache(capacity::NODES.collection("")),
        claim_sources: sources.map(|(_, resource)| view.cache(claims::shared(&resource))).collect(),
        namespaces: Namespaces::new(spoke.clone(), hub_hash, |path| view.cache(path)),
    };

    let View { stalled, mut tasks, .. } = view;
    tasks.spawn(writer);
    tasks.spawn(availability::probe(spoke.clone(), options.healthcheck_period, stalled, probed));
    tasks.spawn(queue.clone().add_on_change(hub.cluster_changes.clone(), ""));
    tasks.spawn(queue.clone().add_on_change(controller.availability.clone(), ""));
    tasks.spawn(queue.clone().add_on_change(controller.rotation.clone(), ""));
    // The first status should be whole, unless a watch cannot say.
    let _ = controller.nodes.first_answer().await;
    for source in &controller.claim_sources {
        let _ = source.first_answer().await;
    }
    queue.run(1, &process.shutdown, |_| controller.pass()).await;
    std::future::pending().await
}

/// The one step of a pass that writes more than the status.
pub(super) async fn keep_namespaces(spoke: &Client, hub: &Hub, hub_hash: &str) -> Result<()> {
    hub.clusters.whole().await?;
    let Some(cluster) = hub.accepted_cluster() else { return Ok(()) };
    let queue = Arc::new(Queue::new("managedcluster"));
    let mut view = View { spoke, queue: &queue, stalled: Arc::default(), tasks: Tasks::new() };
    let namespaces = Namespaces::new(spoke.clone(), hub_hash, |path| view.cache(path));
    namespaces.listed().await?;
    namespaces.reconcile(&mut cluster.status.managed_namespaces.clone(), cluster.metadata.is_deleting()).await
}

/// Starts watches on the managed cluster that wake the controller.
struct View<'a> {
    spoke: &'a Client,
    queue: &'a Arc<Queue>,
    /// A watch that breaks is a reason to probe the API server early.
    stalled: Arc<Notify>,
    tasks: Tasks,
}

impl View<'_> {
    fn cache<T: DeserializeOwned + PartialEq + Send + Sync + 'static>(&mut self, collection: Path) -> Arc<Cache<T>> {
        let (cache, queue, stalled) = (Arc::<Cache<T>>::default(), self.queue.clone(), self.stalled.clone());
        let seen = cache.clone();
        self.tasks.spawn(cache.clone().follow(Watch::new(self.spoke, collection), move |_| {
            queue.add_after("", SETTLE);
            if seen.stall().is_some() {
                stalled.notify_one();
            }
        }));
        cache
    }
}

impl Controller<'_> {
    async fn pass(&self) -> Result<Option<Duration>> {
        let Some(cluster) = self.hub.accepted_cluster() else { return Ok(None) };
        let availability = self.availability.borrow().clone();
        let mut status = cluster.status.clone();
        status.conditions.set(Condition::new(
            "ManagedClusterJoined",
            Truth::True,
            "ManagedClusterJoined",
            "The cluster has joined",
        ));
        if let Some(rotation) = self.rotation.borrow().clone() {
            status.conditions.set_with_message(rotation);
        }
        let mut namespaces = Ok(());
        match availability {
            Availability::Undecided => {}
            Availability::Down(reason) => {
                let reason = format!("The API server is not healthy: {reason}");
                status.conditions.set(Condition::new(
                    AVAILABLE,
                    Truth::False,
                    "ManagedClusterKubeAPIServerUnavailable",
                    reason,
                ));
            }
            Availability::Up { version } => {
                status.conditions.set(Condition::new(
                    AVAILABLE,
                    Truth::True,
                    "ManagedClusterAvailable",
                    "The API server is healthy",
                ));
                if let Some(version) = version {
                    status.version.kubernetes = version;
                }
                self.take_inventory(&mut status);
                namespaces =
                    self.namespaces.reconcile(&mut status.managed_namespaces, cluster.metadata.is_deleting()).await;
            }
        }
        self.write(&cluster, &status).await?;
        namespaces.map(|()| None)
    }

    fn take_inventory(&self, status: &mut ClusterStatus) {
        if let Some(nodes) = self.nodes.all() {
            capacity::report(nodes.iter().map(|(_, node)| &**node), status);
        }
        // A cluster without the CRD has no such objects. Any other failure leaves the claims unknown.
        let list = |source: &Arc<Cache<Source>>| match source.stall() {
            Some(error) if error.is_not_found() => Some(Vec::new()),
            _ => source.all(),
        };
        if let Some(sources) = self.claim_sources.iter().map(list).collect::<Option<Vec<_>>>() {
            let found = sources.into_iter().flatten().map(|(name, source)| (name, source.spec.value.clone()));
            status.cluster_claims = claims::choose(found.collect(), self.limits);
        }
    }

    async fn write(&self, cluster: &ManagedCluster, status: &ClusterStatus) -> Result<()> {
        if *status == cluster.status {
            return Ok(());
        }
        if status.conditions.is(CLOCK_SYNCED, Truth::False) {
            warn!("the hub finds this cluster's clock out of step; its status stays as it is until that is fixed");
            return Ok(());
        }
        let path = MANAGED_CLUSTERS.object("", &self.hub.cluster_name).join("status");
        let written = self.client.merge(&path, &patch::status(&cluster.metadata, &cluster.status, status)).await;
        self.hub.clusters.put(&written.context("write the ManagedCluster's status")?)?;

        if let Some(now) = status.conditions.find(AVAILABLE)
            && !cluster.status.conditions.is(AVAILABLE, now.status)
        {
            let (severity, reason) = if now.status == Truth::True {
                (Severity::Normal, "Available")
            } else {
                (Severity::Warning, "Unavailable")
            };
            info!(availability = reason, "reported the cluster to the hub");
            let regarding = Reference {
                api_version: "cluster.open-cluster-management.io/v1".into(),
                kind: "ManagedCluster".into(),
                namespace: String::new(),
                name: cluster.metadata.name.clone(),
                uid: cluster.metadata.uid.clone(),
            };
            self.events.record(Event { severity, reason, regarding, note: now.message.clone() });
        }
        Ok(())
    }
}
