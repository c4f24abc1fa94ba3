//! Firewalls, routes, subnetworks and instances.

use serde_json::{Value, json};

use super::frontends::allocate;
use super::{fill, is_name, port_range, range};
use crate::gce::errors::{Outcome, require};
use crate::gce::link::{Path, link, path_of, resolve};
use crate::gce::store::Store;
use crate::object::{items, text};

const MOST_PORTS_IN_AN_ENTRY: usize = 100;

pub fn firewall(store: &Store, path: &Path, rule: &mut Value) -> Outcome<()> {
    join_network(store, path, rule)?;
    fill(rule, &json!({"priority": 1000, "direction": "INGRESS", "disabled": false}));
    let has_source = ["sourceRanges", "sourceTags", "sourceServiceAccounts"].iter().any(|it| rule.get(it).is_some());
    if rule["direction"] == "INGRESS" && !has_source {
        rule["sourceRanges"] = json!(["0.0.0.0/0"]);
    }

    let rule = &*rule;
    check_priority(rule)?;
    require(rule.get("allowed").is_some() != rule.get("denied").is_some(), rule, "allowed", "Give it or denied.")?;
    for entry in items(&rule["allowed"]).iter().chain(items(&rule["denied"])) {
        let (protocol, ports) = (text(&entry["IPProtocol"]).to_lowercase(), items(&entry["ports"]));
        let has_ports = matches!(protocol.as_str(), "tcp" | "udp" | "sctp");
        let is_known = has_ports || matches!(protocol.as_str(), "all" | "icmp" | "esp" | "ah" | "ipip");
        require(is_known || protocol.parse::<u8>().is_ok(), entry, "IPProtocol", "It is no protocol.")?;
        require(has_ports || ports.is_empty(), entry, "ports", "This protocol has no ports.")?;
        require(ports.len() <= MOST_PORTS_IN_AN_ENTRY, entry, "ports", "At most 100 are allowed.")?;
        require(
            ports.iter().all(|port| port_range(text(port)).is_some()),
            entry,
            "ports",
            "Each is a port or a range.",
        )?;
    }
    let mut is_ipv4 = None;
    for field in ["sourceRanges", "destinationRanges"] {
        for block in items(&rule[field]).iter().map(range) {
            require(block.is_some(), rule, field, "Each must be a CIDR block.")?;
            let family = block.is_some_and(|block| block.addr().is_ipv4());
            require(*is_ipv4.get_or_insert(family) == family, rule, field, "A rule may not mix IPv4 and IPv6.")?;
        }
    }
    require(items(&rule["targetTags"]).iter().all(|tag| is_name(text(tag))), rule, "targetTags", "Each must be a name.")
}

pub fn route(store: &Store, path: &Path, route: &mut Value) -> Outcome<()> {
    join_network(store, path, route)?;
    fill(route, &json!({"priority": 1000}));
    check_priority(route)?;
    let destination = range(&route["destRange"]).filter(|block| block.trunc() == *block);
    require(destination.is_some(), route, "destRange", "It must be a CIDR block.")?;
    route["destRange"] = destination.map(|block| block.to_string()).into();

    let route = &*route;
    let hops = ["nextHopInstance", "nextHopIp", "nextHopGateway"].into_iter().filter(|hop| route.get(hop).is_some());
    require(hops.count() == 1, route, "nextHopInstance", "A route has exactly one next hop.")?;
    let hop_exists = route.get("nextHopInstance").is_none_or(|hop| store.get(path_of(hop)).is_some());
    require(hop_exists, route, "nextHopInstance", "The referenced instance resource cannot be found.")?;
    let subnetworks =
        store.of_kind("subnetworks").map(|(_, it)| &it.fields).filter(|it| it["network"] == route["network"]);
    let ranges = subnetworks.flat_map(|subnetwork| items(&subnetwork["secondaryIpRanges"]).iter().chain([subnetwork]));
    let mut blocks = ranges.filter_map(|it| range(&it["ipCidrRange"]));
    let is_hidden = blocks.any(|block| destination.is_some_and(|destination| block.contains(&destination)));
    require(!is_hidden, route, "destRange", "It hides the address space of the network.")
}

pub fn subnetwork(store: &Store, path: &Path, subnetwork: &mut Value) -> Outcome<()> {
    expand(&mut subnetwork["network"], path);
    join_network(store, path, subnetwork)
}

pub fn instance(store: &mut Store, path: &Path, instance: &mut Value) -> Outcome<()> {
    expand(&mut instance["machineType"], path);
    let is_running = instance["status"] == "RUNNING";
    for interface in instance["networkInterfaces"].as_array_mut().into_iter().flatten() {
        expand(&mut interface["network"], path);
        expand(&mut interface["subnetwork"], path);
        if interface["networkIP"].is_null() {
            let (holder, field) = if interface["subnetwork"].is_null() {
                ("network", "IPv4Range")
            } else {
                ("subnetwork", "ipCidrRange")
            };
            let block = text(&store.usable(&interface[holder])?.fields[field]).parse().ok();
            require(block.is_some(), interface, holder, "It has no IPv4 range.")?;
            interface["networkIP"] = allocate(store, block)?;
        }
        for access in interface["accessConfigs"].as_array_mut().into_iter().flatten() {
            if is_running && access["natIP"].is_null() {
                access["natIP"] = allocate(store, None)?;
            }
        }
    }
    Ok(())
}

fn expand(partial: &mut Value, from: &Path) {
    if let Value::String(partial) = partial {
        *partial = link(&resolve(&from.project, partial));
    }
}

fn join_network(store: &Store, path: &Path, resource: &mut Value) -> Outcome<()> {
    fill(resource, &json!({"network": link(&resolve(&path.project, "global/networks/default"))}));
    store.usable(&resource["network"])?;
    let is_own = path_of(&resource["network"]).starts_with(&format!("projects/{}/", path.project));
    require(is_own, resource, "network", "Cross-project references for this resource are not allowed.")
}

fn check_priority(resource: &Value) -> Outcome<()> {
    require(resource["priority"].as_u64().is_some_and(|it| it <= 65535), resource, "priority", "It is 0 to 65535.")
}
