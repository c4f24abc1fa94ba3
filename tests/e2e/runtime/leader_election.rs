//! One replica works, and the lease passes on without a gap or an overlap.

use std::fs;

use lab::{Agent, Probe, Signal, consistently, eventually, object::text};
use serde_json::{Value, json};

use super::support::{A_WHILE, agent, assert_holds, deliver, wait_metric};

fn candidate() -> Agent {
    let mut agent = agent();
    // Far beyond the lab's patience, so that only a release can pass the lease on.
    agent.with_leader_election().flag("--leader-election-lease-duration=1h");
    agent
}

fn lease_path(agent: &Agent) -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/klusterlet-agent-lock", agent.lease_namespace())
}

fn lease(agent: &Agent) -> Value {
    agent.managed().get(&lease_path(agent)).unwrap_or_default()["spec"].take()
}

/// Writes the lease as client-go would, on a machine whose clock is years behind.
fn give_to_rival(agent: &Agent, seconds: u32, renewal: u32) {
    let renewed = format!("2020-01-01T00:00:00.{renewal:06}Z");
    agent.managed().apply(&json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": "klusterlet-agent-lock", "namespace": agent.lease_namespace(), "labels": {"a": "b"}},
        "spec": {"holderIdentity": "rival", "leaseDurationSeconds": seconds, "renewTime": renewed},
    }));
}

#[test]
fn a_standby_is_healthy_does_nothing_and_takes_over_at_sigterm() {
    let mut agent = candidate();
    agent.start().wait_joined();
    wait_metric(&agent, "leader_election_master_status{name=\"klusterlet-agent-lock\"} 1");
    let first = lease(&agent);
    assert_eq!(first["leaseDurationSeconds"], 3600);

    let standby = agent.start_replica();
    assert_eq!(Probe::new(standby.port.address()).wait("/healthz").status, 200);
    consistently(A_WHILE, "the standby waits", || !standby.process.log().contains("registering"));

    assert!(agent.terminate().success());
    deliver(&agent, "after");
    assert_ne!(lease(&agent)["holderIdentity"], first["holderIdentity"]);
    assert_eq!(lease(&agent)["leaseTransitions"], 1);
}

/// community#111
#[test]
fn every_orderly_exit_releases_the_lease() {
    let exits: [fn(&mut Agent); 4] = [
        |agent| agent.process().signal(Signal::TERM),
        |agent| agent.process().signal(Signal::INT),
        |agent| fs::write(agent.dir().join("watched"), "changed").unwrap(),
        |agent| {
            let secrets = format!("/api/v1/namespaces/{}/secrets", lab::AGENT_NAMESPACE);
            agent.managed().delete(&format!("{secrets}/{}", agent.bootstrap_secret_name()));
        },
    ];
    let mut agent = candidate();
    agent.flag("--terminate-on-files=watched");
    for (round, exit) in exits.into_iter().enumerate() {
        let (started, secret) = (std::time::SystemTime::now(), agent.bootstrap_secret_name());
        deliver(agent.start(), &format!("round-{round}"));
        eventually("the bootstrap Secret is watched", || {
            agent.managed_requests().iter().any(|it| it.is_watch() && it.time > started && it.name == secret)
        });
        exit(&mut agent);
        assert!(agent.wait_exit().success());
        assert_eq!(lease(&agent)["holderIdentity"], "", "exit {round}");
    }
}

#[test]
fn a_failure_releases_the_lease_too() {
    let mut agent = candidate();
    assert_eq!(agent.flag("--bootstrap-kubeconfig=missing").start().wait_exit().code(), Some(1));
    assert_eq!(lease(&agent)["holderIdentity"], "");
}

#[test]
fn a_rival_is_timed_by_its_renewals_and_not_by_its_clock() {
    let mut agent = candidate();
    give_to_rival(&agent, 3600, 0);
    agent.flag("--leader-election-retry-period=200ms").start().wait_log("waiting to lead");
    consistently(A_WHILE, "the rival keeps the lease", || lease(&agent)["holderIdentity"] == "rival");
    assert_eq!(agent.cluster(), None);

    give_to_rival(&agent, 1, 1);
    agent.wait_joined();
    assert_eq!(agent.managed().get(&lease_path(&agent)).unwrap()["metadata"]["labels"]["a"], "b");
}

#[test]
fn a_standby_that_exits_leaves_the_lease_alone() {
    let mut agent = candidate();
    give_to_rival(&agent, 3600, 0);
    agent.start().wait_log("waiting to lead");
    assert!(agent.terminate().success());
    assert_eq!(lease(&agent)["holderIdentity"], "rival");
}

#[test]
fn a_leader_renews_and_exits_1_when_its_lease_is_taken() {
    let mut agent = candidate();
    agent.flag("--leader-election-retry-period=200ms").start().wait_joined();
    let before = lease(&agent);
    eventually("the lease is renewed", || text(&lease(&agent)["renewTime"]) > text(&before["renewTime"]));
    assert_eq!(lease(&agent)["acquireTime"], before["acquireTime"]);

    give_to_rival(&agent, 3600, 0);
    assert_eq!(agent.wait_exit().code(), Some(1));
    assert_holds(&agent.log(), "lost lease klusterlet-agent-lock to another holder");
    assert_eq!(lease(&agent)["holderIdentity"], "rival");
}

#[test]
fn a_leader_that_cannot_renew_exits_1_at_its_deadline() {
    let mut agent = candidate();
    agent.with_managed_relay().flag("--leader-election-retry-period=1s").flag("--leader-election-renew-deadline=8s");
    agent.start().wait_joined();
    agent.managed_relay().black_hole();
    assert_eq!(agent.wait_exit().code(), Some(1));
    assert_holds(&agent.log(), "could not be renewed within 8s");
}
