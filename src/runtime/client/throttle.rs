//! client-go's QPS and burst: a token bucket that serves callers in the order they came.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Clone, Copy, Debug)]
pub struct Rate {
    pub qps: f64,
    pub burst: u32,
}

impl Rate {
    /// What a Go client gets when its program sets nothing.
    pub const CLIENT_GO_DEFAULT: Self = Self { qps: 5.0, burst: 10 };
}

pub struct Bucket {
    interval: Duration,
    head_start: Duration,
    /// When the bucket will be full again if nobody else draws from it.
    full_at: Mutex<Instant>,
}

impl Bucket {
    /// As in client-go, zero picks the default and a negative QPS lifts the limit.
    pub fn new(rate: Rate) -> Option<Self> {
        let qps = if rate.qps == 0.0 { Rate::CLIENT_GO_DEFAULT.qps } else { rate.qps };
        let burst = if rate.burst == 0 { Rate::CLIENT_GO_DEFAULT.burst } else { rate.burst };
        let interval = Duration::try_from_secs_f64((1.0 / qps).min(86_400.0)).ok()?;
        Some(Self { interval, head_start: interval.saturating_mul(burst), full_at: Mutex::new(Instant::now()) })
    }

    /// Waits for a token, and says how long that took.
    pub async fn take(&self) -> Duration {
        let now = Instant::now();
        let wait = {
            let mut full_at = self.full_at.lock();
            *full_at = (*full_at).max(now) + self.interval;
            (*full_at - now).saturating_sub(self.head_start)
        };
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        wait
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_free_and_the_rest_is_paced() {
        let bucket = Bucket::new(Rate { qps: 10.0, burst: 3 }).unwrap();
        for _ in 0..2 {
            let waits = futures::future::join_all((0..6).map(|_| bucket.take())).await;
            assert_eq!(waits.iter().map(Duration::as_millis).collect::<Vec<_>>(), [0, 0, 0, 100, 200, 300]);
            // A long rest earns no more than the burst.
            tokio::time::sleep(Duration::from_mins(1)).await;
        }
    }

    #[test]
    fn zero_is_the_default_and_negative_is_unlimited() {
        assert_eq!(Bucket::new(Rate { qps: 0.0, burst: 0 }).unwrap().head_start, Duration::from_secs(2));
        assert!(Bucket::new(Rate { qps: -1.0, burst: 0 }).is_none());
    }
}
