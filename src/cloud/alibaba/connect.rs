//! Finds out where the cluster is, and logs in.

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use tracing::{info, warn};

use super::{
    account::Account,
    api::{self, Api, Hosts},
    config::Place,
    credentials::{Keyring, Source},
    flags::Settings,
    metadata::Metadata,
    variable,
};
use crate::runtime::backoff::Backoff;

/// About half a minute in all: a pod can start before its node's network is up.
const PAUSES: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(16));
const TRIES: usize = 8;

/// The account, and the task that keeps its credentials fresh.
pub async fn connect(settings: &Settings) -> Result<(Account, impl Future<Output = Infallible> + use<>)> {
    connect_within(settings, TRIES).await
}

/// [`connect`], with this many tries of each step.
pub async fn connect_within(
    settings: &Settings,
    tries: usize,
) -> Result<(Account, impl Future<Output = Infallible> + use<>)> {
    let config = &settings.config;
    let http = api::http_client(variable)?;
    let metadata = Metadata::new(http.clone(), variable("METADATA_ENDPOINT").as_deref(), settings.uses_metadata_tokens);
    let ask = async |path| patiently(tries, async || metadata.line(path).await).await;
    let region = match config.place.as_ref().and_then(|place| place.region.clone()) {
        Some(region) => region,
        None => ask("region-id").await?,
    };
    let (vpc, vswitches) = match &config.place {
        Some(Place { vpc, vswitches, .. }) => (vpc.clone(), vswitches.clone()),
        None => (ask("vpc-id").await?, vec![ask("vswitch-id").await?]),
    };
    info!(region, vpc, cluster = config.cluster_id, "found the cluster's place");

    let hosts = Hosts::new(&region, &settings.network, variable)?;
    let source = Source::choose(config, &settings.config_path, &region, metadata)?;
    let grant = patiently(tries, async || source.fetch().await).await?;
    let (keyring, refresh) = Keyring::new(source, grant);
    let api = api::Settings {
        hosts,
        region,
        cluster_id: config.cluster_id.clone(),
        throttled_tries: settings.throttled_tries,
        ascm_context: variable("X-ACSPROXY-ASCM-CONTEXT"),
    };
    let account = Account {
        api: Api::new(http, keyring, api),
        cluster_id: config.cluster_id.clone(),
        vpc,
        vswitches,
        resource_group: config.resource_group.clone(),
        defaults_to_eni: variable("SERVICE_FORCE_BACKEND_ENI").map_or(config.defaults_to_eni, |force| force == "true"),
        forbids_public_clb: config.forbids_public_clb,
        gates: config.gates,
        limits: settings.limits,
    };
    Ok((account, refresh))
}

async fn patiently<T>(tries: usize, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let mut pauses = PAUSES;
    for _ in 1..tries {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(error) => warn!(error = format!("{error:#}"), "cannot start yet; retrying"),
        }
        pauses.wait().await;
    }
    attempt().await
}
