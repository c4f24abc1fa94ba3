//! Faults that a test injects into a simulator's calls.
//!
//! ```
//! # let calls = lab::cloud::Calls::default();
//! calls.on("forwardingRules.insert").times(2).fail(503, "backendError");
//! let outage = calls.on("instances.*").always().fail(500, "internalError");
//! outage.clear();
//! ```

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::watch;

use super::{Call, Calls, Order, Refusal};
use crate::eventually;

const MESSAGE: &str = "The lab injected this fault.";

pub(super) enum Effect {
    /// With the seconds for a `Retry-After` header.
    Refuse(Refusal, Option<u64>),
    FailLater(Refusal),
    LoseReply,
    Truncate,
    Replace(String),
    Hold,
    HoldReply,
}

impl Effect {
    pub(super) fn order(&self) -> Order {
        match self {
            Self::Refuse(refusal, _) => Order::Refuse(refusal.clone()),
            Self::FailLater(refusal) => Order::FailLater(refusal.clone()),
            _ => Order::Proceed,
        }
    }
}

type Condition = Box<dyn Fn(&Call) -> bool + Send + Sync>;

struct Selection {
    pattern: String,
    conditions: Vec<Condition>,
    spared: usize,
    times: usize,
}

/// Says which calls a fault is for: by default, the next one. Its last method says what happens to them.
#[must_use]
pub struct Trigger {
    calls: Calls,
    selection: Selection,
}

impl Trigger {
    pub(super) fn new(calls: Calls, pattern: &str) -> Self {
        Self { calls, selection: Selection { pattern: pattern.into(), conditions: Vec::new(), spared: 0, times: 1 } }
    }

    pub fn when(mut self, condition: impl Fn(&Call) -> bool + Send + Sync + 'static) -> Self {
        self.selection.conditions.push(Box::new(condition));
        self
    }

    pub fn target(self, target: &str) -> Self {
        let target = target.to_owned();
        self.when(move |call| call.target == target)
    }

    pub fn mutating(self) -> Self {
        self.when(|call| call.mutating)
    }

    /// Spares this many calls first.
    pub fn after(mut self, calls: usize) -> Self {
        self.selection.spared = calls;
        self
    }

    pub fn times(mut self, times: usize) -> Self {
        self.selection.times = times;
        self
    }

    /// Until the fault is [cleared](Fault::clear).
    pub fn always(self) -> Self {
        self.times(usize::MAX)
    }

    pub fn fail(self, status: u16, code: &str) -> Fault {
        self.refuse(Refusal::new(status, code, MESSAGE))
    }

    /// [`fail`](Self::fail), with a message of the test's own.
    pub fn refuse(self, refusal: Refusal) -> Fault {
        self.inject(Effect::Refuse(refusal, None))
    }

    /// [`fail`](Self::fail), with a `Retry-After` header.
    pub fn throttle(self, status: u16, code: &str, seconds: u64) -> Fault {
        self.inject(Effect::Refuse(Refusal::new(status, code, MESSAGE), Some(seconds)))
    }

    /// The call is accepted, but its operation or job fails and changes nothing.
    pub fn fail_later(self, status: u16, code: &str) -> Fault {
        self.inject(Effect::FailLater(Refusal::new(status, code, MESSAGE)))
    }

    /// The call is carried out, and its connection closed without a reply.
    pub fn lose_reply(self) -> Fault {
        self.inject(Effect::LoseReply)
    }

    /// The call is carried out, and the body of its reply ends halfway.
    pub fn truncate(self) -> Fault {
        self.inject(Effect::Truncate)
    }

    /// The call is carried out, and its reply has this body.
    pub fn replace_reply(self, body: impl Into<String>) -> Fault {
        self.inject(Effect::Replace(body.into()))
    }

    /// The call waits until the fault is cleared. If its caller dies meanwhile, it is never carried out.
    pub fn hold(self) -> Fault {
        self.inject(Effect::Hold)
    }

    /// The call is carried out, and its reply waits until the fault is cleared.
    pub fn hold_reply(self) -> Fault {
        self.inject(Effect::HoldReply)
    }

    fn inject(self, effect: Effect) -> Fault {
        let Self { calls, selection } = self;
        let (seen, hits, cleared) = (AtomicUsize::new(0), AtomicUsize::new(0), watch::Sender::new(false));
        let fault = Fault(Arc::new(Injected { selection, effect, seen, hits, cleared }));
        calls.add_fault(fault.clone());
        fault
    }
}

struct Injected {
    selection: Selection,
    effect: Effect,
    seen: AtomicUsize,
    hits: AtomicUsize,
    cleared: watch::Sender<bool>,
}

/// A handle. Dropping it does not end the fault.
#[derive(Clone)]
pub struct Fault(Arc<Injected>);

impl Fault {
    /// Ends the fault, and lets the calls that it holds go on.
    pub fn clear(&self) {
        self.0.cleared.send_replace(true);
    }

    /// How many calls have met it.
    pub fn hits(&self) -> usize {
        self.0.hits.load(Ordering::SeqCst)
    }

    #[track_caller]
    pub fn wait_hit(&self) {
        self.wait_hits(1);
    }

    #[track_caller]
    pub fn wait_hits(&self, hits: usize) {
        eventually(&format!("{hits} calls of {} meet the fault", self.0.selection.pattern), || self.hits() >= hits);
    }

    /// Whether this call is the fault's. Asking counts the call.
    pub(super) fn claim(&self, call: &Call) -> bool {
        let Selection { pattern, conditions, spared, times } = &self.0.selection;
        !*self.0.cleared.borrow()
            && call.is(pattern)
            && conditions.iter().all(|condition| condition(call))
            && self.0.seen.fetch_add(1, Ordering::SeqCst).checked_sub(*spared).is_some_and(|taken| taken < *times)
    }

    pub(super) fn effect(&self) -> &Effect {
        &self.0.effect
    }

    pub(super) fn hit(&self) {
        self.0.hits.fetch_add(1, Ordering::SeqCst);
    }

    pub(super) async fn cleared(&self) {
        self.0.cleared.subscribe().wait_for(|cleared| *cleared).await.ok();
    }
}
