//! Classic load balancers, which the API calls SLB: observe, plan, apply.

mod apply;
mod create;
mod find;
mod live;
mod observe;
mod plan;
mod status;
mod step;
mod wanted;

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use anyhow::{Result, bail, ensure};
use tokio::sync::Semaphore;

use self::{
    create::Creator,
    find::Finder,
    live::{Balancer, GroupName, Live},
    observe::Observer,
    wanted::Wanted,
};
use super::{
    account::Account,
    api::Api,
    balancer::{
        Depth, Ensured, Job, Kind, Neighbours, Product,
        backends::{Group, Slot, spare_held},
    },
};
use crate::cloud::{Changes, service::Services};

pub struct Clb {
    api: Api,
    /// One for each Service that may be calling the cloud.
    places: Semaphore,
    finder: Finder,
    creator: Creator,
    neighbours: Neighbours,
    /// By default name, the user's groups that may hold a Service's backends although it names them no longer.
    visited: RefCell<HashMap<String, BTreeSet<String>>>,
}

/// Where a Service's backends go. The backends themselves are read anew before any write.
pub struct Memory {
    id: String,
    groups: Vec<GroupName>,
}

impl Clb {
    pub fn new(account: &Account, services: Services, waker: Arc<Changes>) -> Self {
        let api = account.api.limited(account.limits.calls());
        Self {
            places: Semaphore::new(account.limits.services.clamp(1, 1024)),
            finder: Finder::new(api.clone()),
            creator: Creator::new(api.clone()),
            api,
            neighbours: Neighbours::new(services, waker),
            visited: RefCell::default(),
        }
    }

    fn observer<'a>(&'a self, job: &'a Job<'a>) -> Observer<'a> {
        Observer { api: &self.api, job, services: &self.neighbours.services }
    }

    /// Notes the user's groups that `groups` go into, and gives all that the Service has been in.
    fn visit(&self, job: &Job<'_>, groups: &[Group]) -> BTreeSet<String> {
        let mut visited = self.visited.borrow_mut();
        for id in groups.iter().filter_map(|group| group.users.clone()) {
            visited.entry(job.default_name.clone()).or_default().insert(id);
        }
        visited.get(&job.default_name).cloned().unwrap_or_default()
    }

    async fn carry_out(&self, job: &Job<'_>, live: Live, mut plan: plan::Plan) -> Result<Memory> {
        let size = live.groups.iter().map(|group| group.members.len()).max().unwrap_or(0);
        spare_held(job, plan.wanted_diffs().collect(), size);
        let Live { balancer, groups, .. } = live;
        let mut groups: Vec<_> =
            groups.into_iter().map(|group| group.named).filter(|group| !plan.deletes(group)).collect();
        groups.extend(apply::apply(&self.api, job, &balancer, &plan).await?);
        if plan.frees_a_port() {
            self.neighbours.wake(job);
        }
        Ok(Memory { id: balancer.id, groups })
    }

    async fn ensure_backends(&self, job: &Job<'_>, depth: Depth, groups: &[Group], known: Memory) -> Result<Memory> {
        let observed = self.observer(job).members(known.groups, groups, &BTreeSet::new()).await?;
        let live =
            Live { balancer: Balancer { id: known.id, ..Balancer::default() }, groups: observed, ..Live::default() };
        let plan = plan::backends(job, groups, &live, depth)?;
        self.carry_out(job, live, plan).await
    }

    async fn ensure_all(&self, job: &Job<'_>, groups: &[Group]) -> Result<Option<(Balancer, Memory)>> {
        let wanted = Wanted::read(job, groups)?;
        if !job.service.spec.load_balancer_source_ranges.is_empty() {
            let note =
                "loadBalancerSourceRanges has no effect on a CLB: use the acl-status, acl-type and acl-id annotations";
            job.warn("FeatureNotSupported", note);
        }
        // Before taking a place, so that new Services look together.
        let found = self.finder.find(job, Depth::Full).await?;
        let _place = self.places.acquire().await?;
        let (balancer, is_bare) = if let Some(found) = found {
            (found, false)
        } else {
            ensure!(job.service.ingress.is_empty(), "{}", find::missing(job));
            // What would be refused afterwards is refused before there is anything to pay for.
            plan::all(&wanted, &Live::default())?;
            let Some(made) = self.creator.create(job, &self.finder).await? else { return Ok(None) };
            made
        };
        let live = if is_bare {
            Live { balancer: balancer.clone(), ..Live::default() }
        } else {
            self.observer(job).all(balancer.clone(), &wanted, &self.visit(job, groups)).await?
        };
        let mut plan = plan::all(&wanted, &live)?;
        if is_bare {
            // They were all part of its creation.
            plan.attributes.clear();
        }
        let memory = self.carry_out(job, live, plan).await?;
        if !is_bare {
            plan::check_fixed_attributes(&wanted, &balancer)?;
        }
        self.forget(job);
        self.visit(job, groups);
        Ok(Some((balancer, memory)))
    }

    fn forget(&self, job: &Job<'_>) {
        self.creator.forget(job);
        self.visited.borrow_mut().remove(&job.default_name);
    }
}

impl Product for Clb {
    const KIND: Kind = Kind::Clb;

    type Memory = Memory;

    fn slots(&self, job: &Job<'_>) -> Result<Vec<Slot>> {
        Ok(wanted::slots(job))
    }

    async fn ensure(
        &self,
        job: &Job<'_>,
        depth: Depth,
        groups: &[Group],
        memory: Option<Memory>,
    ) -> Result<Ensured<Memory>> {
        let _turn = self.neighbours.take_turn(job).await;
        let _place = if depth == Depth::Full { None } else { Some(self.places.acquire().await?) };
        let (balancer, memory) = match (depth, memory) {
            (Depth::Full, _) => match self.ensure_all(job, groups).await? {
                Some((balancer, memory)) => (Some(balancer), memory),
                // A dry run, which has nothing to look at past the creation.
                None => (None, Memory { id: String::new(), groups: Vec::new() }),
            },
            (_, Some(memory)) => (None, self.ensure_backends(job, depth, groups, memory).await?),
            (_, None) => {
                let Some(balancer) = self.finder.find(job, depth).await? else { bail!(find::missing(job)) };
                self.visit(job, groups);
                let known = Memory { groups: self.observer(job).groups(&balancer.id).await?, id: balancer.id.clone() };
                (Some(balancer), self.ensure_backends(job, depth, groups, known).await?)
            }
        };
        let ingress = match balancer {
            Some(balancer) => Some(status::ingress(&self.api, job, &balancer).await?),
            None => None,
        };
        Ok(Ensured { id: memory.id.clone(), ingress, labels: Vec::new(), memory })
    }

    async fn tear_down(&self, job: &Job<'_>) -> Result<()> {
        let (_turn, _place) = (self.neighbours.take_turn(job).await, self.places.acquire().await?);
        // One that was made before the Service came to name another is still its own. The one that it names is not.
        let own = self.finder.own(job).await?.filter(|own| Some(own.id.as_str()) != job.reused());
        let mut earlier = match job.unaccounted(own.as_ref().map(|own| &*own.id)) {
            Some(id) => self.finder.by_id(id).await?,
            None => None,
        };
        if let Some(balancer) = own.or_else(|| earlier.take_if(|earlier| job.owns(&earlier.tags))) {
            let plan = plan::release(job, &balancer);
            self.carry_out(job, Live { balancer, ..Live::default() }, plan).await?;
        }
        if let Some(id) = job.reused().filter(|_| !job.is_preserved()) {
            let named = self.finder.by_id(id).await?.filter(|named| job.may_have_used(&named.id, &named.tags));
            for balancer in named.into_iter().chain(earlier.filter(|earlier| job.has_left_behind(&earlier.tags))) {
                let wanted = Wanted::nothing(job);
                let live = self.observer(job).all(balancer, &wanted, &self.visit(job, &[])).await?;
                let plan = plan::leave(&wanted, &live)?;
                self.carry_out(job, live, plan).await?;
            }
        }
        self.forget(job);
        Ok(())
    }
}
