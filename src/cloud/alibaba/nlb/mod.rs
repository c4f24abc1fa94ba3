//! Network load balancers: the NLB, its listeners, its server groups, and a security group for its source ranges.
//!
//! `wanted` reads the Service and `observe` the cloud, `plan` turns the two into calls, and `client` makes them.

mod client;
mod ensure;
mod groups;
mod listeners;
mod live;
mod observe;
mod plan;
mod poller;
mod tear_down;
mod wanted;

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;

use self::{client::Client, groups::Progress};
use super::{
    account::Account,
    balancer::{
        Depth, Ensured, Job, Kind, Neighbours, Product,
        backends::{Group, Slot},
    },
};
use crate::cloud::{Changes, service::Services};

pub struct Nlb {
    client: Client,
    neighbours: Neighbours,
}

/// Ids only. Backends are read anew in each pass, so that nothing remembered can hide a missing one.
#[derive(Default)]
pub struct Memory {
    balancer: String,
    /// By the groups' names.
    groups: HashMap<String, String>,
}

impl Memory {
    /// Fails if any group did.
    fn of(balancer: &str, groups: &[Group], progress: Vec<Progress>) -> Result<Self> {
        let mut memory = Self { balancer: balancer.into(), ..Self::default() };
        for (group, Progress { id, outcome }) in groups.iter().zip(progress) {
            outcome?;
            memory.groups.extend(id.map(|id| (group.users.as_ref().unwrap_or(&group.name).clone(), id)));
        }
        Ok(memory)
    }

    fn id_of(&self, group: &Group) -> Option<&str> {
        self.groups.get(group.users.as_ref().unwrap_or(&group.name)).map(String::as_str)
    }

    fn group_ids(&self) -> Vec<&str> {
        self.groups.values().map(String::as_str).collect()
    }
}

impl Nlb {
    pub fn new(account: &Account, services: Services, waker: Arc<Changes>) -> Self {
        let client = Client::new(account.api.limited(account.limits.calls()), services.clone());
        Self { client, neighbours: Neighbours::new(services, waker) }
    }
}

impl Product for Nlb {
    const KIND: Kind = Kind::Nlb;

    type Memory = Memory;

    fn slots(&self, job: &Job<'_>) -> Result<Vec<Slot>> {
        wanted::slots(job)
    }

    async fn ensure(
        &self,
        job: &Job<'_>,
        depth: Depth,
        groups: &[Group],
        memory: Option<Memory>,
    ) -> Result<Ensured<Memory>> {
        let known = memory
            .filter(|memory| depth == Depth::Backends && groups.iter().all(|group| memory.id_of(group).is_some()));
        if let Some(memory) = known {
            let pairs = groups.iter().filter_map(|group| Some((group, memory.id_of(group)?)));
            job.in_parallel(pairs.map(|(group, id)| Box::pin(groups::follow(&self.client, job, group, id)))).await?;
            return Ok(Ensured { id: memory.balancer.clone(), ingress: None, labels: Vec::new(), memory });
        }
        let ensured = if depth == Depth::Full {
            let _turn = self.neighbours.take_turn(job).await;
            Box::pin(self.ensure_all(job, groups)).await?
        } else {
            Box::pin(self.ensure_groups(job, depth, groups)).await?
        };
        if depth != Depth::Existing {
            self.client.forget_tokens(job);
        }
        Ok(ensured)
    }

    async fn tear_down(&self, job: &Job<'_>) -> Result<()> {
        let _turn = self.neighbours.take_turn(job).await;
        Box::pin(self.remove(job)).await.inspect(|()| self.client.forget_tokens(job))
    }
}
