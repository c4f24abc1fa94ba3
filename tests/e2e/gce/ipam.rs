//! The four allocators of pod ranges.

use lab::{
    cloud::Node,
    gce::{Gce, Instance, ZONES},
    object::condition,
};
use serde_json::json;

use super::{gce, pod_ranges, wait_network};

fn allocating(allocator: &str) -> Gce {
    let mut gce = gce();
    gce.flag("--allocate-node-cidrs").flag(format!("--cidr-allocator-type={allocator}"));
    gce
}

#[track_caller]
fn wait_ranges(gce: &Gce, node: &str) -> String {
    pod_ranges(&gce.cluster.wait_node(node, "it has pod ranges", |node| !pod_ranges(node).is_empty())).join(" ")
}

#[test]
fn ranges_avoid_services_and_other_nodes_and_a_freed_one_goes_to_a_waiting_node() {
    let mut gce = allocating("RangeAllocator");
    let unmanaged = |name| Node::new(name).label("components.gke.io/gke-unmanaged-node", "true");
    gce.cluster.create(&unmanaged("apart").pod_cidrs(&["10.64.0.64/26"]));
    gce.cluster.create(&unmanaged("bare"));
    gce.cluster.create(&Node::new("outside").pod_cidrs(&["10.80.0.0/24"]));
    gce.add_node("n1", ZONES[0]);
    gce.flag("--cluster-cidr=10.64.0.0/24").flag("--node-cidr-mask-size=26");
    gce.flag("--service-cluster-ip-range=10.64.0.16/28").start();
    assert_eq!(wait_ranges(&gce, "n1"), "10.64.0.128/26");

    gce.restart().add_node("n2", ZONES[0]);
    assert_eq!(wait_ranges(&gce, "n2"), "10.64.0.192/26");
    gce.add_node("n3", ZONES[0]);
    gce.cluster.wait_event("n3", "CIDRNotAvailable");
    gce.cluster.delete_node("n1");
    assert_eq!(wait_ranges(&gce, "n3"), "10.64.0.128/26");
    assert_eq!(pod_ranges(&gce.cluster.node("bare").unwrap()), [""; 0]);
}

#[test]
fn the_cloud_allocator_waits_until_the_instance_has_both_families() {
    let mut gce = allocating("CloudAllocator");
    gce.cloud.add_instance(&Instance::new("n1", ZONES[0]).alias("10.128.1.0/24").ipv6("fd20:0:0:1:0:0:0:0"));
    let mut late = gce.cloud.add_instance(&Instance::new("late", ZONES[0]).ipv6("fd20:0:0:2:0:0:0:0"));
    gce.cluster.create(&Node::new("n1"));
    gce.cluster.create(&Node::new("late"));
    gce.manager.without("--cluster-cidr");
    gce.flag("--service-cluster-ip-range=fd00:10:96::/112,10.96.0.0/16").start();
    let node = wait_network(&gce, "n1", "False");
    assert_eq!(pod_ranges(&node), ["fd20:0:0:1::/112", "10.128.1.0/24"]);
    assert_eq!(condition(&node, "NetworkUnavailable").unwrap()["message"], "NodeController create implicit route");

    gce.cluster.wait_event_saying("late", "CIDRNotAvailable", "no alias range");
    late["networkInterfaces"][0]["aliasIpRanges"] = json!([{"ipCidrRange": "10.128.2.0/24"}]);
    gce.cloud.edit("instances", "late", &json!({"networkInterfaces": late["networkInterfaces"]}));
    assert_eq!(pod_ranges(&wait_network(&gce, "late", "False")), ["fd20:0:0:2::/112", "10.128.2.0/24"]);
    assert_eq!(gce.cloud.calls.writes(), [""; 0]);
}

#[test]
fn the_cloud_allocator_reports_its_failures_and_its_success_in_the_go_programs_words() {
    let mut gce = allocating("CloudAllocator");
    gce.cloud.add_instance(&Instance::new("n1", ZONES[0]).alias("10.128.1.0/24"));
    gce.cloud.add_instance(&Instance::new("n2", ZONES[0]).alias("10.128.2.0/24"));
    let placed = |name| Node::new(name).provider_id(&format!("gce://{}/{}/{name}", lab::gce::PROJECT, ZONES[0]));
    let calico = json!({"type": "NetworkUnavailable", "status": "False", "reason": "CalicoIsUp"});
    gce.cluster.create(&placed("n1").with(&json!({"status": {"conditions": [calico]}})));
    gce.cluster.create(&placed("n2").pod_cidrs(&["10.128.9.0/24"]));
    let refusal = gce.cloud.calls.on("instances.*").always().fail(403, "forbidden");
    gce.start().cluster.wait_event_saying("n1", "CIDRNotAvailable", "Cannot read the instance");

    refusal.clear();
    gce.cluster.wait_event_saying("n2", "CIDRAssignmentFailed", "10.128.9.0/24");
    gce.cluster.wait_node("n1", "it is routed", |node| {
        condition(node, "NetworkUnavailable").is_some_and(|condition| condition["reason"] == "RouteCreated")
    });
}

#[test]
fn from_the_cloud_an_alias_is_copied_and_a_disagreement_is_only_reported() {
    let mut gce = allocating("IPAMFromCloud");
    gce.cloud.add_instance(&Instance::new("n1", ZONES[0]).alias("10.128.1.0/24"));
    gce.cloud.add_instance(&Instance::new("n2", ZONES[0]).alias("10.128.2.0/24"));
    gce.cluster.create(&Node::new("n1"));
    gce.cluster.create(&Node::new("n2").pod_cidrs(&["10.128.9.0/24"]));
    gce.flag("--cluster-cidr=10.128.0.0/14").start();
    assert_eq!(pod_ranges(&wait_network(&gce, "n1", "False")), ["10.128.1.0/24"]);
    gce.cluster.wait_event_saying("n2", "CloudCIDRAllocatorMismatch", "10.128.2.0/24");
    assert_eq!(gce.cloud.calls.writes(), [""; 0]);
}

#[test]
fn from_the_cluster_a_range_becomes_an_alias_despite_a_crash_and_a_stale_fingerprint() {
    let mut gce = allocating("IPAMFromCluster");
    gce.add_initialized_node("n1", ZONES[0]);
    let held = gce.cloud.calls.on("instances.updateNetworkInterface").hold();
    gce.flag("--cluster-cidr=10.128.0.0/14").conf("secondary-range-name", "pods").start();
    held.wait_hit();
    assert_eq!(condition(&gce.kill().cluster.node("n1").unwrap(), "NetworkUnavailable"), None);

    gce.cloud.calls.on("instances.updateNetworkInterface").fail(412, "conditionNotMet");
    assert_eq!(pod_ranges(&wait_network(gce.start(), "n1", "False")), ["10.128.0.0/24"]);
    let aliases = &gce.cloud.find("instances", "n1")["networkInterfaces"][0]["aliasIpRanges"];
    assert_eq!(*aliases, json!([{"ipCidrRange": "10.128.0.0/24", "subnetworkRangeName": "pods"}]));
}
