//! client-go's workqueue metrics.

use std::{collections::BTreeMap, sync::LazyLock};

use parking_lot::Mutex;
use prometheus::{GaugeVec, HistogramVec, IntCounterVec, IntGaugeVec};

use crate::runtime::metrics;

pub struct Metrics {
    depth: IntGaugeVec,
    pub adds: IntCounterVec,
    pub retries: IntCounterVec,
    pub waiting: HistogramVec,
    pub working: HistogramVec,
    unfinished: GaugeVec,
    longest: GaugeVec,
}

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    depth: metrics::QUEUE_DEPTH.register(),
    adds: metrics::QUEUE_ADDS.register(),
    retries: metrics::QUEUE_RETRIES.register(),
    waiting: metrics::QUEUE_WAITING.register(metrics::decade_buckets()),
    working: metrics::QUEUE_WORKING.register(metrics::decade_buckets()),
    unfinished: metrics::QUEUE_UNFINISHED.register(),
    longest: metrics::QUEUE_LONGEST.register(),
});

/// What one queue has on hand.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Load {
    pub depth: usize,
    pub unfinished: f64,
    pub longest: f64,
}

/// The queues that are not idle, by name and number.
static BUSY: Mutex<BTreeMap<(&str, u64), Load>> = Mutex::new(BTreeMap::new());

/// Queues of one name, such as each tenant's, share their gauges.
pub fn publish(name: &'static str, number: u64, load: Load) {
    let mut busy = BUSY.lock();
    if load == Load::default() {
        busy.remove(&(name, number));
    } else {
        busy.insert((name, number), load);
    }
    let loads = || busy.range((name, 0)..=(name, u64::MAX)).map(|(_, load)| load);
    let depth: usize = loads().map(|load| load.depth).sum();
    METRICS.depth.with_label_values(&[name]).set(depth.try_into().unwrap_or(i64::MAX));
    METRICS.unfinished.with_label_values(&[name]).set(loads().fold(0.0, |sum, load| sum + load.unfinished));
    METRICS.longest.with_label_values(&[name]).set(loads().map(|load| load.longest).fold(0.0, f64::max));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queues_of_one_name_add_up() {
        let depth = || METRICS.depth.with_label_values(&["twins"]).get();
        publish("twins", 1, Load { depth: 2, ..Load::default() });
        publish("twins", 2, Load { depth: 3, ..Load::default() });
        assert_eq!(depth(), 5);
        publish("twins", 1, Load::default());
        assert_eq!(depth(), 3);
    }
}
