//! Watches what the operator reads on its own cluster, and wakes whoever read an object when it changes.

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use tokio::task::JoinSet;

use crate::{
    ocm::{
        klusterlet::{
            layout::SECRET_NAMES,
            object::{
                ACCOUNT, CLUSTER_ROLE, CLUSTER_ROLE_BINDING, CONFIG_MAP, DEFINITION, DEPLOYMENT, Id, Kind, NAMESPACE,
                OWNER_LABEL, ROLE, ROLE_BINDING, SECRET,
            },
            wanted,
        },
        tls_profile,
    },
    runtime::{
        cache::{self, Cache},
        client::{Client, Reply},
        queue::{Key, Queue},
        watch::Watch,
    },
};

/// A key in a queue.
#[derive(Clone)]
pub struct Reader(pub Arc<Queue>, pub Key);

impl PartialEq for Reader {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) && self.1 == other.1
    }
}

pub struct Mirror {
    watched: Vec<Watched>,
    readers: Arc<Mutex<HashMap<Id, Vec<Reader>>>>,
}

struct Watched {
    kind: Kind,
    /// Every object of this name, in any namespace. Without one, every object with the owner's label.
    name: Option<String>,
    cache: Arc<Cache<Stored>>,
}

pub enum Known {
    Present(Value),
    Absent,
}

impl Known {
    pub fn into_object(self) -> Option<Value> {
        if let Self::Present(object) = self { Some(object) } else { None }
    }
}

/// An object without its managed fields, as text, which takes a tenth of the room of a tree.
#[derive(PartialEq)]
struct Stored(Box<str>);

impl<'de> Deserialize<'de> for Stored {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut object = Value::deserialize(deserializer)?;
        object.get_mut("metadata").and_then(Value::as_object_mut).map(|metadata| metadata.remove("managedFields"));
        Ok(Self(object.to_string().into()))
    }
}

impl Stored {
    fn object(&self) -> Value {
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}

impl Mirror {
    /// Returns once each watch has listed or failed. Reads go to the server for as long as a watch does not work.
    pub async fn start(client: &Client, tasks: &mut JoinSet<Infallible>) -> Self {
        let labelled = [NAMESPACE, ACCOUNT, CLUSTER_ROLE, CLUSTER_ROLE_BINDING, ROLE, ROLE_BINDING, DEPLOYMENT];
        let named = (SECRET_NAMES.map(|name| (SECRET, name.to_owned())).into_iter())
            .chain([(CONFIG_MAP, tls_profile::NAME.into())])
            .chain(wanted::definition_ids().map(|id| (DEFINITION, id.name)));
        let all = labelled.into_iter().map(|kind| (kind, None)).chain(named.map(|(kind, name)| (kind, Some(name))));

        let mut mirror = Self { watched: Vec::new(), readers: Arc::default() };
        for (kind, name) in all {
            let collection = match &name {
                Some(name) => kind.resource().named("", name),
                None => kind.resource().collection("").query("labelSelector", OWNER_LABEL),
            };
            let (cache, readers) = (Arc::new(Cache::across_namespaces()), mirror.readers.clone());
            tasks.spawn(cache.clone().follow(Watch::new(client, collection), move |key| {
                let (namespace, name) = key.split_once('/').unwrap_or(("", key));
                let woken = readers.lock().remove(&kind.named(namespace, name));
                woken.into_iter().flatten().for_each(|Reader(queue, key)| queue.add(key));
            }));
            mirror.watched.push(Watched { kind, name, cache });
        }
        for watched in &mirror.watched {
            let _ = watched.cache.first_answer().await;
        }
        mirror
    }

    /// `None` if the watches cannot tell.
    pub(super) fn look_up(&self, id: &Id, reader: &Reader) -> Option<Known> {
        let watched = self.watching(id)?;
        let mut readers = self.readers.lock();
        let waiting = readers.entry(id.clone()).or_default();
        if !waiting.contains(reader) {
            waiting.push(reader.clone());
        }
        if !watched.cache.is_listed() || watched.cache.stall().is_some() {
            return None;
        }
        match watched.cache.get(&cache::key(&id.namespace, &id.name)) {
            Some(stored) => Some(Known::Present(stored.object())),
            // It may exist without the label.
            None => watched.name.as_ref().map(|_| Known::Absent),
        }
    }

    pub(super) fn put(&self, id: &Id, reply: &Reply) {
        if let Some(watched) = self.watching(id) {
            let _ = watched.cache.put(reply);
        }
    }

    /// The namespaces that have a labelled object of this kind and name.
    pub fn namespaces_with(&self, kind: Kind, name: &str) -> Vec<String> {
        let keys = self.watching(&kind.named("", name)).and_then(|watched| watched.cache.all()).unwrap_or_default();
        let suffix = format!("/{name}");
        keys.iter().filter_map(|(key, _)| key.strip_suffix(&suffix)).map(str::to_owned).collect()
    }

    /// Fails if the labelled objects of this kind could not be listed.
    pub async fn whole(&self, kind: Kind) -> anyhow::Result<()> {
        match self.watching(&kind.named("", "")) {
            Some(watched) => watched.cache.whole().await,
            None => Ok(()),
        }
    }

    /// For a reader whose subject is gone.
    pub fn forget(&self, reader: &Reader) {
        self.readers.lock().retain(|_, waiting| {
            waiting.retain(|other| other != reader);
            !waiting.is_empty()
        });
    }

    fn watching(&self, id: &Id) -> Option<&Watched> {
        let covers =
            |watched: &&Watched| watched.kind == id.kind && watched.name.as_ref().is_none_or(|n| *n == id.name);
        self.watched.iter().find(covers)
    }
}
