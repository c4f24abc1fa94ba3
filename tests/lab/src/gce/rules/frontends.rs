//! Addresses and forwarding rules.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::backends::carries;
use super::{fill, port_range};
use crate::cloud::Refusal;
use crate::gce::errors::{ALREADY_EXISTS, Outcome, not_ready, require};
use crate::gce::link::{Path, link, path_of, resolve};
use crate::gce::store::Store;
use crate::gce::writes::Caller;
use crate::object::{items, text};

const MOST_PORTS: usize = 5;
const NOT_ALLOCATED: &str =
    "Specified IP address is not allocated to the project or does not belong to the specified scope.";
const OTHER_TIER: &str = "The network tier of specified IP address does not match.";

pub fn address(store: &mut Store, caller: Caller, path: &Path, address: &mut Value) -> Outcome<()> {
    fill(address, &json!({"addressType": "EXTERNAL", "networkTier": "PREMIUM"}));
    let internal = address["addressType"] == "INTERNAL";
    require(internal == address.get("subnetwork").is_some(), address, "subnetwork", "It is for internal addresses.")?;
    require(
        !internal || address["networkTier"] == "PREMIUM",
        address,
        "networkTier",
        "Internal addresses are PREMIUM.",
    )?;
    let range = if internal { Some(subnetwork_range(store, path, address)?) } else { None };
    if address.get("address").is_none() {
        address["address"] = allocate(store, range)?;
        return Ok(());
    }

    let address = &*address;
    if let Some((other, _)) = reservation(store, path, &address["address"]) {
        require(internal, address, "address", "Specified IP address is already reserved.")?;
        return Err(Refusal::new(
            409,
            ALREADY_EXISTS,
            format!("IP {} is already reserved by '{other}'.", address["address"]),
        ));
    }
    if let Some(range) = range {
        return check_internal(store, range, address, "address");
    }
    // The only external address that a client may name is a rule's ephemeral one, which is then promoted.
    match rules_on(store, path, &address["address"]).next() {
        Some(rule) => require(rule["networkTier"] == address["networkTier"], address, "networkTier", OTHER_TIER),
        None => require(caller == Caller::Administrator, address, "address", NOT_ALLOCATED),
    }
}

pub fn forwarding_rule(store: &mut Store, caller: Caller, path: &Path, rule: &mut Value) -> Outcome<()> {
    fill(rule, &json!({"loadBalancingScheme": "EXTERNAL", "networkTier": "PREMIUM", "IPProtocol": "TCP"}));
    check_backend(store, path, rule)?;
    check_ports(rule)?;
    if let Some((low, high)) = rule.get("portRange").and_then(|ports| port_range(text(ports))) {
        rule["portRange"] = format!("{low}-{high}").into();
    }
    let range = if rule["loadBalancingScheme"] == "INTERNAL" { Some(place(store, path, rule)?) } else { None };
    let given = rule.get("IPAddress").map(text).unwrap_or_default();
    if given.is_empty() {
        rule["IPAddress"] = allocate(store, range)?;
        return Ok(());
    }
    if given.contains("/addresses/") {
        rule["IPAddress"] = store.usable(&resolve(&path.project, given).into())?.fields["address"].clone();
    }

    let rule = &*rule;
    let reserved = reservation(store, path, &rule["IPAddress"]);
    if let Some((key, address)) = reserved {
        if store.busy.contains_key(key) {
            return Err(not_ready(key));
        }
        require(address["addressType"] == rule["loadBalancingScheme"], rule, "IPAddress", "It is of the other type.")?;
        require(address["networkTier"] == rule["networkTier"], rule, "IPAddress", OTHER_TIER)?;
    }
    let mut others = rules_on(store, path, &rule["IPAddress"]).peekable();
    let may_share = if let Some(range) = range {
        check_internal(store, range, rule, "IPAddress")?;
        reserved.is_some_and(|(_, address)| address["purpose"] == "SHARED_LOADBALANCER_VIP")
    } else {
        require(reserved.is_some() || caller == Caller::Administrator, rule, "IPAddress", NOT_ALLOCATED)?;
        true
    };
    let is_free = others.peek().is_none() || may_share && !others.any(|other| overlap(rule, other));
    require(is_free, rule, "IPAddress", "Specified IP address is in-use and would result in a conflict.")
}

fn check_backend(store: &Store, path: &Path, rule: &Value) -> Outcome<()> {
    let has_service = rule.get("backendService").is_some();
    require(has_service != rule.get("target").is_some(), rule, "target", "It takes a target or a backend service.")?;
    let field = if has_service { "backendService" } else { "target" };
    let backend = &store.usable(&rule[field])?.fields;
    let is_near = Path::parse(path_of(&rule[field])).is_some_and(|backend| backend.location() == path.location());
    require(is_near, rule, field, "It must be in the rule's project and region.")?;
    let scheme = backend["loadBalancingScheme"].as_str().unwrap_or("EXTERNAL");
    require(rule["loadBalancingScheme"] == scheme, rule, "loadBalancingScheme", "It must match the backend's.")?;
    require(!has_service || carries(backend, rule), rule, "IPProtocol", "It must match the backend service's.")?;
    if scheme == "INTERNAL" {
        require(rule["networkTier"] == "PREMIUM", rule, "networkTier", "Internal rules are PREMIUM.")?;
        return require(rule.get("portRange").is_none(), rule, "portRange", "Internal rules take ports or allPorts.");
    }
    for field in ["network", "subnetwork", "allowGlobalAccess"] {
        require(rule.get(field).is_none_or(|value| *value == false), rule, field, "It is for internal rules.")?;
    }
    require(has_service || rule.get("ports").is_none(), rule, "ports", "A rule with a target takes a portRange.")
}

fn check_ports(rule: &Value) -> Outcome<()> {
    let ports = items(&rule["ports"]);
    let ways = [rule.get("portRange").is_some(), !ports.is_empty(), rule["allPorts"] == true];
    let ways = ways.into_iter().filter(|way| *way).count();
    require(
        ways == 1 || ways == 0 && rule.get("target").is_some(),
        rule,
        "ports",
        "Give one of portRange, ports and allPorts.",
    )?;
    require(ports.len() <= MOST_PORTS, rule, "ports", "Too many ports specified. Maximum is 5.")?;
    require(ports.iter().all(|port| text(port).parse::<u16>().is_ok()), rule, "ports", "Each must be a number.")?;
    require(rule.get("portRange").is_none_or(|it| port_range(text(it)).is_some()), rule, "portRange", "It is no range.")
}

fn overlap(rule: &Value, other: &Value) -> bool {
    let spans = |rule: &Value| {
        let listed = items(&rule["ports"]).iter().chain(rule.get("portRange"));
        let spans: Vec<_> = listed.filter_map(|ports| port_range(text(ports))).collect();
        if spans.is_empty() { vec![(0, u16::MAX)] } else { spans }
    };
    let (ours, theirs) = (spans(rule), spans(other));
    rule["IPProtocol"] == other["IPProtocol"] && ours.iter().any(|a| theirs.iter().any(|b| a.0 <= b.1 && b.0 <= a.1))
}

/// Fills in an internal rule's network and subnetwork, and gives the range for its address.
fn place(store: &Store, path: &Path, rule: &mut Value) -> Outcome<Ipv4Net> {
    if rule.get("subnetwork").is_none() {
        fill(rule, &json!({"network": link(&resolve(&path.project, "global/networks/default"))}));
        let network = &store.usable(&rule["network"])?.fields;
        if let Ok(legacy) = text(&network["IPv4Range"]).parse() {
            return Ok(legacy);
        }
        require(network["autoCreateSubnetworks"] == true, rule, "subnetwork", "A custom-mode network needs one.")?;
        let is_here = |(key, it): &(&str, &crate::gce::store::Resource)| {
            key.contains(&path.scope) && it.fields["network"] == rule["network"]
        };
        rule["subnetwork"] = store.of_kind("subnetworks").find(is_here).map(|(key, _)| link(key)).into();
    }
    let network = store.usable(&rule["subnetwork"])?.fields["network"].clone();
    fill(rule, &json!({"network": network}));
    require(rule["network"] == network, rule, "subnetwork", "It is not in the rule's network.")?;
    subnetwork_range(store, path, rule)
}

fn subnetwork_range(store: &Store, path: &Path, resource: &Value) -> Outcome<Ipv4Net> {
    let range = text(&store.usable(&resource["subnetwork"])?.fields["ipCidrRange"]).parse().ok();
    let is_near =
        Path::parse(path_of(&resource["subnetwork"])).is_some_and(|subnetwork| subnetwork.scope == path.scope);
    require(is_near && range.is_some(), resource, "subnetwork", "It must be in this region, and have an IPv4 range.")?;
    Ok(range.unwrap_or_default())
}

fn check_internal(store: &Store, range: Ipv4Net, resource: &Value, field: &str) -> Outcome<()> {
    let address = text(&resource[field]);
    let is_inside = address.parse::<Ipv4Addr>().is_ok_and(|address| range.contains(&address));
    require(is_inside, resource, field, "Requested internal IP address is outside the network/subnetwork range.")?;
    require(!store.is_instance_address(address), resource, field, "It is already being used by an instance.")
}

fn reservation<'a>(store: &'a Store, near: &Path, address: &Value) -> Option<(&'a str, &'a Value)> {
    store.beside(near, "addresses").find(|(_, reserved)| reserved["address"] == *address)
}

fn rules_on<'a>(store: &'a Store, near: &Path, address: &'a Value) -> impl Iterator<Item = &'a Value> + use<'a> {
    store.beside(near, "forwardingRules").map(|(_, rule)| rule).filter(move |rule| rule["IPAddress"] == *address)
}

/// From an internal range, or else from Google's own.
pub fn allocate(store: &mut Store, range: Option<Ipv4Net>) -> Outcome<Value> {
    let address = match range {
        Some(range) => store.next_address(range),
        None => store.next_external(),
    };
    address.map(Value::from).ok_or_else(|| Refusal::new(400, "ipSpaceExhausted", "The IP space is exhausted."))
}
