//! Starting on what the Go agent has left, and leaving what it would accept.

use lab::{
    Agent, eventually,
    object::{name, text},
};
use serde_json::{Value, json};

use super::fixtures::*;

const SPEC_HASH: &str = "operator.openshift.io/spec-hash";
/// What the Go agent notes on [`Manifests::service`] and on [`driver`].
const SERVICE_HASH: &str = "c682bb9dc74de11bbd6972583d59d039aaa3b06db4e8f93430ed20cda3be1c66";
const DRIVER_HASH: &str = "e6d5a586e8f584c09f3ba719768321c2fa283a6a7a9ccc8aacc737bb1d3f923e";

fn driver(agent: &Agent) -> Value {
    let spec = json!({ "attachRequired": false, "tokenRequests": [{ "audience": "vault" }] });
    agent.cluster_object("storage.k8s.io/v1", "CSIDriver", "disk", &json!({ "spec": spec }))
}

fn success(kind: &str, reason: &str, generation: Option<u32>) -> Value {
    json!({ "type": kind, "status": "True", "reason": reason, "message": "In the words of the Go agent",
            "observedGeneration": generation, "lastTransitionTime": "2026-01-01T00:00:00Z" })
}

/// Stores an object as the Go agent's `Update` strategy does.
fn create_as_go(agent: &Agent, manifest: &Value, record: &Value) -> Value {
    let hash =
        [("Service", SERVICE_HASH), ("CSIDriver", DRIVER_HASH)].into_iter().find(|(kind, _)| manifest["kind"] == *kind);
    let annotations = hash.map(|(_, hash)| json!({ SPEC_HASH: hash }));
    let object = with(&owned_by(manifest, record), &json!({ "metadata": { "annotations": annotations } }));
    let path = agent.managed().path_of(manifest);
    let collection = path.rsplit_once('/').unwrap().0;
    agent.managed().api().post(&format!("{collection}?fieldManager=work-agent"), &object).unwrap()
}

/// Leaves the work `app` applied as by the Go agent, and returns its objects.
fn apply_as_go(agent: &Agent, manifests: &[Value]) -> Vec<Value> {
    agent.create_work("app", &spec(&manifests.iter().collect::<Vec<_>>()));
    agent.hub().patch(&agent.work_path("app"), &finalizers(&[WORK_FINALIZER]));
    let record = agent.create_record(&agent.hub_hash(), "app", &agent.agent_id());
    let objects: Vec<_> = manifests.iter().map(|manifest| create_as_go(agent, manifest, &record)).collect();

    let (mut statuses, mut applied) = (Vec::new(), Vec::new());
    for (ordinal, object) in objects.iter().enumerate() {
        let (path, api_version) = (agent.managed().path_of(object), text(&object["apiVersion"]));
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let (resource, namespace) = (path.rsplit('/').nth(1).unwrap(), text(&object["metadata"]["namespace"]));
        let id = json!({ "group": group, "version": version, "resource": resource, "namespace": namespace, "name": name(object) });
        let conditions = [
            success("Applied", "AppliedManifestComplete", Some(1)),
            success("Available", "ResourceAvailable", None),
            success("StatusFeedbackSynced", "NoStatusFeedbackSynced", None),
        ];
        let meta = with(&id, &json!({ "ordinal": ordinal, "kind": object["kind"] }));
        statuses.push(json!({ "resourceMeta": meta, "conditions": conditions, "statusFeedback": {} }));
        applied.push(with(&id, &json!({ "uid": uid(object) })));
    }
    applied.sort_by_key(|entry| {
        ["group", "version", "resource", "namespace", "name"].map(|key| text(&entry[key]).to_owned())
    });
    let status = json!({ "status": { "appliedResources": applied } });
    agent.managed().patch(&format!("{}/status", agent.applied_work_path("app")), &status);
    let conditions = [
        success("Applied", "AppliedManifestWorkComplete", Some(1)),
        success("Available", "ResourcesAvailable", Some(1)),
    ];
    let status = json!({ "status": { "conditions": conditions, "resourceStatus": { "manifests": statuses } } });
    agent.hub().patch(&format!("{}/status", agent.work_path("app")), &status);
    objects
}

fn workload(agent: &Agent) -> Vec<Value> {
    agent.allow("storage.k8s.io", &["*"]);
    vec![
        agent.deployment("web"),
        agent.service("web"),
        agent.secret("web", "1"),
        agent.job("task"),
        agent.role("web", "pods", &["get"]),
        driver(agent),
        agent.settings("web", "1"),
    ]
}

#[test]
fn a_takeover_writes_nothing_and_then_repairs_and_deletes_what_it_found() {
    let mut agent = agent();
    let objects = apply_as_go(&agent, &workload(&agent));
    let (work, record) = (agent.work("app"), agent.applied_work("app"));
    agent.start().catch_up();
    super::plan::plan(&agent).assert_code(0);
    agent.assert_untouched(&objects);
    assert_eq!((agent.work("app"), agent.applied_work("app")), (work, record));
    let writes: Vec<_> = agent.writes().into_iter().filter(|write| !write.name.ends_with("marker")).collect();
    assert_eq!(writes, []);

    agent.remove(&objects[0]);
    eventually("the Deployment is back", || agent.find(&objects[0]));
    agent.withdraw("app");
    assert!(objects.iter().all(|object| agent.find(object).is_none()));
}

#[test]
fn a_work_edited_during_the_swap_changes_only_what_was_edited() {
    let mut agent = agent();
    let mut manifests = workload(&agent);
    let mut objects = apply_as_go(&agent, &manifests);
    manifests.pop();
    let dropped = objects.pop().unwrap();
    agent.update_work("app", &spec(&manifests.iter().collect::<Vec<_>>()));
    agent.start().wait_work_condition("app", "Applied", "True");
    assert_eq!(agent.find(&dropped), None);
    agent.assert_untouched(&objects);
}

#[test]
fn a_job_that_the_go_agent_could_not_update_is_applied_as_it_is() {
    let mut agent = agent();
    let objects = apply_as_go(&agent, &[agent.job("task")]);
    let mut status = agent.work("app").unwrap()["status"].take();
    let failure = json!({ "status": "False", "reason": "AppliedManifestFailed" });
    for applied in ["/conditions/0", "/resourceStatus/manifests/0/conditions/0"] {
        let applied = status.pointer_mut(applied).unwrap();
        *applied = with(applied, &failure);
    }
    agent.hub().patch(&format!("{}/status", agent.work_path("app")), &json!({ "status": status }));
    agent.start().wait_work_condition("app", "Applied", "True");
    agent.assert_untouched(&objects);
}

#[test]
fn a_status_that_came_with_the_work_from_elsewhere_does_not_pass_for_applied() {
    let mut agent = agent();
    let settings = agent.settings("settings", "1");
    apply_as_go(&agent, std::slice::from_ref(&settings));
    agent.managed().patch(&agent.applied_work_path("app"), &finalizers(&[]));
    agent.managed().delete(&agent.applied_work_path("app"));
    agent.remove(&settings);
    agent.flag("--repair-drift=false").start();
    eventually("the ConfigMap exists", || agent.find(&settings));
}

#[test]
fn services_and_drivers_get_the_note_without_which_the_go_agent_would_rewrite_them() {
    let agent = joined();
    agent.allow("storage.k8s.io", &["*"]);
    let manifests = [agent.service("web"), driver(&agent)];
    agent.deliver("app", &spec(&manifests.each_ref()));
    let notes = manifests.map(|manifest| agent.live(&manifest)["metadata"]["annotations"][SPEC_HASH].take());
    assert_eq!(notes, [SERVICE_HASH, DRIVER_HASH]);
}
