//! A work queue: each key waits once however often it is added, and is never worked on twice at a time.

mod meters;
#[cfg(test)]
mod tests;

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet, HashMap},
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt as _, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tracing::{Instrument as _, Span, debug, info_span, warn};

use self::meters::{Load, METRICS};
use super::{backoff::Backoff, client, shutdown::Shutdown};

const RETRY: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_mins(1));
/// Longer delays are cut to this, which keeps the clock's arithmetic in range.
const LONGEST_DELAY: Duration = Duration::from_hours(24);

pub type Key = Arc<str>;

/// Keys of one priority start in the order in which they were added.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Priority {
    /// Somebody is waiting for it. A quarter of the workers take nothing else.
    Urgent,
    Bulk,
    /// Starts only while half of the workers are free, so that slow passes of this kind hold up no other.
    Idle,
}

/// A key's priority, and its number in the order of arrival.
type Place = (Priority, u64);

pub struct Queue {
    name: &'static str,
    /// Tells queues of one name apart.
    number: u64,
    retry: Backoff,
    state: Mutex<State>,
    wake: Notify,
}

#[derive(Clone, Copy)]
pub struct Batching {
    pub size: usize,
    /// How long a batch that is not full waits for more keys.
    pub wait: Duration,
    pub workers: usize,
}

#[derive(Default)]
struct State {
    ready: BTreeMap<Place, (Key, Instant)>,
    arrivals: u64,
    /// Keys that are ready, or will be as soon as their running pass ends.
    wanted: HashMap<Key, Place>,
    running: HashMap<Key, Instant>,
    timers: BTreeSet<(Instant, Key)>,
    due: HashMap<Key, Instant>,
    failing: HashMap<Key, Backoff>,
    /// The priority of a key's last pass, which its retry keeps.
    resumes_as: HashMap<Key, Priority>,
}

impl Queue {
    pub fn new(name: &'static str) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        METRICS.retries.with_label_values(&[name]).inc_by(0);
        Self {
            name,
            number: MADE.fetch_add(1, Ordering::Relaxed),
            retry: RETRY,
            state: Mutex::default(),
            wake: Notify::new(),
        }
    }

    pub fn retrying(mut self, retry: Backoff) -> Self {
        self.retry = retry;
        self
    }

    pub fn add(&self, key: impl Into<Key>) {
        self.add_as(Priority::Urgent, key);
    }

    /// A key that already waits moves up to `priority`, and never down.
    pub fn add_as(&self, priority: Priority, key: impl Into<Key>) {
        let key = key.into();
        let mut state = self.state.lock();
        match state.wanted.get(&key).copied() {
            Some((held, _)) if held <= priority => return,
            Some(place) => drop(state.ready.remove(&place)),
            None => METRICS.adds.with_label_values(&[self.name]).inc(),
        }
        state.arrivals += 1;
        let place = (priority, state.arrivals);
        state.wanted.insert(key.clone(), place);
        if !state.running.contains_key(&key) {
            state.ready.insert(place, (key, Instant::now()));
            self.wake.notify_one();
        }
    }

    /// Adds `key` after `delay`, unless it is due sooner. A pass that starts earlier cancels the timer.
    pub fn add_after(&self, key: impl Into<Key>, delay: Duration) {
        let (key, at) = (key.into(), Instant::now() + delay.min(LONGEST_DELAY));
        let mut state = self.state.lock();
        if state.due.get(&key).is_none_or(|due| at < *due) {
            state.cancel_timer(&key);
            state.due.insert(key.clone(), at);
            state.timers.insert((at, key));
            self.wake.notify_one();
        }
    }

    /// Adds `key` now, and whenever the channel's value is replaced.
    pub async fn add_on_change<T>(self: Arc<Self>, mut changes: watch::Receiver<T>, key: &'static str) -> Infallible {
        self.add(key);
        while changes.changed().await.is_ok() {
            self.add(key);
        }
        std::future::pending().await
    }

    /// Runs up to `workers` passes at a time. A pass says when to look again, or fails and is retried with
    /// back-off. At shutdown no pass starts, and those under way finish.
    pub async fn run<F>(&self, workers: usize, shutdown: &Shutdown, pass: impl Fn(Key) -> F)
    where
        F: Future<Output = anyhow::Result<Option<Duration>>>,
    {
        let launch = |lowest| {
            let key = self.start(lowest)?;
            let span = self.span(&key);
            let work = pass(key.clone());
            Some(async move { self.finish(&key, work.await) }.instrument(span))
        };
        self.drive(workers, shutdown, launch).await;
    }

    /// Like [`Self::run`], for a pass that takes many keys and gives an outcome for each, in their order.
    pub async fn run_batches<F>(&self, batching: Batching, shutdown: &Shutdown, pass: impl Fn(Vec<Key>) -> F)
    where
        F: Future<Output = Vec<anyhow::Result<Option<Duration>>>>,
    {
        let (pass, filling) = (&pass, &Cell::new(false));
        let launch = |lowest| {
            // A second batch would only split what the first is waiting for.
            let mut keys = vec![if filling.get() { None } else { self.start(lowest) }?];
            filling.set(true);
            Some(async move {
                if self.state.lock().ready.len() + 1 < batching.size {
                    tokio::time::sleep(batching.wait).await;
                }
                keys.extend(std::iter::from_fn(|| self.start(lowest)).take(batching.size.saturating_sub(1)));
                filling.set(false);
                self.wake.notify_one();
                let outcomes = pass(keys.clone()).instrument(info_span!("reconcile", controller = self.name)).await;
                for (key, outcome) in keys.iter().zip(outcomes) {
                    self.span(key).in_scope(|| self.finish(key, outcome));
                }
            })
        };
        self.drive(batching.workers, shutdown, launch).await;
    }

    fn span(&self, key: &str) -> Span {
        info_span!("reconcile", controller = self.name, key)
    }

    /// `launch` starts work of the given priority or a higher one, if there is any.
    async fn drive<F: Future>(&self, workers: usize, shutdown: &Shutdown, launch: impl Fn(Priority) -> Option<F>) {
        let mut passes = FuturesUnordered::new();
        let lowest = |busy| match busy {
            _ if busy < workers - workers / 2 => Priority::Idle,
            _ if busy < workers - workers / 4 => Priority::Bulk,
            _ => Priority::Urgent,
        };
        loop {
            let next_timer = self.fire_timers();
            while passes.len() < workers
                && !shutdown.is_requested()
                && let Some(pass) = launch(lowest(passes.len()))
            {
                passes.push(pass);
            }
            self.publish();
            if passes.is_empty() && shutdown.is_requested() {
                return;
            }
            tokio::select! {
                _ = passes.next(), if !passes.is_empty() => {}
                () = self.wake.notified() => {}
                () = tokio::time::sleep_until(next_timer) => {}
                () = shutdown.requested(), if !shutdown.is_requested() => {}
            }
        }
    }

    /// Moves due keys to the queue, and says when to come back.
    fn fire_timers(&self) -> Instant {
        let now = Instant::now();
        loop {
            let mut state = self.state.lock();
            match state.timers.first().cloned() {
                Some((at, key)) if at <= now => {
                    state.cancel_timer(&key);
                    let priority = state.resumes_as.remove(&key).unwrap_or(Priority::Urgent);
                    drop(state);
                    self.add_as(priority, key);
                }
                next => {
                    // While a pass runs, come back often enough to keep the gauges of running time true.
                    let latest = now + if state.running.is_empty() { LONGEST_DELAY } else { Duration::from_secs(1) };
                    return next.map_or(latest, |(at, _)| at.min(latest));
                }
            }
        }
    }

    fn start(&self, lowest: Priority) -> Option<Key> {
        let mut state = self.state.lock();
        let ((priority, _), (key, since)) =
            state.ready.first_entry().filter(|first| first.key().0 <= lowest)?.remove_entry();
        state.resumes_as.insert(key.clone(), priority);
        METRICS.waiting.with_label_values(&[self.name]).observe(since.elapsed().as_secs_f64());
        state.wanted.remove(&key);
        state.cancel_timer(&key);
        state.running.insert(key.clone(), Instant::now());
        self.wake.notify_one();
        Some(key)
    }

    fn finish(&self, key: &Key, outcome: anyhow::Result<Option<Duration>>) {
        let mut state = self.state.lock();
        if let Some(started) = state.running.remove(key) {
            METRICS.working.with_label_values(&[self.name]).observe(started.elapsed().as_secs_f64());
        }
        if let Some(place) = state.wanted.get(key).copied() {
            state.ready.insert(place, (key.clone(), Instant::now()));
        }
        let again = match outcome {
            Ok(again) => {
                state.failing.remove(key);
                again
            }
            Err(error) => {
                if error.downcast_ref().is_some_and(client::Error::is_conflict) {
                    debug!(error = format!("{error:#}"), "another writer was first; retrying");
                } else {
                    warn!(error = format!("{error:#}"), "pass failed; retrying");
                }
                METRICS.retries.with_label_values(&[self.name]).inc();
                Some(state.failing.entry(key.clone()).or_insert(self.retry).fail())
            }
        };
        if again.is_none() {
            state.resumes_as.remove(key);
        }
        drop(state);
        if let Some(delay) = again {
            self.add_after(key.clone(), delay);
        }
    }

    fn publish(&self) {
        let state = self.state.lock();
        let ages = || state.running.values().map(|started| started.elapsed().as_secs_f64());
        let load = Load { depth: state.ready.len(), unfinished: ages().sum(), longest: ages().fold(0.0, f64::max) };
        meters::publish(self.name, self.number, load);
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        meters::publish(self.name, self.number, Load::default());
    }
}

impl State {
    fn cancel_timer(&mut self, key: &Key) {
        if let Some(at) = self.due.remove(key) {
            self.timers.remove(&(at, key.clone()));
        }
    }
}
