//! What the webhooks and the controllers share: the caches, and the reads and writes that several of them make.
//!
//! Claims, classes and DiskConfigs are updated and never patched, because Discoblocks' role has no `patch`.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};

use super::{
    driver::ZONE_LABEL,
    meters,
    observed::{CLAIMS, CLASSES, Claim, Class, Config, Job, Pod, Watched},
    report::Reporter,
};
use crate::runtime::{
    cache::{Cache, key},
    client::{Client, Error, Path, Reply, Resource},
    object::Object,
};

pub const NODES: Resource = Resource::of::<Node>();

pub struct Cluster {
    pub client: Client,
    /// deckhand's own namespace.
    pub home: String,
    pub report: Reporter,
    pub configs: Arc<Cache<Config>>,
    pub classes: Arc<Cache<Class>>,
    pub claims: Arc<Cache<Claim>>,
    /// Only the leader fills this cache and the next.
    pub pods: Arc<Cache<Watched>>,
    pub jobs: Arc<Cache<Job>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Zone {
    Named(String),
    NoLabel,
    NoNode,
}

impl Cluster {
    pub fn new(client: Client, home: String, report: Reporter) -> Self {
        Self {
            client,
            home,
            report,
            configs: Arc::new(Cache::across_namespaces().echoing()),
            classes: Arc::new(Cache::default().echoing()),
            claims: Arc::new(Cache::across_namespaces().echoing()),
            pods: Arc::new(Cache::across_namespaces().echoing()),
            jobs: Arc::new(Cache::across_namespaces().echoing()),
        }
    }

    /// Those that gave the pod a disk, and still exist.
    pub fn configs_of(&self, pod: &Pod) -> Vec<Arc<Config>> {
        let named = pod.configs.iter().filter_map(|(_, name)| self.configs.get(&key(&pod.namespace, name)));
        named.filter(|config| pod.belongs_to(config)).collect()
    }

    /// Asks the server only about a class that the cache lacks, which may be a new one.
    pub async fn class(&self, name: &str) -> Result<Option<Arc<Class>>, Error> {
        match self.classes.get(name) {
            Some(class) => Ok(Some(class)),
            None => self.read_class(name).await,
        }
    }

    pub async fn read_class(&self, name: &str) -> Result<Option<Arc<Class>>, Error> {
        let found = self.client.find(&CLASSES.object("", name)).await;
        found.inspect_err(meters::count_error("StorageClass", "", name, "get"))?.map(|reply| reply.parse()).transpose()
    }

    pub async fn zone_of(&self, node: &str) -> Result<Zone, Error> {
        let found = self.client.find(&NODES.object("", node)).await;
        let Some(reply) = found.inspect_err(meters::count_error("Node", "", node, "get"))? else {
            return Ok(Zone::NoNode);
        };
        let zone = reply.parse::<Object>()?.metadata.labels.remove(ZONE_LABEL);
        Ok(zone.filter(|zone| !zone.is_empty()).map_or(Zone::NoLabel, Zone::Named))
    }

    /// Writes the whole object back with an edit. It conflicts unless the object is still at `version`.
    pub async fn update(&self, path: &Path, version: &str, edit: impl FnOnce(&mut Value)) -> Result<Reply, Error> {
        let mut object: Value = self.client.get(path).await?.parse()?;
        object["metadata"]["resourceVersion"] = json!(version);
        edit(&mut object);
        self.client.replace(path, &object).await
    }

    pub async fn update_claim(&self, claim: &Claim, edit: impl FnOnce(&mut Value)) -> Result<(), Error> {
        let Claim { namespace, name, version, .. } = claim;
        let written = self.update(&CLAIMS.object(namespace, name), version, edit).await;
        let reply = written.inspect_err(meters::count_error("PersistentVolumeClaim", namespace, name, "update"))?;
        self.claims.put(&reply).map(drop)
    }

    /// `None` if the object exists already.
    pub async fn create(&self, resource: &Resource, object: &Value) -> Result<Option<Reply>, Error> {
        let [kind, namespace, name] = [&object["kind"], &object["metadata"]["namespace"], &object["metadata"]["name"]]
            .map(|field| field.as_str().unwrap_or_default());
        match self.client.create(&resource.collection(namespace), object).await {
            // A quota's count can conflict too, and then nothing was created.
            Err(error) if error.is_conflict() && error.to_string().ends_with("already exists") => Ok(None),
            other => other.inspect_err(meters::count_error(kind, namespace, name, "create")).map(Some),
        }
    }
}

/// The list at `field`, which is made if it is absent.
pub fn list_at(field: &mut Value) -> &mut Vec<Value> {
    if !field.is_array() {
        *field = json!([]);
    }
    field.as_array_mut().expect("it was just made a list")
}
