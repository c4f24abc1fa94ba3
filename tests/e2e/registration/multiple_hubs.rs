//! Gate `MultipleHubs`: choosing a hub, and leaving it for the next.

use lab::{Agent, Credential, Kubeconfig, consistently, eventually};
use serde_json::json;

use super::support::*;
use crate::BINARY;

/// An agent, and the same cluster as a second hub sees it. That one is never started.
fn with_two_hubs() -> (Agent, Agent) {
    let mut agent = agent();
    let second = Agent::named(&other_lab(), BINARY, agent.cluster_name()).unwrap();
    let files =
        [&agent, &second].map(|hub| format!("--bootstrap-kubeconfigs={}", hub.bootstrap_kubeconfig_path().display()));
    agent
        .without_flag("--bootstrap-kubeconfig")
        .flag("--feature-gates=MultipleHubs=true")
        .args(&[&files[0], &files[1]]);
    (agent, second)
}

#[track_caller]
fn wait_joined_at(hub: &Agent) {
    wait_cluster_condition(hub, AVAILABLE, "ManagedClusterAvailable");
}

#[test]
fn a_hub_that_is_down_is_passed_over_and_the_agent_stays_where_it_joined() {
    let (mut agent, second) = with_two_hubs();
    agent.hub_relay().refuse();
    agent.start();
    wait_joined_at(&second);

    agent.hub_relay().recover();
    agent.restart();
    deliver(&second, "hello");
    assert_eq!((agent.cluster(), second.csrs().len()), (None, 1));
}

#[test]
fn with_no_usable_hub_the_agent_fails_and_says_why_for_each() {
    let (mut agent, second) = with_two_hubs();
    let powerless = Credential::Certificate(certificate_for(agent.hub(), "nobody", &[]));
    let powerless = Kubeconfig { credential: powerless, ..agent.bootstrap_kubeconfig().clone() };
    swap_file(&agent.bootstrap_kubeconfig_path(), powerless.to_yaml());
    second.admission().hold_acceptance();
    create_cluster(&second);

    assert_fails(&mut agent, "none of --bootstrap-kubeconfigs");
    assert_holds(&agent.log(), "the credential may not create managedclusters");
    assert_holds(&agent.log(), "the hub does not accept this cluster");
}

#[test]
fn a_hub_that_stays_out_of_reach_is_left_for_the_next() {
    let (mut agent, second) = with_two_hubs();
    agent.flag("--hub-connection-timeout-seconds=15").start().wait_joined();
    assert_eq!(second.cluster(), None);

    agent.hub_relay().refuse();
    consistently(A_WHILE, "the agent waits", || agent.is_running());
    assert!(agent.wait_exit().success());
    assert_holds(&agent.log(), "out of reach too long");
    agent.start();
    wait_joined_at(&second);
}

#[test]
fn moving_to_another_hub_deletes_nothing_before_the_grace_period_and_never_what_both_want() {
    let (mut agent, second) = with_two_hubs();
    agent.start().wait_joined();
    let (dropped, shared) = (deliver(&agent, "dropped"), deliver(&agent, "shared"));
    create_addon(&agent, "logs", &kube_client());
    wait_addon_data(&agent, "logs-hub-kubeconfig");
    let uid = |agent: &Agent, path| agent.managed().get(path).map(|object| object["metadata"]["uid"].clone());
    let before = [uid(&agent, &dropped), uid(&agent, &shared)];

    set_accepted(&agent, false);
    assert!(agent.wait_exit().success());
    create_addon(&second, "logs", &kube_client());
    agent.start();
    deliver(&second, "shared");
    eventually("the add-on follows", || {
        wait_addon_data(&agent, "logs-hub-kubeconfig")["kubeconfig"].contains(&second.hub_relay().url())
    });
    eventually("the old work is marked", || {
        agent.applied_work("dropped").unwrap()["status"]["evictionStartTime"] != json!(null)
    });
    consistently(A_WHILE, "both objects stay", || [uid(&agent, &dropped), uid(&agent, &shared)] == before);

    agent.flag("--appliedmanifestwork-eviction-grace-period=1s").restart();
    eventually("the old hub's works are evicted", || {
        ["dropped", "shared"].iter().all(|w| agent.applied_work(w).is_none())
    });
    assert_eq!([uid(&agent, &dropped), uid(&agent, &shared)], [None, before[1].clone()]);
}
