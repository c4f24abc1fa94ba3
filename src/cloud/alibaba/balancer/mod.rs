//! What classic (CLB) and network (NLB) load balancers share. Watches Services, their endpoints and gated Pods;
//! writes the Services' finalizers, labels and status, and the Pods' readiness gates. A [`Product`] does the rest.

pub mod annotations;
pub mod backends;
mod by_tag;
mod claim;
mod hash;
mod job;
pub mod names;
mod neighbours;
mod once;
mod precheck;
mod reconcile;
mod request;
pub mod tags;

use std::{sync::Arc, time::Duration};

use anyhow::Result;

use self::{
    backends::{Group, Interfaces, Slot, Workloads},
    precheck::Precheck,
    reconcile::Reconciler,
};
pub use self::{
    by_tag::ByTag,
    claim::Kind,
    job::Job,
    neighbours::{Neighbours, others_naming},
    precheck::Finding,
    reconcile::{ID_LABEL, SECURITY_GROUP_LABEL},
    request::{Request, served_on},
};
use super::account::Account;
use crate::{
    cloud::{
        Changes, Controller, Feed,
        node::Nodes,
        service::{self, Ingress, SERVICES, Services, Settings, SweepFlags},
    },
    plan::Mode,
    runtime::{cache::Cache, client::Client, watch::Watch},
};

const GATHER_NODE_CHANGES: Duration = Duration::from_millis(200);

/// The cloud's side of one kind of load balancer.
pub trait Product {
    const KIND: Kind;

    /// What a good pass leaves to the next [`Depth::Backends`] one, such as ids. Any failure drops it.
    type Memory;

    /// The server groups that the Service asks for. Of two with one name or one user's group, the first counts.
    fn slots(&self, job: &Job<'_>) -> Result<Vec<Slot>>;

    /// The finalizer is on. At [`Depth::Backends`] this is not even called while `groups` are as they were last time.
    async fn ensure(
        &self,
        job: &Job<'_>,
        depth: Depth,
        groups: &[Group],
        memory: Option<Self::Memory>,
    ) -> Result<Ensured<Self::Memory>>;

    /// Removes what was made for the Service, or lets go of it. The labels, the status and the finalizer go next.
    async fn tear_down(&self, job: &Job<'_>) -> Result<()>;
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Depth {
    /// The Service changed: the load balancer, its listeners and its groups.
    Full,
    /// It did not, and edits in the console last: only groups and backends. A missing group is made, and none deleted.
    Backends,
    /// It changed in a way that cannot be carried out: only the backends of the groups that exist.
    Existing,
}

pub struct Ensured<M> {
    pub id: String,
    /// `None` leaves the status as it is.
    pub ingress: Option<Vec<Ingress>>,
    /// Beside the hash and the id. `None` removes one.
    pub labels: Vec<(&'static str, Option<String>)>,
    pub memory: M,
}

/// What the controllers of both kinds read.
struct Shared<'a> {
    account: &'a Account,
    controller: &'a Controller,
    nodes: &'a Nodes,
    services: Services,
    workloads: Workloads,
    interfaces: Interfaces<'a>,
    precheck: Precheck,
    sweep: SweepFlags,
}

/// Runs the controllers that are turned on until shutdown. A dry run ends when it has written its report.
///
/// A product is made from the cache of Services, and a place for the keys of those that should have another pass.
pub async fn run<C: Product, N: Product>(
    account: &Account,
    nodes: &Nodes,
    controller: &Controller,
    for_pods: Client,
    sweep: SweepFlags,
    clb: Option<impl FnOnce(Services, Arc<Changes>) -> C>,
    nlb: Option<impl FnOnce(Services, Arc<Changes>) -> N>,
) -> Result<()> {
    if clb.is_none() && nlb.is_none() && controller.mode == Mode::Apply {
        return Ok(());
    }
    let shared = Shared {
        account,
        controller,
        nodes,
        services: Feed::new(Cache::across_namespaces()),
        workloads: Workloads::new(for_pods, account.gates.endpoint_slices),
        interfaces: Interfaces::new(account),
        precheck: Precheck::default(),
        sweep,
    };
    let wakers: [Arc<Changes>; 2] = Default::default();
    let clb = clb.map(|make| make(shared.services.clone(), wakers[0].clone()));
    let nlb = nlb.map(|make| make(shared.services.clone(), wakers[1].clone()));
    if let Some(report) = crate::plan::Report::current() {
        Box::pin(shared.once(clb, nlb, report)).await;
        return Ok(());
    }
    let work = async {
        // A CLB's pass never waits for a job, so few are needed beyond those that are calling the cloud.
        let passes = account.limits.services;
        tokio::join!(serve(&shared, clb, passes.max(32), &wakers[0]), serve(&shared, nlb, passes.max(64), &wakers[1]));
        if controller.mode == Mode::DryRun && !controller.shutdown.is_requested() {
            shared.precheck.publish(&controller.client).await?;
        }
        Ok(())
    };
    let wake = |service: &str| wakers.iter().for_each(|waker| waker.note(service.into()));
    let services = Watch::new(&controller.client, SERVICES.collection(""));
    tokio::select! {
        outcome = work => outcome,
        never = shared.services.clone().follow(services) => match never {},
        never = shared.workloads.follow(wake) => match never {},
    }
}

async fn serve<P: Product>(shared: &Shared<'_>, product: Option<P>, passes: usize, waker: &Arc<Changes>) {
    let Some(product) = product else {
        // Nobody else would empty it.
        let discard = async {
            while !shared.controller.shutdown.is_requested() {
                waker.take().await;
            }
        };
        if shared.controller.mode == Mode::Apply {
            shared.controller.shutdown.unless_requested(discard).await;
        }
        return;
    };
    let (reconciler, Shared { services, nodes, controller, .. }) = (Reconciler::new(shared, product), shared);
    if controller.mode == Mode::DryRun {
        let reports =
            controller.shutdown.unless_requested(service::once(&reconciler, services, nodes, controller, passes));
        for report in reports.await.into_iter().flatten() {
            if let Err(error) = &report.outcome {
                shared.precheck.note_failure(P::KIND, &report.service, error);
            }
        }
        return;
    }
    let settings = Settings {
        name: P::KIND.controller(),
        passes,
        gather: GATHER_NODE_CHANGES,
        sweep: shared.sweep,
        outlasts_finalizer: false,
        backend_changes: waker.clone(),
    };
    service::run(&reconciler, services, nodes, controller, settings).await;
}
