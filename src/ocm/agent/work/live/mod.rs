//! The live objects that works name, seen through one watch for each resource.
//!
//! Workloads carry no label to select on, so a watch brings every object of its kind, and all but the tracked
//! ones are dropped on arrival. Where a watch cannot run, objects are read one by one.

mod collection;
mod snapshot;
mod writers;

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::watch, task::JoinSet, time::timeout};

use self::collection::{Collection, Phase};
pub use self::snapshot::{Live, Sight};
use crate::{
    ocm::api::work::ObjectId,
    runtime::{
        backoff::jitter,
        client::{Client, Error, Path, Reply, Resource},
        queue::{Key, Queue},
        watch::{Event, Item, Watch},
    },
};

/// Lets a burst of changes to a work's objects end in one pass, and so one write to the hub.
pub const SETTLE: Duration = Duration::from_millis(250);
/// How long to wait for a first listing that will bring the object anyway.
const LISTING_PATIENCE: Duration = Duration::from_secs(10);

pub struct Watches {
    shared: Arc<Shared>,
    running: Mutex<HashMap<Resource, Weak<Watched>>>,
}

struct Shared {
    client: Client,
    queue: Arc<Queue>,
    poll_period: Duration,
}

/// The watch ends with the last [`Tracked`] of its resource.
struct Watched {
    shared: Arc<Shared>,
    resource: Resource,
    collection: Arc<Mutex<Collection>>,
    phase: watch::Receiver<Phase>,
    _task: JoinSet<Infallible>,
}

impl Watches {
    pub fn new(client: Client, queue: Arc<Queue>, poll_period: Duration) -> Self {
        Self { shared: Arc::new(Shared { client, queue, poll_period }), running: Mutex::default() }
    }

    /// Changes to the object wake `holder` for as long as the result lives.
    pub fn track(&self, holder: &Key, object: &ObjectId, version: &str) -> Tracked {
        let ObjectId { group, resource, namespace, name } = object;
        let resource = Resource {
            group: group.clone().into(),
            version: version.to_owned().into(),
            plural: resource.clone().into(),
        };
        let mut running = self.running.lock();
        let watched = running.get(&resource).and_then(Weak::upgrade).unwrap_or_else(|| {
            let watched = Arc::new(Watched::start(self.shared.clone(), resource.clone()));
            running.retain(|_, other| other.strong_count() > 0);
            running.insert(resource, Arc::downgrade(&watched));
            watched
        });
        let name = watched.collection.lock().hold(namespace, name, holder);
        Tracked { watched, name, holder: holder.clone() }
    }
}

impl Watched {
    fn start(shared: Arc<Shared>, resource: Resource) -> Self {
        let (collection, (set_phase, phase)) = (Arc::<Mutex<Collection>>::default(), watch::channel(Phase::Starting));
        let watch = Watch::new(&shared.client, resource.collection("")).retry_within(Duration::from_secs(30));
        let (filled, waker) = (collection.clone(), shared.clone());
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut sink = |event: Event<'_>| {
                let mut collection = filled.lock();
                let is_stall = matches!(event, Event::Stalled(_));
                for holder in collection.absorb(event) {
                    waker.queue.add_after(holder, if is_stall { jitter(waker.poll_period / 2, 1.0) } else { SETTLE });
                }
                set_phase.send_if_modified(|phase| std::mem::replace(phase, collection.phase) != *phase);
            };
            watch.run(&mut sink).await
        });
        Self { shared, resource, collection, phase, _task: task }
    }
}

pub struct Tracked {
    watched: Arc<Watched>,
    /// `namespace/name`.
    name: Arc<str>,
    holder: Key,
}

impl Tracked {
    pub fn version(&self) -> &str {
        &self.watched.resource.version
    }

    pub fn path(&self) -> Path {
        let (namespace, name) = self.name.split_once('/').unwrap_or_default();
        self.watched.resource.object(namespace, name)
    }

    pub fn collection(&self) -> Path {
        self.watched.resource.collection(self.name.split_once('/').unwrap_or_default().0)
    }

    /// When to look again, if no watch will say.
    pub fn next_poll(&self) -> Option<Duration> {
        (*self.watched.phase.borrow() == Phase::Stalled).then_some(self.watched.shared.poll_period)
    }

    /// What is known without asking.
    pub fn peek(&self) -> Option<Sight> {
        self.watched.collection.lock().sight(&self.name, self.watched.shared.poll_period / 2)
    }

    pub async fn observe(&self) -> Result<Sight, Error> {
        if self.watched.collection.lock().awaits_first_listing(&self.name) {
            let _ =
                timeout(LISTING_PATIENCE, self.watched.phase.clone().wait_for(|phase| *phase != Phase::Starting)).await;
        }
        match self.peek() {
            Some(sight) => Ok(sight),
            None => self.fetch().await,
        }
    }

    /// Asks the server, whatever is known.
    pub async fn fetch(&self) -> Result<Sight, Error> {
        let revision = self.watched.collection.lock().revision(&self.name);
        match self.watched.shared.client.find(&self.path()).await? {
            Some(reply) => self.put(&reply),
            None => Ok(self.watched.collection.lock().not_found(&self.name, revision)),
        }
    }

    /// The object counts as being written for as long as the result lives.
    pub fn begin_write(&self) -> Writing<'_> {
        self.watched.collection.lock().count_write(&self.name, 1);
        Writing(self)
    }

    pub fn is_being_written(&self) -> bool {
        self.watched.collection.lock().is_being_written(&self.name)
    }

    /// Notes that `live` is as this work has just written it.
    pub fn claim(&self, live: &Live) {
        self.watched.collection.lock().claim(&self.name, &self.holder, live);
    }

    /// Whether `live` is as another work that still wants it has written it.
    pub fn is_claimed_by_another(&self, live: &Live) -> bool {
        self.watched.collection.lock().claimant(&self.name, live).is_some_and(|holder| *holder != self.holder)
    }

    /// Takes in the reply to a write, and returns the object as written.
    pub fn put(&self, reply: &Reply) -> Result<Sight, Error> {
        let (sight, changed_for) = self.watched.collection.lock().put(&self.name, &Item::parse(&reply.0)?)?;
        // The watch will find nothing new in its own copy of this version, so other works must hear of it here.
        for holder in changed_for.into_iter().filter(|holder| *holder != self.holder) {
            self.watched.shared.queue.add_after(holder, SETTLE);
        }
        Ok(sight)
    }
}

pub struct Writing<'a>(&'a Tracked);

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        self.0.watched.collection.lock().count_write(&self.0.name, -1);
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        self.watched.collection.lock().release(&self.name, &self.holder);
    }
}
