//! One listing of each kind, for all the Services that are looked at after a start or in a sweep.
//!
//! What it shows can only prove that a load balancer is in order. Any change is planned again from fresh reads.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeSet, HashMap},
};

use anyhow::Result;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::{sync::Mutex, time::Instant};
use tracing::warn;

use super::{
    Provider,
    claim::Scheme,
    fleet::Fleet,
    names::{self, Names, Owner},
    observe::Observed,
    resources::{Address, BackendService, Check, Firewall, Members, Pool, Rule},
};
use crate::{
    cloud::gce::api::{Collection, Link},
    runtime::digest::fingerprint,
};

/// Keeps a page of pools to a few megabytes.
const INSTANCES_PER_PAGE: usize = 50_000;

pub struct Survey {
    began: Cell<Instant>,
    /// By the load balancer's name. `None` until the first pass asks.
    entries: Mutex<Option<HashMap<String, Entry>>>,
}

#[derive(Default)]
struct Entry {
    observed: Observed,
    pool: Option<Pool<Digest>>,
}

/// Stands in for a pool's instances, which are the same thousands of links in every pool.
#[derive(Default, Deserialize)]
#[serde(from = "BTreeSet<Link>")]
struct Digest(u64);

impl From<BTreeSet<Link>> for Digest {
    fn from(instances: BTreeSet<Link>) -> Self {
        Self(fingerprint(instances))
    }
}

impl Survey {
    pub fn new() -> Self {
        Self { began: Cell::new(Instant::now()), entries: Mutex::default() }
    }

    pub async fn renew(&self) {
        *self.entries.lock().await = None;
        self.began.set(Instant::now());
    }

    /// Whatever was read after this is as fresh as the listings.
    pub fn began(&self) -> Instant {
        self.began.get()
    }

    /// Serves each load balancer once. `None` if it was not listed, or if its pool does not hold just the fleet.
    pub async fn take(&self, provider: &Provider<'_>, names: &Names<'_>, fleet: &Fleet) -> Option<Observed> {
        let mut entries = self.entries.lock().await;
        if entries.is_none() {
            // The Go program needs none of these listings, so an account may lack the right to them.
            let listed = Box::pin(list(provider, names.cluster_id, fleet.members.len())).await;
            let listed =
                listed.inspect_err(|error| warn!(%error, "cannot list load balancers: reading them one by one"));
            *entries = Some(listed.unwrap_or_default());
        }
        let Entry { observed, pool } = entries.as_mut()?.remove(&names.balancer)?;
        let Some(Pool { name, description, session_affinity, health_checks, instances }) = pool else {
            return Some(observed);
        };
        let members = Members::clone(&fleet.members);
        let pool = Pool { name, description, session_affinity, health_checks, instances: members };
        (instances.0 == fleet.digest).then_some(Observed { pool: Some(pool), ..observed })
    }
}

async fn list(provider: &Provider<'_>, cluster_id: &str, fleet_size: usize) -> Result<HashMap<String, Entry>> {
    let project = &provider.gce.project;
    let services = provider.services.snapshot().await;
    let marked = services.iter().filter(|service| Scheme::of(service).marks(service));
    let named = marked.map(|service| Names::new(project, cluster_id, Scheme::of(service), service));
    let entries = named.map(|names| (names.balancer.clone(), (names, Entry::default()))).collect();
    let sorter = Sorter { provider, entries: RefCell::new(entries) };

    let (external, internal) = (Some(Scheme::External), Some(Scheme::Internal));
    let pools = Listing { page: pools_per_page(fleet_size), ..Listing::of(external) };
    tokio::try_join!(
        sorter.sort(
            project.regional("forwardingRules"),
            Listing::of(None),
            |rule: &Rule| &rule.name,
            |entry, rule| {
                entry.observed.rule = Some(rule);
            }
        ),
        sorter.sort(
            project.regional("addresses"),
            Listing::of(None),
            |held: &Address| &held.name,
            |entry, held| {
                entry.observed.held = Some(held);
            }
        ),
        sorter.sort(
            project.regional("targetPools"),
            pools,
            |pool: &Pool<Digest>| &pool.name,
            |entry, pool| {
                entry.pool = Some(pool);
            }
        ),
        sorter.sort(
            project.regional("backendServices"),
            Listing::of(internal),
            |service: &BackendService| &service.name,
            |entry, service| entry.observed.backend_service = Some(service),
        ),
        sorter.checks("httpHealthChecks", Scheme::External),
        sorter.checks("healthChecks", Scheme::Internal),
        sorter.firewalls(),
    )?;
    Ok(sorter.entries.into_inner().into_iter().map(|(name, (_, entry))| (name, entry)).collect())
}

pub fn pools_per_page(nodes: usize) -> usize {
    (INSTANCES_PER_PAGE / nodes.max(1)).clamp(1, 500)
}

#[derive(Clone, Copy)]
struct Listing {
    /// The only scheme that has this kind, if there is one.
    scheme: Option<Scheme>,
    page: usize,
}

impl Listing {
    fn of(scheme: Option<Scheme>) -> Self {
        Self { scheme, page: 500 }
    }
}

/// Hands each listed resource to its load balancer, and drops the rest of the project's.
struct Sorter<'a> {
    provider: &'a Provider<'a>,
    entries: RefCell<HashMap<String, (Names<'a>, Entry)>>,
}

impl Sorter<'_> {
    /// For the kinds that bear the load balancer's own name.
    async fn sort<T: DeserializeOwned>(
        &self,
        collection: Collection,
        Listing { scheme, page }: Listing,
        name: impl Fn(&T) -> &String,
        keep: impl Fn(&mut Entry, T),
    ) -> Result<()> {
        let uses = |names: &Names<'_>| scheme.is_none_or(|scheme| scheme == names.scheme);
        if !self.entries.borrow().values().any(|(names, _)| uses(names)) {
            return Ok(());
        }
        let each = |resource: T| {
            if let Some((_, entry)) =
                self.entries.borrow_mut().get_mut(name(&resource)).filter(|(names, _)| uses(names))
            {
                keep(entry, resource);
            }
        };
        Ok(self.provider.gce.compute.scan_in_pages_of(page, &collection, each).await?)
    }

    async fn checks(&self, kind: &'static str, scheme: Scheme) -> Result<()> {
        let keep = |entry: &mut Entry, check| entry.observed.check = Some(check);
        self.sort(self.provider.gce.project.global(kind), Listing::of(Some(scheme)), |check: &Check| &check.name, keep)
            .await
    }

    async fn firewalls(&self) -> Result<()> {
        let each = |firewall: Firewall| {
            let mut entries = self.entries.borrow_mut();
            let Some((names, Entry { observed, .. })) =
                names::balancer_in(&firewall.name).and_then(|name| entries.get_mut(name))
            else {
                return;
            };
            let slots = [
                (names.traffic_firewall(), &mut observed.traffic_firewall),
                (names.probe_firewall(Owner::Service), &mut observed.probe_firewall),
                (names.deny_firewall(), &mut observed.deny_firewall),
                (names.legacy_firewall(), &mut observed.legacy_firewall),
            ];
            if let Some((_, slot)) = slots.into_iter().find(|(link, _)| link.name() == firewall.name) {
                *slot = Some(firewall);
            }
        };
        let gce = self.provider.gce;
        Ok(gce.compute.scan(&gce.project.shared("firewalls"), None, each).await?)
    }
}
