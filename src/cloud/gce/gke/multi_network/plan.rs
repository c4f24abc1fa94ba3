//! Which Networks an instance's interfaces are in, and what its Node should say of them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context as _, Result};
use ipnet::IpNet;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::cloud::{
    gce::{
        api::{Alias, Instance, Interface},
        gke::{fleet, objects::Params},
    },
    node::{Attachments, Node},
};

/// A Network that Nodes may join.
#[derive(Clone, Debug, Hash, PartialEq)]
pub struct Offer {
    pub network: String,
    pub is_device: bool,
    /// `None` while its set is missing.
    pub params: Option<Params>,
    /// The ranges that its set had when it was last valid.
    pub blocks: Vec<IpNet>,
}

pub fn is_default(network: &str) -> bool {
    matches!(network, "default" | "pod-network")
}

/// An item of the annotation `north-interfaces`.
#[derive(Debug, Default, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct North {
    pub network: String,
    ip_address: String,
}

/// An item of the annotation `networks`, or with only its name, of `network-status`.
#[derive(Clone, Debug, Default, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(default)]
struct Joined {
    name: String,
    cidrs: Vec<String>,
    scope: String,
}

impl Offer {
    /// A set that is missing, or whose spec has a mistake, says nothing against a Node that is in its Network.
    fn may_still_hold(&self, interface: &Interface) -> bool {
        let own = interface.internal_ip.iter().map(|address| format!("{address}/32"));
        let ranges = interface.aliases.iter().map(|alias| alias.range.to_string()).chain(own);
        let is_inside = |range: IpNet| self.blocks.iter().any(|block| block.contains(&range));
        self.params.is_none() || ranges.flat_map(|range| range.parse()).any(is_inside)
    }

    /// The interface's range in this Network, if it is in it.
    fn range_on(&self, interface: &Interface) -> Option<String> {
        let params = self.params.as_ref()?;
        let is = |held: &str, link: &str| !held.is_empty() && link.rsplit('/').next() == Some(held);
        let is_inside = if params.is_attachment() {
            is(&interface.attachment, &params.network_attachment)
        } else {
            is(&interface.network, &params.vpc) && is(&interface.subnetwork, &params.vpc_subnet)
        };
        if !is_inside {
            return None;
        }
        if self.is_device {
            return Some(format!("{}/32", interface.internal_ip.as_deref()?));
        }
        let alias = if params.is_attachment() {
            interface.aliases.first()
        } else {
            // Of two aliases from one secondary range, the Go program takes the last.
            params.pod_ranges.names.iter().find_map(|name| interface.aliases.iter().rfind(|it| *it.source == **name))
        };
        alias.map(|alias| alias.range.to_string())
    }
}

/// The interface and the alias that the Node's own pod range comes from. An error says what is missing.
pub fn default_alias<'a>(offers: &[Offer], node: &Node, instance: &'a Instance) -> Result<(&'a Interface, String)> {
    let mut interfaces = instance.interfaces.iter();
    if let Some((subnet, range)) = fleet::label(node, fleet::POD_SUBNET).zip(fleet::label(node, fleet::POD_RANGE)) {
        let alias = |interface: &'a Interface| {
            let named = |alias: &&Alias| *interface.subnetwork == *subnet && *alias.source == *range;
            Some((interface, interface.aliases.iter().find(named)?.range.to_string()))
        };
        return interfaces.find_map(alias).with_context(|| {
            format!("The instance has no alias from range {range} of subnetwork {subnet}, which the Node's labels name")
        });
    }
    let defaults = || offers.iter().filter(|offer| is_default(&offer.network) && !offer.is_device);
    anyhow::ensure!(
        defaults().any(|offer| offer.params.is_some()),
        "--enable-multi-networking needs the Network default and its GKENetworkParamSet"
    );
    let alias = |interface: &'a Interface| Some((interface, defaults().find_map(|offer| offer.range_on(interface))?));
    interfaces.find_map(alias).context("The instance has no alias from a range of the default Network's set")
}

/// An error if the Node's own report cannot be read.
pub fn attachments(offers: &[Offer], held: &Attachments, instance: &Instance) -> Result<Attachments> {
    let up = held.reported.as_deref().map(serde_json::from_str::<Option<Vec<Joined>>>).transpose();
    let up = up.with_context(|| format!(r#"annotation {} must be like [{{"name":"blue"}}]"#, Attachments::REPORTED))?;
    let up: BTreeSet<_> = up.flatten().into_iter().flatten().map(|network| network.name).collect();
    let (held_north, held_joined) = (north(held), items::<Joined>(held.networks.as_deref()).unwrap_or_default());

    let (mut north, mut joined) = (Vec::<North>::new(), Vec::new());
    for interface in &instance.interfaces {
        for offer in offers.iter().filter(|offer| offer.is_device || !is_default(&offer.network)) {
            let (name, address) = (&offer.network, interface.internal_ip.as_deref().unwrap_or_default());
            let entry = North { network: name.clone(), ip_address: address.into() };
            let range = match offer.range_on(interface) {
                _ if north.iter().any(|earlier| earlier.network == *name) => continue,
                Some(range) => Some(vec![range]),
                None if offer.may_still_hold(interface) && held_north.contains(&entry) => {
                    held_joined.iter().find(|held| held.name == *name).map(|held| held.cidrs.clone())
                }
                None => continue,
            };
            north.push(entry);
            let range = range.filter(|_| up.contains(name));
            joined.extend(range.map(|cidrs| Joined { name: name.clone(), cidrs, scope: "host-local".into() }));
        }
    }
    let capacity: BTreeMap<_, _> = joined.iter().filter_map(capacity).collect();
    Ok(Attachments {
        reported: held.reported.clone(),
        interfaces: Some(annotation(held.interfaces.as_deref(), north)),
        networks: Some(annotation(held.networks.as_deref(), joined)),
        capacity: capacity.into_iter().collect(),
    })
}

pub fn north(attachments: &Attachments) -> Vec<North> {
    items(attachments.interfaces.as_deref()).unwrap_or_default()
}

fn items<T: DeserializeOwned>(annotation: Option<&str>) -> Option<Vec<T>> {
    serde_json::from_str(annotation?).ok()
}

/// The Go program lists the Networks of one interface in any order, so order alone is not worth a write.
fn annotation<T: DeserializeOwned + Ord + Serialize>(held: Option<&str>, mut wanted: Vec<T>) -> Box<str> {
    let text = serde_json::to_string(&wanted).unwrap_or_default();
    wanted.sort();
    let is_same = |held: &&str| {
        items::<T>(Some(held)).is_some_and(|mut items| {
            items.sort();
            items == wanted
        })
    };
    held.filter(is_same).unwrap_or(&text).into()
}

/// Half of the addresses, so that one which a pod has just left need not be used again at once.
fn capacity(network: &Joined) -> Option<(Box<str>, Box<str>)> {
    let text = network.cidrs.first()?;
    let spare_bits = text.parse::<IpNet>().map_or(0, |range| range.max_prefix_len() - range.prefix_len());
    let count = 1_u64 << spare_bits.clamp(1, 32).saturating_sub(1);
    Some((Attachments::resource(&network.name).into(), count.to_string().into()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn offer(network: &str, spec: &Value) -> Offer {
        let params = serde_json::from_value::<Option<Params>>(spec.clone()).unwrap();
        Offer { network: network.into(), is_device: spec.get("deviceMode").is_some(), params, blocks: Vec::new() }
    }

    fn ranged(network: &str, range: &str) -> Offer {
        offer(network, &json!({ "vpc": "v", "vpcSubnet": "s", "podIPv4Ranges": { "rangeNames": [range] } }))
    }

    fn instance() -> Instance {
        let alias = |name, range| json!({ "subnetworkRangeName": name, "ipCidrRange": range });
        let aliases = [alias("a", "10.1.0.0/26"), alias("b", "10.2.0.0/31")];
        let interfaces = json!([
            { "network": "x/v", "subnetwork": "x/s", "networkIP": "10.0.0.2", "aliasIpRanges": aliases },
            { "networkAttachment": "x/psc", "networkIP": "10.9.0.2", "aliasIpRanges": [alias("", "10.9.1.0/28")] },
        ]);
        serde_json::from_value(json!({ "selfLink": "", "networkInterfaces": interfaces })).unwrap()
    }

    fn up(names: &[&str]) -> Attachments {
        let report: Value = names.iter().map(|name| json!({ "name": name })).collect();
        Attachments { reported: Some(report.to_string().into()), ..Attachments::default() }
    }

    #[test]
    fn an_interface_joins_only_the_networks_that_it_has_a_range_in() {
        let offers = [
            ranged("a", "a"),
            ranged("b", "b"),
            ranged("c", "c"),
            ranged("default", "a"),
            offer("device", &json!({ "vpc": "v", "vpcSubnet": "s", "deviceMode": "RDMA" })),
            offer("other-psc", &json!({ "networkAttachment": "y/other" })),
            offer("psc", &json!({ "networkAttachment": "y/psc" })),
        ];
        let wanted = attachments(&offers, &up(&["a", "b", "c", "device"]), &instance()).unwrap();
        assert_eq!(north(&wanted).iter().map(|it| &it.network).collect::<Vec<_>>(), ["a", "b", "device", "psc"]);
        let capacity = [("a", "32"), ("b", "1"), ("device", "1")];
        assert_eq!(*wanted.capacity, capacity.map(|(name, count)| (Attachments::resource(name).into(), count.into())));
    }

    #[test]
    fn neither_another_order_nor_a_missing_set_changes_a_node() {
        let held = attachments(&[ranged("b", "b"), ranged("a", "a")], &up(&["a", "b"]), &instance()).unwrap();
        for a in [ranged("a", "a"), offer("a", &Value::Null)] {
            assert_eq!(attachments(&[a, ranged("b", "b")], &held, &instance()).unwrap(), held);
        }
        assert_eq!(attachments(&[], &held, &instance()).unwrap().networks.as_deref(), Some("[]"));
    }
}
