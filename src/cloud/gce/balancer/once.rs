//! Every Service's first pass and the search for orphans, for a plan.

use super::{FEWEST_PASSES, Provider, orphans::Inventory};
use crate::{
    cloud::{
        Controller,
        node::Nodes,
        service::{self, SERVICES},
    },
    plan::Report,
    runtime::watch::Watch,
};

impl Provider<'_> {
    pub(super) async fn once(&self, nodes: &Nodes, controller: &Controller, report: &Report) {
        // Before the Services, so that the load balancer of one that is just being made is no orphan.
        let inventory = report.read("the project's load balancers", Inventory::take(self, nodes)).await;
        let listing = Watch::new(&controller.client, SERVICES.collection(""));
        if report.read("Services", self.services.fill(&listing)).await.is_none() {
            return;
        }
        if let Some(inventory) = inventory {
            self.shared.pinned.replace(inventory.report_orphans(&self.services.snapshot().await, report));
        }
        report.wait_for("load balancers", service::once(self, self.services, nodes, controller, FEWEST_PASSES)).await;
    }
}
