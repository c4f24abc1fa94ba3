//! Pods. The label that marks a managed one differs for each DiskConfig, so all are watched and few are kept.

use std::sync::Arc;

use k8s_openapi::{api::core::v1 as core, jiff::Timestamp};
use serde::{Deserialize, de::IgnoredAny};

use super::{Config, Metadata, Raw};
use crate::{disk_config::names, runtime::client::Resource};

pub const PODS: Resource = Resource::of::<core::Pod>();

#[derive(Debug, Deserialize, PartialEq)]
#[serde(from = "Raw<Spec, Status>")]
pub enum Watched {
    Unrelated,
    Managed(Arc<Pod>),
    Holder(Arc<Holder>),
}

impl Watched {
    pub fn managed(&self) -> Option<Arc<Pod>> {
        if let Self::Managed(pod) = self { Some(pod.clone()) } else { None }
    }

    pub fn holder(&self) -> Option<Arc<Holder>> {
        if let Self::Holder(holder) = self { Some(holder.clone()) } else { None }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub created: Timestamp,
    pub phase: Phase,
    /// The label that each of its DiskConfigs gave it, with that DiskConfig's name.
    pub configs: Vec<(String, String)>,
    /// The claims that a webhook put in its spec. Their volumes bear their names.
    pub claims: Vec<String>,
    pub node: Option<String>,
    /// The node that a DaemonSet means it for.
    pub target_node: Option<String>,
    /// The IDs of those that are running.
    pub containers: Vec<String>,
    pub awaits_retired_scheduler: bool,
}

/// A pod of deckhand's that keeps an extra disk attached for another.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holder {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub created: Timestamp,
    pub phase: Phase,
    pub pod: String,
    pub pod_uid: String,
    pub claim: String,
    pub mount_point: String,
    /// Its own, while that is running.
    pub container: Option<String>,
    pub mounted_in: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    /// Its containers may still be writing.
    Deleting,
    Ended,
}

impl Phase {
    pub fn is_live(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }
}

impl Pod {
    /// A DiskConfig that was recreated under the same name is another one.
    pub fn belongs_to(&self, config: &Config) -> bool {
        let label = names::pod_label(&config.uid);
        !config.is_deleting && self.configs.iter().any(|(key, name)| *key == label && *name == config.name)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
    scheduler_name: String,
    volumes: Vec<Volume>,
    affinity: Affinity,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    name: String,
    persistent_volume_claim: Option<core::PersistentVolumeClaimVolumeSource>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Affinity {
    node_affinity: Option<core::NodeAffinity>,
}

impl Affinity {
    /// This is how the DaemonSet controller ties a pod to a node.
    pub fn target_node(self) -> Option<String> {
        let terms = self.node_affinity?.required_during_scheduling_ignored_during_execution?.node_selector_terms;
        let fields = terms.into_iter().filter_map(|term| term.match_fields).flatten();
        let mut by_name = fields.filter(|field| field.key == "metadata.name" && field.operator == "In");
        by_name.find_map(|field| field.values?.into_iter().next())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    container_statuses: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    #[serde(rename = "containerID")]
    id: String,
    state: State,
}

impl Container {
    fn running_id(&self) -> Option<String> {
        self.state.running.and(self.id.split_once("://")).map(|(_, id)| id.into())
    }
}

#[derive(Default, Deserialize)]
struct State {
    running: Option<IgnoredAny>,
}

impl From<Raw<Spec, Status>> for Watched {
    fn from(Raw { metadata, spec, status }: Raw<Spec, Status>) -> Self {
        let phase = match status.phase.as_str() {
            "Succeeded" | "Failed" => Phase::Ended,
            _ if metadata.deletion_timestamp.is_some() => Phase::Deleting,
            "" | "Pending" => Phase::Pending,
            _ => Phase::Running,
        };
        if let Some(holder) = holder(&metadata, phase, &status.container_statuses) {
            return Self::Holder(Arc::new(holder));
        }

        let created = metadata.created();
        let mut configs: Vec<_> = metadata.labels.into_iter().filter(|(key, _)| names::is_pod_label(key)).collect();
        let awaits_retired_scheduler = spec.scheduler_name == names::RETIRED_SCHEDULER && spec.node_name.is_none();
        if configs.is_empty() && !awaits_retired_scheduler {
            return Self::Unrelated;
        }
        let claim =
            |volume: Volume| Some(volume.persistent_volume_claim?.claim_name).filter(|name| *name == volume.name);
        let mut claims: Vec<_> = spec.volumes.into_iter().filter_map(claim).collect();
        let mut containers: Vec<_> = status.container_statuses.iter().filter_map(Container::running_id).collect();
        // These stay in memory for as long as the pod lives.
        configs.shrink_to_fit();
        claims.shrink_to_fit();
        containers.shrink_to_fit();
        Self::Managed(Arc::new(Pod {
            namespace: metadata.namespace,
            name: metadata.name,
            uid: metadata.uid,
            created,
            phase,
            configs,
            claims,
            node: spec.node_name,
            target_node: spec.affinity.target_node(),
            containers,
            awaits_retired_scheduler,
        }))
    }
}

/// Only a pod with all the marks, and the name that follows from them, is a holder.
fn holder(metadata: &Metadata, phase: Phase, containers: &[Container]) -> Option<Holder> {
    let (pod_uid, claim) = (metadata.labels.get(names::HOLDER_OF)?, metadata.labels.get(names::CLAIM)?);
    let mounted_in = metadata.annotations.get(names::CONTAINERS).into_iter().flat_map(|ids| ids.split_whitespace());
    Some(Holder {
        namespace: metadata.namespace.clone(),
        name: Some(names::holder(claim, pod_uid)).filter(|name| *name == metadata.name)?,
        uid: metadata.uid.clone(),
        created: metadata.created(),
        phase,
        pod: metadata.annotations.get(names::POD)?.clone(),
        pod_uid: pod_uid.clone(),
        claim: claim.clone(),
        mount_point: metadata.annotations.get(names::MOUNT_POINT)?.clone(),
        // Another webhook may have given it a sidecar.
        container: containers.iter().find(|own| own.name == names::HOLDER_CONTAINER).and_then(Container::running_id),
        mounted_in: mounted_in.map(Into::into).collect(),
    })
}
