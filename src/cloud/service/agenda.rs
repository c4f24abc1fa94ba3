//! Works out what each Service is owed, by comparing it and the backends with what its last pass saw.

use std::{cell::RefCell, collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::time::timeout;
use tracing::warn;

use super::{
    Balancers, Claim, Pass, Report, Service, Services, Settings, Task,
    backends::Backends,
    sweep::{self, Pacing},
};
use crate::{
    cloud::{Controller, node::Nodes, ticker},
    runtime::{
        backoff::Backoff,
        queue::{Key, Priority, Queue},
    },
};

/// The Go programs start at 5 s. A first failure is most often a passing one.
const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_mins(5));

pub struct Agenda<'a, P: Balancers> {
    balancers: &'a P,
    services: &'a Services,
    backends: &'a Backends<'a, P::Backend>,
    controller: &'a Controller,
    settings: &'a Settings,
    queue: Queue,
    records: RefCell<HashMap<Key, Record>>,
}

#[derive(Default)]
struct Record {
    /// The Service as its last pass left it.
    seen: Arc<Service>,
    /// What `seen` asks for has been done, be that a load balancer or its teardown.
    is_synced: bool,
    /// The generation of backends that it was last brought up to. `None` when a pass is owed whatever that is.
    backends: Option<u64>,
    is_owed_a_sweep: bool,
    pacing: Pacing,
}

impl<'a, P: Balancers> Agenda<'a, P> {
    pub fn new(
        balancers: &'a P,
        services: &'a Services,
        backends: &'a Backends<'a, P::Backend>,
        controller: &'a Controller,
        settings: &'a Settings,
    ) -> Self {
        let queue = Queue::new(settings.name).retrying(RETRY);
        Self { balancers, services, backends, controller, settings, queue, records: RefCell::default() }
    }

    pub async fn run(&self, nodes: &Nodes) {
        tokio::select! {
            () = self.queue.run(self.settings.passes, &self.controller.shutdown, |key| self.attend(key)) => {}
            () = self.follow_services() => {}
            () = self.follow_nodes(nodes) => {}
            () = self.follow_provider() => {}
            () = self.follow_brake() => {}
            () = self.sweep() => {}
        }
    }

    async fn follow_services(&self) {
        let changes = self.services.changes();
        for service in self.services.snapshot().await {
            match self.balancers.claim(&service) {
                Claim::NotOurs => {}
                // After a restart, those that still wait for an address go first.
                Claim::Wanted if !service.ingress.is_empty() => self.queue.add_as(Priority::Bulk, service.key()),
                Claim::Wanted | Claim::Released => self.queue.add(service.key()),
            }
        }
        loop {
            for key in changes.take().await {
                let service = self.services.get(&key);
                let is_news = match (self.records.borrow().get(&key), &service) {
                    (Some(record), Some(service)) => {
                        !record.seen.asks_the_same(service)
                            || record.seen.has_lost_marks_in(service)
                            || self.balancers.claim(&record.seen) != self.balancers.claim(service)
                    }
                    (Some(_), None) => true,
                    (None, _) => service.is_some_and(|service| self.balancers.claim(&service) != Claim::NotOurs),
                };
                if is_news {
                    self.queue.add(key);
                }
            }
        }
    }

    async fn follow_nodes(&self, nodes: &Nodes) {
        let (changes, gather) = (nodes.changes(), self.settings.gather);
        let mut announced = self.backends.generation();
        loop {
            changes.take().await;
            let quiet = async { while timeout(gather, changes.take()).await.is_ok() {} };
            let _still_changing = timeout(gather.saturating_mul(10), quiet).await;
            let generation = self.backends.generation();
            if std::mem::replace(&mut announced, generation) != generation {
                let records = self.records.borrow();
                let affected = records.iter().filter(|(_, record)| self.balancers.follows_nodes(&record.seen));
                affected.for_each(|(key, _)| self.queue.add_as(Priority::Bulk, key.clone()));
            }
        }
    }

    async fn follow_provider(&self) {
        loop {
            for key in self.settings.backend_changes.take().await {
                if let Some(record) = self.records.borrow_mut().get_mut(&key) {
                    record.backends = None;
                    self.queue.add(key);
                }
            }
        }
    }

    async fn follow_brake(&self) {
        let brake = &self.controller.brakes.backends;
        let mut releases = brake.releases();
        let waking = async {
            while releases.changed().await.is_ok() {
                for (key, record) in self.records.borrow_mut().iter_mut() {
                    record.backends = None;
                    self.queue.add_as(Priority::Bulk, key.clone());
                }
            }
        };
        let recount = || brake.retain(|instance| !self.backends.roll.knows(instance));
        tokio::select! {
            () = waking => {}
            never = brake.attend(&self.controller.events, recount) => match never {},
        }
    }

    async fn sweep(&self) {
        if self.settings.sweep.period.is_zero() {
            return std::future::pending().await;
        }
        let mut ticks = ticker(self.settings.sweep.period);
        ticks.tick().await;
        loop {
            ticks.tick().await;
            if self.records.borrow().is_empty() {
                continue;
            }
            if let Err(error) = self.balancers.begin_sweep().await {
                warn!(error = format!("{error:#}"), "skipping a drift sweep");
                continue;
            }
            for (key, record) in self.records.borrow_mut().iter_mut() {
                let is_paused = self.services.get(key).is_none_or(|service| sweep::is_paused(&service));
                if record.is_synced && !is_paused && record.pacing.joins_this_sweep() {
                    record.is_owed_a_sweep = true;
                    self.queue.add_as(Priority::Idle, key.clone());
                }
            }
        }
    }

    async fn attend(&self, key: Key) -> Result<Option<Duration>> {
        let service = self.services.get(&key);
        self.see_off_predecessor(&key, service.as_deref()).await?;
        let Some(service) = service else { return Ok(None) };
        match self.balancers.claim(&service) {
            Claim::Wanted => return self.maintain(&key, service).await,
            Claim::Released => self.tear_down(&key, service).await?,
            Claim::NotOurs => match self.left_behind(&key, &service) {
                Some(former) => self.tear_down(&key, former).await?,
                None => drop(self.records.borrow_mut().remove(&key)),
            },
        }
        Ok(None)
    }

    /// What to tear down, if one write has taken away both the type and the finalizers.
    fn left_behind(&self, key: &Key, service: &Service) -> Option<Arc<Service>> {
        let records = self.records.borrow();
        let record = records.get(key).filter(|_| self.settings.outlasts_finalizer && !service.is_load_balancer())?;
        let is_done = record.is_synced && self.balancers.claim(&record.seen) == Claim::Released;
        let mut former = Service::clone(&record.seen);
        former.spec.kind = "ClusterIP".into();
        (!is_done && self.balancers.claim(&former) == Claim::Released).then(|| Arc::new(former))
    }

    /// The record outlives the teardown, as the cache shows the finalizer until the watch reports the deletion.
    async fn tear_down(&self, key: &Key, service: Arc<Service>) -> Result<()> {
        if !self.with_record(key, |record| record.is_synced && record.seen.asks_the_same(&service)) {
            self.with_record(key, |record| *record = Record { seen: service.clone(), ..Record::default() });
            self.pass(Task::TearDown, service).await.outcome?;
            self.with_record(key, |record| record.is_synced = true);
        }
        Ok(())
    }

    /// A Service that is merely absent loses nothing: only a teardown that somebody asked for is carried on.
    async fn see_off_predecessor(&self, key: &Key, successor: Option<&Service>) -> Result<()> {
        let seen = self.records.borrow().get(key).map(|record| (record.seen.clone(), record.is_synced));
        let Some((gone, is_done)) =
            seen.filter(|(seen, _)| successor.is_none_or(|successor| successor.uid != seen.uid))
        else {
            return Ok(());
        };
        if self.settings.outlasts_finalizer && !is_done && self.balancers.claim(&gone) == Claim::Released {
            if successor.is_none() {
                self.pass(Task::TearDown, gone).await.outcome?;
            } else {
                // Under a key of its own, so that a teardown which is stuck does not hold up the new Service.
                let own = Key::from(format!("{key}/{}", gone.uid));
                self.with_record(&own, |record| record.seen = gone);
                self.queue.add(own);
            }
        }
        self.records.borrow_mut().remove(key);
        Ok(())
    }

    async fn maintain(&self, key: &Key, service: Arc<Service>) -> Result<Option<Duration>> {
        let generation = if self.balancers.follows_nodes(&service) { self.backends.generation() } else { 0 };
        // Settled before the pass, so that whatever happens during it is owed again.
        let (is_synced, has_backends, is_owed_a_sweep) = self.with_record(key, |record| {
            record.is_synced &= record.seen.asks_the_same(&service) && !record.seen.has_lost_marks_in(&service);
            record.seen = service.clone();
            let has_backends = record.backends.replace(generation) == Some(generation);
            let is_owed_a_sweep = std::mem::take(&mut record.is_owed_a_sweep) && !sweep::is_paused(&service);
            (record.is_synced, has_backends, is_owed_a_sweep)
        });
        let owe_backends_unless_done = |outcome: &Result<Option<Duration>>| {
            if !matches!(outcome, Ok(None)) {
                self.with_record(key, |record| record.backends = None);
            }
        };

        if !is_synced {
            let Report { service: seen, outcome, .. } = self.pass(Task::Sync, service.clone()).await;
            // Until now, the loss of what this pass wrote could not be told from its absence.
            if outcome.is_ok() && self.services.get(key).is_some_and(|latest| seen.has_lost_marks_in(&latest)) {
                self.queue.add(key.clone());
            }
            self.with_record(key, |record| (record.seen, record.is_synced) = (seen, outcome.is_ok()));
            if outcome.is_ok() {
                owe_backends_unless_done(&outcome);
            } else if !has_backends && !service.ingress.is_empty() {
                owe_backends_unless_done(&self.pass(Task::Backends, service).await.outcome);
            }
            return outcome;
        }
        let mut again = None;
        if !has_backends {
            let outcome = self.pass(Task::Backends, service.clone()).await.outcome;
            owe_backends_unless_done(&outcome);
            // What stops the backends may be the very drift that the sweep repairs.
            if !is_owed_a_sweep || outcome.is_ok() {
                again = outcome?;
            }
        }
        if is_owed_a_sweep {
            let outcome = self.repair(key, service).await;
            owe_backends_unless_done(&outcome);
            again = again.or(outcome?);
        }
        Ok(again)
    }

    async fn repair(&self, key: &Key, service: Arc<Service>) -> Result<Option<Duration>> {
        let Report { service, changes, outcome } = self.pass(Task::Sweep, service).await;
        let skipped = self.with_record(key, |record| {
            record.seen = service.clone();
            record.is_owed_a_sweep |= outcome.is_err();
            if outcome.is_ok() { record.pacing.swept(!changes.is_empty()) } else { 0 }
        });
        if let Some(first) = changes.first().filter(|_| outcome.is_ok()) {
            self.controller.inform(
                service.reference(),
                "RepairedDrift",
                format!("Undid a change in the cloud: {first}"),
            );
        }
        if skipped > 0 {
            let note = format!(
                "Something keeps changing this load balancer in the cloud; skipping {skipped} sweeps. To keep that change, annotate the Service with {}=true",
                sweep::PAUSE
            );
            self.controller.warn(service.reference(), "RepeatedDrift", note);
        }
        outcome
    }

    async fn pass(&self, task: Task, service: Arc<Service>) -> Report {
        let other = self.balancers.client_for(&service).map(|client| Controller { client, ..self.controller.clone() });
        let pass = Pass::new(task, service, other.as_ref().unwrap_or(self.controller), self.services, self.backends);
        // Boxed, or `maintain` would hold room for a provider's whole pass at each of its calls.
        let outcome = Box::pin(self.balancers.reconcile(&pass)).await;
        if let Err(error) = &outcome {
            pass.warn(self.balancers.failure_reason(task), format!("{error:#}"));
        }
        pass.end(outcome)
    }

    fn with_record<T>(&self, key: &Key, change: impl FnOnce(&mut Record) -> T) -> T {
        change(self.records.borrow_mut().entry(key.clone()).or_default())
    }
}
