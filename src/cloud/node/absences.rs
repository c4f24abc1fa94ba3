//! Which Nodes have no instance, for the deletion brake.
//!
//! Only an unwell Node is deleted, but with a wrong project the healthy ones have no instance either. The refresh
//! learns that at no extra cost, so they count too, and the first Node to fail is held with them.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Instances, Node};
use crate::runtime::brake::{Brake, Mark};

/// The longest that a delete waits for the first refresh.
const SURVEY_PATIENCE: Duration = Duration::from_mins(1);

pub struct Absences {
    pub brake: Brake,
    /// With whether the Node was unwell each time.
    missing: Mutex<HashMap<Mark, bool>>,
    /// Their last look-up failed, which is no reason to end a hold.
    unanswered: Mutex<HashSet<Mark>>,
    is_surveying: watch::Sender<bool>,
}

pub fn mark(node: &Node) -> Mark {
    Mark::of(&node.uid)
}

impl Absences {
    pub fn new(brake: Brake) -> Self {
        Self { brake, missing: Mutex::default(), unanswered: Mutex::default(), is_surveying: watch::Sender::default() }
    }

    /// Whether the first refresh of all Nodes is still to end.
    pub(super) fn set_surveying(&self, is_surveying: bool) {
        self.is_surveying.send_if_modified(|was| std::mem::replace(was, is_surveying) != is_surveying);
    }

    pub(super) async fn surveyed(&self) {
        let mut surveying = self.is_surveying.subscribe();
        let _ = tokio::time::timeout(SURVEY_PATIENCE, surveying.wait_for(|is_surveying| !is_surveying)).await;
    }

    pub(super) fn note<I: Instances>(
        &self,
        instances: &I,
        nodes: &[Arc<Node>],
        answers: &[Result<Option<I::Instance>>],
    ) {
        let (mut missing, mut found) = (self.missing.lock(), HashSet::new());
        let mut unanswered = self.unanswered.lock();
        for (node, answer) in nodes.iter().zip(answers) {
            unanswered.remove(&mark(node));
            let is_unwell = instances.may_be_gone(node);
            match answer {
                // A healthy Node that never had an instance, or has none yet, says nothing about the project.
                Ok(None) if is_unwell || (node.provider_id.is_some() && !node.is_uninitialized()) => {
                    *missing.entry(mark(node)).or_insert(true) &= is_unwell;
                }
                Ok(Some(_)) => drop(found.insert(mark(node))),
                Ok(None) => {}
                Err(_) => drop(unanswered.insert(mark(node))),
            }
        }
        missing.retain(|mark, _| !found.contains(mark));
        self.brake.retain(|mark| !found.contains(&mark));
    }

    /// Forgets Nodes that have left or recovered. `nodes` are all that are managed.
    pub(super) fn recount(&self, instances: &impl Instances, nodes: &[Arc<Node>]) {
        let unwell: HashMap<_, _> = nodes.iter().map(|node| (mark(node), instances.may_be_gone(node))).collect();
        let (mut missing, is_surveying) = (self.missing.lock(), *self.is_surveying.borrow());
        missing.retain(|mark, was_unwell| unwell.get(mark).is_some_and(|is_unwell| *is_unwell || !*was_unwell));
        let mut unanswered = self.unanswered.lock();
        unanswered.retain(|mark| unwell.contains_key(mark));
        self.brake.retain(|mark| {
            let may_be_missing = is_surveying || missing.contains_key(&mark) || unanswered.contains(&mark);
            unwell.get(&mark).is_some_and(|is_unwell| *is_unwell || may_be_missing)
        });
    }

    pub(super) fn review(&self, instances: &impl Instances, nodes: &[Arc<Node>]) -> bool {
        self.recount(instances, nodes);
        let missing = self.missing.lock();
        let unasked = nodes.iter().filter(|node| !node.is_leaving()).map(|node| (mark(node), &*node.name));
        let absent: Vec<_> = unasked.filter(|(mark, _)| missing.contains_key(mark)).collect();
        self.brake.review(&absent, nodes.len() - absent.len())
    }
}
