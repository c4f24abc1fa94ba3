//! The cluster's resources, summed over its nodes.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    ocm::api::cluster::ClusterStatus,
    runtime::{client::Resource, quantity::Quantity},
};

pub const NODES: Resource = Resource::of::<core::Node>();

type Amounts = BTreeMap<Box<str>, Box<str>>;

/// Has no metadata or conditions, so that a heartbeat is no change.
#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct Node {
    spec: NodeSpec,
    status: NodeStatus,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct NodeSpec {
    unschedulable: bool,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct NodeStatus {
    capacity: Amounts,
    allocatable: Amounts,
}

/// Other writers add their own names to `capacity`, so nothing is removed there.
pub fn report<'a>(nodes: impl Iterator<Item = &'a Node> + Clone, status: &mut ClusterStatus) {
    let capacity = sum(nodes.clone().map(|node| &node.status.capacity));
    let allocatable = sum(nodes.filter(|node| !node.spec.unschedulable).map(|node| &node.status.allocatable));
    status.allocatable.retain(|name, _| allocatable.contains_key(name.as_str()));
    update(&mut status.capacity, capacity);
    update(&mut status.allocatable, allocatable);
}

fn sum<'a>(lists: impl Iterator<Item = &'a Amounts>) -> BTreeMap<&'a str, Quantity> {
    let mut sums = BTreeMap::<_, Quantity>::new();
    for (name, amount) in lists.flatten() {
        *sums.entry(&**name).or_default() += amount.parse().unwrap_or_default();
    }
    sums
}

/// An equal amount in another spelling stays as it is.
fn update(reported: &mut BTreeMap<String, Value>, sums: BTreeMap<&str, Quantity>) {
    for (name, sum) in sums {
        if reported.get(name).and_then(Quantity::from_json) != Some(sum) {
            reported.insert(name.into(), sum.to_string().into());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn cordoned_nodes_count_for_capacity_alone_and_foreign_capacity_stays() {
        let amounts = json!({ "cpu": "1500m", "memory": "512Mi" });
        let node = |cordoned| json!({ "spec": { "unschedulable": cordoned }, "status": { "capacity": amounts, "allocatable": amounts } });
        let nodes: Vec<Node> = from_value(json!([node(false), node(true)])).unwrap();
        let before = json!({ "capacity": { "sockets": 2, "memory": "1024Mi" }, "allocatable": { "gpu": "1" } });
        let mut status: ClusterStatus = from_value(before).unwrap();
        report(nodes.iter(), &mut status);
        assert_eq!(json!(status.capacity), json!({ "cpu": "3", "memory": "1024Mi", "sockets": 2 }));
        assert_eq!(json!(status.allocatable), amounts);
    }
}
