//! The parts of a work that users write as expressions: condition rules and `ignoreFields`.
//!
//! CEL and jq run only in a child process (`sandbox`). Everything else runs in the agent.

mod cel;
mod conditions;
mod ignore;
mod jq;
mod patterns;
mod removal;
mod sandbox;
mod spec_hash;
mod well_known;

use anyhow::Result;
use serde_json::Value;

use self::sandbox::Sandbox;
pub use self::sandbox::serve;
use crate::{
    ocm::api::work::{ConditionRule, IgnoreFields},
    runtime::conditions::Condition,
};

#[derive(Default)]
pub struct Evaluator {
    sandbox: Sandbox,
}

impl Evaluator {
    /// One condition for each rule that applies. A bad rule is reported in its own condition.
    pub async fn conditions(&self, object: &Value, rules: &[ConditionRule]) -> Vec<Condition> {
        conditions::evaluate(self.sandbox.allowance(), object, rules).await
    }

    /// The manifest without its `OnSpokePresent` fields, and the Go agent's hash of that.
    ///
    /// The Go agent drops null `creationTimestamp`s before it hashes, so the caller must have done so too.
    pub async fn without_ignored(&self, manifest: &Value, rules: &[IgnoreFields]) -> Result<(Value, String)> {
        let rest = ignore::strip(self.sandbox.allowance(), manifest.clone(), rules).await?;
        let hash = spec_hash::of(&rest);
        Ok((rest, hash))
    }
}
