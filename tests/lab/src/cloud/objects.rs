//! Builders for Nodes and Services. Each dereferences to its JSON, so `cluster.create(&Node::new("n1"))` works.

use std::ops::Deref;

use serde_json::{Value, json};

use crate::object::{items, text};

/// The taint with which a kubelet asks a cloud controller manager to initialise its Node.
pub const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

#[derive(Clone, Debug)]
#[must_use]
pub struct Node(Value);

impl Node {
    /// Ready, and as a kubelet with `--cloud-provider=external` registers it.
    pub fn new(name: &str) -> Self {
        let node = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
            "status": {"addresses": [{"type": "Hostname", "address": name}]},
        });
        Self(node).ready("True").taint(UNINITIALIZED)
    }

    /// Without the [`UNINITIALIZED`] taint.
    pub fn initialized(mut self) -> Self {
        let others = items(&self.0["spec"]["taints"]).iter().filter(|taint| taint["key"] != UNINITIALIZED);
        self.0["spec"]["taints"] = others.cloned().collect();
        self
    }

    /// `True`, `False` or `Unknown`.
    pub fn ready(self, status: &str) -> Self {
        self.with(&json!({"status": {"conditions": [ready_condition(status)]}}))
    }

    pub fn taint(mut self, key: &str) -> Self {
        let taint = json!({"key": key, "value": "true", "effect": "NoSchedule"});
        self.0["spec"]["taints"] = items(&self.0["spec"]["taints"]).iter().cloned().chain([taint]).collect();
        self
    }

    pub fn provider_id(self, id: &str) -> Self {
        self.with(&json!({"spec": {"providerID": id}}))
    }

    pub fn pod_cidrs(self, ranges: &[&str]) -> Self {
        self.with(&json!({"spec": {"podCIDR": ranges.first(), "podCIDRs": ranges}}))
    }
}

pub(super) fn ready_condition(status: &str) -> Value {
    json!({"type": "Ready", "status": status, "reason": if status == "True" { "KubeletReady" } else { "KubeletNotReady" }})
}

#[derive(Clone, Debug)]
#[must_use]
pub struct Service(Value);

impl Service {
    /// A `LoadBalancer` on TCP port 80. The name is `NAME`, in `default`, or `NAMESPACE/NAME`.
    pub fn new(name: &str) -> Self {
        let (namespace, name) = split(name);
        let service = json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"namespace": namespace, "name": name},
            "spec": {"type": "LoadBalancer", "selector": {"app": name}},
        });
        Self(service).ports("TCP", &[80])
    }

    pub fn ports(self, protocol: &str, ports: &[u16]) -> Self {
        self.spec(&json!({"ports": Self::port_list(protocol, ports)}))
    }

    /// The value of `spec.ports`, for a patch.
    pub fn port_list(protocol: &str, ports: &[u16]) -> Value {
        ports.iter().map(|port| json!({"name": format!("p{port}"), "protocol": protocol, "port": port})).collect()
    }

    /// With `externalTrafficPolicy: Local`.
    pub fn local(self) -> Self {
        self.spec(&json!({"externalTrafficPolicy": "Local"}))
    }

    pub fn spec(self, changes: &Value) -> Self {
        self.with(&json!({"spec": changes}))
    }
}

macro_rules! object_builder {
    ($($builder:ident),*) => {$(
        impl $builder {
            /// Applies a JSON merge patch.
            pub fn with(mut self, changes: &Value) -> Self {
                merge(&mut self.0, changes);
                self
            }

            pub fn label(self, key: &str, value: &str) -> Self {
                self.with(&json!({"metadata": {"labels": {key: value}}}))
            }

            pub fn annotation(self, key: &str, value: &str) -> Self {
                self.with(&json!({"metadata": {"annotations": {key: value}}}))
            }
        }

        impl Deref for $builder {
            type Target = Value;

            fn deref(&self) -> &Value {
                &self.0
            }
        }
    )*};
}

object_builder!(Node, Service);

/// A JSON merge patch (RFC 7386).
pub fn merge(target: &mut Value, changes: &Value) {
    let Some(changes) = changes.as_object() else { return changes.clone_into(target) };
    let mut fields = if let Value::Object(fields) = target.take() { fields } else { serde_json::Map::new() };
    for (key, change) in changes {
        if change.is_null() {
            fields.remove(key);
        } else {
            merge(fields.entry(key).or_insert(Value::Null), change);
        }
    }
    *target = fields.into();
}

pub fn has_taint(node: &Value, key: &str) -> bool {
    items(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == key)
}

/// `a` and the Service's UID, without dashes and cut to 32 characters.
pub fn balancer_name(service: &Value) -> String {
    "a".chars().chain(text(&service["metadata"]["uid"]).chars().filter(|c| *c != '-')).take(32).collect()
}

pub fn ingress_ip(service: &Value) -> Option<&str> {
    service["status"]["loadBalancer"]["ingress"][0]["ip"].as_str()
}

pub(super) fn split(name: &str) -> (&str, &str) {
    name.split_once('/').unwrap_or(("default", name))
}
