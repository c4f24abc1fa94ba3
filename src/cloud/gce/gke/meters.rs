//! The gauges that count GKE's objects, under the Go program's names.

use std::sync::LazyLock;

use prometheus::IntGaugeVec;

use crate::runtime::metrics;

pub static SETS: LazyLock<IntGaugeVec> = LazyLock::new(|| metrics::GKE_PARAM_SETS.register());
pub static NODES: LazyLock<IntGaugeVec> = LazyLock::new(|| metrics::GKE_MULTI_NETWORK_NODES.register());
