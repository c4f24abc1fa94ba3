//! Exponential back-off with jitter.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, failures: 0 }
    }

    pub const fn first(&self) -> Duration {
        self.first
    }

    /// Counts a failure and says how long to wait.
    pub fn fail(&mut self) -> Duration {
        let delay = self.first.saturating_mul(2_u32.saturating_pow(self.failures)).min(self.longest);
        self.failures = self.failures.saturating_add(1);
        jitter(delay, 0.1)
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.fail()).await;
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

/// Lengthens `delay` by up to `share` of itself, so that a fleet does not act in step.
pub fn jitter(delay: Duration, share: f64) -> Duration {
    delay.mul_f64(1.0 + share * fastrand::f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_up_to_the_ceiling_and_starts_over_after_a_reset() {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
        let delays: Vec<u64> = (0..100).map(|_| backoff.fail().as_secs()).collect();
        assert_eq!(delays[..4], [1, 2, 4, 5]);
        assert_eq!(delays[99], 5);
        backoff.reset();
        assert_eq!(backoff.fail().as_secs(), 1);
    }
}
