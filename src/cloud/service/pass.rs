//! What a provider is handed for one look at one Service.

use std::{
    cell::{Cell, LazyCell, RefCell},
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, Result};

use super::{Service, Services, Update, backends::Backends};
use crate::{
    cloud::{Controller, brakes::marked},
    plan::{Change, Field, Mode},
    runtime::brake::Mark,
};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Task {
    /// The Service is new to this process or was edited: bring everything in line.
    Sync,
    /// Only backends changed. This runs also while `Sync` fails, as on a bad annotation, so that a load balancer
    /// which exists keeps following the Nodes. It never makes one.
    Backends,
    /// Nobody asked: put back what is missing or altered, and warn where that would interrupt traffic.
    Sweep,
    TearDown,
}

pub struct Pass<'a, B> {
    pub task: Task,
    /// As the pass found it. Its own updates do not show here.
    pub service: Arc<Service>,
    pub controller: &'a Controller,
    services: &'a Services,
    backends: &'a Backends<'a, B>,
    first_backends: Rc<[B]>,
    /// With the pass's own updates, and nobody else's.
    updated: RefCell<Arc<Service>>,
    changes: RefCell<Vec<Change>>,
    again: Cell<Option<Duration>>,
    is_braked: Cell<bool>,
}

/// What a pass leaves to the loop.
pub struct Report {
    pub service: Arc<Service>,
    /// Those that passed through [`Pass::admits`].
    pub changes: Vec<Change>,
    pub outcome: Result<Option<Duration>>,
}

impl<'a, B: PartialEq> Pass<'a, B> {
    pub(super) fn new(
        task: Task,
        service: Arc<Service>,
        controller: &'a Controller,
        services: &'a Services,
        backends: &'a Backends<'a, B>,
    ) -> Self {
        let updated = RefCell::new(service.clone());
        Self {
            task,
            service,
            controller,
            services,
            backends,
            first_backends: backends.current(),
            updated,
            changes: RefCell::default(),
            again: Cell::default(),
            is_braked: Cell::default(),
        }
    }

    /// The newest set, in the order of the Nodes' names. It is the same `Rc` while the set is the same. Before a
    /// write to something that Services share, ask again under its lock: then no older set can follow a newer one.
    pub fn backends(&self) -> Rc<[B]> {
        self.backends.current()
    }

    /// Of the instances that are about to be removed, by name, id or address: those that the deletion brake holds, and
    /// those whose Nodes have come back during the pass.
    ///
    /// `staying` counts the instances that go on serving. The Nodes stand in for it where a load balancer has only a
    /// few of them. They are the worse measure: a restored etcd brings back Nodes that have no instance.
    pub fn held_backends(&self, removed: &[&str], staying: Option<usize>) -> BTreeSet<String> {
        let (brake, roll) = (&self.controller.brakes.backends, &self.backends.roll);
        let marks = removed.iter().map(|instance| (Mark::of(instance), *instance));
        let (known, absent): (Vec<_>, Vec<_>) =
            marks.collect::<BTreeMap<_, _>>().into_iter().partition(|(mark, _)| roll.knows(*mark));
        if !absent.is_empty() {
            brake.review(&absent, staying.unwrap_or_else(|| roll.present()));
        }
        let newer = LazyCell::new(|| self.backends.newer_than(&self.first_backends));
        let returned = known.iter().filter(|(mark, _)| newer.contains(mark));
        let held = absent.iter().filter(|(mark, _)| !brake.permits(*mark)).chain(returned);
        let held: BTreeSet<_> = held.map(|(_, instance)| (*instance).to_owned()).collect();
        self.is_braked.update(|was| was || !held.is_empty() || absent.iter().any(|(mark, _)| brake.holds(*mark)));
        held
    }

    /// Whether the deletion brake has a say in removing one of these.
    pub fn any_is_absent(&self, removed: &[&str]) -> bool {
        self.controller.brakes.backends.can_trip(usize::MAX)
            && removed.iter().any(|instance| !self.backends.roll.knows(Mark::of(instance)))
    }

    /// Whether backends were left that are not wanted. A release brings a [`Task::Backends`] pass, which must look.
    pub fn is_braked(&self) -> bool {
        self.is_braked.get()
    }

    /// Logs and notes a change in the cloud, and says whether to make it.
    #[must_use]
    pub fn admits(&self, change: Change) -> bool {
        let removes_backends = |field: &Field| matches!(&*field.name, "instances" | "backends") && field.new.is_none();
        // A plan shows what is wanted, whenever it happens.
        let would_wait = self.is_dry_run()
            && crate::plan::Report::current().is_none()
            && self.is_braked()
            && change.fields.iter().any(removes_backends);
        let change = marked(change, would_wait);
        let is_admitted = self.controller.mode.admits(&change);
        self.changes.borrow_mut().push(change);
        is_admitted
    }

    /// For an admitted change that is left to somebody else after all, so that it is not reported as made.
    pub fn retract(&self, change: &Change) {
        self.changes.borrow_mut().retain(|noted| noted != change);
    }

    pub fn is_dry_run(&self) -> bool {
        self.controller.mode == Mode::DryRun
    }

    /// Asks for a [`Task::Backends`] pass after `delay`, although this one succeeds.
    pub fn look_again(&self, delay: Duration) {
        self.again.set(Some(self.again.get().map_or(delay, |sooner| sooner.min(delay))));
    }

    pub fn inform(&self, reason: &'static str, note: impl Into<String>) {
        self.controller.inform(self.service.reference(), reason, note);
    }

    pub fn warn(&self, reason: &'static str, note: impl Into<String>) {
        self.controller.warn(self.service.reference(), reason, note);
    }

    /// Writes what differs. Metadata too goes through `services/status`, the only patch that GCE's stock role allows.
    pub async fn update(&self, update: Update) -> Result<()> {
        let key = self.service.key();
        let latest = self.services.get(&key).filter(|latest| latest.uid == self.service.uid);
        let is_tear_down = self.task == Task::TearDown;
        let Some(latest) = latest else {
            anyhow::ensure!(is_tear_down, "the Service is gone");
            return Ok(());
        };
        // The cache never shows a dry run's updates, and each would repeat those before it.
        let latest = if self.is_dry_run() { self.updated.borrow().clone() } else { latest };
        if let Some((patch, change)) = update.plan(&latest) {
            if self.controller.mode.admits(&change) {
                match self.controller.client.merge_by_key(&latest.path().join("status"), &patch).await {
                    Err(error) if error.is_not_found() && is_tear_down => {}
                    reply => drop(self.services.written(&key, &reply.context("write the Service")?)?),
                }
            }
            let mut updated = self.updated.borrow_mut();
            let Service { finalizers, annotations, ingress, .. } = Arc::make_mut(&mut updated);
            finalizers.retain(|held| !update.release.contains(&held.as_str()) && !update.hold.contains(&held.as_str()));
            finalizers.extend(update.hold.into_iter().map(String::from));
            if let Some(written) = update.ingress {
                *ingress = written;
            }
            for (key, value) in update.annotations {
                annotations.remove(key);
                annotations.extend(value.map(|value| (key.to_owned(), value)));
            }
        }
        Ok(())
    }

    pub(super) fn end(self, outcome: Result<()>) -> Report {
        Report {
            service: self.updated.into_inner(),
            changes: self.changes.into_inner(),
            outcome: outcome.map(|()| self.again.get()),
        }
    }
}
