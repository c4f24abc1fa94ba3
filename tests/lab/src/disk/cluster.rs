//! A control plane with the DiskConfig CRD and both webhooks registered, and the stand-ins around it.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::csi::Csi;
use super::kubelet::{Health, Kubelets};
use super::tunnel::Tunnel;
use crate::cloud::merge;
use crate::control_plane::must;
use crate::object::text;
use crate::runtime::lock;
use crate::{ControlPlane, Stub};

/// Where the kustomize base installs the role.
pub const HOME: &str = "kube-system";

const CONTROLLERS: [&str; 5] = ["disruption", "garbagecollector", "job", "persistentvolume-binder", "pvc-protection"];
/// Reserved for documentation. The tunnel tells the nodes apart by their ports.
const NODE_ADDRESS: &str = "192.0.2.1";
const TICK: Duration = Duration::from_millis(100);

/// No pod can be created until an [`Installation`](super::Installation) serves.
pub struct Cluster {
    stop_stand_ins: mpsc::Sender<()>,
    pub(super) csi: Arc<Csi>,
    pub(super) kubelets: Arc<Kubelets>,
    nodes: Mutex<HashMap<String, Stub>>,
    plane: ControlPlane,
    tunnel: Tunnel,
}

impl Cluster {
    pub fn start() -> Result<Self> {
        let tunnel = Tunnel::start()?;
        // No controller makes accounts, or takes a new node's taint off.
        let flags = ["--disable-admission-plugins=ServiceAccount,TaintNodesByCondition", tunnel.flag()];
        let plane = ControlPlane::start_with("disk", &CONTROLLERS, &flags)?;
        plane.start_scheduler()?;
        plane.api().apply_yaml(include_str!("../../../../config/disk-config/crd.yaml"))?;
        plane.api().apply_yaml(include_str!("../../../../config/disk-config/webhooks.yaml"))?;

        let csi = Arc::new(Csi::new(plane.api()));
        let kubelets = Arc::new(Kubelets::new(plane.api(), Arc::clone(&csi)));
        let ((stop, stopped), stand_ins) = (mpsc::channel(), (Arc::clone(&csi), Arc::clone(&kubelets)));
        thread::spawn(move || {
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                stand_ins.0.tick();
                stand_ins.1.tick();
            }
        });
        Ok(Self { stop_stand_ins: stop, csi, kubelets, nodes: Mutex::default(), plane, tunnel })
    }

    #[track_caller]
    pub fn add_node(&self, name: &str, labels: &Value, health: Health) {
        must(self.try_add_node(name, labels, health));
    }

    fn try_add_node(&self, name: &str, labels: &Value, health: Health) -> Result<()> {
        let (kubelets, node) = (Arc::clone(&self.kubelets), name.to_owned());
        let stub = Stub::start(move |request| kubelets.answer(&node, health, &request.path))?;
        let target: SocketAddr = stub.url().trim_start_matches("https://").parse()?;
        self.tunnel.route(format!("{NODE_ADDRESS}:{}", target.port()), (health != Health::Silent).then_some(target));
        lock(&self.nodes).insert(name.to_owned(), stub);

        let mut metadata = json!({"name": name, "labels": {"kubernetes.io/hostname": name}});
        merge(&mut metadata["labels"], labels);
        let status = json!({
            "capacity": {"cpu": "64", "memory": "256Gi", "pods": "250"},
            "addresses": [{"type": "InternalIP", "address": NODE_ADDRESS}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": target.port()}},
            "conditions": [{"type": "Ready", "status": "True"}],
        });
        self.api().post("/api/v1/nodes", &json!({"metadata": metadata, "status": status})).map(drop)
    }

    /// How often a node has been asked for its statistics.
    pub fn visits(&self, node: &str) -> usize {
        lock(&self.nodes).get(node).map_or(0, |stub| stub.requests().len())
    }

    /// Makes the Jobs on a node fail from now on, or succeed again.
    pub fn fail_jobs(&self, node: &str, fail: bool) {
        let mut failing = lock(&self.kubelets.failing);
        if fail {
            failing.insert(node.to_owned())
        } else {
            failing.remove(node)
        };
    }

    /// No volume or pod changes any more, and the machine is left to what is being measured. Nodes still answer.
    pub fn freeze(&self) {
        self.stop_stand_ins.send(()).ok();
    }

    pub fn running_pods(&self) -> usize {
        self.kubelets.pods.count(|pod| pod["status"]["phase"] == "Running")
    }

    /// Puts a port on loopback behind the webhooks' Service.
    pub(super) fn send_webhooks_to(&self, target: SocketAddr) -> Result<()> {
        let service = self.api().get(&format!("/api/v1/namespaces/{HOME}/services/discoblocks-webhook-service"))?;
        let service = service.context("the webhooks have no Service")?;
        self.tunnel.route(format!("{}:443", text(&service["spec"]["clusterIP"])), Some(target));
        Ok(())
    }
}

impl Deref for Cluster {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.plane
    }
}
