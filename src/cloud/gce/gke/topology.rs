//! `--enable-multi-subnet-cluster`: keeps the Nodes' zones and subnetworks in the status of the `NodeTopology`.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    fleet,
    objects::{GROUP, Kind, Whole},
    write::{self, Write},
};
use crate::{
    cloud::{
        Controller, Feed,
        gce::api::{Gce, Link, Locator, POOL_SUBNET_LABEL},
        node::{Instances as _, Node, Nodes},
    },
    plan::{Cause, Report},
    runtime::{backoff::Backoff, cache::Cache, client::Resource, queue::Queue, watch::Watch},
};

pub const TOPOLOGIES: Kind = Kind { name: "NodeTopology", resource: Resource::new(GROUP, "v1", "nodetopologies") };
/// GKE creates it.
const NAME: &str = "default";
const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_mins(1));

type Topology = Whole<Spec, Status>;

#[derive(Default, Deserialize, PartialEq)]
struct Spec {}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct Status {
    subnets: BTreeSet<Subnet>,
    zones: BTreeSet<String>,
}

#[derive(Clone, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
struct Subnet {
    name: String,
    subnet_path: String,
}

/// Where the Nodes are.
#[derive(PartialEq)]
struct Spread {
    subnets: BTreeSet<String>,
    zones: BTreeSet<String>,
}

pub async fn run(gce: &Gce, nodes: &Nodes, controller: &Controller) {
    let topologies = Feed::<Topology>::new(Cache::default());
    let queue = Queue::new("nodetopology").retrying(RETRY);
    let changes = topologies.changes();
    let follow_changes = async {
        loop {
            changes.take().await;
            queue.add(NAME);
        }
    };
    tokio::select! {
        () = queue.run(1, &controller.shutdown, |_| pass(gce, nodes, controller, &topologies)) => {}
        () = follow_changes => {}
        never = topologies.clone().follow(watch(controller)) => match never {},
        never = fleet::follow(nodes, |nodes| Spread::of(gce, nodes), || queue.add(NAME)) => match never {},
    }
}

/// For a plan.
pub async fn once(gce: &Gce, nodes: &Nodes, controller: &Controller, report: &Report) {
    let topologies = Cache::default();
    if report.read("NodeTopologies", topologies.fill(&watch(controller))).await.is_some() {
        let work = async { pass(gce, nodes, controller, &topologies).await.map(drop) };
        report.plan(Cause::new(TOPOLOGIES.name, NAME), work).await;
    }
}

fn watch(controller: &Controller) -> Watch {
    Watch::new(&controller.client, TOPOLOGIES.resource.named("", NAME))
}

async fn pass(gce: &Gce, nodes: &Nodes, controller: &Controller, held: &Cache<Topology>) -> Result<Option<Duration>> {
    // Until both are listed there is nothing to say, and each listing brings another pass.
    let Some(topology) = held.get(NAME).filter(|_| nodes.is_listed()) else { return Ok(None) };
    let own = gce.subnetwork().await?.link().context("the cluster's subnetwork is unknown: set subnetwork-name")?;
    let writes = plan(&topology, own, Spread::of(gce, &nodes.snapshot().await));
    write::apply(writes.as_slice(), controller, |_, reply| Ok(held.put(reply).map(drop)?)).await?;
    Ok(None)
}

impl Spread {
    fn of(gce: &Gce, nodes: &[Arc<Node>]) -> Self {
        let nodes: Vec<_> = nodes.iter().filter(|node| gce.manages(node)).cloned().collect();
        let zone = |node: &Arc<Node>| match gce.locate(node).ok()? {
            Locator::At(instance) => instance.zone().map(String::from),
            Locator::Named(_) => None,
        };
        Self { subnets: fleet::label_values(&nodes, POOL_SUBNET_LABEL), zones: nodes.iter().filter_map(zone).collect() }
    }
}

/// The Go program leaves both lists in any order, so order alone is not worth a write.
fn plan(topology: &Topology, own: &Link, Spread { subnets, zones }: Spread) -> Option<Write> {
    let names = [own.name()].into_iter().chain(subnets.iter().map(String::as_str).filter(|name| *name != own.name()));
    let subnet = |name: &str| Subnet { name: name.into(), subnet_path: own.siblings().named(name).to_string() };
    let subnets: Vec<_> = names.map(subnet).collect();
    let is_current = topology.status.zones == zones && topology.status.subnets == subnets.iter().cloned().collect();
    (!is_current).then(|| Write::new(TOPOLOGIES, topology, json!({ "status": { "subnets": subnets, "zones": zones } })))
}
