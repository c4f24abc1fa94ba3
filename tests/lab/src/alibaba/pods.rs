//! Pods with interfaces of their own, and the endpoints that a controller-less cluster needs written for them.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::{Alibaba, Interface};
use crate::object::{items, text};

const GATE: &str = "service.readiness.alibabacloud.com";

/// In the namespace `default`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Pod {
    pub name: String,
    pub ip: String,
    pub node: String,
    ready: bool,
    terminating: bool,
    gate: Option<String>,
}

impl Pod {
    /// Ready.
    pub fn new(name: &str, ip: &str, node: &str) -> Self {
        Self { name: name.into(), ip: ip.into(), node: node.into(), ready: true, terminating: false, gate: None }
    }

    /// `pod-N`, with the address `10.2.0.0` plus N.
    pub fn numbered(number: u32, node: &str) -> Self {
        Self::new(&format!("pod-{number}"), &Ipv4Addr::from_bits(0x0a02_0000 + number).to_string(), node)
    }

    pub fn ready(self, ready: bool) -> Self {
        Self { ready, ..self }
    }

    pub fn terminating(self) -> Self {
        Self { ready: false, terminating: true, ..self }
    }

    /// Its containers are ready, and it waits for the readiness gate of this Service.
    pub fn gated(self, service: &str) -> Self {
        Self { ready: false, gate: Some(format!("{GATE}/{service}")), ..self }
    }

    pub fn path(&self) -> String {
        format!("/api/v1/namespaces/default/pods/{}", self.name)
    }

    /// `eni-NAME`
    pub fn interface(&self) -> Interface {
        Interface::new(&format!("eni-{}", self.name), &[&self.ip])
    }

    fn reference(&self) -> Value {
        json!({"kind": "Pod", "namespace": "default", "name": self.name})
    }

    fn endpoint(&self) -> Value {
        let conditions = json!({"ready": self.ready, "terminating": self.terminating});
        json!({"addresses": [self.ip], "nodeName": self.node, "conditions": conditions, "targetRef": self.reference()})
    }
}

impl Alibaba {
    /// Adds the Pod's interface to the cloud, and the Pod to the cluster. It is no endpoint yet.
    #[track_caller]
    pub fn add_pod(&self, pod: &Pod) {
        self.cloud.account().add_interface(pod.interface());
        let gates: Value = pod.gate.iter().map(|gate| json!({"conditionType": gate})).collect();
        self.cluster.create(&json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"namespace": "default", "name": pod.name},
            "spec": {"nodeName": pod.node, "containers": [{"name": "app", "image": "app"}], "readinessGates": gates},
        }));
        let status = if pod.ready || pod.gate.is_some() { "True" } else { "False" };
        let status = json!({"phase": "Running", "conditions": [{"type": "ContainersReady", "status": status}]});
        self.cluster.patch(&format!("{}/status", pod.path()), &json!({"status": status}));
    }

    /// Makes these the endpoints of a Service, in the slice `SERVICE-a`. A named target port is 8080.
    #[track_caller]
    pub fn set_endpoints(&self, service: &Value, pods: &[Pod]) {
        self.set_slice(service, "a", pods);
    }

    /// Like [`set_endpoints`](Self::set_endpoints), for the slice `SERVICE-SUFFIX`, whose family is its first Pod's.
    #[track_caller]
    pub fn set_slice(&self, service: &Value, suffix: &str, pods: &[Pod]) {
        let (name, namespace) = (text(&service["metadata"]["name"]), &service["metadata"]["namespace"]);
        let labels = json!({"kubernetes.io/service-name": name});
        self.cluster.apply(&json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"namespace": namespace, "name": format!("{name}-{suffix}"), "labels": labels},
            "addressType": if pods.first().is_some_and(|pod| pod.ip.contains(':')) { "IPv6" } else { "IPv4" },
            "endpoints": pods.iter().map(Pod::endpoint).collect::<Value>(),
            "ports": target_ports(service),
        }));
    }

    /// The same as an `Endpoints` object, for a manager that has the gate `EndpointSlice` off.
    #[track_caller]
    pub fn set_legacy_endpoints(&self, service: &Value, pods: &[Pod]) {
        let addresses = |ready: bool| -> Value {
            let listed = pods.iter().filter(|pod| pod.ready == ready && !pod.terminating);
            listed.map(|pod| json!({"ip": pod.ip, "nodeName": pod.node, "targetRef": pod.reference()})).collect()
        };
        let subset = json!({"addresses": addresses(true), "notReadyAddresses": addresses(false), "ports": target_ports(service)});
        let subsets = if pods.iter().all(|pod| pod.terminating) { json!([]) } else { json!([subset]) };
        let metadata = json!({"namespace": service["metadata"]["namespace"], "name": service["metadata"]["name"]});
        self.cluster.apply(&json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata, "subsets": subsets}));
    }
}

fn target_ports(service: &Value) -> Value {
    let target = |port: &Value| {
        let number = port.get("targetPort").unwrap_or(&port["port"]).as_u64().unwrap_or(8080);
        json!({"name": text(&port["name"]), "protocol": port["protocol"].as_str().unwrap_or("TCP"), "port": number})
    };
    items(&service["spec"]["ports"]).iter().map(target).collect()
}
