use lab::cloud::ingress_ip;

use super::*;

const REUSED: (&str, &str) = ("id", "lb-user");
const OVERRIDES: [(&str, &str); 2] = [REUSED, ("force-override-listeners", "true")];

/// `lb-user`, named `theirs`, with the listener `tcp:22` on the group `rsp-user`, named `by-hand`.
fn with_users_balancer() -> Alibaba {
    let lab = running(2);
    lab.cloud.console("slb:CreateLoadBalancer", &json!({"id": "lb-user", "LoadBalancerName": "theirs"}));
    let backends = json!([{"ServerId": "i-node001x", "Port": 22, "Weight": 50, "Description": "by-hand"}]).to_string();
    let group = json!({
        "id": "rsp-user", "LoadBalancerId": "lb-user", "VServerGroupName": "by-hand", "BackendServers": backends,
    });
    lab.cloud.console("slb:CreateVServerGroup", &group);
    let listener = json!({"LoadBalancerId": "lb-user", "ListenerPort": 22, "VServerGroupId": "rsp-user"});
    lab.cloud.console("slb:CreateLoadBalancerTCPListener", &listener);
    lab
}

fn theirs(lab: &Alibaba) -> Value {
    lab.cloud.state()["clb"]["theirs"].take()
}

#[test]
fn a_reused_load_balancer_ends_as_it_began_but_for_a_tag() {
    let lab = with_users_balancer();
    let mut before = theirs(&lab);
    lab.add_balancer(&web(&OVERRIDES));
    lab.add_balancer(&service("groups-only", &[81], &[REUSED]));
    lab.add_balancer(&service("guest", &[22], &[REUSED, ("vgroup-port", "rsp-user:22"), ("weight", "50")]));
    assert_eq!(keys(&theirs(&lab)["listeners"]), ["tcp:22", "tcp:80"]);
    assert_eq!(keys(&theirs(&lab)["groups"]), ["by-hand", GROUP, "k8s/30081/groups-only/default/c0ffee"]);
    let guest = |node| format!("{node} port=30022 weight=25 k8s/30022/guest/default/c0ffee");
    lab.wait_backends("by-hand", &["ecs i-node001x port=22 weight=50 by-hand", &guest(NODE_1), &guest(NODE_2)]);

    ["web", "groups-only", "guest"].into_iter().for_each(|name| lab.cluster.remove_service(name));
    before["tags"] = json!({"kubernetes.reused.by.user": "true"});
    assert_eq!(theirs(&lab), before);
}

#[test]
fn backends_leave_a_users_group_that_the_service_no_longer_names() {
    let lab = with_users_balancer();
    lab.add_balancer(&web(&[REUSED, ("vgroup-port", "rsp-user:80")]));
    lab.change_service("web", &annotated(&[("vgroup-port", "")]));
    lab.wait_backends("by-hand", &["ecs i-node001x port=22"]);
    lab.wait_backends(GROUP, &[NODE_1, NODE_2]);

    let ours = group_id(&lab, "web", GROUP);
    for (id, words) in [(ours.as_str().unwrap(), "is a Service's own"), ("rsp-nowhere", "is not on this load balancer")]
    {
        lab.cluster.apply(&service("guest", &[81], &[REUSED, ("vgroup-port", &format!("{id}:81"))]));
        lab.cluster.wait_event_saying("guest", FAILED, words);
    }
    lab.cluster.remove_service("guest");
    lab.wait_backends(GROUP, &[NODE_1, NODE_2]);
}

#[test]
fn a_port_stays_with_the_service_that_has_it() {
    let lab = with_users_balancer();
    let on_22 = |name, node_port: u16| {
        service(name, &[22], &OVERRIDES).spec(&json!({"ports": [{"port": 22, "nodePort": node_port}]}))
    };
    let holder = || theirs(&lab)["listeners"]["tcp:22"]["group"].take();
    lab.add_balancer(&on_22("first", 30001));
    lab.cluster.create(&on_22("second", 30002));
    lab.cluster.wait_event_saying("second", FAILED, "belongs to Service default/first");
    assert_eq!(
        (holder(), ingress_ip(&lab.cluster.service("second").unwrap())),
        (json!("k8s/30001/first/default/c0ffee"), None)
    );

    lab.cluster.remove_service("first");
    lab.wait_address("second");
    assert_eq!(holder(), "k8s/30002/second/default/c0ffee");
    lab.cluster.create(&on_22("third", 30003));
    lab.cluster.wait_event_saying("third", FAILED, "belongs to Service default/second");
    lab.cluster.remove_service("third");
    assert_eq!(holder(), "k8s/30002/second/default/c0ffee");
}

#[test]
fn what_cannot_be_reused_is_refused_and_never_written() {
    let lab = with_users_balancer();
    lab.cloud.console(
        "slb:CreateLoadBalancer",
        &json!({"id": "lb-api", "Tag": [{"Key": "ack.aliyun.com", "Value": "other"}]}),
    );
    let before = lab.cloud.state();
    for (given, words) in [
        (&[("id", "lb-api")][..], "cannot be reused"),
        (&[("id", "lb-nowhere")], "no such load balancer"),
        (&[OVERRIDES[0], OVERRIDES[1], ("protocol-port", "http:22")], "somebody else's"),
    ] {
        lab.cluster.create(&service("web", &[22], given));
        lab.cluster.wait_event_saying("web", FAILED, words);
        assert_eq!(
            lab.cluster.service("web").unwrap()["metadata"]["finalizers"],
            json!(["service.k8s.alibaba/resources"])
        );
        lab.cluster.remove_service("web");
    }
    assert_eq!(writes(&lab), [""; 0]);

    lab.add_balancer(&web(&[]));
    lab.annotate("web", "id", Some("lb-user"));
    lab.cluster.wait_event_saying("web", FAILED, "published on another");
    lab.cluster.remove_service("web");
    assert_eq!(lab.cloud.state(), before);
}

#[test]
fn a_service_that_names_its_own_load_balancer_or_preserves_a_reused_one_deletes_nothing() {
    let lab = with_users_balancer();
    lab.add_balancer(&web(&[]));
    lab.add_balancer(&service("kept", &[81], &OVERRIDES).set("preserve-lb-on-delete", "true"));
    let before = lab.cloud.state();
    lab.annotate("web", "id", lab.balancer_id("web").as_deref());
    ["web", "kept"].into_iter().for_each(|name| lab.cluster.remove_service(name));
    assert_eq!(lab.cloud.state(), before);
}

#[test]
fn a_service_whose_id_was_changed_leaves_the_one_that_it_was_on_but_its_copy_does_not() {
    let lab = with_users_balancer();
    lab.add_balancer(&web(&OVERRIDES));
    lab.annotate("web", "id", Some("lb-mistyped"));
    lab.cluster.wait_event_saying("web", FAILED, "no such load balancer");
    lab.cluster.remove_service("web");
    assert_eq!((keys(&theirs(&lab)["listeners"]), keys(&theirs(&lab)["groups"])), (vec!["tcp:22"], vec!["by-hand"]));

    // As a namesake in another cluster would have.
    let listener = json!({"LoadBalancerId": "lb-user", "ListenerPort": 80, "VServerGroupId": "rsp-user", "Description": "k8s/80/web/default/c0ffee"});
    lab.cloud.console("slb:CreateLoadBalancerTCPListener", &listener);
    let label = json!({"metadata": {"labels": {"service.k8s.alibaba/loadbalancer-id": "lb-user"}}});
    lab.cluster.create(&web(&[("id", "lb-mistyped"), OVERRIDES[1]]).with(&label));
    lab.cluster.wait_service("web", "it has its finalizer", |service| !service["metadata"]["finalizers"].is_null());
    lab.cluster.remove_service("web");
    assert_eq!(keys(&theirs(&lab)["listeners"]), ["tcp:22", "tcp:80"]);
}

#[test]
fn a_cluster_tag_that_comes_later_stops_neither_the_backends_nor_the_clean_up() {
    let mut lab = with_users_balancer();
    lab.add_balancer(&web(&OVERRIDES));
    let tag = json!([{"Key": "ack.aliyun.com", "Value": "other"}]);
    lab.cloud.console("slb:TagResources", &json!({"ResourceType": "instance", "ResourceId": ["lb-user"], "Tag": tag}));
    lab.restart().cluster.delete_node("node-2");
    lab.wait_backends(GROUP, &[NODE_1]);
    lab.cluster.remove_service("web");
    assert_eq!((keys(&theirs(&lab)["listeners"]), keys(&theirs(&lab)["groups"])), (vec!["tcp:22"], vec!["by-hand"]));
}

#[test]
fn a_preserved_load_balancer_outlives_a_service_that_went_on_to_reuse_another() {
    let lab = with_users_balancer();
    lab.add_balancer(&web(&[("preserve-lb-on-delete", "true")]));
    lab.cluster.patch_service("web", &json!({"spec": {"type": "NodePort"}}));
    lab.cluster.wait_service("web", "it is let go", |service| service["metadata"]["finalizers"].is_null());
    lab.cluster.patch_service("web", &annotated(&[REUSED, ("preserve-lb-on-delete", "")]));
    lab.cluster.patch_service("web", &json!({"spec": {"type": "LoadBalancer"}}));
    lab.wait_address("web");
    lab.cluster.remove_service("web");
    assert_eq!(keys(&lab.cloud.state()["clb"]).len(), 2);
}

#[test]
fn a_listener_that_cannot_be_deleted_is_not_tried_without_a_pause() {
    let lab = with_users_balancer();
    lab.add_balancer(&web(&OVERRIDES));
    lab.cloud.calls.on("slb:DeleteLoadBalancerListener").times(2).fail(403, "Forbidden.RAM");
    lab.cluster.remove_service("web");
    let tries = lab.cloud.calls.named("slb:DeleteLoadBalancerListener");
    assert!(tries[2].time - tries[0].time >= std::time::Duration::from_secs(1));
}
