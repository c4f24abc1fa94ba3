//! The Go program's metrics, and a count of cloud calls.

use std::{sync::LazyLock, time::Instant};

use prometheus::{HistogramVec, IntCounterVec};

use super::api::Call;
use crate::runtime::metrics;

const MILLISECONDS: [f64; 21] =
    [5e2, 7e2, 1e3, 1.5e3, 2e3, 3e3, 4e3, 5e3, 7e3, 8e3, 9e3, 1e4, 3e4, 6e4, 1e5, 1.5e5, 2e5, 3e5, 6e5, 7e5, 8e5];

pub static NODE_LATENCY: LazyLock<HistogramVec> =
    LazyLock::new(|| metrics::ALIBABA_NODES.register(MILLISECONDS.into()));
pub static ROUTE_LATENCY: LazyLock<HistogramVec> =
    LazyLock::new(|| metrics::ALIBABA_ROUTES.register(MILLISECONDS.into()));
pub static BALANCER_LATENCY: LazyLock<HistogramVec> =
    LazyLock::new(|| metrics::ALIBABA_BALANCERS.register(MILLISECONDS.into()));
pub static BALANCER_RESULTS: LazyLock<IntCounterVec> = LazyLock::new(|| metrics::ALIBABA_RESULTS.register());
static CALLS: LazyLock<IntCounterVec> = LazyLock::new(|| metrics::ALIBABA_CALLS.register());

pub fn observe(latency: &HistogramVec, labels: &[&str], began: Instant) {
    latency.with_label_values(labels).observe(began.elapsed().as_secs_f64() * 1e3);
}

pub fn called(call: &Call, result: &str) {
    CALLS.with_label_values(&[call.product.name(), call.action, result]).inc();
}
