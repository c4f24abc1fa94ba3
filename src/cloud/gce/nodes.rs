//! What a Node should say about its instance, and when that instance is gone.

use std::{net::IpAddr, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, bail, ensure};

use super::api::{Gce, Instance, region_of};
use crate::{
    cloud::node::{
        Address, Instances, Node, Profile,
        keys::{REGION, TYPE, ZONE},
    },
    runtime::conditions::Truth,
};

const UNMANAGED: &str = "components.gke.io/gke-unmanaged-node";

impl Instances for Gce {
    type Instance = Arc<Instance>;

    fn manages(&self, node: &Node) -> bool {
        node.labels.get(UNMANAGED) != Some("true")
    }

    async fn look_up(&self, nodes: &[Arc<Node>]) -> Vec<Result<Option<Arc<Instance>>>> {
        let answers = self.instances_of(nodes, Duration::ZERO).await;
        let judge = |(node, answer): (&Arc<Node>, Result<Option<_>>)| match answer? {
            None => self.check_search(node).map(|()| None),
            found => Ok(found),
        };
        nodes.iter().zip(answers).map(judge).collect()
    }

    fn profile(&self, node: &Node, instance: &Arc<Instance>) -> Result<Profile> {
        let addresses = addresses(node, instance, self.config.prefers_ipv6)?;
        if !node.is_uninitialized() {
            return Ok(Profile { addresses, ..Profile::default() });
        }
        let zone = instance.link.zone().context("the instance has no zone")?;
        let values = [(ZONE, zone), (REGION, region_of(zone).unwrap_or_default()), (TYPE, &instance.machine_type)];
        let labels = values.into_iter().filter(|(_, value)| !value.is_empty());
        Ok(Profile {
            provider_id: Some(format!("gce://{}/{zone}/{}", self.project.id, instance.link.name())),
            labels: labels.flat_map(|(keys, value)| keys.map(|key| (key, value.to_owned()))).collect(),
            addresses,
            network: None,
        })
    }

    fn derived_labels(&self, node: &Node) -> Vec<(&'static str, String)> {
        let copy = |[beta, stable]: [&'static str; 2]| Some((stable, node.labels.get(beta)?.to_owned()));
        [ZONE, REGION, TYPE].into_iter().filter_map(copy).collect()
    }

    fn may_be_gone(&self, node: &Node) -> bool {
        node.ready != Some(Truth::True)
    }
}

impl Gce {
    /// An instance that was not found is gone only if the search covered the place that its Node names.
    fn check_search(&self, node: &Node) -> Result<()> {
        self.check_tenancy(node)?;
        if let Some(project) = self.ignored_project(node) {
            bail!("spec.providerID names project {project}, which is read only with --enable-multi-project");
        }
        if let Some(zone) = ZONE.iter().find_map(|key| node.labels.get(key)).filter(|_| node.provider_id.is_none()) {
            let in_region = self.config.spans_zones && region_of(zone) == Some(&self.project.region);
            ensure!(in_region || zone == self.project.zone, "zone {zone} is not among the zones that gce.conf covers");
        }
        Ok(())
    }
}

fn addresses(node: &Node, instance: &Instance, prefers_ipv6: bool) -> Result<Vec<Address>> {
    ensure!(!instance.interfaces.is_empty(), "the instance has no network interface");
    let mut addresses = Vec::new();
    for interface in &instance.interfaces {
        addresses.extend(interface.internal_ip.iter().map(|ip| Address::new(Address::INTERNAL, ip)));
        addresses.extend(interface.external_ips.iter().map(|ip| Address::new(Address::EXTERNAL, ip)));
        addresses.extend(interface.ipv6.iter().map(|ip| Address::new(Address::INTERNAL, ip)));
    }
    addresses.sort_by_key(|address| address.address.contains(':') != prefers_ipv6);
    if let Some(provided) = node.provided_ip.as_deref().filter(|text| !text.is_empty()) {
        addresses = narrow(addresses, provided).context("annotation alpha.kubernetes.io/provided-node-ip")?;
    }
    if !addresses.is_empty() {
        addresses.extend(node.addresses_of(Address::HOSTNAME).cloned());
    }
    Ok(addresses)
}

/// The kubelet's `--node-ip` comes first, and displaces the other addresses of its kind.
fn narrow(addresses: Vec<Address>, provided: &str) -> Result<Vec<Address>> {
    let ips = provided.split(',').map(|ip| ip.trim().parse::<IpAddr>().ok()).collect::<Option<Vec<_>>>();
    let ips = ips.filter(|ips| matches!(ips[..], [_]) || matches!(ips[..], [a, b] if a.is_ipv4() != b.is_ipv4()));
    let mut chosen = Vec::new();
    for ip in ips.with_context(|| format!("{provided:?} is not one IP address, or one of each family"))? {
        let before = chosen.len();
        chosen.extend(addresses.iter().filter(|held| held.address.parse() == Ok(ip)).cloned());
        ensure!(chosen.len() > before, "the instance does not have {ip}: correct the kubelet's --node-ip");
    }
    let others: Vec<_> = addresses.into_iter().filter(|held| chosen.iter().all(|it| it.kind != held.kind)).collect();
    Ok([chosen, others].concat())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn listed(provided: Option<&str>, prefers_ipv6: bool) -> Result<String> {
        let interfaces = json!([
            { "networkIP": "10.0.0.1", "accessConfigs": [{ "natIP": "34.0.0.1" }, {}], "ipv6Address": "fd00::1" },
            { "networkIP": "10.1.0.1", "ipv6AccessType": "EXTERNAL", "ipv6AccessConfigs": [{ "externalIpv6": "2600::1" }] },
        ]);
        let instance = serde_json::from_value(json!({ "selfLink": "", "networkInterfaces": interfaces })).unwrap();
        let held = [Address::new(Address::HOSTNAME, "n"), Address::new(Address::INTERNAL, "10.9.9.9")];
        let node = Node { provided_ip: provided.map(Into::into), addresses: held.into(), ..Node::default() };
        Ok(addresses(&node, &instance, prefers_ipv6)?.iter().map(|it| &*it.address).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn addresses_follow_the_stack_type_and_the_kubelets_choice() {
        for (provided, prefers_ipv6, wanted) in [
            (None, false, "10.0.0.1 34.0.0.1 10.1.0.1 fd00::1 2600::1 n"),
            (None, true, "fd00::1 2600::1 10.0.0.1 34.0.0.1 10.1.0.1 n"),
            (Some("10.1.0.1"), false, "10.1.0.1 34.0.0.1 n"),
            (Some("fd00:0::1,10.0.0.1"), false, "fd00::1 10.0.0.1 34.0.0.1 n"),
        ] {
            assert_eq!(listed(provided, prefers_ipv6).unwrap(), wanted);
        }
        for provided in ["10.9.9.9", "10.0.0.1,10.1.0.1", "n"] {
            assert!(listed(Some(provided), false).is_err(), "{provided}");
        }
    }
}
