//! `deckhand gce` on a simulated Compute API.

mod balancer;
mod client;
mod credentials;
mod gke;
mod ipam;
mod lifecycle;
mod nodes;
mod plan;
mod port;
mod process;
mod routes;
mod start_up;
mod tenants;

use lab::{
    eventually,
    gce::Gce,
    object::{condition, items, text},
};
use serde_json::Value;

fn gce() -> Gce {
    Gce::new(crate::BINARY)
}

/// Waits for `count` more calls of this kind: proof that a loop has run, for a test that it did nothing.
#[track_caller]
fn wait_calls(gce: &Gce, pattern: &str, count: usize) {
    let wanted = gce.cloud.calls.count(pattern) + count;
    eventually(&format!("{count} more calls of {pattern}"), || gce.cloud.calls.count(pattern) >= wanted);
}

/// Waits for `NetworkUnavailable` to have this status, and returns the Node.
#[track_caller]
fn wait_network(gce: &Gce, node: &str, unavailable: &str) -> Value {
    gce.cluster.wait_node(node, &format!("NetworkUnavailable is {unavailable}"), |node| {
        condition(node, "NetworkUnavailable").is_some_and(|condition| condition["status"] == unavailable)
    })
}

fn pod_ranges(node: &Value) -> Vec<&str> {
    items(&node["spec"]["podCIDRs"]).iter().map(text).collect()
}
