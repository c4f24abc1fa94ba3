//! What the agent remembers of a work's objects from one pass to the next. Losing it is harmless.

use std::{
    collections::{HashMap, hash_map::Entry},
    time::Duration,
};

use super::{
    apply::Progress,
    live::{Tracked, Watches},
    rules::Judgement,
};
use crate::{
    ocm::api::work::{AppliedWork, ObjectId},
    runtime::{backoff::Backoff, queue::Key},
};

pub struct Memory {
    /// Each object from before its first write until it is disposed of, whether or not it could be recorded.
    pub objects: HashMap<ObjectId, Box<Remembered>>,
    /// Paces the passes while some manifest names an unknown kind.
    pub unresolved: Backoff,
    /// Paces the passes while some object cannot be disposed of.
    pub stuck: Backoff,
    /// The edition of the work at the last pass.
    pub edition: u64,
    /// The work left the hub during its very first pass. A delete that the server has begun to handle takes no notice
    /// of a finalizer that is added meanwhile.
    pub was_deleted_at_once: bool,
    /// While the work's deletion is held up: every object in its status, disposed of or not.
    pub surveyed: Option<Box<Memory>>,
}

impl Default for Memory {
    fn default() -> Self {
        let backoff = Backoff::new(Duration::from_millis(300), Duration::from_mins(1));
        Self {
            objects: HashMap::new(),
            unresolved: backoff,
            stuck: backoff,
            edition: 0,
            was_deleted_at_once: false,
            surveyed: None,
        }
    }
}

pub struct Remembered {
    pub tracked: Tracked,
    /// The instance last seen while the work wanted it. Empty if none was.
    pub uid: String,
    pub progress: Progress,
    pub judged: Option<Box<Judgement>>,
}

impl Memory {
    /// Adds what only the record knows of.
    pub fn recall(&mut self, watches: &Watches, key: &Key, record: &AppliedWork) {
        for applied in &record.status.applied_resources {
            let id = applied.id();
            if !self.objects.contains_key(&id) {
                self.track(watches, key, &id, &applied.version).uid.clone_from(&applied.uid);
            }
        }
    }

    pub fn track(&mut self, watches: &Watches, key: &Key, object: &ObjectId, version: &str) -> &mut Remembered {
        match self.objects.entry(object.clone()) {
            Entry::Occupied(entry) => {
                let remembered = entry.into_mut();
                if remembered.tracked.version() != version {
                    remembered.tracked = watches.track(key, object, version);
                }
                remembered
            }
            Entry::Vacant(entry) => entry.insert(Box::new(Remembered {
                tracked: watches.track(key, object, version),
                uid: String::new(),
                progress: Progress::default(),
                judged: None,
            })),
        }
    }
}
