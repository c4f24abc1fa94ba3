//! Reading and writing objects, on the operator's own cluster or on a hosted Klusterlet's managed one.

mod mirror;

use anyhow::{Context as _, Result};
use serde_json::Value;
use tracing::info;

pub use self::mirror::{Mirror, Reader};
use super::{
    layout::NAMESPACE_LABEL,
    object::{Id, Kind, NAMESPACE, is_deleting, label},
    plan::Change,
};
use crate::runtime::{
    client::{Client, Error, Path, Reply},
    watch::Watch,
};

#[derive(Clone)]
pub struct Cluster<'a> {
    pub client: Client,
    /// Only the operator's own cluster is watched.
    mirror: Option<(&'a Mirror, Reader)>,
}

impl<'a> Cluster<'a> {
    /// Whatever is read through this wakes `reader` when it next changes.
    pub fn own(client: &Client, mirror: &'a Mirror, reader: Reader) -> Self {
        Self { client: client.clone(), mirror: Some((mirror, reader)) }
    }

    pub fn remote(client: Client) -> Self {
        Self { client, mirror: None }
    }

    pub fn is_own(&self) -> bool {
        self.mirror.is_some()
    }

    /// `None` only if the object is known not to exist.
    pub async fn get(&self, id: &Id) -> Result<Option<Value>> {
        if let Some(known) = self.mirror.as_ref().and_then(|(mirror, reader)| mirror.look_up(id, reader)) {
            return Ok(known.into_object().map(|object| id.typed(object)));
        }
        self.fetch(id).await
    }

    /// Like [`Self::get`], but always asks the server.
    pub async fn fetch(&self, id: &Id) -> Result<Option<Value>> {
        let found = self.client.find(&id.path()).await.with_context(|| format!("read {id}"))?;
        Ok(found.map(|reply| reply.parse()).transpose()?)
    }

    /// The objects that have a label, whatever its value, as the server has them now.
    pub async fn labelled(&self, kind: Kind, namespace: &str, label: &str) -> Result<Vec<Value>> {
        let collection = kind.resource().collection(namespace).query("labelSelector", label);
        self.list(collection, Some).await.with_context(|| format!("list each {}", kind.name))
    }

    /// Each namespace of an agent that is not being deleted, with the name of its Klusterlet.
    pub async fn agent_namespaces(&self) -> Result<Vec<(String, String)>> {
        let collection = NAMESPACE.resource().collection("").query("labelSelector", NAMESPACE_LABEL);
        let keep = |live: Value| {
            let klusterlet = label(&live, NAMESPACE_LABEL).filter(|_| !is_deleting(&live))?;
            Some((NAMESPACE.id_of(&live).name, klusterlet.into()))
        };
        self.list(collection, keep).await.context("list each Namespace")
    }

    /// Every object in a collection that `keep` wants.
    pub async fn list<T: Send>(
        &self,
        collection: Path,
        keep: impl Fn(Value) -> Option<T> + Sync,
    ) -> Result<Vec<T>, Error> {
        let (mut kept, mut unreadable) = (Vec::new(), None);
        let mut sink = |json: &[u8]| match serde_json::from_slice(json) {
            Ok(object) => kept.extend(keep(object)),
            Err(error) => unreadable = Some(Error::unreadable::<Value>(&error)),
        };
        Watch::new(&self.client, collection).list_once(&mut sink).await?;
        unreadable.map_or(Ok(kept), Err)
    }

    /// Returns the object as it then is.
    pub async fn carry_out(&self, id: &Id, change: &Change, live: Option<&Value>) -> Result<Value> {
        if let (Change::Recreate(_), Some(live)) = (change, live) {
            self.delete(id, live).await?;
        }
        let (verb, reply) = match change {
            Change::Update(object) => ("update", self.client.replace(&id.path(), object).await),
            Change::Create(object) | Change::Recreate(object) => {
                ("create", self.client.create(&id.kind.resource().collection(&id.namespace), object).await)
            }
        };
        let reply: Reply = reply.with_context(|| format!("{verb} {id}"))?;
        info!(object = %id, verb, "wrote an object");
        if let Some((mirror, _)) = &self.mirror {
            mirror.put(id, &reply);
        }
        Ok(reply.parse()?)
    }

    /// Deletes the very object that `live` shows, unless it has changed since.
    pub async fn delete(&self, id: &Id, live: &Value) -> Result<()> {
        let field = |name: &str| live["metadata"][name].as_str().unwrap_or_default();
        match self.client.delete(&id.path(), field("uid"), field("resourceVersion")).await {
            Ok(_) => info!(object = %id, "deleted an object"),
            Err(error) if error.is_not_found() => {}
            Err(error) => return Err(error).with_context(|| format!("delete {id}")),
        }
        Ok(())
    }
}
