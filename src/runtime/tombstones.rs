//! What a cache remembers of objects that were seen to be deleted. One that a listing just lacks leaves nothing.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::brake::Mark;

const TIDY_EVERY: Duration = Duration::from_mins(1);

pub struct Deletions<T> {
    pub kept_for: Duration,
    /// Whether the object shows that its deletion was asked for.
    pub is_asked: fn(&T) -> bool,
    /// What to keep beside its name.
    pub traces: fn(&T) -> Box<[Mark]>,
}

pub struct Tombstones<T> {
    /// `None` remembers nothing.
    deletions: Option<Deletions<T>>,
    by_name: BTreeMap<Box<str>, (Instant, Box<[Mark]>)>,
    tidied: Instant,
}

impl<T> Default for Tombstones<T> {
    fn default() -> Self {
        Self { deletions: None, by_name: BTreeMap::new(), tidied: Instant::now() }
    }
}

impl<T> Tombstones<T> {
    pub fn keep(&mut self, deletions: Deletions<T>) {
        self.deletions = Some(deletions);
    }

    pub fn deleted(&mut self, name: &str, object: &T) {
        let Some(Deletions { kept_for, traces, .. }) = &self.deletions else { return };
        if self.tidied.elapsed() >= TIDY_EVERY {
            self.by_name.retain(|_, (at, _)| at.elapsed() < *kept_for);
            self.tidied = Instant::now();
        }
        self.by_name.insert(name.into(), (Instant::now(), traces(object)));
    }

    pub fn vanished(&mut self, name: &str, object: &T) {
        if self.deletions.as_ref().is_some_and(|deletions| (deletions.is_asked)(object)) {
            self.deleted(name, object);
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.by_name.remove(name);
    }

    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub fn traces(&self) -> impl Iterator<Item = Mark> {
        self.by_name.values().flat_map(|(_, traces)| traces).copied()
    }
}
