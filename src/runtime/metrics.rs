//! Prometheus metrics, under the names that dashboards for Go controllers already use.

use std::{sync::LazyLock, time::Duration};

use http::{Method, StatusCode, Uri};
use prometheus::{
    HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, TextEncoder, core::Collector, exponential_buckets,
};

pub static REST_CLIENT: LazyLock<RestClient> = LazyLock::new(RestClient::new);

/// The process collector is part of the default registry.
pub fn render() -> String {
    TextEncoder::new().encode_to_string(&prometheus::gather()).unwrap_or_default()
}

pub fn counter(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    register(IntCounterVec::new(Opts::new(name, help), labels))
}

pub fn gauge(name: &str, help: &str, labels: &[&str]) -> IntGaugeVec {
    register(IntGaugeVec::new(Opts::new(name, help), labels))
}

pub fn histogram(name: &str, help: &str, labels: &[&str], buckets: Vec<f64>) -> HistogramVec {
    register(HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets), labels))
}

pub fn register<C: Collector + Clone + 'static>(collector: prometheus::Result<C>) -> C {
    let collector = collector.expect("metric names are valid constants");
    prometheus::register(Box::new(collector.clone())).expect("each metric is declared once");
    collector
}

/// client-go's workqueue buckets: ten nanoseconds to a thousand seconds.
pub fn decade_buckets() -> Vec<f64> {
    exponential_buckets(1e-8, 10.0, 12).unwrap_or_default()
}

pub fn publish_build_info() {
    gauge("deckhand_build_info", "Always 1; the label names the running version.", &["version"])
        .with_label_values(&[env!("CARGO_PKG_VERSION")])
        .set(1);
}

pub struct RestClient {
    requests: IntCounterVec,
    retries: IntCounterVec,
    latency: HistogramVec,
    throttling: HistogramVec,
}

impl RestClient {
    fn new() -> Self {
        let (by_code, by_verb) = (["code", "host", "method"], ["host", "verb"]);
        let buckets = || vec![0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0];
        Self {
            requests: counter("rest_client_requests_total", "Requests to API servers.", &by_code),
            retries: counter("rest_client_request_retries_total", "Requests that were sent again.", &by_code),
            latency: histogram(
                "rest_client_request_duration_seconds",
                "Time until a reply began.",
                &by_verb,
                buckets(),
            ),
            throttling: histogram(
                "rest_client_rate_limiter_duration_seconds",
                "Time spent waiting for the client's own QPS limit.",
                &by_verb,
                buckets(),
            ),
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
