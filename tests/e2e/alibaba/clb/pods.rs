use lab::{
    alibaba::{Interface, Pod},
    eventually,
};

use super::*;

fn pod(number: u32) -> Pod {
    Pod::numbered(number, "node-1")
}

fn with_interfaces<const N: usize>(lab: &Alibaba, pods: [Pod; N]) -> [Pod; N] {
    pods.iter().for_each(|pod| lab.cloud.account().add_interface(pod.interface()));
    pods
}

/// Its status and reason.
fn gate(lab: &Alibaba, pod: &Pod) -> Option<String> {
    let pod = lab.cluster.get(&pod.path())?;
    let conditions = pod["status"]["conditions"].as_array()?;
    let gate = conditions.iter().find(|condition| condition["type"] == "service.readiness.alibabacloud.com/web")?;
    Some(format!("{} {}", gate["status"].as_str()?, gate["reason"].as_str()?))
}

#[track_caller]
fn wait_gate(lab: &Alibaba, pod: &Pod, expected: &str) {
    eventually(&format!("the gate of {} says {expected}", pod.name), || {
        gate(lab, pod).is_some_and(|said| said == expected)
    });
}

#[test]
fn interfaces_are_looked_up_in_batches_and_once_for_each_pod() {
    let mut lab = lab_with(1);
    let service = web(&[]).eni();
    let pods =
        with_interfaces(&lab, std::array::from_fn::<_, 151, _>(|number| pod(u32::try_from(number).unwrap() + 1)));
    lab.set_endpoints(&service, &pods[..150]);
    lab.start().add_balancer(&service);
    assert_eq!((lab.cloud.account().backends(POD_GROUP).len(), lab.cloud.calls.count("ecs:*")), (150, 2));

    // The first address has passed to another pod, on another interface.
    let heir = Pod::new("heir", &pods[0].ip, "node-1");
    lab.cloud.account().remove_interface("eni-pod-1");
    lab.cloud.account().add_interface(heir.interface());
    lab.set_endpoints(&service, &[heir, pods[1].clone(), pods[150].clone()]);
    lab.wait_backends(POD_GROUP, &["eni eni-heir 10.2.0.1 port=8080 weight=100", "eni eni-pod-2", "eni eni-pod-151"]);
    let asked = lab.cloud.calls.named("ecs:*").pop().unwrap().input;
    assert_eq!((&asked["PrivateIpAddress.2"], &asked["PrivateIpAddress.3"]), (&json!("10.2.0.151"), &Value::Null));
}

#[test]
fn ports_with_one_named_target_share_a_group_also_when_endpoints_are_read() {
    let mut lab = lab_with(1);
    lab.config(&json!({"serviceBackendType": "eni", "featureGates": "EndpointSlice=false"})).start();
    let named =
        json!([{"name": "a", "port": 80, "targetPort": "http"}, {"name": "b", "port": 81, "targetPort": "http"}]);
    let service = web(&[]).spec(&json!({"ports": named, "allocateLoadBalancerNodePorts": false}));
    lab.add_balancer(&service);
    lab.set_legacy_endpoints(&service, &with_interfaces(&lab, [pod(1), pod(2).ready(false)]));
    let group = "k8s/http/web/default/c0ffee";
    lab.wait_backends(group, &["eni eni-pod-1 10.2.0.1 port=8080"]);
    let balancer = lab.balancer("web");
    assert_eq!((keys(&balancer["groups"]), &balancer["listeners"]["tcp:81"]["group"]), (vec![group], &json!(group)));
}

#[test]
fn ipv6_pods_are_backends_where_the_gate_and_both_annotations_ask() {
    let mut lab = lab_with(1);
    lab.config(&json!({"featureGates": "IPv6DualStack=true"})).start();
    let service = web(&[("ip-version", "ipv6")]).eni();
    lab.cloud.account().add_interface(Interface::new("eni-both", &["10.2.0.1", "2408:4000::1"]));
    lab.set_slice(&service, "v4", &[pod(1)]);
    lab.set_slice(&service, "v6", &[Pod::new("pod-1", "2408:4000::1", "node-1")]);
    lab.add_balancer(&service);
    lab.wait_backends(POD_GROUP, &["eni eni-both 10.2.0.1"]);
    lab.annotate("web", "backend-ip-version", Some("ipv6"));
    lab.wait_backends(POD_GROUP, &["eni eni-both 2408:4000::1"]);
}

#[test]
fn a_gate_opens_when_the_containers_are_ready_and_the_pod_is_registered() {
    let mut lab = lab_with(1);
    let (service, gated, plain) = (web(&[]).eni(), pod(1).gated("web"), pod(2).ready(false));
    let containers = |status| json!({"status": {"conditions": [{"type": "ContainersReady", "status": status}]}});
    lab.add_pod(&gated);
    lab.add_pod(&plain);
    lab.cluster.patch(&format!("{}/status", gated.path()), &containers("False"));
    lab.set_endpoints(&service, &[gated.clone(), plain]);
    lab.start().add_balancer(&service);
    lab.wait_backends(POD_GROUP, &[]);

    let held = lab.cloud.calls.on("slb:AddVServerGroupBackendServers").hold();
    lab.cluster.patch(&format!("{}/status", gated.path()), &containers("True"));
    held.wait_hit();
    assert_eq!(gate(&lab, &gated), None);
    held.clear();
    wait_gate(&lab, &gated, "True ServerRegistered");
    lab.wait_backends(POD_GROUP, &["eni eni-pod-1"]);

    // Its endpoint is still not ready, which must not get it removed.
    wait_passes(lab.restart(), 1);
    assert_eq!(writes(&lab), [""; 0]);
    assert!(
        lab.cluster
            .requests()
            .iter()
            .all(|request| request.resource != "pods" || matches!(&*request.verb, "list" | "watch"))
    );
}

#[test]
fn a_gate_also_opens_behind_a_node_and_for_a_pod_that_is_published_before_it_is_ready() {
    let lab = running(1);
    let (service, pods) = (web(&[]).local(), [pod(1).gated("web"), pod(2).gated("web").ready(true)]);
    lab.set_endpoints(&service, &pods);
    lab.add_balancer(&service);
    for pod in &pods {
        lab.add_pod(pod);
        wait_gate(&lab, pod, "True ServerRegistered");
    }
    lab.wait_backends(GROUP, &["ecs i-node001x port=30080 weight=2"]);
}

#[test]
fn a_pod_without_an_interface_holds_back_removals_unless_it_is_outside_the_vpc() {
    let lab = running(1);
    let (service, outside, late) = (web(&[]).eni(), Pod::new("outside", "172.31.0.1", "node-1"), pod(3).gated("web"));
    let [old, new] = with_interfaces(&lab, [pod(1), pod(2)]);
    lab.set_endpoints(&service, &[old, outside.clone()]);
    lab.add_balancer(&service);
    lab.cluster.wait_event_saying("web", "SkipSyncBackends", "outside the VPC: 172.31.0.1");

    lab.add_pod(&late);
    lab.cloud.account().remove_interface("eni-pod-3");
    lab.set_endpoints(&service, &[new, outside, late.clone()]);
    wait_gate(&lab, &late, "False ServerInvalidServer");
    lab.wait_backends(POD_GROUP, &["eni eni-pod-1", "eni eni-pod-2"]);

    lab.cloud.account().add_interface(late.interface());
    wait_gate(&lab, &late, "True ServerRegistered");
    lab.wait_backends(POD_GROUP, &["eni eni-pod-2", "eni eni-pod-3"]);
}

#[test]
fn the_annotation_overrides_the_environment_and_that_the_config() {
    let mut lab = lab_with(1);
    lab.config(&json!({"serviceBackendType": "ecs"})).manager.env("SERVICE_FORCE_BACKEND_ENI", "true").start();
    lab.add_balancer(&web(&[]));
    assert_eq!(keys(&lab.balancer("web")["groups"]), [POD_GROUP]);
    lab.change_service(
        "web",
        &json!({"metadata": {"annotations": {"service.beta.kubernetes.io/backend-type": "ecs"}}}),
    );
    assert_eq!(keys(&lab.balancer("web")["groups"]), [GROUP]);
}
