//! A change as people read it, whether it is carried out, and the report that `deckhand plan` gathers of them.

mod change;
pub mod diff;
mod outcome;
mod palette;
mod rehearsals;
mod report;
mod text;

use tracing::info;

pub use self::{
    change::{Action, Change, Field, UNKNOWN},
    outcome::{Cause, Plan},
    palette::{Colour, Palette},
    rehearsals::Rehearsals,
    report::Report,
};

/// Names the items: all of them in a plan, and at most `in_a_log` elsewhere.
pub fn listed(names: impl ExactSizeIterator<Item = impl ToString>, separator: &str, in_a_log: usize) -> String {
    let (count, most) = (names.len(), Report::current().map_or(in_a_log, |_| usize::MAX));
    let named = names.take(most).map(|name| name.to_string()).collect::<Vec<_>>().join(separator);
    if count > most { format!("{named} and {} more", count - most) } else { named }
}

/// Whether a refused read may be done without. Not in a plan: the controller may have the right that its reader lacks.
pub fn may_guess() -> bool {
    Report::current().is_none()
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Mode {
    Apply,
    DryRun,
}

impl Mode {
    pub fn of(dry_run: bool) -> Self {
        if dry_run { Self::DryRun } else { Self::Apply }
    }

    /// Logs `change`, or adds it to the plan, and says whether to make it. Every write passes through here first.
    #[must_use]
    pub fn admits(self, change: &Change) -> bool {
        match (self, Report::current()) {
            (Self::Apply, _) => info!(%change, "applying"),
            (Self::DryRun, None) => info!(%change, "dry run: not applying"),
            (Self::DryRun, Some(report)) => report.overhear(change),
        }
        self == Self::Apply
    }
}
