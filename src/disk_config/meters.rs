//! Counters, under Discoblocks' names.

use std::sync::{
    LazyLock,
    atomic::{AtomicUsize, Ordering},
};

use prometheus::IntCounterVec;

use super::observed::Claim;
use crate::runtime::{client::Error, metrics, quantity::Quantity};

/// Discoblocks' labels hold object names, which never stop coming. Past this many series a counter starts over:
/// one costs more memory than the claim that it counts.
const MAX_SERIES: usize = 1000;

/// `create`, `reuse` or `resize`.
pub fn count_operation(operation: &str, claim: &Claim, size: Quantity) {
    static OPERATIONS: LazyLock<Capped> = LazyLock::new(|| Capped::new(metrics::DISK_OPERATIONS.register()));
    OPERATIONS.count(&[&claim.name, &claim.namespace, operation, &size.to_string()]);
}

/// For `inspect_err`. A conflict is no failure: the pass is simply run again.
pub fn count_error<'a>(kind: &'a str, namespace: &'a str, name: &'a str, verb: &'a str) -> impl FnOnce(&Error) + 'a {
    static ERRORS: LazyLock<Capped> = LazyLock::new(|| Capped::new(metrics::DISK_ERRORS.register()));
    move |error| {
        if !error.is_conflict() {
            ERRORS.count(&[kind, name, namespace, "Kube API", verb]);
        }
    }
}

struct Capped {
    counters: IntCounterVec,
    series: AtomicUsize,
}

impl Capped {
    fn new(counters: IntCounterVec) -> Self {
        Self { counters, series: AtomicUsize::new(0) }
    }

    fn count(&self, labels: &[&str]) {
        let is_new = self.counters.with_label_values(labels).get() == 0;
        if is_new && self.series.fetch_add(1, Ordering::Relaxed) >= MAX_SERIES {
            self.counters.reset();
            self.series.store(1, Ordering::Relaxed);
        }
        self.counters.with_label_values(labels).inc();
    }
}

#[cfg(test)]
mod tests {
    use prometheus::core::Collector as _;

    use super::*;

    #[test]
    fn a_counter_never_holds_more_series_than_its_cap() {
        let capped = Capped::new(IntCounterVec::new(prometheus::Opts::new("capped", "Nothing."), &["name"]).unwrap());
        (0..MAX_SERIES + 5).for_each(|name| capped.count(&[&name.to_string()]));
        assert_eq!(capped.counters.collect()[0].get_metric().len(), 5);
    }
}
