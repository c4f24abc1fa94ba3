//! Brings a Service's listeners in line.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::{
    client::Client,
    groups::Progress,
    live,
    plan::listeners::{self as plan, Plan},
    wanted::{Listener, Protocol, Socket},
};
use crate::{
    cloud::{
        alibaba::balancer::{
            Job, Kind,
            annotations::{Annotations, CERT_ID, FORCE_OVERRIDE_LISTENERS, ID},
            backends::Group,
            names::Owner,
        },
        service::{Claim, Services},
    },
    runtime::cache,
};

/// With the additional certificates of those for which some are wanted.
pub async fn read(client: &Client, job: &Job<'_>, balancer: &str, wanted: &[Listener]) -> Result<Vec<live::Listener>> {
    let mut held = client.listeners(balancer).await?;
    let lists_some = |live: &&mut live::Listener| {
        wanted
            .iter()
            .any(|wanted| wanted.additional_certificates.is_some() && plan::socket(live) == Some(wanted.socket))
    };
    job.in_parallel(held.iter_mut().filter(lists_some).map(|live| client.read_certificates(live))).await?;
    Ok(held)
}

/// On the Service's own NLB every listener is ours, whoever made it.
pub fn plan<'a>(job: &Job<'_>, wanted: &'a [Listener], held: &'a [live::Listener]) -> Plan<'a> {
    plan::plan(wanted, held, |live| job.reused().is_none() || job.owner.owns(Kind::Nlb, &live.description))
}

/// Refuses, before anything is written, what would take a port from another Service or leave one without a listener.
pub fn check(job: &Job<'_>, services: &Services, plan: &Plan<'_>, held: &[live::Listener]) -> Result<()> {
    for (wanted, live) in &plan.pairs {
        if live.is_none()
            && wanted.socket.protocol == Protocol::TcpSsl
            && !wanted.parameters.contains_key("CertificateIds")
        {
            return Err(job
                .annotations
                .refuse(&CERT_ID, format_args!("the listener {} needs a certificate", wanted.socket)));
        }
        let mut neighbours = held.iter().filter(|live| plan::blocks(live, wanted.socket));
        if let Some(holder) = neighbours.find_map(|live| holder(job, services, live)) {
            bail!(
                "the listener for {} belongs to the Service {holder}: give one of the two another port",
                wanted.socket
            );
        }
    }
    Ok(())
}

/// Another Service that made this listener on a shared NLB, and still wants it.
fn holder(job: &Job<'_>, services: &Services, live: &live::Listener) -> Option<String> {
    let owner = Owner::named_in(Kind::Nlb, &live.description)?;
    let other = services.get(&cache::key(owner.namespace, owner.name))?;
    let annotations = Annotations::new(&other, Kind::Nlb);
    // While its annotations cannot be read, it keeps what it has.
    let wants_it =
        Socket::all(&other, annotations).map_or(true, |all| all.into_iter().any(|socket| plan::blocks(live, socket)));
    let is_rival = owner != job.owner
        && owner.cluster == job.owner.cluster
        && Kind::Nlb.claim(&other, job.account.gates) == Claim::Wanted
        && job.reused().is_some_and(|id| annotations.text(&ID) == Some(id))
        && annotations.is_on(&FORCE_OVERRIDE_LISTENERS);
    (is_rival && wants_it).then(|| other.key())
}

/// `progress` has an entry for each of `groups`. Traffic is never moved to a group that could not be filled.
pub async fn apply(
    client: &Client,
    job: &Job<'_>,
    balancer: &str,
    Plan { pairs, in_the_way, left_over }: Plan<'_>,
    (groups, progress): (&[Group], &[Progress]),
) -> Result<()> {
    let progress_of = |wanted: &Listener| {
        let (name, users) = &wanted.group;
        let index = groups.iter().position(|group| group.users == *users && (users.is_some() || group.name == *name));
        index.and_then(|index| progress.get(index))
    };
    let is_filled = |wanted: &Listener| progress_of(wanted).is_some_and(|progress| progress.outcome.is_ok());
    let can_make_way = |live: &&live::Listener| {
        pairs.iter().all(|(wanted, _)| !plan::blocks(live, wanted.socket) || is_filled(wanted))
    };
    delete(client, job, in_the_way.into_iter().filter(can_make_way)).await?;

    let ensure = async |&(wanted, live): &(&Listener, Option<&live::Listener>)| {
        let Some(group) = progress_of(wanted).and_then(|progress| progress.id.as_deref()) else {
            bail!("the listener {} has no server group", wanted.socket);
        };
        let Some(live) = live else {
            let id = client.create(job, plan::create(wanted, balancer, group)).await?;
            return client.swap(job, plan::certificates(wanted, &id, &BTreeSet::new())).await;
        };
        let may_move = is_filled(wanted) || live.server_group_id == group;
        let updated = if may_move { client.write_all(job, plan::update(wanted, live, group)).await } else { Ok(()) };
        // Even after a failure: the new default certificate may still be an additional one.
        updated.and(client.swap(job, plan::certificates(wanted, &live.id, &live.additional_certificates)).await)
    };
    let ensured = job.in_parallel(pairs.iter().map(|pair| ensure(pair))).await;
    // Even after a failure: these may be what fills the quota.
    ensured.map(drop).and(delete(client, job, left_over).await)
}

pub async fn delete<'a>(
    client: &Client,
    job: &Job<'_>,
    listeners: impl IntoIterator<Item = &'a live::Listener>,
) -> Result<()> {
    job.in_parallel(listeners.into_iter().map(|live| client.write(job, plan::delete(live)))).await.map(drop)
}
