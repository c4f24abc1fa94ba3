//! Initialises tainted Nodes as they appear, and refreshes all the others once a period.

mod once;

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, anyhow};
use futures::{StreamExt as _, stream};

use super::{Edit, Instances, Node, Nodes, Profile};
use crate::{
    cloud::{Controller, WRITES_AT_ONCE, ticker},
    plan::Report,
    runtime::{
        backoff::Backoff,
        client,
        queue::{Batching, Key, Priority, Queue},
    },
};

const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_mins(1));
const CONFLICT_RETRIES: usize = 3;

pub struct Settings {
    pub batching: Batching,
    pub refresh_period: Duration,
    /// The reasons of the Events about a Node that was initialised, and one that could not be.
    pub initialized: Option<&'static str>,
    pub failed: &'static str,
}

pub async fn run(instances: &impl Instances, nodes: &Nodes, controller: &Controller, settings: Settings) {
    let sync =
        Sync { instances, nodes, controller, settings, owed_a_refresh: RefCell::default(), looking: Cell::default() };
    if let Some(report) = Report::current() {
        return Box::pin(sync.once(report)).await;
    }
    controller.brakes.nodes.set_surveying(true);
    let queue = Queue::new("Nodes").retrying(RETRY);
    tokio::select! {
        () = queue.run_batches(sync.settings.batching, &controller.shutdown, |names| sync.batch(names)) => {}
        () = sync.feed(&queue) => {}
    }
}

struct Sync<'a, I> {
    instances: &'a I,
    nodes: &'a Nodes,
    controller: &'a Controller,
    settings: Settings,
    owed_a_refresh: RefCell<HashSet<Key>>,
    /// Batches that wait for the cloud's answer.
    looking: Cell<usize>,
}

impl<I: Instances> Sync<'_, I> {
    async fn feed(&self, queue: &Queue) {
        let changes = self.nodes.changes();
        let mut ticks = ticker(self.settings.refresh_period);
        self.nodes.listed().await;
        loop {
            let (names, is_refresh) = tokio::select! {
                biased;
                _ = ticks.tick() => (self.nodes.snapshot().await.iter().map(|node| Key::from(&*node.name)).collect(), true),
                names = changes.take() => (names, false),
            };
            for name in names {
                let Some(node) = self.managed(&name) else { continue };
                if node.is_uninitialized() || self.derived(&node) != Edit::default() {
                    queue.add(name.clone());
                }
                if is_refresh {
                    self.owed_a_refresh.borrow_mut().insert(name.clone());
                    queue.add_as(Priority::Idle, name);
                }
            }
            self.end_survey_if_done();
        }
    }

    fn end_survey_if_done(&self) {
        if self.looking.get() == 0 && self.owed_a_refresh.borrow().is_empty() {
            self.controller.brakes.nodes.set_surveying(false);
        }
    }

    fn managed(&self, name: &str) -> Option<Arc<Node>> {
        self.nodes.get(name).filter(|node| self.instances.manages(node))
    }

    fn derived(&self, node: &Node) -> Edit {
        let profile = Profile { labels: self.instances.derived_labels(node), ..Profile::default() };
        if node.is_uninitialized() { Edit::default() } else { Edit::toward(node, profile) }
    }

    async fn batch(&self, names: Vec<Key>) -> Vec<Result<Option<Duration>>> {
        let needs_the_cloud = |name: &Key| {
            let is_owed = self.owed_a_refresh.borrow_mut().remove(name);
            self.managed(name).filter(|node| is_owed || node.is_uninitialized())
        };
        let asked: Vec<_> = names.iter().filter_map(needs_the_cloud).collect();
        self.looking.update(|batches| batches + 1);
        let answers = if asked.is_empty() { Vec::new() } else { self.instances.look_up(&asked).await };
        self.looking.update(|batches| batches - 1);
        self.controller.brakes.nodes.note(self.instances, &asked, &answers);
        self.end_survey_if_done();
        let mut answers = asked
            .into_iter()
            .zip(answers)
            .map(|(node, found)| Answer { node, found, prepared: Ok(()) })
            .collect::<Vec<_>>();
        self.prepare(&mut answers).await;

        let mut answers = answers.into_iter().peekable();
        let passes = names.iter().map(|name| {
            let answer = answers.next_if(|answer| *answer.node.name == **name);
            async move {
                if let Some(node) = self.managed(name) {
                    self.derived(&node).apply(&node, self.controller, self.nodes).await?;
                }
                match answer {
                    Some(answer) => self.settle(answer).await.map(|()| None),
                    None => Ok(None),
                }
            }
        });
        stream::iter(passes).buffered(WRITES_AT_ONCE).collect().await
    }

    async fn prepare(&self, answers: &mut [Answer<I::Instance>]) {
        let new = answers.iter_mut().filter(|answer| answer.node.is_uninitialized());
        let new = new.filter_map(|Answer { found, prepared, .. }| Some((found.as_ref().ok()?.as_ref()?, prepared)));
        let (instances, slots): (Vec<_>, Vec<_>) = new.unzip();
        if !instances.is_empty() {
            let outcomes = self.instances.prepare(&instances, self.controller.mode).await;
            slots.into_iter().zip(outcomes).for_each(|(slot, outcome)| *slot = outcome);
        }
    }

    async fn settle(&self, Answer { node, found, prepared }: Answer<I::Instance>) -> Result<()> {
        let outcome = match found {
            Ok(Some(instance)) => self.write(&node, &instance, prepared.is_ok()).await.and(prepared),
            // A new instance can take a moment to show.
            Ok(None) if node.is_uninitialized() => Err(anyhow!("the cloud has no instance for this Node")),
            Ok(None) => Ok(()),
            Err(error) => Err(error),
        };
        if let Err(error) = &outcome
            && node.is_uninitialized()
        {
            self.controller.warn(
                node.reference(),
                self.settings.failed,
                format!("Cannot initialise the Node: {error:#}"),
            );
        }
        outcome
    }

    /// Plans against the latest version of the Node, as long as it is the one whose instance was looked up.
    async fn write(&self, asked: &Node, instance: &I::Instance, is_prepared: bool) -> Result<()> {
        let is_same = |node: &Arc<Node>| node.uid == asked.uid && node.provider_id == asked.provider_id;
        let mut retries = 0..CONFLICT_RETRIES;
        while let Some(node) = self.managed(&asked.name).filter(is_same) {
            let mut edit = Edit::toward(&node, self.instances.profile(&node, instance)?);
            edit.lift_taint = edit.lift_taint.filter(|_| is_prepared && asked.is_uninitialized());
            match edit.apply(&node, self.controller, self.nodes).await {
                Err(error) if lost_a_race(&error) && retries.next().is_some() => {
                    let Some(latest) = self.controller.client.find(&node.path()).await? else { break };
                    self.nodes.written(&node.name, &latest)?;
                }
                Err(error) => return Err(error),
                Ok(()) => {
                    if edit.lift_taint.is_some() {
                        self.controller.brakes.nodes.brake.note_replacement();
                    }
                    if let Some(reason) = edit.lift_taint.and(self.settings.initialized) {
                        self.controller.inform(node.reference(), reason, "The Node is initialised");
                    }
                    break;
                }
            }
        }
        Ok(())
    }
}

struct Answer<Instance> {
    node: Arc<Node>,
    found: Result<Option<Instance>>,
    prepared: Result<()>,
}

/// A failed `test` step in a JSON patch is a 422.
fn lost_a_race(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref().and_then(client::Error::code);
    code.is_some_and(|code| matches!(code.as_u16(), 404 | 409 | 422))
}
