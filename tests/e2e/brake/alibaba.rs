use lab::{
    Kubeconfig, Relay,
    alibaba::{Alibaba, nlb_service},
    cloud::Service,
    consistently, eventually,
};
use serde_json::json;

use super::{A_WHILE, Brake, release};

fn brake(kind: &str) -> Brake {
    Brake::new("kube-system", &format!("ccm-brake-{kind}"))
}

/// Routes, the CLB's backends and the NLB's.
fn sizes(lab: &Alibaba) -> [usize; 3] {
    let routes = lab.cloud.state()["routes"]["vtb-a"].as_object().map_or(0, serde_json::Map::len);
    let [clb, nlb] = ["k8s/30080/web/default/c0ffee", "k8s.30081.TCP.api.default.c0ffee"]
        .map(|group| lab.cloud.account().backends(group).len());
    [routes, clb, nlb]
}

/// Ten routed Nodes behind a CLB and an NLB, and a relay in front of the API server.
fn serving() -> (Alibaba, Relay) {
    let mut lab = Alibaba::new(crate::BINARY);
    let relay = Relay::start(lab.cluster.port()).unwrap();
    lab.manager.log_in(&Kubeconfig { server: relay.url(), ..lab.cluster.grant("alibaba").unwrap() });
    lab.add_nodes(10);
    let on = |node_port: u16| json!({"ports": [{"port": 80, "nodePort": node_port}]});
    lab.with_routes().start().add_balancer(&Service::new("web").spec(&on(30080)));
    lab.add_balancer(&nlb_service("api").spec(&on(30081)));
    eventually("all is in place", || sizes(&lab) == [10; 3]);
    (lab, relay)
}

#[test]
fn nodes_that_vanish_across_a_new_listing_keep_their_routes_and_backends_until_they_are_released() {
    let ((mut lab, relay), routes, backends) = (serving(), brake("routes"), brake("backends"));
    relay.refuse();
    lab.manager.wait_log("cannot watch; retrying collection=/api/v1/nodes");
    (1..=8).for_each(|number| lab.cluster.delete_node(&format!("node-{number}")));
    relay.recover();
    routes.wait_held(&lab.cluster, 8);
    backends.wait_held(&lab.cluster, 8);
    assert!(lab.metrics().contains(r#"deckhand_brake_held_deletes{kind="backends"} 8"#));

    (1..=5).for_each(|number| drop(lab.cluster.create(&Alibaba::initialized_node(number))));
    lab.add_node(11);
    let (for_routes, for_backends) = (routes.wait_held(&lab.cluster, 3), backends.wait_held(&lab.cluster, 3));
    eventually("the new Node is served", || sizes(&lab) == [11; 3]);
    release(&lab.cluster, &for_routes);
    eventually("only the routes go", || sizes(&lab) == [8, 11, 11]);

    lab.restart();
    consistently(A_WHILE, "the backends stay", || sizes(&lab) == [8, 11, 11]);
    release(&lab.cluster, &for_backends);
    eventually("the backends go", || sizes(&lab) == [8; 3]);
}

#[test]
fn a_hold_on_routes_outlasts_a_restart_and_keeps_their_ranges_from_new_nodes() {
    let ((mut lab, relay), routes) = (serving(), brake("routes"));
    relay.refuse();
    lab.manager.wait_log("cannot watch; retrying collection=/api/v1/nodes");
    (1..=8).for_each(|number| lab.cluster.delete_node(&format!("node-{number}")));
    relay.recover();
    let command = routes.wait_held(&lab.cluster, 8);
    let leads_to =
        |lab: &Alibaba, number| lab.cloud.state()["routes"].to_string().contains(&Alibaba::instance(number).id);
    lab.restart().add_node_as(21, &Alibaba::node(1).provider_id(&Alibaba::instance(21).provider_id()));
    consistently(A_WHILE, "the old route stays", || leads_to(&lab, 1));
    assert_eq!(routes.wait_held(&lab.cluster, 8), command);
    release(&lab.cluster, &command);
    eventually("the new Node gets the range", || leads_to(&lab, 21) && sizes(&lab)[0] == 10);
}

#[test]
fn a_smaller_cluster_with_the_same_ranges_takes_no_routes_and_the_doctor_says_why() {
    let (mut lab, _relay) = serving();
    (11..=20).for_each(|number| drop(lab.add_node(number)));
    eventually("all is in place", || sizes(&lab) == [20; 3]);
    lab.kill();
    (1..=20).for_each(|number| lab.cluster.delete_node(&format!("node-{number}")));
    for (range, instance) in (1..=7).zip(31..) {
        lab.add_node_as(instance, &Alibaba::node(range).provider_id(&Alibaba::instance(instance).provider_id()));
    }
    let before = lab.cloud.state()["routes"].take();
    brake("routes").wait_held(&lab.start().cluster, 7);
    assert_eq!(lab.cloud.state()["routes"], before);
    let checks = String::from_utf8(lab.manager.run_under(&["doctor"]).stdout).unwrap();
    assert!(checks.contains("ccm-brake-routes holds deletes"), "{checks}");
}

#[test]
fn a_scale_down_and_a_spot_reclaim_trip_nothing_but_losing_most_instances_does() {
    let (lab, _relay) = serving();
    (11..=20).for_each(|number| drop(lab.add_node(number)));
    eventually("all is in place", || sizes(&lab) == [20; 3]);
    // One that is initialised after a delete would make up for it.
    (1..=20).for_each(|number| drop(lab.cluster.wait_initialized(&format!("node-{number}"))));
    let reclaim = |number| {
        lab.cloud.account().remove_instance(&Alibaba::instance(number).id);
        lab.cluster.set_ready(&format!("node-{number}"), "Unknown");
    };
    (1..=6).for_each(reclaim);
    (1..=6).for_each(|number| lab.cluster.wait_node_gone(&format!("node-{number}")));
    (7..=18).for_each(|number| lab.cluster.delete_node(&format!("node-{number}")));
    eventually("two Nodes are left", || sizes(&lab) == [2; 3]);
    assert_eq!(["nodes", "routes", "backends"].map(|kind| lab.cluster.get(&brake(kind).path())), [None, None, None]);

    // The six still count.
    (19..=20).for_each(reclaim);
    release(&lab.cluster, &brake("nodes").wait_held(&lab.cluster, 2));
    eventually("no Node is left", || lab.cluster.list("/api/v1/nodes").is_empty());
}

#[test]
fn nodes_that_a_restored_etcd_brings_back_do_not_stand_in_for_live_backends() {
    let (mut lab, _relay) = serving();
    lab.kill();
    (2..=10).for_each(|number| lab.cluster.delete_node(&format!("node-{number}")));
    (21..=30).for_each(|number| drop(lab.cluster.create(&Alibaba::initialized_node(number))));
    brake("backends").wait_held(&lab.start().cluster, 9);
    consistently(A_WHILE, "the backends stay", || sizes(&lab)[1..] == [10, 10]);
}
