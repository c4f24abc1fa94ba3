//! A work queue: each key waits once however often it is added, and is never worked on twice at a time.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    convert::Infallible,
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures::{StreamExt as _, stream::FuturesUnordered};
use parking_lot::Mutex;
use prometheus::{GaugeVec, HistogramVec, IntCounterVec, IntGaugeVec, Opts};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tracing::{Instrument as _, debug, info_span, warn};

use super::{backoff::Backoff, client, metrics, shutdown::Shutdown};

const RETRY: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_mins(1));
/// Longer delays are cut to this, which keeps the clock's arithmetic in range.
const LONGEST_DELAY: Duration = Duration::from_hours(24);

pub type Key = Arc<str>;

pub struct Queue {
    name: &'static str,
    state: Mutex<State>,
    wake: Notify,
}

#[derive(Default)]
struct State {
    ready: VecDeque<(Key, Instant)>,
    /// Keys that are ready, or will be as soon as their running pass ends.
    wanted: HashSet<Key>,
    running: HashMap<Key, Instant>,
    timers: BTreeSet<(Instant, Key)>,
    due: HashMap<Key, Instant>,
    failing: HashMap<Key, Backoff>,
}

impl Queue {
    pub fn new(name: &'static str) -> Self {
        METRICS.retries.with_label_values(&[name]).reset();
        Self { name, state: Mutex::default(), wake: Notify::new() }
    }

    pub fn add(&self, key: impl Into<Key>) {
        let key = key.into();
        let mut state = self.state.lock();
        if state.wanted.insert(key.clone()) {
            METRICS.adds.with_label_values(&[self.name]).inc();
            if !state.running.contains_key(&key) {
                state.ready.push_back((key, Instant::now()));
                self.wake.notify_one();
            }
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
        let mut passes = FuturesUnordered::new();
        loop {
            let next_timer = self.fire_timers();
            while passes.len() < workers
                && !shutdown.is_requested()
                && let Some(key) = self.start()
            {
                let span = info_span!("reconcile", controller = self.name, key = &*key);
                let work = pass(key.clone());
                passes.push(async move { self.finish(&key, work.await) }.instrument(span));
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
                    drop(state);
                    self.add(key);
                }
                next => {
                    // While a pass runs, come back often enough to keep the gauges of running time true.
                    let latest = now + if state.running.is_empty() { LONGEST_DELAY } else { Duration::from_secs(1) };
                    return next.map_or(latest, |(at, _)| at.min(latest));
                }
            }
        }
    }

    fn start(&self) -> Option<Key> {
        let mut state = self.state.lock();
        let (key, since) = state.ready.pop_front()?;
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
        if state.wanted.contains(key) {
            state.ready.push_back((key.clone(), Instant::now()));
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
                Some(state.failing.entry(key.clone()).or_insert(RETRY).fail())
            }
        };
        drop(state);
        if let Some(delay) = again {
            self.add_after(key.clone(), delay);
        }
    }

    fn publish(&self) {
        let state = self.state.lock();
        let ages = || state.running.values().map(|started| started.elapsed().as_secs_f64());
        METRICS.depth.with_label_values(&[self.name]).set(state.ready.len().try_into().unwrap_or(i64::MAX));
        METRICS.unfinished.with_label_values(&[self.name]).set(ages().fold(0.0, |sum, age| sum + age));
        METRICS.longest.with_label_values(&[self.name]).set(ages().fold(0.0, f64::max));
    }
}

impl State {
    fn cancel_timer(&mut self, key: &Key) {
        if let Some(at) = self.due.remove(key) {
            self.timers.remove(&(at, key.clone()));
        }
    }
}

struct Metrics {
    depth: IntGaugeVec,
    adds: IntCounterVec,
    retries: IntCounterVec,
    waiting: HistogramVec,
    working: HistogramVec,
    unfinished: GaugeVec,
    longest: GaugeVec,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let by_name = &["name"];
    let seconds = |name, help| metrics::register(GaugeVec::new(Opts::new(name, help), by_name));
    let histogram = |name, help| metrics::histogram(name, help, by_name, metrics::decade_buckets());
    Metrics {
        depth: metrics::gauge("workqueue_depth", "Keys that wait for a worker.", by_name),
        adds: metrics::counter("workqueue_adds_total", "Keys added.", by_name),
        retries: metrics::counter("workqueue_retries_total", "Passes that failed and were scheduled again.", by_name),
        waiting: histogram("workqueue_queue_duration_seconds", "How long a key waited for a worker."),
        working: histogram("workqueue_work_duration_seconds", "How long a pass took."),
        unfinished: seconds("workqueue_unfinished_work_seconds", "Summed age of the passes under way."),
        longest: seconds("workqueue_longest_running_processor_seconds", "Age of the oldest pass under way."),
    }
});

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use tokio::time::sleep;

    use super::*;

    /// Runs passes of one second beside `script`, and gives each one's key and starting time in milliseconds.
    async fn passes(queue: &Queue, fails: bool, script: impl Future<Output = ()>) -> Vec<(String, u128)> {
        let (shutdown, began, log) = (Shutdown::default(), Instant::now(), RefCell::new(Vec::new()));
        let pass = |key: Key| {
            log.borrow_mut().push((key.to_string(), began.elapsed().as_millis()));
            async move {
                sleep(Duration::from_secs(1)).await;
                anyhow::ensure!(!fails, "asked to fail");
                Ok(None)
            }
        };
        let script = async {
            script.await;
            shutdown.request();
        };
        tokio::join!(queue.run(2, &shutdown, pass), script);
        log.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_added_during_its_pass_runs_once_more_afterwards() {
        let queue = Queue::new("test");
        let script = async {
            for _ in 0..5 {
                queue.add("a");
                sleep(Duration::from_millis(100)).await;
            }
            sleep(Duration::from_secs(10)).await;
        };
        assert_eq!(passes(&queue, false, script).await, [("a".into(), 0), ("a".into(), 1000)]);
    }

    #[tokio::test(start_paused = true)]
    async fn workers_are_limited_and_the_earliest_timer_wins() {
        let queue = Queue::new("test");
        ["a", "b", "c"].into_iter().for_each(|key| queue.add(key));
        [9, 5, 7].into_iter().for_each(|seconds| queue.add_after("d", Duration::from_secs(seconds)));
        let expected = [("a".into(), 0), ("b".into(), 0), ("c".into(), 1000), ("d".into(), 5000)];
        assert_eq!(passes(&queue, false, sleep(Duration::from_secs(20))).await, expected);
    }

    #[tokio::test(start_paused = true)]
    async fn failures_back_off() {
        let queue = Queue::new("test");
        queue.add("a");
        let log = passes(&queue, true, sleep(Duration::from_mins(5))).await;
        assert!((15..20).contains(&log.len()), "{log:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn shutdown_finishes_running_passes_and_starts_no_more() {
        let (queue, began) = (Queue::new("test"), Instant::now());
        ["a", "b", "c"].into_iter().for_each(|key| queue.add(key));
        assert_eq!(passes(&queue, false, sleep(Duration::from_millis(100))).await.len(), 2);
        assert_eq!(began.elapsed(), Duration::from_secs(1));
    }
}
