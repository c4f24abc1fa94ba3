//! Works that are missing from the hub, and a hub that is missing.

use std::time::Duration;

use lab::{Agent, consistently, eventually};
use serde_json::{Value, json};

use super::fixtures::*;

const SHORT_GRACE: &str = "--appliedmanifestwork-eviction-grace-period=2s";
const PAST_SHORT_GRACE: Duration = Duration::from_secs(5);
const LONG_AGO: &str = "2020-01-01T00:00:00Z";

fn is_evicting(record: Option<Value>) -> bool {
    record.expect("the record exists")["status"]["evictionStartTime"].is_string()
}

fn backdate(agent: &Agent, record: &str) {
    agent.managed().patch(&format!("{record}/status"), &json!({ "status": { "evictionStartTime": LONG_AGO } }));
}

/// Leaves what an agent of another hub would: a record, and a ConfigMap that it owns.
fn plant(agent: &Agent, name: &str, agent_id: &str) -> (Value, Value) {
    let hub_hash = format!("another-hub-of-{}", agent.cluster_name());
    let record = agent.create_record(&hub_hash, name, agent_id);
    let settings = owned_by(&agent.settings(name, "1"), &record);
    let settings = agent.managed().create(&settings);
    let entry = json!({ "version": "v1", "resource": "configmaps", "namespace": agent.namespace(), "name": name,
                        "uid": uid(&settings) });
    let status = format!("{}/status", agent.managed().path_of(&record));
    (agent.managed().patch(&status, &json!({ "status": { "appliedResources": [entry] } })), settings)
}

#[test]
fn a_work_that_stays_away_is_evicted_with_its_objects() {
    let mut agent = joined_with(&[SHORT_GRACE]);
    let settings = agent.settings("settings", "1");
    agent.deliver("app", &spec(&[&settings]));
    agent.terminate();
    agent.vanish("app");
    agent.start();
    eventually("the record is gone", || agent.applied_work("app").is_none());
    assert_eq!(agent.find(&settings), None);
}

#[test]
fn a_work_that_returns_in_time_keeps_its_objects_and_loses_those_that_it_dropped() {
    let mut agent = joined();
    let (kept, dropped) = (agent.settings("kept", "1"), agent.settings("dropped", "1"));
    agent.deliver("app", &spec(&[&kept, &dropped]));
    let before = [agent.live(&kept), agent.live(&dropped)];
    agent.terminate();
    agent.vanish("app");
    agent.start();
    eventually("the eviction has begun", || is_evicting(agent.applied_work("app")));
    agent.assert_untouched(&before);

    agent.create_work("app", &spec(&[]));
    eventually("the eviction is called off", || !is_evicting(agent.applied_work("app")));
    agent.assert_untouched(&before);

    agent.deliver("app", &spec(&[&kept]));
    assert_eq!((&agent.live(&kept), agent.find(&dropped)), (&before[0], None));
}

#[test]
fn an_overdue_eviction_is_called_off_if_the_work_is_there_at_the_start() {
    let mut agent = joined();
    let settings = agent.settings("settings", "1");
    agent.deliver("app", &spec(&[&settings]));
    let before = agent.live(&settings);
    agent.terminate();
    backdate(&agent, &agent.applied_work_path("app"));
    agent.start();
    eventually("the eviction is called off", || !is_evicting(agent.applied_work("app")));
    assert_eq!(agent.live(&settings), before);
}

#[test]
fn another_hubs_work_is_evicted_but_for_what_this_hub_has_taken_over() {
    let agent = joined();
    let (moved, left) = (plant(&agent, "moved", &agent.agent_id()), plant(&agent, "left", &agent.agent_id()));
    agent.deliver("moved", &spec(&[&agent.settings("moved", "1")]));
    for (record, _) in [&moved, &left] {
        eventually("the eviction has begun", || is_evicting(agent.find(record)));
        backdate(&agent, &agent.managed().path_of(record));
        eventually("the record is gone", || agent.find(record).is_none());
    }
    assert_eq!((uid(&agent.live(&moved.1)), agent.owners(&moved.1)), (uid(&moved.1), vec!["moved".into()]));
    assert_eq!(agent.find(&left.1), None);
}

#[test]
fn another_agents_record_is_never_touched() {
    let mut agent = agent();
    let (theirs, ours) = (plant(&agent, "theirs", "another-agent"), plant(&agent, "ours", &agent.agent_id()));
    agent.flag(SHORT_GRACE).start().wait_joined();
    eventually("this agent's own is evicted", || agent.find(&ours.0).is_none());
    agent.assert_untouched(&[theirs.0, theirs.1]);
}

#[test]
fn a_hundred_years_of_grace_mean_never() {
    let mut agent = agent();
    let (record, settings) = plant(&agent, "old", &agent.agent_id());
    backdate(&agent, &agent.managed().path_of(&record));
    agent.flag("--appliedmanifestwork-eviction-grace-period=876000h").start();
    eventually("the eviction is called off", || !is_evicting(agent.find(&record)));
    agent.assert_untouched(&[agent.live(&record), settings]);
}

#[test]
fn while_the_hub_is_unreachable_nothing_is_deleted_and_drift_is_still_repaired() {
    let mut agent = joined_with(&[SHORT_GRACE]);
    let (kept, repaired) = (agent.settings("kept", "1"), agent.settings("repaired", "1"));
    agent.deliver("app", &spec(&[&kept, &repaired]));
    let before = agent.live(&kept);
    agent.hub_relay().refuse();
    let (record, _) = plant(&agent, "old", &agent.agent_id());
    backdate(&agent, &agent.managed().path_of(&record));
    agent.remove(&repaired);
    eventually("the ConfigMap is back", || agent.find(&repaired));
    agent.delete_work("app");

    let is_intact = |agent: &Agent| agent.find(&kept).as_ref() == Some(&before) && agent.find(&record).is_some();
    consistently(PAST_SHORT_GRACE, "nothing is deleted", || is_intact(&agent));
    agent.restart();
    consistently(PAST_SHORT_GRACE, "nothing is deleted after a restart", || is_intact(&agent));
    assert!(!is_evicting(agent.applied_work("app")));

    agent.hub_relay().recover();
    eventually("the deletions catch up", || agent.find(&kept).is_none() && agent.find(&record).is_none());
}

#[test]
fn a_hub_that_has_gone_silent_confirms_no_eviction() {
    let agent = joined();
    agent.catch_up();
    agent.hub_relay().black_hole();
    let (record, settings) = plant(&agent, "old", &agent.agent_id());
    backdate(&agent, &agent.managed().path_of(&record));
    consistently(PAST_SHORT_GRACE, "nothing is deleted", || agent.find(&settings).is_some());
}
