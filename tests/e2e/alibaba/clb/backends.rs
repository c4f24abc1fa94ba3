use lab::{alibaba::Pod, cloud::Node};

use super::*;

#[test]
fn only_fit_nodes_are_backends_and_they_follow_changes() {
    let lab = running(2);
    let node = Alibaba::initialized_node;
    let unfit = [
        node(4).label("node-role.kubernetes.io/master", ""),
        node(5).label("node.kubernetes.io/exclude-from-external-load-balancers", ""),
        node(6).label("service.alibabacloud.com/exclude-node", ""),
        node(7).taint("ToBeDeletedByClusterAutoscaler"),
        node(8).ready("False"),
        node(9).label("type", "virtual-kubelet"),
        Node::new("no-provider-id"),
    ];
    (4..).zip(&unfit).for_each(|(number, node)| drop(lab.add_node_as(number, node)));
    lab.add_balancer(&web(&[]));
    lab.wait_backends(GROUP, &[NODE_1, NODE_2]);

    lab.cluster.set_ready("node-1", "Unknown");
    lab.cluster.patch_node("node-2", &json!({"spec": {"unschedulable": true}}));
    lab.add_node_as(3, &node(3));
    lab.wait_backends(GROUP, &[NODE_2, NODE_3]);
    lab.annotate("web", "remove-unscheduled-backend", Some("on"));
    lab.wait_backends(GROUP, &[NODE_3]);
    lab.annotate("web", "backend-label", Some("pool=edge,size=big"));
    lab.wait_backends(GROUP, &[]);
    lab.cluster.wait_event("web", "UnAvailableLoadBalancer");
    lab.cluster.patch_node("node-3", &json!({"metadata": {"labels": {"pool": "edge", "size": "big"}}}));
    lab.wait_backends(GROUP, &[NODE_3]);
    assert_eq!(passes(&lab, "Fail"), 0);
}

#[test]
fn a_change_that_moves_no_backend_costs_no_call_and_one_that_does_costs_two() {
    let lab = running(2);
    let service = lab.add_balancer(&web(&[]));
    wait_passes(&lab, 1);
    lab.cloud.calls.forget();
    lab.cluster.patch_node("node-1", &json!({"metadata": {"labels": {"new": "label"}}}));
    wait_passes(&lab, 2);
    lab.set_endpoints(&service, &[Pod::numbered(1, "node-1")]);
    wait_passes(&lab, 3);
    lab.cluster.delete_node("node-2");
    lab.wait_backends(GROUP, &[NODE_1]);
    let calls: Vec<_> = lab.cloud.calls.named("slb:*").into_iter().map(|call| call.name).collect();
    assert_eq!(calls, ["slb:DescribeVServerGroupAttribute", "slb:RemoveVServerGroupBackendServers"]);
}

#[test]
fn backends_go_in_batches_and_new_ones_before_old_ones_leave() {
    let mut lab = lab_with(5);
    lab.flag("--sg-batch-size=2")
        .start()
        .add_balancer(&web(&[("backend-label", "topology.kubernetes.io/zone=cn-hangzhou-a")]));
    lab.cloud.calls.forget();
    lab.change_service("web", &annotated(&[("backend-label", "topology.kubernetes.io/zone=cn-hangzhou-b")]));
    assert_eq!(writes(&lab), ["Add", "Add", "Remove"].map(|verb| format!("{verb}VServerGroupBackendServers")));
    lab.wait_backends(GROUP, &[NODE_1, NODE_3, "ecs i-node005x"]);
}

#[test]
fn at_the_quota_old_backends_leave_first() {
    let lab = running(2);
    lab.cloud.account().quotas.backends_per_clb = 1;
    lab.add_balancer(&web(&[("backend-label", "kubernetes.io/hostname=node-1")]));
    lab.change_service("web", &annotated(&[("backend-label", "kubernetes.io/hostname=node-2")]));
    lab.wait_backends(GROUP, &[NODE_2]);
    assert_eq!(passes(&lab, "Fail"), 0);
}

#[test]
fn a_local_service_weighs_nodes_by_their_endpoints_and_registers_virtual_pods() {
    let lab = running(3);
    lab.cluster.create(&Node::new("virtual").ready("False").label("type", "virtual-kubelet"));
    let (service, pod) = (web(&[]).local(), Pod::numbered);
    lab.cloud.account().add_interface(pod(5, "virtual").interface());
    lab.set_endpoints(
        &service,
        &[pod(1, "node-1"), pod(2, "node-1"), pod(3, "node-2"), pod(4, "node-3").ready(false), pod(5, "virtual")],
    );
    lab.set_slice(&service, "b", &[pod(1, "node-1"), pod(6, "node-3").terminating()]);
    lab.add_balancer(&service);
    let weighs = |node, weight| format!("{node} port=30080 weight={weight}");
    lab.wait_backends(GROUP, &[&weighs(NODE_1, 2), &weighs(NODE_2, 1), "eni eni-pod-5 10.2.0.5 port=8080 weight=1"]);

    let crowd: Vec<_> = (10..260).map(|number| pod(number, if number < 210 { "node-2" } else { "node-3" })).collect();
    lab.set_endpoints(&service, &crowd);
    lab.wait_backends(GROUP, &[&weighs(NODE_1, 1), &weighs(NODE_2, 100), &weighs(NODE_3, 25)]);
    lab.cluster.delete("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/web-a");
    lab.wait_backends(GROUP, &[&weighs(NODE_1, 1)]);
}

#[test]
fn weights_change_unless_they_are_to_be_left_alone() {
    let lab = running(1);
    lab.add_balancer(&web(&[]));
    lab.change_service("web", &annotated(&[("default-weight", "0")]));
    lab.wait_backends(GROUP, &["ecs i-node001x port=30080 weight=0"]);
    lab.change_service("web", &annotated(&[("default-weight", "40"), ("ignore-weight-update", "on")]));
    lab.add_node_as(2, &Alibaba::initialized_node(2));
    lab.wait_backends(GROUP, &["ecs i-node001x port=30080 weight=0", "ecs i-node002x port=30080 weight=40"]);
}

#[test]
fn a_group_that_holds_somebody_elses_backend_is_emptied_of_ours_and_kept() {
    let lab = running(2);
    lab.add_balancer(&service("web", &[80, 81], &[]));
    edit_backend(
        &lab,
        "AddVServerGroupBackendServers",
        &json!({"ServerId": "i-node002x", "Port": 22, "Description": "by-hand"}),
    );
    lab.change_service("web", &ports(&[81]));
    assert_eq!(lab.balancer("web")["groups"][GROUP], json!(["ecs i-node002x port=22 weight=100 by-hand"]));
}

#[test]
fn with_the_filter_a_local_service_follows_only_its_endpoints() {
    let mut lab = lab_with(2);
    let local = web(&[]).local();
    lab.set_endpoints(&local, &[Pod::numbered(1, "node-1")]);
    lab.config(&json!({"featureGates": "FilterServiceOnNodeChange=true"})).start().add_balancer(&local);
    lab.add_balancer(&service("other", &[81], &[]));
    lab.cluster.set_ready("node-1", "False");
    lab.wait_backends("k8s/30081/other/default/c0ffee", &[NODE_2]);
    lab.wait_backends(GROUP, &[NODE_1]);
    lab.set_endpoints(&local, &[Pod::numbered(1, "node-1"), Pod::numbered(2, "node-2")]);
    lab.wait_backends(GROUP, &[NODE_2]);
}
