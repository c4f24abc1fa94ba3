//! From the backends that a group has to those that it should have. Those of others are never touched.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::{Backend, Group};
use crate::{
    cloud::alibaba::{
        api,
        balancer::{Kind, names::Owner},
    },
    plan::{Change, listed},
};

const OVER_QUOTA: [&str; 3] = ["NumberOverLimit", "QuotaExceeded", "QuotaInsufficient"];
/// Enough to single out a few bad backends, and a bound on the calls when the cloud refuses them all.
const MOST_HALVINGS: usize = 24;
/// In one line of the log.
const MOST_NAMED: usize = 10;

/// A backend as the cloud reports it.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub backend: Backend,
    pub description: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Diff {
    pub add: Vec<Backend>,
    pub remove: Vec<Backend>,
    /// Their weights or descriptions.
    pub update: Vec<Backend>,
    /// A backend that is wanted is in the group already.
    keeps_some: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the group lacks some of its backends")]
pub struct SomeRefused;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Verb {
    Add,
    Remove,
    Update,
}

/// One call's worth of a [`Diff`].
pub type Edit<'a> = (Verb, &'a [Backend]);

impl Diff {
    pub fn new(wanted: &Group, members: &[Member], kind: Kind, owner: Owner<'_>) -> Self {
        let live: HashMap<_, _> = members.iter().map(|member| (identity(&member.backend), member)).collect();
        let mut diff = Self::default();
        for backend in &wanted.backends {
            let Some(member) = live.get(&identity(backend)) else {
                diff.add.push(backend.clone());
                continue;
            };
            diff.keeps_some = true;
            // In a group of our own, a backend that is wanted and has lost its description is ours all the same.
            let is_ours =
                owner.owns(kind, &member.description) || (member.description.is_empty() && wanted.users.is_none());
            let weight = if wanted.keeps_weights { member.backend.weight } else { backend.weight };
            if is_ours && !wanted.is_partial && (weight != member.backend.weight || member.description != wanted.name) {
                diff.update.push(Backend { weight, ..backend.clone() });
            }
        }
        if !wanted.is_partial {
            let kept: HashSet<_> = wanted.backends.iter().map(identity).collect();
            let stale = members.iter().filter(|member| !kept.contains(&identity(&member.backend)));
            diff.remove = stale
                .filter(|member| owner.owns(kind, &member.description))
                .map(|member| member.backend.clone())
                .collect();
        }
        diff
    }

    /// Takes the Service's backends out of a group.
    pub fn leaving(members: &[Member], kind: Kind, owner: Owner<'_>) -> Self {
        Self::new(&Group::default(), members, kind, owner)
    }

    pub fn is_empty(&self) -> bool {
        self.edits().next().is_none()
    }

    /// The three lists, where they are not empty.
    pub fn edits(&self) -> impl Iterator<Item = Edit<'_>> {
        let all = [(Verb::Add, &self.add[..]), (Verb::Remove, &self.remove[..]), (Verb::Update, &self.update[..])];
        all.into_iter().filter(|(_, backends)| !backends.is_empty())
    }

    pub fn describe(group: &str, (verb, backends): Edit<'_>) -> Change {
        let (change, names) = (Change::update("server group", group), listed(backends.iter(), " ", MOST_NAMED));
        match verb {
            Verb::Add => change.adding("backends", names),
            Verb::Remove => change.removing("backends", names),
            Verb::Update => change.adding("weights", names),
        }
    }

    /// Sends `batch` backends at a time, the new ones first. Old ones stay for as long as no wanted one is in, unless
    /// it is their room that is missing. An error that [`is`](anyhow::Error::is) [`SomeRefused`] left a usable group.
    pub async fn carry_out(&self, batch: usize, send: impl AsyncFn(Edit<'_>) -> Result<()>) -> Result<()> {
        let batch = batch.max(1);
        let mut pending: Vec<_> = self.add.chunks(batch).rev().collect();
        let (mut serves, mut halvings, mut waiting, mut refused) =
            (self.keeps_some, 0..MOST_HALVINGS, Vec::new(), None);
        while let Some(backends) = pending.pop() {
            let Err(error) = send((Verb::Add, backends)).await else {
                serves = true;
                continue;
            };
            match error.downcast_ref::<api::Error>().filter(|error| error.is_definite() && !error.is(&["Throttling"])) {
                None => return Err(error),
                Some(refusal) if refusal.is(&OVER_QUOTA) => waiting.push(backends),
                // The cloud refuses a whole call for one backend, such as a released instance.
                Some(_) if backends.len() > 1 && halvings.next().is_some() => {
                    pending.extend(backends.chunks(backends.len().div_ceil(2)).rev());
                }
                Some(_) => refused = Some(error.context(format!("add backend {}", backends[0]))),
            }
        }
        if let Some(error) = refused.take_if(|_| !serves) {
            return Err(error);
        }
        let removals = self.remove.chunks(batch).map(|backends| (Verb::Remove, backends));
        let updates = self.update.chunks(batch).map(|backends| (Verb::Update, backends));
        for edit in removals.chain(updates).chain(waiting.into_iter().map(|backends| (Verb::Add, backends))) {
            send(edit).await?;
        }
        refused.map_or(Ok(()), |error| Err(error.context(SomeRefused)))
    }
}

fn identity(backend: &Backend) -> (&super::Server, u16) {
    (&backend.server, backend.port)
}

#[cfg(test)]
mod tests {
    use super::{super::Server, *};

    const WEB: Owner<'_> = Owner { name: "web", namespace: "ns", cluster: "c" };
    const OURS: &str = "k8s/80/web/ns/c";

    fn backend(id: &str, weight: u8) -> Backend {
        Backend { server: Server::Instance(id.into()), port: 80, weight }
    }

    fn diff(group: &Group) -> Diff {
        let members =
            [("same", OURS), ("light", OURS), ("old", OURS), ("theirs", "k8s/80/web/ns/d"), ("shared", "by hand")];
        let member = |(id, description): (&str, &str)| Member {
            backend: backend(id, if id == "same" { 100 } else { 1 }),
            description: description.into(),
        };
        Diff::new(group, &members.map(member), Kind::Clb, WEB)
    }

    #[test]
    fn only_the_services_own_backends_change() {
        let backends = ["same", "light", "new", "shared"].map(|id| backend(id, 100)).into();
        let group = Group { name: OURS.into(), backends, ..Group::default() };
        let (add, remove) = (vec![backend("new", 100)], vec![backend("old", 1)]);
        let only_added = Diff { add, keeps_some: true, ..Diff::default() };
        let unweighed = Diff { remove, ..only_added.clone() };
        assert_eq!(diff(&group), Diff { update: vec![backend("light", 100)], ..unweighed.clone() });
        assert_eq!(diff(&Group { keeps_weights: true, ..group.clone() }), unweighed);
        assert_eq!(diff(&Group { is_partial: true, ..group }), only_added);
    }
}
