//! Brings a whole load balancer in line: thoroughly when its Service is new or edited, gently in a sweep.

use anyhow::{Result, bail, ensure};

use super::{Served, Visit};
use crate::{
    cloud::{
        gce::{
            api::Subnetwork,
            balancer::{
                claim::{CLEANUP, Scheme},
                observe::{self, Observed, Purpose},
                plan::{self, Goal, Groups, Manner, Plan, Stages, address},
                resources::{Address, Rule},
                usage::Usage,
                wanted::{self, Place, SUBNET, Wanted},
            },
        },
        service::{Ingress, Invalid, Update},
    },
    runtime::conditions::{Condition, Conditions as _, Truth},
};

pub(super) const PORTS_ERROR: &str = "LoadBalancerPortsError";
const MIXED_PROTOCOLS: &str = "LoadBalancerMixedProtocolNotSupported";

impl Visit<'_> {
    pub(super) async fn sync(&self) -> Result<()> {
        let (scheme, deny) = (Scheme::of(self.service), self.provider.flags.deny());
        let outcome = self.sync_as(scheme).await;
        let usage = match &outcome {
            Ok(None) => None,
            Ok(Some(wanted)) => Some(Usage::new(scheme, deny, Some(wanted))),
            Err(_) => Some(Usage::new(scheme, deny, None)),
        };
        self.record(|record| record.usage = usage);
        if outcome?.is_some() {
            self.pass.inform("EnsuredLoadBalancer", "Ensured load balancer");
        }
        Ok(())
    }

    /// `None` if the Service is left to ingress-gce.
    async fn sync_as(&self, scheme: Scheme) -> Result<Option<Wanted>> {
        let (service, claims, former) = (self.service, self.provider.claims, scheme.other());
        let is_marked = scheme.marks(service) && !former.marks(service);
        // A marked Service is ours whatever its rule says, and after a start a listing may spare the read.
        let mut rule = if is_marked { None } else { Some(self.rule().await?) };
        let known = rule.as_ref().and_then(Option::as_ref);
        if !claims.takes(scheme, service, known) {
            self.hold(vec![CLEANUP]).await?;
            if claims.has_made(former, service, known) {
                self.abandon(former).await?;
            }
            return Ok(None);
        }

        let prepared = async {
            let wanted = self.parse(scheme).await?;
            let fleet = self.fleet().await?;
            if fleet.members.is_empty() {
                self.warn_of_no_nodes();
                ensure!(scheme == Scheme::Internal, "there is no Node to put into the target pool");
            }
            Ok((wanted, fleet, self.names(scheme).await?))
        };
        let (wanted, fleet, names) = match prepared.await {
            Ok(prepared) => prepared,
            Err(error) => return self.hold(vec![CLEANUP]).await.and(Err(error)),
        };
        let (deny, manner) = (self.provider.flags.deny(), Manner::Thorough);
        let goal = Goal { names: &names, wanted: &wanted, fleet: &fleet, deny, manner };
        self.provider.shared.rejoin(scheme, service);

        let surveyed = if is_marked && self.is_first { self.in_order_by_survey(goal).await? } else { None };
        let (ip, groups) = if let Some(surveyed) = surveyed {
            surveyed
        } else {
            if rule.is_none() {
                rule = Some(self.rule().await?);
            }
            let (Plan { ip, .. }, groups) = Box::pin(self.rebuild(goal, rule.flatten())).await?;
            (ip, groups)
        };
        self.publish(goal, ip).await?;
        self.tidy(&names).await?;
        self.remember(Served { seen: self.began, scheme, fleet: fleet.clone(), groups });
        Ok(Some(wanted))
    }

    pub(super) async fn sweep(&self) -> Result<()> {
        let scheme = Scheme::of(self.service);
        if !scheme.marks(self.service) || self.service.ingress.is_empty() {
            return Ok(());
        }
        let wanted = Wanted::of(self.service, &self.provider.gce.project, self.subnetwork(scheme).await?)?;
        let (fleet, names) = (self.fleet().await?, self.names(scheme).await?);
        if fleet.members.is_empty() {
            return Ok(());
        }
        let (deny, manner) = (self.provider.flags.deny(), Manner::Gentle);
        let goal = Goal { names: &names, wanted: &wanted, fleet: &fleet, deny, manner };
        if let Some((_, groups)) = self.in_order_by_survey(goal).await? {
            // The listing may be older than our last write, so it only confirms what is remembered.
            let is_same = |served: &Served| served.fleet.members == fleet.members && served.groups == groups;
            if self.served.as_ref().is_some_and(is_same) {
                self.remember(Served { seen: self.provider.survey.began(), scheme, fleet: fleet.clone(), groups });
            }
            return Ok(());
        }
        let observed = self.observe(goal, self.rule().await?).await?;
        let groups = self.provide_shared(goal, self.provider.survey.began()).await?;
        let Plan { withheld, .. } = self.converge(goal, &groups, observed).await?;
        if withheld.is_empty() {
            self.remember(Served { seen: self.began, scheme, fleet: fleet.clone(), groups });
        } else {
            let note = format!(
                "In the cloud, {}. That is left as it is, since a repair would replace the forwarding rule or change \
                 its address. To sync the load balancer in full, change any annotation of the Service",
                withheld.join(", and ")
            );
            self.pass.warn("DriftNotRepaired", note);
        }
        Ok(())
    }

    pub(super) async fn subnetwork(&self, scheme: Scheme) -> Result<Option<&Subnetwork>> {
        Ok(if scheme == Scheme::Internal { Some(self.provider.gce.subnetwork().await?) } else { None })
    }

    /// Also tells the Service's owner what is odd about it.
    async fn parse(&self, scheme: Scheme) -> Result<Wanted> {
        let is_mixed = wanted::mixes_protocols(self.service);
        if is_mixed || self.service.conditions.find(PORTS_ERROR).is_some_and(|held| held.reason == MIXED_PROTOCOLS) {
            let note = "A load balancer carries either TCP or UDP: make a Service for each";
            let condition = is_mixed.then(|| Condition::new(PORTS_ERROR, Truth::True, MIXED_PROTOCOLS, note));
            self.pass.update(Update { conditions: vec![(PORTS_ERROR, condition)], ..Update::default() }).await?;
            if is_mixed {
                self.pass.warn(MIXED_PROTOCOLS, note);
            }
        }
        let subnetwork = self.subnetwork(scheme).await?;
        wanted::cautions(self.service, subnetwork).into_iter().for_each(|(reason, note)| self.pass.warn(reason, note));
        Ok(Wanted::of(self.service, &self.provider.gce.project, subnetwork).map_err(Invalid)?)
    }

    async fn hold(&self, finalizers: Vec<&'static str>) -> Result<()> {
        self.pass.update(Update { hold: finalizers, ..Update::default() }).await
    }

    /// The address and the groups, if the listings show that nothing of the Service's own needs a change.
    async fn in_order_by_survey(&self, goal: Goal<'_>) -> Result<Option<(Option<String>, Groups)>> {
        let survey = &self.provider.survey;
        let observed = survey.take(self.provider, goal.names, goal.fleet).await;
        let is_ours = |rule: &Rule| rule.scheme() == goal.names.scheme;
        let may_be_in_order = |observed: &Observed| {
            observed.rule.as_ref().is_some_and(is_ours) && plan::lift_denial(goal, observed).is_none()
        };
        let Some(observed) = observed.filter(may_be_in_order) else { return Ok(None) };
        let groups = self.provide_shared(goal, survey.began()).await?;
        let plan = plan::upkeep(goal, &groups, &observed);
        Ok(plan.ok().filter(Plan::is_settled).map(|plan| (plan.ip, groups)))
    }

    async fn rebuild(&self, goal: Goal<'_>, mut rule: Option<Rule>) -> Result<(Plan, Groups)> {
        let (service, scheme, mut wanted) = (self.service, goal.names.scheme, goal.wanted.clone());
        let changes_scheme = self.provider.claims.has_made(scheme.other(), service, rule.as_ref());
        if changes_scheme {
            wanted.published_ip = None;
            self.check_address(Goal { wanted: &wanted, ..goal }).await?;
            Box::pin(self.abandon(scheme.other())).await?;
            rule = rule.filter(|rule| rule.scheme() == scheme);
        }
        let goal = Goal { wanted: &wanted, ..goal };
        if rule.as_ref().is_some_and(|rule| rule.scheme() != scheme) {
            self.hold(vec![CLEANUP]).await?;
            bail!("forwarding rule {} is ingress-gce's: waiting for it to be removed", goal.names.balancer);
        }

        self.hold(vec![CLEANUP, scheme.finalizer()]).await?;
        let mut observed = self.observe(goal, rule).await?;
        if changes_scheme && self.pass.is_dry_run() {
            // These have one name under both schemes, and would have gone with the old one.
            (observed.traffic_firewall, observed.held) = (None, None);
        }
        address::choose(goal, &observed)?;
        if observed.rule.is_some() {
            self.check_sharers(goal, &observed.reserved).await?;
        }
        if let Some(step) = plan::lift_denial(goal, &observed) {
            self.apply(&Stages::of([step])).await?;
            observed.deny_firewall = None;
        }
        let groups = self.provide_shared(goal, self.began).await?;
        let outcome = self.converge(goal, &groups, observed).await;
        // The rule is made last, so with a new one the load balancer works, and only tidying up has failed.
        if outcome.is_err()
            && let Ok(Some(rule)) = self.rule().await
            && Some(&rule.ip) != goal.wanted.published_ip.as_ref()
        {
            self.publish(goal, Some(rule.ip)).await?;
        }
        Ok((outcome?, groups))
    }

    async fn observe(&self, goal: Goal<'_>, rule: Option<Rule>) -> Result<Observed> {
        let reserved = self.reservations(goal, rule.as_ref()).await?;
        // The finalizers go on before the first write, so a Service that has none has nothing yet. If that is ever
        // wrong, an insert is refused, and the next attempt reads everything.
        let has_finalizer = self.service.has_finalizer(CLEANUP) || goal.names.scheme.marks(self.service);
        if self.is_first && rule.is_none() && !has_finalizer && self.service.ingress.is_empty() {
            return Ok(Observed { reserved, ..Observed::default() });
        }
        let parts =
            Box::pin(observe::parts(&self.provider.gce.compute, goal.names, goal.deny, Purpose::Upkeep)).await?;
        Ok(Observed { rule, reserved, ..parts })
    }

    /// Plans twice if the cloud has to pick an address first.
    async fn converge(&self, goal: Goal<'_>, groups: &Groups, mut observed: Observed) -> Result<Plan> {
        let groups = &self.with_held_groups(goal.names, groups, observed.backend_service.as_ref()).await?;
        let plan = plan::upkeep(goal, groups, &observed)?;
        self.apply(&plan.stages).await.map_err(|error| blame(goal, error))?;
        match (&plan.ip, &goal.wanted.place, self.pass.is_dry_run()) {
            (Some(_), ..) | (_, Place::LegacyNetwork, true) => return Ok(plan),
            (_, Place::LegacyNetwork, false) => observed = self.observe(goal, self.rule().await?).await?,
            (_, _, false) => observed.held = self.get(&goal.names.address()).await?,
            (_, _, true) => {
                let reservation = address::reservation(goal, &address::choose(goal, &observed)?);
                observed.held = Some(Address { ip: crate::plan::UNKNOWN.into(), ..reservation });
            }
        }
        let plan = plan::upkeep(goal, groups, &observed)?;
        ensure!(plan.ip.is_some(), "the address for {} is gone again", goal.names.balancer);
        self.apply(&plan.stages).await?;
        Ok(plan)
    }

    async fn publish(&self, goal: Goal<'_>, ip: Option<String>) -> Result<()> {
        let (pool, backend_service) = match goal.names.scheme {
            Scheme::External => (Some(goal.names.balancer.clone()), None),
            Scheme::Internal => (None, Some(goal.backend_service().name().to_owned())),
        };
        let update = Update {
            hold: vec![CLEANUP],
            ingress: ip.map(|ip| vec![Ingress { ip: Some(ip), hostname: None }]),
            annotations: self.annotations(pool, backend_service),
            ..Update::default()
        };
        self.pass.update(update).await
    }

    pub(super) fn annotations(
        &self,
        pool: Option<String>,
        backend_service: Option<String>,
    ) -> Vec<(&'static str, Option<String>)> {
        if !self.provider.flags.enable_l4_lb_annotations {
            return Vec::new();
        }
        vec![("networking.gke.io/target-pool", pool), ("networking.gke.io/backend-service", backend_service)]
    }
}

/// Compute's refusal of an internal address names its own fields. This adds the Service's.
fn blame(goal: Goal<'_>, error: anyhow::Error) -> anyhow::Error {
    let is_about_address = error.downcast_ref::<crate::plan::Change>().is_some_and(|change| change.kind == "address");
    let settings = [
        goal.wanted.requested_ip.as_ref().map(|_| "spec.loadBalancerIP".to_owned()),
        goal.wanted.has_custom_subnet.then(|| format!("annotation {SUBNET}")),
    ];
    let settings: Vec<_> = settings.into_iter().flatten().filter(|_| is_about_address).collect();
    if settings.is_empty() { error } else { error.context(settings.join(" and ")) }
}
