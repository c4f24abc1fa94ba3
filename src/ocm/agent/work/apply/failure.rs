//! Why a manifest is not applied, and when to try it again.

use std::time::Duration;

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use serde_json::Value;
use tokio::time::Instant;
use tracing::warn;

use super::{Outcome, Task};
use crate::{
    ocm::{
        agent::work::{executor::NotAllowed, rules},
        update,
    },
    runtime::{backoff::Backoff, client},
};

const RETRY: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_mins(2));

#[derive(Clone, Debug)]
pub struct Failure {
    pub reason: &'static str,
    pub message: String,
}

impl Failure {
    pub fn of(error: &anyhow::Error) -> Self {
        let reason =
            if error.is::<BadIgnoreFields>() { "AppliedManifestSSAIgnoreFieldError" } else { "AppliedManifestFailed" };
        Self { reason, message: format!("Failed to apply manifest: {error:#}") }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("ignoreFields: {0:#}")]
pub struct BadIgnoreFields(pub anyhow::Error);

/// Another manager owns a field that a server-side apply would set.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FieldConflict(pub client::Error);

pub struct Failing {
    failure: Failure,
    circumstances: u64,
    backoff: Backoff,
    retry_at: Instant,
}

impl Failing {
    pub fn after(before: Option<Box<Self>>, error: &anyhow::Error, task: &Task<'_>, circumstances: u64) -> Self {
        let mut failure = Failure::of(error);
        failure.message = without_secret_values(failure.message, task.wanted.body());
        if before.as_ref().is_none_or(|before| before.failure.message != failure.message) {
            warn!(object = %task.id, error = failure.message, "cannot apply");
        }
        let mut backoff = before.filter(|before| before.circumstances == circumstances).map_or(RETRY, |b| b.backoff);
        let delay = match error {
            _ if error.is::<NotAllowed>() => Duration::from_mins(1),
            _ if error.is::<FieldConflict>() => Duration::from_mins(5),
            _ if error.downcast_ref().is_some_and(|BadIgnoreFields(cause)| !rules::is_evaluator_fault(cause)) => {
                Duration::from_mins(5)
            }
            _ => backoff.fail(),
        };
        Self { failure, circumstances, backoff, retry_at: Instant::now() + delay }
    }

    pub fn outcome(&self) -> Outcome {
        Outcome {
            applied: Err(self.failure.clone()),
            again: Some(self.retry_at.saturating_duration_since(Instant::now())),
        }
    }

    pub fn standing(&self, circumstances: u64) -> Option<Outcome> {
        (circumstances == self.circumstances && Instant::now() < self.retry_at).then(|| self.outcome())
    }
}

/// Servers and admission webhooks quote the values that they refuse.
fn without_secret_values(mut message: String, manifest: &Value) -> String {
    if update::kind_of(manifest) != ("", "Secret") {
        return message;
    }
    let mut values = Vec::new();
    ["data", "stringData"].into_iter().for_each(|map| collect_leaves(&manifest[map], &mut values));
    let decoded = values.iter().filter_map(|value| String::from_utf8(BASE64.decode(value).ok()?).ok());
    let mut forms = Vec::new();
    for value in decoded.chain(values.iter().cloned()) {
        let quoted = Value::from(&*value).to_string();
        forms.extend([BASE64.encode(&value), quoted[1..quoted.len() - 1].to_owned(), value]);
    }
    // Very short values turn up in any sentence, and hiding them there would give them away.
    forms.retain(|form| form.len() > 4);
    // One value may be part of another, whose rest would then show.
    forms.sort_by_key(|form| std::cmp::Reverse(form.len()));
    for form in forms {
        message = message.replace(&form, "[hidden]");
    }
    message
}

/// A manifest is not yet a valid Secret, so its values may have any shape.
fn collect_leaves(value: &Value, leaves: &mut Vec<String>) {
    match value {
        Value::Null => {}
        Value::String(text) => leaves.push(text.clone()),
        Value::Array(items) => items.iter().for_each(|item| collect_leaves(item, leaves)),
        Value::Object(fields) => fields.values().for_each(|field| collect_leaves(field, leaves)),
        Value::Bool(_) | Value::Number(_) => leaves.push(value.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_hidden_however_the_server_spells_it() {
        let strings = json!({ "a": "hunter", "b": "hunter-two", "c": "line one\nline two", "d": { "e": [1_234_567] } });
        let secret =
            json!({ "apiVersion": "v1", "kind": "Secret", "data": { "f": "c2VzYW1l" }, "stringData": strings });
        for quoted in ["hunter-two", "aHVudGVy", r"line one\nline two", "1234567", "sesame", "c2VzYW1l"] {
            assert_eq!(without_secret_values(format!("bad: {quoted}!"), &secret), "bad: [hidden]!");
        }
    }
}
