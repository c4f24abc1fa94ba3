//! What the agent does with its bootstrap credential: introduce the cluster, and get a credential of its own.

use std::{convert::Infallible, time::Duration};

use anyhow::{Context as _, Result};
use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use serde_json::{Value, json};
use tracing::{info, warn};

use super::{
    HUB_ACCEPTED, Hub, Tasks,
    credential::{CERTIFICATE, Enrolment, HubCredential, HubSecret, KEY, Progress, Signing},
    flags::{Driver, Options},
};
use crate::{
    ocm::{
        agent::Settings,
        api::cluster::{ClientConfig, MANAGED_CLUSTERS, ManagedCluster},
        process::Process,
    },
    runtime::{
        backoff::Backoff,
        client::{Connection, Error, Source},
        conditions::Conditions as _,
        patch,
        secret::{self, Data},
    },
};

const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));

pub async fn run(
    process: &Process,
    settings: &Settings,
    options: &Options,
    spoke: &Connection,
    credential: &HubCredential,
    secret: &HubSecret,
) -> Result<()> {
    let mut tasks = Tasks::new();
    let (hub, configs) = approach(options, spoke, credential, &mut tasks).await?;
    options.standing.remark("waiting to reach the hub with the bootstrap credential");
    introduce(&hub, options, &configs).await;

    let obtain = async {
        match options.driver {
            Driver::Csr => {
                let signing = Signing::watch(process, settings, options, &hub, &mut tasks).await;
                certificate(options, credential, &signing).await
            }
            Driver::AwsIrsa { .. } => {
                options.standing.remark("waiting for the hub to accept the cluster");
                hub.until(|cluster| cluster.status.conditions.find(HUB_ACCEPTED).is_some()).await;
                Data::new()
            }
        }
    };
    let issued = tokio::select! {
        issued = obtain => issued,
        never = keep_introduced(&hub, options, &configs) => match never {},
    };
    let mut backoff = RETRY;
    while let Err(error) = secret.store(credential, issued.clone()).await {
        warn!(error = format!("{error:#}"), "cannot store the hub credential; retrying");
        backoff.wait().await;
    }
    credential.check().context("the credential that the hub issued cannot be used")
}

/// Each write that [`run`] makes, once and without waiting for the hub in between. It is for a rehearsal.
pub async fn begin(
    process: &Process,
    settings: &Settings,
    options: &Options,
    spoke: &Connection,
    credential: &HubCredential,
    secret: &HubSecret,
) -> Result<()> {
    let (mut tasks, mut issued) = (Tasks::new(), Data::new());
    let (hub, configs) = approach(options, spoke, credential, &mut tasks).await?;
    ensure_cluster(&hub, options, &configs).await?;
    if matches!(options.driver, Driver::Csr) {
        let signing = Signing::watch(process, settings, options, &hub, &mut tasks).await;
        signing.listed().await?;
        Enrolment::new(credential.request()).advance(&signing).await?;
        issued = secret::data([CERTIFICATE, KEY].map(|key| (key, "to be issued")));
    }
    secret.store(credential, issued).await
}

/// The hub under the bootstrap credential, and the addresses to give it.
async fn approach(
    options: &Options,
    spoke: &Connection,
    credential: &HubCredential,
    tasks: &mut Tasks,
) -> Result<(Hub, Vec<ClientConfig>)> {
    let connection = Connection::open(Source::file(&credential.bootstrap)).await?;
    let hub = Hub::watch(&connection, &credential.identity.cluster, tasks);
    let ca_bundle = BASE64.encode(spoke.authorities().unwrap_or_default());
    let configs: Vec<_> = options
        .external_urls
        .iter()
        .map(|url| ClientConfig { url: url.clone(), ca_bundle: ca_bundle.clone() })
        .collect();
    Ok((hub, configs))
}

async fn certificate(options: &Options, credential: &HubCredential, signing: &Signing) -> Data {
    let mut enrolment = Enrolment::new(credential.request());
    let (mut changes, mut backoff) = (signing.changes(), RETRY);
    loop {
        changes.mark_unchanged();
        match enrolment.advance(signing).await {
            Ok(Progress::Issued(data)) => return data,
            Ok(Progress::Held(hold)) => {
                options.standing.remark(&hold.to_string());
                let _ = changes.changed().await;
            }
            Err(error) => {
                warn!(error = format!("{error:#}"), "cannot get a certificate; retrying");
                options.standing.remark(&format!("cannot get a certificate: {error:#}"));
                backoff.wait().await;
            }
        }
    }
}

/// An administrator may delete the ManagedCluster while the request is still open, or the credential may
/// gain its rights late.
async fn keep_introduced(hub: &Hub, options: &Options, configs: &[ClientConfig]) -> Infallible {
    loop {
        tokio::time::sleep(Duration::from_secs(10)).await;
        if hub.clusters.is_listed() && hub.cluster().is_none() {
            introduce(hub, options, configs).await;
        }
    }
}

async fn introduce(hub: &Hub, options: &Options, configs: &[ClientConfig]) {
    let mut backoff = RETRY;
    loop {
        match ensure_cluster(hub, options, configs).await {
            Ok(()) => return,
            // Some hubs create the ManagedCluster themselves, and give out a credential that cannot.
            Err(error) if error.is_forbidden() || error.is_unauthorized() => {
                return info!(%error, "leaving the ManagedCluster to the hub");
            }
            Err(error) => warn!(%error, "cannot create the ManagedCluster; retrying"),
        }
        backoff.wait().await;
    }
}

async fn ensure_cluster(hub: &Hub, options: &Options, configs: &[ClientConfig]) -> Result<(), Error> {
    let (client, path) = (hub.client(), MANAGED_CLUSTERS.object("", &hub.cluster_name));
    let Some(existing) = client.find(&path).await? else {
        let mut cluster = json!({
            "apiVersion": "cluster.open-cluster-management.io/v1",
            "kind": "ManagedCluster",
            "metadata": { "name": hub.cluster_name, "annotations": options.annotations },
            "spec": { "hubAcceptsClient": false },
        });
        if !configs.is_empty() {
            cluster["spec"]["managedClusterClientConfigs"] = json!(configs);
        }
        client.create(&MANAGED_CLUSTERS.collection(""), &cluster).await?;
        info!(cluster = hub.cluster_name, "created the ManagedCluster");
        return Ok(());
    };

    let known = existing.parse::<ManagedCluster>()?.spec.managed_cluster_client_configs;
    let missing: Vec<_> = configs.iter().filter(|config| known.iter().all(|other| other.url != config.url)).collect();
    if !missing.is_empty() {
        let mut cluster: Value = existing.parse()?;
        let all: Vec<_> = known.iter().chain(missing).collect();
        patch::apply(&mut cluster, &json!({ "spec": { "managedClusterClientConfigs": all } }));
        client.replace(&path, &cluster).await?;
    }
    Ok(())
}
