//! Classic load balancers, and through them all that both kinds share.

mod annotations;
mod backends;
mod dry_run;
mod faults;
mod lifecycle;
mod listeners;
mod pods;
mod reuse;
mod sweep;

use lab::{
    alibaba::{Alibaba, Annotated as _, PREFIX},
    cloud::Service,
};
use serde_json::{Value, json};

use super::{FAILED, annotated, assert_holds, keys, lab_of, passes, ports, wait_passes};

/// Of the Service `web`, on port 80: through nodes, and straight to pods.
const GROUP: &str = "k8s/30080/web/default/c0ffee";
const POD_GROUP: &str = "k8s/8080/web/default/c0ffee";
const NODE_1: &str = "ecs i-node001x";
const NODE_2: &str = "ecs i-node002x";
const NODE_3: &str = "ecs i-node003x";

/// Not started yet, and with only the CLB controller.
fn lab_with(nodes: u32) -> Alibaba {
    let lab = lab_of("service");
    lab.add_nodes(nodes);
    lab
}

fn running(nodes: u32) -> Alibaba {
    let mut lab = lab_with(nodes);
    lab.start();
    lab
}

fn service(name: &str, numbers: &[u16], annotations: &[(&str, &str)]) -> Service {
    annotations.iter().fold(Service::new(name).with(&ports(numbers)), |service, (name, value)| service.set(name, value))
}

fn web(annotations: &[(&str, &str)]) -> Service {
    service("web", &[80], annotations)
}

/// The actions of the writes so far, in order.
fn writes(lab: &Alibaba) -> Vec<String> {
    let all = lab.cloud.calls.all().into_iter().filter(|call| call.mutating);
    all.map(|call| call.name.trim_start_matches("slb:").to_owned()).collect()
}

/// A change in the console to the listener `tcp:80`.
fn edit_listener(lab: &Alibaba, service: &str, changes: &Value) {
    let mut params = json!({"LoadBalancerId": lab.balancer_id(service), "ListenerPort": 80});
    lab::cloud::merge(&mut params, changes);
    lab.cloud.console("slb:SetLoadBalancerTCPListenerAttribute", &params);
}

fn group_id(lab: &Alibaba, service: &str, name: &str) -> Value {
    let listed = lab.cloud.console("slb:DescribeVServerGroups", &json!({"LoadBalancerId": lab.balancer_id(service)}));
    let groups = listed["VServerGroups"]["VServerGroup"].as_array().unwrap();
    groups.iter().find(|group| group["VServerGroupName"] == name).unwrap()["VServerGroupId"].clone()
}

/// A change in the console to one backend of [`GROUP`].
fn edit_backend(lab: &Alibaba, action: &str, backend: &Value) {
    let params = json!({"VServerGroupId": group_id(lab, "web", GROUP), "BackendServers": json!([backend]).to_string()});
    lab.cloud.console(&format!("slb:{action}"), &params);
}
