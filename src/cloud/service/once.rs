//! One pass for each Service, with no retry: for a dry run that ends, and for a plan.

use std::sync::Arc;

use anyhow::Result;
use futures::{StreamExt as _, stream};

use super::{Balancers, Claim, Invalid, Pass, Report, Service, Services, Task, backends::Backends};
use crate::{
    cloud::{Controller, cause, node::Nodes},
    plan,
};

/// `passes` run at a time. A plan takes in their failures itself.
pub async fn once(
    balancers: &impl Balancers,
    services: &Services,
    nodes: &Nodes,
    controller: &Controller,
    passes: usize,
) -> Vec<Report> {
    nodes.listed().await;
    let backends = &Backends::new(nodes, |node| balancers.backend(node));
    let pass = &async |task, service| {
        let pass = Pass::new(task, service, controller, services, backends);
        let outcome = Box::pin(balancers.reconcile(&pass)).await;
        pass.end(outcome)
    };
    let claimed = services.snapshot().await.into_iter().filter_map(|service| {
        let task = match balancers.claim(&service) {
            Claim::Wanted => Task::Sync,
            Claim::Released => Task::TearDown,
            Claim::NotOurs => return None,
        };
        Some(async move {
            let Some(plan) = plan::Report::current() else { return Some(pass(task, service).await) };
            plan.plan(cause(&service.reference()), rehearse(balancers, plan, task, service, pass)).await;
            None
        })
    });
    let reports: Vec<_> = stream::iter(claimed).buffer_unordered(passes.max(1)).collect().await;
    reports.into_iter().flatten().collect()
}

/// A Service that is invalid, and that the running controller has not served either, is no worse off after a swap.
async fn rehearse(
    balancers: &impl Balancers,
    plan: &plan::Report,
    task: Task,
    service: Arc<Service>,
    pass: impl AsyncFn(Task, Arc<Service>) -> Report,
) -> Result<()> {
    let Report { service: updated, outcome, .. } = pass(task, service.clone()).await;
    let Err(error) = outcome else { return Ok(()) };
    if task == Task::TearDown || !error.is::<Invalid>() || balancers.is_served(&service) {
        return Err(error);
    }
    plan.note(&cause(&service.reference()), format!("Not served as it asks, before or after a swap: {error:#}"));
    // What it has already keeps following the Nodes.
    if service.ingress.is_empty() { Ok(()) } else { pass(Task::Backends, updated).await.outcome.map(drop) }
}
