//! A Node is deleted only when its instance is certainly gone.

use lab::{
    cloud::{Node, Refusal, has_taint},
    gce::{FAR_ZONE, Instance, PROJECT, ZONES},
    object::name,
};

use super::{gce, wait_calls};

fn unwell(name: &str) -> Node {
    Node::new(name).initialized().ready("Unknown").provider_id(&format!("gce://{PROJECT}/{}/{name}", ZONES[0]))
}

#[test]
fn only_an_unwell_node_without_an_instance_goes() {
    let mut gce = gce();
    gce.cloud.add_instance(&Instance::new("stopped", ZONES[0]).stopped());
    gce.cloud.add_instance(&Instance::new("by-name", ZONES[2]));
    let unplaced = |name| Node::new(name).initialized().ready("False");
    for node in [
        unwell("gone"),
        unplaced("gone-by-name"),
        unplaced("by-name"),
        unplaced("far").label("topology.kubernetes.io/zone", FAR_ZONE),
        unwell("foreign").provider_id("aws:///eu-west-1a/i-1"),
        unwell("ready").ready("True").taint("node.cloudprovider.kubernetes.io/shutdown"),
        unwell("stopped"),
        unwell("unmanaged").label("components.gke.io/gke-unmanaged-node", "true"),
    ] {
        gce.cluster.create(&node);
    }
    gce.start().cluster.wait_node_gone("gone");
    gce.cluster.wait_node_gone("gone-by-name");
    gce.cluster.wait_event("gone", "DeletingNode");
    gce.cluster
        .wait_node("ready", "the taint is off", |node| !has_taint(node, "node.cloudprovider.kubernetes.io/shutdown"));
    wait_calls(&gce, "instances.list", 2);
    let left = gce.cluster.list("/api/v1/nodes");
    assert_eq!(
        left.iter().map(name).collect::<Vec<_>>(),
        ["by-name", "far", "foreign", "ready", "stopped", "unmanaged"]
    );

    gce.cluster.set_ready("ready", "False");
    gce.cluster.wait_node_gone("ready");
}

#[test]
fn no_failure_of_the_cloud_passes_for_a_missing_instance() {
    let mut gce = gce();
    gce.cluster.create(&unwell("n1"));
    let lost_project = Refusal::new(404, "notFound", format!("The resource 'projects/{PROJECT}' was not found"));
    let gets = || gce.cloud.calls.on("instances.get").times(2);
    let faults = [
        gce.cloud.calls.on("token.metadata").times(2).fail(404, "notFound"),
        gets().fail(403, "forbidden"),
        gets().refuse(lost_project),
        gets().replace_reply("{}"),
        gce.cloud.calls.on("instances.get").always().fail(503, "backendError"),
    ];
    gce.flag("--controllers=cloud-node-lifecycle").start();
    faults[4].wait_hits(5);
    assert!(gce.cluster.node("n1").is_some());
    gce.cloud.calls.clear_faults();
    gce.cluster.wait_node_gone("n1");
}

#[test]
fn an_instance_that_a_listing_leaves_out_is_asked_for_by_name() {
    let mut gce = gce();
    for name in ["n1", "n2", "n3", "n4"] {
        gce.cloud.add_instance(&Instance::new(name, ZONES[0]));
        gce.cluster.create(&unwell(name));
    }
    gce.cloud.delete("instances", "n4");
    gce.cloud.calls.on("instances.list").always().replace_reply("{}");
    gce.start().cluster.wait_node_gone("n4");
    wait_calls(&gce, "instances.list", 2);
    assert_eq!(gce.cluster.list("/api/v1/nodes").len(), 3);
}

#[test]
fn a_node_that_recovers_while_the_cloud_answers_stays() {
    let mut gce = gce();
    gce.cluster.create(&unwell("n1"));
    let held = gce.cloud.calls.on("instances.get").hold_reply();
    gce.flag("--controllers=cloud-node-lifecycle").start();
    held.wait_hit();
    gce.cluster.set_ready("n1", "True");
    gce.cluster.create(&unwell("later"));
    held.clear();
    gce.cluster.wait_node_gone("later");
    assert!(gce.cluster.node("n1").is_some());
}
