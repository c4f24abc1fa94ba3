//! A user of the cluster: a namespace, and a class and a node of the same name.

use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use super::kubelet::{Contents, running};
use super::{Cluster, DRIVER, Health, bytes};
use crate::cloud::merge;
use crate::control_plane::{must, namespace};
use crate::eventually;
use crate::object::{items, name, text};
use crate::runtime::lock;

/// Its pods are scheduled only to nodes that it has added. Changes to the objects that it makes are merge patches.
pub struct Tenant {
    pub cluster: Arc<Cluster>,
    pub name: String,
}

impl Tenant {
    /// With a class of [`DRIVER`].
    #[track_caller]
    pub fn new(cluster: &Arc<Cluster>, name: &str) -> Self {
        let tenant = Self { cluster: Arc::clone(cluster), name: name.to_owned() };
        cluster.create(&namespace(name));
        tenant.add_class(name, &json!({}));
        tenant.add_node(name, &json!({}), Health::Good);
        tenant
    }

    #[track_caller]
    pub fn add_class(&self, name: &str, changes: &Value) -> Value {
        let mut class = json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": name},
            "provisioner": DRIVER,
            "allowVolumeExpansion": true,
        });
        merge(&mut class, changes);
        self.cluster.create(&class)
    }

    #[track_caller]
    pub fn class(&self, name: &str) -> Option<Value> {
        self.cluster.get(&format!("/apis/storage.k8s.io/v1/storageclasses/{name}"))
    }

    #[track_caller]
    pub fn add_node(&self, name: &str, labels: &Value, health: Health) {
        let mut all = json!({"tenant": self.name});
        merge(&mut all, labels);
        self.cluster.add_node(name, &all, health);
    }

    /// Of `pods`, `diskconfigs/data` and the like.
    pub fn path(&self, rest: &str) -> String {
        let root = match rest.split(['/', '?']).next() {
            Some("diskconfigs") => "/apis/discoblocks.ondat.io/v1",
            Some("events") => "/apis/events.k8s.io/v1",
            Some("jobs") => "/apis/batch/v1",
            Some("poddisruptionbudgets") => "/apis/policy/v1",
            _ => "/api/v1",
        };
        format!("{root}/namespaces/{}/{rest}", self.name)
    }

    #[track_caller]
    pub fn get(&self, rest: &str) -> Option<Value> {
        self.cluster.get(&self.path(rest))
    }

    #[track_caller]
    pub fn list(&self, rest: &str) -> Vec<Value> {
        self.cluster.list(&self.path(rest))
    }

    #[track_caller]
    pub fn patch(&self, rest: &str, changes: &Value) -> Value {
        self.cluster.patch(&self.path(rest), changes)
    }

    /// Deletes an object, and waits until it has gone.
    #[track_caller]
    pub fn remove(&self, rest: &str) {
        self.cluster.delete(&self.path(rest));
        eventually(&format!("{rest} is gone"), || self.get(rest).is_none());
    }

    /// It selects the label `app: db`, and mounts at `/NAME`.
    pub fn try_config(&self, name: &str, changes: &Value) -> Result<Value> {
        let mut spec = json!({"storageClassName": self.name, "podSelector": {"app": "db"}, "mountPointPattern": format!("/{name}")});
        merge(&mut spec, changes);
        let config = json!({"apiVersion": "discoblocks.ondat.io/v1", "kind": "DiskConfig", "metadata": {"name": name}, "spec": spec});
        self.cluster.api().post(&self.path("diskconfigs"), &config)
    }

    /// Returns once the leader has seen it.
    #[track_caller]
    pub fn add_config(&self, name: &str, changes: &Value) -> Value {
        let config = must(self.try_config(name, changes));
        let finalizer = json!(format!("discoblocks.io/{name}-{}", self.name));
        eventually("the class has the DiskConfig's finalizer", || {
            let class = self.class(text(&config["spec"]["storageClassName"]))?;
            items(&class["metadata"]["finalizers"]).contains(&finalizer).then_some(())
        });
        config
    }

    /// With the label `app: db` and one container.
    pub fn pod(&self, name: &str, changes: &Value) -> Value {
        let mut pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"namespace": self.name, "name": name, "labels": {"app": "db"}},
            "spec": {"nodeSelector": {"tenant": self.name}, "containers": [{"name": "app", "image": "db"}]},
        });
        merge(&mut pod, changes);
        pod
    }

    /// The pod as it would be stored.
    pub fn dry_run(&self, pod: &Value) -> Result<Value> {
        self.cluster.api().post(&self.path("pods?dryRun=All"), pod)
    }

    /// Creates a pod, and waits until it runs.
    #[track_caller]
    pub fn run(&self, name: &str, changes: &Value) -> Value {
        self.cluster.create(&self.pod(name, changes));
        self.wait_running(name)
    }

    #[track_caller]
    pub fn wait_running(&self, pod: &str) -> Value {
        let running = || self.get(&format!("pods/{pod}")).filter(|pod| pod["status"]["phase"] == "Running");
        eventually(&format!("pod {pod} runs"), running)
    }

    #[track_caller]
    pub fn restart_containers(&self, pod: &Value) -> Value {
        self.patch(&format!("pods/{}/status", name(pod)), &json!({"status": running(pod)}))
    }

    #[track_caller]
    pub fn claim(&self, name: &str) -> Value {
        eventually(&format!("claim {name} exists"), || self.get(&format!("persistentvolumeclaims/{name}")))
    }

    #[track_caller]
    pub fn claims(&self) -> Vec<Value> {
        self.list("persistentvolumeclaims")
    }

    /// Waits until the claim asks for this size and has it.
    #[track_caller]
    pub fn wait_size(&self, claim: &str, size: &str) {
        let has_size = || self.claim(claim)["status"]["capacity"]["storage"] == size;
        eventually(&format!("claim {claim} has {size}"), has_size);
    }

    /// Uses this much of the disk's present size.
    #[track_caller]
    pub fn fill(&self, claim: &str, percent: u64) {
        let used = (bytes(&self.claim(claim)["status"]["capacity"]["storage"]) * percent).div_ceil(100);
        self.with_contents(claim, |contents| contents.used = used);
    }

    /// Changes what kubelet reports for the claim.
    pub fn distort(&self, claim: &str, changes: Option<Value>) {
        self.with_contents(claim, |contents| contents.distortion = changes);
    }

    fn with_contents(&self, claim: &str, change: impl FnOnce(&mut Contents)) {
        change(lock(&self.cluster.kubelets.contents).entry((self.name.clone(), claim.to_owned())).or_default());
    }

    /// Makes the driver leave resizes unfinished from now on, or finish them again.
    pub fn stall_resizes(&self, stall: bool) {
        let mut stalled = lock(&self.cluster.csi.stalled);
        if stall {
            stalled.insert(self.name.clone())
        } else {
            stalled.remove(&self.name)
        };
    }

    /// Waits for an Event about a pod whose reason starts with these words.
    #[track_caller]
    pub fn wait_event(&self, pod: &str, reason: &str) -> Value {
        let is_it = |event: &Value| event["regarding"]["name"] == pod && text(&event["reason"]).starts_with(reason);
        eventually(&format!("pod {pod} has the Event {reason:?}"), || self.list("events").into_iter().find(is_it))
    }
}

/// The claims in a pod's spec.
pub fn claims_of(pod: &Value) -> Vec<String> {
    let volumes = items(&pod["spec"]["volumes"]).iter();
    volumes.filter_map(|volume| Some(volume["persistentVolumeClaim"]["claimName"].as_str()?.to_owned())).collect()
}

pub fn request_of(claim: &Value) -> &str {
    text(&claim["spec"]["resources"]["requests"]["storage"])
}
