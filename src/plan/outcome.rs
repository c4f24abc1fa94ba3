//! A finished plan. Its JSON is an interface: fields may be added, and none may change.

use serde::Serialize;

use super::{Action, Change};

/// The object on whose account something would change.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Cause {
    pub kind: String,
    pub name: String,
}

impl Cause {
    pub fn new(kind: impl Into<String>, name: impl Into<String>) -> Self {
        Self { kind: kind.into(), name: name.into() }
    }
}

#[derive(Serialize)]
pub struct Plan {
    pub role: &'static str,
    pub verdict: Verdict,
    pub summary: Summary,
    pub groups: Vec<Group>,
    pub orphans: Vec<Orphan>,
    pub unread: Vec<Unread>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    NoChanges,
    Changes,
    Incomplete,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub create: usize,
    pub update: usize,
    pub delete: usize,
    pub interrupt_traffic: usize,
}

#[derive(Serialize)]
pub struct Group {
    pub cause: Cause,
    /// In the order in which the role would start them.
    pub changes: Vec<Change>,
    pub notes: Vec<String>,
}

#[derive(Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Orphan {
    pub kind: String,
    pub name: String,
    pub reason: String,
}

#[derive(Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Unread {
    pub what: String,
    pub error: String,
}

impl Plan {
    pub(super) fn new(role: &'static str, groups: Vec<Group>, orphans: Vec<Orphan>, unread: Vec<Unread>) -> Self {
        let changes = || groups.iter().flat_map(|group| &group.changes);
        let count = |action| changes().filter(|change| change.action == action).count();
        let summary = Summary {
            create: count(Action::Create),
            update: count(Action::Update),
            delete: count(Action::Delete),
            interrupt_traffic: changes().filter(|change| change.interrupts_traffic).count(),
        };
        let verdict = match (unread.is_empty(), changes().next()) {
            (false, _) => Verdict::Incomplete,
            (true, Some(_)) => Verdict::Changes,
            (true, None) => Verdict::NoChanges,
        };
        Self { role, verdict, summary, groups, orphans, unread }
    }

    pub fn exit_code(&self) -> u8 {
        match self.verdict {
            Verdict::NoChanges => 0,
            Verdict::Incomplete => 1,
            Verdict::Changes => 3,
        }
    }
}
