//! Every Service's first pass and the search for orphans, for a plan.

use super::{Product, Reconciler, Shared};
use crate::{
    cloud::{
        alibaba::orphans,
        service::{self, SERVICES},
    },
    plan::Report,
    runtime::watch::Watch,
};

const PASSES: usize = 32;

impl Shared<'_> {
    pub(super) async fn once<C: Product, N: Product>(&self, clb: Option<C>, nlb: Option<N>, report: &Report) {
        let kinds = [clb.as_ref().map(|_| C::KIND), nlb.as_ref().map(|_| N::KIND)];
        if kinds == [None, None] {
            return;
        }
        // Before the Services, so that the load balancer of one that is just being made is no orphan.
        let mut tagged = Vec::new();
        for kind in kinds.into_iter().flatten() {
            let listed = report.read(format!("the cluster's {kind}s"), orphans::tagged(self.account, kind)).await;
            tagged.extend(listed.into_iter().flatten());
        }
        let listing = Watch::new(&self.controller.client, SERVICES.collection(""));
        let services = report.read("Services", self.services.fill(&listing));
        let (Some(()), Some(())) = tokio::join!(services, report.read("endpoints and Pods", self.workloads.fill()))
        else {
            return;
        };
        orphans::report(self.account, &tagged, &self.services.snapshot().await, report);
        report.wait_for("load balancers", async { tokio::join!(self.pass_each(clb), self.pass_each(nlb)) }).await;
    }

    async fn pass_each(&self, product: Option<impl Product>) {
        if let Some(product) = product {
            service::once(&Reconciler::new(self, product), &self.services, self.nodes, self.controller, PASSES).await;
        }
    }
}
