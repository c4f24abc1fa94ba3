//! A Klusterlet's conditions and lists. The pass gathers them here and writes them once.

use anyhow::{Error, Result};
use serde_json::Value;

use super::{
    hub,
    install::{APPLY_FAILED, Failure},
    layout::Part,
    object::Id,
    pass::Pass,
    wanted::gates::Gates,
};
use crate::{
    ocm::api::klusterlet::{Generation, KlusterletStatus, Related},
    runtime::{
        client,
        conditions::{Condition, Conditions as _, Truth},
        events::Severity,
    },
};

const APPLIED: &str = "Applied";

/// The work half cannot start without the Secret that it mounts.
pub fn has_hub_secret(status: &KlusterletStatus) -> bool {
    let condition = status.conditions.find(hub::DEGRADED);
    condition.is_some_and(|found| found.status != Truth::True || !found.reason.contains(hub::SECRET_MISSING))
}

pub fn note_hub_connection(pass: &mut Pass<'_>) {
    let (meta, verdicts) = (pass.klusterlet.meta(), pass.operator.verdicts.lock());
    let Some(verdict) = verdicts.get(&*meta.name).filter(|verdict| verdict.uid == meta.uid) else { return };
    let condition = Condition { last_transition_time: crate::runtime::object::now(), ..verdict.condition.clone() };
    if condition.reason.contains("Error") || condition.reason.contains("Unauthorized") {
        pass.status.conditions.set_with_message(condition);
    } else {
        set_quietly(&mut pass.status, condition);
    }
}

/// `outcome` has the time at which the managed cluster's kubeconfig was created.
pub fn note_readiness(pass: &mut Pass<'_>, outcome: Result<String, &Error>) {
    let (status, reason, message) = match outcome {
        // Go's form, because other programs read the time out of it.
        Ok(at) => (
            Truth::True,
            "KlusterletPrepared",
            format!("Klusterlet is ready to apply, the external managed kubeconfig secret was created at: {at}"),
        ),
        Err(error) => (Truth::False, "KlusterletPrepareFailed", format!("{error:#}")),
    };
    pass.status.conditions.set_with_message(Condition::new("ReadyToApply", status, reason, message));
}

pub fn note_outcome(pass: &mut Pass<'_>, failure: Option<&Failure>) {
    let applied = match failure {
        None => Condition::new(APPLIED, Truth::True, "KlusterletApplied", "The agent's objects are in place."),
        Some(Failure::NotReady) => return,
        // Another writer was quicker, and the retry is moments away.
        Some(Failure::Failed { error, .. }) if error.downcast_ref().is_some_and(client::Error::is_conflict) => return,
        Some(Failure::Failed { reason, error }) => Condition::new(APPLIED, Truth::False, reason, format!("{error:#}")),
        Some(Failure::Invalid(error) | Failure::Waiting(error)) => {
            Condition::new(APPLIED, Truth::False, APPLY_FAILED, format!("{error:#}"))
        }
    };
    let is_news = pass.status.conditions.find(APPLIED).is_none_or(|old| old.message != applied.message);
    if is_news && matches!(failure, Some(Failure::Invalid(_))) {
        tracing::warn!(problem = applied.message, "the Klusterlet is invalid");
        pass.record(Severity::Warning, "InvalidKlusterlet", applied.message.clone());
    }

    let gates = match &Gates::of(&pass.klusterlet.spec).complaints()[..] {
        [] => (Truth::True, "FeatureGatesAllValid", "Every feature gate is known.".into()),
        complaints => (Truth::False, "InvalidFeatureGatesExisting", complaints.join(" ")),
    };
    let gates = Condition::new("ValidFeatureGates", gates.0, gates.1, gates.2);
    let generation = pass.klusterlet.meta().generation;
    if std::mem::replace(&mut pass.status.observed_generation, generation) == generation {
        set_quietly(&mut pass.status, gates);
    } else {
        pass.status.conditions.set(gates);
    }
    pass.status.conditions.set(applied);
    if !pass.layout.is_hosted {
        pass.status.conditions.unset("ReadyToApply");
    }
}

pub fn note_inventory(pass: &mut Pass<'_>, related: Vec<Related>, generations: Vec<Generation>) {
    fn replace_unless_reordered<T: Clone + Ord>(old: &mut Vec<T>, mut new: Vec<T>) {
        let mut sorted = old.clone();
        sorted.sort();
        new.sort();
        new.dedup();
        if sorted != new {
            *old = new;
        }
    }
    replace_unless_reordered(&mut pass.status.related_resources, related);
    replace_unless_reordered(&mut pass.status.generations, generations);
}

pub async fn note_agents(pass: &mut Pass<'_>) -> Result<()> {
    if pass.status.conditions.find(APPLIED).is_none() {
        return Ok(());
    }
    let mut available = None;
    let mut conditions = Vec::new();
    for (half, kind) in [(Part::Registration, "RegistrationDesiredDegraded"), (Part::Work, "WorkDesiredDegraded")] {
        let id = pass.layout.deployment(pass.layout.doing(half));
        let live = pass.own.get(&id).await?;
        available = available.or_else(|| unavailable(&id, live.as_ref()));
        conditions.push(degraded(kind, &id, live.as_ref()));
    }
    let all_up = || Condition::new("Available", Truth::True, "KlusterletAvailable", "Each agent has an available pod.");
    for condition in [available.unwrap_or_else(all_up)].into_iter().chain(conditions) {
        set_quietly(&mut pass.status, condition.observing(pass.klusterlet.meta().generation));
    }
    Ok(())
}

fn unavailable(id: &Id, live: Option<&Value>) -> Option<Condition> {
    let (reason, message) = match live {
        None => ("GetDeploymentFailed", format!("{id} does not exist.")),
        Some(live) if available_pods(live) == 0 => ("NoAvailablePods", format!("{id} has no available pod.")),
        Some(_) => return None,
    };
    Some(Condition::new("Available", Truth::False, reason, message))
}

fn degraded(kind: &str, id: &Id, live: Option<&Value>) -> Condition {
    match live {
        None => Condition::new(kind, Truth::True, "GetDeploymentFailed", format!("{id} does not exist.")),
        Some(live) if Some(available_pods(live)) < live["spec"]["replicas"].as_u64() => Condition::new(
            kind,
            Truth::True,
            "UnavailablePods",
            format!("{id} has fewer available pods than it wants."),
        ),
        Some(_) => Condition::new(kind, Truth::False, "DeploymentsFunctional", format!("{id} has the pods it wants.")),
    }
}

fn available_pods(deployment: &Value) -> u64 {
    deployment["status"]["availableReplicas"].as_u64().unwrap_or_default()
}

/// Keeps a condition that differs only in its wording, so that taking over from the Go operator writes nothing.
fn set_quietly(status: &mut KlusterletStatus, new: Condition) {
    let says_the_same = |old: &Condition| {
        (old.status, &old.reason, old.observed_generation) == (new.status, &new.reason, new.observed_generation)
    };
    if !status.conditions.find(&new.kind).is_some_and(says_the_same) {
        status.conditions.set_with_message(new);
    }
}
