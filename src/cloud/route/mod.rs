//! Keeps a route to each Node's pod ranges, and says so in the Node's `NetworkUnavailable` condition.

mod marks;
mod once;
mod plan;
mod round;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::time::Instant;
use tracing::{Instrument as _, info_span, warn};

pub use self::plan::{Held, Need, Route};
use self::{marks::Marks, round::Rounds};
use super::{
    Controller,
    node::{Node, Nodes},
    ticker,
};
use crate::runtime::backoff::Backoff;

const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_mins(5));

pub trait Routes {
    /// Every route to an instance that could serve a Node or be ours. A missing page is an error.
    async fn list(&self) -> Result<Vec<Held>>;

    /// One for each Node, in their order. It is asked after every change to a Node, so it should rarely call the cloud.
    async fn needs(&self, nodes: &[Arc<Node>]) -> Result<Vec<Need>>;

    /// One outcome for each, in their order. "Already exists" is an error: that route may lead elsewhere.
    async fn create(&self, routes: &[(&Node, &Route)]) -> Vec<Result<()>>;

    /// One outcome for each, in their order. "Not found" is success.
    async fn delete(&self, routes: &[&Held]) -> Vec<Result<()>>;
}

pub struct Settings {
    /// Between listings that no change asked for.
    pub period: Duration,
    /// How long a change waits for others.
    pub gather: Duration,
    pub ownership: Ownership,
    pub reporting: Reporting,
    /// The reason of the Warning about a route that could not be made.
    pub create_failed: &'static str,
}

#[derive(Clone, Copy)]
pub enum Ownership {
    /// Routes carry the cluster's mark, so one that no Node needs is ours to delete.
    Marked,
    /// They carry none, and a user's route looks just like ours.
    Unmarked,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reporting {
    /// The condition always tells the last outcome, in our words.
    Outcome,
    /// A failure leaves the condition as it is, and so does another writer's reason.
    Success,
}

pub async fn run(routes: &impl Routes, nodes: &Nodes, controller: &Controller, settings: Settings) {
    let marks = Marks::new(nodes, controller, settings.reporting);
    if let Some(report) = crate::plan::Report::current() {
        let rounds = Rounds::new(routes, nodes, controller, &settings, &marks);
        report.read("routes", Box::pin(once::run(rounds, routes, &marks, report))).await;
        return;
    }
    let rounds = async {
        let mut rounds = Rounds::new(routes, nodes, controller, &settings, &marks);
        let (changes, mut ticks, mut backoff) = (nodes.changes(), ticker(settings.period), RETRY);
        let (mut retry, mut releases) = (None, controller.brakes.routes.releases());
        nodes.listed().await;
        loop {
            tokio::select! {
                biased;
                _ = ticks.tick() => rounds.forget_listing(),
                _ = releases.changed() => rounds.forget_listing(),
                () = tokio::time::sleep_until(retry.unwrap_or_else(Instant::now)), if retry.is_some() => {}
                _ = changes.take() => tokio::time::sleep(settings.gather).await,
            }
            changes.drain();
            match rounds.next().await {
                Ok(next) => {
                    retry = next;
                    backoff.reset();
                }
                Err(error) => {
                    warn!(error = format!("{error:#}"), "cannot check the routes; retrying");
                    tokio::time::sleep(backoff.fail().min(settings.period)).await;
                    retry = Some(Instant::now());
                }
            }
        }
    };
    let rounds = rounds.instrument(info_span!("reconcile", controller = "route"));
    // Each round tells the brake what has come back.
    let brake = controller.brakes.routes.attend(&controller.events, || {});
    tokio::select! {
        _ = async { tokio::join!(marks.run(), controller.shutdown.unless_requested(rounds)) } => {}
        never = brake => match never {},
    }
}
