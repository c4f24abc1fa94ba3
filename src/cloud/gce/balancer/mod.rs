//! Load balancers for Services: external ones on target pools, internal ones on instance groups.
//!
//! A [`visit`] reads one Service's resources, has [`plan`] work out the steps, and carries them out.

mod claim;
mod cluster_id;
mod fleet;
mod gcloud;
mod inspection;
mod names;
mod observe;
mod once;
mod orphans;
mod plan;
mod resources;
mod survey;
mod usage;
mod visit;
mod wanted;

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;

pub use self::inspection::{IdState, inspect_id};
use self::{
    claim::Claims,
    cluster_id::ClusterId,
    fleet::{Backend, Roster},
    survey::Survey,
    visit::{Record, Shared, Visit},
};
use super::api::Gce;
use crate::{
    cloud::{
        Controller,
        node::{Node, Nodes},
        service::{self, Balancers, Claim, Pass, Service, Services, Settings, SweepFlags, Task},
    },
    runtime::client::Client,
};

/// A pass mostly waits for operations, and the client keeps to the quota, so fewer would only make Services wait.
const FEWEST_PASSES: usize = 16;
const GATHER_NODES_FOR: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, clap::Args)]
#[group(id = "load-balancers")]
#[command(next_help_heading = "Load balancers")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Flags {
    /// Make a new cluster ID even though Services have load balancers that were named after a lost one
    #[arg(long)]
    allow_untagged_cloud: bool,
    /// Leave new external Services without a class to ingress-gce
    #[arg(long)]
    enable_rbs_default_l4_netlb: bool,
    /// Annotate each Service with the name of its target pool or backend service
    #[arg(long)]
    enable_l4_lb_annotations: bool,
    /// Deny all traffic to an external load balancer's address that its own rules do not allow
    #[arg(long)]
    enable_l4_deny_firewall: bool,
    /// Delete deny rules with their Service, and at each sync while --enable-l4-deny-firewall is off
    #[arg(long)]
    enable_l4_deny_firewall_rollback_cleanup: bool,
    #[command(flatten)]
    sweep: SweepFlags,
}

impl Flags {
    pub fn check(&self) -> Result<()> {
        anyhow::ensure!(
            self.enable_l4_deny_firewall_rollback_cleanup || !self.enable_l4_deny_firewall,
            "--enable-l4-deny-firewall needs --enable-l4-deny-firewall-rollback-cleanup, or its rules would leak"
        );
        Ok(())
    }

    fn deny(&self) -> plan::Deny {
        match (self.enable_l4_deny_firewall, self.enable_l4_deny_firewall_rollback_cleanup) {
            (true, _) => plan::Deny::Keep,
            (false, true) => plan::Deny::Remove,
            (false, false) => plan::Deny::Ignore,
        }
    }
}

pub struct Context<'a> {
    pub gce: &'a Gce,
    pub flags: &'a Flags,
    pub services: &'a Services,
    pub nodes: &'a Nodes,
    pub controller: &'a Controller,
    /// Reads and makes the cluster ID.
    pub provider_client: Client,
    /// Whether the `service` controller is on.
    pub takes_classless: bool,
    /// The account of the `gke-service` controller, if that is on.
    pub classed_client: Option<Client>,
    pub workers: usize,
}

/// One loop serves both controllers. A Service loses its class when it changes type, so two could meet on it.
pub async fn run(context: Context<'_>) {
    let Context { gce, flags, services, nodes, controller, provider_client, takes_classless, classed_client, workers } =
        context;
    let claims = Claims {
        classless: takes_classless,
        classed: classed_client.is_some(),
        leaves_new_external: flags.enable_rbs_default_l4_netlb,
        leaves_new_internal: gce.config.has_alpha_feature("ILBSubsets"),
    };
    let provider = Provider {
        gce,
        flags,
        services,
        claims,
        classed_client,
        cluster_id: ClusterId::new(provider_client, controller.mode),
        roster: Roster::default(),
        survey: Survey::new(),
        shared: Shared::default(),
        records: RefCell::default(),
    };
    if let Some(report) = crate::plan::Report::current() {
        return Box::pin(provider.once(nodes, controller, report)).await;
    }
    let settings = Settings {
        name: "service",
        passes: workers.max(FEWEST_PASSES),
        gather: GATHER_NODES_FOR,
        sweep: flags.sweep,
        outlasts_finalizer: true,
        backend_changes: Arc::default(),
    };
    usage::publish();
    service::run(&provider, services, nodes, controller, settings).await;
}

struct Provider<'a> {
    gce: &'a Gce,
    flags: &'a Flags,
    services: &'a Services,
    claims: Claims,
    classed_client: Option<Client>,
    cluster_id: ClusterId,
    roster: Roster,
    survey: Survey,
    shared: Shared,
    /// By the Service's UID.
    records: RefCell<HashMap<String, Record>>,
}

impl Balancers for Provider<'_> {
    type Backend = Backend;

    fn claim(&self, service: &Service) -> Claim {
        self.claims.claim(service)
    }

    fn backend(&self, node: &Node) -> Option<Backend> {
        Backend::of(self.gce, node)
    }

    fn client_for(&self, service: &Service) -> Option<Client> {
        self.classed_client.clone().filter(|_| service.spec.load_balancer_class.is_some())
    }

    async fn reconcile(&self, pass: &Pass<'_, Backend>) -> Result<()> {
        Visit::pay(self, pass).await
    }

    fn failure_reason(&self, task: Task) -> &'static str {
        match task {
            Task::Backends => "UpdateLoadBalancerFailed",
            Task::Sync | Task::Sweep | Task::TearDown => "SyncLoadBalancerFailed",
        }
    }

    async fn begin_sweep(&self) -> Result<()> {
        let services = self.services.snapshot().await;
        let present: HashSet<_> = services.iter().map(|service| &service.uid).collect();
        self.records.borrow_mut().retain(|uid, _| present.contains(uid));
        self.roster.doubt();
        self.survey.renew().await;
        Ok(())
    }
}
