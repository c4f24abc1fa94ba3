//! Namespaces that the hub's cluster sets want on this cluster. They are created and labelled, never deleted.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1::Namespace;
use serde_json::json;
use tracing::info;

use crate::{
    ocm::api::cluster::ManagedNamespace,
    runtime::{
        cache::Cache,
        client::{Client, Error, Path, Resource},
        conditions::{Condition, Conditions as _, Truth},
        object::Object,
    },
};

const NAMESPACES: Resource = Resource::of::<Namespace>();

pub struct Namespaces {
    spoke: Client,
    label: String,
    /// Those on which the label is "true".
    managed: Arc<Cache<Object>>,
}

impl Namespaces {
    pub fn new(spoke: Client, hub_hash: &str, watch: impl FnOnce(Path) -> Arc<Cache<Object>>) -> Self {
        let label = format!("clusterset.open-cluster-management.io/{hub_hash:.63}");
        let managed = watch(NAMESPACES.collection("").query("labelSelector", &format!("{label}=true")));
        Self { spoke, label, managed }
    }

    pub async fn listed(&self) -> Result<()> {
        self.managed.whole().await.context("list the cluster sets' namespaces")
    }

    /// Sets each entry's condition. One failure does not stop the others.
    pub async fn reconcile(&self, wanted: &mut [ManagedNamespace], is_leaving: bool) -> Result<()> {
        let Some(managed) = self.managed.all() else { return Ok(()) };
        let wanted = if is_leaving { &mut [] } else { wanted };
        let mut outcome = Ok(());
        for ManagedNamespace { name, conditions, .. } in wanted.iter_mut() {
            let applied = self.manage(name).await;
            let (status, reason, message) = match &applied {
                Ok(()) => (Truth::True, "NamespaceApplied", "The namespace exists".into()),
                Err(error) => (Truth::False, "NamespaceApplyFailed", error.to_string()),
            };
            conditions.set(Condition::new("NamespaceAvailable", status, reason, message));
            outcome = outcome.and(applied.with_context(|| format!("manage namespace {name}")));
        }
        for (name, _) in managed.iter().filter(|(name, _)| wanted.iter().all(|entry| entry.name != *name)) {
            let released = self.spoke.merge(&NAMESPACES.object("", name), &self.labelled(name, "false")).await;
            outcome = outcome.and(released.map(drop).with_context(|| format!("release namespace {name}")));
        }
        outcome
    }

    async fn manage(&self, name: &str) -> Result<(), Error> {
        if self.managed.get(name).is_some() {
            return Ok(());
        }
        let namespace = self.labelled(name, "true");
        let written = match self.spoke.merge(&NAMESPACES.object("", name), &namespace).await {
            Err(error) if error.is_not_found() => self.spoke.create(&NAMESPACES.collection(""), &namespace).await,
            other => other,
        };
        self.managed.put(&written?)?;
        info!(namespace = name, "managing a namespace for a cluster set");
        Ok(())
    }

    fn labelled(&self, name: &str, value: &str) -> serde_json::Value {
        json!({ "metadata": { "name": name, "labels": { &self.label: value } } })
    }
}
