//! From creation to deletion.

use lab::{
    alibaba::{ID_LABEL, NLB_CLASS},
    cloud::balancer_name,
    object::text,
};
use serde_json::json;

use super::{
    FAILED, GROUP, NODE_1, NODE_2, assert_a_restart_writes_nothing, assert_holds, keys, running, service, web,
};

#[test]
fn a_service_without_endpoints_gets_every_node_and_leaves_nothing_behind() {
    let mut lab = running(2);
    let created = lab.add_balancer(&web(&[]));
    let (name, id) = (balancer_name(&created), text(&created["metadata"]["labels"][ID_LABEL]));
    assert_eq!(created["metadata"]["finalizers"], json!(["service.k8s.alibaba/nlb"]));
    assert_eq!(
        created["status"]["loadBalancer"]["ingress"],
        json!([{"hostname": format!("{id}.cn-hangzhou.nlb.example")}])
    );
    let tags = json!({"kubernetes.do.not.delete": name, "ack.aliyun.com": "c0ffee"});
    let expected = json!({
        "LoadBalancerName": name, "AddressType": "Internet", "VpcId": "vpc-test", "tags": tags,
        "DeletionProtectionConfig": {"Enabled": true},
        "ModificationProtectionConfig": {"Status": "ConsoleProtection", "Reason": "managed.by.ack"},
        "zones": ["cn-hangzhou-a:vsw-a", "cn-hangzhou-b:vsw-b"],
        "listeners": {"TCP:80": {"ListenerDescription": "k8s.80.TCP.web.default.c0ffee", "group": GROUP}},
    });
    assert_eq!(lab.balancer("web"), expected);
    assert_eq!(super::group(&lab, GROUP)["tags"], tags);
    lab.wait_backends(GROUP, &[&format!("{NODE_1} port=30080 weight=100 {GROUP}"), NODE_2]);
    lab.cluster.wait_event("web", "EnsuredLoadBalancer");
    assert_a_restart_writes_nothing(&mut lab, "web");

    lab.cluster.remove_service("web");
    assert_eq!(lab.cloud.state(), json!({}));
}

#[test]
fn a_change_of_type_deletes_it_and_the_way_back_makes_another() {
    let lab = running(1);
    lab.add_balancer(&web(&[]));
    let first = lab.balancer_id("web");
    lab.cluster.patch_service("web", &json!({"spec": {"type": "NodePort", "loadBalancerClass": null}}));
    lab.cluster.wait_service("web", "its finalizer is off", |service| service["metadata"]["finalizers"].is_null());
    assert_eq!(lab.cloud.state(), json!({}));

    lab.cluster.patch_service("web", &json!({"spec": {"type": "LoadBalancer", "loadBalancerClass": NLB_CLASS}}));
    lab.wait_address("web");
    assert_ne!(lab.balancer_id("web"), first);
    lab.wait_backends(GROUP, &[NODE_1]);
}

#[test]
fn a_preserved_one_keeps_serving_and_loses_only_its_marks() {
    let lab = running(1);
    lab.add_balancer(
        &web(&[("preserve-lb-on-delete", "true")]).spec(&json!({"loadBalancerSourceRanges": ["192.0.2.0/24"]})),
    );
    let (name, mut expected) = (balancer_name(&lab.cluster.service("web").unwrap()), lab.cloud.state());
    lab.cluster.remove_service("web");
    let unmarked = json!({"DeletionProtectionConfig": null, "ModificationProtectionConfig": null});
    lab::cloud::merge(&mut expected["nlb"][&name], &unmarked);
    expected["nlb"][&name]["tags"] = json!({});
    expected["nlb_groups"][GROUP]["tags"] = json!({});
    assert_eq!(lab.cloud.state(), expected);
}

#[test]
fn one_that_lost_its_tag_is_found_by_name_and_one_that_is_gone_is_not_made_again() {
    let mut lab = running(1);
    lab.add_balancer(&web(&[]));
    let id = lab.balancer_id("web");
    let untag = json!({"ResourceType": "loadbalancer", "ResourceId": [id], "TagKey": ["kubernetes.do.not.delete"]});
    lab.cloud.console("nlb:UntagResources", &untag);
    assert_a_restart_writes_nothing(&mut lab, "web");

    lab.cloud.console(
        "nlb:UpdateLoadBalancerProtection",
        &json!({"LoadBalancerId": id, "DeletionProtectionEnabled": false}),
    );
    lab.cloud.console("nlb:DeleteLoadBalancer", &json!({"LoadBalancerId": id}));
    lab.annotate("web", "name", Some("another"));
    lab.cluster.wait_event_saying("web", FAILED, "no NLB is marked");
    assert_eq!(keys(&lab.cloud.state()), ["nlb_groups"]);
    lab.cluster.remove_service("web");
    assert_eq!(lab.cloud.state(), json!({}));
}

#[test]
fn many_services_share_the_calls_that_wait_for_jobs() {
    let mut lab = super::lab_of("nlb");
    lab.add_nodes(1);
    (1..=12).for_each(|port| drop(lab.cluster.create(&service(&format!("s{port}"), &[port], &[]))));
    lab.start();
    (1..=12).for_each(|port| drop(lab.wait_address(&format!("s{port}"))));
    let jobs = lab.cloud.calls.writes().len() - 12;
    assert_eq!(jobs, 36, "a group, its backends and a listener for each");
    assert!(lab.cloud.calls.count("nlb:ListAsynJobs") + lab.cloud.calls.count("nlb:GetJobStatus") < jobs);
}

#[test]
fn a_dry_run_reports_nlbs_and_writes_nothing() {
    let mut lab = running(1);
    lab.add_balancer(&web(&[]));
    lab.manager.terminate();
    lab.annotate("web", "idle-timeout", Some("30"));
    lab.cluster.create(&service("new", &[81], &[]));
    lab.add_node(2);
    lab.cloud.calls.forget();
    lab.cluster.forget_requests();
    assert!(lab.flag("--dry-run").flag("--controllers=node,route,nlb").with_routes().manager.run().status.success());
    assert_eq!([lab.cloud.calls.writes(), lab.cluster.object_writes()].concat(), [""; 0]);

    let event = lab.cluster.wait_event("ccm-precheck-pod", "Success");
    let report: serde_json::Value = serde_json::from_str(text(&event["message"])).unwrap();
    assert_holds(&report["CheckResults"][0], &json!({"Name": "ccmNLB", "FailedCount": 3}));
    for code in ["CreateLoadBalancer", "UpdateListenerAttribute", "AddServersToServerGroup"] {
        assert!(report.to_string().contains(code), "{code}: {report}");
    }
}
