//! The webhooks' certificate: the folder's if it has one, and otherwise one of our own, kept in a Secret.
//!
//! Every replica looks after the Secret. Each write carries the version that it was based on, so one of them wins.

pub(super) mod issue;
pub(super) mod registration;

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context as _, Result};
use k8s_openapi::ByteString;
use rustls::sign::CertifiedKey;
use serde_json::{Value, json};
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing::{debug, info, warn};

pub use self::registration::CONFIGURATIONS;
use self::registration::{KINDS, Registration};
use crate::{
    disk_config::cluster::{Cluster, list_at},
    runtime::{
        backoff::Backoff,
        cache::Cache,
        client,
        files::POLL_PERIOD,
        patch,
        secret::{Data, SECRETS, Secret},
        tls::{self, CertificateFiles},
        watch::Watch,
    },
};

pub const SECRET: &str = "discoblocks-webhook-authority";
/// Another writer of the `caBundle` must not draw us into a fight at full speed.
const LEAST_PAUSE: Duration = Duration::from_secs(1);

pub struct Sources {
    files: CertificateFiles,
    mounted: Option<CertifiedKey>,
    lifetime: Duration,
}

impl Sources {
    /// Fails if the folder has a pair that cannot be used.
    pub fn open(files: CertificateFiles, lifetime: Duration) -> Result<Self> {
        Ok(Self { mounted: files.exist().then(|| files.load()).transpose()?, files, lifetime })
    }

    /// What [`Self::follow`] writes at its start.
    pub async fn keep_once(&self, cluster: &Cluster) -> Result<()> {
        if self.mounted.is_some() {
            return Ok(());
        }
        let registrations = KINDS.map(|_| Arc::new(Cache::default()));
        for (cache, kind) in registrations.iter().zip(KINDS) {
            cache.fill(&Watch::new(&cluster.client, kind.collection(""))).await?;
        }
        reconcile(cluster, &registrations, self.lifetime).await.map(drop)
    }

    /// Hands over each pair that is to be served. A pair that appears in the folder takes over for good.
    pub async fn follow(self, cluster: Arc<Cluster>, serve: impl Fn(CertifiedKey) + Sync) -> Infallible {
        let Self { files, mounted, lifetime } = self;
        let appeared = async || {
            loop {
                sleep(POLL_PERIOD).await;
                if let Ok(pair) = files.load() {
                    return pair;
                }
            }
        };
        let pair = if let Some(pair) = mounted {
            pair
        } else {
            tokio::select! {
                pair = appeared() => pair,
                never = keep_own(&cluster, lifetime, &serve) => match never {},
            }
        };
        serve(pair);
        files.follow(serve).await
    }
}

async fn keep_own(cluster: &Cluster, lifetime: Duration, serve: &(impl Fn(CertifiedKey) + Sync)) -> Infallible {
    let (mut watches, changed) = (JoinSet::new(), Arc::new(Notify::new()));
    let wake = || {
        let changed = changed.clone();
        move |_: &str| changed.notify_one()
    };
    let registrations = KINDS.map(|kind| {
        let cache = Arc::new(Cache::default());
        watches.spawn(cache.clone().follow(Watch::new(&cluster.client, kind.collection("")), wake()));
        cache
    });
    let secret = Watch::new(&cluster.client, SECRETS.named(&cluster.home, SECRET));
    watches.spawn(Arc::new(Cache::<Secret>::default()).follow(secret, wake()));

    let mut backoff = Backoff::new(LEAST_PAUSE, Duration::from_secs(30));
    loop {
        match reconcile(cluster, &registrations, lifetime).await {
            Ok(pair) => {
                serve(pair);
                backoff.reset();
                sleep(LEAST_PAUSE).await;
                let _ = timeout((lifetime / 12).min(Duration::from_hours(1)), changed.notified()).await;
            }
            Err(error) => {
                if error.downcast_ref().is_some_and(client::Error::is_conflict) {
                    debug!("another replica wrote the certificate first");
                } else {
                    warn!(
                        error = format!("{error:#}"),
                        "--webhook-cert-dir holds no certificate, and issuing one failed"
                    );
                }
                backoff.wait().await;
            }
        }
    }
}

/// The API server is told whom to trust before the pair is served.
async fn reconcile(
    cluster: &Cluster,
    caches: &[Arc<Cache<Registration>>; 2],
    lifetime: Duration,
) -> Result<CertifiedKey> {
    let mut all = [Vec::new(), Vec::new()];
    for (cache, listed) in caches.iter().zip(&mut all) {
        cache.first_answer().await?;
        *listed = cache.select(|found| Some(found.clone())).context("webhook configurations are not listed")?;
    }
    let ours = registration::ours(&all);
    let usual = format!("discoblocks-webhook-service.{}.svc", cluster.home);
    let hosts = ours.iter().filter_map(|(_, _, hook)| hook.host()).chain([usual]).collect();
    let data = current_data(cluster, &hosts, lifetime).await?;

    let bundle = issue::get(&data, issue::AUTHORITIES);
    for (kind, Registration { metadata, .. }, hook) in ours.into_iter().filter(|(_, _, hook)| !hook.trusts(bundle)) {
        let edit = |object: &mut Value| {
            let hooks = list_at(&mut object["webhooks"]).iter_mut().filter(|written| written["name"] == hook.name);
            hooks.for_each(|written| written["clientConfig"]["caBundle"] = json!(ByteString(bundle.to_vec())));
        };
        let path = KINDS[kind].object("", &metadata.name);
        caches[kind].put(&cluster.update(&path, &metadata.resource_version, edit).await?)?;
        info!(configuration = metadata.name, "set the caBundle");
    }
    tls::key_pair(issue::get(&data, issue::CERTIFICATE), issue::get(&data, issue::KEY))
}

/// The Secret is read afresh, so that no replica puts back a bundle that another has just replaced.
async fn current_data(cluster: &Cluster, hosts: &issue::Hosts, lifetime: Duration) -> Result<Data> {
    let Cluster { client, home, .. } = cluster;
    let path = SECRETS.object(home, SECRET);
    let found = client.find(&path).await?;
    let held = found.as_ref().map(client::Reply::parse::<Secret>).transpose()?.unwrap_or_default().data;
    let (old, hosts) = (held.clone(), hosts.clone());
    // Making an RSA key takes long enough to delay a review.
    let data = tokio::task::spawn_blocking(move || issue::renewed(old, &hosts, lifetime, SystemTime::now())).await??;
    if data != held {
        if let Some(found) = found {
            let mut secret = found.parse()?;
            patch::apply(&mut secret, &json!({ "data": data }));
            client.replace(&path, &secret).await?;
        } else {
            client.create(&SECRETS.collection(home), &json!({ "metadata": { "name": SECRET }, "data": data })).await?;
        }
        info!(secret = SECRET, "issued a certificate for the webhooks");
    }
    Ok(data)
}
