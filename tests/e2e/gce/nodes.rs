//! Initialising Nodes, and keeping their addresses and labels.

use lab::{
    cloud::{Node, UNINITIALIZED, has_taint},
    gce::{Gce, Instance, PROJECT, REGION, ZONES},
    object::{items, text},
};
use serde_json::{Value, json};

use super::{gce, wait_calls};

const PROVIDED_IP: &str = "alpha.kubernetes.io/provided-node-ip";

fn addresses(node: &Value) -> Vec<String> {
    let line = |address: &Value| format!("{} {}", text(&address["type"]), text(&address["address"]));
    items(&node["status"]["addresses"]).iter().map(line).collect()
}

fn instance(name: &str, last: u8) -> Instance {
    let access = json!([{"name": "external-nat", "natIP": format!("34.0.0.{last}")}]);
    Instance::new(name, ZONES[1]).interface(&json!({"networkIP": format!("10.0.1.{last}"), "accessConfigs": access}))
}

#[test]
fn a_new_node_gets_its_id_labels_and_addresses_and_a_restart_writes_nothing() {
    let mut gce = gce();
    gce.cloud.add_instance(&instance("n1", 1).ipv6("fd20:0:0:1:0:0:0:0"));
    gce.cluster.create(&Node::new("n1.c.demo.internal").taint("example.com/own"));
    gce.start();

    let node = gce.cluster.wait_initialized("n1.c.demo.internal");
    assert_eq!(node["spec"]["providerID"], format!("gce://{PROJECT}/{}/n1", ZONES[1]));
    assert!(has_taint(&node, "example.com/own"));
    for (key, value) in [
        ("topology.kubernetes.io/zone", ZONES[1]),
        ("failure-domain.beta.kubernetes.io/zone", ZONES[1]),
        ("topology.kubernetes.io/region", REGION),
        ("failure-domain.beta.kubernetes.io/region", REGION),
        ("node.kubernetes.io/instance-type", "e2-standard-4"),
        ("beta.kubernetes.io/instance-type", "e2-standard-4"),
    ] {
        assert_eq!(node["metadata"]["labels"][key], value, "{key}");
    }
    let wanted =
        ["InternalIP 10.0.1.1", "InternalIP fd20:0:0:1:0:0:0:0", "ExternalIP 34.0.0.1", "Hostname n1.c.demo.internal"];
    assert_eq!(addresses(&node), wanted);
    gce.cluster.wait_event("n1.c.demo.internal", "Synced");

    gce.flag("--node-status-update-frequency=200ms").restart();
    wait_calls(&gce, "instances.get", 3);
    assert_eq!(gce.cluster.object_writes(), [""; 0]);
}

#[test]
fn addresses_follow_the_instance_and_stable_labels_follow_beta_ones() {
    let mut gce = gce();
    gce.cloud.add_instance(&instance("n1", 1));
    gce.cluster.create(&Node::new("n1"));
    gce.flag("--node-status-update-frequency=300ms").start().cluster.wait_initialized("n1");

    let stopped = json!({"name": "nic0", "networkIP": "10.0.1.2", "accessConfigs": [{"name": "external-nat"}]});
    gce.cloud.edit("instances", "n1", &json!({"status": "TERMINATED", "networkInterfaces": [stopped]}));
    gce.cluster.wait_node("n1", "it has only the new address", |node| {
        addresses(node) == ["InternalIP 10.0.1.2", "Hostname n1"]
    });

    gce.cluster.patch_node("n1", &json!({"metadata": {"labels": {"beta.kubernetes.io/instance-type": "big"}}}));
    gce.cluster.wait_node("n1", "the label is copied", |node| {
        node["metadata"]["labels"]["node.kubernetes.io/instance-type"] == "big"
    });
}

#[test]
fn the_kubelets_address_is_kept_and_a_wrong_one_blocks_only_its_node() {
    let mut gce = gce();
    for (name, last, provided) in [("right", 1, "10.0.1.1"), ("wrong", 2, "10.0.9.9")] {
        gce.cloud.add_instance(&instance(name, last).ipv6(&format!("fd20:{last}::")));
        gce.cluster.create(&Node::new(name).annotation(PROVIDED_IP, provided));
    }
    gce.start();
    let node = gce.cluster.wait_initialized("right");
    assert_eq!(addresses(&node), ["InternalIP 10.0.1.1", "ExternalIP 34.0.0.1", "Hostname right"]);
    gce.cluster.wait_event_saying("wrong", "InitializationFailed", PROVIDED_IP);
    assert!(has_taint(&gce.cluster.node("wrong").unwrap(), UNINITIALIZED));
}

#[test]
fn the_taint_stays_until_the_instance_can_be_read() {
    let mut gce = gce();
    gce.cluster.create(&Node::new("n1"));
    gce.start().cluster.wait_event_saying("n1", "InitializationFailed", "no instance");
    let refusal = gce.cloud.calls.on("instances.*").always().fail(403, "forbidden");
    gce.cloud.add_instance(&instance("n1", 1));
    gce.cluster.wait_event_saying("n1", "InitializationFailed", "403");
    assert!(has_taint(&gce.cluster.node("n1").unwrap(), UNINITIALIZED));
    refusal.clear();
    gce.cluster.wait_initialized("n1");
}

#[test]
fn many_nodes_take_a_few_listings_and_unmanaged_ones_are_left_alone() {
    let mut gce = gce();
    gce.cloud.add_instance(&instance("apart", 1));
    gce.cluster.create(&Node::new("apart").label("components.gke.io/gke-unmanaged-node", "true"));
    (0..60).for_each(|index| drop(gce.add_node(&Gce::node_name(index), ZONES[index % 3])));
    gce.cloud.calls.set_page_limit(15);
    gce.start();
    (0..60).for_each(|index| drop(gce.cluster.wait_initialized(&Gce::node_name(index))));
    assert!(gce.cloud.calls.count("instances.*") <= 12, "{:?}", gce.cloud.calls.counts());
    assert!(has_taint(&gce.cluster.node("apart").unwrap(), UNINITIALIZED));
}

#[test]
fn a_single_zone_cluster_looks_by_name_only_in_its_zone() {
    let mut gce = gce();
    gce.add_node("here", ZONES[0]);
    gce.add_node("there", ZONES[1]);
    gce.without_conf("multizone").start().cluster.wait_initialized("here");
    gce.cluster.wait_event("there", "InitializationFailed");
    gce.cluster.patch_node("there", &json!({"spec": {"providerID": format!("gce://{PROJECT}/{}/there", ZONES[1])}}));
    gce.cluster.wait_initialized("there");
}

#[test]
fn the_provider_ids_project_counts_only_with_multi_project() {
    let mut gce = gce();
    gce.cloud.add_instance(&instance("abroad", 1).project("other"));
    gce.cloud.add_instance(&instance("home", 2));
    for name in ["abroad", "home"] {
        gce.cluster.create(&Node::new(name).ready("False").provider_id(&format!("gce://other/{}/{name}", ZONES[1])));
    }
    gce.start().cluster.wait_initialized("home");
    gce.cluster.wait_event_saying("abroad", "InitializationFailed", "--enable-multi-project");
    gce.manager.wait_log("leaving the Node");

    gce.flag("--enable-multi-project").restart().cluster.wait_initialized("abroad");
    gce.cluster.wait_node_gone("home");
}
