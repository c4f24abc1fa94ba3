//! The settings of the load balancer itself.

use serde_json::{Value, json};

use super::{
    FAILED, GROUP, NODE_1, NODE_2, add_security_group, annotated, assert_a_restart_writes_nothing, assert_holds,
    running, web,
};

#[test]
fn settings_are_made_on_creation_and_changed_afterwards() {
    let mut lab = running(1);
    ["sg-1", "sg-2"].into_iter().for_each(|id| add_security_group(&lab, id));
    lab.cloud.account().quotas.security_groups_per_nlb = 1;
    lab.add_balancer(&web(&[
        ("name", "first"),
        ("address-type", "intranet"),
        ("ip-version", "dualstack"),
        ("ipv6-address-type", "internet"),
        ("resource-group-id", "rg-1"),
        ("cross-zone-enabled", "off"),
        ("security-group-ids", "sg-1"),
        ("bandwidth-package-id", "cbwp-1"),
        ("additional-resource-tags", "team=a b&c,old"),
        ("zone-maps", "cn-hangzhou-a:vsw-a:10.0.0.9,cn-hangzhou-b:vsw-b::eip-1"),
    ]));
    let expected = json!({
        "LoadBalancerName": "first", "AddressType": null, "AddressIpVersion": "DualStack", "Ipv6AddressType": "Internet",
        "ResourceGroupId": "rg-1", "CrossZoneEnabled": false, "SecurityGroupIds": ["sg-1"], "BandwidthPackageId": "cbwp-1",
        "zones": ["cn-hangzhou-a:vsw-a:10.0.0.9", "cn-hangzhou-b:vsw-b::eip-1"],
    });
    assert_holds(&lab.balancer("web"), &expected);
    assert_holds(&lab.balancer("web")["tags"], &json!({"team": "a b&c", "old": ""}));
    assert_eq!(super::group(&lab, GROUP)["ResourceGroupId"], "rg-1");
    assert_a_restart_writes_nothing(&mut lab, "web");

    let changes = [
        ("name", "second"),
        ("address-type", "internet"),
        ("ipv6-address-type", "intranet"),
        ("cross-zone-enabled", "on"),
        ("security-group-ids", "sg-2"),
        ("bandwidth-package-id", "cbwp-2"),
        ("additional-resource-tags", "team=d"),
        ("zone-maps", "cn-hangzhou-a:vsw-a,cn-hangzhou-c:vsw-c"),
    ];
    lab.change_service("web", &annotated(&changes));
    let expected = json!({
        "LoadBalancerName": "second", "AddressType": "Internet", "Ipv6AddressType": null, "CrossZoneEnabled": null,
        "SecurityGroupIds": ["sg-2"], "BandwidthPackageId": "cbwp-2", "zones": ["cn-hangzhou-a:vsw-a", "cn-hangzhou-c:vsw-c"],
    });
    assert_holds(&lab.balancer("web"), &expected);
    assert_holds(&lab.balancer("web")["tags"], &json!({"team": "d", "old": null, "ack.aliyun.com": "c0ffee"}));

    lab.change_service("web", &annotated(&[("security-group-ids", ""), ("bandwidth-package-id", ""), ("name", "")]));
    let expected = json!({"SecurityGroupIds": null, "BandwidthPackageId": null, "LoadBalancerName": "second"});
    assert_holds(&lab.balancer("web"), &expected);
}

#[test]
fn a_change_to_what_is_fixed_fails_after_the_other_work() {
    let lab = running(1);
    lab.add_balancer(&web(&[]));
    lab.cluster.patch_service("web", &annotated(&[("ip-version", "DualStack"), ("idle-timeout", "30")]));
    lab.cluster.wait_event_saying("web", FAILED, "loadbalancer-ip-version");
    assert_eq!(lab.balancer("web")["listeners"]["TCP:80"]["IdleTimeout"], 30);
}

#[test]
fn a_bad_annotation_is_named_and_the_load_balancer_stays_up_and_follows_the_nodes() {
    let lab = running(1);
    lab.add_balancer(&web(&[]));
    let before = lab.cloud.state();
    for (name, value, allowed) in [
        ("protocol-port", "http:80", "`TCPSSL`"),
        ("protocol-port", "tcpssl:80", "needs a certificate"),
        ("listener-port-range", "1-9:80", "backend-type: eni"),
        ("server-group-type", "Pod", "`Instance` or `Ip`"),
        ("cross-zone-enabled", "yes", "`on` or `off`"),
        ("cps", "many", "an integer"),
    ] {
        lab.annotate("web", name, Some(value));
        lab.cluster.wait_event_saying("web", FAILED, allowed);
        assert_eq!(lab.cloud.state(), before, "{name}");
        lab.annotate("web", name, None);
    }
    lab.annotate("web", "zone-maps", Some("nowhere"));
    lab.cluster.wait_event_saying("web", FAILED, "zone:vswitch");
    lab.add_node(2);
    lab.wait_backends(GROUP, &[NODE_1, NODE_2]);
}

#[test]
fn without_two_zones_nothing_is_made() {
    let lab = running(1);
    lab.cluster.create(&web(&[("zone-maps", "")]));
    lab.cluster.wait_event_saying("web", FAILED, "zone:vswitch");
    lab.annotate("web", "zone-maps", Some("cn-hangzhou-a:vsw-a"));
    lab.cluster.wait_event_saying("web", FAILED, "at least two zones");
    assert_eq!((lab.cloud.state(), lab.balancer("web")), (json!({}), Value::Null));
}
