//! Objects that someone else deletes or edits.

use lab::{AGENT_NAMESPACE, Agent, consistently, eventually, object::text};
use serde_json::{Value, json};

use super::fixtures::*;

fn in_pod(spec: &Value) -> Value {
    json!({ "spec": { "template": { "spec": spec } } })
}

fn scale(agent: &Agent, manifest: &Value, replicas: u32) -> Value {
    let path = format!("{}/scale", agent.managed().path_of(manifest));
    agent.managed().patch_as("autoscaler", &path, &json!({ "spec": { "replicas": replicas } }));
    agent.live(manifest)
}

#[test]
fn a_deleted_object_comes_back_and_is_recorded_anew() {
    let agent = joined();
    let web = agent.deployment("web");
    agent.deliver("app", &spec(&[&web]));
    agent.remove(&web);
    let new = eventually("the Deployment is back", || agent.find(&web));
    eventually("the record has the new uid", || {
        agent.applied_work("app").unwrap()["status"]["appliedResources"][0]["uid"] == uid(&new)
    });
    agent.withdraw("app");
    assert_eq!(agent.find(&web), None);
}

#[test]
fn an_edit_is_undone() {
    let agent = joined();
    let container = &agent.deployment("")["spec"]["template"]["spec"]["containers"][0];
    let labelled = with(&agent.settings("label", "1"), &labels(&json!({ "ours": "1" })));
    let cases = [
        (agent.settings("altered", "1"), json!({ "data": { "key": "2" } })),
        (agent.settings("removed", "1"), json!({ "data": null })),
        (agent.settings("added", "1"), json!({ "data": { "more": "1" } })),
        (labelled, labels(&json!({ "ours": null }))),
        (agent.settings("owner", "1"), json!({ "metadata": { "ownerReferences": null } })),
        (agent.secret("added", "1"), json!({ "stringData": { "more": "1" } })),
        (agent.role("rules", "pods", &["get"]), json!({ "rules": agent.role("", "pods", &["*"])["rules"] })),
        (agent.deployment("replicas"), json!({ "spec": { "replicas": 5 } })),
        (agent.deployment("image"), in_pod(&json!({ "containers": [with(container, &json!({ "image": "x" }))] }))),
    ];
    agent.deliver("app", &spec(&cases.each_ref().map(|(manifest, _)| manifest)));
    let bookkeeping = json!({ "metadata": { "resourceVersion": null, "generation": null, "managedFields": null } });
    for (manifest, edit) in &cases {
        let before = with(&agent.live(manifest), &bookkeeping);
        assert_ne!(with(&agent.edit(manifest, edit), &bookkeeping), before);
        eventually(&format!("{edit} is undone"), || with(&agent.live(manifest), &bookkeeping) == before);
    }
}

#[test]
fn drift_from_while_the_agent_was_down_is_repaired_at_its_start() {
    let mut agent = joined();
    let (deleted, edited, web) =
        (agent.settings("deleted", "1"), agent.settings("edited", "1"), agent.deployment("web"));
    agent.deliver("app", &spec(&[&deleted, &edited, &web]));
    let before = agent.live(&web);
    agent.terminate();
    agent.remove(&deleted);
    agent.edit(&edited, &json!({ "data": { "key": "2" } }));
    agent.edit(&web, &json!({ "spec": { "replicas": 3 } }));
    agent.start();
    eventually("all three are repaired", || {
        agent.find(&deleted).is_some()
            && agent.live(&edited)["data"] == edited["data"]
            && agent.live(&web)["spec"] == before["spec"]
    });
}

#[test]
fn labels_annotations_status_and_a_rollout_restart_are_no_drift() {
    let agent = joined();
    let web = agent.deployment("web");
    agent.deliver("app", &spec(&[&web]));
    let restart = json!({ "annotations": { "kubectl.kubernetes.io/restartedAt": "2026-01-01T00:00:00Z" } });
    let metadata = json!({ "labels": { "theirs": "1" }, "annotations": { "theirs": "1" } });
    agent.edit(&web, &json!({ "metadata": metadata, "spec": { "template": { "metadata": restart } } }));
    let status = format!("{}/status", agent.managed().path_of(&web));
    agent.assert_untouched(&[agent.managed().patch(&status, &json!({ "status": { "replicas": 1 } }))]);
    assert_eq!(agent.writes().iter().filter(|write| write.resource == "deployments").count(), 1);
}

#[test]
fn an_added_field_stands_until_another_repair_or_an_edit_of_the_work() {
    let agent = joined();
    agent.allow(&agent.group(), &["*"]);
    let (widget, web) = (agent.custom("Widget", "one"), agent.deployment("web"));
    agent.deliver("app", &spec(&[&agent.definition("Widget"), &widget, &web]));
    let before = agent.live(&web);
    agent.assert_untouched(&[
        agent.edit(&widget, &json!({ "spec": { "boundTo": "x" } })),
        agent.edit(&web, &in_pod(&json!({ "nodeSelector": { "disk": "fast" } }))),
    ]);
    agent.edit(&widget, &json!({ "spec": { "size": 2 } }));
    eventually("the Widget's spec is back", || agent.live(&widget)["spec"] == widget["spec"]);
    agent.relabel("app");
    eventually("the Deployment's spec is back", || agent.live(&web)["spec"] == before["spec"]);
}

#[test]
fn a_fight_slows_down_and_an_event_names_the_other_writer() {
    let mut agent = agent();
    agent.flag(&format!("--namespace={AGENT_NAMESPACE}")).start().wait_joined();
    let settings = agent.settings("settings", "1");
    agent.deliver("app", &spec(&[&settings]));
    let meddle = || agent.edit(&settings, &json!({ "data": { "key": "theirs" } }));
    for _ in 0..4 {
        meddle();
        eventually("the edit is undone", || agent.live(&settings)["data"] == settings["data"]);
    }
    agent.assert_untouched(&[meddle()]);

    for (cluster, namespace) in [(agent.hub(), agent.cluster_name()), (agent.managed(), AGENT_NAMESPACE)] {
        let events =
            format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events?fieldSelector=reason%3DRepeatedDrift");
        let note = format!("\"meddler\" keeps changing data.key of configmaps {}/settings", agent.namespace());
        eventually("an Event says so", || {
            cluster.list(&events).iter().any(|event| text(&event["note"]).contains(&note))
        });
    }

    agent.deliver("app", &spec(&[&agent.settings("settings", "2")]));
    assert_eq!(agent.live(&settings)["data"]["key"], "2");
}

#[test]
fn an_autoscalers_count_stands_while_other_drift_is_repaired() {
    let agent = joined();
    let (counted, open) =
        (agent.deployment("counted"), with(&agent.deployment("open"), &json!({ "spec": { "replicas": null } })));
    agent.deliver("app", &spec(&[&counted, &open]));
    agent.assert_untouched(&[scale(&agent, &counted, 4), scale(&agent, &open, 4)]);
    for web in [&counted, &open] {
        let before = agent.live(web);
        agent.edit(web, &in_pod(&json!({ "containers": [{ "name": "main", "image": "other" }] })));
        eventually("the edit is undone", || agent.live(web)["spec"]["template"] == before["spec"]["template"]);
        assert_eq!(agent.live(web)["spec"]["replicas"], 4);
    }
}

#[test]
fn a_finished_job_is_not_run_again_early_but_an_unfinished_one_is() {
    let agent = joined();
    let (finished, running) = (agent.job("finished"), agent.job("running"));
    agent.deliver("app", &spec(&[&finished, &running]));
    eventually("Jobs are watched", || agent.managed_requests().iter().any(|it| it.is_watch() && it.resource == "jobs"));
    let (now, conditions) = ("2026-01-01T00:00:00Z", ["SuccessCriteriaMet", "Complete"]);
    let conditions = conditions.map(|kind| json!({ "type": kind, "status": "True" }));
    let status =
        json!({ "status": { "startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions } });
    agent.managed().patch(&format!("{}/status", agent.managed().path_of(&finished)), &status);
    agent.remove(&finished);
    agent.remove(&running);
    eventually("the unfinished Job is back", || agent.find(&running));
    consistently(A_WHILE, "the finished Job stays away", || agent.find(&finished).is_none());
    agent.relabel("app");
    eventually("an edit of the work runs it again", || agent.find(&finished));
}

#[test]
fn a_deleted_namespace_comes_back_with_what_was_in_it() {
    let agent = joined();
    let namespace = agent.cluster_object("v1", "Namespace", "own", &json!({}));
    let moved = json!({ "metadata": { "namespace": namespace["metadata"]["name"] } });
    let settings = with(&agent.settings("settings", "1"), &moved);
    agent.deliver("app", &spec(&[&namespace, &settings]));
    let held = agent.managed().create(&with(&with(&agent.settings("held", ""), &moved), &finalizers(&[HOLD])));
    agent.remove(&namespace);
    let work = agent.wait_work_condition("app", "Applied", "False");
    assert!(text(&verdict(&work, 1, "Applied")["message"]).contains("being terminated"), "{work:#}");

    agent.edit(&held, &finalizers(&[]));
    agent.wait_work_condition("app", "Applied", "True");
    assert_eq!(agent.live(&settings)["data"], settings["data"]);
}

#[test]
fn with_repair_off_drift_stands_until_the_work_is_edited() {
    let agent = joined_with(&["--repair-drift=false"]);
    let (deleted, edited) = (agent.settings("deleted", "1"), agent.settings("edited", "1"));
    agent.deliver("app", &spec(&[&deleted, &edited]));
    let theirs = agent.edit(&edited, &json!({ "data": { "key": "theirs" } }));
    agent.remove(&deleted);
    agent.wait_work_condition("app", "Available", "False");
    agent.assert_untouched(&[theirs]);
    assert_eq!(agent.find(&deleted), None);

    agent.deliver("app", &spec(&[&deleted, &agent.settings("edited", "2")]));
    assert_eq!((&agent.live(&edited)["data"]["key"], agent.find(&deleted).is_some()), (&json!("2"), true));
}

#[test]
fn a_kind_that_may_not_be_watched_is_polled() {
    let agent = joined_with(&["--status-sync-interval=1s"]);
    agent.allow(&agent.group(), &["get", "create", "update", "delete"]);
    let widget = agent.custom("Widget", "one");
    agent.managed().create(&agent.definition("Widget"));
    agent.deliver("app", &spec(&[&widget]));
    agent.edit(&widget, &json!({ "spec": { "size": 2 } }));
    eventually("the edit is undone", || agent.live(&widget)["spec"] == widget["spec"]);
    agent.remove(&widget);
    eventually("the Widget is back", || agent.find(&widget));
    assert!(agent.managed_requests().iter().any(|request| request.resource == "widgets" && request.code == 403));
    agent.withdraw("app");
    assert_eq!(agent.find(&widget), None);
}

#[test]
fn drift_during_an_outage_of_the_managed_cluster_is_repaired_after_it() {
    let mut agent = agent();
    agent.with_managed_relay().start().wait_joined();
    let (kept, deleted) = (agent.settings("kept", "1"), agent.settings("deleted", "1"));
    agent.deliver("app", &spec(&[&kept, &deleted]));
    let before = agent.live(&kept);
    agent.managed_relay().refuse();
    agent.remove(&deleted);
    agent.wait_work_condition("app", "Available", "Unknown");
    agent.managed_relay().recover();
    agent.wait_work_condition("app", "Available", "True");
    assert_eq!((agent.live(&kept), agent.find(&deleted).is_some()), (before, true));
}
