//! Network load balancers. What they share with CLBs is tested there.

mod balancer;
mod faults;
mod groups;
mod lifecycle;
mod listeners;
mod reuse;
mod source_ranges;

use lab::{
    alibaba::{Alibaba, Annotated as _, nlb_service},
    cloud::Service,
};
use serde_json::{Value, json};

use super::{FAILED, annotated, assert_holds, keys, lab_of, ports, wait_passes};

/// Of the Service `web`, on port 80.
const GROUP: &str = "k8s.30080.TCP.web.default.c0ffee";
const NODE_1: &str = "Ecs i-node001x";
const NODE_2: &str = "Ecs i-node002x";

fn running(nodes: u32) -> Alibaba {
    let mut lab = lab_of("nlb");
    lab.add_nodes(nodes);
    lab.start();
    lab
}

fn service(name: &str, numbers: &[u16], annotations: &[(&str, &str)]) -> Service {
    annotations.iter().fold(nlb_service(name).with(&ports(numbers)), |service, (name, value)| service.set(name, value))
}

fn web(annotations: &[(&str, &str)]) -> Service {
    service("web", &[80], annotations)
}

fn group(lab: &Alibaba, name: &str) -> Value {
    lab.cloud.state()["nlb_groups"][name].take()
}

fn group_id(lab: &Alibaba, name: &str) -> Value {
    lab.cloud.console("nlb:ListServerGroups", &json!({"ServerGroupNames": [name]}))["ServerGroups"][0]["ServerGroupId"]
        .take()
}

fn listener_id(lab: &Alibaba, service: &str) -> Value {
    let listed = lab.cloud.console("nlb:ListListeners", &json!({"LoadBalancerIds": [lab.balancer_id(service)]}));
    listed["Listeners"][0]["ListenerId"].clone()
}

/// Adds a backend that no Service has registered.
fn add_users_backend(lab: &Alibaba, group: &Value) {
    lab.cloud.account().add_instance(Alibaba::instance(9));
    let server = json!({"ServerId": "i-node009x", "ServerType": "Ecs", "Port": 99, "Description": "by-hand"});
    lab.cloud.console("nlb:AddServersToServerGroup", &json!({"ServerGroupId": group, "Servers": [server]}));
}

fn add_security_group(lab: &Alibaba, id: &str) {
    lab.cloud.console("ecs:CreateSecurityGroup", &json!({"id": id, "SecurityGroupName": id, "VpcId": "vpc-test"}));
}

/// With the hash label and without it, which makes the pass look at everything.
#[track_caller]
fn assert_a_restart_writes_nothing(lab: &mut Alibaba, service: &str) {
    wait_passes(lab.restart(), 1);
    assert_eq!([lab.cloud.calls.writes(), lab.cluster.object_writes()].concat(), [""; 0]);
    lab.change_service(service, &json!({"metadata": {"annotations": {"example.com/note": "anything"}}}));
    assert_eq!(lab.cloud.calls.writes(), [""; 0]);
}
