//! Takes a load balancer down, when its Service is deleted or changes its type or scheme.

use anyhow::Result;

use super::{Visit, apply::is_in_use, sync::PORTS_ERROR};
use crate::{
    cloud::{
        gce::balancer::{
            claim::{CLEANUP, Scheme, has_foreign_class},
            observe::{self, Observed, Purpose},
            plan,
            resources::Rule,
        },
        service::Update,
    },
    plan::Change,
};

impl Visit<'_> {
    pub(super) async fn tear_down(&self) -> Result<()> {
        let (service, claims) = (self.service, self.provider.claims);
        let is_marked = Scheme::ALL.iter().any(|scheme| scheme.marks(service));
        let rule = self.rule().await?;
        let mut made: Vec<_> =
            Scheme::ALL.into_iter().filter(|scheme| claims.has_made(*scheme, service, rule.as_ref())).collect();
        // An old release set no finalizer for the scheme, and an earlier attempt may have got as far as the rule.
        if !is_marked && rule.is_none() && claims.shows_balancer(service) {
            made.push(Scheme::of(service));
        }

        let mut update = Update { release: vec![CLEANUP], ..Update::default() };
        if !made.is_empty() {
            self.pass.inform("DeletingLoadBalancer", "Deleting load balancer");
            for scheme in &made {
                Box::pin(self.dismantle(*scheme)).await?;
                update.release.push(scheme.finalizer());
            }
        }
        // What a Service of another class reports is that class's controller's.
        if !has_foreign_class(service) {
            update.conditions.push((PORTS_ERROR, None));
            if !made.is_empty() {
                (update.ingress, update.annotations) = (Some(Vec::new()), self.annotations(None, None));
            }
        }
        self.pass.update(update).await?;
        self.pass.inform("DeletedLoadBalancer", "Deleted load balancer");
        self.provider.records.borrow_mut().remove(&service.uid);
        Ok(())
    }

    /// For a Service that goes on with the other scheme.
    pub(super) async fn abandon(&self, scheme: Scheme) -> Result<()> {
        Box::pin(self.dismantle(scheme)).await?;
        let (release, annotations) = (vec![scheme.finalizer()], self.annotations(None, None));
        self.pass.update(Update { release, annotations, ingress: Some(Vec::new()), ..Update::default() }).await
    }

    /// Reads every name that the scheme has, since the Service no longer says which of them it used.
    async fn dismantle(&self, scheme: Scheme) -> Result<()> {
        let names = self.names(scheme).await?;
        // Once the rule is gone, only the finalizer says that the rest is not.
        if !scheme.marks(self.service) && !self.service.is_deleting() {
            self.pass.update(Update { hold: vec![scheme.finalizer()], ..Update::default() }).await?;
        }
        let parts = observe::parts(&self.provider.gce.compute, &names, self.provider.flags.deny(), Purpose::Removal);
        let (rule, parts) = tokio::try_join!(self.rule(), parts)?;
        let mut observed = Observed { rule, ..parts };
        // ingress-gce gives its external rule, and the reservation for it, the names that ours had.
        let is_successors = |rule: &Rule| rule.scheme() == Scheme::External && rule.backend_service.is_some();
        if has_foreign_class(self.service) && observed.rule.as_ref().is_some_and(is_successors) {
            (observed.rule, observed.held) = (None, None);
        }
        // As with the Go program, a backend service or check that somebody else uses does not hold up the Service.
        let may_stay = |change: &Change| change.kind == "backend service" || change.kind.ends_with("health check");
        match self.apply(&plan::removal(&names, &observed, self.service.spec.load_balancer_ip.as_deref())).await {
            Err(error) if is_in_use(&error) && error.downcast_ref().is_some_and(may_stay) => {
                self.pass.warn("LeftInUse", format!("Left in the cloud, with what it needs: {error:#}"));
            }
            outcome => outcome?,
        }
        self.provider.shared.leave(scheme, self.service);
        self.collect(&names).await
    }
}
