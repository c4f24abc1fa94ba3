//! `deckhand klusterlet`, under its generated RBAC.

mod cleanup;
mod drift;
mod flags;
mod hosted;
mod hub_connection;
mod install;
mod invalid;
mod moves;
mod plan;

use std::{sync::LazyLock, time::Duration};

use lab::{
    ControlPlane, Operator, eventually,
    object::{items, text},
};
use serde_json::{Value, json};

use crate::BINARY;

const ADDON_NAMESPACE: &str = "open-cluster-management-agent-addon";
const PULL_SECRET: &str = "open-cluster-management-image-pull-credentials";
/// Long enough for a wrong reaction to show.
const A_WHILE: Duration = Duration::from_secs(2);

/// For tests that keep to a Klusterlet and a namespace of their own.
fn shared() -> &'static Operator {
    static SHARED: LazyLock<Operator> = LazyLock::new(|| {
        let operator = private(&[]);
        // The last Klusterlet to go takes the add-on namespace along, and here it would never come back.
        install(&operator, "anchor", "Singleton", &json!({}));
        operator
    });
    &SHARED
}

fn private(flags: &[&str]) -> Operator {
    let mut operator = Operator::new(BINARY).unwrap();
    operator.args(flags).start();
    operator
}

fn namespace_of(klusterlet: &str) -> String {
    format!("open-cluster-management-{klusterlet}")
}

/// A valid spec with a namespace of its own, and `more` in place of its top-level fields.
fn spec(klusterlet: &str, mode: &str, more: &Value) -> Value {
    let mut spec = json!({
        "clusterName": "cluster1",
        "namespace": namespace_of(klusterlet),
        "deployOption": {"mode": mode},
        "imagePullSpec": "agent:v1",
        "registrationImagePullSpec": "registration:v1",
        "workImagePullSpec": "work:v1",
    });
    let fields = spec.as_object_mut().unwrap();
    fields.extend(more.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    spec
}

#[track_caller]
fn install(operator: &Operator, klusterlet: &str, mode: &str, more: &Value) {
    operator.put_klusterlet(klusterlet, &spec(klusterlet, mode, more));
    operator.wait_applied(klusterlet);
}

fn deployment_path(namespace: &str, name: &str) -> String {
    format!("/apis/apps/v1/namespaces/{namespace}/deployments/{name}")
}

fn core_path(namespace: &str, plural: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/{plural}/{name}")
}

fn cluster_role_path(name: &str) -> String {
    format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/open-cluster-management:{name}")
}

/// `part` is `agent`, `registration-agent` or `work-agent`, of a Klusterlet that is not hosted.
fn agent_path(klusterlet: &str, part: &str) -> String {
    deployment_path(&namespace_of(klusterlet), &format!("{klusterlet}-{part}"))
}

#[track_caller]
fn agent(operator: &Operator, klusterlet: &str, part: &str) -> Value {
    eventually("the Deployment exists", || operator.cluster().get(&agent_path(klusterlet, part)))
}

fn pod(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["spec"]
}

fn arguments(deployment: &Value) -> Vec<&str> {
    items(&pod(deployment)["containers"][0]["args"]).iter().map(text).collect()
}

/// No controller finishes the job here, so a terminating namespace counts as gone.
fn has_namespace(cluster: &ControlPlane, name: &str) -> bool {
    cluster.get(&format!("/api/v1/namespaces/{name}")).is_some_and(|found| found["status"]["phase"] == "Active")
}

/// The accounts, RBAC and Deployments that carry a Klusterlet's label.
fn objects_of(cluster: &ControlPlane, klusterlet: &str) -> Vec<String> {
    let rbac = ["clusterroles", "clusterrolebindings", "roles", "rolebindings"];
    let rbac = rbac.map(|plural| format!("/apis/rbac.authorization.k8s.io/v1/{plural}"));
    let selector = format!("?labelSelector=open-cluster-management.io/created-by-klusterlet%3D{klusterlet}");
    let collections = rbac.into_iter().chain(["/api/v1/serviceaccounts".into(), "/apis/apps/v1/deployments".into()]);
    let named = |path: String| {
        let found = cluster.list(&format!("{path}{selector}")).into_iter();
        found.map(move |object| format!("{path}: {}/{}", object["metadata"]["namespace"], object["metadata"]["name"]))
    };
    collections.flat_map(named).collect()
}
