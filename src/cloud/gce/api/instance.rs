//! What is read of an instance, and how a Node names its own.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::{Gce, Link, project::is_number};
use crate::cloud::{labels::shared, node::Node};

#[derive(Debug, Deserialize)]
#[serde(from = "Wire")]
pub struct Instance {
    pub link: Link,
    pub machine_type: Box<str>,
    /// Network tags.
    pub tags: Box<[Box<str>]>,
    pub interfaces: Box<[Interface]>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(from = "WireInterface")]
pub struct Interface {
    pub name: Box<str>,
    pub internal_ip: Option<Box<str>>,
    /// A stopped instance has none, unless they are reserved.
    pub external_ips: Box<[Box<str>]>,
    /// In Google's spelling, with every zero, which is how the Go program publishes it.
    pub ipv6: Option<Box<str>>,
    pub aliases: Box<[Alias]>,
    /// These three are bare names, or empty.
    pub network: Arc<str>,
    pub subnetwork: Arc<str>,
    pub attachment: Arc<str>,
}

#[derive(Debug)]
pub struct Alias {
    pub range: Box<str>,
    /// The name of the secondary range that it is cut from.
    pub source: Arc<str>,
}

/// Where to look for a Node's instance.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Locator {
    At(Link),
    /// The Node has no provider ID, so its instance may be in any of the cluster's zones.
    Named(Box<str>),
}

impl Locator {
    /// The instance's name, which need not be the Node's.
    pub fn name(&self) -> &str {
        match self {
            Self::At(link) => link.name(),
            Self::Named(name) => name,
        }
    }
}

impl Gce {
    /// An error for a provider ID that is not GCE's.
    pub fn locate(&self, node: &Node) -> Result<Locator> {
        let Some(id) = node.provider_id.as_deref() else { return Ok(Locator::Named(host(&node.name).into())) };
        let [project, zone, name] = split(id)?;
        let own = &self.project.id;
        ensure!(self.fence.is_none() || self.is_own(project), "spec.providerID names project {project}, not {own}");
        let project = if self.access.options.multi_project { project } else { own };
        Ok(Locator::At(
            Link::project(project).collection("zones").named(zone).collection("instances").named(host(name)),
        ))
    }

    /// The project in a Node's provider ID, if [`Self::locate`] looks in another.
    pub fn ignored_project<'a>(&self, node: &'a Node) -> Option<&'a str> {
        let [project, ..] = split(node.provider_id.as_deref()?).ok()?;
        let may_be_ours = project == self.project.id || is_number(project) || is_number(&self.project.id);
        (!self.access.options.multi_project && !may_be_ours).then_some(project)
    }
}

pub(super) fn split(provider_id: &str) -> Result<[&str; 3]> {
    let parts: Vec<_> = provider_id.strip_prefix("gce://").unwrap_or_default().split('/').collect();
    match parts[..] {
        [project, zone, name] if !parts.contains(&"") => Ok([project, zone, name]),
        _ => bail!("spec.providerID {provider_id:?} is not gce://PROJECT/ZONE/NAME"),
    }
}

/// A Node may be named by its instance's full DNS name.
fn host(name: &str) -> &str {
    name.split('.').next().unwrap_or_default()
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Wire {
    self_link: Link,
    #[serde(default)]
    machine_type: String,
    #[serde(default)]
    tags: Tags,
    #[serde(default)]
    network_interfaces: Box<[Interface]>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tags {
    items: Box<[Box<str>]>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireInterface {
    name: Box<str>,
    #[serde(rename = "networkIP")]
    network_ip: Box<str>,
    access_configs: Vec<Access>,
    ipv6_address: Box<str>,
    ipv6_access_type: String,
    ipv6_access_configs: Vec<Access>,
    alias_ip_ranges: Vec<WireAlias>,
    network: String,
    subnetwork: String,
    network_attachment: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Access {
    #[serde(rename = "natIP")]
    nat_ip: Box<str>,
    external_ipv6: Box<str>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireAlias {
    ip_cidr_range: Box<str>,
    subnetwork_range_name: String,
}

impl From<Wire> for Instance {
    fn from(wire: Wire) -> Self {
        let machine_type = wire.machine_type.rsplit('/').next().unwrap_or_default().into();
        Self { link: wire.self_link, machine_type, tags: wire.tags.items, interfaces: wire.network_interfaces }
    }
}

impl From<WireInterface> for Interface {
    fn from(wire: WireInterface) -> Self {
        let external = wire.ipv6_access_configs.last().filter(|_| wire.ipv6_access_type == "EXTERNAL");
        let name = |link: &str| shared(link.rsplit('/').next().unwrap_or_default());
        let alias = |it: WireAlias| Alias { range: it.ip_cidr_range, source: shared(&it.subnetwork_range_name) };
        Self {
            network: name(&wire.network),
            subnetwork: name(&wire.subnetwork),
            attachment: name(&wire.network_attachment),
            name: wire.name,
            internal_ip: Some(wire.network_ip).filter(|ip| !ip.is_empty()),
            external_ips: wire.access_configs.into_iter().map(|it| it.nat_ip).filter(|ip| !ip.is_empty()).collect(),
            ipv6: [wire.ipv6_address]
                .into_iter()
                .chain(external.map(|it| it.external_ipv6.clone()))
                .find(|ip| !ip.is_empty()),
            aliases: wire.alias_ip_ranges.into_iter().map(alias).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_provider_id_has_three_parts() {
        assert_eq!(split("gce://example.com:p/z/n").unwrap(), ["example.com:p", "z", "n"]);
        for id in ["aws:///z/i-1", "gce://p/n", "gce://p//n", "gce://p/z/n/", "p/z/n"] {
            assert!(split(id).is_err(), "{id}");
        }
    }
}
