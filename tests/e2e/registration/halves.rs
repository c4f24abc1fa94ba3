//! `registration agent` and `work agent` as two processes, the klusterlet's Default mode.

use std::os::unix::fs::symlink;

use lab::{Agent, Port, Process, Sandbox, object};
use serde_json::json;

use super::support::*;
use crate::BINARY;

fn registration_half() -> Agent {
    let mut agent = agent();
    let link = agent.dir().join("registration");
    symlink(BINARY, &link).unwrap();
    agent.binary(link).without_flag("--workload-source-config").with_leader_election();
    agent
}

/// It reads the registration half's folder, where a pod would mount the hub Secret.
fn start_work_half(agent: &Agent, sandbox: &Sandbox, port: &Port) -> Process {
    let link = sandbox.dir().join("work");
    symlink(BINARY, &link).unwrap();
    let shared = ["--spoke-cluster-name=", "--agent-id=", "--kubeconfig=", "--namespace="];
    let mut command = sandbox.command(&link).unwrap();
    command.arg("agent").args(agent.flags().iter().filter(|flag| shared.iter().any(|name| flag.starts_with(name))));
    command.arg("--workload-source-config").arg(agent.hub_kubeconfig_dir().join("kubeconfig"));
    sandbox.spawn("work", command.arg(format!("--listen={port}"))).unwrap()
}

#[test]
fn the_registration_half_applies_no_work() {
    let mut agent = registration_half();
    agent.create_work("ignored", &json!({"workload": {"manifests": []}}));
    assert!(agent.start().wait_joined().terminate().success());
    assert!(agent.hub_requests().iter().all(|request| request.resource != "manifestworks"));
}

#[test]
fn each_half_has_its_own_lease_and_work_follows_a_rotation() {
    let (mut agent, sandbox, port) = (registration_half(), Sandbox::new().unwrap(), Port::reserve().unwrap());
    let mut work = start_work_half(agent.start().wait_joined(), &sandbox, &port);
    deliver(&agent, "before");

    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", agent.lease_namespace());
    let leases = agent.managed().list(&leases);
    assert_eq!(leases.iter().map(object::name).collect::<Vec<_>>(), ["registration-agent-lock", "work-agent-lock"]);

    outlast_a_certificate(&agent, || work.log());
    deliver(&agent, "afterwards");
    assert!(work.terminate().success());
}
