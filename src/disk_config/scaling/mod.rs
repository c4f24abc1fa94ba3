//! Looks at how full the disks are, once a round, and grows a claim or adds one. All its memory is on the claims.

mod plan;
mod usage;

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use anyhow::{Error, Result};
use futures::{StreamExt as _, stream};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::MissedTickBehavior;
use tracing::{debug, info};

use self::plan::{Family, Step};
use super::{
    cluster::Cluster,
    meters, mount_points, names,
    observed::{Claim, PODS},
    provision::{self, Order},
};
use crate::runtime::{cache::key, client::Client, object, quantity::Quantity};

/// A node that hangs takes one of these until its time is up, and the others go on.
const NODES_AT_ONCE: usize = 32;

pub struct Rounds {
    /// Has no token bucket, which a large cluster's round would keep empty.
    pub statistics: Client,
    pub period: Duration,
}

impl Rounds {
    pub async fn run(self, cluster: &Cluster) -> Infallible {
        let mut rounds = tokio::time::interval(self.period);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            rounds.tick().await;
            self.round(cluster).await;
        }
    }

    /// Returns what kept it from judging or growing a disk. The next round tries again.
    pub async fn round(&self, cluster: &Cluster) -> Vec<Error> {
        let looks = stream::iter(due_by_node(cluster, Timestamp::now()));
        let looks = looks.map(|(node, families)| self.look(cluster, node, families)).buffer_unordered(NODES_AT_ONCE);
        looks.concat().await
    }

    async fn look(&self, cluster: &Cluster, node: String, families: Vec<Family>) -> Vec<Error> {
        let (usage, mut failures) = (usage::on_node(&self.statistics, &node).await, Vec::new());
        for family in families {
            let (pod, newest) = (&family.pod, family.newest());
            let usage = match &usage {
                Ok(usage) => usage.get(&key(&pod.namespace, &newest.name)).copied(),
                Err(error) => {
                    cluster.report.warn(pod, Some(newest), "Failed to fetch disk info".into(), error.to_string());
                    continue;
                }
            };
            let applied = match family.step(usage, Timestamp::now()) {
                None => Ok(()),
                Some(Step::Grow(size)) => grow(cluster, &family, size).await,
                Some(Step::Add { index }) => add(cluster, &family, index).await,
                Some(Step::Unknown) => {
                    let (reason, note) = ("Failed to find metrics", "kubelet has no recent figures for this disk");
                    cluster.report.warn(pod, Some(newest), format!("{reason} of {}", newest.name), note.into());
                    Err(Error::msg(note))
                }
                Some(Step::Warn(reason, note)) => {
                    cluster.report.warn(pod, Some(newest), format!("{reason} of {}", newest.name), note);
                    Ok(())
                }
            };
            if let Err(error) = applied {
                debug!(claim = newest.name, error = format!("{error:#}"), "the next round tries again");
                failures.push(error.context(format!("claim {}", key(&newest.namespace, &newest.name))));
            }
        }
        failures.extend(usage.err());
        failures
    }
}

/// Pods on one node that share a family bring it once. Those on two are kept apart by the writes: a claim is grown
/// only at the version that was seen, and added under a fixed name.
fn due_by_node(cluster: &Cluster, now: Timestamp) -> BTreeMap<String, Vec<Family>> {
    let mut extras = HashMap::<String, Vec<Arc<Claim>>>::new();
    let by_parent = |claim: &Arc<Claim>| Some((key(&claim.namespace, &claim.place.as_ref()?.parent), claim.clone()));
    for (parent, claim) in cluster.claims.select(by_parent).into_iter().flatten() {
        extras.entry(parent).or_default().push(claim);
    }

    let mut by_node = BTreeMap::<String, Vec<Family>>::new();
    for pod in cluster.pods.select(|pod| pod.managed()).into_iter().flatten() {
        let Some(node) = &pod.node else { continue };
        let configs = cluster.configs_of(&pod);
        let families = pod.claims.iter().filter_map(|claim| {
            let key = key(&pod.namespace, claim);
            let first = cluster.claims.get(&key).filter(|claim| claim.place.is_none())?;
            let config = configs.iter().find(|config| config.name == first.config)?.clone();
            Some(Family { pod: pod.clone(), config, first, extras: extras.get(&key).cloned().unwrap_or_default() })
        });
        for family in families.filter(|family| family.due(now).is_some()) {
            let due = by_node.entry(node.clone()).or_default();
            if due.iter().all(|other| other.first.uid != family.first.uid) {
                due.push(family);
            }
        }
    }
    by_node
}

/// The size and the start of the cool-down are one write, so that no crash comes between them.
async fn grow(cluster: &Cluster, family: &Family, size: Quantity) -> Result<()> {
    let (Family { pod, config, .. }, claim) = (family, family.newest());
    let edit = |claim: &mut Value| {
        claim["spec"]["resources"]["requests"]["storage"] = json!(size.to_string());
        claim["metadata"]["annotations"][names::SCALED_AT] = json!(object::now());
    };
    if let Err(error) = cluster.update_claim(claim, edit).await {
        if !error.is_conflict() {
            let reason = format!("Failed to update PVC for {}: {}", config.name, claim.name);
            cluster.report.warn(pod, Some(claim), reason, error.to_string());
        }
        return Err(error.into());
    }
    info!(namespace = claim.namespace, claim = claim.name, %size, "grew a claim");
    meters::count_operation("resize", claim, size);
    cluster.report.new_capacity(pod, claim, size, "disk managed by CSI driver");
    Ok(())
}

/// Creates the claim, and no more: `hot_plug` finds it and takes it from there.
async fn add(cluster: &Cluster, Family { pod, config, first, .. }: &Family, index: u32) -> Result<()> {
    let mount_point = config.mount_point(index);
    let live: Value = cluster.client.get(&PODS.object(&pod.namespace, &pod.name)).await?.parse()?;
    let extra_disks = cluster.claims.in_namespace(&pod.namespace, |claim| {
        claim.place.as_ref().filter(|place| pod.claims.contains(&place.parent))?.mount_point.clone()
    });
    if let Some(note) = mount_points::obstacle(&live, &extra_disks.unwrap_or_default(), &mount_point) {
        cluster.report.warn(pod, None, format!("Failed to add a disk for {}", config.name), note);
        return Ok(());
    }
    let name = names::hashed(&format!("{} {index}", first.uid), &config.name, &config.namespace);
    let additions = json!({ "metadata": {
        "labels": { names::PARENT_LABEL: first.name, names::INDEX_LABEL: index.to_string() },
        "annotations": { names::SCALED_AT: object::now(), names::MOUNT_POINT: mount_point },
        "ownerReferences": [{ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "name": first.name, "uid": first.uid }],
    }});
    provision::create(cluster, pod, config, Order { name, node: pod.node.as_deref(), additions }).await
}
