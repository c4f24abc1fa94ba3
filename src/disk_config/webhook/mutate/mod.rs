//! Gives a new pod its volumes. It writes nothing, and asks the API server nothing about a pod that matches nothing.

mod placement;
mod plan;

use std::sync::Arc;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use self::plan::{Match, Observed};
use super::{
    Webhooks,
    review::{Admitted, Review, Verdict},
};
use crate::{
    disk_config::{
        api::DISK_CONFIGS,
        cluster::Zone,
        meters, names,
        observed::{Affinity, Config, Raw},
    },
    runtime::cache::key,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    scheduler_name: String,
    affinity: Affinity,
}

pub async fn decide(webhooks: &Webhooks, review: &Review) -> Verdict {
    let Webhooks { cluster, rules, arrivals } = webhooks;
    let Raw::<Spec, IgnoredAny> { metadata, spec, .. } = review.object()?;
    if names::is_own_pod(&metadata.labels) {
        return Ok(Admitted::default());
    }
    let unread = |error| format!("cannot read DiskConfigs: {error}");
    cluster.configs.first_answer().await.map_err(unread)?;
    let is_cached =
        |new: &Config| cluster.configs.get(&key(&new.namespace, &new.name)).is_some_and(|held| held.uid == new.uid);
    for late in arrivals.wait(&review.namespace, &metadata.labels, is_cached).await {
        let found = cluster.client.find(&DISK_CONFIGS.object(&late.namespace, &late.name)).await.map_err(unread)?;
        found.map(|reply| cluster.configs.put(&reply)).transpose().map_err(unread)?;
    }
    let selected = |config: &Arc<Config>| config.selects(&metadata.labels).then(|| config.clone());
    let configs = cluster.configs.in_namespace(&review.namespace, selected).ok_or("cannot read DiskConfigs")?;
    let needs_scheduler = spec.scheduler_name == names::RETIRED_SCHEDULER;
    if configs.is_empty() && !needs_scheduler {
        return Ok(Admitted::default());
    }

    let pod: Value = review.object()?;
    if !has_a_pods_shape(&pod) {
        return Err("the object is no pod".into());
    }
    let observed = observe(webhooks, &review.namespace, configs, spec.affinity.target_node()).await?;
    let (mut changed, warning) = match plan::with_disks(&pod, &observed, rules.requires_driver) {
        Ok((changed, reused)) => {
            let reused = reused.iter().filter(|_| review.dry_run != Some(true));
            reused.for_each(|claim| meters::count_operation("reuse", claim, claim.request));
            (changed, None)
        }
        Err(problem) if rules.refuses_pods => return Err(problem),
        Err(problem) => (pod.clone(), Some(format!("this pod gets no disks: {problem}"))),
    };
    if needs_scheduler {
        changed["spec"]["schedulerName"] = "default-scheduler".into();
    }
    Ok(Admitted { patch: json_patch::diff(&pod, &changed), warning })
}

/// Writing below anything but an object or null would panic. The typed reading takes a list for a struct.
fn has_a_pods_shape(pod: &Value) -> bool {
    let written_below = [
        "",
        "/metadata",
        "/metadata/labels",
        "/spec",
        "/spec/affinity",
        "/spec/affinity/podAffinity",
        "/spec/affinity/nodeAffinity",
        "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution",
    ];
    written_below.iter().filter_map(|path| pod.pointer(path)).all(|field| field.is_object() || field.is_null())
}

/// What fails here refuses the pod in either mode.
async fn observe(
    Webhooks { cluster, rules, .. }: &Webhooks,
    namespace: &str,
    configs: Vec<Arc<Config>>,
    node: Option<String>,
) -> Result<Observed, String> {
    let mut matches = Vec::new();
    for config in configs {
        let name = &config.class;
        let class = cluster.class(name).await.map_err(|error| format!("cannot read StorageClass {name}: {error}"))?;
        let class = class.ok_or_else(|| format!("DiskConfig {}: there is no StorageClass {name}", config.name))?;
        let driver = rules.supported.driver(&class.provisioner);
        matches.push(Match { config, provisioner: class.provisioner.clone(), driver });
    }

    let mut has_zone = false;
    if let Some(node) = node.as_ref().filter(|_| !matches.is_empty()) {
        let needs_zone = matches.iter().any(|found| found.driver.is_some_and(|driver| driver.is_zonal));
        has_zone = match cluster.zone_of(node).await {
            Ok(Zone::NoNode) => return Err(format!("there is no node {node}")),
            Err(error) if needs_zone => return Err(format!("cannot read node {node}: {error}")),
            zone => matches!(zone, Ok(Zone::Named(_))),
        };
    }

    cluster.claims.first_answer().await.map_err(|error| format!("cannot read claims: {error}"))?;
    let claims = cluster.claims.in_namespace(namespace, |claim| {
        matches.iter().any(|found| found.config.name == claim.config).then(|| claim.clone())
    });
    Ok(Observed { matches, claims: claims.ok_or("cannot read claims")?, node, has_zone, nonce: fastrand::u64(..) })
}
