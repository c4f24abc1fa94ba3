//! A local copy of a collection, kept current by a watch, so that looking at it costs the server nothing.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use http::Method;
use http_body_util::BodyExt;
use serde_json::Value;

use crate::Api;
use crate::object::text;
use crate::runtime::{Task, lock};

type Objects = Arc<Mutex<BTreeMap<String, Value>>>;

/// Starts empty and fills as the watch delivers, so it can show that an object is there but not that one is absent.
pub struct Mirror {
    objects: Objects,
    _watch: Task,
}

impl Mirror {
    /// Mirrors the objects at a collection's path.
    pub fn new(api: &Api, collection: &str) -> Self {
        Self::projected(api, collection, |object| object)
    }

    /// Mirrors what `project` makes of each object.
    pub fn projected(api: &Api, collection: &str, project: fn(Value) -> Value) -> Self {
        // From version 0 a watch opens with every object that exists, so it needs no list.
        let (api, path) = (api.clone(), format!("{collection}?watch=true&resourceVersion=0"));
        let objects = Objects::default();
        let shared = Arc::clone(&objects);
        let watch = Task::spawn(async move {
            loop {
                // However a watch ends, the remedy is a new one.
                follow(&api, &path, project, &shared).await.ok();
                tokio::time::sleep(Duration::from_millis(200)).await;
                lock(&shared).clear();
            }
        });
        Self { objects, _watch: watch }
    }

    /// Copies of the objects that `wanted` picks.
    pub fn select(&self, wanted: impl Fn(&Value) -> bool) -> Vec<Value> {
        lock(&self.objects).values().filter(|object| wanted(object)).cloned().collect()
    }

    /// What `pick` makes of the objects, without copying them.
    pub fn pick<T>(&self, pick: impl FnMut(&Value) -> Option<T>) -> Vec<T> {
        lock(&self.objects).values().filter_map(pick).collect()
    }

    pub fn count(&self, wanted: impl Fn(&Value) -> bool) -> usize {
        lock(&self.objects).values().filter(|object| wanted(object)).count()
    }
}

async fn follow(api: &Api, path: &str, project: fn(Value) -> Value, objects: &Objects) -> Result<()> {
    let mut body = api.send(Method::GET, path, "application/json", None).await?.into_body();
    let mut unread = Vec::new();
    while let Some(frame) = body.frame().await {
        unread.extend_from_slice(&frame?.into_data().unwrap_or_default());
        let mut events = serde_json::Deserializer::from_slice(&unread).into_iter::<Value>();
        for event in events.by_ref() {
            let mut event = match event {
                Err(error) if error.is_eof() => break,
                event => event?,
            };
            let object = event["object"].take();
            let uid = text(&object["metadata"]["uid"]).to_owned();
            match text(&event["type"]) {
                "ADDED" | "MODIFIED" => lock(objects).insert(uid, project(object)),
                "DELETED" => lock(objects).remove(&uid),
                _ => return Ok(()),
            };
        }
        let consumed = events.byte_offset();
        unread.drain(..consumed);
    }
    Ok(())
}
