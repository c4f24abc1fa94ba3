//! Compute's resources, as far as load balancers read and write them. Those that are changed by PUT carry the
//! fields that are not modelled in `rest`.

use std::{collections::BTreeSet, rc::Rc};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::claim::Scheme;
use crate::cloud::gce::api::Link;

/// Instances. A pool that is in order shares the fleet's set, however many pools there are.
pub type Members = Rc<BTreeSet<Link>>;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    pub name: String,
    pub description: String,
    #[serde(rename = "IPAddress", skip_serializing_if = "is_default")]
    pub ip: String,
    #[serde(rename = "IPProtocol")]
    pub protocol: String,
    #[serde(skip_serializing_if = "is_default")]
    pub load_balancing_scheme: String,
    #[serde(skip_serializing_if = "is_default")]
    pub network_tier: String,
    #[serde(skip_serializing_if = "is_default")]
    pub port_range: String,
    #[serde(skip_serializing_if = "is_default")]
    pub ports: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub all_ports: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub allow_global_access: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub target: Option<Link>,
    #[serde(skip_serializing_if = "is_default")]
    pub backend_service: Option<Link>,
    #[serde(skip_serializing_if = "is_default")]
    pub network: Option<Link>,
    #[serde(skip_serializing_if = "is_default")]
    pub subnetwork: Option<Link>,
}

impl Rule {
    pub fn scheme(&self) -> Scheme {
        Scheme::named(&self.load_balancing_scheme)
    }

    pub fn shares_a_port_with(&self, other: &Self) -> bool {
        let theirs = other.spans();
        let is_shared = |(first, last): (u16, u16)| theirs.iter().any(|other| first <= other.1 && other.0 <= last);
        self.protocol == other.protocol && self.spans().into_iter().any(is_shared)
    }

    /// A rule that names no port takes all.
    fn spans(&self) -> Vec<(u16, u16)> {
        let span = |ports: &String| {
            let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
            first.parse().ok().zip(last.parse().ok())
        };
        let spans: Vec<_> = self.ports.iter().chain([&self.port_range]).filter_map(span).collect();
        if spans.is_empty() { vec![(0, u16::MAX)] } else { spans }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Address {
    pub name: String,
    pub description: String,
    #[serde(rename = "address", skip_serializing_if = "is_default")]
    pub ip: String,
    #[serde(rename = "addressType", skip_serializing_if = "is_default")]
    pub kind: String,
    #[serde(skip_serializing_if = "is_default")]
    pub network_tier: String,
    #[serde(skip_serializing_if = "is_default")]
    pub subnetwork: Option<Link>,
    #[serde(skip_serializing)]
    pub purpose: String,
    #[serde(skip_serializing)]
    pub users: Vec<Link>,
}

impl Address {
    pub fn scheme(&self) -> Scheme {
        Scheme::named(&self.kind)
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pool<Instances: Default = Members> {
    pub name: String,
    pub description: String,
    pub session_affinity: String,
    pub health_checks: Vec<Link>,
    pub instances: Instances,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Firewall {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub description: String,
    #[serde(skip_serializing_if = "is_default")]
    pub network: Option<Link>,
    #[serde(skip_serializing_if = "is_default")]
    pub priority: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub source_ranges: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub destination_ranges: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub target_tags: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub allowed: Vec<Traffic>,
    #[serde(skip_serializing_if = "is_default")]
    pub denied: Vec<Traffic>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Traffic {
    #[serde(rename = "IPProtocol")]
    pub protocol: String,
    #[serde(skip_serializing_if = "is_default")]
    pub ports: Vec<String>,
}

/// Of either kind: a legacy one for a pool has the request at the top, the other in `httpHealthCheck`.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "they are the API's")]
pub struct Check {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub description: String,
    pub check_interval_sec: u32,
    pub timeout_sec: u32,
    pub healthy_threshold: u32,
    pub unhealthy_threshold: u32,
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub kind: String,
    #[serde(skip_serializing_if = "is_default")]
    pub http_health_check: Option<Request>,
    #[serde(flatten)]
    pub top: Request,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "they are the API's")]
pub struct Request {
    #[serde(skip_serializing_if = "is_default")]
    pub port: u16,
    #[serde(skip_serializing_if = "is_default")]
    pub request_path: String,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BackendService {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub description: String,
    pub protocol: String,
    pub load_balancing_scheme: String,
    pub session_affinity: String,
    pub health_checks: Vec<Link>,
    pub backends: Vec<GroupUse>,
    /// Holds the fingerprint too.
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct GroupUse {
    #[serde(serialize_with = "Link::serialize_as_url")]
    pub group: Link,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

/// Any resource, where only its name or its presence matters.
#[derive(Debug, Deserialize, Serialize)]
pub struct Named {
    pub name: String,
}
