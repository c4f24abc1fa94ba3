//! What one Node needs next, given its instance.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Settings, flags::Allocator};
use crate::cloud::{
    gce::{
        api::{Instance, Interface},
        gke::multi_network::Offers,
    },
    node::Node,
};

/// The part of an interface's IPv6 range that pods get.
const IPV6_PREFIX: u8 = 112;

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Give the Node ranges from the pools.
    Allocate,
    Adopt(Vec<IpNet>),
    AddAlias(IpNet),
    /// The Node and its instance agree, so its pods are reachable.
    Settled,
    /// The reason of an Event, and its text.
    Stuck(&'static str, String),
}

pub const NOT_AVAILABLE: &str = "CIDRNotAvailable";
pub const FAILED: &str = "CIDRAssignmentFailed";
const MISMATCH: &str = "CloudCIDRAllocatorMismatch";
const INVALID_MODE: &str = "CloudCIDRAllocatorInvalidMode";

/// For the allocators that look at the cloud. A Node's ranges can be set only once.
pub fn step(settings: &Settings, held: &[IpNet], instance: &Instance) -> Step {
    if settings.allocator == Allocator::Cloud {
        return from_interface(&settings.service_ranges, held, instance);
    }
    let in_family =
        |range: &IpNet| settings.pools.iter().any(|pool| pool.range.addr().is_ipv4() == range.addr().is_ipv4());
    let alias = instance.interfaces.iter().flat_map(ranges).find(in_family);
    let cluster_leads = settings.allocator == Allocator::FromCluster;
    match (held.first(), alias) {
        (None, None) if cluster_leads => Step::Allocate,
        (Some(range), None) if cluster_leads => Step::AddAlias(*range),
        (_, None) => Step::Stuck(INVALID_MODE, "The instance has no alias range, and IPAMFromCloud adds none".into()),
        (None, Some(alias)) if cluster_leads => {
            Step::Stuck(INVALID_MODE, format!("The instance has the alias {alias}, and IPAMFromCluster adopts none"))
        }
        (None, Some(alias)) => Step::Adopt(vec![alias]),
        (Some(range), Some(alias)) if *range == alias => Step::Settled,
        (Some(range), Some(alias)) => {
            Step::Stuck(MISMATCH, format!("spec.podCIDR is {range}, but the alias is {alias}"))
        }
    }
}

fn from_interface(service_ranges: &[IpNet], held: &[IpNet], instance: &Instance) -> Step {
    let interfaces = &instance.interfaces;
    let interface = interfaces.iter().find(|interface| &*interface.name == "nic0").or(interfaces.first());
    let offered: Vec<_> = interface.into_iter().flat_map(ranges).collect();
    if !held.is_empty() {
        return confirm(held, &offered);
    }
    let mut families: Vec<_> = service_ranges.iter().map(|range| range.addr().is_ipv4()).collect();
    families.extend(families.is_empty().then_some(true));
    let first = |is_ipv4| offered.iter().find(|range| range.addr().is_ipv4() == is_ipv4).copied().ok_or(is_ipv4);
    match families.into_iter().map(first).collect() {
        Ok(ranges) => Step::Adopt(ranges),
        Err(true) => Step::Stuck(NOT_AVAILABLE, "The instance has no alias range".into()),
        Err(false) => Step::Stuck(NOT_AVAILABLE, "The instance has no IPv6 range".into()),
    }
}

/// With multi-networking. As in the Go program, the Services' families then play no part.
pub fn from_default_network(offers: &Offers, node: &Node, instance: &Instance) -> Step {
    if !node.pod_ranges.is_empty() {
        return confirm(&node.pod_ranges, &instance.interfaces.iter().flat_map(ranges).collect::<Vec<_>>());
    }
    match offers.default_alias(node, instance).map(|(interface, alias)| (interface, alias_range(&alias))) {
        Ok((interface, Some(alias))) => Step::Adopt([alias].into_iter().chain(ipv6_range(interface)).collect()),
        Ok((_, None)) => Step::Stuck(NOT_AVAILABLE, "The instance's alias is not a range of addresses".into()),
        Err(missing) => Step::Stuck(NOT_AVAILABLE, missing.to_string()),
    }
}

fn confirm(held: &[IpNet], offered: &[IpNet]) -> Step {
    match held.iter().find(|range| !offered.contains(range)) {
        Some(range) => Step::Stuck(FAILED, format!("spec.podCIDRs holds {range}, which the instance lacks")),
        None => Step::Settled,
    }
}

fn ranges(interface: &Interface) -> impl Iterator<Item = IpNet> {
    interface.aliases.iter().filter_map(|alias| alias_range(&alias.range)).chain(ipv6_range(interface))
}

fn alias_range(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from)).as_ref().map(IpNet::trunc)
}

fn ipv6_range(interface: &Interface) -> Option<IpNet> {
    Some(IpNet::new(interface.ipv6.as_ref()?.parse().ok()?, IPV6_PREFIX).ok()?.trunc())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::pool::Pool, Allocator::*, *};

    fn nets(list: &str) -> Vec<IpNet> {
        list.split_whitespace().map(|text| text.parse().unwrap()).collect()
    }

    #[test]
    fn each_allocator_has_its_own_source_of_truth() {
        let (a, b) = ("10.0.1.0/24", "10.0.2.0/24");
        let stuck = |reason| Step::Stuck(reason, String::new());
        for (allocator, services, held, alias, wanted) in [
            (Cloud, "", "", a, Step::Adopt(nets(a))),
            (Cloud, "fd01::/108 10.9.0.0/16", "", a, Step::Adopt(nets("fd00::1:0/112 10.0.1.0/24"))),
            (Cloud, "fd01::/108", "", "", Step::Adopt(nets("fd00::1:0/112"))),
            (Cloud, "10.9.0.0/16 fd01::/108", "", "", stuck(NOT_AVAILABLE)),
            (Cloud, "", a, a, Step::Settled),
            (Cloud, "", b, a, stuck(FAILED)),
            (FromCloud, "", "", a, Step::Adopt(nets(a))),
            (FromCloud, "", a, "", stuck(INVALID_MODE)),
            (FromCluster, "", "", "", Step::Allocate),
            (FromCluster, "", a, "", Step::AddAlias(nets(a)[0])),
            (FromCluster, "", "", a, stuck(INVALID_MODE)),
            (FromCluster, "", a, a, Step::Settled),
            (FromCluster, "", b, a, stuck(MISMATCH)),
        ] {
            let nic0 =
                json!({ "name": "nic0", "ipv6Address": "fd00::1:2", "aliasIpRanges": [{ "ipCidrRange": alias }] });
            let instance = json!({ "selfLink": "", "networkInterfaces": [{ "name": "nic1" }, nic0] });
            let pools = vec![Pool::new(nets("10.0.0.0/16")[0], 24).unwrap()];
            let settings = Settings { allocator, pools, service_ranges: nets(services), ..Settings::default() };
            let step = match step(&settings, &nets(held), &serde_json::from_value(instance).unwrap()) {
                Step::Stuck(reason, _) => stuck(reason),
                other => other,
            };
            assert_eq!(step, wanted, "{allocator:?} with {held:?} and alias {alias:?}");
        }
    }
}
