//! The journal of a simulator, and the point where faults meet its calls.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Response;
use http::header::RETRY_AFTER;
use parking_lot::Mutex;
use serde_json::Value;

use super::faults::{Effect, Fault, Trigger};
use crate::{PATIENCE, poll};

/// Displays as `name target status`.
#[derive(Clone, Debug)]
pub struct Call {
    /// As the API's reference has it: `firewalls.insert`, `CreateLoadBalancer`.
    pub name: String,
    /// The resource that it is about, if there is one.
    pub target: String,
    pub mutating: bool,
    /// Its body or parameters.
    pub input: Value,
    /// What the simulator answered, even if the reply was then lost. 0 until it has.
    pub status: u16,
    /// When it arrived.
    pub time: Instant,
}

impl Call {
    pub fn new(name: impl Into<String>, target: impl Into<String>, mutating: bool, input: Value) -> Self {
        Self { name: name.into(), target: target.into(), mutating, input, status: 0, time: Instant::now() }
    }

    /// Whether its name fits a pattern, in which one `*` stands for any text: `firewalls.*`, `*.delete`, `*`.
    pub fn is(&self, pattern: &str) -> bool {
        match pattern.split_once('*') {
            Some((start, end)) => self.name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
            None => self.name == pattern,
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.name, self.target, self.status)
    }
}

/// An error of a cloud API. Each simulator renders it in its own format.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub status: u16,
    /// The API's word for it: `rateLimitExceeded`, `Throttling.User`.
    pub code: String,
    pub message: String,
}

impl Refusal {
    pub fn new(status: u16, code: impl Into<String>, message: impl Into<String>) -> Self {
        Self { status, code: code.into(), message: message.into() }
    }
}

/// What the faults want a simulator to do with a call.
#[derive(Clone, Debug)]
pub enum Order {
    Proceed,
    /// Change nothing, and answer with this error.
    Refuse(Refusal),
    /// Accept the call, change nothing, and let its operation or job end in this error.
    FailLater(Refusal),
}

#[derive(Default)]
struct State {
    journal: Vec<Call>,
    /// How many calls of the journal are hidden from its readers.
    forgotten: usize,
    faults: Vec<Fault>,
    latency: Duration,
    page_limit: Option<usize>,
    drops_inputs: bool,
}

/// A cheap handle.
#[derive(Clone, Default)]
pub struct Calls(Arc<Mutex<State>>);

impl Calls {
    /// For a simulator: records the call, and gets its answer under whatever fault is waiting for it.
    pub async fn serve<F>(&self, call: Call, answer: impl FnOnce(Order) -> F) -> Option<Response<String>>
    where
        F: Future<Output = Response<String>>,
    {
        let (index, latency, fault) = {
            let mut state = self.0.lock();
            let fault = state.faults.iter().find(|fault| fault.claim(&call)).cloned();
            let call = if state.drops_inputs { Call { input: Value::Null, ..call } } else { call };
            state.journal.push(call);
            (state.journal.len() - 1, state.latency, fault)
        };
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }
        let answer = |order| async move {
            let reply = answer(order).await;
            self.0.lock().journal[index].status = reply.status().as_u16();
            reply
        };
        let Some(fault) = fault else { return Some(answer(Order::Proceed).await) };

        if matches!(fault.effect(), Effect::Hold) {
            fault.hit();
            fault.cleared().await;
            return Some(answer(Order::Proceed).await);
        }
        let mut reply = answer(fault.effect().order()).await;
        fault.hit();
        match fault.effect() {
            Effect::LoseReply => return None,
            Effect::HoldReply => fault.cleared().await,
            Effect::Truncate => {
                let half = reply.body().floor_char_boundary(reply.body().len() / 2);
                reply.body_mut().truncate(half);
            }
            Effect::Replace(body) => body.clone_into(reply.body_mut()),
            Effect::Refuse(_, Some(seconds)) => {
                reply.headers_mut().insert(RETRY_AFTER, (*seconds).into());
            }
            Effect::Refuse(_, None) | Effect::FailLater(_) | Effect::Hold => {}
        }
        Some(reply)
    }

    /// Begins a fault for the calls that fit a [pattern](Call::is). Of several faults, the oldest that fits applies.
    pub fn on(&self, pattern: &str) -> Trigger {
        Trigger::new(self.clone(), pattern)
    }

    pub(super) fn add_fault(&self, fault: Fault) {
        self.0.lock().faults.push(fault);
    }

    /// Ends every fault, and lets held calls go on.
    pub fn clear_faults(&self) {
        self.0.lock().faults.drain(..).for_each(|fault| fault.clear());
    }

    /// Delays every call.
    pub fn set_latency(&self, latency: Duration) {
        self.0.lock().latency = latency;
    }

    /// Makes pages of listings this short, whatever the caller asks for.
    pub fn set_page_limit(&self, items: usize) {
        self.0.lock().page_limit = Some(items);
    }

    /// For a simulator: the length of a page for a caller that asked for `wanted` items.
    pub fn page_length(&self, wanted: usize) -> usize {
        self.0.lock().page_limit.map_or(wanted, |limit| limit.min(wanted))
    }

    /// Keeps no [`input`](Call::input) from now on. Those of a large cluster would fill the memory.
    pub fn drop_inputs(&self) {
        self.0.lock().drops_inputs = true;
    }

    /// Starts the journal afresh.
    pub fn forget(&self) {
        let mut state = self.0.lock();
        state.forgotten = state.journal.len();
    }

    fn read<T>(&self, reader: impl FnOnce(&[Call]) -> T) -> T {
        let state = self.0.lock();
        reader(&state.journal[state.forgotten..])
    }

    pub fn all(&self) -> Vec<Call> {
        self.named("*")
    }

    /// The calls that fit a [pattern](Call::is), in order of arrival.
    pub fn named(&self, pattern: &str) -> Vec<Call> {
        self.read(|calls| calls.iter().filter(|call| call.is(pattern)).cloned().collect())
    }

    pub fn count(&self, pattern: &str) -> usize {
        self.read(|calls| calls.iter().filter(|call| call.is(pattern)).count())
    }

    pub fn counts(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        self.read(|calls| calls.iter().for_each(|call| *counts.entry(call.name.clone()).or_default() += 1));
        counts
    }

    /// The mutating calls, granted or not, each as `name target status`.
    pub fn writes(&self) -> Vec<String> {
        self.read(|calls| calls.iter().filter(|call| call.mutating).map(Call::to_string).collect())
    }

    /// Waits until no mutating call has arrived for this long.
    #[track_caller]
    pub fn wait_quiet(&self, quiet: Duration) {
        let start = Instant::now();
        let last_write = || self.read(|calls| calls.iter().rfind(|call| call.mutating).map(|call| call.time));
        let settled = poll(PATIENCE, || last_write().map_or(start, |time| time.max(start)).elapsed() >= quiet);
        assert!(settled.is_some(), "the cloud writes never stop: {:#?}", self.writes());
    }

    /// Prints the last writes and refusals, for a fixture whose test has failed.
    pub fn print_tail(&self) {
        const LINES: usize = 60;
        let is_notable = |call: &&Call| call.mutating || !matches!(call.status, 200 | 404);
        let lines: Vec<_> = self.0.lock().journal.iter().filter(is_notable).map(Call::to_string).collect();
        eprintln!(
            "---- last cloud writes and refusals ----\n{}\n",
            lines[lines.len().saturating_sub(LINES)..].join("\n")
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cloud::text_reply;
    use crate::runtime::block_on;

    fn call(calls: &Calls, name: &str) -> Option<u16> {
        let answer = |order| async move {
            text_reply(if let Order::Refuse(refusal) = order { refusal.status } else { 200 }, "")
        };
        block_on(calls.serve(Call::new(name, "it", true, Value::Null), answer)).map(|reply| reply.status().as_u16())
    }

    #[test]
    fn a_fault_takes_only_the_calls_that_it_names_and_only_so_many() {
        let calls = Calls::default();
        let fault = calls.on("pools.*").after(1).times(2).fail(503, "backendError");
        let names = ["pools.get", "rules.get", "pools.get", "pools.insert", "pools.get"];
        assert_eq!(names.map(|name| call(&calls, name)), [200, 200, 503, 503, 200].map(Some));
        assert_eq!(fault.hits(), 2);
    }

    #[test]
    fn a_call_whose_reply_is_lost_is_still_carried_out() {
        let calls = Calls::default();
        calls.on("*").lose_reply();
        assert_eq!(call(&calls, "pools.insert"), None);
        assert_eq!(calls.writes(), ["pools.insert it 200"]);
    }

    #[test]
    fn a_held_call_is_carried_out_only_once_it_is_released() {
        let calls = Calls::default();
        let hold = calls.on("*").hold();
        std::thread::scope(|scope| {
            scope.spawn(|| call(&calls, "pools.insert"));
            hold.wait_hit();
            assert_eq!(calls.writes(), ["pools.insert it 0"]);
            hold.clear();
        });
        assert_eq!(calls.writes(), ["pools.insert it 200"]);
    }
}
