//! Server groups and their backends.

use lab::alibaba::{Annotated as _, Pod};
use serde_json::json;

use super::{
    FAILED, GROUP, NODE_1, NODE_2, add_users_backend, annotated, assert_a_restart_writes_nothing, assert_holds, group,
    group_id, keys, lab_of, ports, running, web,
};

const POD_GROUP: &str = "k8s.8080.TCP.web.default.c0ffee";

#[test]
fn settings_are_made_on_creation_and_changed_afterwards() {
    let mut lab = running(1);
    lab.add_balancer(&web(&[
        ("scheduler", "sch"),
        ("connection-drain", "on"),
        ("connection-drain-timeout", "30"),
        ("preserve-client-ip", "off"),
        ("health-check-flag", "on"),
        ("health-check-type", "http"),
        ("health-check-connect-port", "81"),
        ("health-check-connect-timeout", "7"),
        ("health-check-interval", "8"),
        ("health-check-domain", "a.example"),
        ("health-check-uri", "/healthz"),
        ("health-check-method", "head"),
        ("health-check-httpcode", "http_2xx,http_3xx"),
        ("healthy-threshold", "3"),
        ("unhealthy-threshold", "4"),
    ]));
    let mut expected = json!({
        "Scheduler": "Sch", "ConnectionDrainEnabled": true, "ConnectionDrainTimeout": 30, "PreserveClientIpEnabled": false,
        "HealthCheck": {
            "HealthCheckType": "HTTP", "HealthCheckConnectPort": 81, "HealthCheckConnectTimeout": 7, "HealthCheckInterval": 8,
            "HealthCheckDomain": "a.example", "HealthCheckUrl": "/healthz", "HttpCheckMethod": "HEAD",
            "HealthCheckHttpCode": ["http_2xx", "http_3xx"], "HealthyThreshold": 3, "UnhealthyThreshold": 4,
        },
    });
    assert_holds(&group(&lab, GROUP), &expected);
    assert_a_restart_writes_nothing(&mut lab, "web");

    let changes =
        [("scheduler", "rr"), ("health-check-flag", "off"), ("health-check-uri", "/idle"), ("default-weight", "40")];
    lab.change_service("web", &annotated(&changes));
    lab::cloud::merge(&mut expected, &json!({"Scheduler": "Rr", "HealthCheck": {"HealthCheckEnabled": false}}));
    assert_holds(&group(&lab, GROUP), &expected);
    lab.wait_backends(GROUP, &[&format!("{NODE_1} port=30080 weight=40")]);
}

#[test]
fn a_new_type_makes_a_new_group_and_the_listener_moves_only_when_that_is_filled() {
    let lab = running(1);
    lab.add_balancer(&web(&[]));
    let fault = lab.cloud.calls.on("nlb:AddServersToServerGroup").always().fail(403, "Forbidden.RAM");
    lab.annotate("web", "server-group-type", Some("ip"));
    lab.cluster.wait_event_saying("web", FAILED, "Forbidden.RAM");
    assert_eq!(lab.cloud.calls.count("nlb:UpdateListenerAttribute") + lab.cloud.calls.count("nlb:Delete*"), 0);

    fault.clear();
    lab.wait_backends(GROUP, &["Ip 10.1.0.2"]);
    let state = lab.wait_cloud("the old group has gone", |state| keys(&state["nlb_groups"]) == [GROUP]);
    assert_eq!(state["nlb_groups"][GROUP]["ServerGroupType"], "Ip");
    assert_eq!(lab.cloud.calls.count("nlb:CreateServerGroup"), 2);
}

#[test]
fn pods_roll_in_batches_with_the_new_ones_in_first() {
    let mut lab = lab_of("nlb");
    let (wanted, pods) = (web(&[]).eni(), [1, 2, 3, 4].map(|number| Pod::numbered(number, "node-1")));
    pods.iter().for_each(|pod| lab.cloud.account().add_interface(pod.interface()));
    lab.set_endpoints(&wanted, &pods[..1]);
    lab.flag("--sg-batch-size=2").start().add_balancer(&wanted);
    lab.cloud.calls.forget();
    lab.set_endpoints(&wanted, &pods[1..]);
    lab.wait_backends(POD_GROUP, &["Eni eni-pod-2 10.2.0.2 port=8080", "Eni eni-pod-3", "Eni eni-pod-4"]);
    let mut calls = lab.cloud.calls.named("nlb:*");
    calls.retain(|call| call.name != "nlb:ListAsynJobs");
    let (add, remove) = ("nlb:AddServersToServerGroup", "nlb:RemoveServersFromServerGroup");
    assert_eq!(
        calls.iter().map(|call| &*call.name).collect::<Vec<_>>(),
        ["nlb:ListServerGroupServers", add, add, remove]
    );
}

#[test]
fn ipv6_pods_get_a_dual_stack_group() {
    let mut lab = lab_of("nlb");
    let wanted = web(&[("ip-version", "DualStack"), ("backend-ip-version", "DualStack")]).eni();
    for (slice, pod) in [("a", Pod::numbered(1, "node-1")), ("b", Pod::new("six", "fd00::6", "node-1"))] {
        lab.cloud.account().add_interface(pod.interface());
        lab.set_slice(&wanted, slice, &[pod]);
    }
    lab.config(&json!({"featureGates": "IPv6DualStack=true"})).start().add_balancer(&wanted);
    lab.wait_backends(POD_GROUP, &["Eni eni-pod-1", "Eni eni-six fd00::6"]);
    assert_holds(
        &group(&lab, POD_GROUP),
        &json!({"AddressIPVersion": "DualStack", "IpVersionAffinityMode": "Affinity"}),
    );

    lab.change_service("web", &annotated(&[("backend-ip-version", "ipv6")]));
    lab.wait_backends(POD_GROUP, &["Eni eni-six"]);
    assert!(group(&lab, POD_GROUP)["IpVersionAffinityMode"].is_null());
}

#[test]
fn the_sweep_puts_back_a_groups_backends_and_settings() {
    let mut lab = lab_of("nlb");
    lab.flag("--drift-sweep-period=300ms").add_nodes(2);
    lab.start().add_balancer(&web(&[("scheduler", "sch")]));
    let (id, server) = (group_id(&lab, GROUP), json!({"ServerId": "i-node001x", "ServerType": "Ecs", "Port": 30080}));
    lab.cloud.console("nlb:RemoveServersFromServerGroup", &json!({"ServerGroupId": id, "Servers": [server]}));
    lab.cloud.console("nlb:UpdateServerGroupAttribute", &json!({"ServerGroupId": id, "Scheduler": "rr"}));
    lab.wait_backends(GROUP, &[NODE_1, NODE_2]);
    lab.wait_cloud("the scheduler is back", |state| state["nlb_groups"][GROUP]["Scheduler"] == "Sch");
}

#[test]
fn a_group_that_holds_somebody_elses_backend_is_emptied_of_ours_and_kept() {
    let lab = running(1);
    lab.add_balancer(&web(&[]));
    add_users_backend(&lab, &group_id(&lab, GROUP));
    lab.change_service("web", &ports(&[81]));
    lab.wait_backends(GROUP, &["Ecs i-node009x"]);
    lab.cluster.remove_service("web");
    assert_eq!(keys(&lab.cloud.state()["nlb_groups"]), [GROUP]);
}

#[test]
fn draining_is_never_turned_on_without_a_time() {
    let lab = running(1);
    lab.add_balancer(&web(&[("connection-drain", "on")]));
    lab.change_service("web", &annotated(&[("scheduler", "sch")]));
    for action in ["nlb:CreateServerGroup", "nlb:UpdateServerGroupAttribute"] {
        assert_eq!(lab.cloud.calls.named(action)[0].input["ConnectionDrainTimeout"], "0");
    }
}
