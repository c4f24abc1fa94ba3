//! A pass over a Service that should have an NLB.

use anyhow::{Context as _, Result, bail, ensure};

use super::{
    Memory, Nlb,
    client::is_made,
    groups::{self, Held, Progress, Target},
    listeners, live,
    observe::tells_of_a_firewall,
    plan::{balancer as plan, firewall},
    wanted::{self, Firewall, Home},
};
use crate::cloud::{
    alibaba::balancer::{
        Depth, Ensured, Job, SECURITY_GROUP_LABEL,
        annotations::{ID, ZONE_MAPS},
        backends::Group,
        tags,
    },
    service::Ingress,
};

/// The load balancer once it takes changes, and what became of its own settings.
struct Front {
    balancer: live::Balancer,
    /// The id of the Service's security group, wanted or not.
    firewall: Option<String>,
    updated: Result<()>,
}

impl Nlb {
    /// Groups are made and filled while the load balancer is provisioned. Listeners wait for both, so that no port
    /// opens ahead of its source ranges. What is left over goes last.
    pub(super) async fn ensure_all(&self, job: &Job<'_>, groups: &[Group]) -> Result<Ensured<Memory>> {
        let client = &self.client;
        let (wanted, ranges, settings) = (wanted::Balancer::of(job)?, Firewall::of(job)?, wanted::Group::all(job)?);
        let wanted_listeners = if job.manages_listeners() { wanted::Listener::all(job)? } else { Vec::new() };
        if job.reused().is_some() && !job.service.spec.load_balancer_source_ranges.is_empty() {
            job.warn(
                "FeatureNotSupported",
                "loadBalancerSourceRanges has no effect on a reused NLB: use security-group-ids",
            );
        }

        let (found, mut held) = tokio::try_join!(client.balancer(job), Held::read(client, job))?;
        check_usable(job, found.as_ref())?;
        let held_listeners = match &found {
            Some(live) if job.manages_listeners() => listeners::read(client, job, &live.id, &wanted_listeners).await?,
            _ => Vec::new(),
        };
        held.add_those_behind(client, job, &held_listeners).await?;
        let listener_plan = listeners::plan(job, &wanted_listeners, &held_listeners);
        listeners::check(job, &self.neighbours.services, &listener_plan, &held_listeners)?;
        let targets = targets(job, &held, groups, &settings)?;
        let home = Home::of(job, found.as_ref().map(|live| &*live.vpc_id));

        let id = match &found {
            Some(live) => live.id.clone(),
            None => client
                .create(job, plan::create(&wanted, &job.default_name, &home))
                .await
                .map_err(|error| blame_zones(job, &wanted, error))?,
        };
        if !is_made(&id) && crate::plan::Report::current().is_none() {
            return Ok(Ensured { id, ingress: None, labels: Vec::new(), memory: Memory::default() });
        }
        let front = Box::pin(self.ensure_front(job, &id, found, (&wanted, ranges.as_ref()), &home));
        let (front, progress) = tokio::join!(front, self.ensure_targets(job, groups, &targets, &home));
        let (Front { balancer, firewall, updated }, progress) = (front?, progress?);
        let frees_a_port = !listener_plan.left_over.is_empty();
        let listened = Box::pin(listeners::apply(client, job, &id, listener_plan, (groups, &progress))).await;
        let memory = Memory::of(&id, groups, progress)?;
        listened?;
        if frees_a_port {
            self.neighbours.wake(job);
        }

        Box::pin(held.clear(client, job, &memory.group_ids())).await?;
        client.write_all(job, firewall.as_deref().filter(|_| ranges.is_none()).map(firewall::delete)).await?;
        updated?;
        if let Some((annotation, fixed)) = plan::impossible(&wanted, &balancer) {
            return Err(job
                .annotations
                .refuse(annotation, format_args!("the NLB has {fixed}, which cannot be changed")));
        }
        let labels = vec![(SECURITY_GROUP_LABEL, firewall.filter(|_| ranges.is_some()))];
        Ok(Ensured { id, ingress: Some(ingress(&balancer)?), labels, memory })
    }

    /// Leaves the load balancer and its listeners as they are.
    pub(super) async fn ensure_groups(&self, job: &Job<'_>, depth: Depth, groups: &[Group]) -> Result<Ensured<Memory>> {
        let settings = if depth == Depth::Existing { Vec::new() } else { wanted::Group::all(job)? };
        let (found, held) = tokio::try_join!(self.client.balancer(job), Held::read(&self.client, job))?;
        if depth == Depth::Existing || found.is_none() {
            check_usable(job, found.as_ref())?;
        }
        let balancer = found
            .with_context(|| format!("no NLB is marked as {}: edit the Service to get a new one", job.default_name))?;
        let (targets, home) = (targets(job, &held, groups, &settings)?, Home::of(job, Some(&balancer.vpc_id)));
        let memory = Memory::of(&balancer.id, groups, self.ensure_targets(job, groups, &targets, &home).await?)?;
        let ingress = (depth != Depth::Existing).then(|| ingress(&balancer)).transpose()?;
        Ok(Ensured { id: balancer.id, ingress, labels: Vec::new(), memory })
    }

    async fn ensure_targets(
        &self,
        job: &Job<'_>,
        groups: &[Group],
        targets: &[Option<Target<'_>>],
        home: &Home,
    ) -> Result<Vec<Progress>> {
        let ensure = async |group: &Group, target: &Option<Target<'_>>| {
            Ok(match target {
                Some(target) => Box::pin(groups::ensure(&self.client, job, group, target, home)).await,
                None => Progress { id: None, outcome: Ok(()) },
            })
        };
        job.in_parallel(groups.iter().zip(targets).map(|(group, target)| ensure(group, target))).await
    }

    /// Fails unless the security groups are as they should be.
    async fn ensure_front(
        &self,
        job: &Job<'_>,
        id: &str,
        found: Option<live::Balancer>,
        (wanted, ranges): (&wanted::Balancer, Option<&Firewall>),
        home: &Home,
    ) -> Result<Front> {
        let client = &self.client;
        let is_joined = found.as_ref().is_some_and(|live| !live.security_group_ids.is_empty());
        let settled = async {
            match found.filter(|live| !live.is_busy()) {
                Some(live) => Ok(live),
                None if !is_made(id) => Ok(plan::as_created(wanted, home)),
                None => client.settled(id).await,
            }
        };
        let (balancer, firewall) = tokio::join!(settled, self.ensure_firewall(job, ranges, is_joined, home));
        if balancer.is_err() && client.balancer_by_id(id).await?.is_none() {
            // Its token would go on naming one that is gone.
            client.forget_tokens(job);
        }
        let (balancer, firewall) = (balancer?, firewall?);
        let own = firewall.as_deref().map(|id| (id, ranges.is_some()));
        client.swap(job, plan::security_groups(wanted, own, &balancer)).await?;
        let mut updated = Ok(());
        for write in plan::update(wanted, &balancer) {
            updated = updated.and(client.write(job, write).await);
        }
        Ok(Front { balancer, firewall, updated })
    }

    async fn ensure_firewall(
        &self,
        job: &Job<'_>,
        ranges: Option<&Firewall>,
        is_joined: bool,
        home: &Home,
    ) -> Result<Option<String>> {
        let client = &self.client;
        if job.reused().is_some() || !(is_joined || tells_of_a_firewall(job)) {
            return Ok(None);
        }
        let found = client.firewall(job).await?.map(|live| live.id);
        let Some(wanted) = ranges else { return Ok(found) };
        let live = match found {
            Some(id) => client.with_rules(&id).await?,
            None => live::SecurityGroup {
                id: client.create(job, firewall::create(wanted, home)).await?,
                name: wanted.name.clone(),
                description: wanted.description.clone(),
                ..live::SecurityGroup::default()
            },
        };
        client.swap(job, firewall::rules(wanted, &live)).await?;
        client.write_all(job, firewall::rename(wanted, &live)).await?;
        Ok(Some(live.id))
    }
}

fn targets<'a>(
    job: &Job<'_>,
    held: &'a Held,
    groups: &[Group],
    settings: &'a [wanted::Group],
) -> Result<Vec<Option<Target<'a>>>> {
    groups.iter().map(|group| held.target(job, group, settings)).collect()
}

fn check_usable(job: &Job<'_>, found: Option<&live::Balancer>) -> Result<()> {
    let published = &job.service.ingress;
    let refuse = |problem| Err(job.annotations.refuse(&ID, problem));
    match (found, job.reused()) {
        (Some(live), _) if live.status == "Deleting" => bail!("the NLB {} is being deleted", live.id),
        (None, None) if !published.is_empty() => bail!(
            "the Service has an address, but no NLB is marked as {}. A new one would have another address: to get one, make the Service anew",
            job.default_name
        ),
        (_, None) => Ok(()),
        (None, Some(_)) => refuse("there is no such NLB"),
        (Some(live), _) if tags::mark_a_cluster(&live.tags) => {
            refuse("an NLB that a cluster has made cannot be reused")
        }
        (Some(live), _)
            if !published.is_empty() && !published.iter().any(|at| at.hostname.as_ref() == Some(&live.dns_name)) =>
        {
            refuse("the Service is already published on another load balancer")
        }
        (Some(_), Some(_)) => Ok(()),
    }
}

/// The cloud is the judge of this, because a few regions have only one zone.
fn blame_zones(job: &Job<'_>, wanted: &wanted::Balancer, error: anyhow::Error) -> anyhow::Error {
    if wanted.zones.len() < 2 {
        error.context(job.annotations.refuse(&ZONE_MAPS, "an NLB needs at least two zones"))
    } else {
        error
    }
}

fn ingress(balancer: &live::Balancer) -> Result<Vec<Ingress>> {
    ensure!(!balancer.dns_name.is_empty(), "the NLB {} has no DNS name yet", balancer.id);
    Ok(vec![Ingress { hostname: Some(balancer.dns_name.clone()), ..Ingress::default() }])
}
