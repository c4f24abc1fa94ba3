//! Deletes a Node that is unwell and whose instance is certainly gone.

mod once;

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use futures::{StreamExt as _, stream};
use tracing::{Instrument as _, info_span, warn};

use super::{Edit, Instances, Node, Nodes, absences::mark};
use crate::{
    cloud::{Controller, WRITES_AT_ONCE, brakes::marked, ticker},
    plan::{Change, Report},
    runtime::conditions::Truth,
};

const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
/// Lets the Nodes that fail together be looked up together.
const GATHER: Duration = Duration::from_secs(1);

pub struct Settings {
    /// Between looks at the same Node. One that has just become unwell is looked up at once.
    pub period: Duration,
    /// The reason of the Event about a deleted Node.
    pub deleted: &'static str,
    pub lifts_shutdown_taint: bool,
}

pub async fn run(instances: &impl Instances, nodes: &Nodes, controller: &Controller, settings: Settings) {
    let lifecycle = Lifecycle { instances, nodes, controller, settings };
    if let Some(report) = Report::current() {
        return Box::pin(lifecycle.once(report)).await;
    }
    let watching = lifecycle.watch().instrument(info_span!("reconcile", controller = "node-lifecycle"));
    let absences = &controller.brakes.nodes;
    let recount = || lifecycle.managed().iter().for_each(|nodes| absences.recount(instances, nodes));
    tokio::select! {
        _ = controller.shutdown.unless_requested(watching) => {}
        never = absences.brake.attend(&controller.events, recount) => match never {},
    }
}

struct Lifecycle<'a, I> {
    instances: &'a I,
    nodes: &'a Nodes,
    controller: &'a Controller,
    settings: Settings,
}

impl<I: Instances> Lifecycle<'_, I> {
    async fn watch(&self) {
        let (changes, mut ticks) = (self.nodes.changes(), ticker(self.settings.period));
        let (mut looked_up, mut releases) = (HashSet::new(), self.controller.brakes.nodes.brake.releases());
        loop {
            tokio::select! {
                biased;
                _ = ticks.tick() => looked_up.clear(),
                _ = releases.changed() => looked_up.clear(),
                _ = changes.take() => tokio::time::sleep(GATHER).await,
            }
            let mut suspects = self.suspects().await;
            suspects.retain(|node| looked_up.insert(node.uid.clone()));
            if suspects.is_empty() {
                continue;
            }
            let answers = self.instances.look_up(&suspects).await;
            let is_reviewed = self.review(&suspects, &answers).await;
            let judge = async |(node, answer): (&Arc<Node>, Result<Option<I::Instance>>)| match answer {
                Ok(None) if is_reviewed || node.is_leaving() => report(node, self.delete(node).await),
                other => report(node, other.map(drop)),
            };
            stream::iter(suspects.iter().zip(answers)).for_each_concurrent(WRITES_AT_ONCE, judge).await;
        }
    }

    /// The Nodes that go if their instances are gone. Those that are well again lose the shutdown taint.
    async fn suspects(&self) -> Vec<Arc<Node>> {
        let mut suspects = self.nodes.snapshot().await;
        suspects.retain(|node| self.instances.manages(node));
        for node in suspects.iter().filter(|node| node.ready == Some(Truth::True) && node.has_taint(SHUTDOWN)) {
            let edit = Edit { lift_taint: self.settings.lifts_shutdown_taint.then_some(SHUTDOWN), ..Edit::default() };
            report(node, edit.apply(node, self.controller, self.nodes).await);
        }
        suspects.retain(|node| !node.is_deleting && self.instances.may_be_gone(node));
        suspects
    }

    fn managed(&self) -> Option<Vec<Arc<Node>>> {
        self.nodes.select(|node| self.instances.manages(node).then(|| node.clone()))
    }

    /// Shows the brake every Node without an instance, before the first is deleted. False if it cannot decide yet.
    async fn review(&self, asked: &[Arc<Node>], answers: &[Result<Option<I::Instance>>]) -> bool {
        let absences = &self.controller.brakes.nodes;
        absences.note(self.instances, asked, answers);
        if !answers.iter().any(|answer| matches!(answer, Ok(None))) {
            return true;
        }
        if absences.brake.can_trip(self.managed().map_or(0, |nodes| nodes.len())) {
            absences.surveyed().await;
        }
        absences.review(self.instances, &self.managed().unwrap_or_default())
    }

    /// Names the latest version, so that a Node that has recovered or been replaced meanwhile stays.
    async fn delete(&self, asked: &Node) -> Result<()> {
        let is_same = |node: &Arc<Node>| node.uid == asked.uid && node.provider_id == asked.provider_id;
        let node = self.nodes.get(&asked.name).filter(is_same);
        let Some(node) = node.filter(|node| self.instances.manages(node) && self.instances.may_be_gone(node)) else {
            return Ok(());
        };
        let brake = &self.controller.brakes.nodes.brake;
        let change = marked(Change::delete("Node", &*node.name), !node.is_leaving() && brake.holds(mark(&node)));
        if !(node.is_leaving() || brake.permits(mark(&node))) || !self.controller.mode.admits(&change) {
            return Ok(());
        }
        match self.controller.client.delete(&node.path(), &node.uid, &node.version.0).await {
            Ok(_) => {
                self.nodes.note_deleted(&node.name, &node);
                self.controller.inform(node.reference(), self.settings.deleted, "The Node's instance no longer exists");
            }
            Err(error) if error.is_not_found() => {}
            Err(error) => return Err(error).context("delete the Node"),
        }
        Ok(())
    }
}

fn report(node: &Node, outcome: Result<()>) {
    if let Err(error) = outcome {
        warn!(node = &*node.name, error = format!("{error:#}"), "leaving the Node until the next look");
    }
}
