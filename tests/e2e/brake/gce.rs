use std::ops::Range;

use lab::{
    cloud::{Node, Service},
    consistently, eventually,
    gce::{
        Gce, Instance, PROJECT, ZONES,
        tenants::{LABEL, Tenants},
    },
    object::items,
};
use serde_json::json;

use super::{A_WHILE, Brake, release};

const GROUP: &str = "k8s-ig--0123456789abcdef";

fn brake(kind: &str) -> Brake {
    Brake::new("kube-system", &format!("cloud-controller-manager-brake-{kind}"))
}

fn names(numbers: Range<usize>) -> impl Iterator<Item = String> {
    numbers.map(Gce::node_name)
}

fn node_count(gce: &Gce) -> usize {
    gce.cluster.list("/api/v1/nodes").len()
}

/// An initialised Node in the first zone. It has no instance unless the test adds one.
fn node(name: &str, ready: &str) -> Node {
    Node::new(name).initialized().ready(ready).provider_id(&format!("gce://{PROJECT}/{}/{name}", ZONES[0]))
}

#[test]
fn with_a_wrong_project_not_even_the_first_unwell_node_goes_and_the_hold_ends_with_the_mistake() {
    let (mut gce, brake) = (Gce::new(crate::BINARY), brake("nodes"));
    names(0..8).for_each(|name| drop(gce.cluster.create(&node(&name, "True"))));
    gce.cluster.set_ready(&Gce::node_name(0), "Unknown");
    gce.flag("--dry-run").start().manager.wait_log("delete Node demo-node-000: the deletion brake would hold this");
    assert_eq!(gce.cluster.get(&brake.path()), None);

    gce.manager.without("--dry-run");
    gce.flag("--authorization-always-allow-paths=/metrics").restart();
    let command = brake.wait_held(&gce.cluster, 8);
    gce.manager.wait_log(&command);
    let metrics = gce.probe().wait("/metrics").body;
    assert!(metrics.contains(r#"deckhand_brake_held_deletes{kind="nodes"} 8"#), "{metrics}");
    assert!(metrics.contains(r#"deckhand_brake_trips_total{kind="nodes"} 1"#), "{metrics}");
    gce.cluster.delete(&brake.path());
    assert_eq!((brake.wait_held(&gce.cluster, 8), node_count(&gce)), (command, 8));

    names(0..8).for_each(|name| drop(gce.cloud.add_instance(&Instance::new(&name, ZONES[0]))));
    brake.wait_free(&gce.restart().cluster);
    gce.cloud.delete("instances", &Gce::node_name(0));
    gce.cluster.wait_node_gone(&Gce::node_name(0));
}

#[test]
fn held_nodes_outlast_a_restart_and_a_release_covers_only_them() {
    let (mut gce, brake) = (Gce::new(crate::BINARY), brake("nodes"));
    names(0..6).for_each(|name| drop(gce.cluster.create(&node(&name, "Unknown"))));
    let first = brake.wait_held(&gce.start().cluster, 6);
    gce.add_node("newcomer", ZONES[0]);
    gce.cluster.wait_initialized("newcomer");
    // Too few are left to trip it again, so only the stored hold keeps them.
    gce.kill();
    names(0..3).for_each(|name| gce.cluster.delete_node(&name));
    assert_eq!(brake.wait_held(&gce.start().cluster, 3), first);
    consistently(A_WHILE, "they stay", || node_count(&gce) == 4);

    gce.kill();
    names(10..16).for_each(|name| drop(gce.cluster.create(&node(&name, "Unknown"))));
    brake.wait_held(&gce.start().cluster, 9);
    gce.cluster.patch(&brake.path(), &json!({"metadata": {"annotations": {"deckhand.io/release": "99"}}}));
    gce.cluster.wait_event("cloud-controller-manager-brake-nodes", "InvalidRelease");
    release(&gce.cluster, &first);
    names(3..6).for_each(|name| gce.cluster.wait_node_gone(&name));
    brake.wait_held(&gce.cluster, 6);
    assert_eq!(node_count(&gce), 7);

    gce.flag("--deletion-brake=false").restart();
    eventually("only the newcomer is left", || node_count(&gce) == 1);
    brake.wait_free(&gce.cluster);
}

#[test]
fn a_hold_on_healthy_nodes_outlasts_their_flapping_and_a_start_during_an_outage() {
    let (mut gce, brake) = (Gce::new(crate::BINARY), brake("nodes"));
    names(0..8).for_each(|name| drop(gce.cluster.create(&node(&name, "True"))));
    gce.start();
    eventually("they are looked up while healthy", || gce.cloud.calls.count("instances.*") > 0);
    gce.cloud.calls.wait_quiet(A_WHILE);
    names(0..8).for_each(|name| gce.cluster.set_ready(&name, "Unknown"));
    brake.wait_held(&gce.cluster, 8);
    gce.cloud.calls.forget();
    eventually("they are looked up while unwell", || gce.cloud.calls.count("instances.*") > 8);
    names(0..8).for_each(|name| gce.cluster.set_ready(&name, "True"));
    let is_whole = |gce: &Gce| brake.note(&gce.cluster).is_some_and(|note| note.contains("deletion of 8 "));
    consistently(A_WHILE, "all stay held", || is_whole(&gce));

    gce.kill().cloud.calls.on("instances.*").always().fail(403, "forbidden");
    gce.start();
    consistently(2 * A_WHILE, "all stay held", || is_whole(&gce));
}

#[test]
fn backends_whose_nodes_come_back_during_a_pass_stay() {
    let mut gce = Gce::new(crate::BINARY);
    let all = gce.add_nodes(8);
    let shop = gce.start().add_balancer(&Service::new("shop"));
    gce.kill();
    let nodes: Vec<_> =
        all[1..].iter().map(|name| gce.cluster.get(&format!("/api/v1/nodes/{name}")).unwrap()).collect();
    all[1..].iter().for_each(|name| gce.cluster.delete_node(name));
    gce.cloud.calls.forget();
    let reading = gce.cloud.calls.on("targetPools.*").always().hold();
    gce.start();
    reading.wait_hit();
    for mut node in nodes {
        node["metadata"]["resourceVersion"].take();
        gce.cluster.create(&node);
    }
    // Time for the watch to bring them.
    std::thread::sleep(A_WHILE);
    reading.clear();
    consistently(A_WHILE, "none is removed", || gce.cloud.calls.count("targetPools.removeInstance") == 0);
    assert_eq!(gce.cloud.members("targetPools", &shop.name), all);
}

#[test]
fn groups_that_another_controller_keeps_are_held_too() {
    let (mut gce, sizes) = serving();
    gce.kill().conf("alpha-features", "SkipIGsManagement");
    names(0..12).filter(|name| *name != Gce::node_name(0)).for_each(|name| gce.cluster.delete_node(&name));
    let command = brake("backends").wait_held(&gce.start().cluster, 11);
    consistently(A_WHILE, "every zone's group stays", || sizes(&gce)[3] == 3);
    release(&gce.cluster, &command);
    eventually("the zones without Nodes go", || sizes(&gce)[3] == 1);
}

#[test]
fn replacing_every_instance_in_turn_trips_nothing() {
    let mut gce = Gce::new(crate::BINARY);
    let old = gce.add_nodes(6);
    gce.start();
    for (old, new) in old.iter().zip(names(10..16)) {
        gce.cloud.delete("instances", old);
        gce.cluster.set_ready(old, "Unknown");
        gce.cluster.wait_node_gone(old);
        gce.add_node(&new, ZONES[0]);
        gce.cluster.wait_initialized(&new);
    }
    assert_eq!(gce.cluster.get(&brake("nodes").path()), None);
}

fn damage_lease(gce: &Gce, kind: &str) {
    let (name, annotations) =
        (format!("cloud-controller-manager-brake-{kind}"), json!({"deckhand.io/brake-state": "?"}));
    let metadata = json!({"namespace": "kube-system", "name": name, "annotations": annotations});
    gce.cluster.create(&json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}));
}

#[test]
fn a_zone_without_nodes_counts_although_the_lease_was_read_late() {
    let (mut gce, brake) = (Gce::new(crate::BINARY), brake("backends"));
    gce.add_nodes(12);
    gce.start().add_balancer(&Service::new("db").annotation("networking.gke.io/load-balancer-type", "Internal"));
    damage_lease(gce.kill(), "backends");
    let kept = [0, 1, 3, 4].map(Gce::node_name);
    names(0..12).filter(|name| !kept.contains(name)).for_each(|name| gce.cluster.delete_node(&name));
    gce.cloud.calls.forget();
    gce.start();
    eventually("all groups are read", || gce.cloud.calls.count("instanceGroups.listInstances") >= 3);
    gce.cloud.calls.wait_quiet(A_WHILE);
    gce.cluster.delete(&brake.path());
    brake.wait_held(&gce.cluster, 8);
    assert_eq!(gce.cloud.members("instanceGroups", GROUP).len(), 12);
}

#[test]
fn while_the_lease_is_damaged_only_what_was_asked_for_goes() {
    let (mut gce, brake) = (Gce::new(crate::BINARY), brake("nodes"));
    damage_lease(&gce, "nodes");
    gce.cluster.create(&node("absent", "Unknown"));
    gce.cluster.create(&node("asked", "Unknown").taint("ToBeDeletedByClusterAutoscaler"));
    gce.start().cluster.wait_node_gone("asked");
    gce.manager.wait_log("is damaged");
    consistently(A_WHILE, "the other stays", || node_count(&gce) == 1);
    gce.cluster.delete(&brake.path());
    gce.cluster.wait_node_gone("absent");
}

#[test]
fn without_the_right_to_leases_it_holds_in_memory_and_then_stops_asking() {
    let mut gce = Gce::new(crate::BINARY);
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/deckhand-gce";
    let mut rules = items(&gce.cluster.get(role).unwrap()["rules"]).to_vec();
    rules.retain(|rule| rule["resources"] != json!(["leases"]));
    gce.cluster.patch(role, &json!({ "rules": rules }));
    names(0..6).for_each(|name| drop(gce.cluster.create(&node(&name, "Unknown"))));
    gce.start().cluster.wait_event_saying("cloud-controller-manager-brake-nodes", "DeletionsHeld", "out of reach");
    assert_eq!(node_count(&gce), 6);

    names(0..6).for_each(|name| gce.cluster.delete_node(&name));
    gce.manager.wait_log("holds nothing any more");
    gce.cluster.forget_requests();
    consistently(A_WHILE, "it is quiet", || gce.cluster.requests().iter().all(|it| it.resource != "leases"));
}

#[test]
fn nodes_that_a_restored_etcd_brings_back_do_not_stand_in_for_live_backends() {
    let mut gce = Gce::new(crate::BINARY);
    let all = gce.add_nodes(8);
    let shop = gce.start().add_balancer(&Service::new("shop"));
    gce.kill();
    all[1..].iter().for_each(|name| gce.cluster.delete_node(name));
    names(10..18).for_each(|name| drop(gce.cluster.create(&node(&name, "True"))));
    brake("backends").wait_held(&gce.start().cluster, 7);
    assert_eq!(gce.cloud.members("targetPools", &shop.name), all);
}

/// Routes, the target pool's instances, the groups' instances, and the backend service's groups.
type Sizes = [usize; 4];

/// Twelve routed Nodes in three zones, behind an external and an internal load balancer.
fn serving() -> (Gce, impl Fn(&Gce) -> Sizes) {
    let mut gce = Gce::new(crate::BINARY);
    gce.add_nodes(12);
    let shop = gce.with_routes().start().add_balancer(&Service::new("shop"));
    let db = gce.add_balancer(&Service::new("db").annotation("networking.gke.io/load-balancer-type", "Internal"));
    let sizes = move |gce: &Gce| {
        let groups = items(&gce.cloud.find("backendServices", &db.name)["backends"]).len();
        let [pool, grouped] = [("targetPools", &*shop.name), ("instanceGroups", GROUP)]
            .map(|(collection, name)| gce.cloud.members(collection, name).len());
        [gce.cloud.list("routes").len(), pool, grouped, groups]
    };
    eventually("all is in place", || sizes(&gce) == [12, 12, 12, 3]);
    (gce, sizes)
}

#[test]
fn routes_and_backends_of_absent_nodes_stay_until_they_are_released() {
    let (mut gce, sizes) = serving();
    let (routes, backends) = (brake("routes"), brake("backends"));
    gce.kill();
    // The last zone loses all of its Nodes, and the others two each.
    let kept = [0, 1, 3, 4].map(Gce::node_name);
    names(0..12).filter(|name| !kept.contains(name)).for_each(|name| gce.cluster.delete_node(&name));
    gce.start();
    routes.wait_held(&gce.cluster, 8);
    backends.wait_held(&gce.cluster, 8);

    // With more Nodes present the share is too small to trip it again.
    gce.kill();
    for (number, name) in names(20..26).enumerate() {
        gce.cloud.add_instance(&Instance::new(&name, ZONES[0]));
        gce.cluster.create(&node(&name, "True").pod_cidrs(&[&format!("10.65.{number}.0/24")]));
    }
    gce.start();
    eventually("new Nodes are served", || sizes(&gce) == [18, 18, 18, 3]);
    gce.cluster.delete_node(&kept[0]);
    eventually("a deleted Node leaves", || sizes(&gce) == [17, 17, 17, 3]);
    consistently(A_WHILE, "the absent ones stay", || sizes(&gce) == [17, 17, 17, 3]);

    release(&gce.cluster, &routes.wait_held(&gce.cluster, 8));
    eventually("only the routes go", || sizes(&gce) == [9, 17, 17, 3]);
    release(&gce.cluster, &backends.wait_held(&gce.cluster, 8));
    // The last zone's group leaves the load balancer with its four instances still in it.
    eventually("the backends go", || sizes(&gce) == [9, 9, 13, 2]);
}

#[test]
fn a_scale_down_that_was_asked_for_trips_nothing() {
    let (gce, sizes) = serving();
    names(7..11).for_each(|name| gce.cluster.delete_node(&name));
    for name in names(0..7) {
        gce.cluster.taint(&name, "ToBeDeletedByClusterAutoscaler");
        gce.cloud.delete("instances", &name);
        gce.cluster.set_ready(&name, "Unknown");
    }
    eventually("one Node is left", || node_count(&gce) == 1 && sizes(&gce) == [1, 1, 1, 1]);
    assert_eq!(["nodes", "routes", "backends"].map(|kind| gce.cluster.get(&brake(kind).path())), [None, None, None]);
}

#[test]
fn a_tenant_that_loses_every_instance_is_held_and_the_others_are_not() {
    let (mut lab, brake) =
        (Tenants::new(crate::BINARY), Brake::new("kube-system", "cloud-controller-manager-red-brake-nodes"));
    let lost = |tenant: &str, name: &str| {
        let id = format!("gce://{tenant}-project/{}/{name}", ZONES[0]);
        node(name, "Unknown").provider_id(&id).label(LABEL, tenant)
    };
    ["red", "blue"].into_iter().for_each(|tenant| lab.add(tenant));
    names(0..6).for_each(|name| drop(lab.cluster.create(&lost("red", &name))));
    // Of the whole cluster, red's Nodes are less than half.
    names(10..18).for_each(|name| lab.join("blue", &name));
    let command = brake.wait_held(&lab.start().cluster, 6);
    lab.cluster.create(&lost("blue", "single"));
    lab.cluster.wait_node_gone("single");
    assert_eq!(node_count(&lab), 14);
    release(&lab.cluster, &command);
    eventually("red's Nodes go", || node_count(&lab) == 8);
}
