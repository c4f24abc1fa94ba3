//! The deletion brake on evictions: a restored or a wrong hub has lost every work at once.

use std::{
    collections::HashSet,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::Agent;
use crate::{
    ocm::{api::work::AppliedWork, process::Process},
    runtime::{
        brake::{self, Brake, Kind, Mark, Setup},
        client::DEFAULT_USER_AGENT,
        queue::Queue,
    },
};

/// The start of the name of the brake's Lease.
pub const PREFIX: &str = "work-agent";
pub const WORKS: Kind = Kind {
    name: "works",
    things: "works that are not on the hub",
    suspects: "that this is the right hub, and whether its etcd was restored",
};
/// Spares each of many evictions a count of all the works.
const REVIEW_GOOD_FOR: Duration = Duration::from_secs(1);

pub struct Evictions {
    brake: Brake,
    reviewed: Mutex<Option<(Instant, HashSet<Mark>)>>,
}

impl Evictions {
    pub fn new(process: &Process, flags: brake::Flags) -> Self {
        let client = process.management.client(DEFAULT_USER_AGENT, None);
        let (namespace, prefix) = (process.namespace.clone(), PREFIX.into());
        let setup = Setup { flags, client, namespace, prefix, is_dry_run: false };
        Self { brake: Brake::new(&setup, WORKS), reviewed: Mutex::default() }
    }
}

fn mark(record: &AppliedWork) -> Mark {
    Mark::of(&record.metadata.name)
}

impl Agent {
    /// If not, the record gets another pass when that may have changed.
    pub(super) fn may_evict(&self, record: &AppliedWork) -> bool {
        if !self.is_merely_absent(record) {
            return true;
        }
        let (Evictions { brake, reviewed }, own) = (&self.evictions, mark(record));
        let mut reviewed = reviewed.lock();
        let is_reviewed =
            |(at, marks): &(Instant, HashSet<Mark>)| at.elapsed() < REVIEW_GOOD_FOR && marks.contains(&own);
        if !brake.holds(own) && !reviewed.as_ref().is_some_and(is_reviewed) {
            let (absent, present) = self.census();
            let absent: Vec<_> = absent.iter().map(|record| (mark(record), &*record.spec.manifest_work_name)).collect();
            *reviewed = brake
                .review(&absent, present)
                .then(|| (Instant::now(), absent.iter().map(|(mark, _)| *mark).collect()));
        }
        brake.permits(own)
    }

    pub(super) async fn attend_brake(&self, queue: &Queue) -> Infallible {
        let brake = &self.evictions.brake;
        let mut releases = brake.releases();
        let waking = async {
            while releases.changed().await.is_ok() {
                self.census().0.iter().for_each(|record| queue.add(record.metadata.name.as_str()));
            }
            std::future::pending().await
        };
        let recount = || {
            let absent: HashSet<_> = self.census().0.iter().map(|record| mark(record)).collect();
            brake.retain(|mark| absent.contains(&mark));
        };
        tokio::select! {
            never = waking => never,
            never = brake.attend(&self.events, recount) => never,
        }
    }

    /// This agent's records whose works are merely absent, due or not, and the number of its others.
    fn census(&self) -> (Vec<Arc<AppliedWork>>, usize) {
        let ours = self.records.all().into_iter().map(|(_, record)| record).filter(|it| self.records.is_ours(it));
        // A record that a work of the same name has superseded would count that work twice.
        let counted = ours.filter(|it| it.spec.hub_hash == self.hub.hash || self.is_merely_absent(it));
        let (absent, present): (Vec<_>, Vec<_>) = counted.partition(|record| self.is_merely_absent(record));
        (absent, present.len())
    }

    /// After a move to another hub, a work that this one has too is not absent.
    fn is_merely_absent(&self, record: &AppliedWork) -> bool {
        !record.metadata.is_deleting() && !self.hub.accounts_for(&record.spec.manifest_work_name)
    }
}
