//! Finds instances for every loop, with few calls for many Nodes.
//!
//! A listing can only show that an instance is there. That it is not takes a 404 to a request for it by name.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, anyhow};
use futures::{StreamExt as _, stream};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Collection, Filter, Gce, Instance, Link, Locator, Zones};
use crate::cloud::node::Node;

/// Fewer instances in a zone are read one by one.
const WORTH_A_LISTING: usize = 3;
const READS_AT_ONCE: usize = 8;
/// An instance that is missing may be about to appear.
const ABSENCE_GOOD_FOR: Duration = Duration::from_secs(10);
const ZONES_GOOD_FOR: Duration = Duration::from_mins(1);
const KEPT_FOR: Duration = Duration::from_mins(30);

type Found = Option<Arc<Instance>>;
/// The error is text, since many Nodes may share it.
type Answer = Result<Found, Arc<str>>;

#[derive(Default)]
pub struct Inventory {
    /// Each with the time at which its read began.
    known: Mutex<HashMap<Locator, (Instant, Found)>>,
    /// Held while reading for a caller that would take what another has just read.
    reading: tokio::sync::Mutex<()>,
}

impl Inventory {
    fn recall(&self, locator: &Locator, asked: Instant, max_age: Duration) -> Option<Found> {
        let known = self.known.lock();
        let (read, found) = known.get(locator)?;
        let max_age = if found.is_some() { max_age } else { max_age.min(ABSENCE_GOOD_FOR) };
        (asked.saturating_duration_since(*read) < max_age).then(|| found.clone())
    }

    fn remember(&self, read: Instant, answers: &BTreeMap<&Locator, Answer>) {
        let mut known = self.known.lock();
        known.retain(|_, (read, _)| read.elapsed() < KEPT_FOR);
        for (locator, found) in answers.iter().filter_map(|(locator, answer)| Some((*locator, answer.as_ref().ok()?))) {
            // A Node that was found by name is about to be given this provider ID.
            let by_link = found.as_ref().map(|instance| Locator::At(instance.link.clone()));
            for locator in by_link.into_iter().chain([locator.clone()]) {
                if known.get(&locator).is_none_or(|(held, _)| *held <= read) {
                    known.insert(locator, (read, found.clone()));
                }
            }
        }
    }
}

impl Gce {
    /// [`Self::instances`], by Node.
    pub async fn instances_of(&self, nodes: &[Arc<Node>], max_age: Duration) -> Vec<Result<Option<Arc<Instance>>>> {
        let located: Vec<_> = nodes.iter().map(|node| self.locate(node)).collect();
        let locators: Vec<_> = located.iter().flatten().cloned().collect();
        let mut answers = self.instances(&locators, max_age).await.into_iter();
        let mut answer = || answers.next().expect("there is an answer for each locator");
        located.into_iter().map(|located| located.and_then(|_| answer())).collect()
    }

    /// One answer for each locator, in their order, read no more than `max_age` ago. `None` is a definite 404.
    pub async fn instances(&self, locators: &[Locator], max_age: Duration) -> Vec<Result<Option<Arc<Instance>>>> {
        let (inventory, asked) = (&self.inventory, Instant::now());
        let recall = || locators.iter().map(|locator| inventory.recall(locator, asked, max_age)).collect::<Vec<_>>();
        let (mut recalled, mut _turn) = (recall(), None);
        if !max_age.is_zero() && recalled.iter().any(Option::is_none) {
            _turn = Some(inventory.reading.lock().await);
            recalled = recall();
        }
        let unknown = locators.iter().zip(&recalled).filter(|(_, found)| found.is_none()).map(|(locator, _)| locator);
        let (unknown, began) = (unknown.collect::<BTreeSet<_>>(), Instant::now());
        let mut answers = BTreeMap::new();
        if !unknown.is_empty() {
            answers = Box::pin(self.read(unknown)).await;
            inventory.remember(began, &answers);
        }
        let answer = |(locator, recalled): (&Locator, Option<Found>)| match recalled {
            Some(found) => Ok(found),
            None => answers[locator].clone().map_err(|error| anyhow!("read instance {}: {error}", locator.name())),
        };
        locators.iter().zip(recalled).map(answer).collect()
    }

    async fn read<'a>(&self, locators: BTreeSet<&'a Locator>) -> BTreeMap<&'a Locator, Answer> {
        let needs_zones = locators.iter().any(|locator| matches!(locator, Locator::Named(_)));
        let zones = if needs_zones { self.managed_zones().await } else { Ok(Zones::default()) };
        let zones = zones.map_err(|error| Arc::<str>::from(format!("{error:#}")));
        let places = |locator: &Locator| match locator {
            Locator::At(link) => Ok(vec![link.clone()]),
            Locator::Named(name) => zones
                .clone()
                .map(|zones| zones.iter().map(|zone| self.project.zonal(zone, "instances").named(name)).collect()),
        };

        let listed = &self.list(locators.iter().filter_map(|locator| places(locator).ok()).flatten()).await;
        let answer = |locator: &'a Locator| {
            let links = places(locator);
            async move { (locator, async { self.first_of(&links?, listed).await }.await) }
        };
        stream::iter(locators).map(answer).buffer_unordered(READS_AT_ONCE).collect().await
    }

    async fn managed_zones(&self) -> Result<Zones> {
        if self.config.spans_zones {
            return self.zones_within(ZONES_GOOD_FOR).await;
        }
        Ok([self.project.zone.as_str().into()].into())
    }

    /// What listings show of `links`. An outage or a spent quota is an answer too, or single reads would add to it.
    async fn list(&self, links: impl Iterator<Item = Link>) -> HashMap<Link, Answer> {
        let mut by_zone = BTreeMap::<Collection, BTreeSet<Link>>::new();
        for link in links {
            by_zone.entry(link.siblings()).or_default().insert(link);
        }
        let list_zone = async |(zone, links): (Collection, BTreeSet<Link>)| {
            let mut answers = HashMap::new();
            for filter in Filter::names(links.iter().map(Link::name)) {
                let note = |instance: Instance| {
                    if let Some(link) = links.get(&zone.named(instance.link.name())) {
                        answers.insert(link.clone(), Ok(Some(Arc::new(instance))));
                    }
                };
                match self.compute.scan(&zone, Some(&filter), note).await {
                    Ok(()) => continue,
                    Err(error) if error.is_passing() => {
                        let error = Arc::<str>::from(error.to_string());
                        links.iter().for_each(|link| _ = answers.entry(link.clone()).or_insert(Err(error.clone())));
                    }
                    Err(_) => {}
                }
                break;
            }
            stream::iter(answers)
        };
        let crowded = by_zone.into_iter().filter(|(_, links)| links.len() >= WORTH_A_LISTING);
        stream::iter(crowded).map(&list_zone).buffer_unordered(READS_AT_ONCE).flatten().collect().await
    }

    async fn first_of(&self, links: &[Link], listed: &HashMap<Link, Answer>) -> Answer {
        let shown = links.iter().filter_map(|link| listed.get(link));
        if let Some(answer) = shown.min_by_key(|answer| answer.is_err()) {
            return answer.clone();
        }
        for link in links {
            if let Some(instance) = self.compute.get(link).await.map_err(|error| error.to_string())? {
                return Ok(Some(Arc::new(instance)));
            }
        }
        Ok(None)
    }
}
