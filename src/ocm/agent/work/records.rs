//! AppliedManifestWorks: the record, on the managed cluster, of what each work has put there.

use std::{convert::Infallible, sync::Arc};

use anyhow::{Context as _, Result};
use serde_json::json;
use tokio::task::JoinSet;

use crate::{
    ocm::api::work::{
        API_VERSION, APPLIED_WORK_FINALIZER, APPLIED_WORK_KIND, APPLIED_WORKS, AppliedWork, AppliedWorkSpec,
        AppliedWorkStatus,
    },
    runtime::{cache::Cache, client::Client, object::Meta, patch, queue::Queue, watch::Watch},
};

pub struct Records {
    client: Client,
    agent_id: String,
    cache: Arc<Cache<AppliedWork>>,
}

impl Records {
    pub fn watch(client: Client, agent_id: String, queue: &Arc<Queue>, tasks: &mut JoinSet<Infallible>) -> Self {
        let (cache, queue) = (Arc::<Cache<AppliedWork>>::default(), queue.clone());
        tasks.spawn(
            cache.clone().follow(Watch::new(&client, APPLIED_WORKS.collection("")), move |name| queue.add(name)),
        );
        Self { client, agent_id, cache }
    }

    pub async fn whole(&self) -> Result<()> {
        self.cache.whole().await
    }

    pub fn get(&self, key: &str) -> Option<Arc<AppliedWork>> {
        self.cache.get(key)
    }

    pub fn all(&self) -> Vec<(String, Arc<AppliedWork>)> {
        self.cache.all().unwrap_or_default()
    }

    pub fn is_ours(&self, record: &AppliedWork) -> bool {
        record.spec.agent_id == self.agent_id
    }

    pub async fn ensure(
        &self,
        key: &str,
        existing: Option<Arc<AppliedWork>>,
        hub_hash: &str,
        work: &Meta,
    ) -> Result<Arc<AppliedWork>> {
        let spec = AppliedWorkSpec {
            hub_hash: hub_hash.into(),
            manifest_work_name: work.name.clone(),
            agent_id: self.agent_id.clone(),
        };
        let written = match existing {
            // A missing finalizer alone is left so: the operator takes it off when it uninstalls this agent.
            Some(record) if record.spec == spec => return Ok(record),
            Some(record) => {
                let mut correction = patch::add_finalizer(&record.metadata, APPLIED_WORK_FINALIZER);
                correction["spec"] = json!(spec);
                self.client.merge(&APPLIED_WORKS.object("", key), &correction).await
            }
            None => {
                let metadata = json!({ "name": key, "labels": work.labels, "finalizers": [APPLIED_WORK_FINALIZER] });
                let record =
                    json!({ "apiVersion": API_VERSION, "kind": APPLIED_WORK_KIND, "metadata": metadata, "spec": spec });
                self.client.create(&APPLIED_WORKS.collection(""), &record).await
            }
        };
        Ok(self.cache.put(&written.context("write the AppliedManifestWork")?)?)
    }

    pub async fn set_status(&self, record: &AppliedWork, status: &AppliedWorkStatus) -> Result<()> {
        if *status != record.status {
            let path = APPLIED_WORKS.object("", &record.metadata.name).join("status");
            let written = self.client.merge(&path, &patch::status(&record.metadata, &record.status, status)).await;
            self.cache.put(&written.context("write the AppliedManifestWork's status")?)?;
        }
        Ok(())
    }

    pub async fn call_off_eviction(&self, record: &AppliedWork) -> Result<()> {
        self.set_status(record, &AppliedWorkStatus { eviction_start_time: None, ..record.status.clone() }).await
    }

    /// Returns it as it stands while a finalizer keeps it.
    pub async fn delete(&self, record: &AppliedWork) -> Result<Option<Arc<AppliedWork>>> {
        let Meta { name, uid, resource_version, finalizers, .. } = &record.metadata;
        match self.client.delete(&APPLIED_WORKS.object("", name), uid, resource_version).await {
            Ok(reply) if !finalizers.is_empty() => Ok(Some(self.cache.put(&reply)?)),
            Err(error) if !error.is_not_found() => Err(error).context("delete the AppliedManifestWork"),
            _ => Ok(None),
        }
    }

    pub async fn remove_finalizer(&self, record: &AppliedWork) -> Result<()> {
        let patch = patch::remove_finalizer(&record.metadata, APPLIED_WORK_FINALIZER);
        match self.client.merge(&APPLIED_WORKS.object("", &record.metadata.name), &patch).await {
            Err(error) if !error.is_not_found() => Err(error).context("remove the AppliedManifestWork's finalizer"),
            _ => Ok(()),
        }
    }
}
