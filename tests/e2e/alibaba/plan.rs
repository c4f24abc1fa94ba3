//! `deckhand plan alibaba`

use std::collections::BTreeSet;

use lab::{
    alibaba::{Alibaba, Annotated as _, Pod, nlb_service},
    cloud::{Plan, Service},
    eventually,
};
use serde_json::json;

use super::{lab_of, ports, wait_network};

const READ: [&str; 4] = ["nodes", "services", "endpointslices", "pods"];

/// The flag that logs in with no right but to list these.
fn listing(lab: &Alibaba, resources: &[&str]) -> String {
    let kubeconfig = lab.cluster.grant_listing(resources).unwrap();
    format!("--kubeconfig={}", lab.manager.write(&resources.join("-"), kubeconfig.to_yaml()).display())
}

/// Two Nodes with their routes, the CLB `classic` and the NLB `network`, and no process.
fn converged() -> Alibaba {
    let mut lab = lab_of("node,route,service,nlb");
    lab.add_nodes(2);
    lab.with_routes().start();
    lab.add_balancer(&Service::new("classic").with(&ports(&[80])));
    let network = nlb_service("network").with(&ports(&[81]));
    lab.add_balancer(&network.spec(&json!({"loadBalancerSourceRanges": ["192.0.2.0/24"]})));
    ["node-1", "node-2"].into_iter().for_each(|node| drop(wait_network(&lab, node, "False")));
    lab.kill();
    lab
}

/// With `(new)` for the ID of each resource that is not named in `known`.
fn without_new_ids(changes: BTreeSet<String>, known: &str) -> BTreeSet<String> {
    let is_id = |word: &str| ["lb-", "nlb-", "rsp-", "sg-", "sgp-"].iter().any(|prefix| word.starts_with(prefix));
    let hide = |change: String| {
        let new: Vec<_> = change.split([' ', '/']).filter(|word| is_id(word) && !known.contains(word)).collect();
        new.into_iter().fold(change.clone(), |change, id| change.replace(id, "(new)"))
    };
    changes.into_iter().map(hide).collect()
}

#[test]
fn the_plan_is_what_the_controller_then_does_and_making_it_writes_nothing() {
    let mut lab = converged();
    let flags = [&*listing(&lab, &READ), "--leader-elect=true", "--dry-run"];
    Plan::of(&lab.manager, &flags).assert_safe();

    let classic = lab.balancer_id("classic").unwrap();
    lab.cluster.patch_service("classic", &ports(&[82]));
    lab.cluster.delete_service("network");
    let fresh = nlb_service("fresh").with(&ports(&[83]));
    lab.cluster.create(&fresh.spec(&json!({"loadBalancerSourceRanges": ["192.0.2.0/24"]})));
    let (direct, pod) = (Service::new("direct").with(&ports(&[84])).eni(), Pod::numbered(1, "node-1").gated("direct"));
    lab.add_pod(&pod);
    lab.set_endpoints(&lab.cluster.create(&direct), &[pod]);
    lab.add_node(3);
    lab.cloud.calls.forget();
    lab.cluster.forget_requests();
    let plan = Plan::of(&lab.manager, &flags).exits(3);
    assert_eq!(lab.cloud.calls.writes(), [""; 0]);
    let asked = || lab.cluster.requests().into_iter().map(|request| request.verb).collect::<Vec<_>>();
    assert_eq!(eventually("the requests are audited", || Some(asked()).filter(|verbs| verbs.len() >= 4)), ["list"; 4]);
    assert!(plan.changes_for("Node node-3").contains(&"create route for node-3".into()), "{}", plan.stdout);
    let closes_the_port = |change: &String| change.starts_with(&format!("delete listener {classic}/"));
    assert!(plan.changes_for("Service default/classic").iter().any(closes_the_port), "{}", plan.stdout);
    assert_eq!(plan.json["summary"]["interruptTraffic"], 2);

    let before = lab.manager.log().len();
    lab.start();
    eventually("the plan is empty", || Plan::of(&lab.manager, &[]).code == Some(0));
    // A new CLB's group is planned under its name. It is filled under its ID if the new Node comes later.
    let mut applied = without_new_ids(Plan::applied_in(&lab.manager.log()[before..]), &plan.stdout);
    applied.remove("update server group (new)");
    assert_eq!(applied, plan.changes());
}

#[test]
fn orphans_are_listed_and_change_neither_the_cloud_nor_the_exit_code() {
    let mut lab = converged();
    let ids = ["classic", "network"].map(|name| lab.balancer_id(name).unwrap());
    for name in ["classic", "network"] {
        lab.cluster.patch_service(name, &json!({"metadata": {"finalizers": null}}));
        lab.cluster.remove_service(name);
    }
    lab.cluster.delete_node("node-2");
    let before = lab.cloud.state();
    let orphans = Plan::of(&lab.manager, &[]).exits(0).orphans();
    assert_eq!(orphans[..2], [format!("CLB {}", ids[0]), format!("NLB {}", ids[1])]);
    let kinds: Vec<_> = orphans[2..].iter().map(|orphan| orphan.rsplit_once(' ').unwrap().0).collect();
    assert_eq!(kinds, ["route", "security group", "server group"]);
    assert_eq!(lab.cloud.state(), before);

    lab.config(&json!({"clusterID": "another"})).flag("--controllers=service,nlb");
    Plan::of(&lab.manager, &[]).assert_safe();
}

#[test]
fn whatever_cannot_be_read_makes_the_plan_incomplete() {
    let lab = converged();
    for call in [
        "ecs:DescribeInstances",
        "vpc:DescribeRouteEntryList",
        "slb:DescribeLoadBalancers",
        "slb:DescribeVServerGroupAttribute",
        "nlb:ListServerGroups",
        "nlb:ListServerGroupServers",
        "ecs:DescribeSecurityGroups",
    ] {
        let fault = lab.cloud.calls.on(call).always().fail(403, "Forbidden.RAM");
        Plan::of(&lab.manager, &[]).assert_unread(&call[4..]);
        fault.clear();
    }
    for denied in &READ[1..] {
        let others: Vec<_> = READ.into_iter().filter(|resource| resource != denied).collect();
        Plan::of(&lab.manager, &[&listing(&lab, &others)]).assert_unread(denied);
    }
}

#[test]
fn flags_with_which_the_role_would_not_start_are_not_safe() {
    let mut lab = lab_of("node");
    Plan::of(lab.manager.flag("--leader-elect"), &[]).assert_safe();
    Plan::of(lab.manager.flag("--leader-elect-resource-lock=endpoints"), &[]).assert_unread("only leases");
}
