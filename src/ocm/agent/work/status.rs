//! A work's next status, from its last one and what a pass found. Nothing here touches the network.

use std::collections::{BTreeMap, HashMap};

use super::{apply::Failure, feedback::Readings, rules};
use crate::{
    ocm::api::work::{ManifestStatus, ResourceMeta, WorkStatus},
    runtime::{
        conditions::{Condition, Conditions as _, Truth},
        object,
    },
};

const APPLIED: &str = "Applied";
const AVAILABLE: &str = "Available";
const COMPLETE: &str = "Complete";
const FEEDBACK: &str = "StatusFeedbackSynced";

/// What one pass found for one manifest.
pub struct Report {
    pub meta: ResourceMeta,
    /// `None` if the work is complete, and nothing was tried.
    pub applied: Option<Result<(), Failure>>,
    pub presence: Presence,
}

pub enum Presence {
    /// The manifest does not say which object it is for.
    Unidentified,
    Unknown(String),
    Absent,
    Present {
        feedback: Readings,
        conditions: Vec<Condition>,
    },
}

/// The status that the hub has.
pub struct Earlier<'a> {
    status: &'a WorkStatus,
    generation: i64,
    /// A manifest keeps its history when it moves in the list.
    by_object: HashMap<[&'a str; 5], &'a ManifestStatus>,
}

impl<'a> Earlier<'a> {
    pub fn new(status: &'a WorkStatus, generation: i64) -> Self {
        let manifests = status.resource_status.manifests.iter();
        Self { status, generation, by_object: manifests.map(|entry| (identity(&entry.resource_meta), entry)).collect() }
    }

    pub fn objects(&self) -> impl Iterator<Item = &ResourceMeta> {
        self.status.resource_status.manifests.iter().map(|entry| &entry.resource_meta)
    }

    pub fn is_complete(&self) -> bool {
        self.status.conditions.is(COMPLETE, Truth::True)
    }

    pub fn was_ever_applied(&self) -> bool {
        self.status.conditions.find(APPLIED).is_some()
    }

    pub fn is_manifest_complete(&self, meta: &ResourceMeta) -> bool {
        self.entry(meta).is_some_and(|entry| entry.conditions.is(COMPLETE, Truth::True))
    }

    /// Whether the manifest was applied as the work now has it.
    pub fn is_applied(&self, meta: &ResourceMeta) -> bool {
        let applied = self.entry(meta).and_then(|entry| entry.conditions.find(APPLIED));
        // Older Go agents note the generation on the work alone.
        let of_work = || self.status.conditions.find(APPLIED)?.observed_generation;
        applied
            .is_some_and(|c| c.status == Truth::True && c.observed_generation.or_else(of_work) == Some(self.generation))
    }

    fn entry(&self, meta: &ResourceMeta) -> Option<&'a ManifestStatus> {
        let in_place = usize::try_from(meta.ordinal).ok().and_then(|at| self.status.resource_status.manifests.get(at));
        in_place.filter(|entry| entry.resource_meta == *meta).or_else(|| self.by_object.get(&identity(meta)).copied())
    }
}

fn identity(meta: &ResourceMeta) -> [&str; 5] {
    [&meta.group, &meta.version, &meta.kind, &meta.namespace, &meta.name]
}

pub fn next(earlier: &Earlier<'_>, reports: Vec<Report>) -> WorkStatus {
    let generation = earlier.generation;
    let mut status = WorkStatus { conditions: earlier.status.conditions.clone(), ..WorkStatus::default() };
    let failed = reports.iter().filter(|report| matches!(report.applied, Some(Err(_)))).count();
    let total = reports.len();
    // A work that never had a manifest gets no conditions, as with the Go agent.
    if reports.iter().any(|report| report.applied.is_some()) || (total == 0 && earlier.was_ever_applied()) {
        let applied = match failed {
            0 => Condition::new(APPLIED, Truth::True, "AppliedManifestWorkComplete", "All manifests are applied"),
            _ => Condition::new(
                APPLIED,
                Truth::False,
                "AppliedManifestWorkFailed",
                format!("{failed} of {total} manifests failed"),
            ),
        };
        status.conditions.set(applied.observing(generation));
    }
    let manifests: Vec<_> = reports.into_iter().map(|report| manifest_status(earlier, report)).collect();
    if status.conditions.find(APPLIED).is_some() {
        status.conditions.set(availability(&manifests).observing(generation));
        replace_rule_conditions(&mut status.conditions, aggregate(&manifests), generation);
    }
    keep_times(&mut status.conditions, &earlier.status.conditions);
    status.resource_status.manifests = manifests;
    status
}

fn manifest_status(earlier: &Earlier<'_>, Report { meta, applied, presence }: Report) -> ManifestStatus {
    let mut entry = earlier.entry(&meta).cloned().unwrap_or_default();
    entry.resource_meta = meta;
    let conditions = &mut entry.conditions;
    if let Some(applied) = applied {
        // Users read this condition's time as "when this generation was applied".
        conditions.retain(|c| c.kind != APPLIED || c.observed_generation == Some(earlier.generation));
        let applied = match applied {
            Ok(()) => Condition::new(APPLIED, Truth::True, "AppliedManifestComplete", "The manifest is applied"),
            Err(Failure { reason, message }) => Condition::new(APPLIED, Truth::False, reason, message),
        };
        conditions.set(applied.observing(earlier.generation));
    }
    let (truth, reason, message) = match &presence {
        Presence::Unidentified => {
            (Truth::Unknown, "IncompleteResourceMeta", "It is not clear which object is meant".into())
        }
        Presence::Unknown(error) => {
            (Truth::Unknown, "FetchingResourceFailed", format!("The object cannot be read: {error}"))
        }
        Presence::Absent => (Truth::False, "ResourceNotAvailable", "The object does not exist".into()),
        Presence::Present { .. } => (Truth::True, "ResourceAvailable", "The object exists".into()),
    };
    conditions.set(Condition::new(AVAILABLE, truth, reason, message));

    // What was last read from an object stands while the object is away.
    if let Presence::Present { feedback: Readings { has_rules, values, errors }, conditions: judged } = presence {
        if entry.status_feedback.values != values {
            entry.status_feedback.values = values;
            conditions.unset(FEEDBACK);
        }
        conditions.set(match (has_rules, errors.is_empty()) {
            (false, _) => Condition::new(FEEDBACK, Truth::True, "NoStatusFeedbackSynced", ""),
            (true, true) => Condition::new(FEEDBACK, Truth::True, "StatusFeedbackSynced", ""),
            (true, false) => Condition::new(FEEDBACK, Truth::False, "StatusFeedbackSyncFailed", errors.join("; ")),
        });
        replace_rule_conditions(conditions, judged, earlier.generation);
    }
    keep_times(&mut entry.conditions, earlier.entry(&entry.resource_meta).map_or(&[], |entry| &entry.conditions));
    entry
}

/// A rule may take over a built-in type, which is then set twice. That must not look like a change.
fn keep_times(conditions: &mut [Condition], before: &[Condition]) {
    for condition in conditions.iter_mut().filter(|condition| is_from_rule(condition)) {
        if let Some(old) = before.iter().find(|old| (&old.kind, old.status) == (&condition.kind, condition.status)) {
            condition.last_transition_time = old.last_transition_time.clone();
        }
    }
}

fn is_from_rule(condition: &Condition) -> bool {
    condition.reason.starts_with("ConditionRule")
}

fn replace_rule_conditions(conditions: &mut Vec<Condition>, judged: Vec<Condition>, generation: i64) {
    conditions.retain(|old| !is_from_rule(old) || judged.find(&old.kind).is_some());
    for mut condition in judged {
        // A fault of the agent's own must not bring a finished manifest back to life.
        if condition.reason == rules::INTERNAL_ERROR
            && condition.kind == COMPLETE
            && conditions.is(COMPLETE, Truth::True)
        {
            continue;
        }
        condition.last_transition_time = object::now();
        conditions.set_with_message(condition.observing(generation));
    }
}

fn availability(manifests: &[ManifestStatus]) -> Condition {
    let count = |truth| manifests.iter().filter(|entry| entry.conditions.is(AVAILABLE, truth)).count();
    let (truth, reason, message) = match (count(Truth::False), count(Truth::Unknown), manifests.len()) {
        (0, 0, 0) => (Truth::Unknown, "ResourcesStatusUnknown", "The work has no manifests".into()),
        (0, 0, _) => (Truth::True, "ResourcesAvailable", "All objects exist".into()),
        (0, unknown, all) => {
            (Truth::Unknown, "ResourcesStatusUnknown", format!("{unknown} of {all} resources have unknown status"))
        }
        (absent, _, all) => {
            (Truth::False, "ResourcesNotAvailable", format!("{absent} of {all} resources are not available"))
        }
    };
    Condition::new(AVAILABLE, truth, reason, message)
}

/// One condition for each type that a rule has set on some manifest.
fn aggregate(manifests: &[ManifestStatus]) -> Vec<Condition> {
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    for condition in
        manifests.iter().flat_map(|entry| &entry.conditions).filter(|c| is_from_rule(c) && c.kind != AVAILABLE)
    {
        by_kind.entry(condition.kind.as_str()).or_default().push(condition);
    }
    let combine = |(kind, parts): (&str, Vec<&Condition>)| {
        let (strong, weak) =
            if kind == "Progressing" { (Truth::True, Truth::False) } else { (Truth::False, Truth::True) };
        let truth = [strong, Truth::Unknown].into_iter().find(|truth| parts.iter().any(|part| part.status == *truth));
        let message = match parts[..] {
            [only] if !only.message.is_empty() => only.message.clone(),
            _ => format!("Aggregated from {} manifest conditions", parts.len()),
        };
        Condition::new(kind, truth.unwrap_or(weak), "ConditionRulesAggregated", message)
    };
    by_kind.into_iter().map(combine).collect()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

    use super::*;

    fn report(name: &str, judged: &[(&str, Truth)]) -> Report {
        let conditions =
            judged.iter().map(|(kind, truth)| Condition::new(kind, *truth, "ConditionRuleEvaluated", "")).collect();
        let meta = ResourceMeta { name: name.into(), ..ResourceMeta::default() };
        Report {
            meta,
            applied: Some(Ok(())),
            presence: Presence::Present { feedback: Readings::default(), conditions },
        }
    }

    fn aged(mut status: WorkStatus) -> WorkStatus {
        let manifests = status.resource_status.manifests.iter_mut().flat_map(|entry| &mut entry.conditions);
        manifests.chain(&mut status.conditions).for_each(|c| c.last_transition_time = Time(Timestamp::UNIX_EPOCH));
        status
    }

    #[test]
    fn the_same_findings_change_nothing_even_if_a_rule_takes_a_built_in_type() {
        let reports =
            || vec![report("a", &[("Ready", Truth::True), (AVAILABLE, Truth::False), (APPLIED, Truth::False)])];
        let first = aged(next(&Earlier::new(&WorkStatus::default(), 1), reports()));
        assert_eq!(next(&Earlier::new(&first, 1), reports()), first);
    }

    #[test]
    fn false_wins_but_for_progressing_and_a_removed_rule_leaves_no_trace() {
        let both = |truth| [("Ready", truth), ("Progressing", truth)];
        let reports = vec![report("a", &both(Truth::True)), report("b", &both(Truth::False))];
        let first = next(&Earlier::new(&WorkStatus::default(), 1), reports);
        assert!(first.conditions.is("Ready", Truth::False) && first.conditions.is("Progressing", Truth::True));

        let second = next(&Earlier::new(&first, 2), vec![report("a", &[]), report("b", &[])]);
        assert_eq!(second.conditions.iter().map(|c| c.kind.as_str()).collect::<Vec<_>>(), [APPLIED, AVAILABLE]);
    }
}
