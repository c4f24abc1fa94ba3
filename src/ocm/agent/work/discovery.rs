//! From a manifest's kind to its resource. Each API version is fetched when first needed, and again on a miss.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use crate::runtime::client::{Client, Error, Path};

/// However many manifests name a kind that is missing, the server is asked this seldom.
const REFRESH_AT_MOST_EVERY: Duration = Duration::from_millis(500);
/// An aggregated API that is down must not hold up a worker for long.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Deserialize)]
pub struct Served {
    #[serde(rename = "name")]
    pub plural: String,
    pub namespaced: bool,
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Listing {
    resources: Vec<Served>,
}

type Entry = tokio::sync::Mutex<Option<(Instant, Result<Listing, Error>)>>;

pub struct Discovery {
    client: Client,
    versions: Mutex<HashMap<(String, String), Arc<Entry>>>,
}

impl Discovery {
    pub fn new(client: Client) -> Self {
        Self { client, versions: Mutex::default() }
    }

    pub async fn resolve(&self, group: &str, version: &str, kind: &str) -> Result<Served> {
        let entry = self.versions.lock().entry((group.into(), version.into())).or_default().clone();
        let mut entry = entry.lock().await;
        let find = |listing: &Listing| listing.resources.iter().find(|served| served.kind == kind).cloned();
        let known = entry.take().filter(|(at, listing)| {
            at.elapsed() < REFRESH_AT_MOST_EVERY || listing.as_ref().is_ok_and(|listing| find(listing).is_some())
        });
        let (_, listing) = entry.insert(if let Some(known) = known {
            known
        } else {
            let listing = self.fetch(group, version).await;
            (Instant::now(), listing)
        });
        let listing = listing.as_ref().map_err(Error::clone).with_context(|| format!("look up kind {kind:?}"))?;
        find(listing).with_context(|| format!("the server doesn't have a resource type {kind:?} in this apiVersion"))
    }

    /// For a plan: takes the kind of a CRD that would be created as served.
    pub async fn expect(&self, definition: &Value) {
        let (spec, text) = (&definition["spec"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
        for version in spec["versions"].as_array().into_iter().flatten() {
            let entry = self.versions.lock().entry((text(&spec["group"]), text(&version["name"]))).or_default().clone();
            let mut entry = entry.lock().await;
            if let (_, Ok(listing)) = entry.get_or_insert_with(|| (Instant::now(), Ok(Listing::default()))) {
                let (plural, kind) = (text(&spec["names"]["plural"]), text(&spec["names"]["kind"]));
                listing.resources.push(Served { plural, namespaced: spec["scope"] == "Namespaced", kind });
            }
        }
    }

    /// For when the server no longer knows a resource: its CRD may come back with another name or scope.
    pub fn forget(&self, group: &str, version: &str) {
        self.versions.lock().remove(&(group.into(), version.into()));
    }

    async fn fetch(&self, group: &str, version: &str) -> Result<Listing, Error> {
        let late = |_| Error::Unanswered { host: format!("API {group}/{version}"), cause: "timed out".into() };
        let reply =
            tokio::time::timeout(PATIENCE, self.client.find(&Path::api(group, version))).await.map_err(late)??;
        let mut listing: Listing = reply.map(|reply| reply.parse()).transpose()?.unwrap_or_default();
        listing.resources.retain(|served| !served.plural.contains('/'));
        Ok(listing)
    }
}
