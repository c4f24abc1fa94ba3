//! The work half's part of a plan: the passes over each work, and over each record whose work is missing.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::task::JoinSet;

use super::{Agent, flags::Options, memory::Memory};
use crate::{
    ocm::{
        agent::{Joined, Settings},
        api::work::{APPLIED_WORK_KIND, APPLIED_WORKS, AppliedWork},
        process::Process,
    },
    plan::{Cause, Rehearsals},
    runtime::{
        cache,
        client::{Connection, rehearsal},
        queue::Key,
    },
};

pub(in crate::ocm::agent) async fn plan(
    process: &Process,
    settings: &Settings,
    options: Options,
    spoke: &Arc<Connection>,
    joined: Option<Joined>,
    rehearsals: &Rehearsals<'_>,
) -> Result<()> {
    let (mut tasks, options) = (JoinSet::new(), Options { cache_executor_rights: false, ..options });
    let (agent, _) = Agent::start(process, settings, options, spoke, joined, &mut tasks).await?;
    let report = rehearsals.report;
    let (works, records) = tokio::join!(
        report.read("ManifestWorks", agent.hub.whole()),
        report.read("AppliedManifestWorks", agent.records.whole())
    );
    if works.and(records).is_none() {
        return Ok(());
    }
    agent.recall();

    // Works come first, as they do in earnest: one may take over the objects of a record that is evicted.
    let works: BTreeSet<_> = agent.hub.keys().collect();
    for key in &works {
        let name = agent.hub.work(key).map(|work| work.metadata.name.clone()).unwrap_or_default();
        let cause = Cause::new("ManifestWork", cache::key(agent.hub.cluster(), &name));
        rehearsals.run(&cause, agent.see_through(Key::from(&**key))).await;
    }
    for (key, record) in agent.records.all() {
        if works.contains(&key) || !agent.records.is_ours(&record) {
            continue;
        }
        let (cause, key) = (Cause::new(APPLIED_WORK_KIND, &key), Key::from(key));
        if record.metadata.is_deleting() {
            rehearsals.run(&cause, agent.pass(key)).await;
        } else if let Some(grace) = agent.options.eviction_grace {
            let since =
                record.status.eviction_start_time.as_ref().map_or("the start".into(), |time| time.0.to_string());
            report.note(&cause, format!("its work is not on the hub, and is evicted {grace:?} after {since}"));
            rehearsals.run(&cause, agent.evict_and_dismantle(&key, record)).await;
        }
    }
    Ok(())
}

impl Agent {
    /// A pass, and the one that a watch would then bring about.
    async fn see_through(&self, key: Key) -> Result<()> {
        let is_due_again = self.pass(key.clone()).await? == Some(Duration::ZERO);
        let definitions = rehearsal::created("CustomResourceDefinition");
        for definition in &definitions {
            self.discovery.expect(definition).await;
        }
        if is_due_again || !definitions.is_empty() {
            self.pass(key.clone()).await?;
        }
        if let Some(work) = self.hub.work(&key).filter(|work| work.metadata.is_deleting())
            && self.clients.other.find(&APPLIED_WORKS.object("", &key)).await?.is_none()
        {
            self.retire(&key, work, None, &mut Memory::default()).await?;
        }
        Ok(())
    }

    async fn evict_and_dismantle(&self, key: &Key, record: Arc<AppliedWork>) -> Result<()> {
        // The live agent may have made the record since the hub was listed.
        if !self.hub.confirms_absence(key).await? {
            return Ok(());
        }
        let deleting = self.records.delete(&record).await?;
        self.dismantle(key, deleting.unwrap_or(record), None, &mut Memory::default()).await.map(drop)
    }
}
