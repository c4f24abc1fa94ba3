//! Deleting a work, or its AppliedManifestWork.

use lab::{Agent, eventually, object::text};
use serde_json::json;

use super::fixtures::*;

#[track_caller]
fn wait_deleting(agent: &Agent, words: &str) {
    let condition = eventually(&format!("Deleting says {words:?}"), || {
        agent.work_condition("app", "Deleting").filter(|condition| text(&condition["message"]).contains(words))
    });
    assert_eq!(summary(&condition), "True/WorkDeleting");
}

#[test]
fn the_agent_itself_deletes_every_object_before_the_work_goes() {
    let agent = joined();
    let pod = agent.object("v1", "Pod", "web", &json!({ "spec": { "containers": [{ "name": "a", "image": "a" }] } }));
    let manifests = [agent.settings("web", "1"), pod, agent.service("web"), agent.deployment("web"), agent.job("task")];
    agent.deliver("app", &spec(&manifests.each_ref()));
    agent.withdraw("app");
    assert!(manifests.iter().all(|manifest| agent.find(manifest).is_none()));
    assert_eq!(
        agent.kinds_written(6, |write| write.verb == "delete" && write.code == 200),
        ["appliedmanifestworks", "configmaps", "pods", "services", "deployments", "jobs"]
    );
}

/// ocm#379
#[test]
fn a_work_deleted_right_after_it_was_created_leaves_nothing() {
    let agent = joined();
    for round in 0..12 {
        let settings = agent.settings("settings", "1");
        agent.create_work("app", &spec(&[&settings]));
        match round % 3 {
            0 => {}
            1 => eventually("the finalizer is on", || agent.work("app").unwrap()["metadata"]["finalizers"].is_array()),
            _ => drop(eventually("the ConfigMap exists", || agent.find(&settings))),
        }
        agent.delete_work("app");
        eventually("the work is gone", || agent.work("app").is_none());
    }
    agent.catch_up();
    eventually("nothing is left", || agent.applied_work("app").is_none());
    assert_eq!(agent.find(&agent.settings("settings", "")), None);
}

#[test]
fn a_deletion_that_slips_past_the_new_finalizer_does_not_wait_for_eviction() {
    let agent = joined_with(&["--kube-api-qps=4", "--kube-api-burst=1"]);
    let many: Vec<_> = (0..40).map(|at| agent.settings(&format!("settings-{at}"), "1")).collect();
    agent.create_work("app", &spec(&many.iter().collect::<Vec<_>>()));
    eventually("the first pass is under way", || agent.applied_work("app"));
    agent.vanish("app");
    eventually("the record is gone", || agent.applied_work("app").is_none());
    assert_eq!(agent.managed().list(&agent.workload_path("v1", "configmaps")).len(), 0);
}

#[test]
fn orphan_owns_nothing_and_deletes_nothing() {
    let agent = joined();
    let (kept, dropped) = (agent.settings("kept", "1"), agent.settings("dropped", "1"));
    agent.deliver("app", &orphaning(&spec(&[&kept, &dropped])));
    assert_eq!(agent.owners(&kept), [""; 0]);
    let before = [agent.live(&kept), agent.live(&dropped)];
    agent.deliver("app", &orphaning(&spec(&[&kept])));
    agent.withdraw("app");
    agent.assert_untouched(&before);
}

#[test]
fn selective_orphaning_spares_exact_matches_only() {
    let agent = joined();
    let (spared, other, secret) =
        (agent.settings("spared", "1"), agent.settings("other", "1"), agent.secret("spared", "1"));
    let rules = ["spared", "*"]
        .map(|name| json!({ "group": "", "resource": "configmaps", "namespace": agent.namespace(), "name": name }));
    let option = json!({ "propagationPolicy": "SelectivelyOrphan", "selectivelyOrphans": { "orphaningRules": rules } });
    agent.deliver("app", &with(&spec(&[&spared, &other, &secret]), &json!({ "deleteOption": option })));
    agent.withdraw("app");
    assert_eq!([&spared, &other, &secret].map(|manifest| agent.find(manifest).is_some()), [true, false, false]);
}

#[test]
fn ownership_follows_the_delete_option_under_every_strategy_that_writes() {
    let agent = joined();
    for strategy in ["Update", "CreateOnly", "ServerSideApply"] {
        let settings = agent.settings("settings", "1");
        let owning = spec_under(&json!({ "type": strategy }), &[&settings]);
        agent.deliver("app", &owning);
        agent.deliver("app", &orphaning(&owning));
        assert_eq!(agent.owners(&settings), [""; 0], "{strategy}");
        agent.deliver("app", &owning);
        agent.withdraw("app");
        assert_eq!(agent.find(&settings), None, "{strategy}");
    }
}

#[test]
fn an_option_that_the_agent_sees_only_with_the_deletion_is_honoured() {
    let mut agent = joined();
    let (settings, definition) = (agent.settings("settings", "1"), agent.definition("Kept"));
    agent.deliver("app", &spec(&[&settings, &definition]));
    agent.terminate();
    agent.update_work("app", &orphaning(&spec(&[&settings, &definition])));
    agent.delete_work("app");
    agent.start();
    eventually("the work is gone", || agent.work("app").is_none());
    assert_eq!([agent.owners(&settings), agent.owners(&definition)], [[""; 0]; 2]);
}

#[test]
fn an_object_that_took_the_place_of_an_applied_one_is_not_deleted() {
    let mut agent = joined();
    let settings = agent.settings("settings", "1");
    agent.deliver("app", &spec(&[&settings]));
    agent.terminate();
    agent.remove(&settings);
    let theirs = agent.managed().create(&settings);
    agent.delete_work("app");
    agent.start();
    eventually("the work is gone", || agent.work("app").is_none());
    agent.assert_untouched(&[theirs]);
}

#[test]
fn a_stuck_deletion_names_the_object_and_its_finalizer_and_survives_a_restart() {
    let mut agent = joined();
    let (held, free) = (with(&agent.settings("held", "1"), &finalizers(&[HOLD])), agent.settings("free", "1"));
    agent.deliver("app", &spec(&[&held, &free]));
    agent.delete_work("app");
    wait_deleting(&agent, &format!("configmaps {}/held is held by finalizer {HOLD}", agent.namespace()));
    assert_eq!((agent.find(&free), agent.recorded("app")), (None, vec!["held".into()]));
    let work = agent.wait_work_condition("app", "Available", "False");
    assert_eq!([0, 1].map(|at| &verdict(&work, at, "Available")["status"]), ["True", "False"]);

    agent.restart().catch_up();
    assert!(agent.work("app").is_some());
    agent.edit(&held, &finalizers(&[]));
    eventually("the work is gone", || agent.work("app").is_none());
}

#[test]
fn a_deletion_that_is_forbidden_says_so_and_resumes_with_the_right() {
    let agent = joined();
    agent.allow(&agent.group(), &["get", "list", "watch", "create", "update"]);
    let widget = agent.custom("Widget", "one");
    agent.managed().create(&agent.definition("Widget"));
    agent.deliver("app", &spec(&[&widget]));
    agent.delete_work("app");
    wait_deleting(&agent, "one cannot be deleted");
    agent.allow(&agent.group(), &["*"]);
    eventually("the work is gone", || agent.work("app").is_none());
    assert_eq!(agent.find(&widget), None);
}

#[test]
fn an_object_that_outlasts_the_role_for_it_does_not_hold_the_work() {
    let agent = joined();
    agent.managed().create(&agent.definition("Widget"));
    let (widget, role) = (with(&agent.custom("Widget", "one"), &finalizers(&[HOLD])), agent.role_for_group());
    agent.deliver("app", &spec(&[&widget, &role]));
    eventually("Widgets are watched", || {
        agent.managed_requests().iter().any(|r| r.is_watch() && r.resource == "widgets" && r.code == 200)
    });
    agent.delete_work("app");
    wait_deleting(&agent, HOLD);
    assert_eq!(agent.find(&role), None);
    agent.edit(&widget, &finalizers(&[]));
    eventually("the work is gone", || agent.work("app").is_none());
}

#[test]
fn a_work_whose_kind_has_been_removed_can_still_be_deleted() {
    let agent = joined();
    agent.allow(&agent.group(), &["*"]);
    let definition = agent.managed().create(&agent.definition("Widget"));
    agent.deliver("app", &spec(&[&agent.custom("Widget", "one")]));
    agent.remove(&definition);
    agent.wait_work_condition("app", "Applied", "False");
    agent.withdraw("app");
}

#[test]
fn a_record_deleted_by_hand_takes_its_objects_along_and_the_work_is_applied_afresh() {
    let agent = joined_with(&["--repair-drift=false"]);
    let settings = agent.settings("settings", "1");
    agent.deliver("app", &spec(&[&settings]));
    let before = agent.live(&settings);
    agent.managed().delete(&agent.applied_work_path("app"));
    eventually("there is a new ConfigMap", || agent.find(&settings).is_some_and(|live| uid(&live) != uid(&before)));
    agent.withdraw("app");
    assert_eq!(agent.find(&settings), None);
}

#[test]
fn a_record_deleted_with_cascade_orphan_leaves_its_objects() {
    let agent = joined();
    let settings = agent.settings("settings", "1");
    agent.deliver("app", &spec(&[&settings]));
    let (before, record) = (agent.live(&settings), agent.applied_work("app").unwrap());
    agent.managed().delete(&format!("{}?propagationPolicy=Orphan", agent.applied_work_path("app")));
    eventually("a new record owns the ConfigMap", || {
        let owner = &agent.live(&settings)["metadata"]["ownerReferences"][0];
        owner["uid"].is_string() && owner["uid"] != uid(&record)
    });
    assert_eq!(uid(&agent.live(&settings)), uid(&before));
}
