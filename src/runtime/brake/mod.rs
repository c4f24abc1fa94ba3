//! A brake on mass deletion. A wrong project or a restored etcd looks just like everything having gone away.
//!
//! A loop shows [`Brake::review`] all that it finds merely absent, and then asks [`Brake::permits`] before each
//! delete. Deletes that somebody asked for go past both. The brake reads its Lease once at the start, and touches it
//! again only around a hold.

mod flags;
mod ledger;
mod store;

use std::{convert::Infallible, sync::LazyLock, time::Duration};

use anyhow::Result;
use parking_lot::Mutex;
use prometheus::{IntCounterVec, IntGaugeVec};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};
use tracing::{debug, info, warn};

pub use self::{flags::Flags, ledger::Mark, store::Page};
use self::{
    ledger::{Holds, Ledger, Limits},
    store::{RELEASE, Store},
};
use super::{
    client::{Client, Error},
    events::{Event, Recorder, Severity},
    metrics,
};

/// What a dry run says of a delete that would wait.
pub const WOULD_HOLD: &str = "the deletion brake would hold this";
/// Between looks for a release. Not every role may watch Leases.
const POLL: Duration = Duration::from_secs(2);
/// The API server keeps an Event for an hour.
const REMIND: Duration = Duration::from_mins(10);
/// Time for released deletes to get past passing failures.
const RELEASE_GOOD_FOR: Duration = Duration::from_hours(1);

static HELD: LazyLock<IntGaugeVec> = LazyLock::new(|| metrics::BRAKE_HELD.register());
static TRIPS: LazyLock<IntCounterVec> = LazyLock::new(|| metrics::BRAKE_TRIPS.register());

#[derive(Clone, Copy)]
pub struct Kind {
    /// The metrics' label, and part of the Lease's name.
    pub name: &'static str,
    /// Follows "Holding the deletion of 7".
    pub things: &'static str,
    /// Follows "Check".
    pub suspects: &'static str,
}

/// What the brakes of one process share.
#[derive(Clone)]
pub struct Setup {
    pub flags: Flags,
    pub client: Client,
    pub namespace: String,
    /// Begins the names of the Leases.
    pub prefix: String,
    /// Such a brake writes nothing and stops nothing.
    pub is_dry_run: bool,
}

pub struct Brake {
    kind: Kind,
    /// `None` if it is off.
    limits: Option<Limits>,
    is_dry_run: bool,
    store: Store,
    state: Mutex<State>,
    tripped: Notify,
    releases: watch::Sender<u64>,
    /// Loops may share a brake, and one of them looks after the Lease.
    attendant: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    ledger: Ledger,
    /// Until then nothing may go: an earlier leader may have held it.
    is_loaded: bool,
    has_refused_unloaded: bool,
    released_at: Option<Instant>,
    /// This brake's part of the gauge.
    published: i64,
}

/// What the attendant has told people so far.
#[derive(Default)]
struct Told {
    hold: Option<(u32, Instant)>,
    failure: Option<String>,
}

pub fn lease_name(prefix: &str, kind: &str) -> String {
    format!("{prefix}-brake-{kind}")
}

impl Brake {
    pub fn new(setup: &Setup, kind: Kind) -> Self {
        let Setup { flags, client, namespace, prefix, is_dry_run } = setup.clone();
        Self {
            kind,
            limits: flags.limits(),
            is_dry_run,
            store: Store { client, namespace, name: lease_name(&prefix, kind.name) },
            state: Mutex::default(),
            tripped: Notify::new(),
            releases: watch::Sender::default(),
            attendant: tokio::sync::Mutex::default(),
        }
    }

    /// Whether a population of this size is large enough ever to be held.
    pub fn can_trip(&self, population: usize) -> bool {
        self.limits.is_some_and(|limits| population > limits.floor)
    }

    /// Decides on all of `absent` at once. Each has a name for the log, and `present` counts the others of their kind.
    /// False if the brake cannot decide yet, and so permits nothing.
    pub fn review(&self, absent: &[(Mark, &str)], present: usize) -> bool {
        let (Some(limits), mut state) = (self.limits, self.state.lock()) else { return true };
        if !state.is_loaded && !self.is_dry_run {
            state.has_refused_unloaded = true;
            return false;
        }
        let (marks, was_idle): (Vec<_>, _) =
            (absent.iter().map(|(mark, _)| *mark).collect(), state.ledger.holds.held.is_empty());
        let mut newly = state.ledger.review(limits, &marks, present, Instant::now());
        if newly.is_empty() {
            return true;
        }
        let (kind, hold) = (self.kind.name, state.ledger.holds.latest);
        for (_, name) in absent.iter().filter(|(mark, _)| newly.remove(mark)) {
            if self.is_dry_run {
                info!(kind, name, "dry run: {WOULD_HOLD}");
            } else {
                info!(kind, name, hold, "holding a delete");
            }
        }
        TRIPS.with_label_values(&[kind]).inc_by(u64::from(was_idle && !self.is_dry_run));
        self.tripped.notify_one();
        true
    }

    /// Whether something that was reviewed may be deleted now. If not, [`Self::releases`] tells when to ask again.
    #[must_use]
    pub fn permits(&self, mark: Mark) -> bool {
        let mut state = self.state.lock();
        if self.limits.is_none() || self.is_dry_run {
            return true;
        }
        state.is_loaded && state.ledger.permit(mark, Instant::now())
    }

    /// For a newcomer that the suspected mistake could not have let in. It makes up for one delete in the window.
    pub fn note_replacement(&self) {
        self.state.lock().ledger.replace_one();
    }

    pub fn holds(&self, mark: Mark) -> bool {
        self.state.lock().ledger.holds.held.contains_key(&mark)
    }

    /// Ends the hold on all that has come back, or that is no longer there to be deleted.
    pub fn retain(&self, is_absent: impl Fn(Mark) -> bool) {
        self.state.lock().ledger.retain(is_absent);
    }

    /// Its value rises whenever something that was refused may have become free.
    pub fn releases(&self) -> watch::Receiver<u64> {
        self.releases.subscribe()
    }

    /// Keeps the Lease and the metric, and tells people. While there is a hold, it calls `recount` every few seconds:
    /// the time to call [`Self::retain`].
    pub async fn attend(&self, events: &Recorder, recount: impl Fn()) -> Infallible {
        let _turn = self.attendant.lock().await;
        if self.limits.is_none() || self.is_dry_run {
            if !self.is_dry_run
                && let Err(error) = self.clear().await
            {
                debug!(lease = self.store.name, %error, "cannot clear the deletion brake's Lease");
            }
            return std::future::pending().await;
        }
        self.publish();
        TRIPS.with_label_values(&[self.kind.name]).inc_by(0);
        let mut told = Told::default();
        while let Err(error) = self.load().await {
            self.report(
                &mut told,
                &error,
                "cannot read the deletion brake's Lease; nothing absent is deleted meanwhile",
            );
            sleep(POLL).await;
        }
        loop {
            if self.is_idle() {
                self.tripped.notified().await;
            }
            loop {
                recount();
                // Before the write, so that the Lease is known to show it.
                let was_idle = self.is_idle();
                let outcome = self.exchange(events).await;
                self.publish();
                self.announce(events, outcome.as_ref().ok(), &mut told);
                match outcome {
                    Ok(_) if was_idle => break,
                    Ok(_) => told.failure = None,
                    Err(error) if self.is_idle() && error.downcast_ref().is_some_and(Error::is_forbidden) => break,
                    Err(error) => self.report(&mut told, &error, "cannot keep the deletion brake's Lease; retrying"),
                }
                sleep(POLL).await;
            }
        }
    }

    /// What is held goes while the brake is off, and must not count once it is on again.
    async fn clear(&self) -> Result<Page, Error> {
        let page = self.store.read().await?;
        let latest = page.holds().map_or(0, |holds| holds.latest);
        self.store.write(page, &Holds { latest, ..Holds::default() }, None).await
    }

    fn is_idle(&self) -> bool {
        let holds = &self.state.lock().ledger.holds;
        holds.held.is_empty() && holds.released.is_empty()
    }

    async fn load(&self) -> Result<()> {
        if self.state.lock().is_loaded {
            return Ok(());
        }
        let holds = match self.store.read().await {
            // Then no earlier leader could store a hold either. Waiting would stop every such delete for good.
            Err(error) if error.is_forbidden() => {
                warn!(lease = self.store.name, %error, "the deletion brake can keep its holds in memory only");
                Page::default().holds()?
            }
            page => page?.holds()?,
        };
        let mut state = self.state.lock();
        (state.ledger.holds, state.is_loaded, state.released_at) = (holds, true, Some(Instant::now()));
        if state.has_refused_unloaded {
            self.releases.send_modify(|count| *count += 1);
        }
        Ok(())
    }

    /// Takes a release from the Lease, and stores the holds in it. Memory wins, so deleting the Lease frees nothing.
    async fn exchange(&self, events: &Recorder) -> Result<Page> {
        let page = self.store.read().await?;
        if let Some(asked) = page.release() {
            self.release(asked, &page, events);
        }
        let holds = {
            let mut state = self.state.lock();
            if state.released_at.take_if(|at| at.elapsed() > RELEASE_GOOD_FOR).is_some() {
                state.ledger.holds.released.clear();
            }
            state.ledger.holds.clone()
        };
        Ok(self.store.write(page, &holds, self.note(true).map(|(_, note)| note)).await?)
    }

    fn release(&self, asked: &str, page: &Page, events: &Recorder) {
        let mut state = self.state.lock();
        let (severity, reason, note) = match asked.trim().parse().ok().and_then(|hold| state.ledger.release(hold)) {
            Some(0) => return,
            Some(count) => {
                state.released_at = Some(Instant::now());
                self.releases.send_modify(|count| *count += 1);
                info!(kind = self.kind.name, count, "the held deletes are released");
                (
                    Severity::Normal,
                    "DeletionsReleased",
                    format!("Released the deletion of {count} {}", self.kind.things),
                )
            }
            None => {
                let command = self.store.command(state.ledger.holds.latest);
                warn!(kind = self.kind.name, command, "ignoring a release that names no hold");
                (Severity::Warning, "InvalidRelease", format!("{RELEASE} must be the number of a hold: {command}"))
            }
        };
        events.record(Event { severity, reason, regarding: self.store.reference(page), note });
    }

    /// The number of the newest hold, and what to tell people about it.
    fn note(&self, is_stored: bool) -> Option<(u32, String)> {
        let state = self.state.lock();
        let (holds, Kind { things, suspects, .. }) = (&state.ledger.holds, self.kind);
        let hold = *holds.held.values().max()?;
        let mut note = format!(
            "Holding the deletion of {} {things}: too many are absent at once. Check {suspects}. The hold ends when \
             they come back. If they are gone for good, run: {}",
            holds.held.len(),
            self.store.command(hold)
        );
        if !is_stored {
            note.push_str(" (the Lease is out of reach just now; if that lasts, restart with --deletion-brake=false)");
        }
        Some((hold, note))
    }

    fn announce(&self, events: &Recorder, page: Option<&Page>, told: &mut Told) {
        let Some((hold, note)) = self.note(page.is_some()) else {
            if told.hold.take().is_some() {
                info!(kind = self.kind.name, "the deletion brake holds nothing any more");
            }
            return;
        };
        if told.hold.is_none_or(|(last, at)| last != hold || at.elapsed() >= REMIND) {
            told.hold = Some((hold, Instant::now()));
            warn!(kind = self.kind.name, note, "the deletion brake is holding");
            let regarding = self.store.reference(page.unwrap_or(&Page::default()));
            events.record(Event { severity: Severity::Warning, reason: "DeletionsHeld", regarding, note });
        }
    }

    fn report(&self, told: &mut Told, error: &anyhow::Error, message: &'static str) {
        let error = format!("{error:#}");
        if told.failure.as_ref() != Some(&error) {
            warn!(lease = self.store.name, error, "{message}");
            told.failure = Some(error);
        }
    }

    fn publish(&self) {
        let mut state = self.state.lock();
        let held = state.ledger.holds.held.len().try_into().unwrap_or(i64::MAX);
        HELD.with_label_values(&[self.kind.name]).add(held - std::mem::replace(&mut state.published, held));
    }
}

impl Drop for Brake {
    fn drop(&mut self) {
        let published = self.state.get_mut().published;
        if published != 0 {
            HELD.with_label_values(&[self.kind.name]).sub(published);
        }
    }
}
