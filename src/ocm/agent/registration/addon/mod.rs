//! `ManagedClusterAddOns`: gives each the credentials that it registers for, and reports whether it is alive.
//!
//! Watches add-ons and CSRs on the hub, and each Secret that it keeps. Writes those Secrets and the add-ons' status.

mod api;
mod credential;
mod health;
mod preview;
mod token;

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, ensure};
use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::api::ADDONS;
use self::{
    api::{AddOn, AddOnStatus, Site},
    credential::Credential,
};
use super::{
    Hub, Tasks,
    credential::{Endpoint, Signing},
    flags::Options,
};
use crate::{
    ocm::process::Process,
    runtime::{
        cache::Cache,
        client::{Client, Connection, DEFAULT_USER_AGENT},
        conditions::{Condition, Conditions as _},
        patch,
        queue::{Key, Queue},
    },
};

const WORKERS: usize = 4;

/// How add-ons prove who they are to the hub's API server.
#[derive(Clone, Copy, PartialEq)]
pub enum Driver {
    Csr,
    Token { seconds: u32 },
}

pub(super) struct Controller<'a> {
    cluster: &'a str,
    endpoint: &'a Endpoint,
    driver: Driver,
    signing: &'a Signing,
    hub: Client,
    spoke: Client,
    management: Client,
    addons: Arc<Cache<AddOn>>,
    queue: Arc<Queue>,
    states: Mutex<HashMap<Key, State>>,
}

#[derive(Default)]
struct State {
    credentials: Vec<Credential>,
    /// Conditions that the hub does not have yet.
    news: Vec<Condition>,
    /// What the add-on's lease said, where, and when.
    health: Option<(Condition, Site, Instant)>,
}

pub(super) async fn run(
    process: &Process,
    options: &Options,
    spoke: &Arc<Connection>,
    hub: &Hub,
    signing: &Signing,
    endpoint: &Endpoint,
) {
    let controller = Controller::new(process, options, spoke, hub, signing, endpoint);
    let (mut tasks, queue) = (Tasks::new(), controller.queue.clone());
    let watch = hub.watch_of(ADDONS.collection(&hub.cluster_name));
    tasks.spawn(controller.addons.clone().follow(watch, move |name| queue.add(name)));
    let wake_on_csr = async {
        let mut changes = signing.changes();
        while changes.changed().await.is_ok() {
            controller.addons.all().into_iter().flatten().for_each(|(name, _)| controller.queue.add(name));
        }
    };
    tokio::select! {
        () = controller.queue.run(WORKERS, &process.shutdown, |name| controller.pass(name)) => {}
        () = wake_on_csr => {}
    }
}

impl<'a> Controller<'a> {
    pub(super) fn new(
        process: &Process,
        options: &Options,
        spoke: &Arc<Connection>,
        hub: &'a Hub,
        signing: &'a Signing,
        endpoint: &'a Endpoint,
    ) -> Self {
        Self {
            cluster: &hub.cluster_name,
            endpoint,
            driver: options.addon_driver,
            signing,
            hub: hub.client(),
            spoke: spoke.client(DEFAULT_USER_AGENT, Some(process.rate)),
            management: process.management.client(DEFAULT_USER_AGENT, Some(process.rate)),
            addons: Arc::default(),
            queue: Arc::new(Queue::new("addon")),
            states: Mutex::default(),
        }
    }

    fn client_for(&self, site: &Site) -> &Client {
        if site.is_hosted { &self.management } else { &self.spoke }
    }

    async fn pass(&self, name: Key) -> Result<Option<Duration>> {
        let mut state = self.states.lock().remove(&name).unwrap_or_default();
        let outcome = match self.addons.get(&name) {
            Some(addon) => self.reconcile(&name, &addon, &mut state).await.map(Some),
            None => self.keep_only(&[], &mut state).await.map(|()| None),
        };
        if !matches!(outcome, Ok(None)) {
            self.states.lock().insert(name, state);
        }
        outcome
    }

    /// Each part goes on although another fails. The first failure is the one returned.
    async fn reconcile(&self, name: &Key, addon: &AddOn, state: &mut State) -> Result<Duration> {
        let mut status = addon.status.clone();
        let mut outcome = Ok(());
        // An add-on that is terminating may still need its credentials to clean up, but gets no new ones.
        if !addon.metadata.common.is_deleting() {
            status.declare(self.driver, self.cluster, name);
            if status != addon.status {
                // The hub grants rights by what is declared here, so it comes first.
                let stored = self.write(addon, &status).await?;
                ensure!(stored.status != addon.status, "the hub drops kubeClient.driver: upgrade its add-on API");
                return Ok(Duration::ZERO);
            }
            let wanted = credential::wanted(addon, self.driver, self.cluster);
            outcome = self.keep_only(&wanted, state).await;
            for spec in wanted {
                if outcome.is_ok() && state.credentials.iter().all(|held| held.spec != spec) {
                    state.credentials.push(Credential::start(spec, self, name));
                }
            }
        }

        let mut rest = health::PERIOD;
        for credential in &mut state.credentials {
            let kept = credential.keep_current(self, addon, &mut state.news).await;
            outcome = outcome.and(kept.map(|until_due| rest = rest.min(until_due)));
        }
        state.news.iter().for_each(|news| status.conditions.set_with_message(news.clone()));
        if !status.has_own_health_check() {
            let checked = self.check_health(addon, state).await;
            outcome = outcome.and(checked.map(|(available, until_due)| {
                status.conditions.set(available);
                rest = rest.min(until_due);
            }));
        }
        if status != addon.status {
            self.write(addon, &status).await?;
        }
        state.news.clear();
        outcome.map(|()| rest)
    }

    /// Deletes the Secrets of registrations that have changed or gone.
    async fn keep_only(&self, wanted: &[credential::Spec], state: &mut State) -> Result<()> {
        while let Some(index) = state.credentials.iter().position(|held| !wanted.contains(&held.spec)) {
            state.credentials[index].delete(self).await?;
            state.credentials.swap_remove(index);
        }
        Ok(())
    }

    async fn check_health(&self, addon: &AddOn, state: &mut State) -> Result<(Condition, Duration)> {
        let site = addon.site();
        if let Some((condition, _, at)) = state.health.as_ref().filter(|(_, checked, _)| *checked == site)
            && let Some(until_due) = health::PERIOD.checked_sub(at.elapsed())
        {
            return Ok((condition.clone(), until_due));
        }
        let condition = health::check(self.client_for(&site), &site, &addon.metadata.common.name).await?;
        state.health = Some((condition.clone(), site, Instant::now()));
        Ok((condition, health::PERIOD))
    }

    async fn write(&self, addon: &AddOn, status: &AddOnStatus) -> Result<Arc<AddOn>> {
        let meta = &addon.metadata.common;
        let path = ADDONS.object(self.cluster, &meta.name).join("status");
        let written = self.hub.merge(&path, &patch::status(meta, &addon.status, status)).await;
        Ok(self.addons.put(&written.context("write the add-on's status")?)?)
    }
}
