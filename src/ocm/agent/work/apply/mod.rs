//! Brings one object in line with its manifest: observe it, plan, and carry the plan out.

mod failure;
mod pacing;
mod plan;
mod write;

use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;
use tracing::{debug, info};

use self::{
    failure::Failing,
    pacing::Pacing,
    plan::{Change, Delivered, Plan, Tolerated},
};
pub use self::{failure::Failure, plan::Wanted};
use super::{
    Agent,
    executor::Clearance,
    hub::edition,
    live::{Sight, Tracked},
};
use crate::{
    ocm::api::work::{Executor, ObjectId, ResourceMeta},
    runtime::{
        client,
        digest::fingerprint,
        events::{Event, Reference, Severity},
        object::Meta,
        queue::Key,
    },
};

/// How often in a row a write may find that the object has changed since it was read.
const MAX_ATTEMPTS: usize = 4;

/// What has become of one manifest so far.
#[derive(Default)]
pub struct Progress {
    delivered: Option<Delivered>,
    /// The edition of the work at the last success, or else at the first try.
    edition: Option<u64>,
    pacing: Option<Box<Pacing>>,
    failing: Option<Box<Failing>>,
    clearance: Option<Box<Clearance>>,
}

/// One manifest in one pass.
pub struct Task<'a> {
    pub key: &'a Key,
    pub work: &'a Meta,
    pub executor: Option<&'a Executor>,
    pub id: &'a ObjectId,
    pub meta: &'a ResourceMeta,
    pub wanted: Wanted<'a>,
    /// The hub's status shows it as applied at this generation, perhaps by an earlier run.
    pub was_applied: bool,
    /// A fingerprint of the instances that are applied before it. A new one may be the Namespace that it lacked.
    pub predecessors: u64,
}

pub struct Outcome {
    pub applied: Result<(), Failure>,
    pub again: Option<Duration>,
}

impl Task<'_> {
    fn typed(&self, sight: Sight) -> Sight {
        sight.typed(&self.meta.api_version(), &self.meta.kind)
    }
}

impl Agent {
    pub(super) async fn apply(&self, mut task: Task<'_>, tracked: &Tracked, progress: &mut Progress) -> Outcome {
        progress.edition.get_or_insert_with(|| edition(task.work));
        // A failure stands until its time is up, or something happens that may have cured it.
        let circumstances = |task: &Task<'_>| {
            let instance = tracked.peek().and_then(|sight| sight.uid().map(str::to_owned));
            fingerprint((
                edition(task.work),
                task.predecessors,
                instance,
                task.executor.map(|_| self.executors.epoch()),
            ))
        };
        if let Some(standing) = progress.failing.as_ref().and_then(|failing| failing.standing(circumstances(&task))) {
            return standing;
        }
        match self.converge(&mut task, tracked, progress).await {
            Ok(again) => {
                (progress.failing, progress.edition) = (None, Some(edition(task.work)));
                let recheck = progress.clearance.as_ref().map(|clearance| clearance.time_left());
                Outcome { applied: Ok(()), again: again.into_iter().chain(recheck).min() }
            }
            Err(error) => {
                let failing = Failing::after(progress.failing.take(), &error, &task, circumstances(&task));
                progress.failing.insert(Box::new(failing)).outcome()
            }
        }
    }

    async fn converge(
        &self,
        task: &mut Task<'_>,
        tracked: &Tracked,
        progress: &mut Progress,
    ) -> Result<Option<Duration>> {
        if task.was_applied && progress.delivered.is_none() && progress.failing.is_none() {
            progress.delivered = Some(Delivered::presumed(&task.wanted));
        }
        self.executors.clear(task, &mut progress.clearance).await?;
        if task.wanted.is_read_only() {
            progress.delivered = None;
            return Ok(None);
        }

        // Most new manifests are for new objects, and a create that is refused costs no more than a read.
        let mut is_guess = progress.delivered.is_none() && task.wanted.may_write_unseen() && tracked.peek().is_none();
        let mut sight = match if is_guess { Ok(Sight::Absent { was_finished: false }) } else { tracked.observe().await }
        {
            Ok(sight) => sight,
            Err(error) if progress.delivered.is_some_and(|delivered| delivered.is_of(&task.wanted)) => {
                debug!(object = %task.id, %error, "cannot read an applied object");
                return Ok(Some(self.options.poll_period));
            }
            Err(error) => return Err(error.into()),
        };
        let mut attempts = 1;
        loop {
            let seen = task.typed(sight);
            match self.attempt(task, &seen, tracked, progress).await {
                Err(error) if attempts < MAX_ATTEMPTS && calls_for_a_fresh_look(&error, is_guess, &seen) => {
                    sight = tracked.fetch().await.map_err(|unread| if is_guess { error } else { unread.into() })?;
                    (attempts, is_guess) = (attempts + 1, false);
                }
                outcome => return outcome,
            }
        }
    }

    async fn attempt(
        &self,
        task: &mut Task<'_>,
        sight: &Sight,
        tracked: &Tracked,
        progress: &mut Progress,
    ) -> Result<Option<Duration>> {
        if task.wanted.needs_trimming(progress.delivered.as_ref(), sight) {
            let applied = sight.object().filter(|_| task.was_applied);
            task.wanted.trim(&self.evaluator, applied).await.map_err(failure::BadIgnoreFields)?;
        }
        // An edit of the work asks for all of it to be applied, so nothing waits then.
        let is_prompted = progress.edition.is_some_and(|last| last != edition(task.work));
        let (change, repair) = match plan::plan(&task.wanted, progress.delivered.as_ref(), sight)? {
            Plan::Nothing(delivered) => {
                progress.delivered = Some(delivered);
                progress.pacing.iter_mut().for_each(|pacing| pacing.in_sync());
                return Ok(None);
            }
            Plan::Deliver(change) => (change, None),
            Plan::Repair(repair) if is_prompted => (repair.change, None),
            Plan::Repair(_) if !self.options.repair_drift => return Ok(None),
            // A plan also shows the repairs that would wait for some minutes.
            Plan::Repair(repair) if client::rehearsal::is_on() => (repair.change, Some((repair.fields, None))),
            // The watch can show another work's write before that work has its reply, and has claimed the result.
            Plan::Repair(_) if tracked.is_being_written() => return Ok(Some(super::live::SETTLE)),
            Plan::Repair(mut repair) => {
                // Two works that disagree would otherwise undo each other at once, over and over.
                if sight.live().is_some_and(|live| tracked.is_claimed_by_another(live)) {
                    let is_owner_only = repair.change == Change::SetOwner;
                    repair.tolerated = (!is_owner_only).then_some(Tolerated { rest: None });
                }
                let pacing = progress.pacing.get_or_insert_default();
                match pacing.choose(repair, Instant::now()) {
                    Ok(chosen) => {
                        progress.clearance = None;
                        self.executors.clear(task, &mut progress.clearance).await?;
                        (chosen.change, Some((chosen.fields, chosen.again)))
                    }
                    Err(wait) => return Ok(Some(wait)),
                }
            }
        };

        // After a start, what looks like a change may be only the server's defaults.
        let is_unsure = progress.delivered.is_none_or(|delivered| delivered.is_presumed());
        if is_unsure && self.is_needless(task, &change, sight, tracked).await {
            progress.delivered = Some(Delivered::of(&task.wanted, sight)?);
            return Ok(None);
        }

        let (verb, writes_content) = (change.verb(), change != Change::SetOwner);
        let _writing = tracked.begin_write();
        let written = self.write(task, change, sight, tracked, repair.is_none()).await?;
        written.live().into_iter().filter(|_| writes_content).for_each(|live| tracked.claim(live));
        let version = |sight: &Sight| sight.object().map(|object| object["metadata"]["resourceVersion"].clone());
        let is_changed = version(&written) != version(sight);
        let Some((fields, again)) = repair else {
            if is_changed {
                info!(object = %task.id, "{verb}");
            }
            (progress.delivered, progress.pacing) = (Some(Delivered::of(&task.wanted, &written)?), None);
            return Ok(None);
        };
        if again.is_none() {
            progress.delivered = Some(Delivered::of(&task.wanted, &written)?);
        }
        if is_changed {
            let is_repeated = progress.pacing.get_or_insert_default().repaired(Instant::now());
            self.announce_repair(task, sight, &fields, is_repeated);
        }
        Ok(again)
    }

    fn announce_repair(&self, task: &Task<'_>, before: &Sight, fields: &[String], is_repeated: bool) {
        let writer = before.live().and_then(|live| live.writers.latest_other.as_deref());
        let fields = fields.iter().take(5).map(String::as_str).collect::<Vec<_>>().join(", ");
        info!(object = %task.id, fields, writer, "repaired");
        if !is_repeated {
            return;
        }
        let what = match (before.live(), writer) {
            (None, _) => "Something keeps deleting".into(),
            (_, Some(writer)) => format!("Field manager {writer:?} keeps changing {fields} of"),
            (_, None) => format!("Something keeps changing {fields} of"),
        };
        let event = Event {
            severity: Severity::Warning,
            reason: "RepeatedDrift",
            note: format!("{what} {}. Work {} puts it back, but less and less often.", task.id, task.work.name),
            regarding: Reference {
                api_version: task.meta.api_version(),
                kind: task.meta.kind.clone(),
                namespace: task.id.namespace.clone(),
                name: task.id.name.clone(),
                uid: before.uid().unwrap_or_default().into(),
            },
        };
        self.hub.record(task.work, event.clone());
        self.events.record(event);
    }
}

fn calls_for_a_fresh_look(error: &anyhow::Error, was_guess: bool, seen: &Sight) -> bool {
    error.downcast_ref::<client::Error>().is_some_and(|error| {
        (was_guess && error.code().is_some()) || error.is_conflict() || (error.is_not_found() && seen.live().is_some())
    })
}
