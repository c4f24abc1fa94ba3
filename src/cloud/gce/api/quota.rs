//! Keeps calls inside the project's rate quotas, and says when a failed one is worth another try.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::{Error, ErrorKind};
use crate::runtime::{
    backoff::Backoff,
    client::{Bucket, Rate},
};

/// Google counts each of these apart.
#[derive(Clone, Copy)]
pub enum Group {
    Read,
    List,
    Write,
    Operation,
}

pub struct Quota([Allowance; 4]);

struct Allowance {
    bucket: Option<Bucket>,
    paused_until: Mutex<Instant>,
}

impl Quota {
    /// A third of a minute's calls may go at once and the rest are spread out, so no minute holds more.
    pub fn new(per_minute: u32) -> Self {
        let burst = (per_minute / 3).max(1);
        let rate = Rate { qps: f64::from(per_minute.saturating_sub(burst).max(1)) / 60.0, burst };
        Self(std::array::from_fn(|_| Allowance {
            bucket: Bucket::new(rate).filter(|_| per_minute > 0),
            paused_until: Mutex::new(Instant::now()),
        }))
    }

    pub async fn admit(&self, group: Group) {
        let Allowance { bucket, paused_until } = &self.0[group as usize];
        if let Some(bucket) = bucket {
            bucket.take().await;
        }
        let until = *paused_until.lock();
        if until > Instant::now() {
            sleep_until(until).await;
        }
    }

    /// Others spend the same quota. Once it has run out, every call of the group would be refused.
    pub fn pause(&self, group: Group, length: Duration) {
        let mut until = self.0[group as usize].paused_until.lock();
        *until = (*until).max(Instant::now() + length);
    }
}

/// The retries of one call. They are few: whoever made it has a slower back-off, and an Event to write.
pub struct Retries {
    backoff: Backoff,
    made: u32,
}

impl Retries {
    pub fn new() -> Self {
        Self { backoff: Backoff::new(Duration::from_millis(250), Duration::from_secs(8)), made: 0 }
    }

    pub fn after(&mut self, error: &Error) -> Option<Duration> {
        let allowed = match error.kind() {
            ErrorKind::NotReady => 7,
            ErrorKind::RateLimited => 5,
            ErrorKind::Unavailable => 3,
            ErrorKind::Unauthenticated => 1,
            _ => 0,
        };
        self.made += 1;
        (self.made <= allowed).then(|| self.backoff.fail().max(error.retry_after.unwrap_or_default()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn no_minute_holds_more_calls_than_the_quota() {
        let (quota, mut times) = (Quota::new(90), Vec::new());
        for _ in 0..300 {
            quota.admit(Group::Write).await;
            times.push(Instant::now());
        }
        assert!(times.windows(91).all(|calls| calls[90] - calls[0] >= Duration::from_mins(1)));
        quota.admit(Group::Read).await;
        assert_eq!(Instant::now(), times[299]);
    }
}
