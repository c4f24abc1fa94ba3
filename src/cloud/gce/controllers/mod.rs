//! Which controllers run, and with what.

mod handover;
mod names;
mod once;
mod tenants;

use std::{
    cell::{OnceCell, RefCell},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use futures::{FutureExt as _, future::join_all};
use ipnet::IpNet;
use tokio::task::JoinSet;
use tracing::{info, warn};

pub use self::names::Name;
use self::{handover::Handover, names::Choice};
use super::{
    api::Gce,
    balancer,
    gke::{self, Catalog, param_set::ParamSets},
    ipam::{self, Ranges},
    process::Accounts,
    routes::NetworkRoutes,
};
use crate::{
    cloud::{
        Brakes, Controller, Feed,
        node::{self, NODES, Nodes},
        route,
        service::{SERVICES, Services},
    },
    plan::Mode,
    runtime::{
        brake,
        cache::Cache,
        client::{Client, Resource},
        events::Recorder,
        flags,
        queue::Batching,
        shutdown::Shutdown,
        watch::Watch,
    },
};

/// Nodes that join together are looked up together.
const NODE_BATCHES: Batching = Batching { size: 200, wait: Duration::from_millis(100), workers: 4 };

#[derive(clap::Args)]
#[command(next_help_heading = "Controllers")]
#[group(id = "gce-controllers")]
pub struct Flags {
    /// Controllers to run: `*` is the default set, `name` adds one and `-name` removes one
    #[arg(long, value_name = "NAMES", default_value = "*", value_delimiter = ',')]
    controllers: Vec<Choice>,
    /// The start of the names of routes
    #[arg(long, value_name = "NAME", default_value = "kubernetes")]
    cluster_name: String,
    /// The range that pods' addresses come from, or one for each IP family
    #[arg(long, value_name = "CIDRS", default_value = "", hide_default_value = true)]
    cluster_cidr: Ranges,
    /// Keep a route to each Node's pod ranges
    #[arg(long, default_value = "true")]
    configure_cloud_routes: bool,
    /// Time between listings of the routes
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = flags::duration)]
    route_reconciliation_period: Duration,
    /// Time between looks for the instance of a Node that is not Ready
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = flags::duration)]
    node_monitor_period: Duration,
    /// Time between refreshes of Nodes' addresses
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = flags::positive_duration)]
    node_status_update_frequency: Duration,
    /// Services to work on at once, if that is more than deckhand would by itself
    #[arg(long, value_name = "COUNT", default_value_t = 1)]
    concurrent_service_syncs: usize,
    /// Let the controller gke-tenant run, and read no instance outside its Node's own project
    #[arg(long = "enable-gke-tenant-controller")]
    tenants: bool,

    #[command(flatten)]
    ipam: ipam::Flags,
    #[command(flatten)]
    balancer: balancer::Flags,
    #[command(flatten)]
    brake: brake::Flags,
}

/// The flags, checked against each other.
pub struct Lineup {
    pub names: Vec<Name>,
    ipam: Option<ipam::Settings>,
    /// The range that the default `GKENetworkParamSet` names, if its controller runs.
    default_pod_range: Option<IpNet>,
    flags: Flags,
    /// The namespace and name of the leader's lease. The brakes' are named after it.
    lease: (String, String),
}

impl Lineup {
    pub fn new(flags: Flags, lease: (String, String)) -> Result<Self> {
        flags.balancer.check()?;
        let mut names = names::chosen(&flags.controllers);
        let ipam = if names.contains(&Name::Ipam) { flags.ipam.settings(&flags.cluster_cidr)? } else { None };
        if names.contains(&Name::Tenants) && !flags.tenants {
            warn!("the controller gke-tenant runs only with --enable-gke-tenant-controller");
        }
        names.retain(|name| match name {
            Name::Tenants => flags.tenants,
            Name::Route => flags.configure_cloud_routes,
            Name::Ipam => ipam.is_some(),
            _ => true,
        });
        ensure!(
            !names.contains(&Name::Route) || !flags.cluster_cidr.0.is_empty(),
            "routes need --cluster-cidr: give it, or turn them off with --configure-cloud-routes=false"
        );
        let default_pod_range = names.contains(&Name::ParamSets).then(|| {
            let ipv4 = flags.cluster_cidr.0.iter().copied().find(|range| range.addr().is_ipv4());
            ipv4.filter(|_| flags.ipam.takes_aliases())
                .context("gkenetworkparamset needs --cidr-allocator-type=CloudAllocator and an IPv4 --cluster-cidr")
        });
        Ok(Self { names, ipam, default_pod_range: default_pod_range.transpose()?, flags, lease })
    }

    /// Its flags, and the namespace and prefix of its Leases.
    pub fn brake(&self) -> (brake::Flags, (&str, &str)) {
        (self.flags.brake, (&self.lease.0, &self.lease.1))
    }

    pub fn balancer(&self) -> &balancer::Flags {
        &self.flags.balancer
    }

    /// GKE's own kinds, as far as these controllers read them.
    pub fn custom_resources(&self) -> Vec<Resource> {
        let ipam = self.ipam.as_ref();
        let reads_networks = self.names.contains(&Name::ParamSets) || ipam.is_some_and(|ipam| ipam.joins_networks);
        let kinds = [
            (reads_networks, gke::NETWORKS.resource),
            (reads_networks, gke::SETS.resource),
            (ipam.is_some_and(|ipam| ipam.keeps_topology), gke::topology::TOPOLOGIES.resource),
            (self.names.contains(&Name::Tenants), gke::tenant::PROVIDER_CONFIGS),
        ];
        kinds.into_iter().filter_map(|(is_read, resource)| is_read.then_some(resource)).collect()
    }

    pub fn expects_tenants(&self) -> bool {
        self.flags.tenants
    }
}

/// The project, the Nodes, the account and the deletion brake of one Node loop.
struct Crew<'a> {
    gce: &'a Gce,
    nodes: Nodes,
    account: &'static str,
    brakes: Arc<Brakes>,
}

pub struct Controllers<'a> {
    gce: &'a Gce,
    /// The same, for the Node loops of a cluster with tenants.
    fenced: Option<Gce>,
    accounts: &'a Accounts,
    lineup: &'a Lineup,
    mode: Mode,
    shutdown: &'a Shutdown,
    /// Watched from its first use on, so that a process on standby holds nothing.
    nodes: OnceCell<Nodes>,
    services: OnceCell<Services>,
    catalog: OnceCell<Catalog>,
    balancers: Handover,
    tasks: RefCell<JoinSet<Infallible>>,
    brakes: Arc<Brakes>,
}

impl<'a> Controllers<'a> {
    pub fn new(gce: &'a Gce, accounts: &'a Accounts, lineup: &'a Lineup, mode: Mode, shutdown: &'a Shutdown) -> Self {
        let (flags, client, (namespace, prefix)) = (lineup.flags.brake, accounts.own(), lineup.lease.clone());
        Self {
            brakes: Brakes::new(brake::Setup { flags, client, namespace, prefix, is_dry_run: mode != Mode::Apply }),
            gce,
            fenced: lineup.expects_tenants().then(|| gce.fenced(None)),
            accounts,
            lineup,
            mode,
            shutdown,
            nodes: OnceCell::new(),
            services: OnceCell::new(),
            catalog: OnceCell::new(),
            balancers: Handover::default(),
            tasks: RefCell::default(),
        }
    }

    /// Ends at shutdown.
    pub async fn run(&self, names: Vec<Name>) {
        info!(controllers = names.iter().map(|name| name.full()).collect::<Vec<_>>().join(","), "running");
        let running = names.iter().filter_map(|name| match name {
            Name::Node => Some(self.sync_nodes(self.default_crew()).boxed_local()),
            Name::Lifecycle => Some(self.delete_nodes(self.default_crew()).boxed_local()),
            Name::Route => Some(self.keep_routes().boxed_local()),
            Name::Ipam => Some(
                self.assign_ranges(self.default_crew(), self.lineup.ipam.as_ref()?, Some(self.nodes())).boxed_local(),
            ),
            Name::Tenants => Some(self.serve_tenants().boxed_local()),
            // It is served by the same loop.
            Name::GkeService if names.contains(&Name::Service) => None,
            Name::Service | Name::GkeService => {
                let serve = async |names: &[Name], stop| self.keep_balancers(names, stop).await;
                Some(self.balancers.widen(&names, self.shutdown, serve).boxed_local())
            }
            Name::ParamSets => Some(self.check_param_sets(self.lineup.default_pod_range?).boxed_local()),
        });
        tokio::join!(join_all(running), self.shutdown.requested());
    }

    async fn sync_nodes(&self, crew: Crew<'_>) {
        let settings = node::sync::Settings {
            batching: NODE_BATCHES,
            refresh_period: self.lineup.flags.node_status_update_frequency,
            initialized: Some("Synced"),
            failed: "InitializationFailed",
        };
        let controller = Controller { brakes: crew.brakes, ..self.controller(crew.account, "cloud-node-controller") };
        node::sync::run(crew.gce, &crew.nodes, &controller, settings).await;
    }

    async fn delete_nodes(&self, crew: Crew<'_>) {
        let period = self.lineup.flags.node_monitor_period;
        let settings = node::lifecycle::Settings { period, deleted: "DeletingNode", lifts_shutdown_taint: true };
        let controller =
            Controller { brakes: crew.brakes, ..self.controller(crew.account, "cloud-node-lifecycle-controller") };
        node::lifecycle::run(crew.gce, &crew.nodes, &controller, settings).await;
    }

    async fn keep_routes(&self) {
        let flags = &self.lineup.flags;
        let settings = route::Settings {
            period: flags.route_reconciliation_period,
            gather: Duration::from_millis(200),
            ownership: route::Ownership::Marked,
            reporting: route::Reporting::Outcome,
            create_failed: "FailedToCreateRoute",
        };
        let routes = NetworkRoutes::new(self.gce, &flags.cluster_name, &flags.cluster_cidr.0);
        route::run(&routes, self.nodes(), &self.controller("route-controller", "route_controller"), settings).await;
    }

    /// `mapped` are the Nodes for the `NodeTopology`, if this is the one allocator that keeps it.
    async fn assign_ranges(&self, crew: Crew<'_>, settings: &ipam::Settings, mapped: Option<&Nodes>) {
        let controller = self.controller(crew.account, "cidrAllocator");
        let topology = async {
            if let Some(nodes) = mapped.filter(|_| settings.keeps_topology) {
                gke::topology::run(self.gce, nodes, &self.own_controller("cidrAllocator")).await;
            }
        };
        tokio::join!(ipam::run(crew.gce, &crew.nodes, &controller, settings, self.catalog_for(settings)), topology);
    }

    async fn check_param_sets(&self, default_pod_range: IpNet) {
        let controller = self.own_controller(Name::ParamSets.full());
        ParamSets::new(self.gce, self.nodes(), self.catalog(), &controller, default_pod_range).run().await;
    }

    /// `names` holds the service controllers whose leases are held.
    async fn keep_balancers(&self, names: &[Name], shutdown: Shutdown) {
        let flags = &self.lineup.flags;
        let takes_classless = names.contains(&Name::Service);
        let account = if takes_classless { "service-controller" } else { "gke-service-controller" };
        balancer::run(balancer::Context {
            gce: self.gce,
            flags: &flags.balancer,
            services: self.services(),
            nodes: self.nodes(),
            controller: &Controller { shutdown, ..self.controller(account, "service-controller") },
            provider_client: self.accounts.of("cloud-provider"),
            takes_classless,
            classed_client: names.contains(&Name::GkeService).then(|| self.accounts.of("gke-service-controller")),
            workers: flags.concurrent_service_syncs,
        })
        .await;
    }

    fn nodes(&self) -> &Nodes {
        self.nodes.get_or_init(|| {
            let nodes = Feed::new(Cache::default());
            let watch = Watch::new(&self.accounts.own(), NODES.collection(""));
            self.tasks.borrow_mut().spawn(nodes.clone().follow(watch));
            nodes
        })
    }

    fn services(&self) -> &Services {
        self.services.get_or_init(|| {
            let services = Feed::new(Cache::across_namespaces());
            let watch = Watch::new(&self.accounts.own(), SERVICES.collection(""));
            self.tasks.borrow_mut().spawn(services.clone().follow(watch));
            services
        })
    }

    fn catalog(&self) -> &Catalog {
        self.catalog.get_or_init(|| {
            let catalog = Catalog::default();
            self.tasks.borrow_mut().spawn(catalog.clone().follow(self.accounts.own()));
            catalog
        })
    }

    fn catalog_for(&self, settings: &ipam::Settings) -> Option<&Catalog> {
        settings.joins_networks.then(|| self.catalog())
    }

    /// Its Events name `component` as their source, and have a rate limit of their own.
    fn controller(&self, account: &'static str, component: &'static str) -> Controller {
        self.acting_as(|| self.accounts.of(account), component)
    }

    /// With the process's own credentials, which the Go program uses for GKE's kinds.
    fn own_controller(&self, component: &'static str) -> Controller {
        self.acting_as(|| self.accounts.own(), component)
    }

    fn acting_as(&self, client: impl Fn() -> Client, component: &'static str) -> Controller {
        let events = match self.mode {
            Mode::DryRun => Recorder::discarding(),
            Mode::Apply => {
                let (events, writer) = Recorder::core_while_held(client(), component);
                // It ends after its loop, which for a tenant is long before the process does.
                tokio::spawn(writer);
                events
            }
        };
        Controller {
            client: client(),
            events,
            mode: self.mode,
            shutdown: self.shutdown.clone(),
            brakes: self.brakes.clone(),
        }
    }
}
