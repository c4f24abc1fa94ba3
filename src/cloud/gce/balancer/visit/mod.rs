//! One pass over one Service: the reads, the plan and the writes.

mod address;
mod apply;
mod brake;
mod follow;
mod shared;
mod sync;
mod teardown;

use std::{cell::Cell, rc::Rc, time::Duration};

use anyhow::Result;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use tracing::debug;

pub use self::shared::Shared;
use super::{
    Provider,
    claim::Scheme,
    fleet::{Backend, Fleet},
    names::{self, Names},
    observe,
    plan::Groups,
    resources::Rule,
    usage::Usage,
};
use crate::cloud::{
    gce::api::{Error, ErrorKind, Link},
    service::{Pass, Service, Task},
};

/// How long a change of Nodes is worked out from memory. Each sweep that finds the memory right starts it anew.
const MEMORY_GOOD_FOR: Duration = Duration::from_mins(15);

/// What is kept of a Service between passes.
#[derive(Default)]
pub struct Record {
    served: Option<Served>,
    usage: Option<Usage>,
}

/// The backends that a load balancer was last brought to. All Services share the sets.
#[derive(Clone)]
struct Served {
    /// When the cloud last showed what is behind the load balancer.
    seen: Instant,
    scheme: Scheme,
    fleet: Rc<Fleet>,
    groups: Groups,
}

pub struct Visit<'a> {
    provider: &'a Provider<'a>,
    pass: &'a Pass<'a, Backend>,
    service: &'a Service,
    began: Instant,
    /// Whether this process has not met the Service before.
    is_first: bool,
    /// Taken out of the record, so that a pass which fails leaves none.
    served: Option<Served>,
    has_written: Cell<bool>,
    /// Whether a Shared VPC's host has refused a write to a firewall.
    was_refused: Cell<bool>,
}

impl<'a> Visit<'a> {
    pub async fn pay(provider: &'a Provider<'a>, pass: &'a Pass<'a, Backend>) -> Result<()> {
        if pass.task == Task::Sync {
            pass.inform("EnsuringLoadBalancer", "Ensuring load balancer");
        }
        match Self::new(provider, pass).attempt().await {
            // Not worth a Warning: an instance went away, or what was taken to be absent is there.
            Err(error) if shows_stale_view(&error, pass.task) => {
                debug!(error = format!("{error:#}"), "the cloud is not as expected: reading it again");
                Self::new(provider, pass).attempt().await
            }
            outcome => outcome,
        }
    }

    fn new(provider: &'a Provider<'a>, pass: &'a Pass<'a, Backend>) -> Self {
        let mut records = provider.records.borrow_mut();
        let is_first = !records.contains_key(&pass.service.uid);
        let served = records.entry(pass.service.uid.clone()).or_default().served.take();
        Self {
            provider,
            pass,
            service: &pass.service,
            began: Instant::now(),
            is_first,
            served: served.filter(|served| served.seen.elapsed() < MEMORY_GOOD_FOR),
            has_written: Cell::new(false),
            was_refused: Cell::new(false),
        }
    }

    async fn attempt(&self) -> Result<()> {
        let outcome = match self.pass.task {
            Task::Sync => Box::pin(self.sync()).await,
            Task::Sweep => Box::pin(self.sweep()).await,
            Task::Backends => Box::pin(self.follow_nodes()).await,
            Task::TearDown => Box::pin(self.tear_down()).await,
        };
        if outcome.as_ref().is_err_and(anyhow::Error::is::<Error>) {
            self.provider.shared.doubt();
        }
        outcome
    }

    async fn names(&self, scheme: Scheme) -> Result<Names<'a>> {
        let Provider { gce, flags, services, claims, cluster_id, .. } = self.provider;
        let witness = async || {
            let services = services.snapshot().await;
            let witness = services.iter().find(|service| claims.shows_balancer(service));
            witness.filter(|_| !flags.allow_untagged_cloud).map(|service| service.key())
        };
        Ok(Names::new(&gce.project, cluster_id.get(witness).await?, scheme, self.service))
    }

    async fn fleet(&self) -> Result<Rc<Fleet>> {
        self.provider.roster.fleet(self.provider.gce, self.pass).await
    }

    async fn get<T: DeserializeOwned>(&self, link: &Link) -> Result<Option<T>> {
        observe::get(&self.provider.gce.compute, link).await
    }

    async fn rule(&self) -> Result<Option<Rule>> {
        self.get(&names::rule(&self.provider.gce.project, &self.service.balancer_name())).await
    }

    fn record(&self, change: impl FnOnce(&mut Record)) {
        change(self.provider.records.borrow_mut().entry(self.service.uid.clone()).or_default());
    }

    fn remember(&self, served: Served) {
        self.record(|record| record.served = Some(served).filter(|_| !self.pass.is_braked()));
    }

    fn warn_of_no_nodes(&self) {
        self.pass.warn("UnAvailableLoadBalancer", "There are no available nodes for the load balancer");
    }
}

fn shows_stale_view(error: &anyhow::Error, task: Task) -> bool {
    use ErrorKind::{AlreadyExists, Invalid, MemberAlreadyExists, MemberNotFound, NotFound, Stale};
    match error.downcast_ref().map(Error::kind) {
        Some(AlreadyExists | MemberAlreadyExists | MemberNotFound | NotFound | Stale) => true,
        Some(Invalid) => task == Task::Backends,
        _ => false,
    }
}
