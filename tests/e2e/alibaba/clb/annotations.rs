use lab::{alibaba::HASH_LABEL, cloud::ingress_ip};

use super::*;

#[test]
fn attributes_are_set_on_creation_and_changed_afterwards() {
    let lab = running(1);
    let older = "service.beta.kubernetes.io/alicloud-loadbalancer-master-zoneid";
    let given = [
        ("instance-charge-type", "PayBySpec"),
        ("slave-zoneid", "z2"),
        ("additional-resource-tags", "a=1,b"),
        ("resource-group-id", "rg-1"),
    ];
    lab.add_balancer(&web(&given).annotation(older, "z1"));
    let expected = json!({
        "LoadBalancerSpec": "slb.s1.small", "MasterZoneId": "z1", "SlaveZoneId": "z2", "ResourceGroupId": "rg-1",
    });
    assert_holds(&lab.balancer("web"), &expected);

    let changes = [
        ("name", "shop"),
        ("spec", "slb.s2.small"),
        ("charge-type", "paybybandwidth"),
        ("bandwidth", "45"),
        ("delete-protection", "off"),
        ("modification-protection", "NonProtection"),
        ("additional-resource-tags", "b=a b*~é&x,c"),
    ];
    lab.change_service("web", &annotated(&changes));
    let expected = json!({
        "LoadBalancerName": "shop", "LoadBalancerSpec": "slb.s2.small", "InternetChargeType": "paybybandwidth",
        "Bandwidth": 45, "DeleteProtection": null, "ModificationProtectionStatus": null,
    });
    assert_holds(&lab.balancer("web"), &expected);
    assert_holds(
        &lab.balancer("web")["tags"],
        &json!({"a": null, "b": "a b*~é&x", "c": "", "ack.aliyun.com": "c0ffee"}),
    );

    lab.change_service(
        "web",
        &annotated(&[("instance-charge-type", "PayByCLCU"), ("name", ""), ("additional-resource-tags", "")]),
    );
    assert_holds(&lab.balancer("web"), &json!({"InstanceChargeType": "PayByCLCU", "LoadBalancerName": "shop"}));
    assert_eq!(lab.balancer("web")["tags"]["c"], "");
}

#[test]
fn a_change_to_what_is_fixed_fails_after_the_other_work() {
    let lab = running(1);
    let before = lab.add_balancer(&web(&[]));
    lab.cluster.patch_service("web", &annotated(&[("address-type", "intranet"), ("scheduler", "sch")]));
    lab.cluster.wait_event_saying("web", FAILED, "address-type is \"intranet\"");
    assert_eq!(lab.balancer("web")["listeners"]["tcp:80"]["Scheduler"], "sch");
    assert_eq!(lab.cluster.service("web").unwrap()["metadata"]["labels"], before["metadata"]["labels"]);
}

#[test]
fn a_private_one_goes_to_a_vswitch_with_room() {
    let mut lab = lab_with(1);
    lab.config(&json!({"vpcid": "vpc-test", "vswitchid": "a:vsw-a,b:vsw-b,c:vsw-c", "resourceGroupID": "rg-team"}));
    for full in ["vsw-a", "vsw-c"] {
        lab.cloud.account().vswitches.get_mut(full).unwrap().free_addresses = 0;
    }
    lab.cloud
        .calls
        .on("slb:CreateLoadBalancer")
        .when(|call| call.input["VSwitchId"] != "vsw-b")
        .always()
        .fail(400, "VSwitchAvailableIpNotExist");
    lab.start();
    for (name, port) in [("a", 81), ("b", 82), ("c", 83), ("d", 84)] {
        lab.add_balancer(&service(name, &[port], &[("address-type", "intranet")]));
        assert_holds(&lab.balancer(name), &json!({"VSwitchId": "vsw-b", "ResourceGroupId": "rg-team"}));
    }
    let fixed = lab.add_balancer(&web(&[("address-type", "intranet"), ("vswitch-id", "vsw-b"), ("ip", "10.0.0.9")]));
    assert_eq!(ingress_ip(&fixed), Some("10.0.0.9"));
    lab.cluster.create(&service("named", &[85], &[("address-type", "intranet"), ("vswitch-id", "vsw-a")]));
    lab.cluster.wait_event_saying("named", FAILED, "VSwitchAvailableIpNotExist");
}

#[test]
fn the_status_shows_the_address_or_the_elastic_ips_or_a_host_name() {
    let lab = running(1);
    assert!(ingress_ip(&lab.add_balancer(&web(&[("external-ip-type", "eip")]))).is_some());
    lab.cluster.wait_event("web", "FailedSetEIPAddress");
    let id = lab.balancer_id("web").unwrap();
    lab.cloud.account().eips.insert("203.0.113.7".into(), id);
    assert_eq!(ingress_ip(&lab.change_service("web", &annotated(&[("name", "shop")]))), Some("203.0.113.7"));
    let named = lab.change_service("web", &annotated(&[("hostname", "shop.example")]));
    assert_eq!(named["status"]["loadBalancer"]["ingress"], json!([{"hostname": "shop.example"}]));
}

#[test]
fn a_bad_annotation_is_named_and_the_load_balancer_stays_up_and_follows_the_nodes() {
    let lab = running(1);
    let hash = lab.add_balancer(&web(&[]))["metadata"]["labels"][HASH_LABEL].clone();
    lab.cloud.calls.forget();
    for (name, value, words) in [
        ("default-weight", "101", "an integer from 0 to 100"),
        ("backend-label", "pool", "like `k=v,k2=v2`"),
        ("idle-timeout", "1m", "an integer from 1 to 60"),
        ("protocol-port", "quic:80", "`tcp`, `udp`, `http` or `https`"),
        ("address-type", "private", "`internet` or `intranet`"),
        ("healthy-threshold", "99", "an integer from 2 to 10"),
    ] {
        lab.annotate("web", name, Some(value));
        let event = lab.cluster.wait_event_saying("web", FAILED, &format!("{PREFIX}{name} is {value:?}"));
        assert!(event["type"] == "Warning" && event["message"].as_str().unwrap().contains(words), "{event}");
        lab.annotate("web", name, None);
    }
    lab.annotate("web", "scheduler", Some("fast"));
    lab.cluster.wait_event_saying("web", FAILED, "`rr`, `wrr`");
    assert_eq!(writes(&lab), [""; 0]);
    lab.add_node_as(2, &Alibaba::initialized_node(2));
    lab.wait_backends(GROUP, &[NODE_1, NODE_2]);
    assert_eq!(lab.cluster.service("web").unwrap()["metadata"]["labels"][HASH_LABEL], hash);
}

#[test]
fn what_has_no_effect_gets_a_warning_and_fails_nothing() {
    let lab = running(1);
    let ranges = json!({"loadBalancerSourceRanges": ["192.0.2.0/24"]});
    lab.add_balancer(
        &web(&[("sheduler", "wrr"), ("idle-timeout", "900"), ("protocol-port", "tcp:80,oops")]).spec(&ranges),
    );
    lab.cluster.wait_event_saying("web", "UnknownAnnotation", &format!("did you mean {PREFIX}scheduler?"));
    lab.cluster.wait_event_saying("web", "InvalidAnnotation", "idle-timeout");
    assert_eq!(lab.cluster.wait_event("web", "FeatureNotSupported")["type"], "Warning");
    lab.cluster.wait_event("web", "EnsuredLoadBalancer");
    assert_eq!(lab.cluster.event_count("web", FAILED), 0);
}
