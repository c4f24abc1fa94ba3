//! Follows the Nodes, and changes nothing else. It reads no more of the Service than its finalizers, so that it
//! works while a mistake in the rest fails every sync.

use std::rc::Rc;

use anyhow::{Context as _, Result};

use super::{MEMORY_GOOD_FOR, Served, Visit};
use crate::cloud::gce::balancer::{
    claim::Scheme,
    fleet::Fleet,
    names::Names,
    plan::{Groups, Stages, backend_service, members},
    resources::Pool,
};

impl Visit<'_> {
    pub(super) async fn follow_nodes(&self) -> Result<()> {
        let Some(scheme) = self.built_scheme().await? else { return Ok(()) };
        let (names, fleet) = (self.names(scheme).await?, self.fleet().await?);
        let served =
            self.served.as_ref().filter(|served| served.scheme == scheme && !fleet.has_reborn_since(&served.fleet));
        let groups = match scheme {
            Scheme::External => self.fill_pool(&names, &fleet, served).await.map(|()| Groups::default())?,
            Scheme::Internal => self.fill_groups(&names, served).await?,
        };
        if fleet.members.is_empty() {
            self.warn_of_no_nodes();
        } else if self.has_written.get()
            || served.is_some_and(|served| !Rc::ptr_eq(&served.fleet.members, &fleet.members))
        {
            self.pass.inform("UpdatedLoadBalancer", "Updated load balancer with new hosts");
        }
        self.remember(Served { seen: served.map_or(self.began, |served| served.seen), scheme, fleet, groups });
        Ok(())
    }

    /// The kind of load balancer that exists, which need not be the kind that the Service asks for.
    async fn built_scheme(&self) -> Result<Option<Scheme>> {
        // The sync that failed just before this pass may have got as far as giving up a scheme.
        let latest = self.provider.services.get(&self.service.key()).filter(|latest| latest.uid == self.service.uid);
        let (Some(service), claims) = (latest.as_deref(), self.provider.claims) else { return Ok(None) };
        if let Some(scheme) = Scheme::ALL.into_iter().find(|scheme| scheme.marks(service)) {
            return Ok(Some(scheme));
        }
        if !claims.shows_balancer(service) {
            return Ok(None);
        }
        let rule = self.rule().await?;
        Ok(Scheme::ALL.into_iter().find(|scheme| claims.has_made(*scheme, service, rule.as_ref())))
    }

    async fn fill_pool(&self, names: &Names<'_>, fleet: &Fleet, served: Option<&Served>) -> Result<()> {
        let link = names.pool();
        let present = match served {
            Some(served) => served.fleet.members.clone(),
            None => self.get::<Pool>(&link).await?.with_context(|| missing("target pool", names))?.instances,
        };
        self.apply(&members::of_pool(&link, &present, &fleet.members)).await
    }

    async fn fill_groups(&self, names: &Names<'_>, served: Option<&Served>) -> Result<Groups> {
        let since = self.began.checked_sub(MEMORY_GOOD_FOR).unwrap_or(self.began);
        let groups = self.provide_groups(names, since).await?;
        if served.is_some_and(|served| served.groups == groups) {
            return Ok(groups);
        }
        let link = self.rule().await?.and_then(|rule| rule.backend_service);
        let link = link.with_context(|| missing("forwarding rule", names))?;
        let _turn = match link.name() {
            name if name == names.balancer => None,
            name if name.contains("-internal-") && name.contains("-nmv1-") => {
                Some(self.provider.shared.backend_services_turn().await)
            }
            other => {
                anyhow::bail!("forwarding rule {} leads to backend service {other}, which is not ours", names.balancer)
            }
        };
        // Again, now that it is our turn: no older set may follow a newer one into a shared backend service.
        let groups = self.provide_groups(names, since).await?;
        let observed = self.get(&link).await?.with_context(|| missing("backend service", names))?;
        let kept = self.with_held_groups(names, &groups, Some(&observed)).await?;
        self.apply(&Stages::of(backend_service::regroup(link, &kept, &observed))).await?;
        Ok(groups)
    }
}

fn missing(kind: &str, names: &Names<'_>) -> String {
    format!("the {kind} of load balancer {} is missing", names.balancer)
}
