//! From what a Service wants and what the cloud has, to the steps between them. Nothing here reads or writes.

pub mod address;
pub mod backend_service;
pub mod check;
pub mod firewall;
pub mod members;
mod rule;
mod step;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, rc::Rc};

use anyhow::Result;

use self::{firewall::Role, rule::Front};
pub use self::{
    rule::{collides, outline},
    step::{Stages, Step, Write, noun},
};
use super::{
    claim::Scheme,
    fleet::Fleet,
    names::{Names, Owner},
    observe::Observed,
    resources::Pool,
    wanted::{Place, Wanted},
};
use crate::cloud::gce::api::Link;

/// The instance groups behind every internal load balancer.
pub type Groups = Rc<BTreeSet<Link>>;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Deny {
    Keep,
    Remove,
    Ignore,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Manner {
    Thorough,
    /// Replaces nothing, deletes nothing, and keeps the address in the Service's status.
    Gentle,
}

#[derive(Clone, Copy)]
pub struct Goal<'a> {
    pub names: &'a Names<'a>,
    pub wanted: &'a Wanted,
    pub fleet: &'a Fleet,
    pub deny: Deny,
    pub manner: Manner,
}

impl Goal<'_> {
    fn is_gentle(&self) -> bool {
        self.manner == Manner::Gentle
    }

    /// A step that only tidies up.
    fn discard<T>(&self, observed: Option<&T>, link: Link) -> Option<Step> {
        observed.filter(|_| !self.is_gentle()).map(|_| Step::delete(link))
    }

    pub fn backend_service(&self) -> Link {
        if self.wanted.shares_backend_service {
            self.names.shared_backend_service(self.wanted.protocol, self.wanted.affinity)
        } else {
            self.names.own_backend_service()
        }
    }
}

#[derive(Debug, Default)]
pub struct Plan {
    pub stages: Stages,
    /// `None` if the cloud has yet to pick it. Then the steps go only that far: observe and plan again.
    pub ip: Option<String>,
    /// The drift that a gentle plan leaves as it is.
    pub withheld: Vec<String>,
}

impl Plan {
    pub fn is_settled(&self) -> bool {
        self.stages.is_empty() && self.withheld.is_empty() && self.ip.is_some()
    }
}

/// For the resources that belong to the Service alone. What it shares with others must be in place.
pub fn upkeep(goal: Goal<'_>, groups: &Groups, observed: &Observed) -> Result<Plan> {
    let pool_drift = observed.pool.as_ref().and_then(|pool| pool_drift(goal, pool));
    let needs_pool = goal.names.scheme == Scheme::External && (observed.pool.is_none() || pool_drift.is_some());
    let Front { ip, reserve, delete, insert, release, mut withheld } =
        rule::plan(goal, observed, needs_pool && !goal.is_gentle())?;

    let mut stages = reserve;
    if ip.is_none() && goal.wanted.place != Place::LegacyNetwork {
        return Ok(Plan { stages, ip, withheld });
    }
    let names = goal.names;
    let deny = observed.deny_firewall.as_ref().filter(|_| names.scheme == Scheme::External);
    stages.then(lift_denial(goal, observed));

    // All that can be refused for the user's mistake comes before the old rule is deleted.
    let is_local = goal.wanted.check_owner() == Owner::Service;
    let own_check = is_local.then(|| check::plan(goal, Owner::Service, observed.check.as_ref())).flatten();
    let has_check = !is_local || observed.check.is_some();
    let mut ahead: Vec<_> = own_check.into_iter().collect();
    if let Some(ip) = &ip {
        ahead.extend(firewall::plan(goal, Role::Traffic(ip), observed.traffic_firewall.as_ref())?);
        if is_local {
            ahead.extend(firewall::plan(goal, Role::OwnProbe(ip), observed.probe_firewall.as_ref())?);
        }
    }

    let (before, between) = match names.scheme {
        Scheme::External => pool_steps(goal, observed.pool.as_ref(), pool_drift.is_some() && !goal.is_gentle()),
        Scheme::Internal => backend_service_steps(goal, groups, observed, delete.is_some()),
    };
    withheld.extend(pool_drift.filter(|_| goal.is_gentle()));
    stages.then(ahead);
    if has_check {
        stages.beside_last(before);
    } else {
        stages.append(before);
    }
    stages.then(delete);
    stages.append(between);
    stages.then(insert);

    let mut behind: Vec<_> = release.into_iter().collect();
    match (names.scheme, &ip) {
        (Scheme::External, Some(ip)) if goal.deny == Deny::Keep => {
            behind.extend(firewall::plan(goal, Role::Deny(ip), deny)?);
        }
        (Scheme::Internal, Some(_)) => {
            behind.extend(goal.discard(observed.legacy_firewall.as_ref(), names.legacy_firewall()));
        }
        _ => {}
    }
    if goal.wanted.shares_backend_service {
        behind.extend(goal.discard(observed.backend_service.as_ref(), names.own_backend_service()));
    }
    stages.then(behind);
    if !is_local {
        stages.then(goal.discard(observed.check.as_ref(), names.check(Owner::Service)));
        stages.then(goal.discard(observed.probe_firewall.as_ref(), names.probe_firewall(Owner::Service)));
    }
    Ok(Plan { stages, ip, withheld })
}

/// At equal priority a deny rule wins, so it goes before the others, shared or not, move back there.
pub fn lift_denial(goal: Goal<'_>, observed: &Observed) -> Option<Step> {
    let is_unwanted = goal.names.scheme == Scheme::External && goal.deny == Deny::Remove;
    goal.discard(observed.deny_firewall.as_ref().filter(|_| is_unwanted), goal.names.deny_firewall())
}

/// What only a new pool can put right. Pools of old releases have no affinity and no check, and may stay so.
fn pool_drift(goal: Goal<'_>, pool: &Pool) -> Option<String> {
    let has_own_check = pool.health_checks.iter().any(|check| check.name() == goal.names.balancer);
    let field = if !pool.session_affinity.is_empty() && pool.session_affinity != goal.wanted.affinity.in_compute() {
        "sessionAffinity"
    } else if has_own_check != (goal.wanted.check_owner() == Owner::Service) {
        "healthChecks"
    } else {
        return None;
    };
    Some(format!("target pool {} differs in {field}", pool.name))
}

/// The steps that can come before the old rule is deleted, and those that must wait for that.
fn pool_steps(goal: Goal<'_>, pool: Option<&Pool>, replaces: bool) -> (Stages, Stages) {
    let link = goal.names.pool();
    let make = || {
        let instances = Rc::new(goal.fleet.members.iter().take(members::IN_A_NEW_POOL).cloned().collect());
        let pool: Pool = Pool {
            name: goal.names.balancer.clone(),
            description: goal.names.description(),
            session_affinity: goal.wanted.affinity.in_compute().into(),
            health_checks: vec![goal.names.check(goal.wanted.check_owner())],
            instances,
        };
        let mut stages = Stages::of([Step::insert(link.clone(), &pool)]);
        stages.append(members::of_pool(&link, &pool.instances, &goal.fleet.members));
        stages
    };
    match pool {
        None => (make(), Stages::default()),
        Some(pool) if !replaces => (members::of_pool(&link, &pool.instances, &goal.fleet.members), Stages::default()),
        Some(_) => {
            let mut stages = Stages::of([Step::delete(link.clone())]);
            stages.append(make());
            (Stages::default(), stages)
        }
    }
}

/// Likewise. A backend service cannot change its protocol under a rule.
fn backend_service_steps(goal: Goal<'_>, groups: &Groups, observed: &Observed, deletes_rule: bool) -> (Stages, Stages) {
    if goal.wanted.shares_backend_service {
        return Default::default();
    }
    let current = observed.backend_service.as_ref();
    let step = Stages::of(backend_service::plan(goal, groups, current));
    match current.filter(|current| current.protocol != goal.wanted.protocol.upper_case()) {
        None => (step, Stages::default()),
        Some(_) if deletes_rule || observed.rule.is_none() || !goal.is_gentle() => (Stages::default(), step),
        Some(_) => Default::default(),
    }
}

/// For the resources that belong to the Service alone. A rule of the other scheme stays, with its firewall.
pub fn removal(names: &Names<'_>, observed: &Observed, requested_ip: Option<&str>) -> Stages {
    let delete = |is_there: bool, link| is_there.then(|| Step::delete(link));
    let is_other = observed.rule.as_ref().is_some_and(|rule| rule.scheme() != names.scheme);
    let held = observed.held.as_ref().filter(|held| !is_other && !address::is_users(held, requested_ip));
    let mut stages = Stages::of(delete(observed.rule.is_some() && !is_other, names.rule()));
    stages.then(
        [
            delete(observed.pool.is_some(), names.pool()),
            delete(observed.backend_service.is_some(), names.own_backend_service()),
            delete(held.is_some(), names.address()),
            delete(observed.traffic_firewall.is_some() && !is_other, names.traffic_firewall()),
            delete(observed.deny_firewall.is_some(), names.deny_firewall()),
            delete(observed.legacy_firewall.is_some(), names.legacy_firewall()),
        ]
        .into_iter()
        .flatten(),
    );
    stages.then(delete(observed.check.is_some(), names.check(Owner::Service)));
    stages.then(delete(observed.probe_firewall.is_some(), names.probe_firewall(Owner::Service)));
    stages
}
