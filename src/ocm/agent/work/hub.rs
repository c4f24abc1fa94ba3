//! All that the work half asks of a hub. A transport other than the Kubernetes API would take this file's place.

use std::{convert::Infallible, path::Path, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};
use tokio::task::JoinSet;

use super::USER_AGENT;
use crate::{
    ocm::{
        agent::registration::Endpoint,
        api::work::{API_VERSION, MANIFEST_WORKS, WORK_FINALIZER, WorkSpec, WorkStatus},
    },
    runtime::{
        cache::{Cache, Deletions},
        client::{Client, Connection, Error, Rate},
        digest::fingerprint,
        events::{Event, Recorder, Reference},
        object::Meta,
        patch,
        queue::Queue,
        watch::Watch,
    },
};

/// How soon to come back to something that had to wait for the hub.
pub const RETRY: Duration = Duration::from_secs(5);

/// Spec and status stay text until a pass needs them: parsed, they take many times the memory.
#[derive(Deserialize)]
pub struct Work {
    pub metadata: Meta,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

impl PartialEq for Work {
    fn eq(&self, other: &Self) -> bool {
        self.metadata == other.metadata
    }
}

impl Work {
    pub fn spec(&self) -> Result<WorkSpec, Error> {
        parse(self.spec.as_deref())
    }

    pub fn status(&self) -> Result<WorkStatus, Error> {
        parse(self.status.as_deref())
    }
}

/// Changes with the work's spec or labels. Users of the Go agent edit a label to have a work applied again.
pub fn edition(work: &Meta) -> u64 {
    fingerprint((&work.uid, work.generation, &work.labels))
}

fn parse<T: serde::de::DeserializeOwned>(raw: Option<&RawValue>) -> Result<T, Error> {
    serde_json::from_str(raw.map_or("{}", RawValue::get)).map_err(|error| Error::unreadable::<T>(&error))
}

pub struct Hub {
    pub hash: String,
    client: Client,
    cluster: String,
    works: Arc<Cache<Work>>,
    events: Recorder,
}

impl Hub {
    pub fn watch(
        connection: &Arc<Connection>,
        kubeconfig: &Path,
        rate: Rate,
        cluster: String,
        queue: &Arc<Queue>,
        tasks: &mut JoinSet<Infallible>,
    ) -> Result<Self> {
        let hash = Endpoint::read(kubeconfig)?.hash();
        let client = connection.client(USER_AGENT, Some(rate));
        let works = Arc::<Cache<Work>>::default();
        // Each is forgotten together with its AppliedManifestWork.
        let is_asked = |work: &Work| work.metadata.is_deleting();
        works.remember_deletions(Deletions { kept_for: Duration::MAX, is_asked, traces: |_| [].into() });
        let watch = Watch::new(&client, MANIFEST_WORKS.collection(&cluster)).retry_within(RETRY);
        let (queue, prefix) = (queue.clone(), hash.clone());
        tasks.spawn(works.clone().follow(watch, move |name| queue.add(format!("{prefix}-{name}"))));
        let (events, writer) =
            Recorder::new(connection.client(USER_AGENT, Some(Rate::CLIENT_GO_DEFAULT)), cluster.clone(), USER_AGENT);
        tasks.spawn(writer);
        Ok(Self { hash, client, cluster, works, events })
    }

    pub async fn whole(&self) -> Result<()> {
        self.works.whole().await
    }

    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    /// The name of each work's AppliedManifestWork.
    pub fn keys(&self) -> impl Iterator<Item = String> {
        self.works.all().into_iter().flatten().map(|(name, _)| format!("{}-{name}", self.hash))
    }

    pub fn is_reachable(&self) -> bool {
        self.works.stall().is_none()
    }

    fn work_name<'a>(&self, key: &'a str) -> Option<&'a str> {
        key.strip_prefix(&self.hash)?.strip_prefix('-')
    }

    /// The work behind the AppliedManifestWork of this name, as last seen.
    pub fn work(&self, key: &str) -> Option<Arc<Work>> {
        self.works.get(self.work_name(key)?)
    }

    /// Whether the hub has a work of this name, or was seen to delete it.
    pub fn accounts_for(&self, name: &str) -> bool {
        self.works.get(name).is_some() || self.works.was_deleted(name)
    }

    pub fn forget(&self, key: &str) {
        self.work_name(key).into_iter().for_each(|name| self.works.forget_deletion(name));
    }

    /// Asks the hub itself. It takes a list to be sure: a 404 can also come from a proxy, or for want of the CRD.
    pub async fn confirms_absence(&self, key: &str) -> Result<bool> {
        // For another hub's work there is nothing to find, but this hub must still be answering.
        let path = MANIFEST_WORKS.named(&self.cluster, self.work_name(key).unwrap_or("-"));
        Ok(self.client.get(&path).await.context("ask the hub for the work")?.items::<IgnoredAny>()?.is_empty())
    }

    pub async fn add_finalizer(&self, work: &Work) -> Result<Arc<Work>> {
        let patch = patch::add_finalizer(&work.metadata, WORK_FINALIZER);
        self.merge(work, None, &patch).await.context("add the work's finalizer")
    }

    pub async fn remove_finalizer(&self, work: &Work) -> Result<()> {
        match self.merge(work, None, &patch::remove_finalizer(&work.metadata, WORK_FINALIZER)).await {
            Err(error) if !error.is_not_found() => Err(error).context("remove the work's finalizer"),
            _ => Ok(()),
        }
    }

    pub async fn report(&self, work: Arc<Work>, old: &WorkStatus, new: &WorkStatus) -> Result<Arc<Work>> {
        if old == new {
            return Ok(work);
        }
        self.merge(&work, Some("status"), &patch::status(&work.metadata, old, new))
            .await
            .context("write the work's status")
    }

    pub fn record(&self, work: &Meta, event: Event) {
        let regarding = Reference {
            api_version: API_VERSION.into(),
            kind: "ManifestWork".into(),
            namespace: self.cluster.clone(),
            name: work.name.clone(),
            uid: work.uid.clone(),
        };
        self.events.record(Event { regarding, ..event });
    }

    async fn merge(&self, work: &Work, subresource: Option<&str>, patch: &Value) -> Result<Arc<Work>, Error> {
        let path = MANIFEST_WORKS.object(&self.cluster, &work.metadata.name);
        let path = subresource.into_iter().fold(path, crate::runtime::client::Path::join);
        self.works.put(&self.client.merge(&path, patch).await?)
    }
}
