//! DiskConfigs that this replica has just let in, and that its watch may not have delivered yet.
//!
//! `kubectl apply` creates a pod within milliseconds of its DiskConfig, and a pod that misses it never gets a disk.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::disk_config::{api::Labels, observed::Config};

/// After this, the watch lags or the API server has refused the DiskConfig for some other reason.
const EXPECTED_WITHIN: Duration = Duration::from_secs(2);
const REMEMBERED_FOR: Duration = Duration::from_mins(1);
const POLL_PERIOD: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Arrivals(Mutex<Vec<(Instant, Arc<Config>)>>);

impl Arrivals {
    pub fn expect(&self, config: Config) {
        let mut expected = self.0.lock();
        expected.retain(|(since, _)| since.elapsed() < REMEMBERED_FOR);
        expected.push((Instant::now(), Arc::new(config)));
    }

    /// Returns at once unless one of them selects this pod. Gives those that are late, to ask the server about.
    pub async fn wait(
        &self,
        namespace: &str,
        labels: &Labels,
        has_arrived: impl Fn(&Config) -> bool,
    ) -> Vec<Arc<Config>> {
        let is_missing = |(since, config): &(Instant, Arc<Config>)| {
            config.namespace == namespace
                && since.elapsed() < REMEMBERED_FOR
                && config.selects(labels)
                && !has_arrived(config)
        };
        // Later ones do not count, or a stream of them could hold a pod for ever.
        let awaited: Vec<_> = self.0.lock().iter().filter(|entry| is_missing(entry)).cloned().collect();
        while awaited.iter().any(|entry| entry.0.elapsed() < EXPECTED_WITHIN && is_missing(entry)) {
            sleep(POLL_PERIOD).await;
        }
        awaited.into_iter().filter(is_missing).map(|(_, config)| config).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::disk_config::observed::samples::config;

    #[tokio::test(start_paused = true)]
    async fn only_a_pod_that_it_selects_waits_and_only_until_it_arrives_or_is_late() {
        let (arrivals, start) = (Arrivals::default(), Instant::now());
        arrivals.expect(Config::clone(&config(&json!({ "podSelector": { "app": "db" } }))));
        let selected = Labels::from([("app".into(), "db".into())]);

        arrivals.wait("default", &Labels::new(), |_| false).await;
        arrivals.wait("other", &selected, |_| false).await;
        assert_eq!(start.elapsed(), Duration::ZERO);
        assert_eq!(arrivals.wait("default", &selected, |_| start.elapsed() >= Duration::from_secs(1)).await, []);
        assert_eq!(start.elapsed(), Duration::from_secs(1));
        assert_eq!(arrivals.wait("default", &selected, |_| false).await.len(), 1);
        assert_eq!(start.elapsed(), EXPECTED_WITHIN);
        sleep(REMEMBERED_FOR).await;
        assert_eq!(arrivals.wait("default", &selected, |_| false).await, []);
    }
}
