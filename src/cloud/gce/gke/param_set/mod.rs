//! The controller `gkenetworkparamset`. It checks each set against the cloud, and tells the Networks that name it.

mod check;
mod plan;
#[cfg(test)]
mod tests;

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    time::Duration,
};

use anyhow::{Context as _, Result};
use ipnet::IpNet;
use serde::de::{DeserializeOwned, IgnoredAny};

use self::{
    check::Found,
    plan::{DEFAULT, READY, Scene},
};
use super::{
    Catalog, fleet, meters,
    objects::{NETWORKS, Network, ParamSet, Params, SETS},
    write::{self, Write},
};
use crate::{
    cloud::{
        Controller,
        gce::api::{ErrorKind, Gce, Link},
        node::Nodes,
    },
    plan::{Cause, Report},
    runtime::{
        backoff::Backoff,
        client,
        conditions::{Conditions as _, Truth},
        metrics::Counted,
        queue::{Key, Queue},
    },
};

/// A set whose subnetwork is slow to read holds up no other.
const WORKERS: usize = 4;
const RETRY: Backoff = Backoff::new(Duration::from_millis(250), RECHECK);
/// Nothing announces a change to a subnetwork. This is the Go program's pace.
const RECHECK: Duration = Duration::from_secs(30);

pub struct ParamSets<'a> {
    gce: &'a Gce,
    nodes: &'a Nodes,
    catalog: &'a Catalog,
    controller: &'a Controller,
    /// The IPv4 part of `--cluster-cidr`.
    cluster_cidr: IpNet,
    inherited: OnceCell<HashMap<String, i64>>,
    counted: RefCell<HashMap<Key, Counted>>,
}

impl<'a> ParamSets<'a> {
    pub fn new(
        gce: &'a Gce,
        nodes: &'a Nodes,
        catalog: &'a Catalog,
        controller: &'a Controller,
        cluster_cidr: IpNet,
    ) -> Self {
        Self { gce, nodes, catalog, controller, cluster_cidr, inherited: OnceCell::new(), counted: RefCell::default() }
    }

    pub async fn run(&self) {
        let listed = async { tokio::join!(self.nodes.listed(), self.catalog.listed()) };
        if self.controller.shutdown.unless_requested(listed).await.is_none() {
            return;
        }
        let queue = Queue::new("gkenetworkparamset").retrying(RETRY);
        let pool_ranges = |nodes: &[_]| fleet::label_values(nodes, fleet::POD_RANGE);
        tokio::select! {
            () = queue.run(WORKERS, &self.controller.shutdown, |name| self.pass(name)) => {}
            never = self.feed(&queue) => match never {},
            never = fleet::follow(self.nodes, pool_ranges, || queue.add(DEFAULT)) => match never {},
        }
    }

    /// For a plan. Later passes, and the allocator, see the objects as earlier ones would have left them.
    pub async fn once(&self, report: &Report) {
        for name in self.names().await {
            let work = async {
                let existed = self.catalog.sets.get(&name).is_some();
                self.reconcile(&name).await?;
                if existed && self.catalog.sets.get(&name).is_none() {
                    self.reconcile(&name).await?;
                }
                Ok(())
            };
            report.plan(Cause::new(SETS.name, &*name), work).await;
        }
    }

    /// Of every set that exists, or that a Network names.
    async fn names(&self) -> BTreeSet<Key> {
        let (sets, networks) = (self.catalog.sets.snapshot().await, self.catalog.networks.snapshot().await);
        let named = networks.iter().filter_map(|network| network.set_name());
        sets.iter().map(|set| set.name()).chain(named).map(Key::from).collect()
    }

    async fn feed(&self, queue: &Queue) -> Infallible {
        let Catalog { sets, networks } = self.catalog;
        let (changed_sets, changed_networks) = (sets.changes(), networks.changes());
        self.names().await.into_iter().for_each(|name| queue.add(name));
        loop {
            tokio::select! {
                names = changed_sets.take() => {
                    // One of them may have taken or freed a device's subnetwork.
                    let devices = sets.select(|set| set.spec.is_device().then(|| Key::from(set.name())));
                    names.into_iter().chain(devices.into_iter().flatten()).for_each(|name| queue.add(name));
                }
                names = changed_networks.take() => {
                    let named = names.iter().filter_map(|name| networks.get(name)?.set_name().map(Key::from));
                    let is_held = |set: &ParamSet| set.metadata.is_deleting() || names.contains(&*set.status.network_name);
                    let held = sets.select(|set| is_held(set).then(|| set.name().into()));
                    named.chain(held.into_iter().flatten()).for_each(|name: Key| queue.add(name));
                }
            }
        }
    }

    async fn pass(&self, name: Key) -> Result<Option<Duration>> {
        let outcome = self.reconcile(&name).await;
        let mut counted = self.counted.borrow_mut();
        counted.remove(&name);
        if let Some(set) = self.catalog.sets.get(&name) {
            if let Err(error) = &outcome
                && error.downcast_ref().is_some_and(|error: &client::Error| !error.is_conflict())
            {
                self.controller.warn(set.reference(&SETS), "SyncFailed", format!("{error:#}"));
            }
            let is_ready = set.status.conditions.is(READY, Truth::True).to_string();
            counted.insert(name, Counted::new(&meters::SETS, &[&is_ready, &set.spec.device_mode]));
        }
        outcome
    }

    /// Says when to look again.
    async fn reconcile(&self, name: &str) -> Result<Option<Duration>> {
        let (sets, mut networks) = (self.catalog.sets.snapshot().await, self.catalog.networks.snapshot().await);
        let inherited = self.inherited.get_or_init(|| {
            let all = sets.iter().map(|set| &set.metadata).chain(networks.iter().map(|network| &network.metadata));
            all.map(|meta| (meta.uid.clone(), meta.generation)).collect()
        });
        networks.retain(|network| network.set_name() == Some(name));
        let scene = Scene { cluster_vpc: self.gce.project.network.name(), sets: &sets, networks: &networks, inherited };

        let Some(set) = sets.iter().find(|set| set.name() == name) else {
            return self.apply(scene.missing(name)).await.map(|()| None);
        };
        if set.metadata.is_deleting() {
            let user = self.user_of(set).await?;
            return self.apply(plan::release(set, user.as_ref(), &networks)).await.map(|()| None);
        }
        let needs_cloud = !set.spec.is_attachment() && check::fields(&set.spec).is_ok();
        if !needs_cloud && !plan::describes_the_cluster(set) {
            return self.apply(scene.users(set, None)).await.map(|()| None);
        }
        match self.plan_with_cloud(&scene, set).await {
            Ok(writes) => self.apply(writes).await.map(|()| Some(RECHECK)),
            Err(error) => {
                self.controller.warn(set.reference(&SETS), "ValidationFailed", format!("Cannot check it: {error:#}"));
                self.apply(plan::hold(set)).await?;
                Err(error)
            }
        }
    }

    async fn plan_with_cloud(&self, scene: &Scene<'_>, set: &ParamSet) -> Result<Vec<Write>> {
        if !plan::describes_the_cluster(set) {
            return Ok(scene.users(set, Some(&self.look_up(&set.spec).await?)));
        }
        let subnet = self.gce.subnetwork().await?.link();
        let subnet = subnet.context("the cluster's subnetwork is unknown: set subnetwork-name in gce.conf")?;
        let place = Params { vpc: scene.cluster_vpc.into(), vpc_subnet: subnet.name().into(), ..Params::default() };
        let found = self.look_up(&place).await?;
        let pools = fleet::label_values(&self.nodes.snapshot().await, fleet::POD_RANGE);
        Ok(scene.clusters(set, plan::default_params(place, &found, self.cluster_cidr, &pools)?, &found))
    }

    async fn look_up(&self, params: &Params) -> Result<Found> {
        let project = &self.gce.project;
        let Some(subnet) = self.find(&project.subnetworks().named(&params.vpc_subnet)).await? else {
            return Ok(Found::NoSubnet);
        };
        // An account in a Shared VPC often may read its subnetworks and not their network.
        let vpc = project.global("networks").named(&params.vpc);
        let has_vpc = project.is_shared_vpc() || self.find::<IgnoredAny>(&vpc).await?.is_some();
        Ok(if has_vpc { Found::Both(subnet) } else { Found::NoVpc })
    }

    /// Text that cannot be a name is the name of nothing.
    async fn find<T: DeserializeOwned>(&self, link: &Link) -> Result<Option<T>> {
        match self.gce.compute.get(link).await {
            Err(error) if error.is(ErrorKind::Invalid) => Ok(None),
            other => other.with_context(|| format!("read {link}")),
        }
    }

    /// From the server: a cache that lags must not let go of a set that is in use.
    async fn user_of(&self, set: &ParamSet) -> Result<Option<Network>> {
        if Report::current().is_some() {
            // A plan has only just listed them, and needs no right but to list.
            return Ok(self.catalog.networks.get(&set.status.network_name).as_deref().cloned());
        }
        match self.controller.client.find(&NETWORKS.resource.object("", &set.status.network_name)).await {
            Err(client::Error::BadName(_)) => Ok(None),
            found => Ok(found.context("read the set's Network")?.map(|reply| reply.parse()).transpose()?),
        }
    }

    async fn apply(&self, writes: impl IntoIterator<Item = Write>) -> Result<()> {
        let writes: Vec<_> = writes.into_iter().collect();
        if Report::current().is_some() {
            writes.iter().for_each(|write| self.suppose(write));
        }
        write::apply(&writes, self.controller, |write, reply| {
            if write.kind == SETS {
                self.catalog.sets.written(&write.name, reply)?;
            } else {
                self.catalog.networks.written(&write.name, reply)?;
            }
            Ok(())
        })
        .await
    }

    fn suppose(&self, Write { kind, name, patch, .. }: &Write) {
        let stays = |set: &ParamSet| !set.metadata.is_deleting() || !set.metadata.finalizers.is_empty();
        if *kind == SETS {
            self.catalog.sets.suppose(name, |set| Some(set.patched(patch)).filter(stays));
        } else {
            self.catalog.networks.suppose(name, |network| Some(network.patched(patch)));
        }
    }
}
