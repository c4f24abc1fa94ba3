//! Once a work is applied, the agent has nothing to write.

use std::time::SystemTime;

use lab::{Agent, AuditedRequest, consistently, eventually};
use serde_json::{Value, json};

use super::fixtures::*;

/// Delivers objects that the server defaults, respells and adds to, and returns them as they are stored.
fn deliver_many_kinds(agent: &Agent) -> Vec<Value> {
    agent.allow(&agent.group(), &["*"]);
    let binding =
        json!({ "roleRef": { "kind": "Role", "name": "web" }, "subjects": [{ "kind": "User", "name": "a" }] });
    let claim = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1024Mi" } } });
    let policy = json!({ "podSelector": {}, "ingress": [{ "ports": [{ "port": 80 }] }] });
    let updated = [
        agent.cluster_object("v1", "Namespace", "own", &json!({})),
        agent.settings("web", ""),
        agent.secret("web", "1"),
        agent.service("web"),
        with(&agent.deployment("web"), &json!({ "spec": { "paused": false }, "status": {} })),
        agent.job("task"),
        agent.role("web", "pods", &["get"]),
        agent.object(RBAC, "RoleBinding", "web", &binding),
        agent.object("v1", "PersistentVolumeClaim", "web", &json!({ "spec": claim })),
        agent.object("networking.k8s.io/v1", "NetworkPolicy", "web", &json!({ "spec": policy })),
        agent.definition("Widget"),
        agent.custom("Widget", "one"),
    ];
    let applied = [agent.deployment("applied"), agent.secret("applied", "1")];
    agent.deliver("updated", &spec(&updated.each_ref()));
    agent.deliver("applied", &spec_under(&json!({ "type": "ServerSideApply" }), &applied.each_ref()));
    agent.wait_work_condition("updated", "Available", "True");
    updated.iter().chain(&applied).map(|manifest| agent.live(manifest)).collect()
}

fn requests_since(agent: &Agent, since: SystemTime) -> Vec<AuditedRequest> {
    let requests = agent.hub_requests().into_iter().chain(agent.managed_requests());
    requests.filter(|request| request.user_agent == "work-agent" && request.time > since).collect()
}

#[test]
fn in_steady_state_and_across_a_restart_nothing_is_written() {
    let mut agent = joined_with(&["--status-sync-interval=1s"]);
    let objects = deliver_many_kinds(&agent);
    let since = SystemTime::now();
    let is_quiet = |agent: &Agent| {
        let writes: Vec<_> = requests_since(agent, since).into_iter().filter(AuditedRequest::is_write).collect();
        assert_eq!(writes, []);
        true
    };
    consistently(A_WHILE, "nothing is written", || is_quiet(&agent));

    agent.kill();
    let restarted = SystemTime::now();
    agent.start();
    eventually("the agent watches again", || {
        requests_since(&agent, restarted).iter().any(|request| request.is_watch() && request.resource == "widgets")
    });
    agent.assert_untouched(&objects);
    is_quiet(&agent);
}

#[test]
fn an_edit_of_one_manifest_while_the_agent_is_down_changes_no_other_object() {
    let mut agent = joined();
    let objects = deliver_many_kinds(&agent);
    agent.terminate();
    let mut edited = agent.work("updated").unwrap()["spec"].take();
    edited["workload"]["manifests"].as_array_mut().unwrap().push(agent.settings("new", "1"));
    agent.update_work("updated", &edited);
    agent.start().wait_work_condition("updated", "Applied", "True");
    agent.assert_untouched(&objects);
}

#[test]
fn an_adopted_object_is_written_once() {
    let agent = joined();
    let web = agent.deployment("web");
    agent.managed().create(&web);
    agent.deliver("app", &spec(&[&web]));
    agent.assert_untouched(&[agent.live(&web)]);
    assert_eq!(agent.writes().iter().filter(|write| write.resource == "deployments" && write.code == 200).count(), 1);
}
