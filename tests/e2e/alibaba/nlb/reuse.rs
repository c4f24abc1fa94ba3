//! A user's own NLB.

use lab::{
    alibaba::{Alibaba, Annotated as _},
    cloud::Service,
};
use serde_json::{Value, json};

use super::{FAILED, GROUP, NODE_1, NODE_2, add_users_backend, annotated, keys, running, service, web};

const OVERRIDE: (&str, &str) = ("force-override-listeners", "true");
const THEIR_BACKEND: &str = "Ecs i-node009x";

/// `nlb-theirs` listens on port 99, for the group `sgp-theirs`.
fn with_users_balancer() -> Alibaba {
    let lab = running(2);
    let zones =
        ["a", "b"].map(|zone| json!({"ZoneId": format!("cn-hangzhou-{zone}"), "VSwitchId": format!("vsw-{zone}")}));
    let balancer = json!({
        "id": "nlb-theirs", "LoadBalancerName": "theirs", "AddressType": "Internet", "VpcId": "vpc-test", "ZoneMappings": zones,
    });
    lab.cloud.console("nlb:CreateLoadBalancer", &balancer);
    lab.cloud.console(
        "nlb:CreateServerGroup",
        &json!({"id": "sgp-theirs", "ServerGroupName": "theirs", "VpcId": "vpc-test"}),
    );
    add_users_backend(&lab, &json!("sgp-theirs"));
    let listener = json!({"LoadBalancerId": "nlb-theirs", "ListenerProtocol": "TCP", "ListenerPort": 99, "ServerGroupId": "sgp-theirs"});
    lab.cloud.console("nlb:CreateListener", &listener);
    lab
}

fn reusing(name: &str, numbers: &[u16], annotations: &[(&str, &str)]) -> Service {
    service(name, numbers, annotations).set("id", "nlb-theirs").set("zone-maps", "")
}

fn listeners(lab: &Alibaba) -> Value {
    lab.cloud.state()["nlb"]["theirs"]["listeners"].take()
}

#[test]
fn a_reused_one_gets_listeners_only_when_asked_and_ends_as_it_began() {
    let lab = with_users_balancer();
    let before = lab.cloud.state();
    lab.add_balancer(&reusing("web", &[80], &[]).spec(&json!({"loadBalancerSourceRanges": ["192.0.2.0/24"]})));
    lab.wait_backends(GROUP, &[NODE_1, NODE_2]);
    lab.cluster.wait_event("web", "FeatureNotSupported");
    assert_eq!((&lab.cloud.state()["nlb"], keys(&lab.cloud.state()).len()), (&before["nlb"], 2));

    lab.change_service("web", &annotated(&[OVERRIDE]));
    assert_eq!(keys(&listeners(&lab)), ["TCP:80", "TCP:99"]);
    lab.cluster.remove_service("web");
    assert_eq!(lab.cloud.state(), before);
}

#[test]
fn a_users_group_keeps_its_settings_and_backends_and_loses_ours_when_it_is_no_longer_named() {
    let lab = with_users_balancer();
    let before = lab.cloud.state();
    let annotations = [OVERRIDE, ("vgroup-port", "sgp-theirs:80"), ("weight", "50"), ("scheduler", "sch")];
    lab.add_balancer(&reusing("web", &[80], &annotations));
    lab.wait_backends("theirs", &[&format!("{NODE_1} port=30080 weight=25 {GROUP}"), NODE_2, THEIR_BACKEND]);
    assert_eq!(keys(&lab.cloud.state()["nlb_groups"]), ["theirs"]);
    assert_eq!(listeners(&lab)["TCP:80"]["group"], "theirs");

    lab.change_service("web", &annotated(&[("vgroup-port", "")]));
    assert_eq!(lab.cloud.state()["nlb_groups"]["theirs"], before["nlb_groups"]["theirs"]);
    lab.change_service("web", &annotated(&[("vgroup-port", "sgp-theirs:80")]));
    lab.cluster.remove_service("web");
    assert_eq!(lab.cloud.state(), before);
}

#[test]
fn a_users_listener_is_taken_over_and_stays_with_the_service_that_has_it() {
    let lab = with_users_balancer();
    lab.add_balancer(&reusing("first", &[99], &[OVERRIDE]));
    let taken = listeners(&lab);
    assert_eq!(taken["TCP:99"]["group"], "k8s.30099.TCP.first.default.c0ffee");

    lab.cluster
        .create(&reusing("second", &[99], &[OVERRIDE]).spec(&json!({"ports": [{"port": 99, "nodePort": 30098}]})));
    lab.cluster.wait_event_saying("second", FAILED, "default/first");
    assert_eq!(listeners(&lab), taken);
    assert!(lab.cluster.service("second").unwrap()["status"]["loadBalancer"]["ingress"].is_null());

    lab.cluster.remove_service("first");
    lab.wait_address("second");
    assert_eq!(listeners(&lab)["TCP:99"]["group"], "k8s.30098.TCP.second.default.c0ffee");
}

#[test]
fn what_cannot_be_reused_is_refused_and_never_written() {
    let lab = with_users_balancer();
    lab.add_balancer(&web(&[]));
    let (own, own_group) = (lab.balancer_id("web").unwrap(), super::group_id(&lab, GROUP));
    lab.cloud.calls.forget();
    for (port, name, value, problem) in [
        (81, "id", &*own, "a cluster has made"),
        (82, "id", "nlb-absent", "no such NLB"),
        (83, "vgroup-port", "sgp-absent:83", "does not exist"),
        (84, "vgroup-port", &format!("{}:84", own_group.as_str().unwrap()), "made by a cluster"),
    ] {
        let service = format!("s{port}");
        lab.cluster.create(&reusing(&service, &[port], &[OVERRIDE]).set(name, value));
        lab.cluster.wait_event_saying(&service, FAILED, problem);
        lab.cluster.remove_service(&service);
    }
    lab.annotate("web", "id", Some("nlb-theirs"));
    lab.cluster.wait_event_saying("web", FAILED, "already published");
    assert_eq!(lab.cloud.calls.writes(), [""; 0]);

    lab.annotate("web", "id", Some(&own));
    lab.cluster.remove_service("web");
    assert_eq!(lab.cloud.calls.count("nlb:Delete*"), 0, "one that the Service names is never deleted");
}

#[test]
fn a_service_that_was_refused_its_namesakes_leftover_takes_nothing_from_it() {
    let mut lab = running(2);
    lab.add_balancer(&web(&[]));
    let left = lab.balancer_id("web").unwrap();
    lab.kill().cluster.patch_service("web", &json!({"metadata": {"finalizers": null}}));
    lab.cluster.remove_service("web");
    let before = lab.cloud.state();
    lab.start().cluster.create(&reusing("web", &[80], &[OVERRIDE]).set("id", &left));
    lab.cluster.wait_event_saying("web", FAILED, "a cluster has made");
    lab.cluster.remove_service("web");
    assert_eq!(lab.cloud.state(), before);
}

#[test]
fn a_service_whose_id_was_changed_leaves_the_one_that_it_was_on() {
    let lab = with_users_balancer();
    let before = lab.cloud.state();
    lab.add_balancer(&reusing("web", &[80], &[OVERRIDE]));
    lab.annotate("web", "id", Some("nlb-mistyped"));
    lab.cluster.wait_event("web", FAILED);
    lab.cluster.remove_service("web");
    assert_eq!(lab.cloud.state(), before);
}

#[test]
fn one_that_lost_its_tag_is_not_lost_to_a_service_that_only_asks_for_it() {
    let lab = running(1);
    lab.add_balancer(&web(&[]));
    let id = lab.balancer_id("web").unwrap();
    let untag = json!({"ResourceType": "loadbalancer", "ResourceId": [id], "TagKey": ["kubernetes.do.not.delete"]});
    lab.cloud.console("nlb:UntagResources", &untag);
    lab.cluster.create(&reusing("asker", &[81], &[OVERRIDE]).set("id", &id));
    lab.cluster.wait_event("asker", FAILED);
    lab.cluster.remove_service("web");
    assert_eq!(lab.cloud.state(), json!({}));
}

#[test]
fn one_that_was_untagged_for_another_service_outlives_its_first_although_the_other_is_not_done() {
    let lab = running(1);
    lab.add_balancer(&web(&[]));
    let (id, tags) = (lab.balancer_id("web").unwrap(), ["kubernetes.do.not.delete", "ack.aliyun.com"]);
    lab.cloud
        .console("nlb:UntagResources", &json!({"ResourceType": "loadbalancer", "ResourceId": [id], "TagKey": tags}));
    lab.cloud.calls.on("nlb:CreateListener").always().fail(403, "Forbidden.RAM");
    lab.cluster.create(&reusing("heir", &[81], &[OVERRIDE]).set("id", &id));
    lab.cluster.wait_event_saying("heir", FAILED, "Forbidden.RAM");
    lab.cluster.delete_service("web");
    lab::eventually("the teardown has got to the groups", || lab.cloud.calls.count("nlb:DeleteServerGroup") > 0);
    assert_eq!(keys(&lab.cloud.state()["nlb"]).len(), 1);
}

#[test]
fn one_that_was_preserved_and_that_another_reuses_is_not_taken_back_by_its_name() {
    let lab = running(2);
    lab.add_balancer(&web(&[("preserve-lb-on-delete", "true")]));
    let preserved = lab.balancer_id("web").unwrap();
    lab.cluster.patch_service("web", &json!({"spec": {"type": "NodePort", "loadBalancerClass": null}}));
    lab.cluster.wait_service("web", "its finalizer is off", |service| service["metadata"]["finalizers"].is_null());
    lab.add_balancer(&reusing("heir", &[81], &[OVERRIDE]).set("id", &preserved));
    let before = lab.cloud.state();

    let mut changes = annotated(&[("preserve-lb-on-delete", "")]);
    changes["spec"] = json!({"type": "LoadBalancer", "loadBalancerClass": lab::alibaba::NLB_CLASS});
    lab.cluster.patch_service("web", &changes);
    lab.wait_address("web");
    assert_ne!(lab.balancer_id("web"), Some(preserved));
    lab.cluster.remove_service("web");
    assert_eq!(lab.cloud.state()["nlb"], before["nlb"]);
}

#[test]
fn one_that_was_preserved_is_not_deleted_with_a_service_that_has_come_to_reuse_another() {
    let lab = with_users_balancer();
    lab.add_balancer(&web(&[("preserve-lb-on-delete", "true")]));
    lab.cluster.patch_service("web", &json!({"spec": {"type": "NodePort", "loadBalancerClass": null}}));
    lab.cluster.wait_service("web", "its finalizer is off", |service| service["metadata"]["finalizers"].is_null());
    let before = lab.cloud.state();

    let mut changes = annotated(&[("preserve-lb-on-delete", ""), ("id", "nlb-theirs")]);
    changes["spec"] = json!({"type": "LoadBalancer", "loadBalancerClass": lab::alibaba::NLB_CLASS});
    lab.cluster.patch_service("web", &changes);
    lab.wait_address("web");
    lab.cluster.remove_service("web");
    assert_eq!(lab.cloud.state(), before);
}
