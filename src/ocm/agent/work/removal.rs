//! The end of a work: deleted on the hub, or evicted after it has been missing there for too long.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use tracing::{info, warn};

use super::{
    Agent,
    disposal::Holds,
    hub::{self, Work},
    memory::Memory,
};
use crate::{
    ocm::api::work::{APPLIED_WORK_FINALIZER, AppliedWork, AppliedWorkStatus, Propagation, WORK_FINALIZER, WorkStatus},
    runtime::{
        conditions::{Condition, Conditions as _, Truth},
        object,
        queue::Key,
    },
};

const DELETING: &str = "Deleting";
/// A release wakes the work at once. This is for a hold that ends otherwise.
const HELD_RETRY: Duration = Duration::from_mins(1);
/// Keeps the message readable when a large work is stuck.
const MAX_NAMED_HOLDS: usize = 10;

impl Agent {
    /// The work's finalizer comes off last, so a crash at any point leaves the rest to the next run.
    pub(super) async fn retire(
        &self,
        key: &Key,
        mut work: Arc<Work>,
        record: Option<Arc<AppliedWork>>,
        memory: &mut Memory,
    ) -> Result<Option<Duration>> {
        if !self.hub.is_reachable() {
            return Ok(Some(hub::RETRY));
        }
        let Some(mut record) = record else {
            if work.metadata.has_finalizer(WORK_FINALIZER) {
                self.hub.remove_finalizer(&work).await?;
                info!("removed the work");
            }
            *memory = Memory::default();
            return Ok(None);
        };
        let status = work.status()?;
        if !status.conditions.is(DELETING, Truth::True) {
            work = self.say_deleting(work, status, "The work's objects are being deleted".into()).await?;
        }
        if !record.metadata.is_deleting() && record.metadata.has_finalizer(APPLIED_WORK_FINALIZER) {
            let Some(deleting) = self.records.delete(&record).await? else { return Ok(Some(hub::RETRY)) };
            record = deleting;
        }
        let Holds { reasons, retry } = self.dismantle(key, record, Some(&work), memory).await?;
        if reasons.is_empty() {
            return Ok(retry);
        }
        let more = reasons.len().checked_sub(MAX_NAMED_HOLDS + 1).map(|more| format!("and {} more", more + 1));
        let named: Vec<_> = reasons.into_iter().take(MAX_NAMED_HOLDS).chain(more).collect();
        let (status, again) = self.survey(key, &work, memory.surveyed.get_or_insert_default()).await?;
        self.say_deleting(work, status, format!("Waiting: {}", named.join("; "))).await?;
        Ok(retry.into_iter().chain(again).min())
    }

    async fn say_deleting(&self, work: Arc<Work>, mut status: WorkStatus, message: String) -> Result<Arc<Work>> {
        let old = work.status()?;
        let deleting = Condition::new(DELETING, Truth::True, "WorkDeleting", message);
        status.conditions.set_with_message(deleting.observing(work.metadata.generation));
        self.hub.report(work, &old, &status).await
    }

    /// Disposes of all that `record` stands for, and then lets it go.
    pub(super) async fn dismantle(
        &self,
        key: &Key,
        record: Arc<AppliedWork>,
        work: Option<&Work>,
        memory: &mut Memory,
    ) -> Result<Holds> {
        let meta = &record.metadata;
        let is_finalizing = meta.has_finalizer(APPLIED_WORK_FINALIZER);
        if meta.is_deleting() && !is_finalizing {
            let held = |finalizer| format!("its AppliedManifestWork is held by finalizer {finalizer}");
            return Ok(Holds { reasons: meta.finalizers.iter().map(held).collect(), retry: None });
        }
        // `kubectl delete --cascade=orphan` asks for the objects to stay, and the garbage collector may not have begun.
        let mut option = work.map(Work::spec).transpose()?.unwrap_or_default().delete_option;
        if meta.has_finalizer("orphan") {
            option.propagation_policy = Propagation::Orphan;
        }
        memory.recall(&self.watches, key, &record);
        let holds = self.dispose(&record, &option, memory, |_| true).await;
        if !holds.reasons.is_empty() {
            let mut status = record.status.clone();
            status.applied_resources.retain(|applied| memory.objects.contains_key(&applied.id()));
            self.records.set_status(&record, &status).await?;
        } else if is_finalizing {
            self.records.remove_finalizer(&record).await?;
        } else {
            // With no finalizer to hold the garbage collector back, the objects had to be dealt with first.
            self.records.delete(&record).await?;
        }
        Ok(holds)
    }

    /// `record` is this agent's, and the hub's list does not have its work.
    pub(super) async fn evict(&self, record: &AppliedWork) -> Result<Option<Duration>> {
        let Some(grace) = self.options.eviction_grace else {
            return self.records.call_off_eviction(record).await.map(|()| None);
        };
        if !self.hub.is_reachable() {
            return Ok(Some(hub::RETRY));
        }
        let Some(since) = &record.status.eviction_start_time else {
            let status = AppliedWorkStatus { eviction_start_time: Some(object::now()), ..record.status.clone() };
            self.records.set_status(record, &status).await?;
            warn!(?grace, "the work is not on the hub; its objects will be deleted unless it comes back in time");
            return Ok(Some(grace));
        };
        // The stored time is cut to whole seconds, so it may be up to one too early.
        let missing_for = Duration::try_from(Timestamp::now().duration_since(since.0)).unwrap_or_default();
        if let Some(left) = (grace + Duration::from_secs(1)).checked_sub(missing_for) {
            return Ok(Some(left));
        }
        if !self.may_evict(record) {
            return Ok(Some(HELD_RETRY));
        }
        self.evict_now(record).await
    }

    pub(super) async fn evict_now(&self, record: &AppliedWork) -> Result<Option<Duration>> {
        if !self.hub.confirms_absence(&record.metadata.name).await? {
            return Ok(Some(hub::RETRY));
        }
        self.records.delete(record).await?;
        info!("evicting a work that is not on the hub");
        Ok(Some(Duration::ZERO).filter(|_| !record.metadata.finalizers.is_empty()))
    }
}
