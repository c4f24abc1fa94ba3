//! Finds out whether the address that a Service asks for can be had, while its old rule is still up.

use anyhow::{Context as _, Result, ensure};
use ipnet::Ipv4Net;
use serde::Deserialize;

use super::Visit;
use crate::cloud::gce::{
    api::ErrorKind,
    balancer::{
        claim::wants_balancer,
        observe::{self, Observed},
        plan::{self, Goal, address},
        resources::{Address, Rule},
        wanted::{Place, SUBNET, Wanted},
    },
};

impl Visit<'_> {
    /// Finds what would keep a load balancer of the other scheme from being made, while the old one is still up.
    pub(super) async fn check_address(&self, goal: Goal<'_>) -> Result<()> {
        #[derive(Deserialize)]
        struct Subnet {
            #[serde(rename = "ipCidrRange")]
            range: Option<Ipv4Net>,
        }

        let observed = Observed { reserved: self.reservations(goal, None).await?, ..Observed::default() };
        address::choose(goal, &observed)?;
        self.check_sharers(goal, &observed.reserved).await?;
        let Place::Subnetwork(Some(link)) = &goal.wanted.place else { return Ok(()) };
        let name = link.name();
        let subnet: Subnet = match self.provider.gce.compute.get(link).await {
            Err(error) if error.is(ErrorKind::Forbidden) && crate::plan::may_guess() => return Ok(()),
            found => found?.with_context(|| format!("there is no subnetwork {name}: check the annotation {SUBNET}"))?,
        };
        let requested = goal.wanted.requested_ip.as_ref().and_then(|ip| ip.parse::<std::net::Ipv4Addr>().ok());
        if let Some((ip, range)) = requested.zip(subnet.range) {
            ensure!(range.contains(&ip), "spec.loadBalancerIP {ip} is outside subnetwork {name}, {range}");
        }
        Ok(())
    }

    pub(super) async fn reservations(&self, goal: Goal<'_>, rule: Option<&Rule>) -> Result<Vec<Address>> {
        let Some(ip) = address::in_question(goal, rule) else { return Ok(Vec::new()) };
        observe::reservations(&self.provider.gce.compute, goal.names, ip).await
    }

    pub(super) async fn check_sharers(&self, goal: Goal<'_>, reserved: &[Address]) -> Result<()> {
        let uses = reserved.iter().flat_map(|address| address.users.iter().map(move |user| (address, user)));
        for (address, user) in uses.filter(|(_, user)| user.name() != goal.names.balancer) {
            let other: Option<Rule> = if user.kind() == "forwardingRules" { self.get(user).await? } else { None };
            let is_in_the_way = other.is_some_and(|other| plan::collides(goal, address, &other));
            ensure!(
                !is_in_the_way || self.makes_way(goal, address, user.name()).await?,
                "address {} is taken by forwarding rule {}: change spec.loadBalancerIP, or the ports if the two can \
                 share it",
                address.ip,
                user.name()
            );
        }
        Ok(())
    }

    /// Two Services that swap addresses or ports must not each wait for the other.
    async fn makes_way(&self, goal: Goal<'_>, address: &Address, balancer: &str) -> Result<bool> {
        let services = self.provider.services.snapshot().await;
        let Some(owner) = services.iter().find(|service| service.balancer_name() == balancer) else { return Ok(false) };
        if !wants_balancer(owner) {
            // Its teardown is worth waiting for, but a dry run has none.
            return Ok(self.pass.is_dry_run());
        }
        let subnetwork = self.subnetwork(goal.names.scheme).await?;
        let Ok(wanted) = Wanted::of(owner, &self.provider.gce.project, subnetwork) else { return Ok(false) };
        let is_moving = wanted.requested_ip.as_ref().is_some_and(|ip| *ip != address.ip);
        Ok(is_moving || !plan::collides(goal, address, &plan::outline(Goal { wanted: &wanted, ..goal })))
    }
}
