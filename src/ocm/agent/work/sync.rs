//! One pass over a work that the hub wants: apply its manifests, dispose of what left it, record, and report.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;

use super::{
    Agent,
    apply::{Failure, Task, Wanted},
    feedback,
    hub::{self, Work},
    manifest::{Config, Manifest},
    memory::{Memory, Remembered},
    owner::Owner,
    status::{self, Earlier, Presence, Report},
};
use crate::{
    ocm::api::work::{
        AppliedResource, AppliedWork, AppliedWorkStatus, ObjectId, ResourceMeta, WORK_FINALIZER, WorkSpec, WorkStatus,
    },
    runtime::{client, digest::fingerprint, object::Meta, queue::Key},
};

/// What every manifest of one pass shares.
struct Round<'a> {
    key: &'a Key,
    work: &'a Meta,
    spec: &'a WorkSpec,
    earlier: &'a Earlier<'a>,
    /// `None` once the work is complete: then it is only reported on.
    record: Option<&'a AppliedWork>,
    /// With no record here before, what the hub's status says was applied may have been applied elsewhere.
    had_record: bool,
}

impl Agent {
    pub(super) async fn sync(
        &self,
        key: &Key,
        mut work: Arc<Work>,
        record: Option<Arc<AppliedWork>>,
        memory: &mut Memory,
    ) -> Result<Option<Duration>> {
        let is_new = record.is_none() && !work.metadata.has_finalizer(WORK_FINALIZER);
        if !work.metadata.has_finalizer(WORK_FINALIZER) {
            work = self.hub.add_finalizer(&work).await?;
        }
        let (mut spec, old_status) = (work.spec()?, work.status()?);
        let earlier = Earlier::new(&old_status, work.metadata.generation);
        let had_record = record.is_some();
        let (record, mut manifests) = if earlier.is_complete() {
            if let Some(record) = record {
                self.records.call_off_eviction(&record).await?;
            }
            (None, earlier.objects().cloned().map(Manifest::reported).collect())
        } else {
            let record = self.records.ensure(key, record, &self.hub.hash, &work.metadata).await?;
            let mut manifests = Vec::new();
            for (ordinal, body) in std::mem::take(&mut spec.workload.manifests).into_iter().enumerate() {
                manifests.push(Manifest::resolve(ordinal, &body, &self.discovery).await);
            }
            (Some(record), manifests)
        };

        let edition = hub::edition(&work.metadata);
        if std::mem::replace(&mut memory.edition, edition) != edition {
            memory.unresolved.reset();
        }
        if let Some(record) = &record {
            memory.recall(&self.watches, key, record);
        }
        let round =
            Round { key, work: &work.metadata, spec: &spec, earlier: &earlier, record: record.as_deref(), had_record };
        let (reports, mut again) = self.run_manifests(&round, &mut manifests, memory).await;
        let mut recorded = Ok(());
        if let Some(record) = &record {
            recorded = self.record(&round, record, &manifests, &reports, memory).await.map(|retry| again.extend(retry));
        }

        let status = status::next(&earlier, reports);
        if status != old_status && !self.hub.is_reachable() {
            again.push(hub::RETRY);
        } else {
            let reported = self.hub.report(work.clone(), &old_status, &status).await;
            let is_gone = reported.as_ref().is_err_and(|e| e.downcast_ref().is_some_and(client::Error::is_not_found));
            memory.was_deleted_at_once = is_gone && (is_new || memory.was_deleted_at_once);
            reported?;
            if earlier.is_complete() && !Earlier::new(&status, 0).is_complete() {
                again.push(Duration::ZERO);
            }
        }
        recorded?;
        // A kind that is unknown now may be there in a moment: its CRD can be in this very work.
        if manifests.iter().any(|manifest| manifest.id.is_err()) && record.is_some() {
            again.push(memory.unresolved.fail());
        } else {
            memory.unresolved.reset();
        }
        Ok(again.into_iter().min())
    }

    /// The work's status as its objects now stand, with nothing applied, and when to look again.
    pub(super) async fn survey(
        &self,
        key: &Key,
        work: &Work,
        memory: &mut Memory,
    ) -> Result<(WorkStatus, Option<Duration>)> {
        let (spec, status) = (work.spec()?, work.status()?);
        let earlier = Earlier::new(&status, work.metadata.generation);
        let mut manifests: Vec<_> = earlier.objects().cloned().map(Manifest::reported).collect();
        let round = Round { key, work: &work.metadata, spec: &spec, earlier: &earlier, record: None, had_record: true };
        let (reports, again) = self.run_manifests(&round, &mut manifests, memory).await;
        Ok((status::next(&earlier, reports), again.into_iter().min()))
    }

    /// Returns a report on each manifest, in the spec's order, and the times after which to look again.
    async fn run_manifests(
        &self,
        round: &Round<'_>,
        manifests: &mut [Manifest],
        memory: &mut Memory,
    ) -> (Vec<Report>, Vec<Duration>) {
        // Of several manifests for one object only the last is applied: each would undo the one before.
        let last: HashMap<_, _> = manifests
            .iter()
            .enumerate()
            .filter_map(|(at, manifest)| Some((manifest.id.as_ref().ok()?.clone(), at)))
            .collect();
        let mut order: Vec<_> = (0..manifests.len()).collect();
        order.sort_by_key(|at| (manifests[*at].id.as_ref().is_ok_and(|id| last[id] != *at), manifests[*at].rank()));

        let (mut reports, mut again) = (Vec::new(), Vec::new());
        let mut reader = feedback::Reader::new(self.options.max_raw_feedback);
        let (mut verdicts, mut predecessors) = (HashMap::new(), 0);
        for at in order {
            let Manifest { meta, id, body } = &mut manifests[at];
            let id = match &*id {
                Ok(id) => id,
                Err(error) => {
                    let applied = round.record.map(|_| Err(Failure::of(error)));
                    let lacks_only_namespace = !meta.resource.is_empty() && !meta.name.is_empty();
                    let presence = if lacks_only_namespace { Presence::Absent } else { Presence::Unidentified };
                    reports.push(Report { meta: meta.clone(), applied, presence });
                    continue;
                }
            };
            let config = Config::find(&round.spec.manifest_configs, id);
            let remembered = memory.track(&self.watches, round.key, id, &meta.version);
            if let Some(record) = round.record.filter(|_| last[id] == at) {
                let verdict = if round.earlier.is_manifest_complete(meta) {
                    Ok(())
                } else {
                    let is_owned = round.spec.delete_option.owns(id);
                    let task = Task {
                        key: round.key,
                        work: round.work,
                        executor: round.spec.executor.as_ref(),
                        id,
                        meta,
                        wanted: Wanted::new(id, body.take(), config.strategy, Owner(&record.metadata), is_owned),
                        was_applied: round.had_record && round.earlier.is_applied(meta),
                        predecessors,
                    };
                    let outcome = self.apply(task, &remembered.tracked, &mut remembered.progress).await;
                    again.extend(outcome.again);
                    outcome.applied
                };
                verdicts.insert(at, verdict);
            }
            let presence = self.inspect(meta, &config, remembered, &mut reader).await;
            if matches!(presence, Presence::Present { .. }) {
                again.extend(remembered.judged.as_ref().and_then(|judged| judged.time_to_retry()));
            }
            predecessors = fingerprint((predecessors, &remembered.uid));
            let unread = matches!(presence, Presence::Unknown(_)).then_some(self.options.poll_period);
            again.extend(remembered.tracked.next_poll().or(unread));
            reports.push(Report { meta: meta.clone(), applied: verdicts.get(&last[id]).cloned(), presence });
        }
        reports.sort_by_key(|report| report.meta.ordinal);
        (reports, again)
    }

    async fn inspect(
        &self,
        meta: &ResourceMeta,
        config: &Config<'_>,
        remembered: &mut Remembered,
        reader: &mut feedback::Reader,
    ) -> Presence {
        if !config.feedback.is_empty() {
            // Paths run on the agent's only thread.
            tokio::task::yield_now().await;
        }
        let sight = match remembered.tracked.observe().await {
            Ok(sight) => sight.typed(&meta.api_version(), &meta.kind),
            Err(error) => return Presence::Unknown(error.to_string()),
        };
        let Some(object) = sight.object() else { return Presence::Absent };
        sight.uid().unwrap_or_default().clone_into(&mut remembered.uid);
        Presence::Present {
            feedback: reader.read(object, config.feedback),
            conditions: self.evaluator.conditions(object, config.conditions, &mut remembered.judged).await,
        }
    }

    /// Disposes of objects that have left the work, and lists the others and those not gone yet.
    async fn record(
        &self,
        round: &Round<'_>,
        record: &AppliedWork,
        manifests: &[Manifest],
        reports: &[Report],
        memory: &mut Memory,
    ) -> Result<Option<Duration>> {
        let wanted: HashSet<&ObjectId> = manifests.iter().filter_map(|manifest| manifest.id.as_ref().ok()).collect();
        let mut applied = Vec::new();
        for Report { meta, presence, .. } in
            reports.iter().filter(|report| !matches!(report.presence, Presence::Absent))
        {
            let id = meta.id();
            if let Some(Remembered { uid, .. }) =
                memory.objects.get(&id).filter(|_| wanted.contains(&id)).map(AsRef::as_ref)
                && (!uid.is_empty() || matches!(presence, Presence::Present { .. }))
            {
                applied.push(AppliedResource::new(&id, &meta.version, uid));
            }
        }

        // One object can be reached under two groups, so a manifest that moved between them has dropped nothing.
        let current: HashSet<_> =
            applied.iter().map(|applied| applied.uid.clone()).filter(|uid| !uid.is_empty()).collect();
        memory.objects.retain(|id, remembered| wanted.contains(id) || !current.contains(&remembered.uid));
        // A work that comes to a new hub as an empty shell has not dropped anything yet.
        let is_shell = manifests.is_empty() && !round.earlier.was_ever_applied();
        let is_dropped = |id: &ObjectId| {
            !is_shell
                && !wanted.contains(id)
                && !manifests.iter().any(|manifest| manifest.might_be(id))
                && self.hub.is_reachable()
        };
        let holds = self.dispose(record, &round.spec.delete_option, memory, is_dropped).await;

        let leftovers: Vec<_> = memory.objects.iter().filter(|(id, _)| !wanted.contains(id)).collect();
        let postponed = (!leftovers.is_empty() && !self.hub.is_reachable()).then_some(hub::RETRY);
        let leftovers = leftovers.into_iter().filter(|(_, left)| !left.uid.is_empty());
        applied.extend(leftovers.map(|(id, left)| AppliedResource::new(id, left.tracked.version(), &left.uid)));
        applied.sort();
        applied.dedup();
        self.records
            .set_status(record, &AppliedWorkStatus { applied_resources: applied, eviction_start_time: None })
            .await?;
        Ok(holds.retry.or(postponed))
    }
}
