//! Adoption, objects that works share, and manifests that leave a work.

use lab::{consistently, eventually};
use serde_json::json;

use super::fixtures::*;

#[test]
fn an_existing_object_is_adopted_beside_its_other_owners() {
    let agent = joined();
    let parent = agent.managed().create(&agent.settings("parent", ""));
    let before = agent.managed().create(&owned_by(&agent.settings("child", "theirs"), &parent));

    agent.deliver("app", &spec(&[&agent.settings("child", "ours")]));
    let after = agent.live(&before);
    assert_eq!((uid(&after), &after["data"]["key"]), (uid(&before), &json!("ours")));
    assert_eq!(agent.owners(&before), ["parent", "app"]);
    agent.withdraw("app");
    assert_eq!(agent.find(&before), None);
}

#[test]
fn a_shared_object_goes_with_its_last_owner() {
    let agent = joined();
    let (settings, definition) = (agent.settings("shared", "1"), agent.definition("Shared"));
    for work in ["a", "b", "c"] {
        agent.deliver(work, &spec(&[&settings, &definition]));
    }
    let instance = uid(&agent.live(&settings)).to_owned();
    assert_eq!(agent.owners(&settings), ["a", "b", "c"]);

    agent.withdraw("a");
    agent.deliver("b", &spec(&[&agent.settings("other", "1")]));
    assert_eq!([agent.owners(&settings), agent.owners(&definition)], [["c"], ["c"]]);
    assert_eq!(uid(&agent.live(&settings)), instance);
    agent.withdraw("c");
    assert_eq!((agent.find(&settings), agent.find(&definition)), (None, None));
}

#[test]
fn owners_that_are_deleted_together_leave_nothing() {
    let agent = joined();
    let (settings, works) = (agent.settings("shared", "1"), ["a", "b", "c", "d"]);
    works.iter().for_each(|work| drop(agent.create_work(work, &spec(&[&settings]))));
    works.iter().for_each(|work| drop(agent.wait_work_condition(work, "Applied", "True")));
    works.iter().for_each(|work| agent.delete_work(work));
    eventually("the works are gone", || works.iter().all(|work| agent.work(work).is_none()));
    assert_eq!(agent.find(&settings), None);
}

#[test]
fn works_that_disagree_do_not_fight_and_the_one_that_remains_wins() {
    let agent = joined();
    let (old, new) = (agent.settings("shared", "old"), agent.settings("shared", "new"));
    agent.deliver("old", &spec(&[&old]));
    agent.deliver("new", &spec(&[&new]));
    consistently(A_WHILE, "the later work's value stands", || agent.live(&new)["data"] == new["data"]);
    agent.withdraw("new");
    eventually("the other work's value is back", || agent.live(&old)["data"] == old["data"]);
}

#[test]
fn a_shared_object_is_repaired_for_all_its_owners() {
    let agent = joined();
    let settings = agent.settings("shared", "1");
    agent.deliver("a", &spec(&[&settings]));
    agent.deliver("b", &spec(&[&settings]));
    agent.edit(&settings, &json!({ "data": { "key": "edited" } }));
    eventually("the edit is undone", || agent.live(&settings)["data"] == settings["data"]);
    agent.remove(&settings);
    eventually("both own the new one", || agent.find(&settings).is_some() && agent.owners(&settings).len() == 2);
}

#[test]
fn a_dropped_manifest_is_deleted_and_stays_listed_until_it_is_gone() {
    let agent = joined();
    let (kept, held) = (agent.settings("kept", "1"), with(&agent.settings("held", "1"), &finalizers(&[HOLD])));
    agent.deliver("app", &spec(&[&held, &kept, &agent.settings("plain", "1")]));
    let before = agent.live(&kept);
    agent.deliver("app", &spec(&[&kept]));
    assert!(agent.live(&held)["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(agent.recorded("app"), ["held", "kept"]);

    agent.edit(&held, &finalizers(&[]));
    eventually("only the kept one is listed", || agent.recorded("app") == ["kept"]);
    assert_eq!((agent.live(&kept), agent.find(&agent.settings("plain", ""))), (before, None));
}

/// ocm#632
#[test]
fn a_manifest_dropped_right_after_the_work_was_created_leaves_nothing() {
    let agent = joined();
    let pair = |round| [agent.settings(&format!("a-{round}"), "1"), agent.settings(&format!("b-{round}"), "1")];
    for round in 0..20 {
        let (work, [a, b]) = (format!("work-{round}"), pair(round));
        agent.create_work(&work, &spec(&[&a, &b]));
        if round % 2 == 0 {
            eventually("the first one exists", || agent.find(&a));
        }
        agent.update_work(&work, &spec(&[&b]));
    }
    for round in 0..20 {
        agent.wait_work_condition(&format!("work-{round}"), "Applied", "True");
        assert_eq!(pair(round).map(|manifest| agent.find(&manifest).is_some()), [false, true], "round {round}");
    }
}

#[test]
fn a_manifest_dropped_while_the_agent_is_down_is_deleted_unless_another_took_its_place() {
    let mut agent = joined();
    let [kept, dropped, replaced] = ["kept", "dropped", "replaced"].map(|name| agent.settings(name, "1"));
    agent.deliver("app", &spec(&[&kept, &dropped, &replaced]));
    agent.kill();
    agent.update_work("app", &spec(&[&kept]));
    agent.remove(&replaced);
    let survivors = [agent.live(&kept), agent.managed().create(&replaced)];

    agent.start().wait_work_condition("app", "Applied", "True");
    assert_eq!((agent.find(&dropped), agent.recorded("app")), (None, vec!["kept".into()]));
    agent.assert_untouched(&survivors);
}

#[test]
fn a_new_api_version_is_the_same_object() {
    let agent = joined();
    let scaler = |version| {
        let target = json!({ "apiVersion": "apps/v1", "kind": "Deployment", "name": "web" });
        let fields = json!({ "spec": { "maxReplicas": 3, "scaleTargetRef": target } });
        agent.object(version, "HorizontalPodAutoscaler", "web", &fields)
    };
    agent.deliver("app", &spec(&[&scaler("autoscaling/v1")]));
    let before = agent.live(&scaler("autoscaling/v1"));
    agent.deliver("app", &spec(&[&scaler("autoscaling/v2")]));
    assert_eq!(uid(&agent.live(&before)), uid(&before));
    assert_eq!(agent.recorded("app"), ["web"]);
}

#[test]
fn a_manifest_that_can_no_longer_be_resolved_does_not_delete_its_object() {
    let agent = joined();
    let web = agent.deployment("web");
    agent.deliver("app", &spec(&[&web]));
    let before = [agent.live(&web)];
    for mistake in [json!({ "apiVersion": "apps/v9" }), json!({ "metadata": { "namespace": null } })] {
        agent.send("app", &spec(&[&with(&web, &mistake)]), "False");
        agent.assert_untouched(&before);
    }
    agent.withdraw("app");
    assert_eq!(agent.find(&web), None);
}
