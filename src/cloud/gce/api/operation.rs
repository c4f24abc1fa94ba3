//! Follows operations to their end. A few are waited for one by one, and a crowd shares listings.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use serde::Deserialize;
use tokio::{
    sync::{Semaphore, oneshot},
    time::{Instant, sleep, sleep_until, timeout},
};
use tracing::debug;

use super::{
    Collection, Compute, Error, ErrorKind, Filter, Link, compute::Call, error::Report, quota::Group, transport,
};

/// Each wait costs a call, and over HTTP/1.1 a connection.
const WAITS_AT_ONCE: usize = 6;
const SHORTEST_PAUSE: Duration = Duration::from_millis(400);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// After this a member of a crowd takes the next free wait, so that none depends on the listings alone.
const TIME_IN_A_CROWD: Duration = Duration::from_secs(10);
const LONGEST_OPERATION: Duration = Duration::from_mins(30);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    name: Box<str>,
    status: Box<str>,
    http_error_status_code: Option<u16>,
    error: Option<Box<Report>>,
}

impl Operation {
    fn is_done(&self) -> bool {
        &*self.status == "DONE"
    }

    fn failure(self) -> Option<Error> {
        let status = self.http_error_status_code.filter(|status| *status >= 400);
        (status.is_some() || self.error.is_some())
            .then(|| Error::of(status.unwrap_or(400), &self.error.unwrap_or_default()))
    }
}

pub struct Pending {
    waits: Semaphore,
    crowds: Mutex<HashMap<Collection, Arc<Crowd>>>,
    /// Listing operations takes a permission that the Go program does not need.
    may_list: AtomicBool,
}

impl Default for Pending {
    fn default() -> Self {
        Self { waits: Semaphore::new(WAITS_AT_ONCE), crowds: Mutex::default(), may_list: true.into() }
    }
}

/// The operations of one scope that share listings. Whoever finds the last listing too old makes the next.
#[derive(Default)]
struct Crowd {
    /// A dropped sender tells its operation to wait by itself.
    members: Mutex<BTreeMap<Box<str>, oneshot::Sender<Operation>>>,
    listed: tokio::sync::Mutex<Option<Instant>>,
}

impl Compute {
    /// Why the operation on `resource` failed, if it did. An error means that its outcome is unknown.
    pub(super) async fn finish(&self, resource: &Link, operation: Operation) -> Result<Option<Error>, Error> {
        if operation.is_done() {
            return Ok(operation.failure());
        }
        let scope = resource.operations();
        let follow = async {
            let Pending { waits, may_list, .. } = &self.pending;
            let _turn = match waits.try_acquire() {
                Err(_) if may_list.load(Ordering::Relaxed) => tokio::select! {
                    biased;
                    done = self.join_crowd(&scope, &operation.name) => match done {
                        Some(done) => return Ok(done),
                        None => None,
                    },
                    turn = async { sleep(TIME_IN_A_CROWD).await; waits.acquire().await } => turn.ok(),
                },
                turn => turn.ok(),
            };
            self.wait(&scope.named(&operation.name)).await
        };
        let late = |_| Err(Error::new(ErrorKind::Other, format!("it is not done after {LONGEST_OPERATION:?}")));
        let done = timeout(LONGEST_OPERATION, follow).await.unwrap_or_else(late);
        done.map(Operation::failure).map_err(|error| error.during("wait for the operation"))
    }

    async fn wait(&self, link: &Link) -> Result<Operation, Error> {
        loop {
            let began = Instant::now();
            let operation: Operation = self.call(&Call::wait(link), transport::json).await?;
            if operation.is_done() {
                return Ok(operation);
            }
            // A busy server returns at once.
            sleep_until(began + SHORTEST_PAUSE).await;
        }
    }

    async fn join_crowd(&self, scope: &Collection, name: &str) -> Option<Operation> {
        let crowd = self.pending.crowds.lock().entry(scope.clone()).or_default().clone();
        let (sender, done) = oneshot::channel();
        crowd.members.lock().insert(name.into(), sender);
        let (joined, mut done) = (Instant::now(), done);
        loop {
            let pause = (joined.elapsed() / 3).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            let mut listed = tokio::select! {
                biased;
                done = &mut done => return done.ok(),
                listed = async { sleep(pause).await; crowd.listed.lock().await } => listed,
            };
            if listed.is_none_or(|at| at.elapsed() >= pause) {
                Box::pin(self.look_in_on(scope, &crowd)).await;
                *listed = Some(Instant::now());
            }
        }
    }

    async fn look_in_on(&self, scope: &Collection, crowd: &Crowd) {
        crowd.members.lock().retain(|_, member| !member.is_closed());
        let mut unseen: Vec<_> = crowd.members.lock().keys().cloned().collect();
        for filter in Filter::names(unseen.iter().map(|name| &**name)) {
            let note = |operation: Operation| {
                unseen.retain(|name| *name != operation.name);
                if operation.is_done()
                    && let Some(member) = crowd.members.lock().remove(&operation.name)
                {
                    let _ = member.send(operation);
                }
            };
            if let Err(error) = self.pages(Call::list(Group::Operation, scope, Some(&filter)), note).await {
                debug!(%error, "cannot list operations; waiting for each");
                self.pending.may_list.fetch_and(error.is_passing(), Ordering::Relaxed);
                break;
            }
        }
        crowd.members.lock().retain(|name, _| unseen.binary_search(name).is_err());
    }
}
