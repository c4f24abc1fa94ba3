//! The rules that let in a load balancer's traffic and its health probes, and the one that keeps out the rest.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow};

use super::{Deny, Goal, Step, check};
use crate::cloud::gce::balancer::{
    claim::Scheme,
    names::Owner,
    resources::{Firewall, Traffic},
};

/// Where Google's health probes come from.
const PROBERS: [&str; 4] = ["130.211.0.0/22", "209.85.152.0/22", "209.85.204.0/22", "35.191.0.0/16"];
const DEFAULT_PRIORITY: u32 = 1000;

/// With the load balancer's address, where the rule names it.
#[derive(Clone, Copy)]
pub enum Role<'a> {
    Traffic(&'a str),
    Deny(&'a str),
    OwnProbe(&'a str),
    SharedProbe,
}

pub fn plan(goal: Goal<'_>, role: Role<'_>, observed: Option<&Firewall>) -> Result<Option<Step>> {
    let names = goal.names;
    let link = match role {
        Role::Traffic(_) => names.traffic_firewall(),
        Role::Deny(_) => names.deny_firewall(),
        Role::OwnProbe(_) => names.probe_firewall(Owner::Service),
        Role::SharedProbe => names.probe_firewall(Owner::Cluster),
    };
    let wanted = Firewall { name: link.name().into(), ..wanted(goal, role) };
    if observed.is_some_and(|observed| will_do(goal, role, observed, &wanted)) {
        return Ok(None);
    }
    // With no tag, a rule would apply to every instance of the network.
    let target_tags = goal.fleet.tags.clone().map_err(|reason| anyhow!("write firewall {}: {reason}", link.name()))?;
    let wanted = Firewall { target_tags, ..wanted };
    Ok(Some(match observed {
        None => Step::insert(link, &Firewall { network: Some(names.project.network.clone()), ..wanted }),
        Some(observed) => {
            let observed =
                Firewall { network: None, priority: wanted.priority.and(observed.priority), ..observed.clone() };
            Step::patch(link, &observed, &wanted)
        }
    }))
}

fn wanted(goal: Goal<'_>, role: Role<'_>) -> Firewall {
    let (names, is_external) = (goal.names, goal.names.scheme == Scheme::External);
    let allowing = |protocol: &str, ports: &BTreeSet<u16>, source_ranges| Firewall {
        priority: is_external.then_some(DEFAULT_PRIORITY - u32::from(goal.deny == Deny::Keep)),
        allowed: vec![Traffic { protocol: protocol.into(), ports: runs(ports.iter().copied()) }],
        source_ranges,
        ..Firewall::default()
    };
    let probing = |owner| allowing("tcp", &[check::port(goal, owner)].into(), PROBERS.map(String::from).into());
    let towards = |ip: &str, firewall| Firewall {
        description: names.firewall_description(ip),
        destination_ranges: [ip.to_owned()].into(),
        ..firewall
    };
    match role {
        Role::Traffic(ip) => {
            let sources = goal.wanted.sources.iter().map(ToString::to_string).collect();
            towards(ip, allowing(goal.wanted.protocol.lower_case(), &goal.wanted.ports, sources))
        }
        Role::Deny(ip) => {
            let denied = vec![Traffic { protocol: "all".into(), ports: Vec::new() }];
            let source_ranges = ["0.0.0.0/0".to_owned()].into();
            towards(ip, Firewall { priority: Some(DEFAULT_PRIORITY), denied, source_ranges, ..Firewall::default() })
        }
        Role::OwnProbe(ip) if is_external => towards(ip, probing(Owner::Service)),
        Role::OwnProbe(_) => probing(Owner::Service),
        Role::SharedProbe if is_external => {
            Firewall { description: names.cluster_description(), ..probing(Owner::Cluster) }
        }
        Role::SharedProbe => probing(Owner::Cluster),
    }
}

/// Accepts all that the Go program has ever written for the same Service, so that a takeover writes nothing.
fn will_do(goal: Goal<'_>, role: Role<'_>, observed: &Firewall, wanted: &Firewall) -> bool {
    let is_external = goal.names.scheme == Scheme::External;
    let has_destination = match role {
        Role::SharedProbe if is_external => true,
        Role::OwnProbe(_) if observed.destination_ranges.is_empty() => true,
        _ => ranges(&observed.destination_ranges) == ranges(&wanted.destination_ranges),
    };
    let has_tags = match &goal.fleet.tags {
        Ok(tags) if !is_external => observed.target_tags == *tags,
        // The Go program never looks at an external rule's tags. A sweep does, but lets others be added.
        Ok(tags) if goal.is_gentle() => observed.target_tags.is_superset(tags),
        _ => true,
    };
    has_destination
        && has_tags
        && observed.description == wanted.description
        && wanted.priority.is_none_or(|priority| priority == observed.priority.unwrap_or(DEFAULT_PRIORITY))
        && ranges(&observed.source_ranges) == ranges(&wanted.source_ranges)
        && effect(&observed.allowed) == effect(&wanted.allowed)
        && effect(&observed.denied) == effect(&wanted.denied)
}

fn ranges(ranges: &BTreeSet<String>) -> BTreeSet<&str> {
    ranges.iter().map(|range| range.trim_end_matches("/32")).collect()
}

/// The ports of each protocol, however they are written. `None` stands for all.
fn effect(entries: &[Traffic]) -> BTreeMap<String, Option<BTreeSet<u16>>> {
    let mut effect = BTreeMap::new();
    for Traffic { protocol, ports } in entries {
        let known = effect.entry(protocol.to_ascii_lowercase()).or_insert(Some(BTreeSet::new()));
        match known {
            Some(known) if !ports.is_empty() => known.extend(ports.iter().flat_map(|run| {
                let (first, last) = run.split_once('-').unwrap_or((run, run));
                first.parse().unwrap_or(0)..=last.parse().unwrap_or(0)
            })),
            _ => *known = None,
        }
    }
    effect
}

/// Joins ascending ports, since an entry holds only a hundred ports or runs.
pub(super) fn runs(ports: impl Iterator<Item = u16>) -> Vec<String> {
    let mut runs: Vec<(u16, u16)> = Vec::new();
    for port in ports {
        match runs.last_mut() {
            Some((_, last)) if last.checked_add(1) == Some(port) => *last = port,
            _ => runs.push((port, port)),
        }
    }
    let written = |(first, last): (u16, u16)| if first == last { first.to_string() } else { format!("{first}-{last}") };
    runs.into_iter().map(written).collect()
}
