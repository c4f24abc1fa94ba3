//! The defaults that each kind of resource gets, and the rules that it must meet.

mod backends;
mod frontends;
mod network;

use ipnet::IpNet;
use serde_json::Value;

pub use self::backends::admit;
use super::errors::{Outcome, require};
use super::link::Path;
use super::store::Store;
use super::writes::Caller;
use crate::object::text;

const LONGEST_DESCRIPTION: usize = 2048;

pub fn complete(store: &mut Store, caller: Caller, path: &Path, resource: &mut Value) -> Outcome<()> {
    require(text(&resource["description"]).len() <= LONGEST_DESCRIPTION, resource, "description", "It is too long.")?;
    match path.kind.as_str() {
        "addresses" => frontends::address(store, caller, path, resource),
        "forwardingRules" => frontends::forwarding_rule(store, caller, path, resource),
        "targetPools" => backends::target_pool(store, path, resource),
        "backendServices" => backends::backend_service(store, path, resource),
        "httpHealthChecks" | "healthChecks" => backends::health_check(path, resource),
        "firewalls" => network::firewall(store, path, resource),
        "routes" => network::route(store, path, resource),
        "subnetworks" => network::subnetwork(store, path, resource),
        "instances" => network::instance(store, path, resource),
        _ => Ok(()),
    }
}

pub fn is_name(name: &str) -> bool {
    name.len() <= 63
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && !name.ends_with('-')
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}

/// A CIDR block, or a single address.
pub fn range(value: &Value) -> Option<IpNet> {
    text(value).parse().ok().or_else(|| text(value).parse::<std::net::IpAddr>().ok().map(IpNet::from))
}

/// `80` or `80-90`.
fn port_range(ports: &str) -> Option<(u16, u16)> {
    let (low, high) = ports.split_once('-').unwrap_or((ports, ports));
    Some((low.parse().ok()?, high.parse().ok()?)).filter(|(low, high)| low <= high)
}

fn fill(resource: &mut Value, defaults: &Value) {
    for (field, default) in defaults.as_object().into_iter().flatten() {
        if resource[field].is_null() {
            resource[field] = default.clone();
        }
    }
}
