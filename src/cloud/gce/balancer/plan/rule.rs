//! The forwarding rule. It cannot be edited, and its address goes with it unless that is reserved. So the address
//! is reserved before the old rule is deleted, and released only once the new one exists.

use anyhow::{Result, ensure};

use super::{
    Goal, Stages, Step,
    address::{self, Choice},
};
use crate::cloud::gce::{
    api::Link,
    balancer::{
        claim::Scheme,
        observe::Observed,
        resources::{Address, Rule},
        wanted::Place,
    },
};

/// With more, an internal rule forwards all ports.
const MOST_PORTS: usize = 5;

#[derive(Default)]
pub struct Front {
    pub ip: Option<String>,
    pub reserve: Stages,
    pub delete: Option<Step>,
    pub insert: Option<Step>,
    pub release: Option<Step>,
    pub withheld: Vec<String>,
}

pub fn plan(goal: Goal<'_>, observed: &Observed, has_new_target: bool) -> Result<Front> {
    let names = goal.names;
    let leaving = |drift: String| Front {
        ip: goal.wanted.published_ip.clone(),
        withheld: vec![format!("forwarding rule {} {drift}", names.balancer)],
        ..Front::default()
    };
    let choice = match (address::choose(goal, observed), &observed.rule) {
        (Err(_), Some(_)) if goal.is_gentle() => return Ok(leaving("differs in its address".into())),
        (Err(error), None) if goal.is_gentle() => return Ok(leaving(format!("is missing, and {error}"))),
        (choice, _) => choice?,
    };
    let wanted = wanted(goal, &choice);
    let drift = observed.rule.as_ref().and_then(|rule| drift(goal, rule, &wanted));
    if let Some(field) = drift.filter(|_| goal.is_gentle()) {
        return Ok(leaving(format!("differs in {field}")));
    }
    let release = || Step::release(names.address());
    let releasable =
        observed.held.as_ref().filter(|held| !address::is_users(held, goal.wanted.requested_ip.as_deref()));
    if observed.rule.is_some() && drift.is_none() && !has_new_target {
        let release = releasable.filter(|_| !goal.is_gentle()).map(|_| release());
        return Ok(Front { ip: choice.ip, release, ..Front::default() });
    }

    let reserves = !choice.is_reserved && goal.wanted.place != Place::LegacyNetwork;
    let mut reserve = Stages::default();
    if reserves {
        ensure!(
            observed.held.is_none() || releasable.is_some(),
            "address {} is yours, and has the name under which the load balancer's must be reserved: release it, or keep to its address and tier",
            names.balancer
        );
        reserve.then(releasable.map(|_| Step::delete(names.address())));
        reserve.then([Step::insert(names.address(), &address::reservation(goal, &choice))]);
    }
    Ok(Front {
        reserve,
        delete: observed.rule.as_ref().map(|_| Step::delete(names.rule())),
        insert: Some(Step::insert(names.rule(), &wanted)),
        release: (reserves || releasable.is_some()).then(release),
        ip: choice.ip,
        withheld: Vec::new(),
    })
}

/// Whether Compute would refuse our rule on `address`, which `other` uses too.
pub fn collides(goal: Goal<'_>, address: &Address, other: &Rule) -> bool {
    let ours = outline(goal);
    // Another network may have the same internal address.
    let is_beside = ours.scheme() == other.scheme() && is_same_name(ours.network.as_ref(), other.network.as_ref());
    let is_for_one = ours.scheme() == Scheme::Internal && address.purpose != "SHARED_LOADBALANCER_VIP";
    is_beside && (is_for_one || ours.shares_a_port_with(other))
}

/// The rule that is wanted, but for its address.
pub fn outline(goal: Goal<'_>) -> Rule {
    wanted(goal, &Choice::default())
}

fn is_same_name(a: Option<&Link>, b: Option<&Link>) -> bool {
    a.map(Link::name) == b.map(Link::name)
}

fn wanted(goal: Goal<'_>, choice: &Choice) -> Rule {
    let (names, ports) = (goal.names, &goal.wanted.ports);
    let common = Rule {
        name: names.balancer.clone(),
        description: names.description(),
        ip: choice.ip.clone().unwrap_or_default(),
        protocol: goal.wanted.protocol.upper_case().into(),
        ..Rule::default()
    };
    match names.scheme {
        Scheme::External => Rule {
            port_range: format!("{}-{}", ports.first().unwrap_or(&0), ports.last().unwrap_or(&0)),
            network_tier: choice.tier.clone(),
            target: Some(names.pool()),
            ..common
        },
        Scheme::Internal => Rule {
            load_balancing_scheme: "INTERNAL".into(),
            ports: ports.iter().filter(|_| ports.len() <= MOST_PORTS).map(ToString::to_string).collect(),
            all_ports: ports.len() > MOST_PORTS,
            allow_global_access: goal.wanted.has_global_access,
            backend_service: Some(goal.backend_service()),
            network: Some(names.project.network.clone()),
            subnetwork: choice.subnetwork.clone(),
            ..common
        },
    }
}

/// The first field that calls for a new rule.
fn drift(goal: Goal<'_>, rule: &Rule, wanted: &Rule) -> Option<&'static str> {
    let is_external = goal.names.scheme == Scheme::External;
    let checks = [
        ("loadBalancingScheme", rule.scheme() == goal.names.scheme),
        ("its tier or subnetwork", address::is_in(&goal.wanted.place, &rule.network_tier, rule.subnetwork.as_ref())),
        ("IPAddress", rule.ip == wanted.ip),
        ("IPProtocol", rule.protocol == wanted.protocol),
        ("portRange", !is_external || rule.port_range == wanted.port_range),
        ("ports", is_external || (&rule.ports, rule.all_ports) == (&wanted.ports, wanted.all_ports)),
        ("allowGlobalAccess", is_external || rule.allow_global_access == wanted.allow_global_access),
        ("backendService", is_external || is_same_name(rule.backend_service.as_ref(), wanted.backend_service.as_ref())),
        // The Go program lets a rule be pointed elsewhere, and migrations rely on that. So it is only reported.
        ("target", !goal.is_gentle() || is_same_name(rule.target.as_ref(), wanted.target.as_ref())),
    ];
    checks.into_iter().find(|(_, is_same)| !is_same).map(|(field, _)| field)
}
