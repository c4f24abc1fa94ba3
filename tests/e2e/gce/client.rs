//! How calls to Compute are retried, paced and followed. Routes supply the writes.

use std::time::Duration;

use lab::gce::Gce;

use super::{gce, wait_network};

/// Starts it on new Nodes, and checks that each gets its route with no failure on the way.
#[track_caller]
fn route_nodes(gce: &mut Gce, count: usize) {
    let names = gce.add_nodes(count);
    // With their ranges, so that one round makes all the routes.
    for (index, name) in names.iter().enumerate() {
        gce.cluster.patch_node(name, &serde_json::json!({"spec": {"podCIDR": format!("10.64.{index}.0/24")}}));
    }
    gce.with_routes().start();
    names.iter().for_each(|name| drop(wait_network(gce, name, "False")));
    assert_eq!((gce.cloud.list("routes").len(), gce.cloud.pending_operations()), (count, 0));
    assert!(!gce.manager.log().contains("cannot change a route"));
}

#[test]
fn a_write_whose_reply_is_lost_is_repeated_under_the_same_id() {
    let mut gce = gce();
    gce.cloud.calls.on("routes.insert").lose_reply();
    gce.cloud.calls.on("operations.wait").fail(503, "backendError");
    route_nodes(&mut gce, 1);
    assert_eq!(gce.cloud.calls.named("routes.insert").last().unwrap().status, 200);
}

#[test]
fn a_rate_limit_is_waited_out_although_it_is_a_403() {
    let mut gce = gce();
    gce.cloud.calls.on("routes.insert").throttle(403, "rateLimitExceeded", 2);
    gce.cloud.calls.on("routes.insert").fail_later(403, "rateLimitExceeded");
    route_nodes(&mut gce, 1);
    let inserts = gce.cloud.calls.named("routes.insert");
    assert_eq!(inserts.len(), 3);
    assert!(inserts[1].time - inserts[0].time >= Duration::from_secs(2));
}

#[test]
fn calls_are_spread_out_to_stay_inside_the_quota() {
    let mut gce = gce();
    // Twenty may go at once, and then one every second and a half.
    route_nodes(gce.flag("--cloud-api-requests-per-minute=60"), 23);
    let inserts = gce.cloud.calls.named("routes.insert");
    assert!(inserts[22].time - inserts[0].time >= Duration::from_secs(2));
}

#[test]
fn a_crowd_of_operations_shares_listings() {
    let mut gce = gce();
    gce.cloud.set_operation_time(Duration::from_secs(2));
    route_nodes(&mut gce, 40);
    assert!(gce.cloud.calls.count("operations.wait") <= 20, "{:?}", gce.cloud.calls.counts());
}

#[test]
fn operations_are_waited_for_to_their_end_if_they_may_not_be_listed() {
    let mut gce = gce();
    gce.cloud.set_operation_time(Duration::from_secs(2));
    gce.cloud.set_wait_limit(Duration::from_millis(100));
    let refusal = gce.cloud.calls.on("operations.list").always().fail(403, "forbidden");
    route_nodes(&mut gce, 12);
    assert_eq!(refusal.hits(), 1);
}

#[test]
fn operations_end_although_no_listing_ever_says_so() {
    let mut gce = gce();
    gce.cloud.set_operation_time(Duration::from_secs(2));
    let listings = gce.cloud.calls.on("operations.list").always().hold();
    route_nodes(&mut gce, 12);
    assert!(listings.hits() > 0);
}

#[test]
fn a_failure_that_a_listing_reports_reaches_its_own_node() {
    let mut gce = gce();
    gce.cloud.set_operation_time(Duration::from_secs(1));
    let names = gce.add_nodes(12);
    let is_last = |call: &lab::cloud::Call| call.input.to_string().contains("instances/demo-node-011");
    gce.cloud.calls.on("routes.insert").when(is_last).always().fail_later(400, "invalid");
    gce.with_routes().start();
    for (index, name) in names.iter().enumerate() {
        wait_network(&gce, name, if index == 11 { "True" } else { "False" });
    }
}
