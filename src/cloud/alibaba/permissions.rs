//! What the role may do in the cluster: no more than the Go program.

use serde_json::Value;

use crate::runtime::rbac::{self, Rule, allow};

const RULES: [Rule; 9] = [
    allow("get list watch patch delete", "core", "nodes"),
    allow("patch", "core", "nodes/status"),
    allow("get list watch patch", "core", "services"),
    allow("patch", "core", "services/status"),
    allow("get list watch", "core", "endpoints pods"),
    allow("get list watch", "discovery.k8s.io", "endpointslices"),
    allow("patch", "core", "pods/status"),
    allow("create patch update", "core", "events"),
    allow("get create update", "coordination.k8s.io", "leases"),
];

pub fn access(name: &str, namespace: &str) -> Vec<Value> {
    rbac::cluster_access(name, namespace, &RULES)
}
