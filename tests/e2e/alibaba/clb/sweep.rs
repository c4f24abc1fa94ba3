use super::*;

const PAUSE: &str = "deckhand.io/pause-drift-sweep";

fn swept(nodes: u32) -> Alibaba {
    let mut lab = lab_with(nodes);
    lab.flag("--drift-sweep-period=300ms").start().add_balancer(&web(&[("scheduler", "rr")]));
    edit_listener(&lab, "web", &json!({"Scheduler": "sch"}));
    lab
}

fn remove_node_1(lab: &Alibaba) {
    edit_backend(lab, "RemoveVServerGroupBackendServers", &json!({"ServerId": "i-node001x", "Port": 30080}));
}

#[test]
fn the_sweep_puts_back_backends_and_weights_and_nothing_else() {
    let lab = swept(2);
    edit_backend(
        &lab,
        "AddVServerGroupBackendServers",
        &json!({"ServerId": "i-node002x", "Port": 22, "Description": "by-hand"}),
    );
    edit_backend(&lab, "SetVServerGroupAttribute", &json!({"ServerId": "i-node002x", "Port": 30080, "Weight": 1}));
    remove_node_1(&lab);
    lab.wait_backends(GROUP, &[NODE_1, "ecs i-node002x port=30080 weight=100", "ecs i-node002x port=22"]);
    lab.cluster.wait_event("web", "RepairedDrift");

    lab.cloud.calls.forget();
    wait_passes(&lab, passes(&lab, "Success") + 2);
    assert_eq!((writes(&lab), &lab.balancer("web")["listeners"]["tcp:80"]["Scheduler"]), (vec![], &json!("sch")));

    let (id, group) = (lab.balancer_id("web"), group_id(&lab, "web", GROUP));
    lab.cloud.console("slb:DeleteLoadBalancerListener", &json!({"LoadBalancerId": id, "ListenerPort": 80}));
    lab.cloud.console("slb:DeleteVServerGroup", &json!({"VServerGroupId": group}));
    lab.wait_backends(GROUP, &[NODE_1, NODE_2]);
    assert_eq!(lab.balancer("web")["listeners"], json!({}));
}

#[test]
fn pausing_the_sweep_undoes_nothing_even_across_a_restart() {
    let mut lab = swept(1);
    lab.cluster.annotate_service("web", PAUSE, Some("true"));
    wait_passes(lab.restart(), 1);
    remove_node_1(&lab);
    lab.add_balancer(&service("other", &[81], &[]));
    wait_passes(&lab, passes(&lab, "Success") + 3);
    assert_eq!(lab.balancer("web")["groups"][GROUP], json!([]));

    lab.cluster.annotate_service("web", PAUSE, None);
    lab.wait_backends(GROUP, &[NODE_1]);
    assert_eq!(lab.balancer("web")["listeners"]["tcp:80"]["Scheduler"], "sch");
}
