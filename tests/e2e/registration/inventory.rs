//! Capacity, claims and properties.

use lab::{Agent, PATIENCE, consistently, poll};
use serde_json::{Value, json};

use super::support::*;
use crate::BINARY;

#[track_caller]
fn wait_status(agent: &Agent, field: &str, expected: &Value) {
    let found = || agent.cluster().unwrap()["status"][field].take();
    poll(PATIENCE, || found() == *expected);
    assert_eq!(found(), *expected);
}

#[test]
fn capacity_is_summed_over_nodes_and_follows_them() {
    let mut agent = Agent::new(&other_lab(), BINARY);
    let node = |name: &str, amounts: Value| {
        let status = json!({"capacity": amounts, "allocatable": amounts});
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status})
    };
    agent.managed().create(&node("a", json!({"cpu": "1500m", "memory": "1Gi"})));
    agent.start().wait_joined();
    assert_eq!(agent.cluster().unwrap()["status"]["capacity"], json!({"cpu": "1500m", "memory": "1Gi"}));

    agent.hub().patch(&format!("{}/status", agent.cluster_path()), &json!({"status": {"capacity": {"socket": "2"}}}));
    agent.managed().create(&node("b", json!({"cpu": "2500m", "memory": "512Mi", "example.com/gpu": "1"})));
    let capacity = json!({"cpu": "4", "memory": "1536Mi", "example.com/gpu": "1", "socket": "2"});
    wait_status(&agent, "capacity", &capacity);

    agent.managed().patch("/api/v1/nodes/b", &json!({"spec": {"unschedulable": true}}));
    wait_status(&agent, "allocatable", &json!({"cpu": "1500m", "memory": "1Gi"}));
    assert_eq!(agent.cluster().unwrap()["status"]["capacity"], capacity);

    agent
        .managed()
        .patch("/api/v1/nodes/a/status", &json!({"status": {"conditions": [condition("Ready", "True", "")]}}));
    agent.managed().delete("/api/v1/nodes/a");
    wait_status(&agent, "allocatable", &json!({}));
}

fn publish(agent: &Agent, kind: &str, name: &str, value: &str, labels: &Value) -> String {
    let group = if kind == "ClusterClaim" { "cluster.open-cluster-management.io" } else { "about.k8s.io" };
    let (api_version, metadata) = (format!("{group}/v1alpha1"), json!({"name": name, "labels": labels}));
    let object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": {"value": value}});
    agent.managed().path_of(&agent.managed().apply(&object))
}

#[track_caller]
fn wait_claims(agent: &Agent, claims: &[(&str, &str)]) {
    let claims = claims.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    wait_status(agent, "clusterClaims", &claims);
}

#[test]
fn claims_and_properties_are_ordered_limited_and_gated() {
    let mut agent = Agent::new(&other_lab(), BINARY);
    let none = json!({});
    let [_, b, ..] =
        ["c", "b", "d", "z.corp", "id.k8s.io"].map(|name| publish(&agent, "ClusterClaim", name, "claim", &none));
    publish(&agent, "ClusterClaim", "a-local", "claim", &json!({"open-cluster-management.io/spoke-only": ""}));
    publish(&agent, "ClusterProperty", "c", "property", &none);
    publish(&agent, "ClusterProperty", "a-long", &"x".repeat(1025), &none);
    agent
        .flag("--max-custom-cluster-claims=2")
        .flag("--reserved-cluster-claim-suffixes=.corp,.org")
        .start()
        .wait_joined();
    wait_claims(&agent, &[("id.k8s.io", "claim"), ("z.corp", "claim"), ("b", "claim"), ("c", "claim")]);

    agent.managed().delete(&b);
    wait_claims(&agent, &[("id.k8s.io", "claim"), ("z.corp", "claim"), ("c", "claim"), ("d", "claim")]);

    agent.flag("--feature-gates=ClusterProperty=true").restart();
    wait_claims(&agent, &[("id.k8s.io", "claim"), ("z.corp", "claim"), ("c", "property"), ("d", "claim")]);

    agent.flag("--feature-gates=ClusterProperty=true,ClusterClaim=false").restart();
    wait_claims(&agent, &[("c", "property")]);
}

#[test]
fn health_checks_that_find_nothing_new_write_nothing() {
    let mut agent = agent();
    agent.flag("--cluster-healthcheck-period=200ms").start().wait_joined();
    let probes = || agent.managed_requests().iter().filter(|request| request.uri == "/livez").count();
    lab::eventually("the API server has been probed five times", || probes() >= 5);
    consistently(A_WHILE, "the status has been written at most once for joining and once for the rest", || {
        let writes = agent.hub_requests().into_iter().filter(|r| r.resource == "managedclusters" && r.is_write());
        writes.filter(|request| request.code == 200).count() <= 2
    });
}
