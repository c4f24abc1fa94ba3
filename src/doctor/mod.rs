//! `deckhand doctor`: the checks that several roles need, and the running of checks. Nothing here writes.
//!
//! A check is a future that ends in a [`Finding`]. It leaves early, by `?`, when it cannot go on.

mod brake;
pub mod certificates;
pub mod clock;
mod cluster;
pub mod crds;
mod finding;
pub mod lease;
pub mod print;
pub mod rights;
pub mod tls;

use std::{cell::Cell, sync::mpsc, thread, time::Duration};

use anyhow::Result;
use serde::Serialize;
use tokio::time::timeout;

pub use self::{
    cluster::Cluster,
    finding::{Finding, OrFix, Outcome, Status, listed},
};

/// Lets a check that waits for the network run into its own time limit first.
const GRACE: Duration = Duration::from_secs(3);
/// That of a main thread.
const STACK_BYTES: usize = 8 << 20;

#[derive(Serialize)]
pub struct Check {
    pub name: String,
    #[serde(flatten)]
    pub finding: Finding,
}

pub struct Doctor {
    patience: Duration,
    /// The user that the role runs as, if that is not the caller.
    workload_account: Option<String>,
    is_lenient: Cell<bool>,
    checks: mpsc::Sender<Check>,
}

/// What one check got hold of for later ones, or the reason to skip those.
pub struct Basis<T>(Outcome<T>);

impl<T> Basis<T> {
    pub fn get(&self) -> Outcome<&T> {
        self.0.as_ref().map_err(Finding::clone)
    }

    /// For what is missing although no check has failed.
    pub fn absent(reason: &str) -> Self {
        Self(Err(Finding::skipped(reason)))
    }
}

impl Doctor {
    /// Runs `examine`, and tells `announce` of each check as it ends.
    ///
    /// The checks get a thread of their own, because no timer can end the read of a pipe or of a mount that hangs.
    pub fn run(
        patience: Duration,
        workload_account: Option<String>,
        examine: impl FnOnce(&Self) -> Result<()> + Send + 'static,
        announce: impl Fn(&Check),
    ) -> Result<Vec<Check>> {
        let (sender, receiver) = mpsc::channel();
        let doctor = Self { patience, workload_account, is_lenient: Cell::new(false), checks: sender };
        let examining = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || examine(&doctor))?;
        let mut checks = Vec::new();
        loop {
            match receiver.recv_timeout(patience + GRACE) {
                Ok(check) => announce(checks.push_mut(check)),
                Err(mpsc::RecvTimeoutError::Disconnected) => {
                    return examining.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| checks);
                }
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    let detail = format!("the next check has been reading a file for over {patience:?}");
                    let finding = Finding::failed(detail, "see that no flag names a pipe, or a mount that hangs");
                    announce(checks.push_mut(Check { name: "files".into(), finding }));
                    return Ok(checks);
                }
            }
        }
    }

    /// The first check of every role. Without settings there is no telling which others apply.
    pub fn settings<T>(&self, settings: Result<T>) -> Option<T> {
        let settings = settings.or_fix("correct it: the role would exit at its start");
        let finding = settings.as_ref().map(|_| Finding::ok("the role accepts its flags, files and environment"));
        self.note("settings", finding.map_err(Finding::clone));
        settings.ok()
    }

    pub async fn check(&self, name: &str, work: impl Future<Output = Outcome>) {
        self.note(name, self.bounded(work).await);
    }

    /// A check that later ones depend on.
    pub async fn obtain<T>(&self, name: &str, work: impl Future<Output = Outcome<(T, Finding)>>) -> Basis<T> {
        let (basis, finding) = match self.bounded(work).await {
            Ok((found, finding)) => (Basis(Ok(found)), finding),
            Err(finding) if finding.status == Status::Skipped => (Basis(Err(finding.clone())), finding),
            Err(finding) => (Basis::absent(&format!("it depends on the check {name}")), finding),
        };
        self.note(name, Ok(finding));
        basis
    }

    /// Runs checks of something that the role can do without, so that their failures are warnings.
    pub async fn leniently<T>(&self, checks: impl Future<Output = T>) -> T {
        let before = self.is_lenient.replace(true);
        let outcome = checks.await;
        self.is_lenient.set(before);
        outcome
    }

    /// A check that waits for nothing.
    pub fn note(&self, name: &str, outcome: Outcome) {
        let (Ok(mut finding) | Err(mut finding)) = outcome;
        if self.is_lenient.get() && finding.status == Status::Failed {
            finding.status = Status::Warning;
        }
        let _ = self.checks.send(Check { name: name.into(), finding });
    }

    async fn bounded<T>(&self, work: impl Future<Output = Outcome<T>>) -> Outcome<T> {
        timeout(self.patience, Box::pin(work)).await.unwrap_or_else(|_| {
            let fix = "check the address, and the routes, firewalls and proxies on the way; or raise --timeout";
            Err(Finding::failed(format!("no answer within {:?}", self.patience), fix))
        })
    }
}
