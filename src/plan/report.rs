//! Gathers a plan while a role's planners run.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    fmt::Display,
    io::{self, Write as _},
    sync::OnceLock,
    time::Duration,
};

use anyhow::{Result, anyhow};
use futures::FutureExt as _;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{
    Cause, Change, Palette, Plan,
    outcome::{Group, Orphan, Unread},
};
use crate::runtime::{read_only, shutdown};

const FIRST_PROGRESS: Duration = Duration::from_secs(2);
const PROGRESS_PERIOD: Duration = Duration::from_secs(5);

/// One for the process, so that no change can miss it, whichever task comes upon it.
static CURRENT: OnceLock<Report> = OnceLock::new();

tokio::task_local! {
    static CAUSE: Cause;
}

#[derive(Default)]
pub struct Report(Mutex<Findings>);

#[derive(Default)]
struct Findings {
    groups: BTreeMap<Cause, Group>,
    orphans: BTreeSet<Orphan>,
    unread: BTreeSet<Unread>,
    reading: Vec<String>,
    planned: usize,
}

impl Report {
    /// Runs a role's `planners`, with every client barred from writing.
    pub async fn gather(role: &'static str, limit: Duration, planners: impl AsyncFnOnce(&Self) -> Result<()>) -> Plan {
        read_only::enter();
        let report = CURRENT.get_or_init(Self::default);
        let interrupted = async { shutdown::interruption()?.map(Err).await };
        let outcome = tokio::select! {
            biased;
            outcome = interrupted => outcome,
            outcome = Box::pin(planners(report)) => outcome,
            never = report.show_progress() => match never {},
            () = sleep(limit) => Err(anyhow!("--timeout passed after {limit:?}, {}", report.progress())),
        };
        if let Err(error) = outcome {
            report.unread("the rest", error);
        }
        let Findings { groups, orphans, unread, .. } = std::mem::take(&mut *report.0.lock());
        Plan::new(role, groups.into_values().collect(), Vec::from_iter(orphans), Vec::from_iter(unread))
    }

    /// `None` unless this process is making a plan.
    pub fn current() -> Option<&'static Self> {
        CURRENT.get()
    }

    pub fn change(&self, cause: &Cause, change: Change) {
        let change = change.without_secrets();
        self.edit(cause, |group| add_once(&mut group.changes, change));
    }

    /// Something that the reader should know, and that is no change.
    pub fn note(&self, cause: &Cause, text: impl Into<String>) {
        self.edit(cause, |group| add_once(&mut group.notes, text.into()));
    }

    /// A resource that carries the cluster's mark, and that no object wants.
    pub fn orphan(&self, kind: impl Into<String>, name: impl Into<String>, reason: impl Into<String>) {
        self.0.lock().orphans.insert(Orphan { kind: kind.into(), name: name.into(), reason: reason.into() });
    }

    /// Makes the plan incomplete.
    pub fn unread(&self, what: impl Display, error: impl Into<anyhow::Error>) {
        self.0.lock().unread.insert(Unread { what: what.to_string(), error: format!("{:#}", error.into()) });
    }

    /// Shows `what` as progress while `work` lasts, and as unread if it fails.
    pub async fn read<T, E: Into<anyhow::Error>>(
        &self,
        what: impl Display,
        work: impl Future<Output = Result<T, E>>,
    ) -> Option<T> {
        let what = what.to_string();
        self.wait_for(&what, work).await.map_err(|error| self.unread(what, error)).ok()
    }

    /// Shows `what` as progress while `work` lasts.
    pub async fn wait_for<T>(&self, what: &str, work: impl Future<Output = T>) -> T {
        self.0.lock().reading.push(what.into());
        let outcome = work.await;
        self.0.lock().reading.retain(|other| other != what);
        outcome
    }

    /// Files under `cause` each change that a dry run comes upon during `work`.
    pub async fn about<T>(&self, cause: Cause, work: impl Future<Output = T>) -> T {
        let outcome = CAUSE.scope(cause, work).await;
        self.0.lock().planned += 1;
        outcome
    }

    /// [`Self::about`], for work that may fail and so leave the plan incomplete.
    pub async fn plan(&self, cause: Cause, work: impl Future<Output = Result<()>>) {
        if let Err(error) = self.about(cause.clone(), work).await {
            self.unread(format_args!("{} {}", cause.kind, cause.name), error);
        }
    }

    pub(super) fn overhear(&self, change: &Change) {
        let cause = CAUSE.try_with(Cause::clone).unwrap_or_else(|_| Cause::new(&*change.kind, &change.name));
        self.change(&cause, change.clone());
    }

    fn edit(&self, cause: &Cause, edit: impl FnOnce(&mut Group)) {
        let empty = || Group { cause: cause.clone(), changes: Vec::new(), notes: Vec::new() };
        edit(self.0.lock().groups.entry(cause.clone()).or_insert_with(empty));
    }

    fn progress(&self) -> String {
        let Findings { reading, planned, .. } = &*self.0.lock();
        let done = format!("objects planned: {planned}");
        match reading.as_slice() {
            [] => done,
            [_, _, _, more @ ..] if !more.is_empty() => {
                format!("reading {} and {} more; {done}", reading[..3].join(", "), more.len())
            }
            few => format!("reading {}; {done}", few.join(", ")),
        }
    }

    async fn show_progress(&self) -> Infallible {
        let started = Instant::now();
        sleep(FIRST_PROGRESS).await;
        loop {
            let _ = writeln!(io::stderr(), "[{}s] {}", started.elapsed().as_secs(), Palette::plain(self.progress()));
            sleep(PROGRESS_PERIOD).await;
        }
    }
}

fn add_once<T: PartialEq>(items: &mut Vec<T>, item: T) {
    if !items.contains(&item) {
        items.push(item);
    }
}
