//! An agent's add-ons, from the side of the hub's add-on manager.

use serde_json::{Value, json};

use super::{ADDON_LABEL, Agent};
use crate::control_plane::namespace;
use crate::object::condition;
use crate::{PATIENCE, poll};

const API_VERSION: &str = "addon.open-cluster-management.io/v1beta1";

impl Agent {
    pub fn addon_path(&self, name: &str) -> String {
        format!("/apis/{API_VERSION}/namespaces/{}/managedclusteraddons/{name}", self.cluster_name())
    }

    /// Creates a `ManagedClusterAddOn`, and then gives it `status`. Works before the cluster has joined, too.
    #[track_caller]
    pub fn create_addon(&self, name: &str, annotations: &Value, status: &Value) {
        self.hub().apply(&namespace(self.cluster_name()));
        let metadata = json!({"name": name, "namespace": self.cluster_name(), "annotations": annotations});
        self.hub().create(&json!({"apiVersion": API_VERSION, "kind": "ManagedClusterAddOn", "metadata": metadata}));
        self.patch_addon_status(name, status);
    }

    #[track_caller]
    pub fn patch_addon_status(&self, name: &str, status: &Value) {
        self.hub().patch(&format!("{}/status", self.addon_path(name)), &json!({"status": status}));
    }

    #[track_caller]
    pub fn addon(&self, name: &str) -> Value {
        self.hub().get(&self.addon_path(name)).unwrap_or_default()
    }

    /// Waits until a condition has this reason, and returns the condition.
    #[track_caller]
    pub fn wait_addon_condition(&self, name: &str, kind: &str, reason: &str) -> Value {
        let reached = || condition(&self.addon(name), kind).filter(|found| found["reason"] == reason).cloned();
        let Some(found) = poll(PATIENCE, reached) else {
            panic!("add-on {name} never had {kind} for {reason}; its status is {:#}", self.addon(name)["status"])
        };
        found
    }

    /// The CSRs for one add-on, oldest first.
    #[track_caller]
    pub fn addon_csrs(&self, name: &str) -> Vec<Value> {
        self.csrs().into_iter().filter(|csr| csr["metadata"]["labels"][ADDON_LABEL] == name).collect()
    }
}
