//! A change to a Node, and the patches that make it without touching anything else.

use anyhow::{Context as _, Result};
use serde_json::{Value, json};

use super::{Address, Node, Nodes, Profile, UNINITIALIZED};
use crate::{
    cloud::Controller,
    plan::{Change, Report},
    runtime::{conditions::Truth, object},
};

/// A value of the condition `NetworkUnavailable`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Network {
    pub unavailable: Truth,
    pub reason: &'static str,
    pub message: &'static str,
}

impl Network {
    pub const fn routed(message: &'static str) -> Self {
        Self { unavailable: Truth::False, reason: "RouteCreated", message }
    }

    pub const fn unrouted(message: &'static str) -> Self {
        Self { unavailable: Truth::True, reason: "NoRouteCreated", message }
    }

    pub fn status_is_on(self, node: &Node) -> bool {
        node.network_unavailable.as_ref().is_some_and(|(status, _)| *status == self.unavailable)
    }

    pub fn is_on(self, node: &Node) -> bool {
        self.status_is_on(node) && node.network_unavailable.as_ref().is_some_and(|(_, reason)| **reason == *self.reason)
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Edit {
    pub addresses: Option<Vec<Address>>,
    pub network: Option<Network>,
    pub provider_id: Option<String>,
    /// The API server takes them only on a Node that has none.
    pub pod_ranges: Vec<ipnet::IpNet>,
    pub labels: Vec<(&'static str, String)>,
    pub lift_taint: Option<&'static str>,
}

impl Edit {
    /// What it takes to make `node` say what `profile` does.
    pub fn toward(node: &Node, profile: Profile) -> Self {
        let Profile { provider_id, mut labels, addresses, network } = profile;
        labels.retain(|(key, value)| node.labels.get(key) != Some(value));
        let addresses = by_kind(addresses);
        // Other writers' patches reorder the kinds, so only the order within a kind is worth a write.
        let is_same = |kind| node.addresses_of(kind).eq(addresses.iter().filter(|wanted| *wanted.kind == *kind));
        let same = node.addresses.len() == addresses.len() && addresses.iter().all(|wanted| is_same(&wanted.kind));
        let is_routed = matches!(node.network_unavailable, Some((Truth::False, _)));
        Self {
            network: network.filter(|network| node.is_uninitialized() && !is_routed && !network.is_on(node)),
            provider_id: provider_id.filter(|_| node.provider_id.is_none()),
            addresses: (!same && !addresses.is_empty()).then_some(addresses),
            pod_ranges: Vec::new(),
            labels,
            lift_taint: node.is_uninitialized().then_some(UNINITIALIZED),
        }
    }

    /// The status goes first, so that no pod is scheduled onto a Node that has no address or no route yet.
    pub async fn apply(&self, node: &Node, controller: &Controller, nodes: &Nodes) -> Result<()> {
        if *self == Self::default() {
            return Ok(());
        }
        if !controller.mode.admits(&self.describe(node)) {
            if Report::current().is_some() {
                nodes.suppose(&node.name, |latest| Some(self.made_on(latest.clone())));
            }
            return Ok(());
        }
        let mut latest = None;
        if let Some(patch) = self.status_patch(node) {
            let reply = controller.client.merge_by_key(&node.path().join("status"), &patch).await;
            latest = Some(nodes.written(&node.name, &reply.context("write the Node's status")?)?);
        }
        if let Some(steps) = self.steps(latest.as_deref().unwrap_or(node)) {
            let reply = controller.client.edit(&node.path(), &steps).await;
            nodes.written(&node.name, &reply.context("write the Node")?)?;
        }
        Ok(())
    }

    fn made_on(&self, mut node: Node) -> Node {
        if let Some(addresses) = &self.addresses {
            node.addresses = addresses.as_slice().into();
        }
        if let Some(Network { unavailable, reason, .. }) = self.network {
            (node.network_unavailable, node.has_conditions) = (Some((unavailable, reason.into())), true);
        }
        if !self.pod_ranges.is_empty() {
            node.pod_ranges = self.pod_ranges.as_slice().into();
        }
        node.provider_id = node.provider_id.or(self.provider_id.as_deref().map(Into::into));
        node.labels = node.labels.with(&self.labels);
        node.taints = node.taints.into_iter().filter(|key| Some(&**key) != self.lift_taint).collect();
        node
    }

    fn status_patch(&self, node: &Node) -> Option<Value> {
        let mut patch = json!({ "metadata": { "uid": node.uid } });
        if let Some(addresses) = &self.addresses {
            let list = addresses.iter().map(|address| json!(address)).chain([json!({ "$patch": "replace" })]);
            patch["status"]["addresses"] = list.collect();
        }
        if let Some(network @ Network { unavailable, reason, message }) = self.network {
            let mut condition = json!({
                "type": "NetworkUnavailable",
                "status": unavailable,
                "reason": reason,
                "message": message,
                "lastHeartbeatTime": object::now(),
            });
            if !network.status_is_on(node) {
                condition["lastTransitionTime"] = json!(object::now());
            }
            patch["status"]["conditions"] = json!([condition]);
            if unavailable == Truth::True {
                // The route may have been made since this Node was read.
                patch["metadata"]["resourceVersion"] = json!(node.version.0);
            }
        }
        patch.get("status").is_some().then_some(patch)
    }

    /// Taints can only be replaced whole or removed by index, and other controllers add theirs meanwhile.
    fn steps(&self, node: &Node) -> Option<Value> {
        let step = |op: &str, path: &str, value: Value| json!({ "op": op, "path": path, "value": value });
        let mut steps = vec![step("test", "/metadata/uid", json!(node.uid))];
        if node.labels.is_empty() && !self.labels.is_empty() {
            steps.extend([step("test", "/metadata/labels", Value::Null), step("add", "/metadata/labels", json!({}))]);
        }
        for (key, value) in &self.labels {
            steps.push(step("add", &format!("/metadata/labels/{}", key.replace('/', "~1")), json!(value)));
        }
        steps.extend(self.provider_id.iter().map(|id| step("add", "/spec/providerID", json!(id))));
        if let Some(first) = self.pod_ranges.first() {
            steps.push(step("add", "/spec/podCIDR", json!(first)));
            steps.push(step("add", "/spec/podCIDRs", json!(self.pod_ranges)));
        }
        for (index, key) in node.taints.iter().enumerate().rev().filter(|(_, key)| Some(&***key) == self.lift_taint) {
            steps.push(step("test", &format!("/spec/taints/{index}/key"), json!(key)));
            steps.push(json!({ "op": "remove", "path": format!("/spec/taints/{index}") }));
        }
        (steps.len() > 1).then(|| steps.into())
    }

    fn describe(&self, node: &Node) -> Change {
        let list = |addresses: &[Address]| addresses.iter().map(|held| &*held.address).collect::<Vec<_>>().join(",");
        let mut change = Change::update("Node", &*node.name);
        if let Some(addresses) = &self.addresses {
            change = change.field("addresses", Some(list(&node.addresses)), Some(list(addresses)));
        }
        if let Some(network) = self.network {
            let old = node.network_unavailable.as_ref().map(|(status, _)| format!("{status:?}"));
            change = change.field("NetworkUnavailable", old, Some(format!("{:?}", network.unavailable)));
        }
        for (key, value) in &self.labels {
            change = change.field(*key, node.labels.get(key).map(Into::into), Some(value.clone()));
        }
        change = self.provider_id.iter().fold(change, |change, id| change.adding("providerID", id));
        change = self.pod_ranges.iter().fold(change, |change, range| change.adding("podCIDRs", range));
        self.lift_taint.iter().fold(change, |change, key| change.removing("taint", key))
    }
}

/// Without repeats, and with each kind together in the place of its first address, as the Go programs leave them.
fn by_kind(addresses: Vec<Address>) -> Vec<Address> {
    let mut grouped: Vec<Address> = Vec::new();
    for address in addresses {
        if !grouped.contains(&address) {
            let last = grouped.iter().rposition(|held| held.kind == address.kind);
            grouped.insert(last.map_or(grouped.len(), |last| last + 1), address);
        }
    }
    grouped
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(list: &str) -> Vec<Address> {
        list.split(' ').map(|item| Address::new(&item[..1], item)).collect()
    }

    #[test]
    fn only_the_order_within_a_kind_of_address_is_worth_a_write() {
        for (held, wanted, written) in [
            ("i4 i6 e4", "i4 e4 i6", None),
            ("e4 i4", "i4 e4", None),
            ("i4", "i4 i4", None),
            ("i6 i4 e4", "i4 e4 i6", Some("i4 i6 e4")),
            ("i4 e4", "i4", Some("i4")),
        ] {
            let node = Node { addresses: addresses(held).into(), ..Node::default() };
            let edit = Edit::toward(&node, Profile { addresses: addresses(wanted), ..Profile::default() });
            assert_eq!(edit.addresses, written.map(addresses), "{held} to {wanted}");
        }
    }

    #[test]
    fn a_routed_node_is_not_marked_unrouted() {
        let profile = || Profile { network: Some(Network::unrouted("new")), ..Profile::default() };
        let mut node = Node { taints: [UNINITIALIZED.into()].into(), ..Node::default() };
        assert!(Edit::toward(&node, profile()).network.is_some());
        node.network_unavailable = Some((Truth::False, "CalicoIsUp".into()));
        assert_eq!(Edit::toward(&node, profile()).network, None);
    }
}
