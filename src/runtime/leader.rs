//! Leader election on a Lease, by client-go's rules, so that a Go program can contend for the same one.
//!
//! A rival's lease is timed from when we saw it change, never by the rival's clock, and every write
//! carries the version that it was based on.

use std::{cell::Cell, future::poll_fn, sync::LazyLock, task::Poll, time::Duration};

use anyhow::{Result, anyhow, ensure};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use prometheus::IntGaugeVec;
use serde_json::{Value, json};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};
use tracing::{info, warn};

use super::{
    backoff::jitter,
    client::{Client, Error, Resource},
    metrics, object, patch, pod,
    shutdown::Shutdown,
    watch::{Event, Watch},
};

const LEASES: Resource = Resource::of::<Lease>();
const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

static LEADING: LazyLock<IntGaugeVec> = LazyLock::new(|| metrics::LEADING.register());

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

impl Timing {
    pub fn check(self) -> Result<Self> {
        ensure!(!self.retry_period.is_zero(), "the retry period must be above zero");
        ensure!(self.lease_duration > self.renew_deadline, "the lease duration must be above the renew deadline");
        ensure!(
            self.renew_deadline > self.retry_period.mul_f64(1.2),
            "the renew deadline must be above 1.2 times the retry period"
        );
        Ok(self)
    }
}

pub struct Elector {
    /// Has no token bucket: a renewal must not queue behind work.
    client: Client,
    namespace: String,
    name: String,
    identity: String,
    timing: Timing,
    watches: bool,
    /// The lease as last seen, and since when it has looked so.
    seen: Option<(LeaseSpec, Instant)>,
}

/// For a process that was frozen in the middle of its work, and must end before a connection sends what that asked for.
/// It reads the clock, where a timer would fire only after the next task. It wakes nobody.
async fn found_over(term: &Cell<Instant>) {
    poll_fn(|_| if term.get() <= Instant::now() { Poll::Ready(()) } else { Poll::Pending }).await;
}

impl Elector {
    pub fn new(client: Client, namespace: String, name: String, timing: Timing) -> Self {
        LEADING.with_label_values(&[&name]).set(0);
        let identity = format!("{}_{}", pod::host_name(), uuid::Uuid::new_v4());
        Self { client, namespace, name, identity, timing, watches: true, seen: None }
    }

    /// For a role that may not watch leases.
    pub fn without_watch(self) -> Self {
        Self { watches: false, ..self }
    }

    /// Runs `work` while holding the lease, and releases it afterwards. If the lease is lost, `work` is
    /// dropped where it stands, before a rival may start.
    pub async fn lead(mut self, shutdown: &Shutdown, work: impl Future<Output = Result<()>>) -> Result<()> {
        info!(lease = self.name, namespace = self.namespace, identity = self.identity, "waiting to lead");
        let outcome = match shutdown.unless_requested(self.acquire()).await {
            None => Ok(()),
            Some(acquired) => {
                info!(lease = self.name, "leading");
                LEADING.with_label_values(&[&self.name]).set(1);
                let (term, late) = (Cell::new(acquired + self.timing.renew_deadline), self.too_late());
                tokio::select! {
                    biased;
                    lost = self.hold(acquired, &term) => return Err(lost),
                    outcome = work => outcome,
                    () = found_over(&term) => return Err(late),
                }
            }
        };
        match timeout(RELEASE_TIMEOUT, self.release()).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => warn!(%error, "cannot release the lease"),
            Err(_) => warn!("cannot release the lease in time"),
        }
        outcome
    }

    async fn acquire(&mut self) -> Instant {
        // The watch only shortens the wait when a leader steps down. The timer alone is correct.
        let changed = Notify::new();
        let mut sink = |event: Event<'_>| {
            if matches!(event, Event::Present(_) | Event::Deleted(_)) {
                changed.notify_one();
            }
        };
        let watch = Watch::new(&self.client, LEASES.named(&self.namespace, &self.name));
        let watches = self.watches;
        let contend = async {
            loop {
                let began = Instant::now();
                match timeout(self.timing.renew_deadline, self.claim()).await {
                    Ok(Ok(true)) => return began,
                    Ok(Err(error)) if !error.is_conflict() => warn!(%error, "cannot contend for the lease"),
                    _ => {}
                }
                let _ = timeout(jitter(self.timing.retry_period, 0.2), changed.notified()).await;
            }
        };
        tokio::select! {
            biased;
            acquired = contend => acquired,
            never = async { sleep(Duration::from_millis(500)).await; watch.run(&mut sink).await }, if watches => match never {},
        }
    }

    /// Renews until that fails for good. The deadline runs from before the last write that succeeded.
    async fn hold(&mut self, mut renewed: Instant, term: &Cell<Instant>) -> anyhow::Error {
        let Timing { renew_deadline, retry_period, .. } = self.timing;
        let mut next = renewed + retry_period;
        loop {
            let deadline = renewed + renew_deadline;
            term.set(deadline);
            sleep_until(next.min(deadline)).await;
            let began = Instant::now();
            if began >= deadline {
                return self.too_late();
            }
            next = began + retry_period / 4;
            match timeout_at(deadline, self.claim()).await {
                Ok(Ok(true)) => (renewed, next) = (began, began + retry_period),
                Ok(Ok(false)) => return anyhow!("lost lease {} to another holder", self.name),
                Ok(Err(error)) => warn!(%error, "cannot renew the lease"),
                Err(_late) => {}
            }
        }
    }

    fn too_late(&self) -> anyhow::Error {
        anyhow!("lost lease {}: it could not be renewed within {:?}", self.name, self.timing.renew_deadline)
    }

    /// Takes or renews the lease. False if a rival holds it.
    async fn claim(&mut self) -> Result<bool, Error> {
        let existing = self.read().await?;
        let old = existing.as_ref().map(|(_, spec)| spec.clone()).unwrap_or_default();
        let since = match &self.seen {
            Some((seen, since)) if *seen == old => *since,
            _ => self.seen.insert((old.clone(), Instant::now())).1,
        };
        let holder = old.holder_identity.as_deref().unwrap_or_default();
        let ours = holder == self.identity;
        let term = Duration::from_secs(old.lease_duration_seconds.unwrap_or(0).try_into().unwrap_or(0));
        if !ours && !holder.is_empty() && since.elapsed() < term {
            return Ok(false);
        }

        let now = Some(MicroTime(Timestamp::now()));
        let transitions = old.lease_transitions.unwrap_or(0).saturating_add((!ours && existing.is_some()).into());
        let seconds = self.timing.lease_duration.as_millis().div_ceil(1000);
        let spec = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(seconds.try_into().unwrap_or(i32::MAX)),
            acquire_time: if ours { old.acquire_time.clone() } else { now.clone() },
            renew_time: now,
            lease_transitions: Some(transitions),
            ..old
        };
        self.write(existing.map(|(lease, _)| lease), &spec).await.map(|()| true)
    }

    async fn release(&self) -> Result<(), Error> {
        let Some((lease, old)) = self.read().await? else { return Ok(()) };
        if old.holder_identity.as_ref() != Some(&self.identity) {
            return Ok(());
        }
        let now = Some(MicroTime(Timestamp::now()));
        let holder_identity = Some(String::new());
        let spec = LeaseSpec { holder_identity, lease_duration_seconds: Some(1), renew_time: now, ..old };
        self.write(Some(lease), &spec).await?;
        info!(lease = self.name, "released the lease");
        Ok(())
    }

    async fn read(&self) -> Result<Option<(Value, LeaseSpec)>, Error> {
        let Some(reply) = self.client.find(&LEASES.object(&self.namespace, &self.name)).await? else { return Ok(None) };
        Ok(Some((reply.parse()?, reply.parse::<object::Object<LeaseSpec>>()?.spec)))
    }

    async fn write(&self, existing: Option<Value>, spec: &LeaseSpec) -> Result<(), Error> {
        if let Some(mut lease) = existing {
            patch::apply(&mut lease, &json!({ "spec": spec }));
            return self.client.replace(&LEASES.object(&self.namespace, &self.name), &lease).await.map(drop);
        }
        let lease = json!({ "metadata": { "name": self.name }, "spec": spec });
        self.client.create(&LEASES.collection(&self.namespace), &lease).await.map(drop)
    }
}
