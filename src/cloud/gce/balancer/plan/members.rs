//! The instances of pools and groups. Writes to one of them go one at a time, as Compute refuses them otherwise.

use std::{collections::BTreeSet, rc::Rc};

use super::{Stages, Step};
use crate::cloud::gce::{
    api::Link,
    balancer::{
        fleet::GROUP_SIZE,
        resources::{Members, Named},
    },
};

pub(super) const IN_A_NEW_POOL: usize = 200;
const IN_A_CALL: usize = 1000;

/// Adds before it removes, so that the pool is never empty on the way.
pub fn of_pool(pool: &Link, observed: &Members, wanted: &Members) -> Stages {
    if Rc::ptr_eq(observed, wanted) {
        return Stages::default();
    }
    let mut stages = in_calls(Step::add, pool, wanted.difference(observed));
    stages.append(in_calls(Step::remove, pool, observed.difference(wanted)));
    stages
}

/// Likewise, unless the group has no room for that.
pub fn of_group(group: &Link, observed: Option<&BTreeSet<Link>>, wanted: &BTreeSet<Link>) -> Stages {
    let is_missing = observed.is_none() && !wanted.is_empty();
    let mut stages = Stages::of(is_missing.then(|| Step::insert(group.clone(), &Named { name: group.name().into() })));
    let none = BTreeSet::new();
    let observed = observed.unwrap_or(&none);
    let mut order = [
        in_calls(Step::add, group, wanted.difference(observed)),
        in_calls(Step::remove, group, observed.difference(wanted)),
    ];
    if observed.union(wanted).count() > GROUP_SIZE {
        order.reverse();
    }
    order.into_iter().for_each(|calls| stages.append(calls));
    stages
}

fn in_calls<'a>(step: fn(Link, Vec<Link>) -> Step, link: &Link, instances: impl Iterator<Item = &'a Link>) -> Stages {
    let mut stages = Stages::default();
    for call in instances.cloned().collect::<Vec<_>>().chunks(IN_A_CALL) {
        stages.then([step(link.clone(), call.to_vec())]);
    }
    stages
}
