//! One pass over a Klusterlet.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use serde_json::Value;

use super::{
    Operator, RESYNC, cleanup, hosted, install,
    layout::Layout,
    live::{Cluster, Reader},
    status,
    writer::Writer,
};
use crate::{
    ocm::api::klusterlet::{API_VERSION, KLUSTERLETS, Klusterlet, KlusterletStatus},
    runtime::{
        events::{Event, Reference, Severity},
        patch,
        queue::Key,
    },
};

pub const FINALIZER: &str = "operator.open-cluster-management.io/klusterlet-cleanup";
/// There may be something of ours on a hosted Klusterlet's managed cluster.
pub const HOSTED_FINALIZER: &str = "operator.open-cluster-management.io/klusterlet-hosted-cleanup";

/// What outlasts a pass. Losing it costs at most a write that changes nothing.
#[derive(Default)]
pub struct Memory {
    uid: String,
    /// The generation for which the hub connection was last sent to be checked.
    checked_generation: i64,
    writer: Writer,
}

pub struct Pass<'a> {
    pub operator: &'a Operator,
    /// As of our latest write to it.
    pub klusterlet: Arc<Klusterlet>,
    pub layout: &'a Layout,
    pub own: Cluster<'a>,
    pub status: KlusterletStatus,
    pub writer: &'a mut Writer,
}

pub async fn run(operator: &Operator, name: Key) -> Result<Option<Duration>> {
    let memory = operator.memories.lock().remove(&name);
    let Some(klusterlet) = operator.klusterlets.get(&name) else {
        operator.mirror.forget(&Reader(operator.passes.clone(), name.clone()));
        operator.hub_checks.add(name);
        // What it shared with others is now theirs alone.
        operator.klusterlets.all().into_iter().flatten().for_each(|(other, remaining)| {
            if !Layout::of(&remaining).is_hosted {
                operator.passes.add(other);
            }
        });
        return Ok(None);
    };
    let meta = klusterlet.meta();
    let fresh = || Memory { uid: meta.uid.clone(), ..Memory::default() };
    let mut memory = memory.filter(|memory| memory.uid == meta.uid).unwrap_or_else(fresh);
    if std::mem::replace(&mut memory.checked_generation, meta.generation) != meta.generation {
        operator.hub_checks.add(name.clone());
    }

    let mut layout = Layout::of(&klusterlet);
    if operator.options.enable_sync_labels {
        layout.inherit(&meta.labels);
    }
    let mut pass = Pass {
        operator,
        layout: &layout,
        own: operator.own_cluster(&operator.passes, &name),
        status: klusterlet.status.clone(),
        klusterlet: klusterlet.clone(),
        writer: &mut memory.writer,
    };
    let outcome = if meta.is_deleting() { cleanup::uninstall(&mut pass).await } else { pass.install().await };
    let held = memory.writer.take_holds();
    operator.memories.lock().insert(name, memory);
    outcome.map(|again| again.into_iter().chain(held).min())
}

impl Pass<'_> {
    async fn install(&mut self) -> Result<Option<Duration>> {
        self.add_finalizer(FINALIZER).await?;
        status::note_hub_connection(self);
        let outcome = install::run(self).await;
        status::note_outcome(self, outcome.as_ref().err());
        status::note_agents(self).await?;
        self.write_status().await?;
        match outcome {
            Ok(managed) => cleanup::former_namespaces(self, &managed).await?,
            Err(install::Failure::Failed { error, .. }) => return Err(error),
            Err(install::Failure::NotReady) => return Ok(Some(hosted::REDIAL_AFTER)),
            // A watch brings the edit, or the Secret, that it takes.
            Err(install::Failure::Invalid(_) | install::Failure::Waiting(_)) => {}
        }
        Ok(Some(RESYNC))
    }

    pub async fn add_finalizer(&mut self, finalizer: &str) -> Result<()> {
        if self.klusterlet.meta().has_finalizer(finalizer) {
            return Ok(());
        }
        self.patch(&patch::add_finalizer(self.klusterlet.meta(), finalizer)).await.context("add the finalizer")
    }

    pub async fn remove_finalizer(&mut self, finalizer: &str) -> Result<()> {
        if !self.klusterlet.meta().has_finalizer(finalizer) {
            return Ok(());
        }
        self.patch(&patch::remove_finalizer(self.klusterlet.meta(), finalizer)).await.context("remove the finalizer")
    }

    /// `changes` must be guarded: the rest of the pass relies on the spec that it began with.
    pub async fn patch(&mut self, changes: &Value) -> Result<()> {
        let reply = self.operator.client.merge(&KLUSTERLETS.object("", &self.layout.name), changes).await?;
        self.klusterlet = self.operator.klusterlets.put(&reply)?;
        Ok(())
    }

    pub async fn write_status(&mut self) -> Result<()> {
        if self.status == self.klusterlet.status {
            return Ok(());
        }
        let changes = patch::status(self.klusterlet.meta(), &self.klusterlet.status, &self.status);
        let path = KLUSTERLETS.object("", &self.layout.name).join("status");
        let reply = self.operator.client.merge(&path, &changes).await.context("write the status")?;
        self.klusterlet = self.operator.klusterlets.put(&reply)?;
        Ok(())
    }

    pub fn record(&self, severity: Severity, reason: &'static str, note: String) {
        let meta = self.klusterlet.meta();
        let regarding = Reference {
            api_version: API_VERSION.into(),
            kind: "Klusterlet".into(),
            name: meta.name.clone(),
            uid: meta.uid.clone(),
            ..Reference::default()
        };
        self.operator.process.events.record(Event { severity, reason, regarding, note });
    }
}
