//! What is read of an `EndpointSlice`, or of the older `Endpoints`.

use std::net::IpAddr;

use serde::Deserialize;

use crate::runtime::{cache, digest::fingerprint};

#[derive(Debug, Deserialize, PartialEq)]
#[serde(from = "Wire")]
pub struct Slice {
    /// Its `namespace/name`.
    pub service: Box<str>,
    pub sets: Box<[Set]>,
}

/// Endpoints that have the same ports.
#[derive(Debug, PartialEq)]
pub struct Set {
    pub ports: Vec<NamedPort>,
    /// Without those that are terminating.
    pub endpoints: Box<[Endpoint]>,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct NamedPort {
    pub name: Box<str>,
    pub port: Option<i32>,
}

#[derive(Debug, PartialEq)]
pub struct Endpoint {
    pub address: IpAddr,
    pub node: Option<Box<str>>,
    /// Its `namespace/name`.
    pub pod: Option<Box<str>>,
    /// Tells apart those that have held one address, each perhaps on an interface of its own.
    pub holder: u64,
    pub is_ready: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Wire {
    metadata: Metadata,
    address_type: Option<String>,
    endpoints: Option<Vec<Entry>>,
    ports: Option<Vec<NamedPort>>,
    subsets: Option<Vec<Subset>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    namespace: String,
    name: String,
    labels: Labels,
}

#[derive(Default, Deserialize)]
struct Labels {
    #[serde(default, rename = "kubernetes.io/service-name")]
    service: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Subset {
    addresses: Vec<Entry>,
    not_ready_addresses: Vec<Entry>,
    ports: Vec<NamedPort>,
}

/// A slice has `addresses` and `conditions`, and a subset `ip`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    addresses: Vec<String>,
    ip: Option<String>,
    conditions: Conditions,
    node_name: Option<Box<str>>,
    target_ref: Reference,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Conditions {
    ready: bool,
    terminating: bool,
}

#[derive(Default, Deserialize, Hash)]
#[serde(default)]
struct Reference {
    kind: String,
    namespace: String,
    name: String,
    uid: String,
}

impl Entry {
    fn endpoints(&self, namespace: &str, is_ready: bool) -> impl Iterator<Item = Endpoint> {
        let addresses = self.addresses.iter().chain(&self.ip).filter(|_| !self.conditions.terminating);
        addresses.filter_map(|address| address.parse().ok()).map(move |address| {
            let target = &self.target_ref;
            // A gate names a Service without its namespace, so a slice must not speak for a Pod in another.
            let is_pod = target.kind == "Pod" && (target.namespace == namespace || target.namespace.is_empty());
            let pod = is_pod.then(|| cache::key(namespace, &target.name).into());
            Endpoint {
                address,
                node: self.node_name.clone(),
                pod,
                holder: fingerprint((target, &self.node_name)),
                is_ready,
            }
        })
    }
}

impl From<Wire> for Slice {
    fn from(
        Wire { metadata: Metadata { namespace, name, labels }, address_type, endpoints, ports, subsets }: Wire,
    ) -> Self {
        let namespace = namespace.as_str();
        if address_type.is_some() {
            let endpoints =
                endpoints.iter().flatten().flat_map(|entry| entry.endpoints(namespace, entry.conditions.ready));
            let set = Set { ports: ports.unwrap_or_default(), endpoints: endpoints.collect() };
            return Self { service: cache::key(namespace, &labels.service).into(), sets: [set].into() };
        }
        let sets = subsets.into_iter().flatten().map(|Subset { addresses, not_ready_addresses, ports }| {
            let ready = addresses.iter().flat_map(|entry| entry.endpoints(namespace, true));
            let unready = not_ready_addresses.iter().flat_map(|entry| entry.endpoints(namespace, false));
            Set { ports, endpoints: ready.chain(unready).collect() }
        });
        Self { service: cache::key(namespace, &name).into(), sets: sets.collect() }
    }
}
