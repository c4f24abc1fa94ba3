//! Lost replies, failed jobs, crashes and doubtful listings.

use lab::cloud::Service;
use serde_json::json;

use super::{FAILED, GROUP, NODE_1, NODE_2, keys, running, web};

const CREATES: [&str; 4] =
    ["nlb:CreateLoadBalancer", "nlb:CreateServerGroup", "ecs:CreateSecurityGroup", "nlb:CreateListener"];

fn guarded() -> Service {
    web(&[]).spec(&json!({"loadBalancerSourceRanges": ["192.0.2.0/24"]}))
}

#[track_caller]
fn assert_one_of_each_and_no_leak(lab: &lab::alibaba::Alibaba) {
    lab.wait_backends(GROUP, &[NODE_1]);
    let state = lab.cloud.state();
    assert_eq!(["nlb", "nlb_groups", "security_groups"].map(|kind| keys(&state[kind]).len()), [1; 3], "{state:#}");
    lab.cluster.remove_service("web");
    assert_eq!(lab.cloud.state(), json!({}));
}

#[test]
fn lost_replies_make_no_second_of_anything() {
    let lab = running(1);
    for action in CREATES.into_iter().chain(["nlb:DeleteLoadBalancer", "nlb:DeleteServerGroup"]) {
        lab.cloud.calls.on(action).lose_reply();
    }
    lab.add_balancer(&guarded());
    assert_one_of_each_and_no_leak(&lab);
}

#[test]
fn a_lost_reply_makes_no_second_group_even_while_the_listing_lags() {
    let lab = running(1);
    lab.cloud.calls.on("nlb:CreateServerGroup").lose_reply();
    lab.cloud.calls.on("nlb:ListServerGroups").times(2).replace_reply(r#"{"TotalCount":0,"ServerGroups":[]}"#);
    lab.add_balancer(&guarded());
    assert_one_of_each_and_no_leak(&lab);
}

#[test]
fn one_that_no_listing_shows_yet_still_goes_with_its_service() {
    let lab = running(1);
    lab.add_balancer(&guarded());
    lab.cloud.calls.on("nlb:ListLoadBalancers").always().replace_reply(r#"{"TotalCount":0,"LoadBalancers":[]}"#);
    assert_one_of_each_and_no_leak(&lab);
}

#[test]
fn a_failed_pass_makes_no_second_load_balancer_even_while_the_listing_lags() {
    let lab = running(1);
    lab.cloud.calls.on("nlb:CreateServerGroup").fail(403, "Forbidden.RAM");
    let searches = lab.cloud.calls.on("nlb:ListLoadBalancers").when(|call| call.input["LoadBalancerIds.1"].is_null());
    searches.times(4).replace_reply(r#"{"TotalCount":0,"LoadBalancers":[]}"#);
    lab.add_balancer(&guarded());
    assert_eq!(lab.cloud.calls.count(CREATES[0]), 2);
    assert_one_of_each_and_no_leak(&lab);
}

#[test]
fn a_crash_after_each_create_makes_no_second_of_anything() {
    let mut lab = running(1);
    let mut holds = vec![lab.cloud.calls.on(CREATES[0]).hold_reply()];
    lab.cluster.create(&guarded());
    for next in [&CREATES[1..3], &CREATES[3..], &[]] {
        holds.iter().for_each(lab::cloud::Fault::wait_hit);
        lab.kill().cloud.calls.clear_faults();
        holds = next.iter().map(|action| lab.cloud.calls.on(action).hold_reply()).collect();
        lab.start();
    }
    lab.wait_address("web");
    assert_one_of_each_and_no_leak(&lab);
}

#[test]
fn a_job_that_fails_is_tried_again_and_the_old_backend_stays_until_then() {
    let lab = running(1);
    lab.cloud.calls.on("nlb:CreateListener").fail_later(400, "Failed");
    lab.add_balancer(&web(&[]));
    lab.cluster.wait_event_saying("web", FAILED, "its job");
    assert_eq!(keys(&lab.balancer("web")["listeners"]), ["TCP:80"]);

    let fault = lab.cloud.calls.on("nlb:AddServersToServerGroup").always().fail_later(400, "Failed");
    lab.add_node(2);
    fault.wait_hit();
    lab.cluster.delete_node("node-1");
    fault.wait_hits(2);
    lab.wait_backends(GROUP, &[NODE_1]);
    fault.clear();
    lab.wait_backends(GROUP, &[NODE_2]);
}

#[test]
fn a_listing_that_fails_or_falls_short_is_not_taken_for_absence() {
    let lab = running(1);
    lab.add_balancer(&web(&[]));
    let before = lab.cloud.state();
    let short =
        lab.cloud.calls.on("nlb:ListLoadBalancers").always().replace_reply(r#"{"TotalCount":1,"LoadBalancers":[]}"#);
    lab.cluster.delete_service("web");
    lab.cluster.wait_event_saying("web", "CleanLoadBalancerFailed", "incomplete");
    let empty = lab.cloud.calls.on("nlb:ListServerGroups").always().replace_reply("{}");
    short.clear();
    lab.cluster.wait_event_saying("web", "CleanLoadBalancerFailed", "lacks ServerGroups");
    assert_eq!(lab.cloud.state(), before);
    empty.clear();
    lab.cluster.wait_service_gone("web");
    assert_eq!(lab.cloud.state(), json!({}));
}

#[test]
fn services_that_look_together_each_find_what_a_crash_left_of_their_own() {
    let mut lab = running(1);
    let (names, held) = (["one", "two", "three"], lab.cloud.calls.on("nlb:CreateServerGroup").always().hold_reply());
    // Under a name of its own, only the tag tells whose a load balancer is.
    for (name, port) in names.into_iter().zip(81..) {
        lab.cluster.create(&super::service(name, &[port], &[("name", name)]));
    }
    held.wait_hits(names.len());
    lab.kill();
    held.clear();
    lab.start();
    for name in names {
        lab.wait_address(name);
    }
    assert_eq!(["nlb:CreateLoadBalancer", "nlb:CreateServerGroup"].map(|action| lab.cloud.calls.count(action)), [3; 2]);
    names.iter().for_each(|name| lab.cluster.remove_service(name));
    assert_eq!(lab.cloud.state(), json!({}));
}
