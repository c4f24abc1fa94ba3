//! Creates claims: a pod's first once the pod is stored, so that a pod that is refused leaves no disk behind.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, Result, bail};
use serde_json::{Value, json};
use tracing::info;

use super::{
    api::DISK_CONFIGS,
    cluster::{Cluster, Zone, list_at},
    driver::{Driver, ZONE_LABEL},
    meters, names,
    observed::{CLAIMS, CLASSES, Claim, Class, Config, Phase, Pod, Settings},
};
use crate::runtime::{cache::key, patch};

/// A second default class would change where other claims go, and a copy is not the tool's that made the original.
const NOT_COPIED: [&str; 3] = [
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
    "kubectl.kubernetes.io/last-applied-configuration",
];

#[derive(Debug, PartialEq)]
enum Change {
    Create(String),
    PutFinalizerBack(Arc<Claim>),
}

/// Nothing for a pod that has ended, whose claim may have been deleted on purpose. A finalizer goes back only for a new
/// pod, as in Discoblocks. One that started before any leader looked is known by its claim's absence from the status.
fn plan(pod: &Pod, config: &Config, existing: impl Fn(&str) -> Option<Arc<Claim>>) -> Vec<Change> {
    let ours = pod.claims.iter().filter(|claim| names::is_claim_of(claim, &config.name, &config.namespace));
    let change = |(at, name): (usize, &String)| match existing(name) {
        // The webhook lists the first claim first. An extra one that has gone is not made again, empty.
        None => (at == 0).then(|| Change::Create(name.clone())),
        Some(claim) => {
            let lacks_it = !claim.has_finalizer && !claim.is_deleting && claim.config == config.name;
            let is_listed = || config.conditions.iter().any(|condition| condition.message == *name);
            (lacks_it && (pod.phase == Phase::Pending || !is_listed())).then_some(Change::PutFinalizerBack(claim))
        }
    };
    ours.enumerate().filter(|_| pod.phase.is_live()).filter_map(change).collect()
}

pub async fn reconcile(cluster: &Cluster, pod: &str) -> Result<Option<Duration>> {
    let Some(pod) = cluster.pods.get(pod).and_then(|pod| pod.managed()) else { return Ok(None) };
    if pod.awaits_retired_scheduler {
        let note = format!("{} no longer runs, so nothing will place this pod: recreate it", names::RETIRED_SCHEDULER);
        cluster.report.warn(&pod, None, "Pod must be recreated".into(), note);
    }
    let configs = cluster.configs_of(&pod);
    let mut outcome = Ok(None);
    for (_, name) in pod.configs.iter().filter(|(_, name)| configs.iter().all(|config| config.name != *name)) {
        outcome = outcome.and(warn_if_orphaned(cluster, &pod, name).await.map(|()| None));
    }
    for config in configs {
        for change in plan(&pod, &config, |claim| cluster.claims.get(&key(&pod.namespace, claim))) {
            outcome = outcome.and(apply(cluster, &pod, &config, change).await.map(|()| None));
        }
    }
    outcome
}

/// Nothing says any more what the claim should be like. The server is asked, since the cache may only be behind.
async fn warn_if_orphaned(cluster: &Cluster, pod: &Pod, config: &str) -> Result<()> {
    let first = pod.claims.iter().find(|claim| names::is_claim_of(claim, config, &pod.namespace));
    let is_missing = first.is_some_and(|claim| cluster.claims.get(&key(&pod.namespace, claim)).is_none());
    if pod.phase != Phase::Pending || !is_missing {
        return Ok(());
    }
    let found = cluster.client.find(&DISK_CONFIGS.object(&pod.namespace, config)).await?;
    let live = found.map(|reply| reply.parse::<Config>()).transpose()?;
    if live.is_none_or(|live| !pod.belongs_to(&live)) {
        let note = format!("DiskConfig {config} was deleted before this pod had its claim: recreate the pod");
        cluster.report.warn(pod, None, "Pod must be recreated".into(), note);
    }
    Ok(())
}

async fn apply(cluster: &Cluster, pod: &Pod, config: &Config, change: Change) -> Result<()> {
    match change {
        Change::Create(name) => {
            let order = Order { name, node: pod.target_node.as_deref(), additions: json!({}) };
            create(cluster, pod, config, order).await
        }
        Change::PutFinalizerBack(claim) => {
            let finalizer = json!(names::claim_finalizer(&config.name));
            Ok(cluster
                .update_claim(&claim, |claim| list_at(&mut claim["metadata"]["finalizers"]).push(finalizer))
                .await?)
        }
    }
}

pub struct Order<'a> {
    pub name: String,
    /// The node that must be able to attach the disk, if it is known.
    pub node: Option<&'a str>,
    /// A merge patch on the claim.
    pub additions: Value,
}

/// Tells the pod of a failure. A claim that exists already is none.
pub async fn create(cluster: &Cluster, pod: &Pod, config: &Config, order: Order<'_>) -> Result<()> {
    let reason = format!("Failed to create PVC for {}: {}", config.name, order.name);
    let outcome = try_create(cluster, pod, config, order).await;
    outcome.inspect_err(|error| cluster.report.warn(pod, None, reason, format!("{error:#}")))
}

async fn try_create(cluster: &Cluster, pod: &Pod, config: &Config, order: Order<'_>) -> Result<()> {
    let Settings { capacity, access_modes, .. } = config.settings.clone().map_err(anyhow::Error::msg)?;
    let class = cluster.class(&config.class).await?;
    let class = class.with_context(|| format!("there is no StorageClass {}", config.class))?;
    let mut claim = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {
            "namespace": config.namespace,
            "name": order.name,
            "labels": { names::CONFIG_LABEL: config.name },
            "finalizers": [names::claim_finalizer(&config.name)],
        },
        "spec": {
            "storageClassName": config.class,
            "accessModes": access_modes,
            "resources": { "requests": { "storage": capacity.to_string() } },
        },
    });
    patch::apply(&mut claim, &order.additions);
    if let Some(node) = order.node.filter(|_| Driver::of(&class.provisioner).is_zonal) {
        claim["spec"]["storageClassName"] = json!(zonal_copy(cluster, config, &class, node).await?);
    } else if let Some(node) = pod.node.as_ref().filter(|_| class.waits_for_a_pod()) {
        // The scheduler would say this, but it never sees a pod that has its node.
        claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"] = json!(node);
    }
    if let Some(reply) = cluster.create(&CLAIMS, &claim).await? {
        meters::count_operation("create", &*cluster.claims.put(&reply)?, capacity);
        info!(namespace = config.namespace, claim = order.name, pod = pod.name, size = %capacity, "created a claim");
    }
    Ok(())
}

/// The name of a class like `class`, whose disks are made at once in the node's zone.
async fn zonal_copy(cluster: &Cluster, config: &Config, class: &Class, node: &str) -> Result<String> {
    let zone = match cluster.zone_of(node).await? {
        Zone::Named(zone) => zone,
        Zone::NoLabel => bail!("node {node} has no label {ZONE_LABEL}"),
        Zone::NoNode => bail!("there is no node {node}"),
    };
    let name = names::zonal_class(&class.metadata.uid, &class.metadata.name, ZONE_LABEL, &zone);
    if cluster.classes.get(&name).is_some() {
        return Ok(name);
    }
    let mut copy: Value = cluster.client.get(&CLASSES.object("", &config.class)).await?.parse()?;
    let mut original = copy["metadata"].take();
    if let Some(annotations) = original["annotations"].as_object_mut() {
        annotations.retain(|key, _| !NOT_COPIED.contains(&key.as_str()));
    }
    copy["metadata"] = json!({
        "name": name,
        "labels": original["labels"],
        "annotations": original["annotations"],
        "finalizers": Vec::from_iter(names::class_finalizer(&config.name, &config.namespace)),
    });
    copy["volumeBindingMode"] = json!("Immediate");
    copy["allowedTopologies"] = json!([{ "matchLabelExpressions": [{ "key": ZONE_LABEL, "values": [zone] }] }]);
    if let Some(reply) = cluster.create(&CLASSES, &copy).await? {
        cluster.classes.put(&reply)?;
        info!(class = name, zone, "created a zonal StorageClass");
    }
    Ok(name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        disk_config::observed::samples::{claim, config, pod},
        runtime::conditions::{Condition, Truth},
    };

    #[test]
    fn only_the_first_claim_of_a_live_pod_is_created() {
        let [first, extra] = ["first", "extra"].map(|prefix| names::hashed(prefix, "data", "default"));
        let claims = vec!["the-users-own".into(), first.clone(), extra];
        let in_phase =
            |phase| plan(&Pod { phase, claims: claims.clone(), ..pod("db", "") }, &config(&json!({})), |_| None);
        assert_eq!(in_phase(Phase::Pending), [Change::Create(first)]);
        for phase in [Phase::Deleting, Phase::Ended] {
            assert_eq!(in_phase(phase), []);
        }
    }

    #[test]
    fn a_running_pods_claim_gets_its_finalizer_unless_a_user_took_it_off() {
        let name = names::hashed("first", "data", "default");
        let bare = |_: &str| Some(Arc::new(Claim { has_finalizer: false, ..claim(&name, "1Gi") }));
        let mut config = Arc::unwrap_or_clone(config(&json!({})));
        assert_eq!(plan(&pod("db", &name), &config, bare).len(), 1);
        config.conditions.push(Condition::new("Bound", Truth::True, "PvcPhaseHasChanged", &name));
        assert_eq!(plan(&pod("db", &name), &config, bare), []);
    }

    #[test]
    fn a_finalizer_is_put_back_unless_the_claim_is_going() {
        let name = names::hashed("first", "data", "default");
        let waiting = Pod { phase: Phase::Pending, ..pod("db", &name) };
        for (has_finalizer, is_deleting, changes) in [(true, false, 0), (false, false, 1), (false, true, 0)] {
            let found = Arc::new(Claim { has_finalizer, is_deleting, ..claim(&name, "1Gi") });
            assert_eq!(plan(&waiting, &config(&json!({})), |_| Some(found.clone())).len(), changes);
        }
    }
}
