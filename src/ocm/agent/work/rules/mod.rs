//! The parts of a work that users write as expressions: condition rules and `ignoreFields`.
//!
//! CEL and jq run only in a child process (`sandbox`). Everything else runs in the agent.

mod cel;
mod conditions;
pub mod floats;
mod ignore;
mod jq;
mod patterns;
mod removal;
mod sandbox;
mod spec_hash;
mod well_known;

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use tokio::time::Instant;

pub use self::{conditions::INTERNAL_ERROR, sandbox::serve};
use self::{
    jq::Integers,
    sandbox::{Failure, Sandbox},
};
use crate::{
    ocm::api::work::{ConditionRule, IgnoreFields},
    runtime::{backoff::Backoff, conditions::Condition, digest::fingerprint},
};

/// A try can cost seconds of CPU time, so an expression that never succeeds is soon tried only rarely.
const RETRY: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_mins(30));

/// What an object's rules gave. It stands until they or the object change, unless the machine may be to blame for it.
pub struct Judgement {
    inputs: u64,
    conditions: Vec<Condition>,
    retry: Option<(Instant, Backoff)>,
}

impl Judgement {
    pub fn time_to_retry(&self) -> Option<Duration> {
        self.retry.map(|(at, _)| at.saturating_duration_since(Instant::now()))
    }
}

/// Whether [`Evaluator::without_ignored`] failed through no fault of the work.
pub fn is_evaluator_fault(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Failure::Sandbox(_)))
}

#[derive(Default)]
pub struct Evaluator {
    sandbox: Sandbox,
}

impl Evaluator {
    /// One condition for each rule that applies. A bad rule is reported in its own condition.
    pub async fn conditions(
        &self,
        object: &Value,
        rules: &[ConditionRule],
        last: &mut Option<Box<Judgement>>,
    ) -> Vec<Condition> {
        if rules.is_empty() {
            *last = None;
            return Vec::new();
        }
        let inputs = fingerprint((object, rules));
        let same = last.as_ref().filter(|last| last.inputs == inputs);
        if let Some(standing) = same.filter(|last| last.time_to_retry() != Some(Duration::ZERO)) {
            return standing.conditions.clone();
        }
        let mut backoff = same.and_then(|last| last.retry).map_or(RETRY, |(_, backoff)| backoff);
        let mut allowance = self.sandbox.allowance();
        let conditions = conditions::evaluate(&mut allowance, object, rules).await;
        let retry = allowance.is_provisional().then(|| (Instant::now() + backoff.fail(), backoff));
        last.insert(Box::new(Judgement { inputs, conditions, retry })).conditions.clone()
    }

    /// The manifest without its `OnSpokePresent` fields, and the Go agent's hash of that.
    ///
    /// The Go agent drops null `creationTimestamp`s before it hashes, so the caller must have done so too.
    /// `applied` is the hash on an object that has had this very manifest. It stands if the Go agent's jq leads to it:
    /// a takeover must not apply again, and so drop the fields that only this jq finds.
    pub async fn without_ignored(
        &self,
        manifest: &Value,
        rules: &[IgnoreFields],
        applied: Option<&str>,
    ) -> Result<(Value, String)> {
        let strip = |integers| ignore::strip(self.sandbox.allowance(), manifest.clone(), rules, integers);
        let rest = strip(Integers::Numbers).await?;
        let hash = spec_hash::of(&rest);
        if let Some(applied) = applied.filter(|applied| *applied != hash) {
            match strip(Integers::Null).await {
                Ok(rest_in_go) if spec_hash::of(&rest_in_go) == applied => return Ok((rest, applied.into())),
                Err(error) if is_evaluator_fault(&error) => return Err(error),
                _ => {}
            }
        }
        Ok((rest, hash))
    }
}
