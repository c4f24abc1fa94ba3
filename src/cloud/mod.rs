//! The loops of a cloud controller manager, and the traits that a provider fills. No loop knows a provider.
//!
//! While a plan is being made, each loop goes round once and ends: see the modules named `once`.

pub mod alibaba;
mod brakes;
mod feed;
pub mod gce;
mod http;
mod labels;
pub mod node;
pub mod route;
pub mod service;

use std::{sync::Arc, time::Duration};

use tokio::time::{Interval, MissedTickBehavior};

pub use self::{
    brakes::Brakes,
    feed::{Changes, Feed},
    labels::Labels,
};
use crate::{
    plan::{Cause, Mode, Report},
    runtime::{
        client::Client,
        events::{Event, Recorder, Reference, Severity},
        shutdown::Shutdown,
    },
};

/// Kubernetes writes under way in one loop. Few, so that a patch does not go stale in the rate limiter.
const WRITES_AT_ONCE: usize = 8;

/// What one loop acts through. Each may have an account and a rate limit of its own.
#[derive(Clone)]
pub struct Controller {
    pub client: Client,
    pub events: Recorder,
    pub mode: Mode,
    pub shutdown: Shutdown,
    pub brakes: Arc<Brakes>,
}

impl Controller {
    pub fn inform(&self, regarding: Reference, reason: &'static str, note: impl Into<String>) {
        self.events.record(Event { severity: Severity::Normal, reason, regarding, note: note.into() });
    }

    pub fn warn(&self, regarding: Reference, reason: &'static str, note: impl Into<String>) {
        let note = note.into();
        if let Some(report) = Report::current() {
            report.note(&cause(&regarding), format!("{reason}: {note}"));
        }
        self.events.record(Event { severity: Severity::Warning, reason, regarding, note });
    }
}

fn cause(Reference { kind, namespace, name, .. }: &Reference) -> Cause {
    Cause::new(kind, if namespace.is_empty() { name.clone() } else { format!("{namespace}/{name}") })
}

/// Ticks at once, and then once a period. The bounds keep a flag from spinning the loop or overflowing the clock.
fn ticker(period: Duration) -> Interval {
    let mut ticks = tokio::time::interval(period.clamp(Duration::from_millis(100), Duration::from_hours(24 * 365)));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
