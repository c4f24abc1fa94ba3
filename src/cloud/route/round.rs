//! One round over all the routes, and what is remembered until the next.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use anyhow::{Context as _, Result};
use ipnet::IpNet;
use tokio::time::Instant;
use tracing::warn;

use super::{
    Held, Need, Ownership, RETRY, Reporting, Route, Routes, Settings,
    marks::{Marks, ROUTED, UNROUTED},
    plan::{Leftovers, Plan, plan},
};
use crate::{
    cloud::{
        Controller,
        brakes::marked,
        node::{Node, Nodes, Roll},
    },
    plan::Change,
    runtime::{backoff::Backoff, brake::Mark},
};

pub struct Rounds<'a, R> {
    routes: &'a R,
    nodes: &'a Nodes,
    controller: &'a Controller,
    settings: &'a Settings,
    marks: &'a Marks<'a>,
    roll: Roll<'a>,
    /// The last listing and what we have made since. It is good enough to create by, never to delete by.
    listing: Option<Vec<Held>>,
    /// The UID of the Node that each route was last seen to be for, where routes carry no mark.
    served: BTreeMap<Route, Box<str>>,
    failing: BTreeMap<Route, (Backoff, Instant)>,
}

pub(super) struct Demand {
    pub nodes: Vec<Arc<Node>>,
    pub needs: Vec<Need>,
    departed: BTreeSet<Route>,
}

impl<'a, R: Routes> Rounds<'a, R> {
    pub fn new(
        routes: &'a R,
        nodes: &'a Nodes,
        controller: &'a Controller,
        settings: &'a Settings,
        marks: &'a Marks<'a>,
    ) -> Self {
        Self {
            routes,
            nodes,
            controller,
            settings,
            marks,
            roll: Roll::new(nodes),
            listing: None,
            served: BTreeMap::new(),
            failing: BTreeMap::new(),
        }
    }

    pub fn forget_listing(&mut self) {
        self.listing = None;
    }

    /// Says when a failed change is due again.
    pub async fn next(&mut self) -> Result<Option<Instant>> {
        let demand = self.demand().await?;
        self.roll.tidy();
        let remembered = self.listing.take().filter(|held| {
            let Plan { delete, create } = self.plan(&demand, held);
            // A change that failed may have worked all the same.
            let mut retries = create.iter().filter(|(_, route)| self.failing.contains_key(route));
            let goes = |held: &&Held| self.is_due(&held.route) && !self.is_braked(&held.route);
            let is_in_doubt =
                |route: &Route| self.failing.contains_key(route) && held.iter().all(|held| held.route != *route);
            !delete.iter().any(goes)
                && !retries.any(|(_, route)| self.is_due(route))
                && !demand.departed.iter().any(is_in_doubt)
        });
        let (mut held, demand) = match remembered {
            Some(held) => (held, demand),
            // The Nodes are read after the routes, so that no listed route is newer than they are.
            None => (self.routes.list().await.context("list the routes")?, self.demand().await?),
        };

        let Plan { mut delete, mut create } = self.plan(&demand, &held);
        let planned: BTreeSet<_> =
            delete.iter().map(|held| &held.route).chain(create.iter().map(|(_, route)| *route)).collect();
        self.failing.retain(|route, _| planned.contains(route));
        self.served.retain(|route, _| !demand.departed.contains(route) || planned.contains(route));
        self.mark(&demand, &held);
        let spared = self.spare(&mut delete, &held);
        // A second route for the range would take a part of the traffic from the one that is held.
        create.retain(|(_, route)| !spared.contains(&(&*route.table, route.range)));
        let deleted = self.delete(delete).await;
        let created = self.create(&demand, create).await;

        held.retain(|held| !deleted.contains(&(held.route.clone(), held.name.clone())));
        held.extend(created.into_iter().map(|route| Held { route, name: Box::default(), is_ours: true }));
        self.mark(&demand, &held);
        self.listing = Some(held);
        // While the watch is stalled, deletes stay due without being tried.
        let soonest = Instant::now() + self.settings.gather.max(RETRY.first());
        Ok(self.failing.values().map(|(_, due)| soonest.max(*due)).min())
    }

    pub(super) async fn demand(&mut self) -> Result<Demand> {
        let nodes = self.nodes.snapshot().await;
        let needs = self.routes.needs(&nodes).await?;
        if let Ownership::Unmarked = self.settings.ownership {
            for (node, need) in nodes.iter().zip(&needs) {
                if let Need::Routes(routes) | Need::Keep(routes) = need {
                    self.served.extend(routes.iter().map(|route| (route.clone(), node.uid.clone())));
                }
            }
        }
        let present: HashSet<_> = nodes.iter().map(|node| &node.uid).collect();
        let departed =
            self.served.iter().filter(|(_, uid)| !present.contains(uid)).map(|(route, _)| route.clone()).collect();
        Ok(Demand { nodes, needs, departed })
    }

    pub(super) fn plan<'p>(&self, demand: &'p Demand, held: &'p [Held]) -> Plan<'p> {
        let needs: Vec<_> = demand.nodes.iter().map(|node| &*node.pod_ranges).zip(&demand.needs).collect();
        let leftovers = match self.settings.ownership {
            Ownership::Marked => Leftovers::Delete,
            Ownership::Unmarked => Leftovers::DeleteIfProven { departed: &demand.departed },
        };
        plan(&needs, held, leftovers)
    }

    /// Takes out of `stale` what must wait, and gives the table and range of each. All of it waits while the cache has
    /// stopped following, since that may lack the Node that a route is for.
    fn spare<'p>(&self, stale: &mut Vec<&'p Held>, all: &[Held]) -> BTreeSet<(&'p str, IpNet)> {
        let brake = &self.controller.brakes.routes;
        let targets = stale.iter().map(|held| (instance(&held.route), &*held.route.target));
        let absent: BTreeMap<_, _> = targets.filter(|(mark, _)| !self.roll.knows(*mark)).collect();
        let ours = all.iter().filter(|held| held.is_ours).map(|held| instance(&held.route));
        let ours = LazyCell::new(|| ours.collect::<BTreeSet<_>>());
        // After a start an unmarked route is not stale, but it becomes so when its range goes to a new Node.
        brake.retain(|mark| ours.contains(&mark) && !self.roll.knows(mark));
        let place = |held: &'p Held| (&*held.route.table, held.route.range);
        if self.nodes.stall().is_some() {
            return stale.drain(..).map(place).collect();
        }
        if absent.is_empty() {
            return BTreeSet::new();
        }
        let listed: Vec<_> = absent.iter().map(|(mark, target)| (*mark, *target)).collect();
        brake.review(&listed, ours.iter().filter(|mark| self.roll.knows(**mark)).count());
        let spared = stale.extract_if(.., |held| {
            let mark = instance(&held.route);
            absent.contains_key(&mark) && !brake.permits(mark)
        });
        spared.map(place).collect()
    }

    fn is_braked(&self, route: &Route) -> bool {
        self.controller.brakes.routes.holds(instance(route)) && !self.roll.knows(instance(route))
    }

    async fn delete(&mut self, mut stale: Vec<&Held>) -> BTreeSet<(Route, Box<str>)> {
        stale.retain(|held| {
            let change =
                || marked(describe(Change::delete("route", &*held.name), &held.route), self.is_braked(&held.route));
            self.is_due(&held.route) && self.controller.mode.admits(&change())
        });
        let outcomes = if stale.is_empty() { Vec::new() } else { self.routes.delete(&stale).await };
        let done = stale.into_iter().zip(outcomes).filter(|(held, outcome)| self.record(&held.route, outcome));
        done.map(|(held, _)| (held.route.clone(), held.name.clone())).collect()
    }

    async fn create(&mut self, demand: &Demand, missing: Vec<(usize, &Route)>) -> Vec<Route> {
        let mut missing: Vec<_> = missing.into_iter().map(|(index, route)| (&*demand.nodes[index], route)).collect();
        missing.retain(|(node, route)| {
            self.is_due(route)
                && self.controller.mode.admits(&describe(Change::create("route", format!("for {}", node.name)), route))
        });
        let outcomes = if missing.is_empty() { Vec::new() } else { self.routes.create(&missing).await };
        let mut created = Vec::new();
        for ((node, route), outcome) in missing.into_iter().zip(outcomes) {
            self.record(route, &outcome);
            match outcome {
                Ok(()) => created.push(route.clone()),
                Err(error) => {
                    let note = format!("Cannot create the route for {}: {error:#}", route.range);
                    self.controller.warn(node.reference(), self.settings.create_failed, note);
                }
            }
        }
        created
    }

    pub(super) fn mark(&self, demand: &Demand, held: &[Held]) {
        let present: BTreeSet<_> = held.iter().map(|held| &held.route).collect();
        let has_failed = |route| self.settings.reporting == Reporting::Outcome && self.failing.contains_key(route);
        for (node, need) in demand.nodes.iter().zip(&demand.needs) {
            match need {
                Need::Routes(routes) if routes.iter().all(|route| present.contains(route)) => {
                    self.marks.set(node, ROUTED);
                }
                // The Go program gives a dual-stack Node one route, and a Node that works so must go on taking pods.
                Need::Routes(routes)
                    if ROUTED.status_is_on(node) && routes.iter().any(|route| present.contains(route)) => {}
                Need::Routes(routes) if routes.iter().any(has_failed) => self.marks.set(node, UNROUTED),
                _ => {}
            }
        }
    }

    fn is_due(&self, route: &Route) -> bool {
        self.failing.get(route).is_none_or(|(_, due)| *due <= Instant::now())
    }

    /// Whether the change worked.
    fn record(&mut self, route: &Route, outcome: &Result<()>) -> bool {
        let Err(error) = outcome else {
            self.failing.remove(route);
            return true;
        };
        warn!(range = %route.range, error = format!("{error:#}"), "cannot change a route; retrying");
        let (backoff, due) = self.failing.entry(route.clone()).or_insert((RETRY, Instant::now()));
        *due = Instant::now() + backoff.fail().min(self.settings.period);
        false
    }
}

/// The brake counts instances, so that a second table or IP family makes no small cluster look large.
fn instance(route: &Route) -> Mark {
    Mark::of(route.target.rsplit('/').next().unwrap_or_default())
}

pub(super) fn describe(change: Change, route: &Route) -> Change {
    let note = if change.action == crate::plan::Action::Delete { Change::removing } else { Change::adding };
    let fields = [
        ("range", route.range.to_string()),
        ("next hop", route.target.to_string()),
        ("table", route.table.to_string()),
    ];
    fields.into_iter().fold(change, |change, (name, value)| note(change, name, value))
}
