//! The service loop: when each load balancer is looked at, and for what. The provider does the looking.

mod agenda;
mod backends;
mod object;
mod once;
mod pass;
mod sweep;
mod update;

use std::{sync::Arc, time::Duration};

use anyhow::Result;

use self::{agenda::Agenda, backends::Backends};
pub use self::{
    object::{Ingress, Port, SERVICES, Service, Target},
    once::once,
    pass::{Pass, Report, Task},
    sweep::{PAUSE, SweepFlags},
    update::Update,
};
use super::{
    Changes, Controller, Feed,
    node::{Node, Nodes},
};
use crate::runtime::client::Client;

/// Keyed by `namespace/name`.
pub type Services = Arc<Feed<Service>>;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Claim {
    /// It should have a load balancer of this provider's.
    Wanted,
    /// It carries this provider's finalizer, and is being deleted or no longer asks for one.
    Released,
    NotOurs,
}

/// A failure that only an edit of the Service can mend.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Invalid(pub anyhow::Error);

pub trait Balancers {
    /// All that decides whether and how a Node serves. A change to anything else wakes no Service.
    type Backend: PartialEq;

    fn claim(&self, service: &Service) -> Claim;

    fn backend(&self, node: &Node) -> Option<Self::Backend>;

    fn follows_nodes(&self, _service: &Service) -> bool {
        true
    }

    /// Whether some controller has given the Service what it now asks for, as far as the Service tells.
    fn is_served(&self, service: &Service) -> bool {
        !service.ingress.is_empty()
    }

    /// For a Service that is written as another account than the loop's.
    fn client_for(&self, _service: &Service) -> Option<Client> {
        None
    }

    /// Does [`Pass::task`]. The finalizer must be on before the first write to the cloud, and off after the last.
    /// One Service never has two passes at a time. An error becomes a Warning, and the task is tried again.
    async fn reconcile(&self, pass: &Pass<'_, Self::Backend>) -> Result<()>;

    /// The reason of that Warning.
    fn failure_reason(&self, task: Task) -> &'static str;

    /// Comes before each sweep's passes: the time to forget what is remembered of the cloud, or to list it once.
    async fn begin_sweep(&self) -> Result<()> {
        Ok(())
    }
}

pub struct Settings {
    /// Labels the queue's metrics.
    pub name: &'static str,
    /// Passes under way at once. Most only wait for the cloud, whose client has its own limit.
    pub passes: usize,
    /// Changes to Nodes are gathered until there has been none for this long, and for at most ten times as long.
    pub gather: Duration,
    pub sweep: SweepFlags,
    /// Whether a teardown goes on after somebody has taken the finalizer off by hand.
    pub outlasts_finalizer: bool,
    /// Keys of Services whose backends changed in a way that only the provider sees.
    pub backend_changes: Arc<Changes>,
}

pub async fn run(
    balancers: &impl Balancers,
    services: &Services,
    nodes: &Nodes,
    controller: &Controller,
    settings: Settings,
) {
    let listed = async { tokio::join!(services.listed(), nodes.listed()) };
    if controller.shutdown.unless_requested(listed).await.is_some() {
        let backends = Backends::new(nodes, |node| balancers.backend(node));
        Agenda::new(balancers, services, &backends, controller, &settings).run(nodes).await;
    }
}

impl Service {
    /// What both clouds call its load balancer, unless it says otherwise. It is also their mark of ownership.
    pub fn balancer_name(&self) -> String {
        "a".chars().chain(self.uid.chars().filter(|c| *c != '-')).take(32).collect()
    }
}

/// Whether both clouds could have derived `name` from a Service's UID.
pub fn is_balancer_name(name: &str) -> bool {
    name.len() == 32 && name.starts_with('a') && name.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
