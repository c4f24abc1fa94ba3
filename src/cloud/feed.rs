//! One watch and one cache for a kind, shared by every loop that reads it.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    ops::Deref,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

use crate::runtime::{
    cache::Cache,
    client::{Error, Reply},
    queue::Key,
    watch::Watch,
};

pub struct Feed<T> {
    cache: Arc<Cache<T>>,
    listeners: Mutex<Vec<Weak<Changes>>>,
    parts: Mutex<Vec<Weak<Self>>>,
    share: Option<Share<T>>,
}

/// What makes a feed a part of another.
struct Share<T> {
    whole: Arc<Feed<T>>,
    holds: Box<dyn Fn(&T) -> bool + Send + Sync>,
    /// Spares a small part the walk through the whole cache, and tells when an object has left.
    members: Mutex<BTreeSet<Key>>,
}

impl<T: DeserializeOwned + PartialEq + Send + Sync> Feed<T> {
    pub fn new(cache: Cache<T>) -> Arc<Self> {
        Arc::new(Self { cache: Arc::new(cache), listeners: Mutex::default(), parts: Mutex::default(), share: None })
    }

    /// A feed of the objects that `holds` accepts, on the same watch and cache. One that leaves it reads as deleted.
    pub fn part(self: &Arc<Self>, holds: impl Fn(&T) -> bool + Send + Sync + 'static) -> Arc<Self> {
        let share = Some(Share { whole: self.clone(), holds: Box::new(holds), members: Mutex::default() });
        let part =
            Arc::new(Self { cache: self.cache.clone(), listeners: Mutex::default(), parts: Mutex::default(), share });
        part.tell("");
        self.parts.lock().push(Arc::downgrade(&part));
        part
    }

    /// The feed of every object, which is this one unless it is a [part](Self::part).
    pub fn whole(&self) -> &Self {
        self.share.as_ref().map_or(self, |share| share.whole.whole())
    }

    pub fn get(&self, name: &str) -> Option<Arc<T>> {
        let Some(share) = &self.share else { return self.cache.get(name) };
        share.whole.get(name).filter(|object| (share.holds)(object))
    }

    /// [`Cache::all`], within this feed.
    pub fn all(&self) -> Option<Vec<(String, Arc<T>)>> {
        let mut all = self.cache.all()?;
        all.retain(|(name, _)| self.share.is_none() || self.get(name).is_some());
        Some(all)
    }

    /// [`Cache::select`], within this feed.
    pub fn select<U>(&self, mut pick: impl FnMut(&Arc<T>) -> Option<U>) -> Option<Vec<U>> {
        let Some(share) = &self.share else { return self.cache.select(pick) };
        let members = share.members.lock();
        self.is_listed().then(|| members.iter().filter_map(|name| pick(&self.get(name)?)).collect())
    }

    pub async fn follow(self: Arc<Self>, watch: Watch) -> Infallible {
        self.cache.clone().follow(watch, |name| self.tell(name)).await
    }

    /// Collects the names of the objects that change or go from now on.
    pub fn changes(&self) -> Arc<Changes> {
        let changes = Arc::default();
        self.listeners.lock().push(Arc::downgrade(&changes));
        changes
    }

    /// Takes in the reply to a write. The watch will pass over that version, so the other loops hear of it here.
    pub fn written(&self, name: &str, reply: &Reply) -> Result<Arc<T>, Error> {
        let object = self.cache.put(reply)?;
        self.whole().tell(name);
        Ok(object)
    }

    /// Every object in the order of their names, as soon as the first listing is complete.
    pub async fn snapshot(&self) -> Vec<Arc<T>> {
        self.cache.listed().await;
        self.select(|object| Some(object.clone())).unwrap_or_default()
    }

    /// The empty name stands for the end of the first listing.
    fn tell(&self, name: &str) {
        if self.share.as_ref().is_some_and(|share| !self.recount(share, name)) {
            return;
        }
        self.parts.lock().retain(|part| part.upgrade().inspect(|part| part.tell(name)).is_some());
        if !name.is_empty() {
            let name = Key::from(name);
            self.listeners
                .lock()
                .retain(|listener| listener.upgrade().inspect(|changes| changes.note(name.clone())).is_some());
        }
    }

    /// Brings a part's members up to date, and says whether the change concerns it.
    fn recount(&self, share: &Share<T>, name: &str) -> bool {
        let mut members = share.members.lock();
        if name.is_empty() {
            *members = self.all().into_iter().flatten().map(|(name, _)| Key::from(name)).collect();
        } else if self.get(name).is_some() {
            members.insert(name.into());
        } else {
            return members.remove(name);
        }
        true
    }
}

/// Names that wait for one reader. Each is held once, however often its object changes.
#[derive(Default)]
pub struct Changes {
    names: Mutex<BTreeSet<Key>>,
    arrived: Notify,
}

impl Changes {
    pub fn note(&self, name: Key) {
        self.names.lock().insert(name);
        self.arrived.notify_one();
    }

    /// Waits until there is at least one. Dropping the future loses none.
    pub async fn take(&self) -> BTreeSet<Key> {
        loop {
            let names = self.drain();
            if !names.is_empty() {
                return names;
            }
            self.arrived.notified().await;
        }
    }

    pub fn drain(&self) -> BTreeSet<Key> {
        std::mem::take(&mut self.names.lock())
    }
}

impl<T> Deref for Feed<T> {
    type Target = Cache<T>;

    fn deref(&self) -> &Cache<T> {
        &self.cache
    }
}
