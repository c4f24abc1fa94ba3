//! Which address a load balancer gets, and who keeps it from being given away while the rule is replaced.

use anyhow::{Result, bail, ensure};

use super::Goal;
use crate::cloud::gce::{
    api::Link,
    balancer::{
        observe::Observed,
        resources::{Address, Rule},
        wanted::{Place, TIER},
    },
};

const DEFAULT_TIER: &str = "PREMIUM";

#[derive(Debug, Default)]
pub struct Choice {
    /// `None` leaves it to the cloud.
    pub ip: Option<String>,
    pub is_reserved: bool,
    pub tier: String,
    pub subnetwork: Option<Link>,
}

/// The one address for which [`choose`] needs [`Observed::reserved`].
pub fn in_question<'a>(goal: Goal<'a>, rule: Option<&'a Rule>) -> Option<&'a str> {
    let published = goal.wanted.published_ip.as_deref();
    pinned(goal)
        .or(rule.map(|rule| rule.ip.as_str()))
        .or(published)
        .filter(|_| goal.wanted.place != Place::LegacyNetwork)
}

fn pinned(goal: Goal<'_>) -> Option<&str> {
    goal.wanted.requested_ip.as_deref().or(goal.wanted.published_ip.as_deref().filter(|_| goal.is_gentle()))
}

pub fn choose(goal: Goal<'_>, observed: &Observed) -> Result<Choice> {
    let (place, published) = (&goal.wanted.place, goal.wanted.published_ip.as_deref());
    let is_ours = |address: &&Address| address.scheme() == goal.names.scheme;
    let suits = |address: &&Address| is_in(place, &address.network_tier, address.subnetwork.as_ref());
    let rule = observed.rule.as_ref().filter(|rule| is_in(place, &rule.network_tier, rule.subnetwork.as_ref()));
    let held = observed.held.as_ref().filter(is_ours).filter(suits);
    ensure!(held.is_none_or(|held| !held.ip.is_empty()), "address {} is still being reserved", goal.names.balancer);
    // Another network may have the same internal address.
    let is_internal = !matches!(place, Place::Tier(_));
    let reserved = |ip: &str| {
        observed.reserved.iter().filter(is_ours).find(|address| address.ip == ip && (!is_internal || suits(address)))
    };

    // With no rule and no reservation of ours, the status is all that remembers the address.
    let is_free = |ip: &&str| {
        *place == Place::LegacyNetwork || reserved(ip).filter(suits).is_some_and(|address| address.users.is_empty())
    };
    let remembered = published.filter(|_| observed.rule.is_none()).filter(is_free);
    let ip = pinned(goal).or(rule.map(|rule| &*rule.ip)).or(held.map(|held| &*held.ip)).or(remembered);
    let (rule, held) = (rule.filter(|rule| Some(&*rule.ip) == ip), held.filter(|held| Some(&*held.ip) == ip));
    let reserved = ip.and_then(reserved);

    if let (Some(ip), Place::Tier(tier), None, None) = (ip, place, rule, held) {
        let Some(reserved) = reserved else {
            ensure!(goal.wanted.requested_ip.is_some(), "its address {ip} was not reserved, and is gone");
            bail!(
                "spec.loadBalancerIP {ip} is neither this load balancer's nor reserved in {}",
                goal.names.project.region
            );
        };
        let found = tier_or_default(&reserved.network_tier);
        let needed = tier.unwrap_or(if published == Some(ip) { found } else { DEFAULT_TIER });
        ensure!(found == needed, "address {ip} is of the {found} tier, not {needed}: make the annotation {TIER} agree");
    }
    if let Some((address, user)) = reserved.and_then(|address| Some((address, other_user(address)?))) {
        bail!("address {} is in use by {}/{}", address.ip, user.kind(), user.name());
    }

    let address = held.or(reserved);
    let tier = rule.map(|rule| &*rule.network_tier).or(address.map(|address| &*address.network_tier));
    let subnetwork = rule.and_then(|rule| rule.subnetwork.as_ref()).or(address.and_then(|it| it.subnetwork.as_ref()));
    let (tier, subnetwork) = match place {
        Place::Tier(wanted) => (wanted.unwrap_or(tier_or_default(tier.unwrap_or_default())), None),
        Place::Subnetwork(wanted) => ("", wanted.as_ref().or(subnetwork)),
        Place::LegacyNetwork => ("", None),
    };
    Ok(Choice {
        ip: ip.map(Into::into),
        is_reserved: address.is_some(),
        tier: tier.into(),
        subnetwork: subnetwork.cloned(),
    })
}

/// A reservation under the rule's name is what a sync left, unless a user has described it, or asks for it.
pub fn is_users(held: &Address, requested: Option<&str>) -> bool {
    !held.description.contains("kubernetes.io/service-name")
        && (!held.description.is_empty() || requested.map(str::trim) == Some(&held.ip))
}

pub fn reservation(goal: Goal<'_>, choice: &Choice) -> Address {
    Address {
        name: goal.names.balancer.clone(),
        description: goal.names.description(),
        ip: choice.ip.clone().unwrap_or_default(),
        kind: if matches!(goal.wanted.place, Place::Tier(_)) { String::new() } else { "INTERNAL".into() },
        network_tier: choice.tier.clone(),
        subnetwork: choice.subnetwork.clone(),
        ..Address::default()
    }
}

pub(super) fn is_in(place: &Place, tier: &str, subnetwork: Option<&Link>) -> bool {
    match place {
        Place::Tier(Some(wanted)) => *wanted == tier_or_default(tier),
        Place::Subnetwork(Some(wanted)) => subnetwork.map(Link::name) == Some(wanted.name()),
        Place::Tier(None) | Place::Subnetwork(None) | Place::LegacyNetwork => true,
    }
}

/// Rules may share an address, on different ports. Anything else has it to itself.
fn other_user(address: &Address) -> Option<&Link> {
    address.users.iter().find(|user| user.kind() != "forwardingRules")
}

fn tier_or_default(tier: &str) -> &str {
    if tier.is_empty() { DEFAULT_TIER } else { tier }
}
