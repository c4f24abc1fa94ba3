//! An add-on is alive while it renews the Lease that has its name.

use std::time::Duration;

use anyhow::{Context as _, Result};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    jiff::{SignedDuration, Timestamp},
};

use super::api::Site;
use crate::runtime::{
    client::{Client, Resource},
    conditions::{Condition, Truth},
    object::Object,
};

pub const PERIOD: Duration = Duration::from_secs(30);
const STALE_AFTER: SignedDuration = SignedDuration::from_mins(5);

pub async fn check(client: &Client, site: &Site, addon: &str) -> Result<Condition> {
    let lease = client.find(&Resource::of::<Lease>().object(&site.namespace, addon)).await.context("read the lease")?;
    let lease = lease.map(|reply| reply.parse::<Object<LeaseSpec>>()).transpose()?;
    let (status, reason, state) = match lease.map(|lease| lease.spec.renew_time) {
        None => (Truth::Unknown, "ManagedClusterAddOnLeaseNotFound", "does not exist"),
        Some(Some(renewed)) if Timestamp::now().duration_since(renewed.0) < STALE_AFTER => {
            (Truth::True, "ManagedClusterAddOnLeaseUpdated", "is being renewed")
        }
        Some(_) => (Truth::False, "ManagedClusterAddOnLeaseUpdateStopped", "has not been renewed for five minutes"),
    };
    let cluster = if site.is_hosted { "hosting" } else { "managed" };
    let message = format!("Lease {}/{addon} on the {cluster} cluster {state}", site.namespace);
    Ok(Condition::new("Available", status, reason, message))
}
