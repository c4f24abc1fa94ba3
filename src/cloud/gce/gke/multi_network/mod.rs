//! `--enable-multi-networking`: the cloud allocator's part that tells each Node which Networks it is in.

mod plan;

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use anyhow::{Context as _, Result};
use serde_json::{Map, Value, json};

use self::plan::Offer;
use super::{
    Catalog, meters,
    objects::{Network, NetworkType},
};
use crate::{
    cloud::{
        Changes, Controller,
        gce::api::{Instance, Interface},
        node::{Attachments, Node, Nodes},
    },
    plan::Change,
    runtime::{
        conditions::{Conditions as _, Truth},
        metrics::Counted,
    },
};

pub struct MultiNetwork<'a> {
    catalog: &'a Catalog,
    changes: [Arc<Changes>; 2],
    offers: RefCell<Offers>,
    /// By the Node's name.
    settled: RefCell<HashMap<Box<str>, Settled>>,
}

/// The Networks that Nodes may join, at one moment.
#[derive(Clone, Default, Hash, PartialEq)]
pub struct Offers(Arc<[Offer]>);

/// Spares the cloud a read for each change to a Node that has nothing to do with its Networks.
struct Settled {
    digest: u64,
    _networks: Box<[Counted]>,
}

impl<'a> MultiNetwork<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        let changes = [catalog.networks.changes(), catalog.sets.changes()];
        Self { catalog, changes, offers: RefCell::default(), settled: RefCell::default() }
    }

    /// Nothing else may be asked before this: a Network that is not listed yet would be taken off its Nodes.
    pub async fn start(&self) {
        self.catalog.listed().await;
        self.refresh();
    }

    /// Whether the offers have changed.
    fn refresh(&self) -> bool {
        let is_open = |it: &Network| it.status.conditions.is("Ready", Truth::True) || plan::is_default(it.name());
        let offer = |network: &Network| {
            let set = self.catalog.sets.get(network.parameters_name());
            Offer {
                network: network.name().into(),
                is_device: network.spec.kind == NetworkType::Device,
                blocks: set.iter().flat_map(|set| &set.status.pod_cidrs.blocks).flat_map(|it| it.parse()).collect(),
                params: set.map(|set| set.spec.clone()),
            }
        };
        let offers = self.catalog.networks.select(|network| is_open(network).then(|| offer(network)));
        let offers = Offers(offers.unwrap_or_default().into());
        self.offers.replace(offers.clone()) != offers
    }

    /// Returns once every Node needs another look.
    pub async fn changed(&self) {
        let [networks, sets] = &self.changes;
        loop {
            tokio::select! { _ = networks.take() => {}, _ = sets.take() => {} }
            if self.refresh() {
                return;
            }
        }
    }

    pub fn offers(&self) -> Offers {
        self.offers.borrow().clone()
    }

    pub fn is_settled(&self, node: &Node) -> bool {
        let digest = self.offers().digest(node, node.attachments());
        self.settled.borrow().get(&node.name).is_some_and(|settled| settled.digest == digest)
    }

    pub fn forget(&self, node: &str) {
        self.settled.borrow_mut().remove(node);
    }

    /// `offers` must have been taken before `instance` was read, or a new Network could miss its new interface.
    pub async fn attach(
        &self,
        offers: &Offers,
        (node, instance): (&Node, &Instance),
        controller: &Controller,
        nodes: &Nodes,
    ) -> Result<()> {
        let held = node.attachments();
        let wanted = plan::attachments(&offers.0, held, instance).unwrap_or_else(|error| {
            controller.warn(
                node.reference(),
                "AnnotationsNotAvailable",
                format!("Cannot list its Networks: {error:#}"),
            );
            held.clone()
        });
        let (patch, change) = edit(node, &wanted);
        if wanted != *held && controller.mode.admits(&change) {
            let reply = controller.client.merge(&node.path().join("status"), &patch).await;
            nodes.written(&node.name, &reply.context("write the Node's Networks")?)?;
        }
        if nodes.get(&node.name).is_some() {
            let networks = plan::north(&wanted).iter().map(|it| Counted::new(&meters::NODES, &[&it.network])).collect();
            let settled = Settled { digest: offers.digest(node, &wanted), _networks: networks };
            self.settled.borrow_mut().insert(node.name.clone(), settled);
        }
        Ok(())
    }
}

impl Offers {
    /// The interface and the alias that the Node's own pod range comes from. An error says what is missing.
    pub fn default_alias<'a>(&self, node: &Node, instance: &'a Instance) -> Result<(&'a Interface, String)> {
        plan::default_alias(&self.0, node, instance)
    }

    fn digest(&self, node: &Node, attachments: &Attachments) -> u64 {
        crate::runtime::digest::fingerprint((self, &node.uid, attachments))
    }
}

/// One patch of the status carries the annotations too, so the scheduler never sees them apart from the capacity.
fn edit(node: &Node, wanted: &Attachments) -> (Value, Change) {
    let (held, mut change) = (node.attachments(), Change::update("Node", &*node.name));
    let mut note = |fields: &mut Map<String, Value>, key: &str, old: Option<&str>, new: Option<&str>| {
        if old != new && fields.insert(key.into(), json!(new)).is_none() {
            change = change.clone().field(key, old.map(Into::into), new.map(Into::into));
        }
    };
    let (mut annotations, mut capacity) = (Map::new(), Map::new());
    note(&mut annotations, Attachments::INTERFACES, held.interfaces.as_deref(), wanted.interfaces.as_deref());
    note(&mut annotations, Attachments::NETWORKS, held.networks.as_deref(), wanted.networks.as_deref());
    for (resource, _) in held.capacity.iter().chain(&wanted.capacity) {
        note(&mut capacity, resource, held.capacity_of(resource), wanted.capacity_of(resource));
    }
    (json!({ "metadata": { "uid": node.uid, "annotations": annotations }, "status": { "capacity": capacity } }), change)
}
