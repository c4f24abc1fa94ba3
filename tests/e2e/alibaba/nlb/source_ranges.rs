//! The security group behind `loadBalancerSourceRanges`.

use lab::alibaba::Alibaba;
use lab::cloud::balancer_name;
use serde_json::{Value, json};

use super::{FAILED, add_security_group, assert_a_restart_writes_nothing, keys, running, web};

const LABEL: &str = "service.k8s.alibaba/security-group-id";
const DROP: &str = "Drop 100 ALL -1/-1 0.0.0.0/0 k8s.default.web.c0ffee";

fn ranges(ranges: &[&str]) -> Value {
    json!({"spec": {"loadBalancerSourceRanges": ranges}})
}

fn accept(range: &str) -> String {
    format!("Accept 1 ALL -1/-1 {range} k8s.default.web.c0ffee")
}

fn firewall(lab: &Alibaba) -> Value {
    lab.cloud.state()["security_groups"][format!("k8s-nlb-{}", balancer_name(&lab.cluster.service("web").unwrap()))]
        .take()
}

#[test]
fn the_rules_follow_the_ranges_and_the_group_goes_with_them() {
    let mut lab = running(1);
    add_security_group(&lab, "sg-own");
    let created = lab.add_balancer(&web(&[("security-group-ids", "sg-own")]).with(&ranges(&["192.0.2.0/24"])));
    let id = &created["metadata"]["labels"][LABEL];
    assert_eq!(lab.balancer("web")["SecurityGroupIds"], json!([id, "sg-own"]));
    assert_eq!(firewall(&lab)["SecurityGroupType"], "enterprise");
    assert_eq!(firewall(&lab)["rules"], json!([accept("192.0.2.0/24"), DROP]));
    assert_a_restart_writes_nothing(&mut lab, "web");

    let rule =
        json!({"IpProtocol": "TCP", "PortRange": "22/22", "SourceCidrIp": "192.0.2.0/24", "Description": "by-hand"});
    lab.cloud.console("ecs:AuthorizeSecurityGroup", &json!({"SecurityGroupId": id, "Permissions": [rule]}));
    lab.cloud.account().quotas.rules_per_security_group = 4;
    lab.change_service("web", &ranges(&["2001:db8::/32"]));
    let (theirs, drop_ipv6) = ("Accept 1 TCP 22/22 192.0.2.0/24 by-hand", DROP.replace("0.0.0.0/0", "::/0"));
    assert_eq!(firewall(&lab)["rules"], json!([accept("2001:db8::/32"), theirs, DROP, drop_ipv6]));

    assert!(lab.change_service("web", &ranges(&[]))["metadata"]["labels"][LABEL].is_null());
    assert_eq!(lab.balancer("web")["SecurityGroupIds"], json!(["sg-own"]));
    assert_eq!(keys(&lab.cloud.state()["security_groups"]), ["sg-own"]);
}

#[test]
fn no_port_opens_before_its_ranges_hold_and_a_group_that_was_never_joined_is_not_leaked() {
    let lab = running(1);
    lab.cloud.calls.on("nlb:LoadBalancerJoinSecurityGroup").always().fail(403, "Forbidden.RAM");
    lab.cluster.create(&web(&[]).with(&ranges(&["192.0.2.0/24"])));
    lab.cluster.wait_event_saying("web", FAILED, "Forbidden.RAM");
    assert_eq!(lab.cloud.calls.count("nlb:CreateListener"), 0);

    lab.cluster.patch_service("web", &ranges(&[]));
    lab.wait_address("web");
    lab.cluster.remove_service("web");
    assert_eq!(lab.cloud.state(), json!({}));
}

#[test]
fn without_ranges_no_right_to_security_groups_is_needed() {
    let lab = running(1);
    lab.cloud.calls.on("ecs:DescribeSecurityGroups").always().fail(403, "Forbidden.RAM");
    add_security_group(&lab, "sg-own");
    lab.add_balancer(&web(&[("security-group-ids", "sg-own")]));
    lab.change_service("web", &super::ports(&[81]));
    lab.cluster.remove_service("web");
    assert_eq!(keys(&lab.cloud.state()), ["security_groups"]);
}
