use std::time::Duration;

use lab::alibaba::Pod;

use super::*;

#[test]
fn lost_replies_make_no_second_of_anything() {
    let lab = running(2);
    let actions = ["CreateLoadBalancer", "CreateVServerGroup", "CreateLoadBalancerTCPListener"];
    let faults = actions.map(|action| lab.cloud.calls.on(&format!("slb:{action}")).lose_reply());
    // Nor does a listing that lags.
    lab.cloud.calls.on("slb:DescribeLoadBalancers").times(4).replace_reply(r#"{"TotalCount":0}"#);
    lab.add_balancer(&web(&[]));
    assert!(faults.iter().all(|fault| fault.hits() == 1));
    assert_eq!((keys(&lab.cloud.state()["clb"]).len(), lab.cloud.calls.count("slb:CreateVServerGroup")), (1, 1));
    assert_eq!(lab.balancer("web")["listeners"]["tcp:80"]["Status"], "running");

    lab.cloud.calls.on("slb:DeleteLoadBalancer").lose_reply();
    lab.cluster.remove_service("web");
    assert_eq!(lab.cloud.state()["clb"], Value::Null);
}

#[test]
fn one_that_no_listing_shows_yet_still_goes_with_its_service() {
    let lab = running(1);
    lab.add_balancer(&web(&[]));
    lab.cloud.calls.on("slb:DescribeLoadBalancers").always().replace_reply(r#"{"TotalCount":0}"#);
    lab.cluster.remove_service("web");
    assert_eq!(lab.cloud.state()["clb"], Value::Null);
}

#[test]
fn a_crash_in_the_middle_of_a_creation_leaks_nothing() {
    let mut lab = running(1);
    let held = lab.cloud.calls.on("slb:CreateLoadBalancer").hold_reply();
    lab.cluster.create(&web(&[]));
    held.wait_hit();
    lab.kill().cluster.delete_service("web");
    held.clear();
    lab.start().cluster.wait_service_gone("web");
    assert_eq!(lab.cloud.state()["clb"], Value::Null);
}

#[test]
fn a_backend_that_could_not_be_added_is_tried_again_and_the_old_one_stays_until_then() {
    let mut lab = lab_with(2);
    let service = web(&[]).local();
    lab.set_endpoints(&service, &[Pod::numbered(1, "node-1")]);
    lab.start().add_balancer(&service);
    let fault = lab.cloud.calls.on("slb:AddVServerGroupBackendServers").always().fail(500, "InternalError");
    lab.set_endpoints(&service, &[Pod::numbered(2, "node-2")]);
    lab.cluster.wait_event_saying("web", FAILED, "InternalError");
    lab.wait_backends(GROUP, &[NODE_1]);
    fault.clear();
    lab.wait_backends(GROUP, &[NODE_2]);
}

#[test]
fn a_read_that_fails_or_says_nothing_is_not_taken_for_absence() {
    let lab = running(1);
    lab.add_balancer(&web(&[]));
    lab.cloud.calls.forget();
    lab.cloud.calls.on("slb:DescribeVServerGroups").replace_reply("{}");
    lab.cloud.calls.on("slb:DescribeLoadBalancerListeners").after(1).replace_reply("{}");
    lab.change_service("web", &json!({"metadata": {"annotations": {"note": "any"}}}));
    assert_eq!(writes(&lab), [""; 0]);

    let fault = lab.cloud.calls.on("slb:DescribeLoadBalancers").always().fail(403, "Forbidden.RAM");
    lab.cluster.delete_service("web");
    lab.cluster.wait_event_saying("web", "CleanLoadBalancerFailed", "Forbidden.RAM");
    assert!(lab.cluster.service("web").is_some());
    fault.clear();
    lab.cluster.wait_service_gone("web");
    assert_eq!(lab.cloud.state()["clb"], Value::Null);
}

#[test]
fn taking_back_a_change_that_failed_halfway_restores_the_listener() {
    let lab = running(1);
    lab.add_balancer(&web(&[]));
    let before = lab.balancer("web");
    lab.cloud.calls.on("slb:CreateLoadBalancerHTTPListener").always().fail(400, "InvalidParameter");
    lab.annotate("web", "protocol-port", Some("http:80"));
    lab.cluster.wait_event("web", FAILED);
    lab.annotate("web", "protocol-port", None);
    lab.wait_balancer("web", "it is as before", |now| *now == before);
}

#[test]
fn only_so_many_services_call_the_cloud_at_once() {
    let mut lab = lab_with(1);
    let held = lab
        .config(&json!({"serviceMaxConcurrentReconciles": 1}))
        .start()
        .cloud
        .calls
        .on("slb:CreateVServerGroup")
        .hold();
    lab.cluster.create(&web(&[]));
    held.wait_hit();
    lab.cluster.create(&service("other", &[81], &[]));
    lab.cluster.wait_service("other", "its pass has begun", |service| service["metadata"]["finalizers"].is_array());
    lab::consistently(Duration::from_millis(500), "the other waits", || {
        lab.cloud.calls.count("slb:CreateLoadBalancer") == 1
    });
    held.clear();
    lab.wait_address("other");
}

#[test]
fn one_service_has_only_so_many_calls_under_way() {
    let mut lab = lab_with(1);
    let held = lab.flag("--max-concurrent-actions=2").start().cloud.calls.on("slb:CreateVServerGroup").always().hold();
    lab.cluster.create(&service("web", &[80, 81, 82], &[]));
    held.wait_hits(2);
    lab::consistently(Duration::from_millis(500), "the third waits", || held.hits() == 2);
    held.clear();
    lab.wait_address("web");
}

#[test]
fn a_backend_that_the_cloud_keeps_refusing_holds_up_nothing_else() {
    let lab = running(2);
    lab.add_balancer(&web(&[]));
    // Its Node is ready, and its instance is gone.
    lab.cluster.create(&Alibaba::initialized_node(4));
    lab.cluster.wait_event_saying("web", FAILED, "add backend i-node004x");
    lab.add_node_as(3, &Alibaba::initialized_node(3));
    lab.cluster.delete_node("node-1");
    lab.wait_backends(GROUP, &[NODE_2, NODE_3]);
    lab.cluster.patch_service("web", &ports(&[81]));
    lab.wait_balancer("web", "the listener has moved", |now| keys(&now["listeners"]) == ["tcp:81"]);
    lab.wait_backends("k8s/30081/web/default/c0ffee", &[NODE_2, NODE_3]);
}

#[test]
fn a_group_that_cannot_be_filled_holds_up_only_a_move_to_it() {
    let lab = running(1);
    lab.add_balancer(&web(&[]));
    lab.cloud.account().quotas.backends_per_clb = 1;
    lab.add_node_as(2, &Alibaba::initialized_node(2));
    lab.cluster.wait_event_saying("web", FAILED, "OverLimit");
    lab.annotate("web", "scheduler", Some("sch"));
    lab.wait_balancer("web", "the listener has changed", |now| now["listeners"]["tcp:80"]["Scheduler"] == "sch");

    lab.cluster.patch_service("web", &json!({"spec": {"ports": [{"port": 80, "nodePort": 30099}]}}));
    lab.wait_balancer("web", "the new group is made", |now| keys(&now["groups"]).len() == 2);
    let failed = passes(&lab, "Fail");
    lab::eventually("it has been tried", || passes(&lab, "Fail") > failed);
    assert_eq!(lab.balancer("web")["listeners"]["tcp:80"]["group"], GROUP);
}

#[test]
fn a_second_group_of_the_same_name_is_deleted_and_forgotten() {
    let lab = running(1);
    lab.add_balancer(&web(&[]));
    lab.cloud.console(
        "slb:CreateVServerGroup",
        &json!({"LoadBalancerId": lab.balancer_id("web"), "VServerGroupName": GROUP}),
    );
    lab.change_service("web", &annotated(&[("name", "shop")]));
    lab.add_node_as(2, &Alibaba::initialized_node(2));
    lab.wait_backends(GROUP, &[NODE_1, NODE_2]);
    assert_eq!((lab.cloud.calls.count("slb:DeleteVServerGroup"), passes(&lab, "Fail")), (1, 0));
}

#[test]
fn services_that_look_together_each_find_what_a_crash_left_of_their_own() {
    let mut lab = running(1);
    let (names, held) = (["one", "two"], lab.cloud.calls.on("slb:CreateLoadBalancer").always().hold_reply());
    // Under a name of its own, only the tag tells whose a load balancer is.
    for (name, port) in names.into_iter().zip(81..) {
        lab.cluster.create(&service(name, &[port], &[("name", name)]));
    }
    held.wait_hits(names.len());
    lab.kill().cluster.create(&service("three", &[80], &[]));
    held.clear();
    lab.start();
    for name in ["one", "two", "three"] {
        lab.wait_address(name);
    }
    assert_eq!(keys(&lab.cloud.state()["clb"]).len(), 3);
    for name in names {
        let found = lab.cloud.console("slb:DescribeLoadBalancers", &json!({"LoadBalancerName": name}));
        assert_eq!(found["LoadBalancers"]["LoadBalancer"][0]["LoadBalancerId"], json!(lab.balancer_id(name)));
    }
}
