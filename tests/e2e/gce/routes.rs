//! Routes to Nodes' pod ranges.

use lab::{
    cloud::Node,
    eventually,
    gce::{Gce, Instance, PROJECT, ZONES, last_part},
    object::{condition, text},
};
use serde_json::{Value, json};

use super::{gce, pod_ranges, wait_calls, wait_network};

fn routed() -> Gce {
    let mut gce = gce();
    gce.with_routes();
    gce
}

fn uid(node: &Value) -> &str {
    text(&node["metadata"]["uid"])
}

fn route(gce: &Gce, name: &str, range: &str, instance: &str) -> Value {
    json!({
        "name": name,
        "description": "k8s-node-route",
        "network": gce.cloud.network().0,
        "destRange": range,
        "nextHopInstance": format!("projects/{PROJECT}/zones/{}/instances/{instance}", ZONES[0]),
    })
}

/// Sorted, as `range instance`.
fn table(gce: &Gce) -> Vec<String> {
    let line = |route: &Value| format!("{} {}", text(&route["destRange"]), last_part(text(&route["nextHopInstance"])));
    let mut lines: Vec<_> = gce.cloud.list("routes").iter().map(line).collect();
    lines.sort();
    lines
}

#[track_caller]
fn assert_a_restart_writes_nothing(gce: &mut Gce) {
    wait_calls(gce.restart(), "routes.list", 3);
    assert_eq!([gce.cloud.calls.writes(), gce.cluster.object_writes()].concat(), [""; 0]);
}

#[test]
fn a_node_named_by_its_dns_name_gets_one_route_which_is_repaired_and_goes_with_it() {
    let (mut gce, name) = (routed(), "n1.c.proj.internal");
    gce.cloud.add_instance(&Instance::new("n1", ZONES[1]));
    gce.cluster.create(&Node::new(name));
    gce.flag("--cluster-name=a-rather-long-cluster-name-indeed").start().cluster.wait_initialized(name);
    let node = wait_network(&gce, name, "False");
    assert_eq!(condition(&node, "NetworkUnavailable").unwrap()["reason"], "RouteCreated");
    let route_name = format!("a-rather-long-cluster-name-{}", uid(&node));
    let route = gce.cloud.find("routes", &route_name);
    assert_eq!((&route["description"], &route["priority"]), (&json!("k8s-node-route"), &json!(1000)));
    assert_eq!(table(&gce), ["10.64.0.0/24 n1"]);
    assert_a_restart_writes_nothing(&mut gce);

    gce.cloud.delete("routes", &route_name);
    eventually("the route is back", || gce.cloud.get("routes", &route_name));
    gce.cluster.delete_node(name);
    eventually("nothing is left", || gce.cloud.inventory().is_empty());
}

#[test]
fn only_stale_routes_of_this_cluster_are_deleted() {
    let mut gce = routed();
    gce.cloud.add_instance(&Instance::new("old", ZONES[0]));
    let node = gce.add_initialized_node("n1", ZONES[0]);
    gce.cluster.patch_node("n1", &json!({"spec": {"podCIDR": "10.64.1.0/24"}}));
    let own = format!("demo-{}", uid(&node));
    for (name, range) in [
        (own.as_str(), "10.64.1.0/24"),
        ("demo-stale", "10.64.2.0/24"),
        ("demo-outside", "10.80.0.0/24"),
        ("demos-prefix", "10.64.3.0/24"),
        ("demo-users", "10.64.4.0/24"),
        ("demo-network", "10.64.5.0/24"),
    ] {
        gce.cloud.insert("routes", &route(&gce, name, range, "old"));
    }
    gce.cloud.edit("routes", "demo-users", &json!({"description": "mine"}));
    gce.cloud.edit("routes", "demo-network", &json!({"network": format!("projects/{PROJECT}/global/networks/other")}));
    wait_network(gce.start(), "n1", "False");
    let wanted = ["10.64.1.0/24 n1", "10.64.3.0/24 old", "10.64.4.0/24 old", "10.64.5.0/24 old", "10.80.0.0/24 old"];
    assert_eq!(table(&gce), wanted);
}

#[test]
fn a_dual_stack_node_gets_both_routes_whichever_the_go_program_made() {
    let mut gce = routed();
    let new = gce.add_initialized_node("new", ZONES[0]);
    let old = gce.add_initialized_node("old", ZONES[0]);
    gce.cluster
        .patch_node("old", &json!({"spec": {"podCIDR": "fd00:1::/64", "podCIDRs": ["fd00:1::/64", "10.64.0.0/24"]}}));
    gce.cloud.insert("routes", &route(&gce, &format!("demo-{}", uid(&old)), "fd00:1::/64", "old"));
    gce.flag("--cluster-cidr=fd00:1::/56,10.64.0.0/14").start();
    assert_eq!(pod_ranges(&wait_network(&gce, "new", "False")), ["fd00:1:0:1::/64", "10.64.1.0/24"]);
    wait_network(&gce, "old", "False");
    assert_eq!(table(&gce), ["10.64.0.0/24 old", "10.64.1.0/24 new", "fd00:1:0:1::/64 new", "fd00:1::/64 old"]);
    assert_eq!(gce.cloud.find("routes", &format!("demo-{}", uid(&new)))["destRange"], "10.64.1.0/24");
    assert_eq!(gce.cloud.calls.writes().len(), 3);
    assert_a_restart_writes_nothing(&mut gce);
}

#[test]
fn a_node_that_works_with_one_family_stays_available_while_the_other_is_refused() {
    let mut gce = routed();
    let node = gce.add_initialized_node("n1", ZONES[0]);
    gce.cluster
        .patch_node("n1", &json!({"spec": {"podCIDR": "10.64.0.0/24", "podCIDRs": ["10.64.0.0/24", "fd00:1::/64"]}}));
    let routed = json!({"type": "NetworkUnavailable", "status": "False", "reason": "RouteCreated"});
    gce.cluster.patch("/api/v1/nodes/n1/status", &json!({"status": {"conditions": [routed]}}));
    gce.cloud.insert("routes", &route(&gce, &format!("demo-{}", uid(&node)), "10.64.0.0/24", "n1"));
    let quota = gce.cloud.calls.on("routes.insert").always().fail_later(403, "quotaExceeded");
    gce.flag("--cluster-cidr=10.64.0.0/14,fd00:1::/56").start().cluster.wait_event("n1", "FailedToCreateRoute");
    quota.wait_hits(2);
    assert_eq!(condition(&gce.cluster.node("n1").unwrap(), "NetworkUnavailable").unwrap()["status"], "False");
}

#[test]
fn the_networks_project_may_be_given_by_number_and_another_projects_network_is_another() {
    let mut gce = routed();
    gce.add_initialized_node("n1", ZONES[0]);
    wait_network(gce.start(), "n1", "False");
    gce.kill().conf("network-name", &format!("projects/{}/global/networks/demo-net", lab::gce::PROJECT_NUMBER));
    let unnamed = gce.cloud.calls.on("routes.insert").always().fail(409, "alreadyExists");
    wait_calls(gce.start(), "routes.list", 2);
    assert_eq!(unnamed.hits(), 0);

    // The route is of another network than this one, whatever the two are called.
    gce.kill().cluster.delete_node("n1");
    gce.conf("network-name", "projects/host/global/networks/demo-net");
    wait_calls(gce.start(), "routes.list", 2);
    assert_eq!(gce.cloud.list("routes").len(), 1);
}

#[test]
fn a_route_that_cannot_be_made_shows_on_its_node_until_it_can() {
    let mut gce = routed();
    gce.add_initialized_node("n1", ZONES[0]);
    gce.cluster.create(&Node::new("nowhere").initialized());
    let quota = gce.cloud.calls.on("routes.insert").always().fail_later(403, "quotaExceeded");
    let node = wait_network(gce.start(), "n1", "True");
    assert_eq!(condition(&node, "NetworkUnavailable").unwrap()["reason"], "NoRouteCreated");
    gce.cluster.wait_event_saying("n1", "FailedToCreateRoute", "QUOTA_EXCEEDED");
    gce.cluster.wait_event_saying("nowhere", "FailedToCreateRoute", "no instance");
    quota.clear();
    wait_network(&gce, "n1", "False");
}

#[test]
fn routes_on_many_pages_are_each_inserted_once_and_a_lost_page_changes_nothing() {
    let mut gce = routed();
    let names = gce.add_nodes(50);
    gce.cloud.calls.set_page_limit(20);
    gce.start();
    names.iter().for_each(|name| drop(wait_network(&gce, name, "False")));
    assert_eq!((gce.cloud.calls.count("routes.insert"), table(&gce).len()), (50, 50));

    let lost = gce.cloud.calls.on("routes.list").when(|call| !call.input["pageToken"].is_null()).always().truncate();
    gce.restart();
    lost.wait_hits(5);
    lost.clear();
    wait_calls(&gce, "routes.list", 6);
    assert_eq!(gce.cloud.calls.writes(), [""; 0]);
}

#[test]
fn a_route_stays_while_its_nodes_instance_cannot_be_read() {
    let mut gce = routed();
    gce.cloud.add_instance(&Instance::new("n1", ZONES[0]));
    gce.cluster.create(&Node::new("n1").initialized().pod_cidrs(&["10.64.0.0/24"]));
    gce.cloud.insert("routes", &route(&gce, "demo-n1", "10.64.0.0/24", "n1"));
    gce.cloud.calls.on("instances.*").always().fail(403, "forbidden");
    wait_calls(gce.start(), "routes.list", 3);
    assert_eq!(gce.cloud.calls.writes(), [""; 0]);
}

#[test]
fn on_a_shared_vpc_routes_live_in_the_host_project() {
    let mut gce = routed();
    gce.shared_vpc().add_initialized_node("n1", ZONES[0]);
    wait_network(gce.start(), "n1", "False");
    let paths: Vec<_> = gce.cloud.resources().into_keys().collect();
    assert!(matches!(&paths[..], [path] if path.starts_with("projects/host-project/global/routes/")), "{paths:?}");
    assert_a_restart_writes_nothing(&mut gce);
}
