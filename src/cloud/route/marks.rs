//! Writes `NetworkUnavailable` apart from the rounds, so that the API server's rate limit delays no route.

use std::{cell::RefCell, collections::HashMap};

use super::Reporting;
use crate::{
    cloud::{
        Controller, WRITES_AT_ONCE,
        node::{Edit, Network, Node, Nodes},
    },
    runtime::queue::{Key, Queue},
};

pub const ROUTED: Network = Network::routed("RouteController created a route");
pub const UNROUTED: Network = Network::unrouted("RouteController failed to create a route");

pub struct Marks<'a> {
    nodes: &'a Nodes,
    controller: &'a Controller,
    reporting: Reporting,
    queue: Queue,
    /// By name: the UID of the Node that is meant, and what it should say.
    owed: RefCell<HashMap<Key, (Box<str>, Network)>>,
}

impl<'a> Marks<'a> {
    pub fn new(nodes: &'a Nodes, controller: &'a Controller, reporting: Reporting) -> Self {
        Self {
            nodes,
            controller,
            reporting,
            queue: Queue::new("Routes").retrying(super::RETRY),
            owed: RefCell::default(),
        }
    }

    pub fn set(&self, node: &Node, network: Network) {
        let mut owed = self.owed.borrow_mut();
        if self.shows(node, network) {
            owed.remove(&*node.name);
            return;
        }
        let mark = (node.uid.clone(), network);
        // The same mark again must not cut short the back-off of a write that failed.
        if owed.insert((*node.name).into(), mark.clone()) != Some(mark) {
            self.queue.add(&*node.name);
        }
    }

    fn shows(&self, node: &Node, network: Network) -> bool {
        match self.reporting {
            Reporting::Outcome => network.is_on(node),
            Reporting::Success => network.status_is_on(node),
        }
    }

    pub async fn run(&self) {
        let pass = |name: Key| async move { self.write(&name).await.map(|()| None) };
        self.queue.run(WRITES_AT_ONCE, &self.controller.shutdown, pass).await;
    }

    /// Writes what the Node is owed, if anything.
    pub async fn write(&self, name: &str) -> anyhow::Result<()> {
        let Some(mark) = self.owed.borrow().get(name).cloned() else { return Ok(()) };
        if let Some(node) = self.nodes.get(name).filter(|node| node.uid == mark.0 && !self.shows(node, mark.1)) {
            Edit { network: Some(mark.1), ..Edit::default() }.apply(&node, self.controller, self.nodes).await?;
        }
        let mut owed = self.owed.borrow_mut();
        if owed.get(name) == Some(&mark) {
            owed.remove(name);
        }
        Ok(())
    }
}
