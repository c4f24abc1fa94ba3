//! Who runs the Node loops for which Nodes. Each Node has one owner for each loop.

use futures::future::OptionFuture;

use super::{Controllers, Crew, Name};
use crate::{
    cloud::{
        Controller, Feed,
        gce::gke::{
            tenant::{self, PROVIDER_CONFIGS, ProviderConfig, Tenant, Tenants},
            topology,
        },
        node::Nodes,
    },
    plan::Report,
    runtime::{cache::Cache, watch::Watch},
};

const ACCOUNT: &str = "gke-tenant-controller-manager";

impl Controllers<'_> {
    /// For the default controllers, which leave tenants' Nodes to the tenants.
    pub(super) fn default_crew(&self) -> Crew<'_> {
        let has_tenants = self.lineup.names.contains(&Name::Tenants);
        let nodes = if has_tenants { tenant::unlabelled(self.nodes()) } else { self.nodes().clone() };
        Crew {
            gce: self.fenced.as_ref().unwrap_or(self.gce),
            nodes,
            account: "node-controller",
            brakes: self.brakes.clone(),
        }
    }

    pub(super) async fn serve_tenants(&self) {
        let (configs, controller) = (Feed::new(Cache::default()), self.keeper());
        self.tasks.borrow_mut().spawn(configs.clone().follow(self.configs_watch()));
        let serve = async |tenant: &Tenant| {
            let (crew, mapped) = (self.crews_of(tenant), self.unclaimed(tenant, Name::Ipam));
            let ranges = tenant.ipam.as_ref().map(|settings| self.assign_ranges(crew(Name::Ipam), settings, mapped));
            let (sync, lifecycle) = (self.sync_nodes(crew(Name::Node)), self.delete_nodes(crew(Name::Lifecycle)));
            tokio::join!(sync, lifecycle, OptionFuture::from(ranges));
        };
        self.tenants(&configs, &controller).run(serve).await;
    }

    pub(super) async fn plan_tenants(&self, report: &Report) {
        let (configs, controller) = (Feed::new(Cache::default()), self.keeper());
        let plan = async |tenant: &Tenant| {
            let crew = self.crews_of(tenant);
            self.delete_nodes(crew(Name::Lifecycle)).await;
            self.sync_nodes(crew(Name::Node)).await;
            let Some(settings) = &tenant.ipam else { return };
            self.assign_ranges(crew(Name::Ipam), settings, None).await;
            if let Some(nodes) = self.unclaimed(tenant, Name::Ipam).filter(|_| settings.keeps_topology) {
                topology::once(self.gce, nodes, &controller, report).await;
            }
        };
        if report.read("ProviderConfigs", configs.fill(&self.configs_watch())).await.is_some() {
            self.tenants(&configs, &controller).once(report, plan).await;
        }
    }

    fn tenants<'a>(&'a self, configs: &'a Feed<ProviderConfig>, controller: &'a Controller) -> Tenants<'a> {
        Tenants { gce: self.gce, nodes: self.nodes(), configs, controller, ipam: &self.lineup.flags.ipam }
    }

    fn configs_watch(&self) -> Watch {
        Watch::new(&self.accounts.own(), PROVIDER_CONFIGS.collection(""))
    }

    /// As in the Go program, the tenants' account writes the Events, and the process itself the `ProviderConfigs`.
    fn keeper(&self) -> Controller {
        Controller { client: self.accounts.own(), ..self.controller(ACCOUNT, ACCOUNT) }
    }

    /// One for each of the tenant's loops. They share a brake, which counts no other tenant's Nodes.
    fn crews_of<'a>(&'a self, tenant: &'a Tenant) -> impl Fn(Name) -> Crew<'a> {
        let brakes = self.brakes.of_tenant(&tenant.name);
        move |name| {
            let nodes = self.unclaimed(tenant, name).unwrap_or(&tenant.nodes).clone();
            Crew { gce: &tenant.gce, nodes, account: ACCOUNT, brakes: brakes.clone() }
        }
    }

    /// A supervisor's Nodes and the unlabelled ones, unless the default controller `name` has those.
    fn unclaimed<'a>(&self, tenant: &'a Tenant, name: Name) -> Option<&'a Nodes> {
        tenant.with_unlabelled.as_ref().filter(|_| !self.lineup.names.contains(&name))
    }
}
