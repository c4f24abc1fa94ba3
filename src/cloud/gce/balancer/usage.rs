//! The gauges that count load balancers, under the Go program's names.

use std::sync::LazyLock;

use prometheus::IntGaugeVec;

use super::{claim::Scheme, plan::Deny, wanted::Wanted};
use crate::runtime::metrics::{self, Counted};

static INTERNAL: LazyLock<IntGaugeVec> = LazyLock::new(|| metrics::GCE_INTERNAL.register());
static EXTERNAL: LazyLock<IntGaugeVec> = LazyLock::new(|| metrics::GCE_EXTERNAL.register());

const FEATURES: [&str; 5] =
    ["L4ILBService", "L4ILBInSuccess", "L4ILBInError", "L4ILBGlobalAccess", "L4ILBCustomSubnet"];

pub fn publish() {
    for feature in FEATURES {
        INTERNAL.with_label_values(&[feature]).add(0);
    }
}

/// Counts one load balancer for as long as it is kept.
pub struct Usage {
    _gauges: Vec<Counted>,
}

impl Usage {
    /// `achieved` is `None` after a sync that failed.
    pub fn new(scheme: Scheme, deny: Deny, achieved: Option<&Wanted>) -> Self {
        let gauges = match scheme {
            Scheme::External => {
                let deny = match (deny, achieved) {
                    (Deny::Keep, Some(_)) => "IPv4",
                    (Deny::Remove, _) => "DISABLED",
                    _ => "",
                };
                vec![Counted::new(&EXTERNAL, &[if achieved.is_some() { "Success" } else { "Error" }, deny])]
            }
            Scheme::Internal => {
                let has_global_access = achieved.is_some_and(|wanted| wanted.has_global_access);
                let has_custom_subnet = achieved.is_some_and(|wanted| wanted.has_custom_subnet);
                let applies = [true, achieved.is_some(), achieved.is_none(), has_global_access, has_custom_subnet];
                let features = FEATURES.into_iter().zip(applies).filter(|(_, applies)| *applies);
                features.map(|(feature, _)| Counted::new(&INTERNAL, &[feature])).collect()
            }
        };
        Self { _gauges: gauges }
    }
}
