//! Joins the hub, and keeps the cluster's credential, heartbeat, status and add-ons current there.

mod addon;
mod credential;
mod flags;
mod heartbeat;
mod hub;
mod hubs;
mod join;
mod preview;
mod status;

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    sync::{oneshot, watch},
    task::JoinSet,
};
use tracing::{info, warn};

pub(super) use self::preview::plan;
pub use self::{
    addon::ADDONS,
    credential::Endpoint,
    flags::{Driver, Flags, Hubs, Options},
};
use self::{
    credential::{HubCredential, HubSecret, Signing},
    hub::Hub,
};
use super::{Joined, Settings, gates};
use crate::{
    ocm::process::Process,
    runtime::{
        backoff::Backoff,
        cache::Cache,
        client::{Connection, DEFAULT_USER_AGENT, Source},
        secret::{SECRETS, Secret},
        watch::Watch,
    },
};

const HUB_ACCEPTED: &str = "HubAcceptedManagedCluster";

type Tasks = JoinSet<Infallible>;

pub(super) async fn run(
    process: &Process,
    settings: &Settings,
    options: Options,
    spoke: &Arc<Connection>,
    announce: oneshot::Sender<Joined>,
) -> Result<()> {
    // Nothing here needs draining: each write is whole by itself.
    let registering = register(process, settings, &options, spoke, announce);
    let outcome = process.shutdown.unless_requested(async {
        tokio::select! {
            reason = registering => reason,
            reason = bootstrap_secret_changed(process, &options.bootstrap_secret) => Ok(reason),
        }
    });
    if let Some(reason) = outcome.await.transpose()? {
        info!(reason, "exiting, to start over");
        process.shutdown.request();
    }
    Ok(())
}

/// Ends only when the agent must start over, and says why.
async fn register(
    process: &Process,
    settings: &Settings,
    options: &Options,
    spoke: &Arc<Connection>,
    announce: oneshot::Sender<Joined>,
) -> Result<&'static str> {
    let mut tasks = Tasks::new();
    let (secret, credential, hub_timeout) = prepare(process, settings, options, &mut tasks).await?;
    let identity = &credential.identity;

    if let Err(reason) = credential.check() {
        info!(reason = format!("{reason:#}"), "asking to join the hub");
        tokio::select! {
            joined = join::run(process, settings, options, spoke, &credential, &secret) => joined?,
            () = secret.supplied(&credential) => {}
            () = credential.hub_changed() => return Ok("the bootstrap kubeconfig names another hub"),
        }
    }
    options.standing.joined(credential.clone());
    let connection = connect(settings, options, &secret, &credential).await;
    info!(server = credential.endpoint.server, "holding a valid hub credential");
    let _ = announce.send(Joined { identity: identity.clone(), hub: connection.clone() });

    let hub = Hub::watch(&connection, &identity.cluster, &mut tasks);
    let signing = Signing::watch(process, settings, options, &hub, &mut tasks).await;
    let (rotation, rotation_reports) = watch::channel(None);
    let addons = async {
        if settings.gates.is_on(gates::ADDON_MANAGEMENT) {
            addon::run(process, options, spoke, &hub, &signing, &credential.endpoint).await;
        }
        std::future::pending::<Infallible>().await
    };
    let hub_hash = credential.endpoint.hash();
    tokio::select! {
        reason = heartbeat::run(&hub, hub_timeout) => Ok(reason),
        never = secret.keep_current(&credential, &signing, &connection, &options.standing, &rotation) => match never {},
        never = status::run(process, settings, options, spoke, &hub, &hub_hash, rotation_reports) => match never {},
        never = addons => match never {},
    }
}

/// Finds out who the agent is, and which hub it belongs to. Where there are others, it also says when to give up on it.
async fn prepare(
    process: &Process,
    settings: &Settings,
    options: &Options,
    tasks: &mut Tasks,
) -> Result<(HubSecret, Arc<HubCredential>, Option<Duration>)> {
    let secret = HubSecret::open(process, &options.hub_secret, &settings.hub_folder, tasks).await?;
    let identity = secret.identity(settings)?;
    info!(cluster = identity.cluster, agent_id = identity.agent_id, "registering");
    let (bootstrap, hub_timeout) = match &options.hubs {
        Hubs::One(bootstrap) => (bootstrap.clone(), None),
        Hubs::Several { candidates, timeout } => {
            (hubs::choose(candidates, &settings.hub_kubeconfig, &identity.cluster).await?, Some(*timeout))
        }
    };
    let credential = Arc::new(HubCredential::new(settings, options, identity, bootstrap)?);
    Ok((secret, credential, hub_timeout))
}

/// The files have been checked, so what fails here is an exec plugin. A new IAM role can take minutes to work,
/// and one that the flags no longer name may never work again.
async fn connect(
    settings: &Settings,
    options: &Options,
    secret: &HubSecret,
    credential: &HubCredential,
) -> Arc<Connection> {
    let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
    loop {
        match Connection::open(Source::file(&settings.hub_kubeconfig)).await {
            Ok(connection) => return connection,
            Err(error) => warn!(error = format!("{error:#}"), "cannot use the hub kubeconfig; retrying"),
        }
        if let Err(error) = secret.put_right(credential).await {
            warn!(error = format!("{error:#}"), "cannot update the hub Secret");
        }
        options.standing.remark("cannot use the hub kubeconfig: see the log");
        backoff.wait().await;
    }
}

async fn bootstrap_secret_changed(process: &Process, name: &str) -> &'static str {
    let (cache, (changed, mut changes)) = (Arc::new(Cache::<Secret>::default()), watch::channel(()));
    let client = process.management.client(DEFAULT_USER_AGENT, Some(process.rate));
    let watch = Watch::new(&client, SECRETS.named(&process.home, name));
    let compare = async {
        // Its first appearance is no change.
        let mut first = None;
        let _ = changes
            .wait_for(|()| match (&first, cache.get(name)) {
                (None, now) => {
                    first = now;
                    false
                }
                (Some(first), now) => now.is_none_or(|now| now.data != first.data),
            })
            .await;
    };
    tokio::select! {
        () = compare => "the bootstrap Secret changed",
        never = cache.clone().follow(watch, move |_| changed.send_replace(())) => match never {},
    }
}
