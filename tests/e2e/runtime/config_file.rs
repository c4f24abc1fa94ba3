//! What `--config` sets besides the TLS profile.

use std::fs;

use lab::{AGENT_NAMESPACE, Agent};

use super::support::{agent, assert_fails, assert_holds};

fn configured(agent: &mut Agent, settings: &str) {
    let head = "apiVersion: operator.openshift.io/v1alpha1\nkind: GenericOperatorConfig\n";
    fs::write(agent.dir().join("config.yaml"), format!("{head}{settings}")).unwrap();
    agent.flag("--config=config.yaml");
}

#[test]
fn it_names_the_lease() {
    let mut agent = agent();
    let name = format!("lock-of-{}", agent.cluster_name());
    configured(&mut agent, &format!("leaderElection: {{name: {name}, namespace: {AGENT_NAMESPACE}}}"));
    agent.with_leader_election().start().wait_joined();
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/{AGENT_NAMESPACE}/leases/{name}");
    assert!(agent.managed().get(&lease).is_some());
}

#[test]
fn only_disabled_authorization_opens_the_metrics() {
    for (settings, status) in [("authorization: {disabled: true}", 200), ("authentication: {disabled: true}", 403)] {
        let mut agent = agent();
        configured(&mut agent, settings);
        assert_eq!(agent.start().probe().wait("/metrics").status, status, "{settings}");
    }
}

#[test]
fn a_setting_that_changes_nothing_is_named() {
    let mut agent = agent();
    configured(&mut agent, "servingInfo: {minTlsVersion: x, clientCA: ''}\nleaderElection: {retryPeriod: 1s}\n---\n");
    agent.flag("--tls-min-version=VersionTLS13").start().wait_log("starting");
    let log = agent.log();
    let idle: Vec<_> = log.lines().filter(|line| line.contains("no effect")).collect();
    assert_eq!(idle.len(), 3, "{idle:?}");
    for (line, name) in
        idle.iter().zip(["servingInfo.minTlsVersion", "leaderElection.retryPeriod", "--tls-min-version"])
    {
        assert_holds(line, name);
    }
}

#[test]
fn a_setting_that_cannot_work_is_refused() {
    let mut agent = agent();
    for (settings, cause) in [
        ("servingInfo: {certFile: tls.crt}", "certFile and keyFile together"),
        ("servingInfo: {certFile: no.crt, keyFile: no.key}", "read no.crt"),
        ("servingInfo: {minTLSVersion: TLS13}", "unknown TLS version"),
        ("servingInfo: [", "--config config.yaml"),
    ] {
        configured(&mut agent, settings);
        assert_fails(&mut agent, cause);
    }
}
