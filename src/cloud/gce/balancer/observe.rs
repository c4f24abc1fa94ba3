//! Reads the resources that belong to one Service alone.

use anyhow::{Context as _, Result};
use serde::de::DeserializeOwned;

use super::{
    claim::Scheme,
    names::{Names, Owner},
    plan::Deny,
    resources::{Address, BackendService, Check, Firewall, Pool, Rule},
};
use crate::cloud::gce::api::{Compute, Error, ErrorKind, Filter, Link};

/// `None` is Compute's word that there is no such resource, or one that the scheme has no use for.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub rule: Option<Rule>,
    /// Our own reservation, which keeps the address while there is no rule.
    pub held: Option<Address>,
    /// The user's reservations of the address in question.
    pub reserved: Vec<Address>,
    pub pool: Option<Pool>,
    pub backend_service: Option<BackendService>,
    pub check: Option<Check>,
    pub traffic_firewall: Option<Firewall>,
    pub probe_firewall: Option<Firewall>,
    pub deny_firewall: Option<Firewall>,
    pub legacy_firewall: Option<Firewall>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Upkeep,
    /// A firewall that a Shared VPC's host does not show counts as present, so that its administrator hears of it.
    Removal,
}

pub async fn get<T: DeserializeOwned>(compute: &Compute, link: &Link) -> Result<Option<T>> {
    compute.get(link).await.with_context(|| format!("read {}/{}", link.kind(), link.name()))
}

async fn get_if<T: DeserializeOwned>(is_used: bool, compute: &Compute, link: Link) -> Result<Option<T>> {
    if is_used { get(compute, &link).await } else { Ok(None) }
}

pub async fn firewall(compute: &Compute, names: &Names<'_>, link: Link, purpose: Purpose) -> Result<Option<Firewall>> {
    let is_hidden = |error: &anyhow::Error| {
        names.project.is_shared_vpc()
            && error.downcast_ref().is_some_and(|error: &Error| error.is(ErrorKind::Forbidden))
    };
    match get(compute, &link).await {
        Err(error) if purpose == Purpose::Removal && is_hidden(&error) => Ok(Some(Firewall::default())),
        other => other,
    }
}

/// All but the rule, which the caller has read to learn whose the Service is, and the user's reservations.
pub async fn parts(compute: &Compute, names: &Names<'_>, deny: Deny, purpose: Purpose) -> Result<Observed> {
    let is_external = names.scheme == Scheme::External;
    let firewall_if =
        async |is_used, link| if is_used { firewall(compute, names, link, purpose).await } else { Ok(None) };
    let (held, pool, backend_service, check, traffic_firewall, probe_firewall, deny_firewall, legacy_firewall) = tokio::try_join!(
        get_if(true, compute, names.address()),
        get_if(is_external, compute, names.pool()),
        get_if(!is_external, compute, names.own_backend_service()),
        get_if(true, compute, names.check(Owner::Service)),
        firewall_if(true, names.traffic_firewall()),
        firewall_if(true, names.probe_firewall(Owner::Service)),
        firewall_if(is_external && deny != Deny::Ignore, names.deny_firewall()),
        firewall_if(!is_external, names.legacy_firewall()),
    )?;
    Ok(Observed {
        held,
        pool,
        backend_service,
        check,
        traffic_firewall,
        probe_firewall,
        deny_firewall,
        legacy_firewall,
        ..Observed::default()
    })
}

pub async fn reservations(compute: &Compute, names: &Names<'_>, ip: &str) -> Result<Vec<Address>> {
    let listed = compute.list::<Address>(&names.address().siblings(), Some(&Filter::address(ip))).await;
    let mut found = listed.with_context(|| format!("look for a reservation of {ip}"))?;
    found.retain(|address| address.ip == ip && address.name != names.balancer);
    Ok(found)
}
