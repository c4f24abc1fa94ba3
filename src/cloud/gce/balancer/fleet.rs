//! From Nodes to the instances that serve. It is worked out once for all Services.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use anyhow::{Result, ensure};
use tokio::{sync::Mutex, time::Instant};
use tracing::warn;

use super::resources::Members;
use crate::{
    cloud::{
        gce::api::{Gce, Instance, Link, Locator, POOL_SUBNET_LABEL, region_of},
        node::{
            Node,
            keys::{NO_BACKEND, SCALED_DOWN},
        },
        service::Pass,
    },
    runtime::{digest::fingerprint, flags, object::is_dns_label},
};

const INSTANCES_GOOD_FOR: Duration = Duration::from_mins(30);
/// A Node may register just after its instance was found missing. So that is checked a few more times.
const ABSENCE_RECHECKED_EVERY: Duration = Duration::from_secs(11);
const ABSENCE_RECHECKED_FOR: Duration = Duration::from_mins(1);
/// Compute's limit.
pub const GROUP_SIZE: usize = 1000;

#[derive(Debug, PartialEq)]
pub struct Backend {
    node: Box<str>,
    /// Hashed. A Node that is new under an old name may have a new instance, which has lost its memberships.
    uid: u64,
    locator: Locator,
    subnet: Option<Box<str>>,
}

impl Backend {
    /// Readiness plays no part: the health check decides on that.
    pub fn of(gce: &Gce, node: &Node) -> Option<Self> {
        let is_excluded = node.labels.get(NO_BACKEND).is_some_and(|value| flags::boolean(value).unwrap_or(true));
        if is_excluded || node.is_deleting || node.has_taint(SCALED_DOWN) || gce.is_elsewhere(node) {
            return None;
        }
        let is_in_reach = |link: &Link| {
            link.project_id() == gce.project.id && link.zone().and_then(region_of) == Some(&gce.project.region)
        };
        // With a provider ID that leads nowhere, a Node is still there. It must not pass for one that has left.
        let locator = match gce.locate(node) {
            Ok(Locator::At(link)) if is_in_reach(&link) => Locator::At(link),
            _ => Locator::Named(node.name.split('.').next().unwrap_or_default().into()),
        };
        let subnet = node.labels.get(POOL_SUBNET_LABEL).filter(|name| !name.is_empty()).map(Into::into);
        Some(Self { node: node.name.clone(), uid: fingerprint(&node.uid), locator, subnet })
    }
}

#[derive(Debug)]
pub struct Fleet {
    backends: Rc<[Backend]>,
    pub members: Members,
    pub digest: u64,
    /// The subnetworks that Nodes are labelled with.
    subnets: BTreeMap<Link, Box<str>>,
    /// Since when these Nodes have included one without an instance.
    incomplete_since: Option<Instant>,
    /// What firewalls target, or why that is not known.
    pub tags: Result<BTreeSet<String>, String>,
}

impl Fleet {
    pub fn new(members: BTreeSet<Link>, tags: Result<BTreeSet<String>, String>) -> Self {
        let digest = fingerprint(&members);
        Self {
            backends: Rc::default(),
            members: Rc::new(members),
            digest,
            subnets: BTreeMap::new(),
            incomplete_since: None,
            tags,
        }
    }

    /// What each zone's group holds. A group lies in one subnetwork, the cluster's.
    pub fn zones(&self, subnetwork: Option<&Link>) -> BTreeMap<&str, BTreeSet<Link>> {
        let is_outside = |link| self.subnets.get(link).zip(subnetwork).is_some_and(|(own, ours)| **own != *ours.name());
        let mut zones = BTreeMap::<_, BTreeSet<_>>::new();
        for link in self.members.iter().filter(|link| !is_outside(*link)) {
            let members = zones.entry(link.zone().unwrap_or_default()).or_default();
            if members.len() < GROUP_SIZE {
                members.insert(link.clone());
            }
        }
        zones
    }

    fn awaits_instances(&self) -> bool {
        self.incomplete_since.is_some_and(|since| since.elapsed() < ABSENCE_RECHECKED_FOR)
    }

    /// Whether a Node of `earlier` has since been replaced under the same name.
    pub fn has_reborn_since(&self, earlier: &Self) -> bool {
        let mut earlier = earlier.backends.iter().peekable();
        self.backends.iter().any(|now| {
            while earlier.next_if(|then| then.node < now.node).is_some() {}
            earlier.peek().is_some_and(|then| then.node == now.node && then.uid != now.uid)
        })
    }
}

#[derive(Default)]
pub struct Roster {
    /// With the time at which its lookup began.
    latest: Mutex<Option<(Instant, Rc<Fleet>)>>,
    doubted: Cell<Option<Instant>>,
    size: Cell<usize>,
}

impl Roster {
    /// Makes the next pass look the instances up again.
    pub fn doubt(&self) {
        self.doubted.set(Some(Instant::now()));
    }

    /// How many instances the latest fleet has.
    pub fn size(&self) -> usize {
        self.size.get()
    }

    /// The fleet of the newest Nodes. It is empty only if no Node is there to serve.
    pub async fn fleet(&self, gce: &Gce, pass: &Pass<'_, Backend>) -> Result<Rc<Fleet>> {
        let fleet = self.newest(gce, pass).await?;
        if fleet.awaits_instances() {
            pass.look_again(ABSENCE_RECHECKED_EVERY);
        }
        Ok(fleet)
    }

    async fn newest(&self, gce: &Gce, pass: &Pass<'_, Backend>) -> Result<Rc<Fleet>> {
        let mut latest = self.latest.lock().await;
        let (backends, doubted, began) = (pass.backends(), self.doubted.get(), Instant::now());
        if let Some((looked_up, fleet)) = &*latest
            && Rc::ptr_eq(&fleet.backends, &backends)
            && doubted.is_none_or(|doubted| doubted < *looked_up)
            && !(fleet.awaits_instances() && looked_up.elapsed() >= ABSENCE_RECHECKED_EVERY)
        {
            return Ok(fleet.clone());
        }
        let max_age = doubted.map_or(INSTANCES_GOOD_FOR, |doubted| doubted.elapsed().min(INSTANCES_GOOD_FOR));
        let previous = latest.as_ref().map(|(_, fleet)| &**fleet);
        let fleet = Rc::new(Box::pin(look_up(gce, backends, previous, max_age)).await?);
        self.size.set(fleet.members.len());
        *latest = Some((began, fleet.clone()));
        Ok(fleet)
    }
}

async fn look_up(gce: &Gce, backends: Rc<[Backend]>, previous: Option<&Fleet>, max_age: Duration) -> Result<Fleet> {
    // Compute refuses a request for what cannot be a name, and that one Node would fail every Service.
    let (named, unnamed): (Vec<_>, Vec<_>) = backends.iter().partition(|backend| is_name(backend.locator.name()));
    let locators: Vec<_> = named.iter().map(|backend| backend.locator.clone()).collect();
    let answers = gce.instances(&locators, max_age).await;
    let (mut members, mut subnets, mut tags) = (BTreeSet::new(), BTreeMap::new(), Vec::new());
    let mut missing: Vec<_> = unnamed.into_iter().map(|backend| &backend.node).collect();
    for (backend, answer) in named.into_iter().zip(answers) {
        let link = match (answer, &backend.locator, previous) {
            (Ok(Some(instance)), ..) => {
                tags.push(tag_of(&instance).map(|tag| BTreeSet::from([tag])));
                instance.link.clone()
            }
            (Ok(None), ..) => {
                missing.push(&backend.node);
                continue;
            }
            // One zone's outage must not keep the others' Nodes from joining and leaving.
            (Err(_), Locator::At(link), Some(previous)) if previous.members.contains(link) => {
                tags.push(previous.tags.clone());
                link.clone()
            }
            (Err(error), Locator::At(link), _) => {
                if gce.region_zones().await?.iter().any(|zone| Some(&**zone) == link.zone()) {
                    return Err(error);
                }
                missing.push(&backend.node);
                continue;
            }
            (Err(error), ..) => return Err(error),
        };
        subnets.extend(backend.subnet.clone().map(|subnet| (link.clone(), subnet)));
        members.insert(link);
    }
    if let Some(first) = missing.first() {
        ensure!(
            !members.is_empty(),
            "no Node has an instance in project {}, so the backends stay as they are: check project-id and multizone \
             in gce.conf",
            gce.project.id
        );
        warn!(nodes = missing.len(), %first, "leaving Nodes that have no instance out of load balancers");
    }
    let tags = match &gce.config.node_tags[..] {
        [] if members.is_empty() => Err("there is no Node to take network tags from: set node-tags in gce.conf".into()),
        [] => tags.into_iter().collect::<Result<Vec<_>, _>>().map(|tags| tags.into_iter().flatten().collect()),
        configured => Ok(configured.iter().cloned().collect()),
    };
    let unchanged = previous.filter(|previous| Rc::ptr_eq(&previous.backends, &backends));
    let since = unchanged.and_then(|previous| previous.incomplete_since).unwrap_or_else(Instant::now);
    let incomplete_since = (!missing.is_empty()).then_some(since);
    let mut fleet = Fleet { backends: backends.clone(), subnets, incomplete_since, ..Fleet::new(members, tags) };
    if let Some(same) = previous.filter(|previous| previous.members == fleet.members) {
        fleet.members = same.members.clone();
    }
    Ok(fleet)
}

fn is_name(name: &str) -> bool {
    is_dns_label(name) && name.starts_with(|first: char| first.is_ascii_lowercase())
}

/// The longest of an instance's network tags that begins its name.
fn tag_of(instance: &Instance) -> Result<String, String> {
    let name = instance.link.name();
    let longest = instance.tags.iter().filter(|tag| name.starts_with(&***tag)).max_by_key(|tag| tag.len());
    let missing = || format!("instance {name} has no network tag that begins its name: set node-tags in gce.conf");
    longest.map(ToString::to_string).ok_or_else(missing)
}

#[cfg(test)]
pub mod tests {
    use super::{super::names::tests::project, *};

    pub fn instance(zone: &str, number: usize) -> Link {
        project().zonal(zone, "instances").named(&format!("node-{number:04}"))
    }

    #[test]
    fn a_group_takes_the_first_thousand_of_its_zone_and_subnetwork() {
        let members = (0..1200).map(|number| instance("r-a", number)).chain([instance("r-b", 0), instance("r-c", 0)]);
        let subnets = [(instance("r-b", 0), "ours".into()), (instance("r-c", 0), "other".into())].into();
        let fleet = Fleet { subnets, ..Fleet::new(members.collect(), Ok(BTreeSet::new())) };
        let zones = fleet.zones(Some(&project().subnetworks().named("ours")));
        assert_eq!(zones.keys().copied().collect::<Vec<_>>(), ["r-a", "r-b"]);
        assert_eq!((zones["r-a"].len(), zones["r-a"].last()), (1000, Some(&instance("r-a", 999))));
        assert_eq!(fleet.zones(None).len(), 3);
    }

    #[test]
    fn a_node_that_is_new_under_an_old_name_is_noticed() {
        let fleet = |nodes: &[(&str, u64)]| {
            let backend = |&(node, uid): &(&str, u64)| Backend {
                node: node.into(),
                uid,
                locator: Locator::Named(node.into()),
                subnet: None,
            };
            Fleet { backends: nodes.iter().map(backend).collect(), ..Fleet::new(BTreeSet::new(), Ok(BTreeSet::new())) }
        };
        let earlier = fleet(&[("a", 1), ("c", 3), ("d", 4)]);
        assert!(!fleet(&[("b", 2), ("d", 4), ("e", 5)]).has_reborn_since(&earlier));
        assert!(fleet(&[("b", 2), ("d", 9)]).has_reborn_since(&earlier));
    }
}
