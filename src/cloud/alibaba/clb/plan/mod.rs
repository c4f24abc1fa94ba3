//! From the CLB that is there to the one that is wanted. An error here comes before any write.

mod attributes;
mod listeners;
#[cfg(test)]
mod tests;

use anyhow::Result;

pub use self::attributes::check_fixed_attributes;
use super::{
    live::{Balancer, GroupName, Live, LiveGroup},
    step::{GroupRef, Step},
    wanted::Wanted,
};
use crate::cloud::alibaba::balancer::{
    Depth, Kind, Request,
    annotations::VGROUP_PORT,
    backends::{Diff, Group},
    names::Owner,
};

/// Steps that go one after another.
pub type Lane = Vec<Step>;

#[derive(Debug, Default)]
pub struct Plan {
    pub attributes: Lane,
    /// A lane for each group that is wanted.
    pub groups: Vec<Lane>,
    /// What follows. The lanes of a stage go side by side. A stage starts only when the one before has gone well.
    pub stages: Vec<Vec<Lane>>,
}

impl Plan {
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.attributes.iter().chain(self.groups.iter().chain(self.stages.iter().flatten()).flatten())
    }

    /// The changes to the groups that stay.
    pub fn wanted_diffs(&mut self) -> impl Iterator<Item = &mut Diff> {
        let steps = self.groups.iter_mut().flatten();
        steps.filter_map(|step| if let Step::EditGroup { diff, .. } = step { Some(diff) } else { None })
    }

    /// Whether it points a listener at a group that the listener does not use yet.
    pub fn redirects_traffic(&self) -> bool {
        self.steps().any(|step| match step {
            Step::UpdateListener { new, .. } => new.contains_key("VServerGroupId"),
            other => matches!(other, Step::CreateListener { .. }),
        })
    }

    pub fn deletes(&self, group: &GroupName) -> bool {
        self.steps().any(|step| matches!(step, Step::DeleteGroup(deleted) if deleted == group))
    }

    pub fn frees_a_port(&self) -> bool {
        self.steps().any(|step| matches!(step, Step::DeleteListener(_)))
    }
}

/// Groups are filled before a listener moves to them, and go after it has left.
pub fn all(wanted: &Wanted<'_>, live: &Live) -> Result<Plan> {
    Ok(Plan { attributes: attributes::plan(wanted, &live.balancer), ..leave(wanted, live)? })
}

/// All but the load balancer's own attributes. With nothing wanted, takes the Service off a user's load balancer.
pub fn leave(wanted: &Wanted<'_>, live: &Live) -> Result<Plan> {
    let mut plan = backends(wanted.request, wanted.groups, live, Depth::Full)?;
    plan.stages.extend(listeners::plan(wanted, live)?);
    let unused = live.groups.iter().filter(|group| !is_in_use(wanted, live, &group.named.id));
    plan.stages.push(unused.filter_map(|group| vacate(wanted.request.owner, group)).map(|step| vec![step]).collect());
    Ok(plan)
}

pub fn backends(request: &Request<'_>, groups: &[Group], live: &Live, depth: Depth) -> Result<Plan> {
    let mut lanes = Vec::new();
    for group in groups {
        let found = counterpart(live, group);
        if let Some(id) = &group.users {
            let refuse =
                |problem| Err(request.annotations.refuse(&VGROUP_PORT, format_args!("server group {id} {problem}")));
            match found {
                None => return refuse("is not on this load balancer"),
                Some(found) if Owner::named_in(Kind::Clb, &found.named.name).is_some() => {
                    return refuse("is a Service's own");
                }
                Some(_) => {}
            }
        }
        if found.is_none() && depth == Depth::Existing {
            continue;
        }
        let diff = Diff::new(group, found.map_or(&[], |found| &found.members), Kind::Clb, request.owner);
        let create = found.is_none().then(|| Step::CreateGroup(group.name.clone()));
        let edit = (!diff.is_empty()).then(|| Step::EditGroup {
            group: reference(live, group),
            description: group.name.clone(),
            diff,
        });
        lanes.push(create.into_iter().chain(edit).collect());
    }
    Ok(Plan { groups: lanes, ..Plan::default() })
}

/// Deletes the Service's own load balancer, or hands it to the user whole.
pub fn release(request: &Request<'_>, balancer: &Balancer) -> Plan {
    Plan { attributes: attributes::release(request, balancer), ..Plan::default() }
}

/// Names may repeat. The first counts, and the others go as unused.
fn counterpart<'a>(live: &'a Live, group: &Group) -> Option<&'a LiveGroup> {
    live.groups.iter().find(|found| found.named.is(group))
}

fn reference(live: &Live, group: &Group) -> GroupRef {
    counterpart(live, group)
        .map_or_else(|| GroupRef::New(group.name.clone()), |found| GroupRef::Id(found.named.id.clone()))
}

fn is_in_use(wanted: &Wanted<'_>, live: &Live, id: &str) -> bool {
    wanted.groups.iter().any(|group| counterpart(live, group).is_some_and(|found| found.named.id == id))
}

fn is_deletable(owner: Owner<'_>, group: &LiveGroup) -> bool {
    owner.owns(Kind::Clb, &group.named.name) && !group.has_strangers
}

fn vacate(owner: Owner<'_>, group: &LiveGroup) -> Option<Step> {
    if is_deletable(owner, group) {
        return Some(Step::DeleteGroup(group.named.clone()));
    }
    let diff = Diff::leaving(&group.members, Kind::Clb, owner);
    (!diff.is_empty()).then(|| Step::EditGroup {
        group: GroupRef::Id(group.named.id.clone()),
        description: String::new(),
        diff,
    })
}
