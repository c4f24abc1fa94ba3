//! What the role may do, as objects for the chart and the kustomize base.

use serde_json::Value;

use super::process::NAMESPACE;
use crate::runtime::rbac::{self, Rule, allow};

const CLUSTER: &[Rule] = &[
    allow("get list watch patch delete", "core", "nodes"),
    allow("patch", "core", "nodes/status"),
    allow("get list watch create update", "coordination.k8s.io", "leases"),
    allow("create", "authentication.k8s.io", "tokenreviews"),
    allow("create", "authorization.k8s.io", "subjectaccessreviews"),
    allow("get list watch", "networking.gke.io", "networks gkenetworkparamsets nodetopologies"),
    allow("update", "networking.gke.io", "gkenetworkparamsets"),
    allow("update", "networking.gke.io", "gkenetworkparamsets/status networks/status nodetopologies/status"),
];

/// Finalizers and annotations are written through the status too, as the Go program's role demands.
const SERVICES: &[Rule] = &[
    allow("get list watch", "core", "services"),
    allow("patch", "core", "services/status"),
    allow("create patch", "core", "events"),
];

const PROVIDER_CONFIGS: &[Rule] = &[
    allow("get list watch update", "cloud.gke.io", "providerconfigs"),
    allow("update", "cloud.gke.io", "providerconfigs/status"),
];

/// For the loops of tenants, whose account Kubernetes has no role for.
const TENANT_NODES: &[Rule] = &[
    allow("get patch delete", "core", "nodes"),
    allow("patch", "core", "nodes/status"),
    allow("create patch", "core", "events"),
];

const CLUSTER_ID: &[Rule] =
    &[allow("get list watch", "core", "configmaps").named(&["ingress-uid"]), allow("create", "core", "configmaps")];

/// Kubernetes has roles of its own for the first three.
const ACCOUNTS: [&str; 6] = [
    "node-controller",
    "route-controller",
    "service-controller",
    "gke-service-controller",
    "cloud-provider",
    "gke-tenant-controller-manager",
];

const SYSTEM: &[Rule] = &[
    allow("get", "core", "configmaps").named(&["extension-apiserver-authentication"]),
    // For `--use-service-account-credentials`.
    allow("create", "core", "serviceaccounts"),
    allow("create", "core", "serviceaccounts/token").named(&ACCOUNTS),
];

/// An account called `name`, and its rights.
pub fn access(name: &str, namespace: &str) -> Vec<Value> {
    let mut objects = vec![rbac::account(name, namespace)];
    for (within, suffix, rules, others) in [
        (None, "", CLUSTER, &[][..]),
        (None, "-services", SERVICES, &ACCOUNTS[3..5]),
        (None, "-provider-configs", PROVIDER_CONFIGS, &[]),
        (None, "-tenant-nodes", TENANT_NODES, &ACCOUNTS[5..]),
        (Some(NAMESPACE), "", SYSTEM, &[]),
        (Some(NAMESPACE), "-cluster-id", CLUSTER_ID, &ACCOUNTS[4..5]),
    ] {
        let accounts: Vec<_> =
            [(namespace, name)].into_iter().chain(others.iter().map(|other| (NAMESPACE, *other))).collect();
        objects.extend(rbac::grant(&format!("{name}{suffix}"), within, rules, &accounts));
    }
    objects
}
