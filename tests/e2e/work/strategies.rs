//! The four update strategies.

use lab::{
    eventually,
    object::{items, text},
};
use serde_json::{Value, json};

use super::fixtures::*;

fn managers(object: &Value) -> Vec<&str> {
    items(&object["metadata"]["managedFields"]).iter().map(|entry| text(&entry["manager"])).collect()
}

#[test]
fn update_replaces_content_and_merges_metadata() {
    let agent = joined();
    let web = agent.deployment("web");
    let first = json!({ "metadata": { "labels": { "dropped": "1" } }, "spec": { "minReadySeconds": 5 } });
    agent.deliver("app", &spec(&[&with(&web, &first)]));
    agent.edit(&web, &json!({ "metadata": { "labels": { "theirs": "1" }, "finalizers": [HOLD] } }));

    let second = json!({ "metadata": { "labels": { "new": "1" } }, "spec": { "replicas": 2 } });
    agent.deliver("app", &spec(&[&with(&web, &second)]));
    let live = agent.live(&web);
    assert_eq!(live["metadata"]["labels"], json!({ "dropped": "1", "theirs": "1", "new": "1" }));
    assert_eq!(live["metadata"]["finalizers"], json!([HOLD]));
    assert_eq!((&live["spec"]["replicas"], &live["spec"]["minReadySeconds"]), (&json!(2), &json!(null)));
}

#[test]
fn create_only_never_updates_but_owns_and_recreates() {
    let agent = joined();
    let create_only = json!({ "type": "CreateOnly" });
    let (new, old) = (agent.settings("new", "1"), agent.settings("old", "1"));
    agent.managed().create(&agent.settings("old", "theirs"));
    agent.deliver("app", &spec_under(&create_only, &[&new, &old]));
    assert_eq!((&agent.live(&old)["data"]["key"], agent.owners(&old)), (&json!("theirs"), vec!["app".into()]));

    let edited = agent.edit(&new, &json!({ "data": { "key": "edited" } }));
    agent.deliver("app", &spec_under(&create_only, &[&agent.settings("new", "2"), &old]));
    agent.assert_untouched(&[edited]);

    agent.remove(&new);
    assert_eq!(eventually("the ConfigMap is back", || agent.find(&new))["data"]["key"], "2");
}

#[test]
fn create_only_sends_the_manifest_as_it_is() {
    let agent = joined();
    let both = with(&agent.secret("both", "1"), &json!({ "data": { "key": "Mg==" } }));
    agent.deliver("app", &spec_under(&json!({ "type": "CreateOnly" }), &[&both]));
    assert_eq!(agent.live(&both)["data"], json!({ "key": "MQ==" }));
}

#[test]
fn update_does_not_write_for_a_new_status_alone() {
    let agent = joined();
    agent.allow(&agent.group(), &["*"]);
    let widget = |phase| with(&agent.custom("Widget", "one"), &json!({ "status": { "phase": phase } }));
    agent.deliver("app", &spec(&[&agent.definition("Widget"), &widget("old")]));
    agent.deliver("app", &spec(&[&agent.definition("Widget"), &widget("new")]));
    assert_eq!(agent.live(&widget(""))["status"]["phase"], "old");
}

#[test]
fn read_only_neither_writes_nor_owns_nor_deletes() {
    let agent = joined();
    let (present, absent) =
        (agent.managed().create(&agent.settings("present", "theirs")), agent.settings("absent", ""));
    let work =
        agent.deliver("app", &spec_under(&json!({ "type": "ReadOnly" }), &[&agent.settings("present", "1"), &absent]));
    assert_eq!([0, 1].map(|at| &verdict(&work, at, "Available")["status"]), ["True", "False"]);
    agent.withdraw("app");
    assert_eq!((agent.live(&present), agent.find(&absent)), (present, None));
    assert!(agent.writes().iter().all(|write| write.resource == "appliedmanifestworks"));
}

#[test]
fn server_side_apply_keeps_the_fields_of_others_and_drops_its_own() {
    let agent = joined();
    let strategy = json!({ "type": "ServerSideApply", "serverSideApply": { "fieldManager": "work-agent-team" } });
    let first = agent.config_map("shared", &json!({ "kept": "1", "dropped": "1" }));
    agent.deliver("app", &spec_under(&strategy, &[&first]));
    assert!(managers(&agent.live(&first)).contains(&"work-agent-team"));
    agent.assert_untouched(&[agent.edit(&first, &json!({ "data": { "theirs": "1" } }))]);

    agent.deliver("app", &spec_under(&strategy, &[&agent.config_map("shared", &json!({ "kept": "2" }))]));
    assert_eq!(agent.live(&first)["data"], json!({ "kept": "2", "theirs": "1" }));
    assert_eq!(agent.owners(&first), ["app"]);
}

#[test]
fn a_server_side_conflict_is_not_hammered_and_force_settles_it() {
    let agent = joined();
    let settings = agent.settings("settings", "ours");
    let theirs = agent.managed().apply_as("rival", &agent.settings("settings", "theirs"));
    let work = agent.send("app", &spec_under(&json!({ "type": "ServerSideApply" }), &[&settings]), "False");
    assert!(text(&verdict(&work, 0, "Applied")["message"]).contains("conflict with \"rival\""), "{work:#}");
    agent.assert_untouched(&[theirs]);
    // A try that comes before the watch has shown the object is followed by one more.
    let tries = agent.writes().iter().filter(|write| write.resource == "configmaps").count();
    assert!((1..=2).contains(&tries), "{tries}");

    let forced = json!({ "type": "ServerSideApply", "serverSideApply": { "force": true } });
    agent.deliver("app", &spec_under(&forced, &[&settings]));
    assert_eq!(agent.live(&settings)["data"]["key"], "ours");
    agent.edit(&settings, &json!({ "data": { "key": "edited" } }));
    eventually("the edit is undone", || agent.live(&settings)["data"]["key"] == "ours");
}

#[test]
fn a_label_on_the_work_has_a_conflict_tried_again() {
    let agent = joined();
    agent.managed().apply_as("rival", &agent.settings("settings", "theirs"));
    let applying = spec_under(&json!({ "type": "ServerSideApply" }), &[&agent.settings("settings", "ours")]);
    agent.send("app", &applying, "False");
    agent.managed().apply_as("rival", &agent.object("v1", "ConfigMap", "settings", &json!({})));
    agent.relabel("app");
    agent.wait_work_condition("app", "Applied", "True");
}

/// ocm#586
#[test]
fn after_a_switch_to_server_side_apply_the_only_manager_is_work_agent() {
    let agent = joined();
    let mut web = agent.deployment("web");
    // The server respells 0.5, and would see a conflict in that.
    web["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["cpu"] = json!("500m");
    web["spec"]["template"]["metadata"]["creationTimestamp"] = Value::Null;
    agent.deliver("app", &spec(&[&web]));
    agent.deliver("app", &spec_under(&json!({ "type": "ServerSideApply" }), &[&web]));
    let live = agent.live(&web);
    assert_eq!(managers(&live), ["work-agent", "work-agent"]);
    agent.assert_untouched(&[live]);
}

#[test]
fn the_first_matching_config_that_sets_a_strategy_wins() {
    let agent = joined();
    let config = |name: &str, strategy: Value| {
        let identifier = json!({ "resource": "configmaps", "namespace": agent.namespace(), "name": name });
        with(&json!({ "resourceIdentifier": identifier }), &json!({ "updateStrategy": strategy }))
    };
    let configs = [
        config("*", Value::Null),
        config("web-*", json!({ "type": "Update" })),
        config("*", json!({ "type": "ReadOnly" })),
    ];
    let (web, other) = (agent.settings("web-1", "1"), agent.settings("other", "1"));
    agent.deliver("app", &with(&spec(&[&web, &other]), &json!({ "manifestConfigs": configs })));
    assert_eq!([agent.find(&web).is_some(), agent.find(&other).is_some()], [true, false]);
}
