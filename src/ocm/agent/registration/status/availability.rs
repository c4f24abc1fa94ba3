//! Whether the managed cluster's API server is healthy, and its version.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use serde_json::Value;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};

use crate::runtime::client::{Client, Path};

/// Long enough for an API server to restart without the hub moving work elsewhere.
const DOWN_AFTER: Duration = Duration::from_secs(20);
const RETRY_EVERY: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq)]
pub enum Availability {
    /// Not probed yet, or failing for only a short while.
    Undecided,
    Up {
        version: Option<String>,
    },
    Down(String),
}

pub async fn probe(
    spoke: Client,
    period: Duration,
    early: Arc<Notify>,
    report: watch::Sender<Availability>,
) -> Infallible {
    let mut failing_since = None;
    loop {
        let started = Instant::now();
        let found = match timeout(PATIENCE, check(&spoke)).await.context("no answer in time").flatten() {
            Ok(version) => {
                failing_since = None;
                Availability::Up { version }
            }
            Err(_) if failing_since.get_or_insert(started).elapsed() < DOWN_AFTER => Availability::Undecided,
            Err(error) => Availability::Down(format!("{error:#}")),
        };
        report.send_if_modified(|known| std::mem::replace(known, found) != *known);
        let pause = if failing_since.is_some() { RETRY_EVERY.min(period) } else { period };
        let _ = timeout(pause, early.notified()).await;
    }
}

async fn check(spoke: &Client) -> Result<Option<String>> {
    match spoke.get(&Path::root("livez")).await {
        Err(error) if error.is_forbidden() || error.is_not_found() => spoke.get(&Path::root("healthz")).await,
        other => other,
    }?;
    let version = spoke.get(&Path::root("version")).await.and_then(|reply| reply.parse::<Value>());
    Ok(version.ok().and_then(|version| version["gitVersion"].as_str().map(str::to_owned)))
}
