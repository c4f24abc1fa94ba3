//! What the loops read of a Node. A heartbeat changes none of it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::Attachments;
use crate::{
    cloud::Labels,
    runtime::{
        client::{Path, Resource},
        conditions::Truth,
        events::Reference,
        object::{Object, QuietVersion},
    },
};

pub const NODES: Resource = Resource::of::<core::Node>();
pub const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
/// What autoscalers and operators put on a Node before they remove its instance.
const LEAVING: [&str; 3] = [super::keys::SCALED_DOWN, "karpenter.sh/disrupted", "node.kubernetes.io/out-of-service"];

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(from = "Wire")]
pub struct Node {
    pub name: Box<str>,
    pub uid: Box<str>,
    pub version: QuietVersion,
    pub is_deleting: bool,
    pub labels: Labels,
    /// The annotation in which the kubelet passes on its `--node-ip`.
    pub provided_ip: Option<Box<str>>,
    pub provider_id: Option<Box<str>>,
    pub pod_ranges: Box<[ipnet::IpNet]>,
    /// Their keys, in the Node's order.
    pub taints: Box<[Box<str>]>,
    pub is_cordoned: bool,
    pub addresses: Box<[Address]>,
    pub has_conditions: bool,
    pub ready: Option<Truth>,
    /// The status and the reason of `NetworkUnavailable`.
    pub network_unavailable: Option<(Truth, Box<str>)>,
    /// Boxed, since most clusters have none.
    pub attachments: Option<Box<Attachments>>,
}

#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Address {
    #[serde(rename = "type")]
    pub kind: Box<str>,
    pub address: Box<str>,
}

impl Address {
    pub const INTERNAL: &str = "InternalIP";
    pub const EXTERNAL: &str = "ExternalIP";
    pub const HOSTNAME: &str = "Hostname";

    pub fn new(kind: &str, address: &str) -> Self {
        Self { kind: kind.into(), address: address.into() }
    }
}

impl Node {
    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|held| **held == *key)
    }

    pub fn is_uninitialized(&self) -> bool {
        self.has_taint(UNINITIALIZED)
    }

    /// Whether somebody has asked for it to go.
    pub fn is_leaving(&self) -> bool {
        self.is_deleting || LEAVING.iter().any(|key| self.has_taint(key))
    }

    pub fn addresses_of<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Address> {
        self.addresses.iter().filter(move |address| *address.kind == *kind)
    }

    pub fn attachments(&self) -> &Attachments {
        static NONE: Attachments =
            Attachments { reported: None, interfaces: None, networks: None, capacity: Vec::new() };
        self.attachments.as_deref().unwrap_or(&NONE)
    }

    pub fn path(&self) -> Path {
        NODES.object("", &self.name)
    }

    pub fn reference(&self) -> Reference {
        let (name, uid) = (self.name.to_string(), self.uid.to_string());
        Reference { api_version: "v1".into(), kind: "Node".into(), namespace: String::new(), name, uid }
    }
}

type Wire = Object<Spec, Status, Metadata>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: Box<str>,
    uid: Box<str>,
    resource_version: QuietVersion,
    deletion_timestamp: Option<IgnoredAny>,
    labels: Labels,
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "alpha.kubernetes.io/provided-node-ip")]
    provided_ip: Option<Box<str>>,
    #[serde(rename = "networking.gke.io/network-status")]
    reported: Option<Box<str>>,
    #[serde(rename = "networking.gke.io/north-interfaces")]
    interfaces: Option<Box<str>>,
    #[serde(rename = "networking.gke.io/networks")]
    networks: Option<Box<str>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: Option<Box<str>>,
    #[serde(rename = "podCIDRs")]
    pod_ranges: Vec<String>,
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Deserialize)]
struct Taint {
    key: Box<str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    addresses: Box<[Address]>,
    conditions: Vec<Condition>,
    capacity: BTreeMap<Box<str>, Box<str>>,
}

/// The API server does not validate a Node's conditions, so any text may stand in them.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: Box<str>,
}

impl Condition {
    fn truth(&self) -> Truth {
        match self.status.as_str() {
            "True" => Truth::True,
            "Unknown" => Truth::Unknown,
            _ => Truth::False,
        }
    }
}

impl From<Wire> for Node {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let condition = |kind| status.conditions.iter().find(|condition| condition.r#type == kind);
        let ranges = spec.pod_ranges.iter().filter_map(|range| range.parse::<ipnet::IpNet>().ok());
        let Annotations { provided_ip, reported, interfaces, networks } = metadata.annotations;
        let capacity = Attachments::own_capacity(status.capacity);
        let attachments = Attachments { reported, interfaces, networks, capacity };
        Self {
            attachments: (attachments != Attachments::default()).then(|| attachments.into()),
            name: metadata.name,
            uid: metadata.uid,
            version: metadata.resource_version,
            is_deleting: metadata.deletion_timestamp.is_some(),
            labels: metadata.labels,
            provided_ip,
            provider_id: spec.provider_id,
            pod_ranges: ranges.map(|range| range.trunc()).collect(),
            taints: spec.taints.into_iter().map(|taint| taint.key).collect(),
            is_cordoned: spec.unschedulable,
            has_conditions: !status.conditions.is_empty(),
            ready: condition("Ready").map(Condition::truth),
            network_unavailable: condition("NetworkUnavailable").map(|found| (found.truth(), found.reason.clone())),
            addresses: status.addresses,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_heartbeat_is_no_change() {
        let node = |version: &str, beat: &str, ready: &str| {
            let conditions = json!([{ "type": "Ready", "status": ready, "lastHeartbeatTime": beat }]);
            let node = json!({ "metadata": { "resourceVersion": version }, "status": { "conditions": conditions } });
            serde_json::from_value::<Node>(node).unwrap()
        };
        assert_eq!(node("1", "then", "True"), node("2", "now", "True"));
        assert_ne!(node("1", "then", "True"), node("2", "now", "Unknown"));
    }
}
