//! Renews the cluster's Lease on the hub, and notices when it is time to try another hub.

use std::{convert::Infallible, time::Duration};

use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use serde_json::{Value, json};
use tokio::{sync::Notify, time::timeout};
use tracing::warn;

use super::Hub;
use crate::runtime::{
    backoff::{Backoff, jitter},
    client::{Client, Error, Resource},
    patch,
};

const DEFAULT_PERIOD: Duration = Duration::from_mins(1);

/// Ends, with the reason, only if `give_up_after` says that there are other hubs to try.
pub async fn run(hub: &Hub, give_up_after: Option<Duration>) -> &'static str {
    let renewed = Notify::new();
    let Some(limit) = give_up_after else { match beat(hub, Duration::MAX, &renewed).await {} };
    tokio::select! {
        // Several beats fit into the limit, so that silence means failure.
        never = beat(hub, limit / 3, &renewed) => match never {},
        () = async { while timeout(limit, renewed.notified()).await.is_ok() {} } => "the hub has been out of reach too long",
        () = hub.until(|cluster| !cluster.spec.hub_accepts_client) => "the hub no longer accepts this cluster",
    }
}

async fn beat(hub: &Hub, longest_period: Duration, renewed: &Notify) -> Infallible {
    let period = || {
        let seconds = u64::try_from(hub.accepted_cluster()?.spec.lease_duration_seconds).ok().filter(|s| *s > 0);
        Some(seconds.map_or(DEFAULT_PERIOD, Duration::from_secs).min(longest_period))
    };
    let (client, mut changes) = (hub.client(), hub.cluster_changes.clone());
    let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(15));
    loop {
        let current = period();
        let pause = match current {
            None => DEFAULT_PERIOD,
            Some(period) => match renew(&client, &hub.cluster_name).await {
                Ok(()) => {
                    renewed.notify_one();
                    backoff.reset();
                    jitter(period, 0.25)
                }
                Err(error) => {
                    warn!(%error, "cannot renew the cluster's lease on the hub");
                    backoff.fail().min(period)
                }
            },
        };
        let _ = timeout(pause, changes.wait_for(|()| period() != current)).await;
    }
}

/// The hub allows `update` here, but not `patch`.
async fn renew(hub: &Client, cluster: &str) -> Result<(), Error> {
    let path = Resource::of::<Lease>().object(cluster, "managed-cluster-lease");
    let mut lease: Value = hub.get(&path).await?.parse()?;
    patch::apply(&mut lease, &json!({ "spec": { "renewTime": MicroTime(Timestamp::now()) } }));
    hub.replace(&path, &lease).await.map(drop)
}
