//! Waiting for a state, and for a state to last.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long the lab waits for anything. Only a failing test ever waits this long, so it is sized for a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// What a check returns: an `Option` that carries what it waited for, or a plain `bool`.
pub trait Observation {
    type Found;

    fn found(self) -> Option<Self::Found>;
}

impl<T> Observation for Option<T> {
    type Found = T;

    fn found(self) -> Option<T> {
        self
    }
}

impl Observation for bool {
    type Found = ();

    fn found(self) -> Option<()> {
        self.then_some(())
    }
}

/// Repeats `check` until it succeeds, or gives `None` after `timeout`.
pub fn poll<O: Observation>(timeout: Duration, mut check: impl FnMut() -> O) -> Option<O::Found> {
    let deadline = Instant::now() + timeout;
    let mut pause = FIRST_PAUSE;
    loop {
        let found = check().found();
        if found.is_some() || Instant::now() >= deadline {
            return found;
        }
        sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
}

/// Repeats `check` until it succeeds. Panics after [`PATIENCE`].
#[track_caller]
pub fn eventually<O: Observation>(what: &str, check: impl FnMut() -> O) -> O::Found {
    eventually_within(PATIENCE, what, check)
}

/// [`eventually`], for a test whose claim is the deadline.
#[track_caller]
pub fn eventually_within<O: Observation>(timeout: Duration, what: &str, check: impl FnMut() -> O) -> O::Found {
    let Some(found) = poll(timeout, check) else { panic!("still not true after {timeout:?}: {what}") };
    found
}

/// Repeats `check` for `duration`. Panics as soon as it fails.
#[track_caller]
pub fn consistently<O: Observation>(duration: Duration, what: &str, mut check: impl FnMut() -> O) {
    let start = Instant::now();
    let broke = poll(duration, || check().found().is_none()).is_some();
    assert!(!broke, "no longer true after {:.1?}: {what}", start.elapsed());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eventually_returns_the_first_find() {
        let mut finds = [None, None, Some(7), Some(8)].into_iter();
        assert_eq!(eventually("a find", || finds.next().flatten()), 7);
    }

    #[test]
    #[should_panic(expected = "still not true after 30ms: pigs fly")]
    fn a_missed_deadline_names_the_claim() {
        eventually_within(Duration::from_millis(30), "pigs fly", || false);
    }

    #[test]
    #[should_panic(expected = "no longer true")]
    fn consistently_notices_a_single_lapse() {
        let mut states = [true, true, false].into_iter();
        consistently(PATIENCE, "it holds", || states.next().unwrap_or(true));
    }
}
