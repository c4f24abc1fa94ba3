//! The Go program's metrics for Compute calls and tokens, with its label values.

use std::sync::LazyLock;

use prometheus::{DEFAULT_BUCKETS, HistogramVec, IntCounter, IntCounterVec};
use tokio::time::Instant;

use super::{Error, Link};
use crate::runtime::metrics;

const UNUSED: &str = "<n/a>";

static DURATION: LazyLock<HistogramVec> = LazyLock::new(|| metrics::GCE_DURATION.register(DEFAULT_BUCKETS.into()));
static ERRORS: LazyLock<IntCounterVec> = LazyLock::new(|| metrics::GCE_ERRORS.register());

pub static TOKENS: LazyLock<Tokens> = LazyLock::new(|| Tokens {
    requests: metrics::GCE_TOKENS.register().with_label_values::<&str>(&[]),
    failures: metrics::GCE_TOKEN_FAILURES.register().with_label_values::<&str>(&[]),
});

pub struct Tokens {
    pub requests: IntCounter,
    pub failures: IntCounter,
}

/// Times `call`, which uses `method` on a resource of `kind` at `place`.
pub async fn measure<T>(
    kind: &str,
    method: &str,
    place: &Link,
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let began = Instant::now();
    let outcome = call.await;
    let request = request_name(kind, method);
    let labels = [&request, place.region().unwrap_or(UNUSED), place.zone().unwrap_or(UNUSED), "v1"];
    DURATION.with_label_values(&labels).observe(began.elapsed().as_secs_f64());
    if outcome.is_err() {
        ERRORS.with_label_values(&labels).inc();
    }
    outcome
}

fn request_name(kind: &str, method: &str) -> String {
    let method = match (kind, method) {
        ("addresses", "insert") => "reserve",
        ("firewalls", "patch") => "Patch",
        (_, "insert") => "create",
        (_, "addInstance" | "addInstances") => "add_instances",
        (_, "removeInstance" | "removeInstances") => "remove_instances",
        (_, "listInstances") => "list_instances",
        (_, "updateNetworkInterface") => "add_alias",
        _ => method,
    };
    match kind {
        "httpHealthChecks" => format!("healthcheck_{method}_legacy"),
        "addresses" => format!("address_{method}"),
        "instances" | "networks" | "routes" | "subnetworks" | "zones" => format!("{kind}_{method}"),
        _ => format!("{}_{method}", kind.trim_end_matches('s').to_ascii_lowercase()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_named_as_dashboards_know_them() {
        for (kind, method, name) in [
            ("targetPools", "addInstance", "targetpool_add_instances"),
            ("httpHealthChecks", "insert", "healthcheck_create_legacy"),
            ("addresses", "insert", "address_reserve"),
            ("routes", "list", "routes_list"),
        ] {
            assert_eq!(request_name(kind, method), name);
        }
    }
}
