//! The Nodes as a provider's backends: worked out once for all Services, and only when somebody asks.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    rc::Rc,
    sync::Arc,
};

use crate::{
    cloud::{
        Changes,
        node::{Node, Nodes, Roll, traces},
    },
    runtime::brake::Mark,
};

type Select<'a, B> = Box<dyn Fn(&Node) -> Option<B> + 'a>;

/// Compares sets, not events, so that changes which the watch merged or reordered cannot be missed.
pub struct Backends<'a, B> {
    nodes: &'a Nodes,
    select: Select<'a, B>,
    unseen: Arc<Changes>,
    latest: RefCell<Option<Rc<[B]>>>,
    generation: Cell<u64>,
    pub roll: Roll<'a>,
}

impl<'a, B: PartialEq> Backends<'a, B> {
    pub fn new(nodes: &'a Nodes, select: impl Fn(&Node) -> Option<B> + 'a) -> Self {
        Self {
            nodes,
            select: Box::new(select),
            unseen: nodes.changes(),
            latest: RefCell::default(),
            generation: Cell::new(0),
            roll: Roll::new(nodes),
        }
    }

    /// The same `Rc` for as long as the set is the same. The Nodes must have been listed.
    pub fn current(&self) -> Rc<[B]> {
        let mut latest = self.latest.borrow_mut();
        let is_untouched = self.unseen.drain().is_empty();
        if let Some(latest) = latest.as_ref().filter(|_| is_untouched) {
            return latest.clone();
        }
        let fresh: Rc<[B]> = self.selected().map(|(_, backend)| backend).collect();
        if let Some(same) = latest.as_ref().filter(|latest| **latest == fresh) {
            return same.clone();
        }
        self.generation.set(self.generation.get() + 1);
        latest.insert(fresh).clone()
    }

    /// The instances of the Nodes that have become backends, or changed, since `earlier` was current.
    pub fn newer_than(&self, earlier: &Rc<[B]>) -> HashSet<Mark> {
        if Rc::ptr_eq(earlier, &self.current()) {
            return HashSet::new();
        }
        // Both are in the order of the Nodes' names.
        let mut rest = &earlier[..];
        let newer = self.selected().filter(|(_, backend)| {
            let place = rest.iter().position(|known| known == backend);
            place.inspect(|place| rest = &rest[place + 1..]).is_none()
        });
        newer.flat_map(|(node, _)| traces(&node).collect::<Vec<_>>()).collect()
    }

    fn selected(&self) -> impl Iterator<Item = (Arc<Node>, B)> {
        let nodes = self.nodes.all().expect("the service loop starts after the Nodes are listed");
        nodes.into_iter().filter_map(|(_, node)| (self.select)(&node).map(|backend| (node, backend)))
    }

    /// Rises whenever the set differs from the one before.
    pub fn generation(&self) -> u64 {
        self.current();
        self.roll.tidy();
        self.generation.get()
    }
}
