//! From a work on the hub to objects, a record and a status.

use lab::{
    Port, Sandbox, eventually,
    object::{condition, manifest_statuses},
};
use serde_json::json;

use super::fixtures::*;

#[test]
fn a_work_is_applied_recorded_and_reported() {
    let mut agent = agent();
    let (web, settings) = (agent.deployment("web"), agent.settings("settings", "1"));
    agent.create_work("app", &spec(&[&web, &settings]));
    agent.hub().patch(&agent.work_path("app"), &labels(&json!({ "team": "a" })));
    let work = agent.start().wait_work_condition("app", "Available", "True");

    assert_eq!(work["metadata"]["finalizers"], json!([WORK_FINALIZER]));
    assert_eq!(summary(condition(&work, "Applied").unwrap()), "True/AppliedManifestWorkComplete");
    assert_eq!(summary(condition(&work, "Available").unwrap()), "True/ResourcesAvailable");
    let namespace = agent.namespace();
    assert_eq!(
        manifest_statuses(&work)[0]["resourceMeta"],
        json!({ "ordinal": 0, "group": "apps", "version": "v1", "kind": "Deployment", "resource": "deployments",
                "name": "web", "namespace": namespace })
    );
    assert_eq!(
        ["Applied", "Available", "StatusFeedbackSynced"].map(|kind| summary(verdict(&work, 1, kind))),
        ["True/AppliedManifestComplete", "True/ResourceAvailable", "True/NoStatusFeedbackSynced"]
    );
    assert_eq!(verdict(&work, 1, "Applied")["observedGeneration"], 1);

    let record = agent.applied_work("app").unwrap();
    assert_eq!(record["metadata"]["labels"], json!({ "team": "a" }));
    assert_eq!(record["metadata"]["finalizers"], json!([RECORD_FINALIZER]));
    assert_eq!(
        record["spec"],
        json!({ "hubHash": agent.hub_hash(), "manifestWorkName": "app", "agentID": agent.agent_id() })
    );
    assert_eq!(
        record["status"]["appliedResources"],
        json!([
            { "group": "", "version": "v1", "resource": "configmaps", "namespace": namespace, "name": "settings",
              "uid": uid(&agent.live(&settings)) },
            { "group": "apps", "version": "v1", "resource": "deployments", "namespace": namespace, "name": "web",
              "uid": uid(&agent.live(&web)) },
        ])
    );

    let metadata = &agent.live(&settings)["metadata"];
    assert_eq!(
        metadata["ownerReferences"],
        json!([{ "apiVersion": "work.open-cluster-management.io/v1", "kind": "AppliedManifestWork",
                 "name": record["metadata"]["name"], "uid": uid(&record) }])
    );
    assert_eq!((&metadata["labels"], &metadata["annotations"]), (&json!(null), &json!(null)));
}

#[test]
fn kinds_that_others_need_are_applied_first() {
    let agent = joined();
    let namespace = agent.cluster_object("v1", "Namespace", "new", &json!({}));
    let moved = json!({ "metadata": { "namespace": namespace["metadata"]["name"] } });
    let account = agent.object("v1", "ServiceAccount", "web", &json!({}));
    let [web, service, secret, settings, account, role] = [
        agent.deployment("web"),
        agent.service("web"),
        agent.secret("web", "1"),
        agent.settings("web", "1"),
        account,
        agent.role("web", "pods", &["get"]),
    ]
    .map(|manifest| with(&manifest, &moved));
    agent.deliver("app", &spec(&[&web, &service, &secret, &settings, &account, &role, &namespace]));

    assert_eq!(
        agent.kinds_written(7, |write| write.resource != "appliedmanifestworks"),
        ["namespaces", "roles", "serviceaccounts", "secrets", "configmaps", "services", "deployments"]
    );
}

#[test]
fn one_work_brings_a_definition_its_objects_and_the_right_to_them() {
    let agent = joined();
    let (definition, widget) = (agent.definition("Widget"), agent.custom("Widget", "one"));
    let role = agent.role_for_group();
    agent.deliver("app", &spec(&[&widget, &role, &definition]));
    assert_eq!(agent.live(&widget)["spec"]["size"], 1);

    agent.withdraw("app");
    assert_eq!((agent.find(&definition), agent.find(&role)), (None, None));
}

#[test]
fn a_cluster_scoped_object_ignores_a_namespace_and_an_exported_one_its_old_identity() {
    let agent = joined();
    let role = agent.cluster_object(RBAC, "ClusterRole", "reader", &json!({ "metadata": { "namespace": "stray" } }));
    let identity = json!({ "metadata": { "uid": "0b5a3d2e-0000-4000-8000-000000000000", "resourceVersion": "7" } });
    let exported = with(&agent.settings("exported", "1"), &identity);
    let work = agent.deliver("app", &spec(&[&role, &exported]));
    assert_eq!(manifest_statuses(&work)[0]["resourceMeta"]["namespace"], "");
    assert_eq!([agent.owners(&role), agent.owners(&exported)], [["app"], ["app"]]);
}

#[test]
fn of_two_manifests_for_one_object_the_last_wins() {
    let agent = joined();
    let (first, last) = (agent.settings("twice", "first"), agent.settings("twice", "last"));
    agent.deliver("app", &spec(&[&first, &last]));
    let live = agent.live(&last);
    assert_eq!(live["data"], last["data"]);
    agent.assert_untouched(&[live]);
    assert_eq!(agent.recorded("app"), ["twice"]);
}

#[test]
fn available_follows_the_object() {
    let agent = joined();
    let watched = agent.settings("watched", "1");
    agent.deliver("app", &spec_under(&json!({ "type": "ReadOnly" }), &[&watched]));
    let work = agent.wait_work_condition("app", "Available", "False");
    assert_eq!(summary(condition(&work, "Available").unwrap()), "False/ResourcesNotAvailable");
    assert_eq!(summary(verdict(&work, 0, "Available")), "False/ResourceNotAvailable");

    agent.managed().create(&watched);
    agent.wait_work_condition("app", "Available", "True");
    agent.remove(&watched);
    agent.wait_work_condition("app", "Available", "False");
}

#[test]
fn the_work_agent_runs_as_a_process_of_its_own() {
    let mut agent = joined();
    agent.terminate();
    let (sandbox, port) = (Sandbox::new().unwrap(), Port::reserve().unwrap());
    let shared = ["--spoke-cluster-name=", "--agent-id=", "--kubeconfig=", "--namespace=", "--workload-source-config="];
    let mut command = sandbox.command(crate::BINARY.as_ref()).unwrap();
    command.args(["work", "agent", &format!("--listen={port}")]);
    command.args(agent.flags().iter().filter(|flag| shared.iter().any(|name| flag.starts_with(name))));
    let mut process = sandbox.spawn("work", &mut command).unwrap();

    let settings = agent.settings("settings", "1");
    agent.deliver("app", &spec(&[&settings]));
    assert_eq!(agent.applied_work("app").unwrap()["spec"]["agentID"], agent.agent_id());
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/work-agent-lock", agent.lease_namespace());
    assert!(agent.managed().get(&lease).is_some());
    agent.remove(&settings);
    eventually("the ConfigMap is back", || agent.find(&settings));
    assert!(process.terminate().success());
}
