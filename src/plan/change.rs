//! A change as people read it.

use std::{borrow::Cow, fmt};

use serde::Serialize;

/// Stands in for an ID or an address that the cloud would pick.
pub const UNKNOWN: &str = "(new)";
/// Stands in for a value that must not be shown.
pub(super) const HIDDEN: &str = "(hidden)";

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Create,
    Update,
    Delete,
}

impl Action {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

/// Describes a planner's own typed step. It must hold no secret.
#[derive(Clone, Debug, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub action: Action,
    pub kind: Cow<'static, str>,
    pub name: String,
    pub fields: Vec<Field>,
    pub interrupts_traffic: bool,
}

#[derive(Clone, Debug, Eq, Hash, PartialEq, Serialize)]
pub struct Field {
    pub name: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

impl Change {
    pub fn of(action: Action, kind: impl Into<Cow<'static, str>>, name: impl Into<String>) -> Self {
        Self { action, kind: kind.into(), name: name.into(), fields: Vec::new(), interrupts_traffic: false }
    }

    pub fn create(kind: &'static str, name: impl Into<String>) -> Self {
        Self::of(Action::Create, kind, name)
    }

    pub fn update(kind: &'static str, name: impl Into<String>) -> Self {
        Self::of(Action::Update, kind, name)
    }

    pub fn delete(kind: &'static str, name: impl Into<String>) -> Self {
        Self::of(Action::Delete, kind, name)
    }

    pub fn field(mut self, name: impl Into<String>, old: Option<String>, new: Option<String>) -> Self {
        self.fields.push(Field { name: name.into(), old, new });
        self
    }

    /// A field that had no value, or an item that joins a list.
    pub fn adding(self, name: impl Into<String>, value: impl fmt::Display) -> Self {
        self.field(name, None, Some(value.to_string()))
    }

    pub fn removing(self, name: impl Into<String>, value: impl fmt::Display) -> Self {
        self.field(name, Some(value.to_string()), None)
    }

    /// A field of which only the presence may be told.
    pub fn secret(self, name: impl Into<String>, had: bool, has: bool) -> Self {
        self.field(name, had.then(|| HIDDEN.into()), has.then(|| HIDDEN.into()))
    }

    pub fn interrupting(self) -> Self {
        Self { interrupts_traffic: true, ..self }
    }

    /// A second guard, in case a planner forgets what a Secret holds. kubectl copies the data into an annotation.
    pub(super) fn without_secrets(mut self) -> Self {
        let holds_data = |name: &str| {
            name.starts_with("data") || name.starts_with("stringData") || name.contains("last-applied-configuration")
        };
        if self.kind != "Secret" {
            return self;
        }
        std::mem::take(&mut self.fields).into_iter().fold(self, |change, Field { name, old, new }| {
            if holds_data(&name) {
                change.secret(name, old.is_some(), new.is_some())
            } else {
                change.field(name, old, new)
            }
        })
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.action.verb(), self.kind, self.name)?;
        for (index, Field { name, old, new }) in self.fields.iter().enumerate() {
            f.write_str(if index == 0 { ": " } else { "; " })?;
            match (old, new) {
                (Some(old), Some(new)) => write!(f, "{name} {old} -> {new}"),
                (None, Some(new)) => write!(f, "{name} +{new}"),
                (Some(old), None) => write!(f, "{name} -{old}"),
                (None, None) => f.write_str(name),
            }?;
        }
        f.write_str(if self.interrupts_traffic { " (interrupts traffic)" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_reads_as_one_line() {
        let change = Change::update("pool", "a").field("port", Some("80".into()), Some("81".into()));
        assert_eq!(
            change.adding("member", "n2").removing("member", "n1").interrupting().to_string(),
            "update pool a: port 80 -> 81; member +n2; member -n1 (interrupts traffic)"
        );
    }
}
