//! Prometheus metrics, under the names that dashboards for Go controllers already use.

mod page;
mod table;

use std::{marker::PhantomData, sync::LazyLock, time::Duration};

use http::{Method, StatusCode, Uri};
use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, TextEncoder, core::Collector,
    exponential_buckets,
};

pub use self::{page::reference_page, table::*};

pub static REST_CLIENT: LazyLock<RestClient> = LazyLock::new(RestClient::new);

/// Counts one object for as long as it is kept.
pub struct Counted(IntGauge);

impl Counted {
    pub fn new(gauges: &IntGaugeVec, labels: &[&str]) -> Self {
        let gauge = gauges.with_label_values(labels);
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

/// The process collector is part of the default registry.
pub fn render() -> String {
    TextEncoder::new().encode_to_string(&prometheus::gather()).unwrap_or_default()
}

#[derive(Clone, Copy)]
struct Entry {
    name: &'static str,
    kind: &'static str,
    labels: &'static [&'static str],
    help: &'static str,
}

/// A row of the table, from which a `C` is registered once. There is no other way to one, so the reference lacks none.
pub struct Declared<C>(Entry, PhantomData<C>);

impl<C> Declared<C> {
    fn options(&self) -> Opts {
        Opts::new(self.0.name, self.0.help)
    }
}

impl Declared<IntCounterVec> {
    pub fn register(&self) -> IntCounterVec {
        register(IntCounterVec::new(self.options(), self.0.labels))
    }
}

impl Declared<IntGaugeVec> {
    pub fn register(&self) -> IntGaugeVec {
        register(IntGaugeVec::new(self.options(), self.0.labels))
    }
}

impl Declared<GaugeVec> {
    pub fn register(&self) -> GaugeVec {
        register(GaugeVec::new(self.options(), self.0.labels))
    }
}

impl Declared<HistogramVec> {
    pub fn register(&self, buckets: Vec<f64>) -> HistogramVec {
        register(HistogramVec::new(HistogramOpts::from(self.options()).buckets(buckets), self.0.labels))
    }
}

fn register<C: Collector + Clone + 'static>(collector: prometheus::Result<C>) -> C {
    let collector = collector.expect("metric names are valid constants");
    prometheus::register(Box::new(collector.clone())).expect("each metric is registered once");
    collector
}

/// client-go's workqueue buckets: ten nanoseconds to a thousand seconds.
pub fn decade_buckets() -> Vec<f64> {
    exponential_buckets(1e-8, 10.0, 12).unwrap_or_default()
}

pub fn publish_build_info() {
    BUILD_INFO.register().with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
}

pub struct RestClient {
    requests: IntCounterVec,
    retries: IntCounterVec,
    latency: HistogramVec,
    throttling: HistogramVec,
}

impl RestClient {
    fn new() -> Self {
        let buckets = || vec![0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0];
        Self {
            requests: REQUESTS.register(),
            retries: REQUEST_RETRIES.register(),
            latency: REQUEST_DURATION.register(buckets()),
            throttling: REQUEST_THROTTLING.register(buckets()),
        }
    }

    pub fn finished(&self, method: &Method, server: &Uri, status: Option<StatusCode>, took: Duration) {
        let code = status.as_ref().map_or("<error>", StatusCode::as_str);
        self.requests.with_label_values(&[code, host(server), method.as_str()]).inc();
        self.latency.with_label_values(&[host(server), method.as_str()]).observe(took.as_secs_f64());
    }

    pub fn retried(&self, method: &Method, server: &Uri, status: StatusCode) {
        self.retries.with_label_values(&[status.as_str(), host(server), method.as_str()]).inc();
    }

    pub fn throttled(&self, method: &Method, server: &Uri, waited: Duration) {
        self.throttling.with_label_values(&[host(server), method.as_str()]).observe(waited.as_secs_f64());
    }
}

fn host(server: &Uri) -> &str {
    server.authority().map_or("", |authority| authority.as_str())
}
