//! The cloud allocator with several networks, and with several subnetworks.

use std::time::Duration;

use lab::{
    cloud::{Node, Plan},
    gce::{
        Gce, Instance, PROJECT, REGION, SUBNETWORK, ZONES,
        gke::{network, object, param_set},
        link,
    },
    object::text,
};
use serde_json::{Value, json};

use super::{
    super::{pod_ranges, wait_network},
    assert_quiet_restart, blue, networked, red, wait_metric,
};

const STATUS: &str = "networking.gke.io/network-status";
const NORTH: &str = "networking.gke.io/north-interfaces";
const JOINED: &str = "networking.gke.io/networks";

fn subnet_path(name: &str) -> String {
    format!("projects/{PROJECT}/regions/{REGION}/subnetworks/{name}")
}

/// In the cluster's network, where its first alias is not the one for pods, and in `blue` and `red`.
fn add_instance(gce: &Gce, name: &str) {
    let alias = |name, range| json!({"subnetworkRangeName": name, "ipCidrRange": range});
    let interface = |name, vpc, subnet, ip, aliases: Value| {
        let network = link(&format!("projects/{PROJECT}/global/networks/{vpc}"));
        let subnetwork = link(&subnet_path(subnet));
        json!({"name": name, "network": network, "subnetwork": subnetwork, "networkIP": ip, "aliasIpRanges": aliases})
    };
    let own = json!([alias("more", "10.132.0.0/24"), alias("pods", "10.128.0.0/24")]);
    let interfaces = [
        interface("nic0", "demo-net", SUBNETWORK, "10.0.0.2", own),
        interface("nic1", "blue-net", "blue", "10.1.0.2", json!([alias("b", "172.17.0.0/26")])),
        interface("nic2", "red-net", "red", "10.2.0.2", json!([])),
    ];
    let path = format!("projects/{PROJECT}/zones/{}/instances/{name}", ZONES[0]);
    gce.cloud.put(&path, &json!({"status": "RUNNING", "networkInterfaces": interfaces}));
}

fn add_network(gce: &Gce, name: &str, kind: &str, spec: &Value) {
    gce.cluster.create(&param_set(name, spec));
    gce.cluster.create(&network(name, kind));
}

#[track_caller]
fn wait_annotations(gce: &Gce, north: &Value, joined: &Value) -> Value {
    gce.cluster.wait_node("n1", &format!("it is in {north} and {joined}"), |node| {
        let parsed = |key| serde_json::from_str::<Value>(text(&node["metadata"]["annotations"][key])).ok();
        parsed(NORTH).as_ref() == Some(north) && parsed(JOINED).as_ref() == Some(joined)
    })
}

fn annotate(gce: &Gce, key: &str, value: &str) {
    gce.cluster.patch_node("n1", &json!({"metadata": {"annotations": {key: value}}}));
}

#[test]
fn a_node_joins_the_ready_networks_of_its_interfaces_and_leaves_them_again() {
    let mut gce = networked();
    add_instance(&gce, "n1");
    gce.cluster.create(&Node::new("n1").with(&json!({"status": {"capacity": {"cpu": "4"}}})));
    add_network(&gce, "default", "L3", &json!({}));
    add_network(&gce, "blue", "L3", &blue(&["a", "b"]));
    add_network(&gce, "red", "Device", &red());
    gce.flag("--enable-multi-networking").start();
    assert_eq!(pod_ranges(&wait_annotations(&gce, &json!([]), &json!([]))), ["10.128.0.0/24"]);

    ["blue", "red"].iter().for_each(|name| gce.set_network_ready(name, "True"));
    let north = json!([{"network": "blue", "ipAddress": "10.1.0.2"}, {"network": "red", "ipAddress": "10.2.0.2"}]);
    wait_annotations(&gce, &north, &json!([]));
    annotate(&gce, STATUS, r#"[{"name":"red"},{"name":"blue"}]"#);
    let entry = |name, range| json!({"name": name, "cidrs": [range], "scope": "host-local"});
    let joined = json!([entry("blue", "172.17.0.0/26"), entry("red", "10.2.0.2/32")]);
    let capacity =
        json!({"cpu": "4", "networking.gke.io.networks/blue.IP": "32", "networking.gke.io.networks/red.IP": "1"});
    assert_eq!(wait_annotations(&gce, &north, &joined)["status"]["capacity"], capacity);
    wait_metric(&gce, r#"node_ipam_controller_multinetwork_node_total{network="blue"} 1"#);

    annotate(&gce, NORTH, "mangled");
    wait_annotations(&gce, &north, &joined);
    assert_quiet_restart(gce.flag("--controllers=nodeipam,gkenetworkparamset"), "instances.get");
    gce.cloud.calls.forget();
    gce.cluster.set_ready("n1", "False");
    annotate(&gce, STATUS, "blue");
    gce.cluster.wait_event_saying("n1", "AnnotationsNotAvailable", STATUS);
    gce.cluster.set_ready("n1", "True");
    gce.cloud.calls.wait_quiet(Duration::from_millis(500));
    assert_eq!(gce.cloud.calls.count("instances.*"), 1, "only the annotation is worth a read");
    wait_annotations(&gce, &north, &joined);

    annotate(&gce, STATUS, r#"[{"name":"red"},{"name":"blue"}]"#);
    gce.set_network_ready("blue", "False");
    gce.delete_gke("networks/red");
    assert_eq!(wait_annotations(&gce, &json!([]), &json!([]))["status"]["capacity"], json!({"cpu": "4"}));
    wait_metric(&gce, r#"node_ipam_controller_multinetwork_node_total{network="blue"} 0"#);
}

#[test]
fn the_allocator_finds_a_set_whatever_kind_the_network_calls_it() {
    let mut gce = networked();
    add_instance(&gce, "n1");
    gce.cluster.create(&Node::new("n1"));
    add_network(&gce, "default", "L3", &json!({}));
    gce.patch_gke("networks/default", &json!({"spec": {"parametersRef": {"kind": "GKENetworkParams"}}}));
    gce.flag("--enable-multi-networking").start();
    assert_eq!(pod_ranges(&wait_network(&gce, "n1", "False")), ["10.128.0.0/24"]);
}

#[test]
fn a_mistake_in_a_set_takes_no_node_out_of_its_network_but_a_valid_edit_does() {
    let mut gce = networked();
    add_instance(&gce, "n1");
    gce.cluster.create(&Node::new("n1").annotation(STATUS, r#"[{"name":"blue"}]"#));
    add_network(&gce, "default", "L3", &json!({}));
    add_network(&gce, "blue", "L3", &blue(&["b"]));
    gce.flag("--enable-multi-networking").start().wait_gke_reason("networks/blue", "GNPParamsReady");
    gce.set_network_ready("blue", "True");
    let north = json!([{"network": "blue", "ipAddress": "10.1.0.2"}]);
    let joined = json!([{"name": "blue", "cidrs": ["172.17.0.0/26"], "scope": "host-local"}]);
    wait_annotations(&gce, &north, &joined);

    gce.cloud.calls.forget();
    gce.patch_gke("gkenetworkparamsets/blue", &json!({"spec": blue(&["typo"])}));
    gce.wait_gke_reason("gkenetworkparamsets/blue", "SecondaryRangeNotFound");
    lab::eventually("the Node was looked at", || gce.cloud.calls.count("instances.*") > 0);
    gce.cloud.calls.wait_quiet(Duration::from_millis(500));
    wait_annotations(&gce, &north, &joined);

    gce.patch_gke("gkenetworkparamsets/blue", &json!({"spec": blue(&["a"])}));
    wait_annotations(&gce, &json!([]), &json!([]));
}

#[test]
fn a_pod_range_comes_from_the_nodes_labels_or_else_waits_for_the_default_network() {
    let mut gce = networked();
    ["n1", "labelled"].iter().for_each(|name| add_instance(&gce, name));
    gce.cluster.create(&Node::new("n1"));
    let labelled = Node::new("labelled").label("cloud.google.com/gke-np-default-subnet", SUBNETWORK);
    gce.cluster.create(&labelled.label("cloud.google.com/gke-np-default-pod-range", "more"));
    gce.cluster.create(&network("pod-network", "L3"));
    gce.flag("--enable-multi-networking").start();
    assert_eq!(pod_ranges(&wait_network(&gce, "labelled", "False")), ["10.132.0.0/24"]);
    gce.cluster.wait_event_saying("n1", "CIDRNotAvailable", "the Network default");

    let spec = json!({"vpc": "demo-net", "vpcSubnet": SUBNETWORK, "podIPv4Ranges": {"rangeNames": ["pods"]}});
    gce.cluster.create(&param_set("pod-network", &spec));
    assert_eq!(pod_ranges(&wait_network(&gce, "n1", "False")), ["10.128.0.0/24"]);
}

#[test]
fn a_plan_follows_each_change_into_the_next_controller_and_is_empty_once_they_are_made() {
    let mut gce = networked();
    gce.flag("--enable-multi-networking").flag("--enable-multi-subnet-cluster");
    add_instance(&gce, "n1");
    gce.cluster.create(&Node::new("n1"));
    gce.cluster.create(&object("NodeTopology", "default", &json!({})));
    add_network(&gce, "default", "L3", &json!({}));
    add_network(&gce, "red", "Device", &red());
    gce.patch_gke(
        "gkenetworkparamsets/red",
        &json!({"metadata": {"finalizers": ["networking.gke.io/gnp-controller"]}}),
    );
    gce.delete_gke("gkenetworkparamsets/red");
    let plan = Plan::of(&gce.manager, &[]).exits(3);
    assert_eq!(plan.changes_for("GKENetworkParamSet red"), ["update GKENetworkParamSet red", "update Network red"]);
    for words in ["GNPParamsReady", "GNPDeleted", "10.128.0.0/24", NORTH, "status.zones"] {
        assert!(plan.stdout.contains(words), "{words} in {}", plan.stdout);
    }
    assert_eq!(gce.gke_writes(), [""; 0]);

    wait_annotations(gce.start(), &json!([]), &json!([]));
    gce.wait_gke_reason("networks/red", "GNPDeleted");
    gce.wait_gke_reason("networks/default", "GNPParamsReady");
    gce.wait_gke("nodetopologies/default", "it has the zone", |it| it["status"]["zones"] == json!([ZONES[0]]));
    Plan::of(&gce.manager, &[]).assert_safe();

    gce.kill().uninstall_gke();
    assert!(Plan::of(&gce.manager, &[]).exits(1).stdout.contains("GKENetworkParamSets"));
}

#[test]
fn the_topology_follows_the_nodes_zones_and_subnetworks() {
    const TOPOLOGY: &str = "nodetopologies/default";
    let wait_status = |gce: &Gce, subnets: &[&str], zones: &[&str]| {
        let subnets: Value =
            subnets.iter().map(|name| json!({"name": name, "subnetPath": subnet_path(name)})).collect();
        let status = json!({"subnets": subnets, "zones": zones});
        gce.wait_gke(TOPOLOGY, &status.to_string(), |topology| topology["status"] == status);
    };
    let mut gce = networked();
    let pooled = |name, subnet| Node::new(name).label("cloud.google.com/gke-node-pool-subnet", subnet);
    gce.cloud.add_instance(&Instance::new("n1", ZONES[1]).alias("10.128.1.0/24"));
    gce.cloud.add_instance(&Instance::new("n2", ZONES[0]).alias("10.128.2.0/24"));
    gce.cluster.create(&Node::new("n1"));
    gce.cluster.create(&pooled("apart", "theirs").label("components.gke.io/gke-unmanaged-node", "true"));
    gce.flag("--enable-multi-subnet-cluster").start();
    wait_network(&gce, "n1", "False");
    gce.cluster.create(&object("NodeTopology", "default", &json!({})));
    wait_status(&gce, &[SUBNETWORK], &[ZONES[1]]);

    gce.cluster.create(&pooled("n2", "a-pool"));
    wait_status(&gce, &[SUBNETWORK, "a-pool"], &ZONES[..2]);
    gce.patch_gke(&format!("{TOPOLOGY}/status"), &json!({"status": {"zones": ["elsewhere"]}}));
    wait_status(&gce, &[SUBNETWORK, "a-pool"], &ZONES[..2]);
    wait_network(&gce, "n2", "False");
    gce.patch_gke(&format!("{TOPOLOGY}/status"), &json!({"status": {"zones": [ZONES[1], ZONES[0]]}}));
    assert_quiet_restart(&mut gce, "instances.*");
    gce.cluster.delete_node("n2");
    wait_status(&gce, &[SUBNETWORK], &[ZONES[1]]);
}
