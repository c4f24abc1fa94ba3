//! GKE's controllers for networks and Services.

mod multi_network;
mod param_sets;
mod service;

use std::time::Duration;

use lab::{
    eventually,
    gce::{Gce, NETWORK, SUBNETWORK},
};
use serde_json::{Value, json};

/// With the subnetworks `blue` and `red` in VPCs of their own, and a second range of pods in the cluster's.
fn networked() -> Gce {
    let mut gce = super::gce();
    gce.install_gke();
    gce.add_subnet(NETWORK, SUBNETWORK, "10.0.0.0/20", &[("pods", "10.128.0.0/14"), ("more", "10.132.0.0/16")]);
    gce.add_subnet("blue-net", "blue", "10.1.0.0/24", &[("a", "172.16.0.0/16"), ("b", "172.17.0.0/16")]);
    gce.add_subnet("red-net", "red", "10.2.0.0/24", &[]);
    gce.with_gke_networking().flag("--authorization-always-allow-paths=/metrics");
    gce
}

fn blue(ranges: &[&str]) -> Value {
    json!({"vpc": "blue-net", "vpcSubnet": "blue", "podIPv4Ranges": {"rangeNames": ranges}})
}

fn red() -> Value {
    json!({"vpc": "red-net", "vpcSubnet": "red", "deviceMode": "NetDevice"})
}

#[track_caller]
fn wait_metric(gce: &Gce, line: &str) {
    eventually(line, || gce.probe().wait("/metrics").body.lines().any(|found| found == line));
}

/// `calls` is what the new process must have read before its silence counts.
#[track_caller]
fn assert_quiet_restart(gce: &mut Gce, calls: &str) {
    gce.restart();
    eventually("it has read the cloud", || gce.cloud.calls.count(calls) > 0);
    gce.cloud.calls.wait_quiet(Duration::from_millis(500));
    assert_eq!(gce.gke_writes(), [""; 0]);
}
