//! Tells an instance whose Node is in the cluster, or was seen to be deleted, from one whose Node is merely absent.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    sync::Arc,
    time::Duration,
};

use super::{Address, Node, Nodes};
use crate::{
    cloud::Changes,
    runtime::{brake::Mark, cache::Deletions},
};

/// Time for a deleted Node's routes and backends to follow it, past passing failures.
const DELETIONS: Deletions<Node> =
    Deletions { kept_for: Duration::from_hours(1), is_asked: Node::is_leaving, traces: |node| traces(node).collect() };

pub struct Roll<'a> {
    nodes: &'a Nodes,
    unseen: Arc<Changes>,
    /// Drawn up only when asked for.
    known: RefCell<Option<HashSet<Mark>>>,
    present: Cell<usize>,
}

impl<'a> Roll<'a> {
    pub fn new(nodes: &'a Nodes) -> Self {
        nodes.remember_deletions(DELETIONS);
        Self { nodes, unseen: nodes.changes(), known: RefCell::default(), present: Cell::default() }
    }

    /// `instance` is the mark of its name, its id or its address.
    pub fn knows(&self, instance: Mark) -> bool {
        self.read(|known| known.contains(&instance))
    }

    pub fn present(&self) -> usize {
        self.read(|_| self.present.get())
    }

    /// For a loop to call when Nodes have changed, so that nothing piles up while nobody asks.
    pub fn tidy(&self) {
        if !self.unseen.drain().is_empty() {
            self.known.take();
        }
    }

    fn read<T>(&self, read: impl FnOnce(&HashSet<Mark>) -> T) -> T {
        self.tidy();
        read(self.known.borrow_mut().get_or_insert_with(|| {
            let nodes = self.nodes.select(|node| Some(node.clone())).unwrap_or_default();
            self.present.set(nodes.len());
            nodes.iter().flat_map(|node| traces(node)).chain(self.nodes.deleted_traces()).collect()
        }))
    }
}

/// Every word by which a cloud may know the Node's instance.
pub fn traces(node: &Node) -> impl Iterator<Item = Mark> {
    let in_provider_id = node.provider_id.iter().flat_map(|id| id.rsplit(['/', '.']).take(2));
    let addresses = node.addresses_of(Address::INTERNAL).map(|held| &*held.address);
    node.name.split('.').take(1).chain(in_provider_id).chain(addresses).map(Mark::of)
}
