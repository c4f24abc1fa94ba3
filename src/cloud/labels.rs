//! Labels that share their text. A fleet's Nodes repeat the same few keys and values thousands of times.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq)]
#[serde(from = "BTreeMap<String, String>")]
pub struct Labels(Arc<[(Arc<str>, Arc<str>)]>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        let index = self.0.binary_search_by(|(held, _)| (**held).cmp(key)).ok()?;
        Some(&self.0[index].1)
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn with(&self, more: &[(&str, String)]) -> Self {
        let held = self.0.iter().map(|(key, value)| (key.to_string(), value.to_string()));
        let more = more.iter().map(|(key, value)| ((*key).to_owned(), value.clone()));
        held.chain(more).collect::<BTreeMap<_, _>>().into()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<BTreeMap<String, String>> for Labels {
    fn from(labels: BTreeMap<String, String>) -> Self {
        let mut pool = POOL.lock();
        Self(labels.iter().map(|(key, value)| (pool.share(key), pool.share(value))).collect())
    }
}

/// Other text that a fleet repeats.
pub fn shared(text: &str) -> Arc<str> {
    POOL.lock().share(text)
}

static POOL: Mutex<Pool> = Mutex::new(Pool { texts: BTreeSet::new(), tidy_at: 0 });

struct Pool {
    texts: BTreeSet<Arc<str>>,
    tidy_at: usize,
}

impl Pool {
    fn share(&mut self, text: &str) -> Arc<str> {
        if let Some(shared) = self.texts.get(text) {
            return shared.clone();
        }
        if self.texts.len() >= self.tidy_at {
            self.texts.retain(|text| Arc::strong_count(text) > 1);
            self.tidy_at = 2 * self.texts.len() + 256;
        }
        let shared = Arc::<str>::from(text);
        self.texts.insert(shared.clone());
        shared
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_shared_while_in_use_and_dropped_afterwards() {
        let mut pool = Pool { texts: BTreeSet::new(), tidy_at: 0 };
        let kept = pool.share("zone-a");
        (0..10_000).for_each(|host| drop(pool.share(&host.to_string())));
        assert!(Arc::ptr_eq(&kept, &pool.share("zone-a")));
        assert!(pool.texts.len() < 300);
    }
}
