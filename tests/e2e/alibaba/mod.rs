//! `deckhand alibaba`, under its generated RBAC and against the simulator.

mod clb;
mod credentials;
mod nlb;
mod nodes;
mod plan;
mod process;
mod routes;

use lab::{
    alibaba::{Alibaba, PREFIX},
    eventually,
    object::condition,
};
use serde_json::{Value, json};

const FAILED: &str = "SyncLoadBalancerFailed";

/// Not started yet, and with only these controllers.
fn lab_of(controllers: &str) -> Alibaba {
    let mut lab = Alibaba::new(crate::BINARY);
    lab.flag(format!("--controllers={controllers}"));
    lab
}

/// Waits until there have been this many calls of a kind.
#[track_caller]
fn wait_calls(lab: &Alibaba, pattern: &str, count: usize) {
    eventually(&format!("{count} calls of {pattern}"), || lab.cloud.calls.count(pattern) >= count);
}

/// Waits for `NetworkUnavailable` to have this status, and returns the Node.
#[track_caller]
fn wait_network(lab: &Alibaba, node: &str, unavailable: &str) -> Value {
    lab.cluster.wait_node(node, &format!("NetworkUnavailable is {unavailable}"), |node| {
        condition(node, "NetworkUnavailable").is_some_and(|held| held["status"] == unavailable)
    })
}

/// Port N has the node port 30000 + N, and the target 8000 + N.
fn ports(numbers: &[u16]) -> Value {
    let port = |port: &u16| json!({"name": format!("p{port}"), "port": port, "nodePort": 30000 + port, "targetPort": 8000 + port});
    json!({"spec": {"ports": numbers.iter().map(port).collect::<Value>()}})
}

/// A patch.
fn annotated(annotations: &[(&str, &str)]) -> Value {
    let annotations: Value = annotations.iter().map(|(name, value)| (format!("{PREFIX}{name}"), *value)).collect();
    json!({"metadata": {"annotations": annotations}})
}

fn keys(object: &Value) -> Vec<&str> {
    object.as_object().into_iter().flatten().map(|(key, _)| key.as_str()).collect()
}

/// How many passes have ended so, since the process started.
fn passes(lab: &Alibaba, status: &str) -> usize {
    let metrics = lab.metrics();
    let lines = metrics.lines().filter(|line| line.starts_with("ccm_slb_operation_result") && line.contains(status));
    lines.filter_map(|line| line.rsplit(' ').next()?.parse::<usize>().ok()).sum()
}

#[track_caller]
fn wait_passes(lab: &Alibaba, count: usize) {
    eventually(&format!("{count} passes have gone well"), || passes(lab, "Success") >= count);
}

#[track_caller]
fn assert_holds(found: &Value, expected: &Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&found[key], value, "{key} in {found:#}");
    }
}
