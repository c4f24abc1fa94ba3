//! What is known of the tracked objects of one resource. Watch events and replies arrive in any order.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::snapshot::{Live, Sight, Snapshot};
use crate::runtime::{
    client::Error,
    queue::Key,
    watch::{Event, Item, Version},
};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Phase {
    #[default]
    Starting,
    Live,
    Stalled,
}

#[derive(Default)]
pub struct Collection {
    pub phase: Phase,
    has_begun_listing: bool,
    entries: HashMap<Arc<str>, Entry>,
}

struct Entry {
    holders: Vec<Key>,
    known: Known,
    /// Of the object, or of its deletion.
    version: Version,
    /// Counts changes, to tell whether one overtook a request.
    revision: u32,
    /// It was tracked when the listing under way began, and nothing has been heard of it since.
    awaits_listing: bool,
    /// The latest listing has shown it.
    is_listed: bool,
    /// Of several holders, the last to write it, and the content that it wrote.
    claim: Option<Box<(Key, u64)>>,
    writes_under_way: u16,
    heard: Instant,
    was_finished: bool,
}

enum Known {
    Nothing,
    Absent,
    Present(Snapshot),
}

impl Collection {
    pub fn hold(&mut self, namespace: &str, name: &str, holder: &Key) -> Arc<str> {
        let name = Arc::<str>::from(format!("{namespace}/{name}"));
        let entry = self.entries.entry(name.clone()).or_insert_with(|| Entry {
            holders: Vec::with_capacity(1),
            known: Known::Nothing,
            version: Version::default(),
            revision: 0,
            awaits_listing: !self.has_begun_listing,
            is_listed: false,
            claim: None,
            writes_under_way: 0,
            heard: Instant::now(),
            was_finished: false,
        });
        entry.holders.push(holder.clone());
        name
    }

    pub fn release(&mut self, name: &str, holder: &Key) {
        let Some(Entry { holders, .. }) = self.entries.get_mut(name) else { return };
        if let Some(at) = holders.iter().position(|other| other == holder) {
            holders.swap_remove(at);
        }
        if holders.is_empty() {
            self.entries.remove(name);
        }
    }

    pub fn claim(&mut self, name: &str, holder: &Key, live: &Live) {
        if let Some(entry) = self.entries.get_mut(name) {
            entry.claim = (entry.holders.len() > 1).then(|| Box::new((holder.clone(), live.content())));
        }
    }

    pub fn claimant(&self, name: &str, live: &Live) -> Option<&Key> {
        let entry = self.entries.get(name)?;
        let (holder, content) = entry.claim.as_deref()?;
        (entry.holders.contains(holder) && *content == live.content()).then_some(holder)
    }

    pub fn count_write(&mut self, name: &str, change: i16) {
        if let Some(entry) = self.entries.get_mut(name) {
            entry.writes_under_way = entry.writes_under_way.saturating_add_signed(change);
        }
    }

    pub fn is_being_written(&self, name: &str) -> bool {
        self.entries.get(name).is_some_and(|entry| entry.writes_under_way > 0)
    }

    pub fn awaits_first_listing(&self, name: &str) -> bool {
        self.phase == Phase::Starting && self.entries.get(name).is_some_and(|entry| entry.awaits_listing)
    }

    pub fn revision(&self, name: &str) -> u32 {
        self.entries.get(name).map_or(0, |entry| entry.revision)
    }

    /// While the watch is stalled, what was heard holds only for `max_age`.
    pub fn sight(&self, name: &str, max_age: Duration) -> Option<Sight> {
        self.entries.get(name).filter(|entry| self.phase != Phase::Stalled || entry.heard.elapsed() < max_age)?.sight()
    }

    /// Takes in a 404 to a request that was sent at `revision`.
    pub fn not_found(&mut self, name: &str, revision: u32) -> Sight {
        let entry = self.entries.get_mut(name).and_then(|entry| {
            if entry.revision == revision {
                entry.set(Known::Absent, entry.version);
            }
            entry.sight()
        });
        entry.unwrap_or(Sight::Absent { was_finished: false })
    }

    /// The object in a reply, and the holders to whom it is news.
    pub fn put(&mut self, name: &str, item: &Item<'_>) -> Result<(Sight, Vec<Key>), Error> {
        let live = Live::parse(item.json)?;
        let is_stalled = self.phase == Phase::Stalled;
        let holders = self.entries.get_mut(name).map(|entry| {
            entry.heard = Instant::now();
            // With no watch to overtake it, a reply is the latest word, even from a server that was restored.
            let is_news = if is_stalled { !entry.is_at(item.version) } else { !entry.version.covers(item.version) };
            if is_news { entry.present(&live, item.version) } else { Vec::new() }
        });
        Ok((Sight::Present(live), holders.unwrap_or_default()))
    }

    /// Returns the holders to wake.
    pub fn absorb(&mut self, event: Event<'_>) -> Vec<Key> {
        match event {
            Event::Listing => {
                self.has_begun_listing = true;
                self.entries.values_mut().for_each(|entry| (entry.awaits_listing, entry.is_listed) = (true, false));
                Vec::new()
            }
            Event::Present(item) => self.entry_of(&item).map(|entry| entry.arrived(&item)).unwrap_or_default(),
            Event::Deleted(item) => match self.entry_of(&item) {
                Some(entry) if !entry.version.is_after(item.version) => entry.set(Known::Absent, item.version),
                _ => Vec::new(),
            },
            Event::Listed(version) => self.entries.values_mut().flat_map(|entry| entry.listed(version)).collect(),
            Event::Live => {
                self.phase = Phase::Live;
                Vec::new()
            }
            Event::Stalled(_) if self.phase == Phase::Stalled => Vec::new(),
            Event::Stalled(_) => {
                self.phase = Phase::Stalled;
                self.entries.values().flat_map(|entry| entry.holders.clone()).collect()
            }
        }
    }

    fn entry_of(&mut self, item: &Item<'_>) -> Option<&mut Entry> {
        self.entries.get_mut(format!("{}/{}", item.namespace, item.name).as_str())
    }
}

impl Entry {
    fn sight(&self) -> Option<Sight> {
        match &self.known {
            Known::Nothing => None,
            Known::Absent => Some(Sight::Absent { was_finished: self.was_finished }),
            Known::Present(snapshot) => snapshot.open().map(Sight::Present),
        }
    }

    fn is_at(&self, version: Version) -> bool {
        matches!(self.known, Known::Present(_)) && self.version.covers(version) && !self.version.is_after(version)
    }

    fn listed(&mut self, version: Version) -> Vec<Key> {
        if self.awaits_listing {
            self.set(Known::Absent, version)
        } else if !self.is_listed && matches!(self.known, Known::Present(_)) && version.covers(self.version) {
            // It went by before it was tracked, or it was deleted too early for the watch to tell. Only a read can say.
            self.set(Known::Nothing, Version::default())
        } else {
            Vec::new()
        }
    }

    fn arrived(&mut self, item: &Item<'_>) -> Vec<Key> {
        self.is_listed = true;
        // A listing overrules any version from before it began: after a restore, older is the truth.
        let is_listing = std::mem::take(&mut self.awaits_listing);
        if self.is_at(item.version) || (!is_listing && self.version.covers(item.version)) {
            return Vec::new();
        }
        match Live::parse(item.json) {
            Ok(live) => self.present(&live, item.version),
            Err(_) => self.set(Known::Nothing, item.version),
        }
    }

    fn present(&mut self, live: &Live, version: Version) -> Vec<Key> {
        // Every Pod ends as Succeeded or Failed once it is deleted, which says nothing of its work.
        if !live.is_terminating() {
            self.was_finished = live.has_finished();
        }
        self.set(Known::Present(Snapshot::of(live)), version)
    }

    fn set(&mut self, known: Known, version: Version) -> Vec<Key> {
        let is_news = !matches!((&self.known, &known), (Known::Absent, Known::Absent));
        (self.known, self.version, self.heard, self.awaits_listing) = (known, version, Instant::now(), false);
        self.revision = self.revision.wrapping_add(1);
        if is_news { self.holders.clone() } else { Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const NAME: &str = "ns/a";

    fn json(name: &str, version: u32) -> String {
        json!({ "metadata": { "namespace": "ns", "name": name, "resourceVersion": version.to_string() } }).to_string()
    }

    fn item(json: &str) -> Item<'_> {
        Item::parse(json.as_bytes()).unwrap()
    }

    fn watching() -> Collection {
        let mut collection = Collection::default();
        collection.hold("ns", "a", &"work".into());
        for event in [Event::Listing, Event::Listed(Version::parse("5")), Event::Live] {
            collection.absorb(event);
        }
        collection
    }

    /// `None` is unknown, and an empty version is absent.
    fn seen(collection: &Collection, name: &str) -> Option<String> {
        let sight = collection.sight(name, Duration::ZERO)?;
        Some(sight.object().and_then(|object| object["metadata"]["resourceVersion"].as_str()).unwrap_or("").into())
    }

    #[test]
    fn untracked_objects_are_dropped_on_arrival() {
        let mut collection = watching();
        assert_eq!(collection.absorb(Event::Present(item(&json("other", 6)))), []);
        assert_eq!(collection.entries.len(), 1);
        collection.release(NAME, &"work".into());
        assert!(collection.entries.is_empty());
    }

    #[test]
    fn a_listing_proves_nothing_about_an_object_that_was_tracked_after_it_began() {
        let mut collection = watching();
        collection.absorb(Event::Listing);
        collection.hold("ns", "late", &"work".into());
        collection.absorb(Event::Listed(Version::parse("9")));
        assert_eq!((seen(&collection, NAME), seen(&collection, "ns/late")), (Some(String::new()), None));
    }

    #[test]
    fn an_object_written_during_a_listing_that_should_have_shown_it_is_read_again() {
        for (listed_at, expected) in [("9", None), ("7", Some("8".to_owned()))] {
            let mut collection = watching();
            collection.absorb(Event::Listing);
            collection.put(NAME, &item(&json("a", 8))).unwrap();
            collection.absorb(Event::Listed(Version::parse(listed_at)));
            assert_eq!(seen(&collection, NAME), expected);
        }
    }

    #[test]
    fn late_news_never_undoes_newer_news() {
        let mut collection = watching();
        let sent_at = collection.revision(NAME);
        collection.put(NAME, &item(&json("a", 8))).unwrap();
        collection.absorb(Event::Present(item(&json("a", 6))));
        collection.absorb(Event::Deleted(item(&json("a", 7))));
        collection.not_found(NAME, sent_at);
        assert_eq!(seen(&collection, NAME).unwrap(), "8");

        collection.absorb(Event::Deleted(item(&json("a", 10))));
        collection.put(NAME, &item(&json("a", 9))).unwrap();
        assert_eq!(seen(&collection, NAME).unwrap(), "");
    }

    #[test]
    fn a_stalled_watch_is_not_trusted() {
        let mut collection = watching();
        assert_eq!(collection.absorb(Event::Stalled(&Error::BadName(String::new()))), ["work".into()]);
        assert_eq!(seen(&collection, NAME), None);
    }
}
