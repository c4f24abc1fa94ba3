//! Gives each Node its pod ranges: cut from the cluster's, or taken from its instance.

mod flags;
mod ledger;
mod once;
mod plan;
mod pool;

use std::{cell::RefCell, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, anyhow};
use futures::{StreamExt as _, future::OptionFuture, stream};
use ipnet::IpNet;
use serde_json::{Value, json};

pub use self::flags::{Flags, Ranges};
use self::{
    flags::Allocator,
    ledger::Ledger,
    plan::{FAILED, NOT_AVAILABLE, Step},
    pool::Pool,
};
use super::{
    api::{Gce, Instance, Locator},
    gke::{
        Catalog,
        multi_network::{MultiNetwork, Offers},
    },
};
use crate::{
    cloud::{
        Controller, WRITES_AT_ONCE,
        node::{Edit, Instances as _, Network, Node, Nodes},
    },
    plan::Change,
    runtime::{
        backoff::Backoff,
        queue::{Batching, Key, Priority, Queue},
    },
};

const BATCHES: Batching = Batching { size: 200, wait: Duration::from_millis(100), workers: 2 };
const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
/// Between comparisons of a Node with its alias, under the two allocators that keep them in step.
const RECHECK: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Settings {
    allocator: Allocator,
    pools: Vec<Pool>,
    service_ranges: Vec<IpNet>,
    pub joins_networks: bool,
    pub keeps_topology: bool,
}

/// `catalog` turns multi-networking on.
pub async fn run(gce: &Gce, nodes: &Nodes, controller: &Controller, settings: &Settings, catalog: Option<&Catalog>) {
    let (ledger, networks) = (RefCell::new(Ledger::new(settings)), catalog.map(MultiNetwork::new));
    let ipam = Ipam { gce, nodes, controller, settings, ledger, networks };
    if let Some(report) = crate::plan::Report::current() {
        return Box::pin(ipam.once(report)).await;
    }
    let queue = Queue::new("cidrallocator").retrying(RETRY);
    tokio::select! {
        () = queue.run_batches(BATCHES, &controller.shutdown, |names| ipam.batch(names)) => {}
        () = ipam.feed(&queue) => {}
    }
}

struct Ipam<'a> {
    gce: &'a Gce,
    nodes: &'a Nodes,
    controller: &'a Controller,
    settings: &'a Settings,
    ledger: RefCell<Ledger<'a>>,
    networks: Option<MultiNetwork<'a>>,
}

/// A Node's next step, and its instance if that was read.
type Planned = Result<(Step, Option<Arc<Instance>>)>;

impl Ipam<'_> {
    async fn feed(&self, queue: &Queue) {
        let changes = self.nodes.changes();
        if let Some(networks) = &self.networks {
            networks.start().await;
        }
        let mut nodes = self.nodes.snapshot().await;
        loop {
            for node in nodes.iter().filter(|node| self.needs_a_look(node)) {
                // A new Network brings the whole fleet here, and must not hold up a Node that waits for its range.
                let priority = if node.pod_ranges.is_empty() { Priority::Urgent } else { Priority::Bulk };
                queue.add_as(priority, &*node.name);
            }
            let names = tokio::select! {
                names = changes.take() => names,
                Some(()) = OptionFuture::from(self.networks.as_ref().map(MultiNetwork::changed)) => {
                    nodes = self.nodes.snapshot().await;
                    continue;
                }
            };
            nodes = names.iter().filter_map(|name| self.nodes.get(name)).collect();
            if nodes.len() < names.len() {
                if let Some(networks) = &self.networks {
                    names.iter().filter(|name| self.nodes.get(name).is_none()).for_each(|name| networks.forget(name));
                }
                // A Node that has gone may have freed the range that another waits for.
                nodes.extend(self.nodes.snapshot().await.into_iter().filter(|node| node.pod_ranges.is_empty()));
            }
        }
    }

    fn needs_a_look(&self, node: &Node) -> bool {
        let (lacks_ranges, is_placed) = (node.pod_ranges.is_empty(), node.provider_id.is_some());
        let lacks_networks = || self.networks.as_ref().is_some_and(|networks| !networks.is_settled(node));
        self.gce.manages(node)
            && match self.settings.allocator {
                Allocator::Range => lacks_ranges,
                Allocator::Cloud => {
                    is_placed && (lacks_ranges || !self.routed().status_is_on(node) || lacks_networks())
                }
                Allocator::FromCluster | Allocator::FromCloud => is_placed,
            }
    }

    /// The network routes an alias by itself.
    fn routed(&self) -> Network {
        Network::routed(match self.settings.allocator {
            Allocator::Cloud => "NodeController create implicit route",
            _ => "NodeController created an implicit route",
        })
    }

    async fn batch(&self, names: Vec<Key>) -> Vec<Result<Option<Duration>>> {
        let nodes = names.iter().filter_map(|name| self.nodes.get(name)).filter(|node| self.needs_a_look(node));
        let nodes: Vec<_> = nodes.collect();
        let offers = &self.networks.as_ref().map(MultiNetwork::offers);
        let steps = self.plan(&nodes, offers.as_ref()).await;
        let asking = nodes.iter().zip(&steps).filter(|(_, step)| matches!(step, Ok((Step::Allocate, _))));
        let asking: Vec<_> = asking.map(|(node, _)| &**node).collect();
        if !asking.is_empty() {
            let all = self.nodes.whole().snapshot().await;
            self.ledger.borrow_mut().promise(&asking, &all);
        }

        let mut work = nodes.iter().zip(steps).peekable();
        let passes = names.iter().map(|name| {
            let work = work.next_if(|(node, _)| *node.name == **name);
            async move {
                let Some((node, step)) = work else { return Ok(None) };
                let (step, instance) = step.inspect_err(|error| self.unread(node, error))?;
                self.apply(node, step).await?;
                if let (Some(networks), Some(offers), Some(instance)) = (&self.networks, offers, instance) {
                    let attached = networks.attach(offers, (node, &instance), self.controller, self.nodes).await;
                    attached.inspect_err(|error| self.failed(node, error))?;
                }
                Ok(matches!(self.settings.allocator, Allocator::FromCluster | Allocator::FromCloud).then_some(RECHECK))
            }
        });
        // Adding an alias mostly waits for its operation.
        let at_once = if self.settings.allocator == Allocator::FromCluster { BATCHES.size } else { WRITES_AT_ONCE };
        stream::iter(passes).buffered(at_once).collect().await
    }

    async fn plan(&self, nodes: &[Arc<Node>], offers: Option<&Offers>) -> Vec<Planned> {
        if self.settings.allocator == Allocator::Range {
            return nodes.iter().map(|_| Ok((Step::Allocate, None))).collect();
        }
        // Never from memory: an instance that was made again has another alias, and a Node's range is for good.
        let instances = self.gce.instances_of(nodes, Duration::ZERO).await;
        let steps = nodes.iter().zip(instances).map(|(node, instance)| {
            let instance = instance?;
            let step = match (&instance, offers) {
                (Some(instance), Some(offers)) => plan::from_default_network(offers, node, instance),
                (Some(instance), None) => plan::step(self.settings, &node.pod_ranges, instance),
                (None, _) => Step::Stuck(NOT_AVAILABLE, "The cloud has no instance for this Node".into()),
            };
            Ok((step, instance))
        });
        steps.collect()
    }

    async fn apply(&self, node: &Node, step: Step) -> Result<()> {
        match step {
            Step::Allocate => {
                let promised = self.ledger.borrow().promised_to(node);
                let full = || self.report(node, NOT_AVAILABLE, "--cluster-cidr has no free range left");
                // The write brings the Node back here if it needs an alias too, even after a crash.
                return self.set_ranges(node, promised.ok_or_else(full)?).await;
            }
            Step::Adopt(ranges) => self.set_ranges(node, ranges).await?,
            Step::AddAlias(range) => self.add_alias(node, range).await.inspect_err(|error| self.failed(node, error))?,
            Step::Settled => {}
            Step::Stuck(reason, note) => return Err(self.report(node, reason, &note)),
        }
        // Another writer's reason is replaced only along with a new range.
        let is_said = if node.pod_ranges.is_empty() { Network::is_on } else { Network::status_is_on };
        let network = Some(self.routed()).filter(|network| !is_said(*network, node));
        Edit { network, ..Edit::default() }.apply(node, self.controller, self.nodes).await
    }

    async fn set_ranges(&self, node: &Node, pod_ranges: Vec<IpNet>) -> Result<()> {
        let edit = Edit { pod_ranges, ..Edit::default() };
        edit.apply(node, self.controller, self.nodes).await.inspect_err(|error| self.failed(node, error))
    }

    async fn add_alias(&self, node: &Node, range: IpNet) -> Result<()> {
        let Locator::At(link) = self.gce.locate(node)? else { return Err(anyhow!("the Node has no provider ID")) };
        if !self.controller.mode.admits(&Change::update("instance", link.name()).adding("alias", range)) {
            return Ok(());
        }
        let instance: Value = self.gce.compute.get(&link).await?.context("the instance is gone")?;
        let interface = &instance["networkInterfaces"][0];
        let name = interface["name"].as_str().context("the instance has no network interface")?;
        let mut alias = json!({ "ipCidrRange": range });
        if let Some(secondary) = &self.gce.config.secondary_range_name {
            alias["subnetworkRangeName"] = json!(secondary);
        }
        // The list is replaced whole.
        let aliases: Vec<_> = interface["aliasIpRanges"].as_array().into_iter().flatten().chain([&alias]).collect();
        let fields = json!({ "name": name, "fingerprint": interface["fingerprint"], "aliasIpRanges": aliases });
        self.gce.compute.update_interface(&link, name, &fields).await.with_context(|| format!("add the alias {range}"))
    }

    fn unread(&self, node: &Node, error: &anyhow::Error) {
        if node.pod_ranges.is_empty() {
            self.controller.warn(node.reference(), NOT_AVAILABLE, format!("Cannot read the instance: {error:#}"));
        }
    }

    fn failed(&self, node: &Node, error: &anyhow::Error) {
        self.controller.warn(node.reference(), FAILED, format!("Cannot assign a pod range: {error:#}"));
    }

    fn report(&self, node: &Node, reason: &'static str, note: &str) -> anyhow::Error {
        self.controller.warn(node.reference(), reason, note);
        anyhow!("{note}")
    }
}
