//! An agent's ManifestWorks, from the side of the hub's user.

use serde_json::{Value, json};

use super::Agent;
use crate::control_plane::{must, namespace};
use crate::object::{api_root, condition, current_condition};
use crate::{ApiError, PATIENCE, eventually, poll};

const API_VERSION: &str = "work.open-cluster-management.io/v1";

impl Agent {
    pub fn works_path(&self) -> String {
        format!("/apis/{API_VERSION}/namespaces/{}/manifestworks", self.cluster_name())
    }

    pub fn work_path(&self, name: &str) -> String {
        format!("{}/{name}", self.works_path())
    }

    pub fn applied_work_path(&self, name: &str) -> String {
        format!("/apis/{API_VERSION}/appliedmanifestworks/{}-{name}", self.hub_hash())
    }

    /// A path in the workload namespace: `workload_path("apps/v1", "deployments/web")`.
    pub fn workload_path(&self, api_version: &str, rest: &str) -> String {
        format!("{}/namespaces/{}/{rest}", api_root(api_version), self.namespace())
    }

    /// A manifest for a ConfigMap in the workload namespace.
    pub fn config_map(&self, name: &str, data: &Value) -> Value {
        let metadata = json!({"name": name, "namespace": self.namespace()});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    }

    /// A ManifestWork for this cluster, not yet created.
    pub fn new_work(&self, name: &str, spec: &Value) -> Value {
        let metadata = json!({"name": name, "namespace": self.cluster_name()});
        json!({"apiVersion": API_VERSION, "kind": "ManifestWork", "metadata": metadata, "spec": spec})
    }

    /// Works before the cluster has joined, too.
    #[track_caller]
    pub fn create_work(&self, name: &str, spec: &Value) -> Value {
        self.hub().apply(&namespace(self.cluster_name()));
        self.hub().create(&self.new_work(name, spec))
    }

    /// Replaces the whole spec.
    #[track_caller]
    pub fn update_work(&self, name: &str, spec: &Value) -> Value {
        must(eventually("the update does not conflict with the agent's writes", || {
            let mut work = self.work(name).unwrap_or_else(|| self.new_work(name, spec));
            work["spec"] = spec.clone();
            match self.hub().api().replace(&self.work_path(name), &work) {
                Err(error) if ApiError::code_of(&error) == Some(409) => None,
                outcome => Some(outcome),
            }
        }))
    }

    /// Asks for the deletion, which the agent's finalizer holds up.
    #[track_caller]
    pub fn delete_work(&self, name: &str) {
        self.hub().delete(&self.work_path(name));
    }

    #[track_caller]
    pub fn work(&self, name: &str) -> Option<Value> {
        self.hub().get(&self.work_path(name))
    }

    #[track_caller]
    pub fn applied_work(&self, name: &str) -> Option<Value> {
        self.managed().get(&self.applied_work_path(name))
    }

    #[track_caller]
    pub fn work_condition(&self, name: &str, kind: &str) -> Option<Value> {
        condition(&self.work(name)?, kind).cloned()
    }

    /// Waits until a condition has this status for the work's present generation, and returns the work.
    #[track_caller]
    pub fn wait_work_condition(&self, name: &str, kind: &str, status: &str) -> Value {
        let reached = |work: &Value| current_condition(work, kind).is_some_and(|found| found["status"] == status);
        let Some(work) = poll(PATIENCE, || self.work(name).filter(reached)) else {
            panic!(
                "work {name} never had {kind}={status}; its status is {:#}",
                self.work(name).unwrap_or_default()["status"]
            )
        };
        work
    }
}
