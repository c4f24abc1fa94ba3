//! `deckhand gce` under test, with a cluster and a cloud of its own.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::{CLUSTER_ID, Cloud, HOST_PROJECT, Instance, NETWORK, NODE_TAG, PROJECT, SUBNETWORK, ZONES, link};
use crate::cloud::{Cluster, Manager, Node, balancer_name};
use crate::control_plane::must;
use crate::object::{name, text};
use crate::{Port, Probe};

const ROLE: &str = "gce";

const FLAGS: [&str; 12] = [
    "--cloud-provider=gce",
    "--cloud-config=gce.conf",
    "--cluster-name=demo",
    "--cluster-cidr=10.64.0.0/14",
    "--configure-cloud-routes=false",
    "--leader-elect=false",
    "--bind-address=127.0.0.1",
    "--concurrent-service-syncs=10",
    "--route-reconciliation-period=1s",
    "--node-monitor-period=500ms",
    "--kube-api-qps=200",
    "--kube-api-burst=400",
];

/// By default it runs the node, lifecycle and service controllers, under the role's generated RBAC and with no leader
/// election, in a multi-zone cluster whose ID is [`CLUSTER_ID`].
pub struct Gce {
    // The process must end before the cluster goes back to the pool.
    pub manager: Manager,
    pub cloud: Cloud,
    pub cluster: Cluster,
    conf: Vec<(String, String)>,
    port: Port,
}

/// A Service's load balancer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Balancer {
    /// The name of its forwarding rule, and of its pool or backend service.
    pub name: String,
    pub ip: String,
}

impl Balancer {
    /// The name of the rule that lets its traffic in.
    pub fn firewall(&self) -> String {
        format!("k8s-fw-{}", self.name)
    }
}

impl Gce {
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
        let mut gce = Self::assemble(cluster, manager)?;
        // It exits if IPAM is on with nothing to allocate. From bare names it would build links to the simulator's
        // host, and take those for different from Google's.
        let (network, subnetwork) = gce.cloud.network();
        gce.flag("--controllers=*,-nodeipam").conf("network-name", &link(&network));
        gce.conf("subnetwork-name", &link(&subnetwork));
        Ok(gce)
    }

    fn assemble(cluster: Cluster, mut manager: Manager) -> Result<Self> {
        let (cloud, port) = (Cloud::start()?, Port::reserve()?);
        manager.flags(&FLAGS).flag(format!("--secure-port={}", port.address().port()));
        manager.env("GCE_METADATA_HOST", cloud.address().to_string());
        // A request for Google's own hosts, after a test has dropped an endpoint, ends at the simulator too.
        manager.env("HTTPS_PROXY", cloud.url()).env("HTTP_PROXY", cloud.url()).env("NO_PROXY", "127.0.0.1");
        let conf = [
            ("api-endpoint", cloud.endpoint().as_str()),
            ("network-name", NETWORK),
            ("subnetwork-name", SUBNETWORK),
            ("node-tags", NODE_TAG),
            ("node-instance-prefix", NODE_TAG),
            ("multizone", "true"),
        ]
        .map(|(key, value)| (key.to_owned(), value.to_owned()));
        let gce = Self { manager, cloud, cluster, conf: conf.into(), port };
        gce.save_conf();
        gce.set_cluster_id(Some(CLUSTER_ID));
        Ok(gce)
    }

    /// Sets `--name=value` for the next start.
    pub fn flag(&mut self, flag: impl Into<String>) -> &mut Self {
        self.manager.flag(flag);
        self
    }

    /// Turns on the range allocator and the route controller.
    pub fn with_routes(&mut self) -> &mut Self {
        self.manager.without("--controllers");
        self.flag("--allocate-node-cidrs=true").flag("--configure-cloud-routes=true")
    }

    /// Sets a key of gce.conf, in place of its earlier values.
    #[track_caller]
    pub fn conf(&mut self, key: &str, value: &str) -> &mut Self {
        self.conf_list(key, &[value])
    }

    #[track_caller]
    pub fn without_conf(&mut self, key: &str) -> &mut Self {
        self.conf_list(key, &[])
    }

    #[track_caller]
    pub fn conf_list(&mut self, key: &str, values: &[&str]) -> &mut Self {
        self.conf.retain(|(other, _)| other != key);
        self.conf.extend(values.iter().map(|value| (key.to_owned(), (*value).to_owned())));
        self.save_conf();
        self
    }

    /// What gce.conf holds. For a file of its own, a test calls `manager.write("gce.conf", …)` last.
    pub fn conf_text(&self) -> String {
        let lines = self.conf.iter().map(|(key, value)| format!("{key} = {value}\n"));
        ["[global]\n".to_owned()].into_iter().chain(lines).collect()
    }

    #[track_caller]
    fn save_conf(&self) {
        self.manager.write("gce.conf", self.conf_text());
    }

    /// Moves the network to [`HOST_PROJECT`]. Call it before adding instances.
    #[track_caller]
    pub fn shared_vpc(&mut self) -> &mut Self {
        self.cloud.move_network(HOST_PROJECT);
        self.conf("network-project-id", HOST_PROJECT)
    }

    /// Writes the ConfigMap `ingress-uid`, or deletes it.
    #[track_caller]
    pub fn set_cluster_id(&self, id: Option<&str>) {
        let metadata = json!({"namespace": "kube-system", "name": "ingress-uid"});
        let data = json!({"uid": id, "provider-uid": id});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        if id.is_some() {
            self.cluster.apply(&map);
        } else {
            self.cluster.delete(&self.cluster.path_of(&map));
        }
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

    /// The secure port.
    pub fn probe(&self) -> Probe {
        Probe::new(self.port.address())
    }

    /// A running instance, and the Node that its kubelet registers.
    #[track_caller]
    pub fn add_node(&self, name: &str, zone: &str) -> Value {
        self.cloud.add_instance(&Instance::new(name, zone));
        self.cluster.create(&Node::new(name))
    }

    /// Like [`add_node`](Self::add_node), but as a manager that ran earlier has initialised it.
    #[track_caller]
    pub fn add_initialized_node(&self, name: &str, zone: &str) -> Value {
        let instance = self.cloud.add_instance(&Instance::new(name, zone));
        let interface = &instance["networkInterfaces"][0];
        let addresses = json!([
            {"type": "InternalIP", "address": interface["networkIP"]},
            {"type": "ExternalIP", "address": interface["accessConfigs"][0]["natIP"]},
            {"type": "Hostname", "address": name},
        ]);
        let region = link::region_of(zone);
        let labels = json!({
            "topology.kubernetes.io/zone": zone,
            "topology.kubernetes.io/region": region,
            "failure-domain.beta.kubernetes.io/zone": zone,
            "failure-domain.beta.kubernetes.io/region": region,
        });
        let node = Node::new(name).initialized().provider_id(&format!("gce://{PROJECT}/{zone}/{name}"));
        self.cluster.create(&node.with(&json!({"metadata": {"labels": labels}, "status": {"addresses": addresses}})))
    }

    /// Initialised Nodes `demo-node-000` and up, spread over [`ZONES`]. Returns their names.
    #[track_caller]
    pub fn add_nodes(&self, count: usize) -> Vec<String> {
        let add = |(index, zone)| self.add_initialized_node(&Self::node_name(index), zone);
        (0..count).zip(ZONES.into_iter().cycle()).map(add).map(|node| name(&node).to_owned()).collect()
    }

    pub fn node_name(index: usize) -> String {
        format!("{NODE_TAG}-{index:03}")
    }

    /// Creates a Service, and returns the name that its load balancer will have.
    #[track_caller]
    pub fn add_service(&self, service: &Value) -> String {
        balancer_name(&self.cluster.create(service))
    }

    /// Creates a Service, and waits for its address.
    #[track_caller]
    pub fn add_balancer(&self, service: &Value) -> Balancer {
        self.add_service(service);
        self.wait_balancer(&format!("{}/{}", text(&service["metadata"]["namespace"]), name(service)))
    }

    #[track_caller]
    pub fn wait_balancer(&self, service: &str) -> Balancer {
        let ip = self.cluster.wait_ip(service);
        Balancer { name: balancer_name(&self.cluster.service(service).unwrap_or_default()), ip }
    }
}

impl Drop for Gce {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.cloud.calls.print_tail();
        }
    }
}
