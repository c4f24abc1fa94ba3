//! Routes to Nodes' pod ranges.

use lab::{alibaba::Alibaba, object::condition};
use serde_json::{Value, json};

use super::{lab_of, wait_network};

const CREATE: &str = "vpc:CreateRouteEntries";

fn routed() -> Alibaba {
    let mut lab = lab_of("route");
    lab.with_routes();
    lab
}

fn add_route(lab: &Alibaba, range: &str, instance: u32) {
    let instance = Alibaba::instance(instance);
    let route = json!({"RouteTableId": "vtb-a", "DestinationCidrBlock": range, "NextHopId": instance.id});
    lab.cloud.account().add_instance(instance);
    lab.cloud.console("vpc:CreateRouteEntry", &route);
}

#[track_caller]
fn wait_routes(lab: &Alibaba, expected: &Value) {
    lab.wait_cloud(&format!("the routes are {expected}"), |state| state["routes"] == *expected);
}

#[test]
fn each_table_gets_its_routes_in_batches_and_loses_those_of_a_deleted_node() {
    let mut lab = routed();
    ["vtb-b", "vtb-c"].into_iter().for_each(|table| lab.cloud.account().add_route_table(table));
    lab.add_nodes(3);
    lab.add_node_as(4, &Alibaba::initialized_node(4).ready("Unknown"));
    lab.add_node_as(5, &Alibaba::initialized_node(5).label("service.beta.kubernetes.io/exclude-node", ""));
    lab.cloud.calls.set_page_limit(2);
    lab.config(&json!({"routeTableIDs": "vtb-a, vtb-b"})).flag("--route-reconcile-batch-size=2").start();
    let node = wait_network(&lab, "node-3", "False");
    assert_eq!(condition(&node, "NetworkUnavailable").unwrap()["reason"], "RouteCreated");
    let mut table =
        json!({"172.20.1.0/24": "i-node001x", "172.20.2.0/24": "i-node002x", "172.20.3.0/24": "i-node003x"});
    wait_routes(&lab, &json!({"vtb-a": table, "vtb-b": table}));
    assert_eq!(lab.cloud.calls.named(CREATE).iter().filter(|call| call.status == 200).count(), 4);
    assert!(lab.metrics().contains(r#"ccm_route_latencies_duration_milliseconds_count{verb="create"}"#));

    lab.cluster.set_ready("node-2", "Unknown");
    lab.cluster.delete_node("node-1");
    table.as_object_mut().unwrap().remove("172.20.1.0/24");
    wait_routes(&lab, &json!({"vtb-a": table, "vtb-b": table}));
}

#[test]
fn a_route_that_exists_is_kept_under_either_spelling_and_goes_with_its_node_right_after_a_start() {
    let mut lab = routed();
    add_route(&lab, "172.20.1.0/24", 1);
    lab.cluster.create(&Alibaba::initialized_node(1).provider_id("alicloud://cn-hangzhou.i-node001x"));
    wait_network(lab.start(), "node-1", "False");
    assert_eq!(lab.cloud.calls.writes(), [""; 0]);

    lab.restart().add_node(2);
    wait_network(&lab, "node-2", "False");
    assert_eq!(lab.cloud.calls.writes().len(), 1);
    let audited = || Some(lab.cluster.object_writes()).filter(|writes| !writes.is_empty());
    assert_eq!(lab::eventually("the write is audited", audited), ["patch nodes/status node-2"]);
    lab.cluster.delete_node("node-1");
    wait_routes(&lab, &json!({"vtb-a": {"172.20.2.0/24": "i-node002x"}}));
}

#[test]
fn a_stale_route_in_a_nodes_range_is_replaced_at_once_and_no_other_is_touched() {
    let mut lab = routed();
    for range in ["172.20.1.0/24", "172.20.1.128/25", "172.20.0.0/16", "172.20.9.0/24", "192.168.7.0/24"] {
        add_route(&lab, range, 9);
    }
    lab.start().add_node(1);
    wait_network(&lab, "node-1", "False");
    let others = ["172.20.0.0/16", "172.20.9.0/24", "192.168.7.0/24"].map(|range| (range, "i-node009x"));
    assert_eq!(
        lab.cloud.state()["routes"]["vtb-a"],
        others.into_iter().chain([("172.20.1.0/24", "i-node001x")]).collect::<Value>()
    );
}

#[test]
fn outside_the_cluster_range_only_a_route_that_served_a_node_is_ever_deleted() {
    let mut lab = routed();
    add_route(&lab, "192.168.1.0/24", 9);
    for number in [1, 2] {
        lab.add_node_as(number, &Alibaba::initialized_node(number).pod_cidrs(&[&format!("192.168.{number}.0/24")]));
    }
    lab.start().cluster.wait_event_saying("node-1", "CreateRouteFailed", "DUPLICATE");
    wait_network(&lab, "node-2", "False");
    assert_eq!(condition(&lab.cluster.node("node-1").unwrap(), "NetworkUnavailable"), None);
    lab.cluster.delete_node("node-1");
    lab.cluster.delete_node("node-2");
    wait_routes(&lab, &json!({"vtb-a": {"192.168.1.0/24": "i-node009x"}}));
}

#[test]
fn a_busy_table_and_a_lost_reply_cost_only_time() {
    let mut lab = routed();
    lab.cloud.calls.on(CREATE).fail(400, "OperationConflict");
    lab.cloud.calls.on(CREATE).lose_reply();
    lab.add_nodes(1);
    wait_network(lab.start(), "node-1", "False");
    assert_eq!(
        (lab.cloud.calls.count(CREATE), &lab.cloud.state()["routes"]),
        (2, &json!({"vtb-a": {"172.20.1.0/24": "i-node001x"}}))
    );
}

#[test]
fn a_route_whose_reply_was_lost_goes_with_a_node_that_left_before_the_next_try() {
    let mut lab = routed();
    lab.add_nodes(1);
    wait_network(lab.start(), "node-1", "False");
    lab.cloud.calls.set_latency(std::time::Duration::from_secs(2));
    let cut = lab.cloud.calls.on(CREATE).lose_reply();
    lab.add_node_as(2, &Alibaba::initialized_node(2));
    cut.wait_hit();
    lab.cluster.delete_node("node-2");
    lab::eventually("the route is deleted", || lab.cloud.calls.count("vpc:DeleteRouteEntries") == 1);
    wait_routes(&lab, &json!({"vtb-a": {"172.20.1.0/24": "i-node001x"}}));
}

#[test]
fn a_short_listing_needs_no_count() {
    let mut lab = routed();
    let tables = r#"{"RouterTableList":{"RouterTableListType":[{"RouteTableId":"vtb-a"}]}}"#;
    lab.cloud.calls.on("vpc:DescribeRouteTableList").always().replace_reply(tables);
    lab.add_nodes(1);
    wait_network(lab.start(), "node-1", "False");
}

#[test]
fn with_several_tables_and_none_named_there_are_no_routes_until_one_is_left() {
    let mut lab = routed();
    lab.cloud.account().add_route_table("vtb-b");
    lab.add_nodes(1);
    lab.start().cluster.wait_event_saying("route-controller", "SyncRouteFailed", "routeTableIDs");
    assert_eq!(lab.cloud.calls.writes(), [""; 0]);
    lab.cloud.account().remove_route_table("vtb-b");
    wait_network(&lab, "node-1", "False");
}

#[test]
fn a_named_table_that_does_not_exist_is_reported_and_holds_up_no_other() {
    let mut lab = routed();
    lab.config(&json!({"routeTableIDs": "vtb-a,vtb-deleted"})).start().add_nodes(1);
    lab.cluster.wait_event_saying("route-controller", "SyncRouteFailed", "vtb-deleted");
    wait_network(&lab, "node-1", "False");
    wait_routes(&lab, &json!({"vtb-a": {"172.20.1.0/24": "i-node001x"}}));
}
