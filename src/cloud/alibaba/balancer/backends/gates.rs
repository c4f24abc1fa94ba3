//! Readiness gates, which keep a rollout from going faster than the load balancer.

use k8s_openapi::api::core::v1 as core;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::runtime::{
    client::Resource,
    object::{self, Object},
};

pub const PODS: Resource = Resource::of::<core::Pod>();
/// The Service's name follows.
pub const PREFIX: &str = "service.readiness.alibabacloud.com/";

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Verdict {
    Registered,
    Invalid,
}

impl Verdict {
    pub fn status(self) -> &'static str {
        match self {
            Self::Registered => "True",
            Self::Invalid => "False",
        }
    }

    fn reason(self) -> &'static str {
        match self {
            Self::Registered => "ServerRegistered",
            Self::Invalid => "ServerInvalidServer",
        }
    }

    fn message(self) -> &'static str {
        match self {
            Self::Registered => "The backend has been added to the server group",
            Self::Invalid => "The backend failed to add to the server group because of the server is invalid",
        }
    }
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(from = "Wire")]
pub struct Pod {
    uid: Box<str>,
    pub are_containers_ready: bool,
    /// The name of each gate's Service, and what the gate says.
    gates: Box<[(Box<str>, Option<Verdict>)]>,
}

impl Pod {
    /// Spares parsing and holding nearly all Pods.
    pub fn may_have_a_gate(json: &[u8]) -> bool {
        str::from_utf8(json).is_ok_and(|json| json.contains(PREFIX))
    }

    pub fn services(&self) -> impl Iterator<Item = &str> {
        self.gates.iter().map(|(service, _)| &**service)
    }

    /// The patch that makes the gate say `verdict`, unless it does.
    pub fn patch(&self, service: &str, verdict: Verdict) -> Option<Value> {
        self.gates.iter().find(|(named, said)| **named == *service && *said != Some(verdict))?;
        let condition = json!({
            "type": format!("{PREFIX}{service}"),
            "status": verdict.status(),
            "reason": verdict.reason(),
            "message": verdict.message(),
            "lastTransitionTime": object::now(),
        });
        Some(json!({ "metadata": { "uid": self.uid }, "status": { "conditions": [condition] } }))
    }
}

type Wire = Object<Spec, Status, Metadata>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    uid: Box<str>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    readiness_gates: Vec<Gate>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Gate {
    condition_type: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
}

impl From<Wire> for Pod {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let condition = |kind: &str| status.conditions.iter().find(|condition| condition.r#type == kind);
        let gates = spec.readiness_gates.iter().filter_map(|Gate { condition_type }| {
            let is_said = |verdict: &Verdict| {
                condition(condition_type)
                    .is_some_and(|said| said.status == verdict.status() && said.reason == verdict.reason())
            };
            Some((
                condition_type.strip_prefix(PREFIX)?.into(),
                [Verdict::Registered, Verdict::Invalid].into_iter().find(is_said),
            ))
        });
        let are_containers_ready = condition("ContainersReady").is_some_and(|said| said.status == "True");
        Self { uid: metadata.uid, are_containers_ready, gates: gates.collect() }
    }
}
