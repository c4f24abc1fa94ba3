//! `deckhand alibaba` under test, with a cluster and a cloud of its own.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Cloud, Instance, Key, REGION};
use crate::cloud::{Cluster, Manager, Node, Service, balancer_name, merge};
use crate::control_plane::must;
use crate::object::{items, name, text};
use crate::{Observation, PATIENCE, Port, eventually, poll};

pub const CLUSTER_ID: &str = "c0ffee";
pub const CLUSTER_CIDR: &str = "172.16.0.0/12";
pub const PREFIX: &str = "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-";
pub const NLB_CLASS: &str = "alibabacloud.com/nlb";
pub const ID_LABEL: &str = "service.k8s.alibaba/loadbalancer-id";
pub const HASH_LABEL: &str = "service.beta.kubernetes.io/hash";

const ROLE: &str = "alibaba";
const CONFIG_FILE: &str = "cloud-config.json";
const ENDPOINTS: [&str; 5] =
    ["ECS_ENDPOINT", "VPC_ENDPOINT", "SLB_ENDPOINT", "NLB_ENDPOINT", "EFLO_CONTROLLER_ENDPOINT"];

const FLAGS: [&str; 7] = [
    "--cloud-config=cloud-config.json",
    "--configure-cloud-routes=false",
    "--leader-elect=false",
    "--pprof-bind-addr=0",
    "--node-event-aggregation-wait-seconds=0",
    "--kube-api-qps=200",
    "--kube-api-burst=400",
];

/// By default it runs every controller but with routes off, under the role's generated RBAC and with no leader
/// election. Its key is in the cloud config, and it learns its region and VPC from the metadata service.
pub struct Alibaba {
    // The process must end before the cluster goes back to the pool.
    pub manager: Manager,
    pub cloud: Cloud,
    pub cluster: Cluster,
    config: Value,
    health_port: Port,
    metrics_port: Port,
}

/// Alibaba's annotations on a Service that is being built.
pub trait Annotated {
    /// Sets the annotation with this name after the [`PREFIX`].
    #[must_use]
    fn set(self, annotation: &str, value: &str) -> Self;

    /// Sends its traffic straight to pods.
    #[must_use]
    fn eni(self) -> Self;
}

impl Annotated for Service {
    fn set(self, annotation: &str, value: &str) -> Self {
        self.annotation(&format!("{PREFIX}{annotation}"), value)
    }

    fn eni(self) -> Self {
        self.annotation("service.beta.kubernetes.io/backend-type", "eni")
    }
}

/// Like [`Service::new`], which gets a CLB, but for an NLB in two zones.
pub fn nlb_service(name: &str) -> Service {
    let service = Service::new(name).spec(&json!({"loadBalancerClass": NLB_CLASS}));
    service.set("zone-maps", "cn-hangzhou-a:vsw-a,cn-hangzhou-b:vsw-b")
}

impl Alibaba {
    #[track_caller]
    pub fn new(binary: impl AsRef<Path>) -> Self {
        must(Self::on(Cluster::lease(), binary))
    }

    pub fn on(cluster: Cluster, binary: impl AsRef<Path>) -> Result<Self> {
        let manager = Manager::new(binary, Some(ROLE), &cluster.grant(ROLE)?)?;
        Self::assemble(cluster, manager)
    }

    /// The same for the Go program, which gets all rights.
    pub fn go_on(cluster: Cluster, binary: impl AsRef<Path>) -> Result<Self> {
        let manager = Manager::new(binary, None, &cluster.grant_everything()?)?;
        Self::assemble(cluster, manager)
    }

    fn assemble(cluster: Cluster, mut manager: Manager) -> Result<Self> {
        let (cloud, health_port, metrics_port) = (Cloud::start()?, Port::reserve()?, Port::reserve()?);
        manager.flags(&FLAGS).flag(format!("--cluster-cidr={CLUSTER_CIDR}"));
        manager
            .flag(format!("--health-probe-bind-addr={health_port}"))
            .flag(format!("--metrics-bind-addr={metrics_port}"));
        manager.env("METADATA_ENDPOINT", cloud.url()).env("ALICLOUD_CLIENT_SCHEME", "HTTP");
        for variable in ENDPOINTS {
            manager.env(variable, cloud.address().to_string());
        }
        // A request for Alibaba's own API hosts, after a test has dropped an endpoint, ends at the simulator too.
        manager.env("HTTPS_PROXY", cloud.url()).env("HTTP_PROXY", cloud.url()).env("NO_PROXY", "127.0.0.1");
        let key = cloud.issue_key(None);
        let mut lab =
            Self { manager, cloud, cluster, config: json!({"clusterID": CLUSTER_ID}), health_port, metrics_port };
        lab.config_key(Some(&key));
        Ok(lab)
    }

    /// Sets `--name=value` for the next start.
    pub fn flag(&mut self, flag: impl Into<String>) -> &mut Self {
        self.manager.flag(flag);
        self
    }

    pub fn with_routes(&mut self) -> &mut Self {
        self.flag("--configure-cloud-routes=true")
    }

    /// Applies a JSON merge patch to `Global`, and writes `cloud-config.json` anew.
    #[track_caller]
    pub fn config(&mut self, changes: &Value) -> &mut Self {
        merge(&mut self.config, changes);
        self.manager.write(CONFIG_FILE, json!({"Global": self.config}).to_string());
        self
    }

    /// Puts a key in the cloud config. With none, the manager falls back on its environment, then on the RAM role.
    #[track_caller]
    pub fn config_key(&mut self, key: Option<&Key>) -> &mut Self {
        let (id, secret) =
            key.map(|key| (BASE64_STANDARD.encode(&key.id), BASE64_STANDARD.encode(&key.secret))).unzip();
        self.config(&json!({"accessKeyID": id, "accessKeySecret": secret}))
    }

    #[track_caller]
    pub fn start(&mut self) -> &mut Self {
        self.manager.start();
        self
    }

    /// Stops it with SIGTERM, forgets the calls and requests so far, and starts it again.
    #[track_caller]
    pub fn restart(&mut self) -> &mut Self {
        self.manager.terminate();
        self.cloud.calls.forget();
        self.cluster.forget_requests();
        self.start()
    }

    pub fn kill(&mut self) -> &mut Self {
        self.manager.kill();
        self
    }

    /// The status and body of `/healthz`, once its port answers.
    #[track_caller]
    pub fn healthz(&self) -> (u16, String) {
        eventually("the health port answers", || plain_get(&self.health_port, "/healthz"))
    }

    #[track_caller]
    pub fn metrics(&self) -> String {
        eventually("the metrics port answers", || plain_get(&self.metrics_port, "/metrics")).1
    }

    /// `i-nodeNNNx`, with the address `10.1.0.1` plus N, in one of two zones.
    pub fn instance(number: u32) -> Instance {
        let ip = Ipv4Addr::from_bits(0x0a01_0001 + number).to_string();
        let zone = format!("{REGION}-{}", if number.is_multiple_of(2) { "a" } else { "b" });
        Instance { zone, ..Instance::new(&format!("i-node{number:03}x"), &ip) }
    }

    /// `node-N` as its kubelet registers it: tainted, with the provider ID of [`instance`](Self::instance) N and the pod
    /// range [`pod_cidr`](Self::pod_cidr) N.
    pub fn node(number: u32) -> Node {
        let node = Node::new(&format!("node-{number}")).provider_id(&Self::instance(number).provider_id());
        node.pod_cidrs(&[&Self::pod_cidr(number)])
    }

    /// `172.20.N.0/24`, for a small N. Beyond 255 the ranges are narrower, so that thousands fit.
    pub fn pod_cidr(number: u32) -> String {
        match number {
            0..256 => format!("172.20.{number}.0/24"),
            _ => format!("{}/26", Ipv4Addr::from_bits(0xac15_0000 + (number << 6))),
        }
    }

    /// [`node`](Self::node) N, as a manager that ran earlier has initialised it.
    pub fn initialized_node(number: u32) -> Node {
        let Instance { ip, zone, instance_type, charge_type, spot_strategy, .. } = Self::instance(number);
        let labels = json!({
            "node.kubernetes.io/instance-type": instance_type, "beta.kubernetes.io/instance-type": instance_type,
            "topology.kubernetes.io/zone": zone, "failure-domain.beta.kubernetes.io/zone": zone,
            "topology.kubernetes.io/region": REGION, "failure-domain.beta.kubernetes.io/region": REGION,
            "node.alibabacloud.com/instance-charge-type": charge_type, "node.alibabacloud.com/spot-strategy": spot_strategy,
        });
        let addresses =
            json!([{"type": "InternalIP", "address": ip}, {"type": "Hostname", "address": format!("node-{number}")}]);
        Self::node(number)
            .initialized()
            .with(&json!({"metadata": {"labels": labels}, "status": {"addresses": addresses}}))
    }

    /// Adds [`instance`](Self::instance) N to the cloud, and then this Node to the cluster.
    #[track_caller]
    pub fn add_node_as(&self, number: u32, node: &Value) -> Value {
        self.cloud.account().add_instance(Self::instance(number));
        self.cluster.create(node)
    }

    /// Instance N, and its Node, still to be initialised.
    #[track_caller]
    pub fn add_node(&self, number: u32) -> Value {
        self.add_node_as(number, &Self::node(number))
    }

    /// The initialised Nodes `node-1` and up, with their instances.
    #[track_caller]
    pub fn add_nodes(&self, count: u32) {
        for number in 1..=count {
            self.add_node_as(number, &Self::initialized_node(number));
        }
    }

    /// Creates a Service, waits for its address, and returns it as it then is.
    #[track_caller]
    pub fn add_balancer(&self, service: &Value) -> Value {
        self.cluster.create(service);
        self.wait_address(&format!("{}/{}", text(&service["metadata"]["namespace"]), name(service)))
    }

    /// Waits until the Service has an address or a host name, and returns it.
    #[track_caller]
    pub fn wait_address(&self, service: &str) -> Value {
        self.cluster.wait_service(service, "it has an address", |service| {
            !items(&service["status"]["loadBalancer"]["ingress"]).is_empty()
                && service["metadata"]["labels"][ID_LABEL].is_string()
        })
    }

    /// Sets the annotation with this name after the [`PREFIX`], or removes it.
    #[track_caller]
    pub fn annotate(&self, service: &str, annotation: &str, value: Option<&str>) {
        self.cluster.annotate_service(service, &format!("{PREFIX}{annotation}"), value);
    }

    /// Applies a merge patch that changes the Service's hash, and waits until a good pass has recorded the new one.
    #[track_caller]
    pub fn change_service(&self, service: &str, changes: &Value) -> Value {
        let before = self.cluster.patch_service(service, changes)["metadata"]["labels"][HASH_LABEL].take();
        self.cluster
            .wait_service(service, "its hash has changed", |now| now["metadata"]["labels"][HASH_LABEL] != before)
    }

    /// The id of the Service's CLB or NLB: the one in its label, or else the one that is tagged for it.
    #[track_caller]
    pub fn balancer_id(&self, service: &str) -> Option<String> {
        let service = self.cluster.service(service)?;
        let labelled = service["metadata"]["labels"][ID_LABEL].as_str().map(str::to_owned);
        labelled.or_else(|| self.cloud.account().balancer_tagged("kubernetes.do.not.delete", &balancer_name(&service)))
    }

    /// The Service's CLB or NLB as [`Account::state`](super::Account::state) shows it, or `null`.
    #[track_caller]
    pub fn balancer(&self, service: &str) -> Value {
        self.balancer_id(service).and_then(|id| self.cloud.account().balancer(&id)).unwrap_or_default()
    }

    /// Waits until `check` holds for [`Cloud::state`], and returns that. A failure shows it.
    #[track_caller]
    pub fn wait_cloud<O: Observation>(&self, what: &str, check: impl Fn(&Value) -> O) -> Value {
        self.wait_for(what, || self.cloud.state(), check)
    }

    /// The same for the Service's [`balancer`](Self::balancer).
    #[track_caller]
    pub fn wait_balancer<O: Observation>(&self, service: &str, what: &str, check: impl Fn(&Value) -> O) -> Value {
        self.wait_for(what, || self.balancer(service), check)
    }

    /// Waits until the CLB or NLB group of this name holds just these backends, each given by the start of its line, as
    /// in `ecs i-node001x` or `Eni eni-pod-1 10.2.0.1 port=80 weight=100`.
    #[track_caller]
    pub fn wait_backends(&self, group: &str, expected: &[&str]) {
        let begins = |line: &Value, start: &str| format!("{} ", text(line)).starts_with(&format!("{start} "));
        let read = || self.cloud.account().backends(group).into();
        self.wait_for(&format!("{group} holds {expected:?}"), read, |found| {
            let found = items(found);
            found.len() == expected.len() && expected.iter().all(|start| found.iter().any(|line| begins(line, start)))
        });
    }

    #[track_caller]
    fn wait_for<O: Observation>(&self, what: &str, read: impl Fn() -> Value, check: impl Fn(&Value) -> O) -> Value {
        let Some(found) = poll(PATIENCE, || Some(read()).filter(|value| check(value).found().is_some())) else {
            panic!("still not true: {what}\n{:#}\n{:#?}", read(), self.cluster.event_lines())
        };
        found
    }
}

impl Drop for Alibaba {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.cloud.calls.print_tail();
        }
    }
}

fn plain_get(port: &Port, path: &str) -> Option<(u16, String)> {
    let (mut stream, mut reply) = (TcpStream::connect(port.address()).ok()?, String::new());
    stream.set_read_timeout(Some(PATIENCE)).ok()?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    stream.read_to_string(&mut reply).ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
}
