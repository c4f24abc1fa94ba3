//! Helpers that the runtime's and registration's tests share.

use std::{
    fs,
    ops::Range,
    path::Path,
    time::{Duration, SystemTime},
};

use lab::{Agent, ControlPlane, Identity, Lab, Sandbox, Subject, eventually, object};
use serde_json::{Value, json};

use crate::BINARY;

/// Long enough for a wrong write or exit to show.
pub const A_WHILE: Duration = Duration::from_secs(2);

pub fn agent() -> Agent {
    Agent::new(&Lab::shared(), BINARY)
}

pub fn joined() -> Agent {
    let mut agent = agent();
    agent.start().wait_joined();
    agent
}

pub struct Ended {
    pub code: Option<i32>,
    pub output: String,
}

/// Runs a command line that ends by itself, with no cluster in reach.
pub fn run(line: &str) -> Ended {
    run_as("deckhand", line)
}

pub fn run_as(name: &str, line: &str) -> Ended {
    let sandbox = Sandbox::new().unwrap();
    let link = sandbox.dir().join(name);
    std::os::unix::fs::symlink(BINARY, &link).unwrap();
    let mut process = sandbox.spawn(name, sandbox.command(&link).unwrap().args(line.split_whitespace())).unwrap();
    Ended { code: process.wait_exit().code(), output: process.log() }
}

#[track_caller]
pub fn assert_holds(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Starts the agent, which must exit with code 1 and name the cause.
#[track_caller]
pub fn assert_fails(agent: &mut Agent, cause: &str) {
    assert_eq!(agent.start().wait_exit().code(), Some(1));
    assert_holds(agent.log().lines().last().unwrap(), cause);
}

/// Replaces a file in one step, as the kubelet does.
pub fn swap_file(path: &Path, content: impl AsRef<[u8]>) {
    let next = path.with_extension("next");
    fs::write(&next, content).unwrap();
    fs::rename(next, path).unwrap();
}

pub fn edit_kubeconfig(path: &Path, edit: impl FnOnce(&mut Value)) {
    let mut kubeconfig = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    edit(&mut kubeconfig);
    swap_file(path, kubeconfig.to_string());
}

/// Sets how the agent logs in to its own cluster.
pub fn set_user(agent: &Agent, user: Value) {
    edit_kubeconfig(&agent.kubeconfig_path(), |kubeconfig| kubeconfig["users"][0]["user"] = user);
}

/// A user whose exec plugin is this shell script.
pub fn plugin_user(script: &str) -> Value {
    json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "sh", "args": ["-c", script]}})
}

/// The line of a script that prints an `ExecCredential`.
pub fn print_credential(status: &Value) -> String {
    let credential =
        json!({"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential", "status": status});
    format!("printf %s '{credential}'")
}

pub fn around_now() -> Range<SystemTime> {
    SystemTime::now() - Duration::from_mins(1)..SystemTime::now() + Duration::from_hours(24)
}

pub fn certificate_for(cluster: &ControlPlane, user: &str, groups: &[&str]) -> Identity {
    cluster.issue_certificate(&Subject::new(user, groups), around_now())
}

/// Gives `user` one rule throughout the cluster.
pub fn grant(cluster: &ControlPlane, user: &str, rule: &Value) {
    let (api_version, group) = ("rbac.authorization.k8s.io/v1", "rbac.authorization.k8s.io");
    let metadata = json!({"generateName": "granted-"});
    let role = json!({"apiVersion": api_version, "kind": "ClusterRole", "metadata": metadata, "rules": [rule]});
    let role = cluster.create(&role);
    cluster.create(&json!({
        "apiVersion": api_version,
        "kind": "ClusterRoleBinding",
        "metadata": metadata,
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": object::name(&role)},
        "subjects": [{"apiGroup": group, "kind": "User", "name": user}],
    }));
    let (verb, named) = (&rule["verbs"][0], object::text(&rule["resources"][0]));
    let (resource, subresource) = named.split_once('/').unwrap_or((named, ""));
    let (group, name) = (&rule["apiGroups"][0], &rule["resourceNames"][0]);
    let on = json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource, "name": name});
    let spec = match rule["nonResourceURLs"].get(0) {
        Some(path) => json!({"user": user, "nonResourceAttributes": {"verb": verb, "path": path}}),
        None => json!({"user": user, "resourceAttributes": on}),
    };
    eventually("the right is in force", || {
        let review = cluster.api().post("/apis/authorization.k8s.io/v1/subjectaccessreviews", &json!({"spec": spec}));
        review.unwrap()["status"]["allowed"] == true
    });
}

pub fn metrics(agent: &Agent) -> String {
    let probe = agent.probe().certificate(&certificate_for(agent.managed(), "admin", &["system:masters"]));
    eventually("/metrics answers", || probe.get("/metrics").ok().filter(|reply| reply.status == 200)).body
}

#[track_caller]
pub fn wait_metric(agent: &Agent, sample: &str) {
    eventually(&format!("the metrics hold {sample}"), || metrics(agent).lines().any(|line| line == sample));
}

pub fn events(cluster: &ControlPlane, namespace: &str, reason: &str) -> Vec<Value> {
    cluster.list(&format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events?fieldSelector=reason%3D{reason}"))
}

/// Changes the conditions of the ManagedCluster as the hub would.
pub fn set_cluster_condition(agent: &Agent, kind: &str, status: &str) {
    eventually("the write does not conflict with the agent's", || {
        let mut cluster = agent.cluster()?;
        let conditions = cluster["status"]["conditions"].as_array_mut()?;
        conditions.retain(|condition| condition["type"] != kind);
        conditions.push(condition(kind, status, ""));
        agent.hub().api().replace(&format!("{}/status", agent.cluster_path()), &cluster).ok()
    });
}

pub fn condition(kind: &str, status: &str, message: &str) -> Value {
    let since = "2020-01-01T00:00:00Z";
    json!({"type": kind, "status": status, "reason": "SetByHub", "message": message, "lastTransitionTime": since})
}

#[track_caller]
pub fn wait_cluster_condition(agent: &Agent, kind: &str, reason: &str) -> Value {
    eventually(&format!("the cluster has {kind} for {reason}"), || {
        object::condition(&agent.cluster()?, kind).filter(|found| found["reason"] == reason).cloned()
    })
}

/// Delivers a work with one ConfigMap, and returns the ConfigMap's path once it is there.
#[track_caller]
pub fn deliver(agent: &Agent, name: &str) -> String {
    agent.create_work(name, &json!({"workload": {"manifests": [agent.config_map(name, &json!({"a": "b"}))]}}));
    agent.wait_work_condition(name, "Applied", "True");
    agent.workload_path("v1", &format!("configmaps/{name}"))
}
