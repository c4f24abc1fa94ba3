//! A watched collection, held by name as whatever slim type the reader needs.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    ops::Bound,
    sync::Arc,
};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tracing::warn;

pub use super::tombstones::Deletions;
use super::{
    brake::Mark,
    client::{Error, Reply},
    read_only,
    tombstones::Tombstones,
    watch::{Event, Item, Version, Watch},
};

pub struct Cache<T> {
    state: Mutex<State<T>>,
    progress: watch::Sender<Progress>,
}

#[derive(Clone, Default)]
struct Progress {
    listed: bool,
    stalled: Option<Error>,
}

struct State<T> {
    entries: BTreeMap<Box<str>, Entry<T>>,
    /// How far the watch has come.
    position: Version,
    listing: bool,
    spans_namespaces: bool,
    /// The last object that could not be parsed.
    skipped: Option<(Box<str>, Error)>,
    tombstones: Tombstones<T>,
    /// If it is [echoing](Cache::echoing): what our own writes have changed, and the watch has yet to show.
    unheard: Option<BTreeSet<Box<str>>>,
}

struct Entry<T> {
    object: Arc<T>,
    version: Version,
    /// The listing under way has shown it, or we have written it since that listing began.
    confirmed: bool,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self::new(false)
    }
}

impl<T> Cache<T> {
    /// A cache in which an object's name is its [`key`].
    pub fn across_namespaces() -> Self {
        Self::new(true)
    }

    /// Tells of our own writes too, for controllers that wake each other by them. Otherwise a write whose reply
    /// comes before its event is no change by then.
    pub fn echoing(mut self) -> Self {
        self.state.get_mut().unheard = Some(BTreeSet::new());
        self
    }

    fn new(spans_namespaces: bool) -> Self {
        let state = State {
            entries: BTreeMap::new(),
            position: Version::default(),
            listing: false,
            spans_namespaces,
            skipped: None,
            tombstones: Tombstones::default(),
            unheard: None,
        };
        Self { state: Mutex::new(state), progress: watch::Sender::default() }
    }
}

pub fn key(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
}

impl<T: DeserializeOwned + PartialEq + Send + Sync> Cache<T> {
    /// Fills the cache and keeps it current. `changed` hears only of objects whose `T` differs, so what
    /// `T` leaves out wakes nothing. It also hears an empty name when the watch first lists or stalls.
    pub async fn follow(self: Arc<Self>, watch: Watch, changed: impl Fn(&str) + Send + Sync) -> Infallible {
        self.follow_only(watch, |_| true, changed).await
    }

    /// Holds only the objects whose JSON `keeps` accepts. What it goes by must not change while an object lives.
    pub async fn follow_only(
        self: Arc<Self>,
        watch: Watch,
        keeps: fn(&[u8]) -> bool,
        changed: impl Fn(&str) + Send + Sync,
    ) -> Infallible {
        let mut sink = |event: Event<'_>| {
            if matches!(&event, Event::Present(item) if !keeps(item.json)) {
                return;
            }
            let names = self.absorb(event);
            names.iter().for_each(|name| changed(name));
        };
        watch.run(&mut sink).await
    }

    /// Lists once, and does not follow. An object that cannot be parsed is an error: nothing else would tell of it.
    pub async fn fill(&self, watch: &Watch) -> anyhow::Result<()> {
        self.fill_only(watch, |_| true).await
    }

    /// [`Self::fill`], with `keeps` as in [`Self::follow_only`].
    pub async fn fill_only(&self, watch: &Watch, keeps: fn(&[u8]) -> bool) -> anyhow::Result<()> {
        let mut outcome = Ok(());
        let mut store = |json: &[u8]| {
            if let Some(item) = Item::parse(json).ok().filter(|_| keeps(json)) {
                let mut state = self.state.lock();
                let name = state.name_of(&item);
                if let Err(error) = state.store(&name, &item) {
                    outcome = Err(anyhow::Error::from(error).context(name));
                }
            }
        };
        self.absorb(Event::Listing);
        watch.list_once(&mut store).await?;
        outcome.map(|()| drop(self.absorb(Event::Listed(Version::default()))))
    }

    fn absorb(&self, event: Event<'_>) -> Vec<Box<str>> {
        let mut state = self.state.lock();
        match event {
            Event::Listing => {
                state.entries.values_mut().for_each(|entry| entry.confirmed = false);
                (state.position, state.listing) = (Version::default(), true);
                Vec::new()
            }
            Event::Present(item) => {
                // A listing comes in the order of names, so its items say nothing of how far it has come.
                if !state.listing {
                    state.position = item.version;
                }
                let name = state.name_of(&item);
                let is_echo = state.hear(&name);
                match state.store(&name, &item) {
                    Ok((_, differs)) if differs || is_echo => vec![name],
                    Ok(_) => Vec::new(),
                    Err(error) => {
                        warn!(name = &*item.name, %error, "keeping the last readable version of an object");
                        state.skipped = Some((name, error));
                        Vec::new()
                    }
                }
            }
            Event::Deleted(item) => {
                state.position = item.version;
                let name = state.name_of(&item);
                state.hear(&name);
                let recreated = state.entries.get(&name).is_some_and(|held| held.version.is_after(item.version));
                if !recreated && let Some(held) = state.entries.remove(&name) {
                    state.tombstones.deleted(&name, &held.object);
                }
                vec![name]
            }
            Event::Listed(version) => {
                (state.position, state.listing) = (version, false);
                let State { entries, tombstones, unheard, .. } = &mut *state;
                let unheard = unheard.as_mut().map(std::mem::take).unwrap_or_default();
                let gone = entries.extract_if(.., |_, entry| !entry.confirmed);
                let gone = gone.inspect(|(name, held)| tombstones.vanished(name, &held.object)).map(|(name, _)| name);
                let first = !self.progress.send_replace(Progress { listed: true, stalled: None }).listed;
                gone.chain(unheard).chain(first.then(Box::default)).collect()
            }
            Event::Live => {
                self.progress.send_if_modified(|progress| progress.stalled.take().is_some());
                Vec::new()
            }
            Event::Stalled(error) => {
                let mut first = false;
                self.progress.send_modify(|progress| first = progress.stalled.replace(error.clone()).is_none());
                first.then(Box::default).into_iter().collect()
            }
        }
    }

    /// Takes in the reply to our own request, so that the next pass does not act on what came before it.
    pub fn put(&self, reply: &Reply) -> Result<Arc<T>, Error> {
        let item = Item::parse(&reply.0)?;
        let mut state = self.state.lock();
        if state.position.covers(item.version) {
            // The watch got there first, and may have seen the object deleted since.
            return reply.parse().map(Arc::new);
        }
        let name = state.name_of(&item);
        let (object, differs) = state.store(&name, &item)?;
        if differs && let Some(unheard) = &mut state.unheard {
            unheard.insert(name);
        }
        Ok(object)
    }

    /// For a plan: later planners see the object as a change that was not made would have left it.
    pub fn suppose(&self, name: &str, changed: impl FnOnce(&T) -> Option<T>) {
        let entries = &mut self.state.lock().entries;
        if let Some((name, held)) = entries.remove_entry(name) {
            entries.extend(changed(&held.object).map(|object| (name, Entry { object: Arc::new(object), ..held })));
        }
    }

    pub fn get(&self, name: &str) -> Option<Arc<T>> {
        self.state.lock().entries.get(name).map(|entry| entry.object.clone())
    }

    /// Every object by name, or `None` before the first complete listing: unknown is not empty.
    pub fn all(&self) -> Option<Vec<(String, Arc<T>)>> {
        let state = self.state.lock();
        self.is_listed()
            .then(|| state.entries.iter().map(|(name, held)| (name.to_string(), held.object.clone())).collect())
    }

    /// What `pick` makes of the objects, in the order of their names. `None` as for [`Self::all`].
    pub fn select<U>(&self, pick: impl FnMut(&Arc<T>) -> Option<U>) -> Option<Vec<U>> {
        self.under("", pick)
    }

    /// [`Self::select`], in one namespace.
    pub fn in_namespace<U>(&self, namespace: &str, pick: impl FnMut(&Arc<T>) -> Option<U>) -> Option<Vec<U>> {
        self.under(&key(namespace, ""), pick)
    }

    fn under<U>(&self, prefix: &str, mut pick: impl FnMut(&Arc<T>) -> Option<U>) -> Option<Vec<U>> {
        let state = self.state.lock();
        let from = state.entries.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        let inside = from.take_while(|(name, _)| name.starts_with(prefix));
        self.is_listed().then(|| inside.filter_map(|(_, held)| pick(&held.object)).collect())
    }

    /// From now on, keeps a trace of each object that somebody is seen to delete.
    pub fn remember_deletions(&self, deletions: Deletions<T>) {
        self.state.lock().tombstones.keep(deletions);
    }

    /// For our own delete, which the watch may never report.
    pub fn note_deleted(&self, name: &str, object: &T) {
        self.state.lock().tombstones.deleted(name, object);
    }

    pub fn was_deleted(&self, name: &str) -> bool {
        self.state.lock().tombstones.has(name)
    }

    pub fn forget_deletion(&self, name: &str) {
        self.state.lock().tombstones.remove(name);
    }

    pub fn deleted_traces(&self) -> Vec<Mark> {
        self.state.lock().tombstones.traces().collect()
    }

    pub fn is_listed(&self) -> bool {
        self.progress.borrow().listed
    }

    /// Why changes are not arriving, if they are not.
    pub fn stall(&self) -> Option<Error> {
        self.progress.borrow().stalled.clone()
    }

    pub async fn listed(&self) {
        let _ = self.progress.subscribe().wait_for(|progress| progress.listed).await;
    }

    /// Like [`Self::listed`]. But a command that only looks does not try again, and may leave no object out.
    pub async fn whole(&self) -> anyhow::Result<()> {
        if !read_only::is_on() {
            self.listed().await;
            return Ok(());
        }
        self.first_answer().await?;
        let skipped = self.state.lock().skipped.clone();
        skipped.map_or(Ok(()), |(name, error)| Err(anyhow::Error::from(error).context(name)))
    }

    /// Waits for the first listing, or for the first failure to get it.
    pub async fn first_answer(&self) -> Result<(), Error> {
        let _ = self.progress.subscribe().wait_for(|progress| progress.listed || progress.stalled.is_some()).await;
        self.stall().filter(|_| !self.is_listed()).map_or(Ok(()), Err)
    }
}

impl<T: DeserializeOwned + PartialEq> State<T> {
    fn name_of(&self, item: &Item<'_>) -> Box<str> {
        if self.spans_namespaces { key(&item.namespace, &item.name).into() } else { item.name.as_ref().into() }
    }

    /// Whether a write of ours to this object was still to be told of.
    fn hear(&mut self, name: &str) -> bool {
        self.unheard.as_mut().is_some_and(|unheard| unheard.remove(name))
    }

    /// The object now held, and whether it differs from the one before.
    fn store(&mut self, name: &str, item: &Item<'_>) -> Result<(Arc<T>, bool), Error> {
        if let Some(held) = self.entries.get_mut(name) {
            // An unconfirmed entry yields to any version: after an etcd restore, older is the truth.
            if std::mem::replace(&mut held.confirmed, true) && held.version.covers(item.version) {
                return Ok((held.object.clone(), false));
            }
        }
        let object: Arc<T> =
            Arc::new(serde_json::from_slice(item.json).map_err(|error| Error::unreadable::<T>(&error))?);
        let entry = Entry { object: object.clone(), version: item.version, confirmed: true };
        if !self.entries.contains_key(name) {
            self.tombstones.remove(name);
        }
        let before = self.entries.insert(name.into(), entry);
        let differs = before.is_none_or(|before| before.object != object);
        Ok((object, differs))
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    #[derive(Debug, Deserialize, PartialEq)]
    struct Slim {
        spec: u32,
    }

    fn object(name: &str, version: u32, spec: impl Into<serde_json::Value>) -> Reply {
        let metadata = json!({ "name": name, "resourceVersion": version.to_string() });
        Reply(json!({ "metadata": metadata, "spec": spec.into() }).to_string().into())
    }

    fn present(cache: &Cache<Slim>, object: &Reply) -> Vec<Box<str>> {
        cache.absorb(Event::Present(Item::parse(&object.0).unwrap()))
    }

    fn list(cache: &Cache<Slim>, version: &str, objects: &[Reply]) -> Vec<Box<str>> {
        cache.absorb(Event::Listing);
        let mut changed: Vec<_> = objects.iter().flat_map(|object| present(cache, object)).collect();
        changed.extend(cache.absorb(Event::Listed(Version::parse(version))));
        changed
    }

    #[test]
    fn nothing_is_absent_before_the_listing_ends() {
        let cache = Cache::<Slim>::default();
        assert!(cache.all().is_none());
        list(&cache, "5", &[object("a", 1, 1), object("b", 2, 1)]);
        cache.absorb(Event::Listing);
        present(&cache, &object("a", 1, 1));
        assert!(cache.get("b").is_some());
        assert_eq!(cache.absorb(Event::Listed(Version::parse("9"))), ["b".into()]);
        assert!(cache.get("b").is_none());
    }

    #[test]
    fn an_echoing_cache_tells_of_our_own_write_once_although_its_reply_came_first() {
        let cache = Cache::<Slim>::default().echoing();
        list(&cache, "5", &[]);
        cache.put(&object("a", 6, 1)).unwrap();
        assert_eq!(present(&cache, &object("a", 6, 1)), ["a".into()]);
        assert_eq!(present(&cache, &object("a", 7, 1)), []);
        cache.put(&object("a", 8, 2)).unwrap();
        assert_eq!(list(&cache, "9", &[object("a", 8, 2)]), ["a".into()]);
    }

    #[test]
    fn a_change_outside_the_projection_wakes_nothing() {
        let cache = Cache::<Slim>::default();
        list(&cache, "5", &[object("a", 1, 1)]);
        assert_eq!(present(&cache, &object("a", 6, 1)), []);
        assert_eq!(present(&cache, &object("a", 7, 2)), ["a".into()]);
    }

    #[test]
    fn a_late_event_does_not_undo_our_write() {
        let cache = Cache::<Slim>::default();
        list(&cache, "5", &[]);
        cache.put(&object("a", 8, 2)).unwrap();
        present(&cache, &object("a", 7, 1));
        assert_eq!(cache.get("a").unwrap().spec, 2);
    }

    #[test]
    fn a_late_reply_does_not_bring_back_a_deleted_object() {
        let cache = Cache::<Slim>::default();
        list(&cache, "5", &[]);
        cache.absorb(Event::Deleted(Item::parse(&object("a", 9, 1).0).unwrap()));
        cache.put(&object("a", 8, 1)).unwrap();
        assert!(cache.get("a").is_none());
    }

    #[test]
    fn only_a_deletion_that_was_seen_is_remembered_and_only_until_the_name_is_used_again() {
        let (cache, kept_for) = (Cache::<Slim>::default(), std::time::Duration::from_hours(1));
        cache.remember_deletions(Deletions { kept_for, is_asked: |slim| slim.spec == 0, traces: |_| [].into() });
        list(&cache, "5", &[object("seen", 1, 1), object("leaving", 2, 0), object("lost", 3, 1), object("back", 4, 1)]);
        for name in ["seen", "back"] {
            cache.absorb(Event::Deleted(Item::parse(&object(name, 6, 1).0).unwrap()));
        }
        present(&cache, &object("back", 7, 1));
        list(&cache, "9", &[]);
        assert_eq!(["seen", "leaving", "lost", "back"].map(|name| cache.was_deleted(name)), [true, true, false, false]);
    }

    #[test]
    fn a_listing_from_a_restored_server_wins() {
        let cache = Cache::<Slim>::default();
        list(&cache, "90", &[object("a", 80, 2)]);
        assert_eq!(list(&cache, "20", &[object("a", 10, 1)]), ["a".into()]);
        assert_eq!(cache.get("a").unwrap().spec, 1);
    }

    #[test]
    fn an_unreadable_object_is_not_taken_for_a_deleted_one() {
        let cache = Cache::<Slim>::default();
        list(&cache, "5", &[object("a", 1, 1)]);
        assert_eq!(list(&cache, "9", &[object("a", 6, "text"), object("b", 7, 1)]), ["b".into()]);
        assert_eq!(cache.get("a").unwrap().spec, 1);
    }
}
