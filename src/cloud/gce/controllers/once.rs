//! One round of each controller, for a plan.

use super::{Controllers, Name};
use crate::{
    cloud::{
        Feed,
        gce::gke::{Catalog, param_set::ParamSets, topology},
        node::NODES,
    },
    plan::Report,
    runtime::{cache::Cache, watch::Watch},
};

impl Controllers<'_> {
    /// In the order in which each builds on what those before it would have done to the Nodes.
    pub async fn once(&self, report: &Report) {
        let nodes = self.nodes.get_or_init(|| Feed::new(Cache::default()));
        let listing = Watch::new(&self.accounts.own(), NODES.collection(""));
        if report.read("Nodes", nodes.fill(&listing)).await.is_none() {
            return;
        }
        let is_on = |name| self.lineup.names.contains(&name);
        if is_on(Name::Lifecycle) {
            self.delete_nodes(self.default_crew()).await;
        }
        if is_on(Name::Node) {
            self.sync_nodes(self.default_crew()).await;
        }
        self.plan_networks(report).await;
        if is_on(Name::Route) {
            self.keep_routes().await;
        }
        if is_on(Name::Service) || is_on(Name::GkeService) {
            // With no watch: they are listed once, when the plan is ready for them.
            self.services.get_or_init(|| Feed::new(Cache::across_namespaces()));
            self.keep_balancers(&self.lineup.names, self.shutdown.clone()).await;
        }
    }

    /// The parameter sets, then the pod ranges that depend on them, the topology, and the tenants.
    async fn plan_networks(&self, report: &Report) {
        let (ipam, default_pod_range) = (self.lineup.ipam.as_ref(), self.lineup.default_pod_range);
        let (controller, catalog) =
            (self.own_controller(Name::ParamSets.full()), self.catalog.get_or_init(Catalog::default));
        let has_tenants = self.lineup.names.contains(&Name::Tenants);
        let tenants_join = has_tenants && self.lineup.flags.ipam.joins_networks();
        let is_needed =
            default_pod_range.is_some() || tenants_join || ipam.is_some_and(|settings| settings.joins_networks);
        let is_read = is_needed && catalog.fill(&controller.client, report).await.is_some();
        if let Some(range) = default_pod_range.filter(|_| is_read) {
            ParamSets::new(self.gce, self.nodes(), catalog, &controller, range).once(report).await;
        }
        if let Some(settings) = ipam.filter(|settings| is_read || !settings.joins_networks) {
            self.assign_ranges(self.default_crew(), settings, None).await;
        }
        if ipam.is_some_and(|settings| settings.keeps_topology) {
            topology::once(self.gce, self.nodes(), &controller, report).await;
        }
        if has_tenants && (is_read || !tenants_join) {
            self.plan_tenants(report).await;
        }
    }
}
