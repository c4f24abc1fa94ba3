//! Keeps the instances of absent Nodes behind load balancers while the deletion brake holds them.

use std::{collections::BTreeSet, rc::Rc};

use anyhow::{Context as _, Result};

use super::Visit;
use crate::cloud::gce::{
    api::Link,
    balancer::{
        names::Names,
        plan::{Groups, Stages, Write},
        resources::BackendService,
    },
};

impl Visit<'_> {
    /// The names of the instances that must stay, of all that `plans` would remove.
    pub(super) fn held_in<'s>(&self, plans: impl IntoIterator<Item = &'s Stages>) -> BTreeSet<String> {
        self.held_among(&removed_by(plans))
    }

    fn held_among(&self, removed: &[&str]) -> BTreeSet<String> {
        self.pass.held_backends(removed, Some(self.provider.roster.size()))
    }

    /// Shows the brake all that the groups are about to lose. If Nodes are absent, whole zones of them may be, and no
    /// plan tells of those. A zone that cannot be read now is judged when its group is dropped.
    pub(super) async fn review_groups(&self, names: &Names<'_>, plans: Vec<&Stages>) {
        let (gce, mut removed) = (self.provider.gce, removed_by(plans));
        let mut unserved = Vec::new();
        // A brake that has not read its Lease decides nothing, and raises this count once it has.
        let releases = Some(*self.pass.controller.brakes.backends.releases().borrow());
        if self.pass.any_is_absent(&removed)
            && let (Ok(fleet), Ok(zones)) = (self.fleet().await, gce.region_zones().await)
            && self.provider.shared.read_all_zones.replace(releases) != releases
        {
            for zone in zones.iter().filter(|zone| !fleet.members.iter().any(|link| link.zone() == Some(&***zone))) {
                unserved.extend(gce.compute.list_members(&names.group(zone)).await.into_iter().flatten().flatten());
            }
        }
        removed.extend(unserved.iter().map(Link::name));
        self.held_among(&removed);
    }

    /// Adds the groups that `observed` must keep. After a start, a zone that has no Node is known only from there,
    /// and dropping its group would take all of its instances out.
    pub(super) async fn with_held_groups(
        &self,
        names: &Names<'_>,
        groups: &Groups,
        observed: Option<&BackendService>,
    ) -> Result<Groups> {
        let is_dropped = |zone: &&str| {
            !groups.iter().any(|kept| kept.zone() == Some(*zone)) && !self.provider.shared.has_emptied(zone)
        };
        let used = observed.iter().flat_map(|service| &service.backends).map(|used| &used.group);
        let name = names.group_name();
        // Another controller may keep several groups in a zone.
        let is_ours =
            |group: &&Link| group.name() == name || (!self.manages_groups() && group.name().starts_with(&name));
        let in_dropped_zone =
            |group: &Link| Some(names.group(group.zone().filter(is_dropped)?).siblings().named(group.name()));
        let mut dropped = Vec::new();
        for group in used.filter(is_ours).filter_map(in_dropped_zone) {
            let listed = self.provider.gce.compute.list_members(&group).await;
            dropped.push((listed.with_context(|| format!("read {group}"))?.unwrap_or_default(), group));
        }
        let members: Vec<_> = dropped.iter().flat_map(|(members, _)| members).map(Link::name).collect();
        let held = self.held_among(&members);
        if held.is_empty() {
            return Ok(groups.clone());
        }
        dropped.retain(|(members, _)| members.iter().any(|member| held.contains(member.name())));
        Ok(Rc::new(groups.iter().cloned().chain(dropped.into_iter().map(|(_, group)| group)).collect()))
    }
}

fn removed_by<'s>(plans: impl IntoIterator<Item = &'s Stages>) -> Vec<&'s str> {
    let removed = plans.into_iter().flat_map(Stages::iter).flatten().flat_map(|step| match &step.write {
        Write::Remove(instances) => &instances[..],
        _ => &[],
    });
    removed.map(Link::name).collect()
}
