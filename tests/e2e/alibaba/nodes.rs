//! Nodes and their instances.

use lab::{
    alibaba::{Alibaba, Instance},
    cloud::{Node, UNINITIALIZED, has_taint},
    eventually,
    object::{condition, items, text},
};
use serde_json::{Value, json};

use super::{lab_of, wait_calls, wait_network};

const DESCRIBE: &str = "ecs:DescribeInstances";
const MODIFY: &str = "ecs:ModifyNetworkInterfaceAttribute";
const EXCLUDE: &str = "service.alibabacloud.com/exclude-node";

fn addresses(node: &Value) -> Vec<String> {
    let line = |held: &Value| format!("{} {}", text(&held["type"]), text(&held["address"]));
    items(&node["status"]["addresses"]).iter().map(line).collect()
}

fn checking(number: u32) -> Instance {
    Instance { source_dest_check: true, ..Alibaba::instance(number) }
}

fn wait_untainted(lab: &Alibaba, name: &str) -> Value {
    lab.cluster.wait_node(name, "it has lost its taint", |node| !has_taint(node, UNINITIALIZED))
}

#[test]
fn a_node_gets_its_addresses_and_labels_and_without_routes_no_network_condition() {
    let mut lab = lab_of("node");
    lab.config(&json!({"featureGates": "IPv6DualStack=true"})).cloud.account().add_instance(Instance {
        public_ip: Some("203.0.113.1".into()),
        eip: Some("203.0.113.2".into()),
        ipv6: Some("fd00::1".into()),
        tags: [("ack.alibabacloud.com/nodepool-id".into(), "np-1".into())].into(),
        ..checking(1)
    });
    lab.start().cluster.create(&Node::new("node-1").provider_id("alicloud://cn-hangzhou.i-node001x"));
    let node = lab.cluster.wait_initialized("node-1");
    let expected = ["ExternalIP 203.0.113.1", "ExternalIP 203.0.113.2", "InternalIP 10.1.0.2", "InternalIP fd00::1"];
    assert_eq!(addresses(&node), [&expected[..], &["Hostname node-1"]].concat());
    let mut labels = Alibaba::initialized_node(1)["metadata"]["labels"].clone();
    labels["node.alibabacloud.com/nodepool-id"] = "np-1".into();
    assert_eq!(node["metadata"]["labels"], labels);
    assert_eq!(node["spec"]["providerID"], "alicloud://cn-hangzhou.i-node001x");
    assert_eq!(condition(&node, "NetworkUnavailable"), None);
    assert_eq!(lab.cloud.state(), json!({}), "the source/destination check is off");

    lab.restart().add_node(2);
    lab.cluster.wait_initialized("node-2");
    assert_eq!(lab.cloud.calls.writes(), [""; 0]);
    assert!(lab.cluster.object_writes().iter().all(|write| write.ends_with("node-2")));
}

#[test]
fn nodes_are_looked_up_in_batches_each_in_its_own_region() {
    let mut lab = lab_of("node");
    (1..=6).for_each(|number| drop(lab.add_node(number)));
    lab.cloud.account().add_instance(Instance { region: "cn-beijing".into(), ..Alibaba::instance(7) });
    lab.cluster.create(&Node::new("node-7").provider_id("cn-beijing.i-node007x"));
    lab.flag("--node-reconcile-batch-size=3").start();
    (1..=6).for_each(|number| drop(lab.cluster.wait_initialized(&format!("node-{number}"))));
    assert_eq!(
        lab.cluster.wait_initialized("node-7")["metadata"]["labels"]["topology.kubernetes.io/region"],
        "cn-beijing"
    );
    let calls = lab.cloud.calls.named(DESCRIBE);
    let sizes: Vec<_> = calls.iter().map(|call| text(&call.input["InstanceIds"]).split(',').count()).collect();
    assert_eq!(sizes, [3, 3, 1]);
    assert!(lab.metrics().contains(r#"ccm_node_latencies_duration_milliseconds_bucket{verb="reconcile",le="500"}"#));
}

#[test]
fn the_kubelets_address_stands_alone_or_keeps_the_node_untouched() {
    let mut lab = lab_of("node");
    let provided = "alpha.kubernetes.io/provided-node-ip";
    lab.add_node_as(1, &Alibaba::node(1).annotation(provided, "10.1.0.2"));
    let wrong = lab.add_node_as(2, &Alibaba::node(2).annotation(provided, "10.9.9.9"));
    let nameless = lab.cluster.create(&Node::new("nameless"));
    lab.start();
    assert_eq!(addresses(&lab.cluster.wait_initialized("node-1")), ["InternalIP 10.1.0.2"]);
    lab.cluster.wait_event_saying("node-2", "SyncNodeFailed", "10.9.9.9");
    assert_eq!((lab.cluster.node("node-2"), lab.cluster.node("nameless")), (Some(wrong), Some(nameless)));
}

#[test]
fn a_failed_initialisation_keeps_the_taint_and_is_retried_without_undoing_the_route() {
    let mut lab = lab_of("node,route");
    let fault = lab.cloud.calls.on(MODIFY).always().fail(403, "Forbidden.RAM");
    lab.cloud.account().add_instance(checking(1));
    lab.with_routes().start().cluster.create(&Alibaba::node(1));
    lab.cluster.wait_event_saying("node-1", "SyncNodeFailed", "Forbidden.RAM");
    assert!(has_taint(&wait_network(&lab, "node-1", "False"), UNINITIALIZED));

    fault.clear();
    let node = lab.cluster.wait_initialized("node-1");
    assert_eq!(condition(&node, "NetworkUnavailable").unwrap()["status"], "False");
    assert_eq!(lab.cloud.state()["source_dest_check_on"], Value::Null);
}

#[test]
fn the_source_check_stays_on_for_an_old_node_and_when_the_flag_says_so() {
    let mut lab = lab_of("node");
    [1, 2].into_iter().for_each(|number| lab.cloud.account().add_instance(checking(number)));
    lab.cluster.create(&Alibaba::node(1).initialized());
    lab.start().cluster.wait_initialized("node-1");
    lab.flag("--skip-disable-source-dest-check").restart().cluster.create(&Alibaba::node(2));
    lab.cluster.wait_initialized("node-2");
    assert_eq!(lab.cloud.state()["source_dest_check_on"], json!(["eni-node001x", "eni-node002x"]));
}

#[test]
fn an_excluded_node_is_initialised_but_never_marked_unrouted() {
    let mut lab = lab_of("node");
    lab.add_node(1);
    lab.add_node_as(2, &Alibaba::node(2).label(EXCLUDE, ""));
    lab.with_routes().start();
    let unrouted = lab.cluster.wait_initialized("node-1");
    assert_eq!(condition(&unrouted, "NetworkUnavailable").unwrap()["reason"], "NoRouteCreated");
    assert_eq!(condition(&lab.cluster.wait_initialized("node-2"), "NetworkUnavailable"), None);
}

#[test]
fn only_a_silent_node_whose_instance_is_gone_is_deleted() {
    let mut lab = lab_of("node");
    let silent = |number| Alibaba::initialized_node(number).ready("Unknown");
    lab.add_node_as(1, &silent(1));
    lab.cloud.account().add_instance(Instance { status: "Stopped".into(), ..Alibaba::instance(2) });
    lab.cluster.create(&silent(2));
    lab.cluster.create(&silent(3).label(EXCLUDE, "true"));
    lab.cluster.create(&silent(4).provider_id("ack-hybrid://a.b"));
    lab.cluster.create(&silent(5).provider_id("kind://docker/a.b"));
    lab.cluster.create(&Alibaba::initialized_node(6).ready("False"));
    lab.cluster.create(&silent(7));
    lab.cloud.calls.set_page_limit(1);
    lab.start().cluster.wait_node_gone("node-7");
    lab.cluster.wait_event("node-7", "DeletedNode");
    assert_eq!(lab.cluster.list("/api/v1/nodes").len(), 6);

    lab.cluster.set_ready("node-6", "Unknown");
    lab.cluster.wait_node_gone("node-6");
}

#[test]
fn no_failed_or_doubtful_lookup_deletes_a_node() {
    let mut lab = lab_of("node");
    lab.add_node_as(1, &Alibaba::initialized_node(1).ready("Unknown"));
    let on = || lab.cloud.calls.on(DESCRIBE).always();
    let faults: [&dyn Fn() -> _; 5] = [
        &|| on().fail(404, "InvalidAccessKeyId.NotFound"),
        &|| on().truncate(),
        &|| on().replace_reply("{}"),
        &|| on().replace_reply(r#"{"TotalCount":1,"Instances":{"Instance":[]}}"#),
        &|| on().replace_reply(r#"{"NextToken":"again","Instances":{"Instance":[]}}"#),
    ];
    for (index, fault) in faults.into_iter().enumerate() {
        let (fault, process) = (fault(), lab.manager.replica(&format!("try-{index}"), &[]));
        eventually("the lookup has failed", || process.log().contains("leaving the Node"));
        drop(process);
        fault.clear();
    }
    assert!(lab.start().cluster.node("node-1").is_some());
}

#[test]
fn a_lingjun_node_only_loses_its_taint_and_goes_when_eflo_does_not_know_it() {
    let mut lab = lab_of("node");
    let lingjun = |name: &str| Node::new(name).provider_id(name).label("alibabacloud.com/lingjun-worker", "true");
    lab.cloud.account().lingjun_nodes.insert("known".into());
    let created = lab.cluster.create(&lingjun("known"));
    lab.cluster.create(&lingjun("tianwen").label("alibabacloud.com/lingjun-tianwen-environment", "").ready("Unknown"));
    lab.cluster.create(&lingjun("lost"));
    lab.with_routes().start();
    assert_eq!(wait_untainted(&lab, "known")["status"], created["status"]);
    wait_untainted(&lab, "lost");
    assert_eq!(lab.cloud.calls.count("eflo:*"), 0);

    lab.cluster.set_ready("known", "Unknown");
    wait_calls(&lab, "eflo:DescribeNode", 1);
    lab.cluster.set_ready("lost", "Unknown");
    lab.cluster.wait_node_gone("lost");
    assert!(lab.cluster.node("known").is_some() && has_taint(&lab.cluster.node("tianwen").unwrap(), UNINITIALIZED));
}
