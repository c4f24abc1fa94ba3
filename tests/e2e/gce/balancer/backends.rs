//! Load balancers follow the Nodes.

use std::time::Duration;

use lab::{
    cloud::Node,
    gce::{Instance, ZONES},
};

use super::*;

const LEAVING: &str = "ToBeDeletedByClusterAutoscaler";
const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

#[track_caller]
fn wait_backends(gce: &Gce, pool: &Balancer, expected: &[String]) {
    gce.cloud.wait_members("targetPools", &pool.name, expected);
    gce.cloud.wait_members("instanceGroups", GROUP, expected);
}

#[test]
fn a_node_leaves_when_it_is_tainted_or_excluded_and_returns_by_itself() {
    let gce = started();
    let (shop, db) = (add(&gce, &Service::new("shop")), add(&gce, &internal("db")));
    let wait_zones =
        |zones| gce.cloud.wait("backendServices", &db.name, "its zones", |it| items(&it["backends"]).len() == zones);
    let last = Gce::node_name(2);
    gce.cluster.set_ready(&Gce::node_name(0), "False");

    gce.cluster.taint(&last, LEAVING);
    wait_backends(&gce, &shop, &nodes(2));
    wait_zones(2);
    gce.cluster.wait_event("shop", "UpdatedLoadBalancer");
    gce.cluster.untaint(&last, LEAVING);
    wait_backends(&gce, &shop, &nodes(3));
    wait_zones(3);

    for (value, count) in [("", 2), ("false", 3)] {
        gce.cluster.patch_node(&last, &json!({ "metadata": { "labels": { EXCLUDED: value } } }));
        wait_backends(&gce, &shop, &nodes(count));
    }
}

#[test]
fn a_node_is_a_member_once_whatever_its_name_and_labels() {
    let mut gce = started();
    gce.cloud.add_instance(&Instance::new(&Gce::node_name(3), ZONES[0]));
    let long_name = format!("{}.c.demo-project.internal", Gce::node_name(3));
    gce.cluster.create(&Node::new(&long_name));
    gce.cluster.wait_initialized(&long_name);
    let shop = add(&gce, &Service::new("shop"));
    add(&gce, &internal("db"));
    wait_backends(&gce, &shop, &nodes(4));

    let unlabelled = json!({ "topology.kubernetes.io/zone": null, "failure-domain.beta.kubernetes.io/zone": null });
    gce.restart().cluster.patch_node(&Gce::node_name(1), &json!({ "metadata": { "labels": unlabelled } }));
    gce.add_initialized_node(&Gce::node_name(4), ZONES[1]);
    wait_backends(&gce, &shop, &nodes(5));
    assert_eq!(gce.cloud.calls.writes().len(), 2, "{:?}", gce.cloud.calls.writes());
}

#[test]
fn a_failed_lookup_empties_nothing() {
    let mut gce = started();
    let shop = add(&gce, &Service::new("shop"));
    add(&gce, &internal("db"));
    for (status, code, words) in [(403, "forbidden", "read instance"), (404, "notFound", "no Node has an instance")] {
        gce.kill().cloud.calls.clear_faults();
        gce.cloud.calls.on("instances.*").always().fail(status, code);
        gce.cloud.calls.forget();
        gce.start();
        for service in ["shop", "db"] {
            gce.cluster.wait_event_saying(service, "UpdateLoadBalancerFailed", words);
        }
        assert_no_writes(&gce);
    }
    wait_backends(&gce, &shop, &nodes(3));
}

#[test]
fn a_service_waits_for_its_first_node_and_a_node_for_its_instance() {
    let mut gce = gce();
    gce.start().add_service(&Service::new("shop"));
    gce.cluster.wait_event("shop", "UnAvailableLoadBalancer");
    assert_no_writes(&gce);
    gce.cluster.create(&Node::new("demo-node-ghost").initialized());
    gce.cloud.calls.on("instances.get").target("192-168-1-5").always().fail(400, "invalid");
    gce.cluster.create(&Node::new("192-168-1-5").initialized().provider_id("kind://elsewhere"));
    gce.add_nodes(1);
    assert_eq!(gce.cloud.members("targetPools", &gce.wait_balancer("shop").name), nodes(1));

    gce.cloud.add_instance(&Instance::new("demo-node-ghost", ZONES[0]));
    gce.cloud.wait_members("targetPools", &gce.wait_balancer("shop").name, &["demo-node-000", "demo-node-ghost"]);
}

#[test]
fn an_instance_that_is_replaced_or_deleted_behind_our_back_is_no_failure() {
    let gce = started();
    let shop = add(&gce, &Service::new("shop"));
    add(&gce, &internal("db"));
    let last = Gce::node_name(2);
    gce.cloud.delete("instances", &last);
    gce.cluster.delete_node(&last);
    gce.add_initialized_node(&last, ZONES[2]);
    wait_backends(&gce, &shop, &nodes(3));

    gce.cloud.delete("instances", &last);
    gce.cluster.delete_node(&last);
    wait_backends(&gce, &shop, &nodes(2));
    gce.cloud.calls.wait_quiet(Duration::from_millis(500));
    assert_eq!(["shop", "db"].map(|service| gce.cluster.event_count(service, "UpdateLoadBalancerFailed")), [0, 0]);
}

#[test]
fn changes_during_a_write_are_gathered_into_one_and_the_newest_set_wins() {
    let gce = started();
    let shop = add(&gce, &Service::new("shop"));
    let hold = gce.cloud.calls.on("targetPools.addInstance").hold();
    gce.add_initialized_node("demo-node-brief", ZONES[0]);
    hold.wait_hit();
    gce.cluster.delete_node("demo-node-brief");
    (3..13).for_each(|index| _ = gce.add_initialized_node(&Gce::node_name(index), ZONES[index % 3]));
    // Its group shows that the process has seen all of them.
    add(&gce, &internal("db"));
    gce.cloud.wait_members("instanceGroups", GROUP, &nodes(13));

    hold.clear();
    gce.cloud.wait_members("targetPools", &shop.name, &nodes(13));
    assert_eq!(
        ["addInstance", "removeInstance"].map(|verb| gce.cloud.calls.count(&format!("targetPools.{verb}"))),
        [2, 1]
    );
}

#[test]
fn a_restart_lists_each_kind_once_and_a_new_node_costs_one_write_for_each_pool() {
    let mut gce = started();
    let services: Vec<_> = (0..12).map(|index| format!("s{index}")).collect();
    for (index, name) in services.iter().enumerate() {
        let service = if index % 3 == 0 { internal(name) } else { Service::new(name) };
        let service = if index % 2 == 0 { service.local() } else { service };
        gce.add_service(&service);
    }
    let wait_syncs = |gce: &Gce, count| {
        for service in &services {
            lab::eventually("it is synced", || gce.cluster.event_count(service, "EnsuredLoadBalancer") >= count);
        }
    };
    wait_syncs(&gce, 1);
    wait_syncs(gce.restart(), 2);
    assert_no_writes(&gce);
    assert_eq!(gce.cluster.object_writes(), [""; 0]);
    let calls = &gce.cloud.calls;
    for kind in ["forwardingRules", "targetPools", "addresses"] {
        assert_eq!((calls.count(&format!("{kind}.list")), calls.count(&format!("{kind}.get"))), (1, 0), "{kind}");
    }
    assert_eq!(calls.count("firewalls.get"), 2);

    calls.forget();
    gce.add_initialized_node(&Gce::node_name(3), ZONES[0]);
    for service in &services {
        gce.cluster.wait_event(service, "UpdatedLoadBalancer");
    }
    assert_eq!((gce.cloud.sizes("targetPools"), gce.cloud.members("instanceGroups", GROUP)), (vec![4; 8], nodes(4)));
    assert_eq!(calls.writes().len(), 8 + 1);
    // How often operations are polled depends on their timing.
    let reads = calls.count("*.get") + calls.count("*.list") + calls.count("*.listInstances");
    assert_eq!(reads - calls.count("operations.list"), 2, "{:?}", calls.counts());
}
