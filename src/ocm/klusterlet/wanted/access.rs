//! The agent's service accounts and what they may do.
//!
//! The rules are in the Go operator's order, down to the verbs, so that neither program rewrites the other's roles.

use serde_json::json;

use crate::{
    ocm::klusterlet::{
        layout::{Layout, PULL_SECRET, Part},
        object::{ACCOUNT, CLUSTER_ROLE, CLUSTER_ROLE_BINDING, Id, ROLE, ROLE_BINDING, Wanted},
    },
    runtime::rbac::{self, Rule, allow},
};

/// Users let works hold more kinds by giving a ClusterRole of their own this label.
const AGGREGATE_LABEL: &str = "open-cluster-management.io/aggregate-to-work";

const READ: &str = "get list watch";
const RBAC: &str = "rbac.authorization.k8s.io";
const WORKS: &str = "work.open-cluster-management.io";

const CONFIG_MAPS: Rule = allow("get list watch create delete update patch", "core", "configmaps");
const SECRETS: Rule = allow("get list watch create delete update patch", "core", "secrets");
const LEASES: Rule = allow("create get list update watch patch", "coordination.k8s.io", "leases");
const EVENTS: Rule = allow("create patch update", "core events.k8s.io", "events");
const PODS: Rule = allow("get", "core", "pods");
const REPLICA_SETS: Rule = allow("get", "apps", "replicasets");

const ADDONS: &[Rule] = &[SECRETS, LEASES];
const REGISTRATION: &[Rule] = &[
    allow(READ, "core", "nodes"),
    allow("create get list update watch patch", "core", "namespaces"),
    allow(READ, "cluster.open-cluster-management.io", "clusterclaims"),
    allow(READ, "about.k8s.io", "clusterproperties"),
];
const WORK: &[Rule] = &[
    allow("get list watch create update patch delete", WORKS, "appliedmanifestworks"),
    allow("patch update", WORKS, "appliedmanifestworks/status"),
    allow("update", WORKS, "appliedmanifestworks/finalizers"),
    allow("create", "authorization.k8s.io", "subjectaccessreviews"),
    allow("impersonate", "core", "serviceaccounts"),
];
/// What works may hold beyond the built-in `admin` role.
const WORKLOADS: &[Rule] = &[
    allow("get list watch create delete update", "apiextensions.k8s.io", "customresourcedefinitions"),
    allow("create update patch delete", "core", "namespaces"),
    allow("get list watch create update patch delete", RBAC, "clusterrolebindings rolebindings"),
    allow("get list watch create update patch delete escalate bind", RBAC, "clusterroles roles"),
    allow("get list watch create update patch delete", "monitoring.coreos.com", "servicemonitors"),
    allow("get list watch create patch update delete", "oauth.openshift.io", "oauthclients"),
    allow("get list watch create patch update delete", "scheduling.k8s.io", "priorityclasses"),
    allow(
        "get list watch create update patch",
        "admissionregistration.k8s.io",
        "mutatingwebhookconfigurations validatingwebhookconfigurations",
    ),
];
const REGISTRATION_AT_HOME: &[Rule] = &[CONFIG_MAPS, PODS, REPLICA_SETS, LEASES, SECRETS, EVENTS];
const WORK_AT_HOME: &[Rule] = &[CONFIG_MAPS, LEASES, EVENTS, PODS, REPLICA_SETS];
const CLIENT_AUTHORITIES: &[Rule] = &[allow(READ, "core", "configmaps").named(&["extension-apiserver-authentication"])];

pub fn on_managed_cluster(layout: &Layout, aws_role: Option<&str>) -> Vec<Wanted> {
    let role = |suffix| CLUSTER_ROLE.named("", format!("open-cluster-management:{}-{suffix}", layout.name));
    let mut access = Access::new(layout, &layout.namespace, aws_role);
    access.grant(Part::Registration, &role("registration:agent"), REGISTRATION);
    access.grant(Part::Registration, &role("registration:addon-management"), ADDONS);
    access.grant(Part::Work, &role("work:agent"), WORK);
    access.bind(Part::Work, &role("work:execution-admin").name, &CLUSTER_ROLE.named("", "admin"));

    let workloads = json!({ "metadata": { "labels": { AGGREGATE_LABEL: "true" } }, "rules": WORKLOADS });
    access.objects.push(role("work:execution").wanted(&layout.labels, workloads));
    let aggregate = role("work:aggregate");
    let selector = json!({ "clusterRoleSelectors": [{ "matchLabels": { AGGREGATE_LABEL: "true" } }] });
    access.objects.push(aggregate.clone().wanted(&layout.labels, json!({ "aggregationRule": selector })));
    access.bind(Part::Work, &aggregate.name, &aggregate);
    access.objects
}

pub fn on_own_cluster(layout: &Layout) -> Vec<Wanted> {
    let name = |suffix| format!("open-cluster-management:management:{}{suffix}", layout.name);
    let mut access = Access::new(layout, &layout.agent_namespace, None);
    if !layout.is_hosted {
        // These are the managed cluster's accounts too, and have been made as such.
        access.objects.clear();
    }
    access.grant(Part::Registration, &CLUSTER_ROLE.named("", name("-registration:addon-management")), ADDONS);
    let authorities = ROLE.named("kube-system", name(":extension-apiserver"));
    access.define(authorities.clone(), CLIENT_AUTHORITIES);
    for (half, name, rules) in [
        (Part::Registration, name("-registration:agent"), REGISTRATION_AT_HOME),
        (Part::Work, name("-work:agent"), WORK_AT_HOME),
    ] {
        access.grant(half, &ROLE.named(&layout.agent_namespace, &name), rules);
        access.bind(half, &name, &authorities);
    }
    access.objects
}

/// The accounts in one namespace, and their roles and bindings.
struct Access<'a> {
    layout: &'a Layout,
    namespace: &'a str,
    objects: Vec<Wanted>,
}

impl<'a> Access<'a> {
    fn new(layout: &'a Layout, namespace: &'a str, aws_role: Option<&str>) -> Self {
        let mut body = json!({ "imagePullSecrets": [{ "name": PULL_SECRET }] });
        if let Some(role) = aws_role {
            body["metadata"]["annotations"]["eks.amazonaws.com/role-arn"] = json!(role);
        }
        let account =
            |part: &Part| ACCOUNT.named(namespace, layout.account(*part)).wanted(&layout.labels, body.clone());
        Self { layout, namespace, objects: layout.parts.iter().map(account).collect() }
    }

    fn grant(&mut self, half: Part, role: &Id, rules: &[Rule]) {
        self.define(role.clone(), rules);
        self.bind(half, &role.name, role);
    }

    fn define(&mut self, role: Id, rules: &[Rule]) {
        self.objects.push(role.wanted(&self.layout.labels, json!({ "rules": rules })));
    }

    fn bind(&mut self, half: Part, name: &str, role: &Id) {
        let kind = if role.kind == ROLE { ROLE_BINDING } else { CLUSTER_ROLE_BINDING };
        let account = self.layout.account(self.layout.doing(half));
        let body = rbac::binding(role.kind.name, &role.name, &[(self.namespace, &account)]);
        self.objects.push(kind.named(&role.namespace, name).wanted(&self.layout.labels, body));
    }
}
