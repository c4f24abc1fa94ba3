//! What the role may do: first what Discoblocks' installation already allows, then what deckhand adds to it.

use serde_json::Value;

use super::webhook::{CONFIGURATIONS, SECRET};
use crate::runtime::rbac::{self, Rule, allow};

const REGISTRATIONS: &str = "mutatingwebhookconfigurations validatingwebhookconfigurations";

/// Enough to admit pods, create their claims and report on them.
const INHERITED: &[Rule] = &[
    allow("get list watch", "discoblocks.ondat.io", "diskconfigs"),
    allow("update", "discoblocks.ondat.io", "diskconfigs/status"),
    allow("get list watch create update", "core", "persistentvolumeclaims"),
    allow("update", "core", "persistentvolumeclaims/finalizers"),
    allow("get list watch create update", "storage.k8s.io", "storageclasses"),
    allow("list watch delete", "core", "pods"),
    // Discoblocks has this one through its binding to `system:kube-scheduler`.
    allow("get", "core", "nodes"),
    allow("list watch delete", "batch", "jobs"),
    allow("create", "events.k8s.io", "events"),
];
const INHERITED_AT_HOME: &[Rule] = &[
    allow("get list watch create update", "coordination.k8s.io", "leases"),
    allow("create", "batch", "jobs"),
    allow("create", "core", "secrets"),
];

const ADDED: &[Rule] = &[
    // kubelet's volume statistics.
    allow("get", "core", "nodes/proxy"),
    // Holders, and the budgets that keep them from being evicted.
    allow("get create patch", "core", "pods"),
    allow("create", "policy", "poddisruptionbudgets"),
    // Certificates of our own.
    allow("get list watch", "admissionregistration.k8s.io", REGISTRATIONS),
    allow("update", "admissionregistration.k8s.io", REGISTRATIONS).named(&CONFIGURATIONS),
];
const ADDED_AT_HOME: &[Rule] = &[allow("get list watch update", "core", "secrets").named(&[SECRET])];

/// An account called `name`, and all its rights.
pub fn access(name: &str, namespace: &str) -> Vec<Value> {
    let inherited = grant(name, name, namespace, INHERITED, INHERITED_AT_HOME);
    [vec![rbac::account(name, namespace)], inherited, added_access(name, namespace)].concat()
}

/// The rights that Discoblocks' account lacks.
pub fn added_access(account: &str, namespace: &str) -> Vec<Value> {
    grant(&format!("{account}-added"), account, namespace, ADDED, ADDED_AT_HOME)
}

fn grant(name: &str, account: &str, namespace: &str, everywhere: &[Rule], at_home: &[Rule]) -> Vec<Value> {
    let roles = [(None, everywhere), (Some(namespace), at_home)].into_iter();
    roles.flat_map(|(within, rules)| rbac::grant(name, within, rules, &[(namespace, account)])).collect()
}
