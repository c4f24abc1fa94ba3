//! `deckhand alibaba`: Alibaba Cloud's controller manager, for Nodes, routes and load balancers.

mod account;
mod api;
mod balancer;
mod clb;
mod config;
mod connect;
mod credentials;
pub mod doctor;
mod fields;
mod flags;
mod instances;
mod metadata;
mod metrics;
mod nlb;
mod orphans;
mod permissions;
mod preview;
mod provider_id;
mod routes;

use std::{convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::task::JoinSet;
use tracing::info;

use self::{account::Account, clb::Clb, flags::Settings, instances::Fleet, nlb::Nlb, routes::Tables};
pub use self::{balancer::annotations::reference_page, flags::Flags, permissions::access, preview::plan};
use super::{
    Brakes, Controller, Feed,
    node::{self, NODES, Nodes},
    route,
};
use crate::{
    plan::Mode,
    runtime::{
        brake,
        cache::Cache,
        client::{Client, Connection, DEFAULT_USER_AGENT, Rate, Source},
        events::Recorder,
        flags::given,
        server::{self, Health},
        shutdown::Shutdown,
        watch::Watch,
    },
};

const LEASE: &str = "ccm";
const NODE_REFRESH_PERIOD: Duration = Duration::from_mins(5);
/// Between looks at the instance of a Node that has gone silent.
const SILENT_NODE_PERIOD: Duration = Duration::from_secs(30);
const NODE_CALLS_AT_ONCE: usize = 10;

pub async fn run(flags: Flags) -> Result<()> {
    Shutdown::by_signal(async |shutdown| start(flags, shutdown).await).await
}

async fn start(Flags { controllers, process, election }: Flags, shutdown: &Shutdown) -> Result<()> {
    let settings = controllers.settle()?;
    let lease = election.place(LEASE);
    let election = election.check(LEASE)?;
    info!(program = "alibaba", version = env!("CARGO_PKG_VERSION"), "starting");

    let mut tasks = JoinSet::new();
    let prepare = async {
        let kubeconfig = given::<PathBuf>(process.kubeconfig.clone());
        let connection = Connection::open(Source::choose(kubeconfig.as_deref())).await?;
        let (metrics, health) = (&process.metrics_bind_addr, &process.health_probe_bind_addr);
        server::serve_plain(metrics, health, Health::default(), &mut tasks).await?;
        anyhow::Ok((connection, connect::connect(&settings).await?))
    };
    let Some((connection, (account, refresh))) = shutdown.unless_requested(prepare).await.transpose()? else {
        return Ok(());
    };
    tasks.spawn(refresh);

    let renewals = connection.client(DEFAULT_USER_AGENT, None);
    let brakes = brakes(&settings, &connection, lease);
    let manager = Manager { brakes, settings, account, connection, rate: process.rate(), shutdown: shutdown.clone() };
    let work = shutdown.drain(Box::pin(manager.run()));
    match election.elector(renewals) {
        Some(elector) => elector.without_watch().lead(shutdown, work).await,
        None => work.await,
    }
}

fn brakes(settings: &Settings, connection: &Arc<Connection>, (namespace, prefix): (String, String)) -> Arc<Brakes> {
    let (client, is_dry_run) = (connection.client(DEFAULT_USER_AGENT, None), settings.mode != Mode::Apply);
    Brakes::new(brake::Setup { flags: settings.brake, client, namespace, prefix, is_dry_run })
}

/// An empty variable is an unset one.
fn variable(name: &str) -> Option<String> {
    given(std::env::var(name).ok())
}

struct Manager {
    settings: Settings,
    account: Account,
    connection: Arc<Connection>,
    rate: Rate,
    shutdown: Shutdown,
    brakes: Arc<Brakes>,
}

impl Manager {
    async fn run(&self) -> Result<()> {
        // Owned here, so that the watch and the Event writers end with the lease.
        let mut tasks = JoinSet::new();
        // As in the Go program, each kind of object has a rate limit of its own.
        let (for_nodes, for_events) = (self.client(), self.client());
        let nodes = Feed::new(Cache::default());
        tasks.spawn(nodes.clone().follow(Watch::new(&for_nodes, NODES.collection(""))));

        let mut controller = |name, client| self.controller(name, client, &for_events, &mut tasks);
        let node = controller("node-controller", for_nodes.clone());
        let route = controller("route-controller", for_nodes);
        let service = controller("service-controller", self.client());
        let balancers = self.run_balancers(&nodes, &service);
        if self.settings.mode == Mode::DryRun {
            return balancers.await;
        }
        tokio::join!(
            balancers,
            self.run_nodes(&nodes, &node),
            self.run_routes(&nodes, &route),
            self.shutdown.requested()
        )
        .0
    }

    async fn run_balancers(&self, nodes: &Nodes, controller: &Controller) -> Result<()> {
        let Self { settings: Settings { enabled, sweep, .. }, account, .. } = self;
        let clb = enabled.clb.then_some(|services, waker| Clb::new(account, services, waker));
        let nlb = enabled.nlb.then_some(|services, waker| Nlb::new(account, services, waker));
        Box::pin(balancer::run(account, nodes, controller, self.client(), *sweep, clb, nlb)).await
    }

    fn client(&self) -> Client {
        self.connection.client(DEFAULT_USER_AGENT, Some(self.rate))
    }

    fn controller(
        &self,
        name: &'static str,
        client: Client,
        for_events: &Client,
        tasks: &mut JoinSet<Infallible>,
    ) -> Controller {
        let mode = self.settings.mode;
        let events = match mode {
            Mode::DryRun => Recorder::discarding(),
            Mode::Apply => {
                let (events, writer) = Recorder::core(for_events.clone(), name);
                tasks.spawn(writer);
                events
            }
        };
        Controller { client, events, mode, shutdown: self.shutdown.clone(), brakes: self.brakes.clone() }
    }

    async fn run_nodes(&self, nodes: &Nodes, controller: &Controller) {
        let Settings { enabled, nodes: batching, keeps_source_dest_check, ref routes, .. } = self.settings;
        if !enabled.node {
            return;
        }
        let fleet = Fleet {
            api: self.account.api.limited(NODE_CALLS_AT_ONCE),
            batch_size: batching.size,
            dual_stack: self.account.gates.dual_stack,
            keeps_source_dest_check,
            waits_for_routes: routes.is_some(),
        };
        let sync = node::sync::Settings {
            batching,
            refresh_period: NODE_REFRESH_PERIOD,
            initialized: None,
            failed: "SyncNodeFailed",
        };
        let lifecycle = node::lifecycle::Settings {
            period: SILENT_NODE_PERIOD,
            deleted: "DeletedNode",
            lifts_shutdown_taint: false,
        };
        tokio::join!(
            node::sync::run(&fleet, nodes, controller, sync),
            node::lifecycle::run(&fleet, nodes, controller, lifecycle)
        );
    }

    async fn run_routes(&self, nodes: &Nodes, controller: &Controller) {
        let Self { settings, account, .. } = self;
        let Some(routes) = settings.routes.as_ref().filter(|_| settings.enabled.route) else { return };
        let tables = Tables::new(&account.api, &account.vpc, &settings.config.route_tables, routes, controller);
        let settings = route::Settings {
            period: routes.period,
            gather: settings.nodes.wait,
            ownership: route::Ownership::Unmarked,
            reporting: route::Reporting::Success,
            create_failed: "CreateRouteFailed",
        };
        route::run(&tables, nodes, controller, settings).await;
    }
}
