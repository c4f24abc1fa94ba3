//! Status conditions that keep their transition time.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{crd, object};

/// The API server refuses a whole status if one message is longer.
const MAX_MESSAGE_BYTES: usize = 32768;

/// One aspect of an object's state.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect that this condition reports.
    #[serde(rename = "type")]
    #[schemars(length(max = 316), pattern(crd::QUALIFIED_NAME))]
    pub kind: String,
    /// Whether it holds.
    pub status: Truth,
    /// Why, as one word for programs.
    #[schemars(length(min = 1, max = 1024), pattern(r"^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$"))]
    pub reason: String,
    /// Why, for people.
    #[schemars(length(max = 32768))]
    pub message: String,
    /// The generation of the spec that it describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub observed_generation: Option<i64>,
    /// When the status last changed.
    #[schemars(with = "crd::DateTime")]
    pub last_transition_time: Time,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum Truth {
    True,
    False,
    Unknown,
}

impl Condition {
    pub fn new(kind: &str, status: Truth, reason: &str, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self {
            kind: kind.into(),
            status,
            reason: reason.into(),
            message,
            observed_generation: None,
            last_transition_time: object::now(),
        }
    }

    pub fn observing(self, generation: i64) -> Self {
        Self { observed_generation: Some(generation), ..self }
    }
}

pub trait Conditions {
    fn find(&self, kind: &str) -> Option<&Condition>;

    /// Adds or updates a condition. The transition time moves only with the status.
    ///
    /// A condition that stays True for the same reason also keeps its message, so that taking over from
    /// a program that words success differently writes nothing.
    fn set(&mut self, condition: Condition);

    /// Like [`Self::set`], for a condition whose message carries news even while it stays True.
    fn set_with_message(&mut self, condition: Condition);

    fn unset(&mut self, kind: &str);

    fn is(&self, kind: &str, status: Truth) -> bool {
        self.find(kind).is_some_and(|condition| condition.status == status)
    }
}

impl Conditions for Vec<Condition> {
    fn find(&self, kind: &str) -> Option<&Condition> {
        self.iter().find(|condition| condition.kind == kind)
    }

    fn set(&mut self, mut condition: Condition) {
        if let Some(old) = self.find(&condition.kind)
            && (old.status, condition.status) == (Truth::True, Truth::True)
            && old.reason == condition.reason
        {
            condition.message.clone_from(&old.message);
        }
        self.set_with_message(condition);
    }

    fn set_with_message(&mut self, mut condition: Condition) {
        let Some(old) = self.iter_mut().find(|old| old.kind == condition.kind) else {
            return self.push(condition);
        };
        if old.status == condition.status {
            condition.last_transition_time = old.last_transition_time.clone();
        }
        *old = condition;
    }

    fn unset(&mut self, kind: &str) {
        self.retain(|condition| condition.kind != kind);
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;

    use super::*;

    fn long_ago(status: Truth, message: &str) -> Vec<Condition> {
        let last_transition_time = Time(Timestamp::UNIX_EPOCH);
        vec![Condition { last_transition_time, ..Condition::new("Ready", status, "Reason", message) }]
    }

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let mut conditions = long_ago(Truth::False, "one");
        conditions.set(Condition::new("Ready", Truth::False, "Reason", "two"));
        assert_eq!(conditions, long_ago(Truth::False, "two"));
        conditions.set(Condition::new("Ready", Truth::True, "Reason", "three"));
        assert_ne!(conditions[0].last_transition_time.0, Timestamp::UNIX_EPOCH);
    }

    #[test]
    fn success_is_not_reworded() {
        let mut conditions = long_ago(Truth::True, "theirs");
        conditions.set(Condition::new("Ready", Truth::True, "Reason", "ours"));
        assert_eq!(conditions, long_ago(Truth::True, "theirs"));
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let condition = Condition::new("Ready", Truth::False, "Reason", "€".repeat(20_000));
        assert_eq!(condition.message.len(), 32766);
    }
}
