//! Health checks.

use super::{Goal, Step};
use crate::cloud::gce::balancer::{claim::Scheme, names::Owner, resources::Check};

const KUBE_PROXY_PORT: u16 = 10256;

pub(super) fn port(goal: Goal<'_>, owner: Owner) -> u16 {
    goal.wanted.check_port.filter(|_| owner == Owner::Service).unwrap_or(KUBE_PROXY_PORT)
}

/// Times and thresholds that somebody has raised stay.
pub fn plan(goal: Goal<'_>, owner: Owner, observed: Option<&Check>) -> Option<Step> {
    let link = goal.names.check(owner);
    let mut check = observed.cloned().unwrap_or_default();
    link.name().clone_into(&mut check.name);
    check.description = goal.names.check_description(owner);
    check.check_interval_sec = check.check_interval_sec.max(8);
    check.timeout_sec = check.timeout_sec.max(1);
    check.healthy_threshold = check.healthy_threshold.max(1);
    check.unhealthy_threshold = check.unhealthy_threshold.max(3);
    let request = match goal.names.scheme {
        Scheme::External => &mut check.top,
        Scheme::Internal => {
            // A check holds the settings of one protocol only.
            check.top.rest.retain(|field, _| !field.ends_with("HealthCheck"));
            "HTTP".clone_into(&mut check.kind);
            check.http_health_check.get_or_insert_default()
        }
    };
    request.port = port(goal, owner);
    "/healthz".clone_into(&mut request.request_path);
    match observed {
        None => Some(Step::insert(link, &check)),
        Some(observed) => (*observed != check).then(|| Step::update(link, observed, &check)),
    }
}
