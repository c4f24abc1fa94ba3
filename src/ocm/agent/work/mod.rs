//! Applies the hub's ManifestWorks, keeps their objects as they say, and reports back.
//!
//! Watches ManifestWorks on the hub; AppliedManifestWorks and each applied kind on the managed cluster. There is one
//! queue, keyed by the name of the AppliedManifestWork, so a work is never applied and removed at the same time.

mod apply;
pub(super) mod brake;
mod discovery;
mod disposal;
mod executor;
mod feedback;
mod flags;
mod hub;
mod live;
mod manifest;
mod memory;
mod owner;
mod preview;
mod records;
mod removal;
mod rules;
mod status;
mod sync;

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tracing::info;

pub(super) use self::preview::plan;
use self::{
    brake::Evictions, discovery::Discovery, executor::Executors, hub::Hub, live::Watches, memory::Memory,
    records::Records, rules::Evaluator,
};
pub use self::{
    flags::{Flags, Options},
    rules::serve as serve_evaluations,
};
use super::{Joined, Settings};
use crate::{
    ocm::process::Process,
    runtime::{
        client::{Client, Connection, Source},
        events::Recorder,
        queue::{Key, Queue},
    },
};

/// The server derives the field manager from it, and server-side apply must find the Go agent's fields its own.
const USER_AGENT: &str = "work-agent";

struct Agent {
    options: Options,
    hub: Hub,
    records: Records,
    clients: Clients,
    discovery: Discovery,
    watches: Watches,
    executors: Executors,
    evaluator: Evaluator,
    events: Recorder,
    evictions: Evictions,
    memories: Mutex<HashMap<Key, Memory>>,
}

/// One token bucket each, as in the Go agent. AppliedManifestWorks have a fourth.
struct Clients {
    typed: Client,
    definitions: Client,
    other: Client,
}

pub(super) async fn run(
    process: &Process,
    settings: &Settings,
    options: Options,
    spoke: &Arc<Connection>,
    joined: Option<Joined>,
) -> Result<()> {
    let mut tasks = JoinSet::new();
    let (agent, queue) = Agent::start(process, settings, options, spoke, joined, &mut tasks).await?;
    let listed = async { tokio::try_join!(agent.hub.whole(), agent.records.whole()) };
    if process.shutdown.unless_requested(listed).await.transpose()?.is_some() {
        info!(hub_hash = agent.hub.hash, "applying works");
        agent.recall();
        tokio::select! {
            () = queue.run(agent.options.workers, &process.shutdown, |key| agent.pass(key)) => {}
            never = agent.attend_brake(&queue) => match never {},
        }
    }
    Ok(())
}

impl Agent {
    async fn start(
        process: &Process,
        settings: &Settings,
        options: Options,
        spoke: &Arc<Connection>,
        joined: Option<Joined>,
        tasks: &mut JoinSet<Infallible>,
    ) -> Result<(Self, Arc<Queue>)> {
        let connection = match &joined {
            // Sharing it means sharing the switch to a renewed certificate.
            Some(joined) if options.source == settings.hub_kubeconfig => joined.hub.clone(),
            _ => Connection::open(Source::file(&options.source)).await.context("--workload-source-config")?,
        };
        let (cluster, agent_id) = match joined {
            Some(Joined { identity, .. }) => (identity.cluster, Some(identity.agent_id)),
            None => {
                (settings.cluster_name.clone().context("--spoke-cluster-name is required")?, settings.agent_id.clone())
            }
        };

        let queue = Arc::new(Queue::new("manifestwork"));
        let client = || spoke.client(USER_AGENT, Some(process.rate));
        let clients = Clients { typed: client(), definitions: client(), other: client() };
        let hub = Hub::watch(&connection, &options.source, settings.hub_rate, cluster, &queue, tasks)?;
        let agent_id = agent_id.unwrap_or_else(|| hub.hash.clone());
        let agent = Self {
            records: Records::watch(client(), agent_id, &queue, tasks),
            discovery: Discovery::new(client()),
            watches: Watches::new(clients.other.clone(), queue.clone(), options.poll_period),
            executors: Executors::new(clients.typed.clone(), queue.clone(), options.cache_executor_rights),
            evaluator: Evaluator::default(),
            events: process.events.clone(),
            evictions: Evictions::new(process, options.brake),
            memories: Mutex::default(),
            options,
            hub,
            clients,
        };
        Ok((agent, queue))
    }

    /// Tracks what earlier runs applied before any watch starts, so that one listing of each kind finds it all.
    fn recall(&self) {
        let mut memories = self.memories.lock();
        for (key, record) in self.records.all().into_iter().filter(|(key, _)| self.hub.work(key).is_some()) {
            let key = Key::from(key);
            memories.entry(key.clone()).or_default().recall(&self.watches, &key, &record);
        }
    }

    async fn pass(&self, key: Key) -> Result<Option<Duration>> {
        let work = self.hub.work(&key);
        let record = self.records.get(&key).filter(|record| work.is_some() || self.records.is_ours(record));
        let mut memory = self.memories.lock().remove(&key).unwrap_or_default();
        let outcome = match (work, record) {
            (Some(work), record) if work.metadata.is_deleting() => self.retire(&key, work, record, &mut memory).await,
            (work, Some(record)) if record.metadata.is_deleting() => {
                self.dismantle(&key, record, work.as_deref(), &mut memory).await.map(|holds| holds.retry)
            }
            (Some(work), record) => self.sync(&key, work, record, &mut memory).await,
            (None, Some(record)) if memory.was_deleted_at_once => self.evict_now(&record).await,
            (None, Some(record)) => self.evict(&record).await,
            (None, None) => {
                self.executors.forget(&key);
                self.hub.forget(&key);
                return Ok(None);
            }
        };
        self.memories.lock().insert(key, memory);
        outcome
    }
}
