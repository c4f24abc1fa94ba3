//! Nodes' pod ranges as routes of the cluster's network.

use std::{cell::RefCell, collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use futures::{StreamExt as _, stream};
use ipnet::IpNet;
use serde::Deserialize;
use serde_json::json;

use super::api::{Collection, Filter, Gce, Link, Locator};
use crate::cloud::{
    node::Node,
    route::{Held, Need, Route, Routes},
};

const DESCRIPTION: &str = "k8s-node-route";
/// Leaves room for a dash and a UID in a name of 63 characters.
const MAX_PREFIX_BYTES: usize = 26;
const OPERATIONS_AT_ONCE: usize = 200;
/// Only a Node with no provider ID is looked up, and only to learn its zone.
const ZONE_GOOD_FOR: Duration = Duration::from_mins(5);

pub struct NetworkRoutes<'a> {
    gce: &'a Gce,
    collection: Collection,
    table: Arc<str>,
    /// Ends in a dash.
    prefix: String,
    cluster_ranges: &'a [IpNet],
    /// The range of each route in the last listing, by name.
    listed: RefCell<HashMap<Box<str>, IpNet>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    name: Box<str>,
    network: Link,
    #[serde(default)]
    description: String,
    #[serde(default)]
    dest_range: String,
    #[serde(default)]
    next_hop_instance: String,
}

impl<'a> NetworkRoutes<'a> {
    pub fn new(gce: &'a Gce, cluster_name: &str, cluster_ranges: &'a [IpNet]) -> Self {
        Self {
            gce,
            collection: gce.project.shared("routes"),
            table: gce.project.network.name().into(),
            prefix: format!("{}-", &cluster_name[..cluster_name.floor_char_boundary(MAX_PREFIX_BYTES)]),
            cluster_ranges,
            listed: RefCell::default(),
        }
    }

    fn held(&self, listed: Listed) -> Option<Held> {
        if !listed.name.starts_with(&self.prefix) || !self.gce.project.is_on_network(&listed.network) {
            return None;
        }
        let range = listed.dest_range.parse::<IpNet>().ok()?.trunc();
        let overlaps = |cluster: &IpNet| cluster.contains(&range) || range.contains(cluster);
        Some(Held {
            is_ours: listed.description == DESCRIPTION && self.cluster_ranges.iter().any(overlaps),
            route: Route { table: self.table.clone(), range, target: within_project(&listed.next_hop_instance).into() },
            name: listed.name,
        })
    }

    fn routes_to(&self, node: &Node, target: &str) -> Need {
        let route = |range: &IpNet| Route { table: self.table.clone(), range: *range, target: target.into() };
        Need::Routes(node.pod_ranges.iter().map(route).collect())
    }

    /// The Go program's name has no room for a second family, and it gives that name to whichever came first.
    fn name(&self, node: &Node, range: IpNet) -> String {
        let is_ipv4 = |range: &IpNet| range.addr().is_ipv4();
        let usual = format!("{}{}", self.prefix, node.uid);
        let is_for_the_other = match self.listed.borrow().get(&*usual).filter(|held| node.pod_ranges.contains(held)) {
            Some(held) => *held != range,
            None => !is_ipv4(&range) && node.pod_ranges.iter().any(is_ipv4),
        };
        let family = if is_ipv4(&range) { "v4" } else { "v6" };
        if is_for_the_other { format!("{}{family}-{}", self.prefix, node.uid.replace('-', "")) } else { usual }
    }

    async fn insert(&self, node: &Node, route: &Route) -> Result<()> {
        let project = &self.gce.project;
        anyhow::ensure!(!route.target.is_empty(), "the cloud has no instance for this Node");
        let owner = match self.gce.locate(node)? {
            Locator::At(link) => link.project_id().to_owned(),
            Locator::Named(_) => project.id.clone(),
        };
        let target = &route.target;
        let next_hop =
            if owner == project.network_project { target.to_string() } else { format!("projects/{owner}/{target}") };
        let name = self.name(node, route.range);
        let body = json!({
            "name": name,
            "description": DESCRIPTION,
            "network": project.network.url(),
            "destRange": route.range,
            "nextHopInstance": next_hop,
            "priority": 1000,
        });
        self.gce.compute.insert(&self.collection.named(&name), &body).await.with_context(|| format!("insert {name}"))
    }
}

impl Routes for NetworkRoutes<'_> {
    async fn list(&self) -> Result<Vec<Held>> {
        let (filter, mut held) = (Filter::name_starts_with(&self.prefix), Vec::new());
        self.gce.compute.scan(&self.collection, Some(&filter), |listed| held.extend(self.held(listed))).await?;
        self.listed.replace(held.iter().map(|held| (held.name.clone(), held.route.range)).collect());
        Ok(held)
    }

    async fn needs(&self, nodes: &[Arc<Node>]) -> Result<Vec<Need>> {
        let must_be_found =
            |node: &Node| node.provider_id.is_none() && !node.pod_ranges.is_empty() && !self.gce.is_elsewhere(node);
        let unplaced: Vec<_> = nodes.iter().filter(|node| must_be_found(node)).cloned().collect();
        let mut found = self.gce.instances_of(&unplaced, ZONE_GOOD_FOR).await.into_iter();
        let has_a_route = |node: &Node| self.listed.borrow().values().any(|range| node.pod_ranges.contains(range));
        let need = |node: &Arc<Node>| match self.gce.locate(node) {
            _ if node.pod_ranges.is_empty() => Need::Nothing,
            _ if self.gce.is_elsewhere(node) => Need::Unknown,
            Ok(Locator::At(link)) => self.routes_to(node, within_project(link.as_str())),
            Ok(Locator::Named(_)) => match found.next() {
                Some(Ok(Some(instance))) => self.routes_to(node, within_project(instance.link.as_str())),
                // A route to nowhere cannot be made, and the failure tells the user why.
                Some(Ok(None)) if !has_a_route(node) => self.routes_to(node, ""),
                _ => Need::Unknown,
            },
            Err(_) => Need::Unknown,
        };
        Ok(nodes.iter().map(need).collect())
    }

    async fn create(&self, routes: &[(&Node, &Route)]) -> Vec<Result<()>> {
        stream::iter(routes).map(|(node, route)| self.insert(node, route)).buffered(OPERATIONS_AT_ONCE).collect().await
    }

    async fn delete(&self, routes: &[&Held]) -> Vec<Result<()>> {
        let delete = async |name: &str| Ok(self.gce.compute.delete(&self.collection.named(name)).await?);
        stream::iter(routes).map(|held| delete(&held.name)).buffered(OPERATIONS_AT_ONCE).collect().await
    }
}

/// `zones/ZONE/instances/NAME`. A project may be named by its number, so it is left out of comparisons.
fn within_project(link: &str) -> &str {
    link.rmatch_indices('/').nth(3).map_or(link, |(slash, _)| &link[slash + 1..])
}
