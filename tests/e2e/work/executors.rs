//! Works that are limited to the rights of a service account.

use lab::{Agent, consistently, eventually, object::text};
use serde_json::{Value, json};

use super::fixtures::*;

const WRITE: [&str; 4] = ["create", "update", "patch", "get"];
const OWN: [&str; 5] = ["create", "update", "patch", "get", "delete"];

fn executed(agent: &Agent, spec: &Value) -> Value {
    let account = json!({ "namespace": agent.namespace(), "name": "deployer" });
    with(spec, &json!({ "executor": { "subject": { "type": "ServiceAccount", "serviceAccount": account } } }))
}

/// Replaces the executor's rights, and waits until the server goes by them.
fn grant(agent: &Agent, resources: &[&str], verbs: &[&str]) {
    let rules = json!([{ "apiGroups": ["", "rbac.authorization.k8s.io"], "resources": resources, "verbs": verbs }]);
    agent.managed().apply(&agent.object(RBAC, "Role", "deployer", &json!({ "rules": rules })));
    let binding = json!({
        "roleRef": { "kind": "Role", "name": "deployer" },
        "subjects": [{ "kind": "ServiceAccount", "namespace": agent.namespace(), "name": "deployer" }],
    });
    agent.managed().apply(&agent.object(RBAC, "RoleBinding", "deployer", &binding));
    let user = format!("system:serviceaccount:{}:deployer", agent.namespace());
    let may = |verb| {
        let attributes = json!({ "namespace": agent.namespace(), "resource": resources[0], "verb": verb });
        let review = json!({ "spec": { "user": user, "resourceAttributes": attributes } });
        let reply = agent.managed().api().post("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review);
        reply.unwrap()["status"]["allowed"] == true
    };
    eventually("the rights are in force", || OWN.iter().all(|verb| may(verb) == verbs.contains(verb)));
}

#[track_caller]
fn assert_refused(work: &Value, ordinal: usize, words: &str) {
    let applied = verdict(work, ordinal, "Applied");
    assert_eq!(summary(applied), "False/AppliedManifestFailed");
    assert!(text(&applied["message"]).contains(words), "{applied}");
}

#[test]
fn what_the_executor_may_not_write_fails_alone_and_stays_as_it_is() {
    let agent = joined();
    grant(&agent, &["configmaps"], &OWN);
    let (settings, absent) = (agent.settings("settings", "1"), agent.secret("absent", "1"));
    let theirs = agent.managed().create(&agent.secret("present", "theirs"));
    let work =
        agent.send("app", &executed(&agent, &spec(&[&settings, &absent, &agent.secret("present", "1")])), "False");
    assert_refused(&work, 1, "may not create secrets");
    assert_refused(&work, 2, "may not create secrets");
    assert_eq!(summary(verdict(&work, 2, "Available")), "True/ResourceAvailable");
    assert_eq!((agent.owners(&settings), agent.find(&absent)), (vec!["app".into()], None));
    assert!(agent.writes().iter().any(|write| write.resource == "configmaps"), "the agent writes as itself");

    agent.withdraw("app");
    assert_eq!(agent.live(&theirs), theirs);
}

#[test]
fn the_right_to_delete_is_needed_only_for_what_the_work_owns() {
    let agent = joined();
    grant(&agent, &["configmaps"], &WRITE);
    let owning = executed(&agent, &spec(&[&agent.settings("settings", "1")]));
    assert_refused(&agent.send("app", &owning, "False"), 0, "may not delete");
    agent.deliver("app", &orphaning(&owning));
}

#[test]
fn read_only_needs_the_same_rights() {
    let agent = joined();
    grant(&agent, &["configmaps"], &["get"]);
    let reading = spec_under(&json!({ "type": "ReadOnly" }), &[&agent.settings("settings", "1")]);
    assert_refused(&agent.send("app", &executed(&agent, &reading), "False"), 0, "may not create");
}

#[test]
fn an_executor_cannot_grant_more_than_it_has() {
    let agent = joined();
    grant(&agent, &["configmaps", "roles", "rolebindings"], &OWN);
    let (modest, greedy) = (agent.role("modest", "configmaps", &["get"]), agent.role("greedy", "secrets", &["get"]));
    let binding = json!({
        "roleRef": { "kind": "ClusterRole", "name": "admin" },
        "subjects": [{ "kind": "ServiceAccount", "namespace": agent.namespace(), "name": "deployer" }],
    });
    let binding = agent.object(RBAC, "RoleBinding", "admin", &binding);
    let work = agent.send("app", &executed(&agent, &spec(&[&modest, &greedy, &binding])), "False");
    assert_refused(&work, 1, "would escalate");
    assert_refused(&work, 2, "would escalate");
    assert_eq!((agent.find(&greedy), agent.find(&binding)), (None, None));

    let before = agent.live(&modest);
    let widened = agent.role("modest", "secrets", &["get"]);
    assert_refused(&agent.send("app", &executed(&agent, &spec(&[&widened])), "False"), 0, "would escalate");
    assert_eq!(agent.live(&modest), before);
    agent.deliver("app", &executed(&agent, &spec(&[&agent.role("modest", "configmaps", &["get", "patch"])])));
}

#[test]
fn a_repair_needs_the_rights_too() {
    let agent = joined();
    grant(&agent, &["configmaps"], &OWN);
    let settings = agent.settings("settings", "1");
    agent.deliver("app", &executed(&agent, &spec(&[&settings])));
    grant(&agent, &["configmaps"], &["get"]);
    agent.remove(&settings);
    assert_refused(&agent.wait_work_condition("app", "Applied", "False"), 0, "may not create");
    assert_eq!(agent.find(&settings), None);
}

#[test]
fn any_edit_of_the_work_has_the_rights_reviewed_again() {
    let agent = joined();
    grant(&agent, &["configmaps"], &OWN);
    agent.deliver("app", &executed(&agent, &spec(&[&agent.settings("settings", "1")])));
    grant(&agent, &["configmaps"], &["get"]);
    agent.relabel("app");
    agent.wait_work_condition("app", "Applied", "False");
}

#[test]
fn with_the_cache_gate_a_work_follows_changes_to_rbac() {
    let agent = joined_with(&["--feature-gates=ExecutorValidatingCaches=true"]);
    let settings = agent.settings("settings", "1");
    agent.send("app", &executed(&agent, &spec(&[&settings])), "False");
    grant(&agent, &["configmaps"], &OWN);
    agent.wait_work_condition("app", "Applied", "True");
    grant(&agent, &["configmaps"], &["get"]);
    agent.wait_work_condition("app", "Applied", "False");
    consistently(A_WHILE, "what was applied stays", || agent.find(&settings).is_some());
}
