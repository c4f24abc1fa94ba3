//! Load balancers, and the service loop that all clouds share.

mod backends;
mod external;
mod faults;
mod internal;
mod ownership;
mod sweep;

use lab::{
    cloud::Service,
    gce::{Balancer, Gce},
    object::{items, text},
};
use serde_json::{Value, json};

use super::gce;

const TYPE: &str = "networking.gke.io/load-balancer-type";
const TIER: &str = "cloud.google.com/network-tier";
const CLEANUP: &str = "service.kubernetes.io/load-balancer-cleanup";
const EXTERNAL_FINALIZER: &str = "gke.networking.io/l4-netlb-v1";
const INTERNAL_FINALIZER: &str = "gke.networking.io/l4-ilb-v1";
const SHARED_CHECK: &str = "k8s-0123456789abcdef-node";
const GROUP: &str = "k8s-ig--0123456789abcdef";

/// With a Node in each zone.
fn started() -> Gce {
    started_with(&[])
}

fn started_with(flags: &[&str]) -> Gce {
    let mut gce = gce();
    gce.add_nodes(3);
    gce.manager.flags(flags);
    gce.start();
    gce
}

fn nodes(count: usize) -> Vec<String> {
    (0..count).map(Gce::node_name).collect()
}

fn internal(name: &str) -> Service {
    Service::new(name).annotation(TYPE, "Internal")
}

/// Returns once the Event of its first sync is written, so that later ones can be counted.
#[track_caller]
fn add(gce: &Gce, service: &Value) -> Balancer {
    let balancer = gce.add_balancer(service);
    gce.cluster.wait_event(text(&service["metadata"]["name"]), "EnsuredLoadBalancer");
    balancer
}

fn edit(gce: &Gce, service: &str, spec: &Value) {
    gce.cluster.patch_service(service, &json!({ "spec": spec }));
}

fn set_ports(gce: &Gce, service: &str, protocol: &str, ports: &[u16]) {
    edit(gce, service, &json!({ "ports": Service::port_list(protocol, ports) }));
}

/// Waits for a field of a resource to have this value, and returns the resource.
#[track_caller]
fn wait_field(gce: &Gce, collection: &str, name: &str, field: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    gce.cloud.wait(collection, name, &format!("{field} is {value}"), |resource| resource[field] == value)
}

#[track_caller]
fn finalizers(gce: &Gce, service: &str) -> Vec<String> {
    let service = gce.cluster.service(service).unwrap();
    let mut names: Vec<_> =
        items(&service["metadata"]["finalizers"]).iter().map(|name| text(name).to_owned()).collect();
    names.sort();
    names
}

/// Waits until the cloud holds exactly these. `LB` stands for the load balancer's name, and `ID` for the cluster's.
#[track_caller]
fn wait_inventory(gce: &Gce, balancer: &Balancer, expected: &[&str]) {
    let full = |name: &&str| name.replace("LB", &balancer.name).replace("ID", lab::gce::CLUSTER_ID);
    let mut expected: Vec<_> = expected.iter().map(full).collect();
    expected.sort();
    lab::poll(lab::PATIENCE, || gce.cloud.inventory() == expected);
    assert_eq!(gce.cloud.inventory(), expected);
}

#[track_caller]
fn assert_empty(gce: &Gce) {
    assert_eq!(gce.cloud.inventory(), [""; 0]);
}

#[track_caller]
fn assert_no_writes(gce: &Gce) {
    assert_eq!(gce.cloud.calls.writes(), [""; 0]);
}

const EXTERNAL_CLUSTER: [&str; 5] = [
    "forwardingRules/LB",
    "targetPools/LB",
    "firewalls/k8s-fw-LB",
    "httpHealthChecks/k8s-ID-node",
    "firewalls/k8s-ID-node-http-hc",
];
const EXTERNAL_LOCAL: [&str; 5] =
    ["forwardingRules/LB", "targetPools/LB", "firewalls/k8s-fw-LB", "httpHealthChecks/LB", "firewalls/k8s-LB-http-hc"];

fn internal_inventory(backend_service: &'static str, [check, firewall]: [&'static str; 2]) -> Vec<&'static str> {
    let own = ["forwardingRules/LB", "firewalls/k8s-fw-LB", backend_service, check, firewall];
    own.into_iter().chain(["instanceGroups/k8s-ig--ID"; 3]).collect()
}

fn internal_cluster() -> Vec<&'static str> {
    internal_inventory("backendServices/LB", ["healthChecks/k8s-ID-node", "firewalls/k8s-ID-node-hc"])
}

fn internal_local() -> Vec<&'static str> {
    internal_inventory("backendServices/LB", ["healthChecks/LB", "firewalls/LB-hc"])
}
