use lab::{
    alibaba::{HASH_LABEL, ID_LABEL},
    cloud::{balancer_name, ingress_ip},
    eventually,
};

use super::*;

#[test]
fn a_service_without_endpoints_gets_every_node_and_leaves_nothing_behind() {
    let lab = running(2);
    let created = lab.add_balancer(&web(&[]));
    let name = balancer_name(&created);
    let backend = |node| format!("{node} port=30080 weight=100 {GROUP}");
    let expected = json!({
        "LoadBalancerName": name, "InstanceChargeType": "PayByCLCU", "DeleteProtection": "on",
        "ModificationProtectionStatus": "ConsoleProtection", "ModificationProtectionReason": "managed.by.ack",
        "tags": {"kubernetes.do.not.delete": name, "ack.aliyun.com": "c0ffee"},
        "listeners": {"tcp:80": {
            "Description": "k8s/80/web/default/c0ffee", "Scheduler": "rr", "Status": "running", "group": GROUP,
        }},
        "groups": {GROUP: [backend(NODE_1), backend(NODE_2)]},
    });
    assert_eq!(lab.balancer("web"), expected);
    assert_eq!(created["metadata"]["finalizers"], json!(["service.k8s.alibaba/resources"]));
    assert!(ingress_ip(&created).is_some() && created["metadata"]["labels"][HASH_LABEL].is_string());
    lab.cluster.wait_event("web", "EnsuredLoadBalancer");
    assert_eq!(lab.cloud.calls.count("slb:Describe*"), 2);

    lab.cluster.remove_service("web");
    assert_eq!(lab.cloud.state()["clb"], Value::Null);
    lab.cluster.wait_event("web", "CleanLoadBalancer");
    assert!(
        lab.metrics().contains(r#"ccm_slb_latencies_duration_milliseconds_count{type="CLBType",verb="Creation"} 1"#)
    );
}

#[test]
fn a_change_of_type_deletes_it_and_the_way_back_makes_another() {
    let lab = running(1);
    let first = lab.add_balancer(&web(&[]));
    lab.cluster.patch_service("web", &json!({"spec": {"type": "NodePort"}}));
    let plain = lab.cluster.wait_service("web", "it is let go", |service| service["metadata"]["finalizers"].is_null());
    assert_eq!(
        (&plain["metadata"]["labels"], ingress_ip(&plain), &lab.cloud.state()["clb"]),
        (&Value::Null, None, &Value::Null)
    );

    lab.cluster.patch_service("web", &json!({"spec": {"type": "LoadBalancer"}}));
    assert_ne!(lab.wait_address("web")["metadata"]["labels"][ID_LABEL], first["metadata"]["labels"][ID_LABEL]);
    lab.wait_backends(GROUP, &[NODE_1]);
}

#[test]
fn a_restart_writes_nothing_and_console_edits_last_until_the_service_changes() {
    let mut lab = running(2);
    lab.add_balancer(&web(&[("scheduler", "rr")]));
    lab.add_balancer(&service("other", &[81], &[]));
    edit_listener(&lab, "web", &json!({"Scheduler": "sch", "EstablishedTimeout": 77}));
    wait_passes(lab.restart(), 2);
    assert_eq!((writes(&lab), lab.cluster.object_writes()), (vec![], vec![]));
    assert_eq!(lab.cloud.calls.count("slb:DescribeLoadBalancers"), 1);

    lab.add_node_as(3, &Alibaba::initialized_node(3));
    lab.wait_backends(GROUP, &[NODE_1, NODE_2, NODE_3]);
    assert_eq!(lab.balancer("web")["listeners"]["tcp:80"]["Scheduler"], "sch");
    lab.change_service("web", &json!({"metadata": {"annotations": {"note": "any"}}}));
    assert_holds(&lab.balancer("web")["listeners"]["tcp:80"], &json!({"Scheduler": "rr", "EstablishedTimeout": 77}));
}

#[test]
fn a_service_that_is_restored_with_its_labels_gets_a_load_balancer() {
    let lab = running(1);
    let labels = lab.add_balancer(&web(&[]))["metadata"]["labels"].take();
    lab.cluster.remove_service("web");
    let restored = lab.add_balancer(&web(&[]).with(&json!({"metadata": {"labels": labels}})));
    assert_eq!(restored["metadata"]["labels"][HASH_LABEL], labels[HASH_LABEL]);
    lab.wait_backends(GROUP, &[NODE_1]);
}

#[test]
fn a_preserved_load_balancer_keeps_serving_and_loses_only_its_marks() {
    let lab = running(2);
    lab.add_balancer(&web(&[
        ("preserve-lb-on-delete", "yes"),
        ("additional-resource-tags", "team=a"),
        ("name", "kept"),
    ]));
    lab.cluster.wait_event("web", "PreservedOnDelete");
    let before = lab.balancer("web");
    lab.cluster.remove_service("web");
    let expected = json!({
        "LoadBalancerName": "kept", "InstanceChargeType": "PayByCLCU", "tags": {"team": "a"},
        "listeners": before["listeners"], "groups": before["groups"],
    });
    assert_eq!(lab.cloud.state()["clb"]["kept"], expected);
}

#[test]
fn a_load_balancer_that_was_deleted_by_hand_is_not_made_again() {
    let lab = running(1);
    lab.add_balancer(&web(&[("delete-protection", "off")]));
    lab.cloud.console("slb:DeleteLoadBalancer", &json!({"LoadBalancerId": lab.balancer_id("web")}));
    lab.annotate("web", "scheduler", Some("wrr"));
    lab.cluster.wait_event_saying("web", FAILED, "none is made");
    lab.cluster.remove_service("web");
    assert_eq!(lab.cloud.calls.count("slb:CreateLoadBalancer"), 1);
}

#[test]
fn one_that_lost_its_tag_is_found_by_name_and_two_matches_stop_everything() {
    let lab = running(1);
    let name = balancer_name(&lab.add_balancer(&web(&[])));
    let id = lab.balancer_id("web");
    let untag = json!({"ResourceType": "instance", "ResourceId": [id], "TagKey": ["kubernetes.do.not.delete"]});
    lab.cloud.console("slb:UntagResources", &untag);
    lab.change_service("web", &annotated(&[("name", "shop")]));
    assert_eq!(lab.balancer("web")["tags"]["kubernetes.do.not.delete"], name);

    let twin = json!({"LoadBalancerName": "twin", "Tag": [{"Key": "kubernetes.do.not.delete", "Value": name}]});
    lab.cloud.console("slb:CreateLoadBalancer", &twin);
    lab.cluster.delete_service("web");
    lab.cluster.wait_event_saying("web", "CleanLoadBalancerFailed", "both");
    assert_eq!(keys(&lab.cloud.state()["clb"]), ["shop", "twin"]);
}

#[test]
fn services_of_other_controllers_and_forbidden_public_ones_are_left_alone() {
    let mut lab = lab_with(1);
    lab.config(&json!({"disablePublicSLB": true, "featureGates": "LoadBalancerTypeAnnotation=true"}));
    let private = |name, port| service(name, &[port], &[("address-type", "intranet")]);
    let others = [
        private("classed", 81).spec(&json!({"loadBalancerClass": "example.com/other"})),
        private("annotated", 82).annotation("service.beta.kubernetes.io/class", "other"),
        private("tunnel", 83).set("tunnel-type", ""),
        private("typed", 84).set("type", "alb"),
        service("public", &[85], &[]),
    ];
    others.iter().for_each(|other| drop(lab.cluster.create(other)));
    lab.start().add_balancer(&private("web", 80));
    lab.cluster.wait_event_saying("public", FAILED, "disablePublicSLB");
    assert_eq!(keys(&lab.cloud.state()["clb"]).len(), 1);
    assert!(lab.cluster.object_writes().iter().all(|write| write.ends_with(" web")));

    // An annotation alone must not cost a load balancer.
    lab.annotate("web", "type", Some("alb"));
    lab.cluster.wait_event_saying("web", "PreservedOnDelete", "delete it by hand");
    eventually("it is let go", || lab.cluster.service("web").unwrap()["metadata"]["finalizers"].is_null());
    assert_eq!(keys(&lab.cloud.state()["clb"]).len(), 1);
}
