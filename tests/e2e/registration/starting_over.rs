//! Changes that end the process, so that the kubelet starts it afresh.

use std::fs;

use lab::{AGENT_NAMESPACE, Agent, Kubeconfig, Relay, consistently, eventually};
use serde_json::json;

use super::support::*;

#[test]
fn new_data_in_the_bootstrap_secret_ends_the_process_and_a_label_does_not() {
    let mut agent = joined();
    let path = secret_path(AGENT_NAMESPACE, &agent.bootstrap_secret_name());
    agent.managed().patch(&path, &json!({"metadata": {"labels": {"a": "b"}}}));
    consistently(A_WHILE, "the agent runs", || agent.is_running());
    agent.managed().patch(&path, &json!({"stringData": {"kubeconfig": "new"}}));
    assert!(agent.wait_exit().success());
    assert_holds(&agent.log(), "the bootstrap Secret changed");
}

#[test]
fn a_watched_file_ends_the_process_only_when_its_content_changes() {
    let mut agent = agent();
    let (touched, edited) = (agent.dir().join("touched"), agent.dir().join("edited"));
    [&touched, &edited].into_iter().for_each(|path| fs::write(path, "same").unwrap());
    agent.args(&["--terminate-on-files=edited", "--terminate-on-files=touched"]).start().wait_joined();
    swap_file(&touched, "same");
    swap_file(&edited, "other");
    assert!(agent.wait_exit().success());
    assert_holds(&agent.log(), "file=edited");
}

/// Points the bootstrap file at another address of the same hub.
fn move_hub(agent: &Agent) -> Relay {
    let relay = Relay::start(agent.hub().port()).unwrap();
    let moved = Kubeconfig { server: relay.url(), ..agent.bootstrap_kubeconfig().clone() };
    swap_file(&agent.bootstrap_kubeconfig_path(), moved.to_yaml());
    relay
}

#[test]
fn a_bootstrap_file_for_another_server_fails_healthz_and_a_restart_joins_there() {
    let mut agent = joined();
    let relay = move_hub(&agent);
    let health = agent.probe().wait("/healthz");
    assert_eq!(health.status, 500);
    assert_holds(&health.body, "differ");

    agent.restart();
    eventually("the Secret names the new server", || hub_data(&agent)["kubeconfig"].contains(&relay.url()));
    assert_eq!(agent.csrs().len(), 2);
}

#[test]
fn a_bootstrap_file_that_changes_before_joining_ends_the_process() {
    let mut agent = agent();
    agent.admission().hold_approval();
    agent.start().wait_log("waiting for the hub to approve");
    let _relay = move_hub(&agent);
    assert!(agent.wait_exit().success());
}
