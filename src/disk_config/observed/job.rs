//! A Job that deckhand, or Discoblocks before it, started on a node.

use k8s_openapi::{api::batch::v1 as batch, jiff::Timestamp};
use serde::{Deserialize, de::IgnoredAny};

use super::{Raw, RawCondition, holds};
use crate::{disk_config::names, runtime::client::Resource};

pub const JOBS: Resource = Resource::of::<batch::Job>();

/// Fields for which a Job has no annotation are empty.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(from = "Raw<IgnoredAny, Status>")]
pub struct Job {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub version: String,
    pub created: Timestamp,
    pub operation: String,
    pub pod_namespace: String,
    pub pod: String,
    pub claim: String,
    pub source: String,
    pub containers: Vec<String>,
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Succeeded,
    Failed,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    succeeded: u32,
    conditions: Vec<RawCondition>,
}

impl From<Raw<IgnoredAny, Status>> for Job {
    fn from(Raw { mut metadata, status, .. }: Raw<IgnoredAny, Status>) -> Self {
        let created = metadata.created();
        let mut take = |key| metadata.annotations.remove(key);
        Self {
            created,
            operation: take(names::OPERATION).unwrap_or_default(),
            // Discoblocks ran its Jobs beside their pods.
            pod_namespace: take(names::NAMESPACE).unwrap_or_else(|| metadata.namespace.clone()),
            pod: take(names::POD).unwrap_or_default(),
            claim: take(names::CLAIM).unwrap_or_default(),
            source: take(names::SOURCE).unwrap_or_default(),
            containers: take(names::CONTAINERS).unwrap_or_default().split_whitespace().map(Into::into).collect(),
            outcome: if status.succeeded > 0 {
                Some(Outcome::Succeeded)
            } else {
                holds(&status.conditions, "Failed").then_some(Outcome::Failed)
            },
            namespace: metadata.namespace,
            name: metadata.name,
            uid: metadata.uid,
            version: metadata.resource_version,
        }
    }
}
