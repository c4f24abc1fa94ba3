//! What the loops read of a Service.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use serde::{Deserialize, Serialize};

use super::sweep::PAUSE;
use crate::runtime::{
    cache,
    client::{Path, Resource},
    conditions::Condition,
    events::Reference,
    object::Object,
};

pub const SERVICES: Resource = Resource::of::<core::Service>();

/// One that is no load balancer, and has no finalizer to show that it was one, is held without its details.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(from = "Wire")]
pub struct Service {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// As the API server wrote it.
    pub deletion_timestamp: Option<String>,
    pub finalizers: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub spec: Spec,
    pub ingress: Vec<Ingress>,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    #[serde(rename = "type")]
    pub kind: Box<str>,
    pub load_balancer_class: Option<Box<str>>,
    pub ports: Vec<Port>,
    pub external_traffic_policy: Box<str>,
    pub health_check_node_port: u16,
    pub session_affinity: Box<str>,
    #[serde(rename = "loadBalancerIP")]
    pub load_balancer_ip: Option<Box<str>>,
    pub load_balancer_source_ranges: Vec<String>,
    pub ip_families: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "the API's names")]
pub struct Port {
    pub name: Box<str>,
    pub protocol: Box<str>,
    pub app_protocol: Option<Box<str>>,
    #[serde(rename = "port")]
    pub number: u16,
    pub target_port: Target,
    /// Zero if none is allocated.
    pub node_port: u16,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(untagged)]
pub enum Target {
    Number(u16),
    Name(Box<str>),
}

impl Default for Target {
    fn default() -> Self {
        Self::Number(0)
    }
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Ingress {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<String>,
}

impl Service {
    pub fn key(&self) -> String {
        cache::key(&self.namespace, &self.name)
    }

    pub fn is_load_balancer(&self) -> bool {
        *self.spec.kind == *"LoadBalancer"
    }

    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub fn is_local(&self) -> bool {
        *self.spec.external_traffic_policy == *"Local"
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|held| held == finalizer)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    /// Whether the two ask for the same load balancer. What controllers report on a Service does not count, and
    /// neither does pausing the sweep, which would otherwise undo the very change that it is meant to keep.
    pub fn asks_the_same(&self, other: &Self) -> bool {
        let counts = |(key, _): &(&String, &String)| *key != PAUSE;
        (&self.uid, self.is_deleting(), &self.spec) == (&other.uid, other.is_deleting(), &other.spec)
            && self.annotations.iter().filter(counts).eq(other.annotations.iter().filter(counts))
    }

    /// Whether `later` lacks a finalizer or the address, as after `kubectl replace` or a brief change of type.
    pub fn has_lost_marks_in(&self, later: &Self) -> bool {
        self.finalizers.iter().any(|finalizer| !later.has_finalizer(finalizer))
            || (!self.ingress.is_empty() && later.ingress.is_empty())
    }

    pub fn path(&self) -> Path {
        SERVICES.object(&self.namespace, &self.name)
    }

    pub fn reference(&self) -> Reference {
        let (namespace, name, uid) = (self.namespace.clone(), self.name.clone(), self.uid.clone());
        Reference { api_version: "v1".into(), kind: "Service".into(), namespace, name, uid }
    }
}

type Wire = Object<Spec, Status, Metadata>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    uid: String,
    deletion_timestamp: Option<String>,
    finalizers: Vec<String>,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    load_balancer: Balancer,
    /// The API server does not validate them, and another controller's odd one must not hide the Service.
    conditions: Vec<serde_json::Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Balancer {
    ingress: Vec<Ingress>,
}

impl From<Wire> for Service {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let Metadata { namespace, name, uid, deletion_timestamp, finalizers, labels, annotations } = metadata;
        if *spec.kind != *"LoadBalancer" && finalizers.is_empty() {
            return Self { namespace, name, uid, ..Self::default() };
        }
        let ingress = status.load_balancer.ingress;
        let conditions = status.conditions.into_iter().filter_map(|held| serde_json::from_value(held).ok()).collect();
        Self { namespace, name, uid, deletion_timestamp, finalizers, labels, annotations, spec, ingress, conditions }
    }
}
