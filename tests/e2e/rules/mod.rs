//! The expressions that users write in a work: feedback, condition rules and `ignoreFields`.

mod completion;
mod conditions;
mod evaluator;
mod feedback;
mod ignore_fields;
mod limits;

use std::time::Duration;

use lab::{
    Agent, Lab, PATIENCE,
    object::{condition, current_condition, manifest_statuses},
    poll,
};
use serde_json::{Value, json};

/// Long enough for a write that should not happen to show.
const A_WHILE: Duration = Duration::from_secs(2);

fn joined(flags: &[&str]) -> Agent {
    let mut agent = Agent::new(&Lab::shared(), crate::BINARY);
    agent.args(flags).start().wait_joined();
    agent
}

/// A work's spec, with `config` for every manifest of `resource`, which is written as `deployments.apps`.
fn spec(manifests: &[Value], resource: &str, mut config: Value) -> Value {
    let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
    config["resourceIdentifier"] = json!({"group": group, "resource": resource, "namespace": "*", "name": "*"});
    json!({"workload": {"manifests": manifests}, "manifestConfigs": [config]})
}

/// A work with one ConfigMap, named `name`, and these condition rules.
fn judged(agent: &Agent, name: &str, data: &Value, rules: &[Value]) -> Value {
    spec(&[agent.config_map(name, data)], "configmaps", json!({"conditionRules": rules}))
}

fn cel(condition: &str, expression: &str) -> Value {
    json!({"type": "CEL", "condition": condition, "celExpressions": [expression]})
}

/// A manifest config for server-side apply with one `ignoreFields` rule.
fn ignoring(rule: &Value) -> Value {
    json!({"updateStrategy": {"type": "ServerSideApply", "serverSideApply": {"force": true, "ignoreFields": [rule]}}})
}

fn deployment(agent: &Agent, name: &str) -> Value {
    let labels = json!({"app": name});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": "app:1"}]}});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": agent.namespace()},
        "spec": {"replicas": 3, "selector": {"matchLabels": labels}, "template": pod},
    })
}

/// Waits until the first manifest's status, for the work's present generation, passes `check`, and returns it.
#[track_caller]
fn wait_manifest(agent: &Agent, work: &str, check: impl Fn(&Value) -> bool) -> Value {
    let found = poll(PATIENCE, || {
        let work = agent.work(work).filter(|work| current_condition(work, "Applied").is_some())?;
        manifest_statuses(&work).first().filter(|manifest| check(manifest)).cloned()
    });
    let Some(manifest) = found else { panic!("the status stays {:#}", agent.work(work).unwrap_or_default()["status"]) };
    manifest
}

/// A condition as `status reason: message`, or `absent`.
fn verdict(holder: &Value, kind: &str) -> String {
    condition(holder, kind).map_or("absent".into(), |found| {
        let [status, reason, message] = ["status", "reason", "message"].map(|field| lab::object::text(&found[field]));
        format!("{status} {reason}: {message}")
    })
}
