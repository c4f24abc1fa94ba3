//! What the operator and a standalone agent may do, as objects for the chart and the kustomize bases.

use serde_json::Value;

use super::{
    layout::{Layout, SECRET_NAMES},
    wanted::access,
};
use crate::runtime::rbac::{self, Rule, allow};

const MANAGE: &str = "get list watch create update delete";
const RBAC: &str = "rbac.authorization.k8s.io";

/// Within the Go operator's role, so that swapping the image needs no new right.
const OPERATOR: &[Rule] = &[
    allow("get list watch patch", "operator.open-cluster-management.io", "klusterlets"),
    allow("patch", "operator.open-cluster-management.io", "klusterlets/status"),
    allow(MANAGE, "core", "namespaces serviceaccounts configmaps"),
    allow("create", "core", "secrets"),
    allow("get list watch update delete", "core", "secrets").named(&SECRET_NAMES),
    allow("list watch", "core", "nodes"),
    allow(MANAGE, "apps", "deployments"),
    allow(MANAGE, RBAC, "clusterrolebindings rolebindings"),
    // The agent gets rights that the operator lacks.
    allow("get list watch create update delete escalate bind", RBAC, "clusterroles roles"),
    allow("get list watch create update", "apiextensions.k8s.io", "customresourcedefinitions"),
    allow("get create update delete", "networking.k8s.io", "networkpolicies"),
    allow("list patch", "work.open-cluster-management.io", "appliedmanifestworks"),
    allow("get create update", "coordination.k8s.io", "leases"),
    allow("create patch", "events.k8s.io", "events"),
    allow("create", "authorization.k8s.io", "subjectaccessreviews"),
];

/// An account called `name`, and its rights.
pub fn operator_access(name: &str, namespace: &str) -> Vec<Value> {
    rbac::cluster_access(name, namespace, OPERATOR)
}

/// What the operator gives a singleton Klusterlet called `name`. The account is `<name>-work-sa`.
pub fn agent_access(name: &str, namespace: &str) -> Vec<Value> {
    let layout = Layout::standalone(name, namespace);
    let all = [access::on_managed_cluster(&layout, None), access::on_own_cluster(&layout)];
    let mut objects: Vec<_> = all.into_iter().flatten().map(|wanted| wanted.manifest).collect();
    // No operator copies the pull secret here.
    objects.iter_mut().filter_map(Value::as_object_mut).for_each(|object| drop(object.remove("imagePullSecrets")));
    objects
}
