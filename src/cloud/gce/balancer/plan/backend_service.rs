//! The backend service of an internal load balancer.

use super::{Goal, Groups, Step};
use crate::cloud::gce::{
    api::Link,
    balancer::{
        resources::{BackendService, GroupUse},
        wanted::Protocol,
    },
};

pub fn plan(goal: Goal<'_>, groups: &Groups, observed: Option<&BackendService>) -> Option<Step> {
    let (link, wanted) = (goal.backend_service(), goal.wanted);
    let mut service = with_groups(observed.cloned().unwrap_or_default(), groups);
    link.name().clone_into(&mut service.name);
    service.description = if wanted.shares_backend_service { String::new() } else { goal.names.description() };
    if wanted.protocol == Protocol::Udp && service.protocol != "UDP" {
        // Compute may refuse these for UDP, and by then the rule has been deleted.
        service.rest.retain(|field, _| !["connectionDraining", "failoverPolicy"].contains(&field.as_str()));
    }
    wanted.protocol.upper_case().clone_into(&mut service.protocol);
    wanted.affinity.in_compute().clone_into(&mut service.session_affinity);
    "INTERNAL".clone_into(&mut service.load_balancing_scheme);
    let check = goal.names.check(wanted.check_owner());
    if !service.health_checks.iter().map(Link::name).eq([check.name()]) {
        service.health_checks = vec![check];
    }
    match observed {
        None => Some(Step::insert(link, &service)),
        Some(observed) => update(link, observed, &service),
    }
}

/// Changes nothing but the groups.
pub fn regroup(link: Link, groups: &Groups, observed: &BackendService) -> Option<Step> {
    update(link, observed, &with_groups(observed.clone(), groups))
}

fn update(link: Link, observed: &BackendService, wanted: &BackendService) -> Option<Step> {
    (observed != wanted).then(|| Step::update(link, observed, wanted))
}

/// A group that stays keeps its place and its settings.
fn with_groups(mut service: BackendService, groups: &Groups) -> BackendService {
    let is_same = |a: &Link, b: &Link| (a.zone(), a.name()) == (b.zone(), b.name());
    service.backends.retain(|used| groups.iter().any(|group| is_same(group, &used.group)));
    for group in groups.iter() {
        if !service.backends.iter().any(|used| is_same(group, &used.group)) {
            service.backends.push(GroupUse { group: group.clone(), rest: serde_json::Map::new() });
        }
    }
    service
}
