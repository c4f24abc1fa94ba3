//! Brings a Service's server groups and their backends in line.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result};

use super::{
    client::Client,
    live::{self, GroupServer},
    plan::groups as plan,
    wanted::{self, Home},
};
use crate::cloud::alibaba::balancer::{
    Job, Kind,
    annotations::VGROUP_PORT,
    backends::{Diff, Edit, Group, spare_held},
    names::Owner,
};

/// The groups that the cloud has for a Service.
pub struct Held {
    pub own: Vec<live::Group>,
    pub users: Vec<live::Group>,
}

/// Where one group's backends go.
pub enum Target<'a> {
    Missing(&'a wanted::Group),
    /// With the settings that it should have, unless they are the user's affair.
    Live(&'a live::Group, Option<&'a wanted::Group>),
}

/// How far one group has come.
pub struct Progress {
    pub id: Option<String>,
    pub outcome: Result<()>,
}

impl Held {
    pub async fn read(client: &Client, job: &Job<'_>) -> Result<Self> {
        let (own, users) = tokio::try_join!(client.own_groups(job), client.users_groups(job))?;
        Ok(Self { own, users })
    }

    /// Adds the groups that the Service's listeners lead to. It may be about to leave one that it no longer names.
    pub async fn add_those_behind(
        &mut self,
        client: &Client,
        job: &Job<'_>,
        listeners: &[live::Listener],
    ) -> Result<()> {
        let ours =
            listeners.iter().filter(|live| job.reused().is_some() && job.owner.owns(Kind::Nlb, &live.description));
        let mut ids: BTreeSet<_> = ours.map(|live| &*live.server_group_id).collect();
        ids.retain(|id| !id.is_empty() && !self.own.iter().chain(&self.users).any(|live| live.id == *id));
        self.users.extend(client.groups(&Vec::from_iter(ids)).await?);
        Ok(())
    }

    /// `None` for a group of the Service's own that is missing and has no settings to be made with.
    pub fn target<'a>(
        &'a self,
        job: &Job<'_>,
        group: &Group,
        settings: &'a [wanted::Group],
    ) -> Result<Option<Target<'a>>> {
        let is_by_address = wanted::is_by_address(job)?;
        let Some(id) = &group.users else {
            let wanted = settings.iter().find(|wanted| wanted.name == group.name);
            let has_ipv6 = wanted.is_some_and(|wanted| wanted.has_ipv6);
            let live = plan::serving(&group.name, is_by_address, has_ipv6, &self.own);
            return Ok(live.map(|live| Target::Live(live, wanted)).or(wanted.map(Target::Missing)));
        };
        let problem = match self.users.iter().find(|live| live.id == *id) {
            None => "does not exist",
            Some(live) if Owner::named_in(Kind::Nlb, &live.name).is_some() => {
                "was made by a cluster: name one of your own"
            }
            Some(live) if live.is_by_address() != is_by_address => "is not of the Service's server-group-type",
            Some(live) => return Ok(Some(Target::Live(live, None))),
        };
        Err(job.annotations.refuse(&VGROUP_PORT, format_args!("the server group {id} {problem}")))
    }

    /// Deletes the Service's groups that are not `in_use`. One that a user has had a hand in loses only our backends.
    pub async fn clear(&self, client: &Client, job: &Job<'_>, in_use: &[&str]) -> Result<()> {
        let is_users = |live: &live::Group| self.users.iter().any(|users| users.id == live.id);
        let all = self.own.iter().filter(|live| !is_users(live)).chain(&self.users);
        let clear = async |live: &live::Group| {
            // Never by the count in the listing, which is older.
            let servers = client.servers(&live.id).await?;
            let is_ours = |mark: &str| job.owner.owns(Kind::Nlb, mark);
            let is_own = self.own.iter().any(|own| own.id == live.id);
            if is_own && is_ours(&live.name) && servers.iter().all(|server| is_ours(&server.description)) {
                return client.write(job, plan::delete(live)).await;
            }
            let members: Vec<_> = servers.iter().filter_map(GroupServer::member).collect();
            carry_out(client, job, &live.id, &live.name, &Diff::leaving(&members, Kind::Nlb, job.owner)).await
        };
        job.in_parallel(all.filter(|live| !in_use.contains(&&*live.id)).map(clear)).await.map(drop)
    }
}

pub async fn ensure(client: &Client, job: &Job<'_>, group: &Group, target: &Target<'_>, home: &Home) -> Progress {
    match *target {
        Target::Missing(wanted) => match client.create(job, plan::create(wanted, home)).await {
            Ok(id) => Progress { outcome: fill(client, job, group, &id, &[]).await, id: Some(id) },
            Err(error) => Progress { id: None, outcome: Err(error) },
        },
        Target::Live(live, wanted) => {
            // Settings that the cloud refuses must not keep the backends from following.
            let updated = client.write_all(job, wanted.and_then(|wanted| plan::update(wanted, live))).await;
            let filled = if live.server_count == Some(0) {
                fill(client, job, group, &live.id, &[]).await
            } else {
                follow(client, job, group, &live.id).await
            };
            Progress { id: Some(live.id.clone()), outcome: filled.and(updated) }
        }
    }
}

/// Reads a group's backends, and changes those that differ.
pub async fn follow(client: &Client, job: &Job<'_>, group: &Group, id: &str) -> Result<()> {
    let servers = client.servers(id).await?;
    fill(client, job, group, id, &servers).await
}

async fn fill(client: &Client, job: &Job<'_>, group: &Group, id: &str, servers: &[GroupServer]) -> Result<()> {
    let members: Vec<_> = servers.iter().filter_map(GroupServer::member).collect();
    let mut diff = Diff::new(group, &members, Kind::Nlb, job.owner);
    spare_held(job, vec![&mut diff], members.len());
    drop(members);
    carry_out(client, job, id, &group.name, &diff).await.with_context(|| format!("change the backends of {id}"))
}

async fn carry_out(client: &Client, job: &Job<'_>, id: &str, mark: &str, diff: &Diff) -> Result<()> {
    let send = async |edit: Edit<'_>| client.write(job, plan::backends(id, mark, edit)).await;
    diff.carry_out(job.account.limits.nlb_backends, send).await
}
