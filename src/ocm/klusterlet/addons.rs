//! Keeps a copy of the pull secret and of the TLS profile in each namespace that add-ons run in.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use serde_json::json;

use super::{
    Operator, RESYNC,
    layout::PULL_SECRET,
    live::{Cluster, Reader},
    object::{CONFIG_MAP, Id, Labels, NAMESPACE, SECRET, Wanted},
    wanted,
    writer::Writer,
};
use crate::{
    ocm::tls_profile,
    runtime::{
        cache::Cache,
        object::Meta,
        queue::{Key, Queue},
        watch::Watch,
    },
};

const SELECTOR: &str = "addon.open-cluster-management.io/namespace=true";

#[derive(serde::Deserialize, PartialEq)]
pub struct Namespace {
    pub metadata: Meta,
}

pub fn watch(operator: &Operator) -> Watch {
    Watch::new(&operator.client, NAMESPACE.resource().collection("").query("labelSelector", SELECTOR))
}

pub async fn run(operator: &Operator) {
    let (namespaces, queue) = (Arc::<Cache<Namespace>>::default(), Arc::new(Queue::new("klusterlet_addon_namespace")));
    // There is one worker, so the lock is never contended.
    let writer = tokio::sync::Mutex::new(Writer::default());
    let pass = async |name: Key| -> Result<Option<Duration>> {
        let (own, mut writer) = (operator.own_cluster(&queue, &name), writer.lock().await);
        if namespaces.get(&name).is_none_or(|namespace| namespace.metadata.is_deleting()) {
            copies(&name).iter().for_each(|id| writer.forget(&own, id));
            operator.mirror.forget(&Reader(queue.clone(), name));
            return Ok(None);
        }
        supply(operator, &own, &mut writer, &name).await?;
        Ok(writer.take_holds().or(Some(RESYNC)))
    };
    let wake = |name: &str| {
        if !name.is_empty() {
            queue.add(name);
        }
    };
    tokio::select! {
        never = namespaces.clone().follow(watch(operator), wake) => match never {},
        () = queue.run(1, &operator.process.shutdown, pass) => {}
    }
}

fn copies(namespace: &str) -> [Id; 2] {
    [SECRET.named(namespace, PULL_SECRET), CONFIG_MAP.named(namespace, tls_profile::NAME)]
}

pub async fn supply(operator: &Operator, own: &Cluster<'_>, writer: &mut Writer, namespace: &str) -> Result<()> {
    let ([pull_secret, profile], home, unlabelled) = (copies(namespace), &operator.process.home, Labels::new());
    let source = own.get(&SECRET.named(home, PULL_SECRET)).await?;
    let wanted = source.map(|source| wanted::pull_secret(&source, namespace, &unlabelled));
    let first = copy(own, writer, &pull_secret, wanted).await;

    let source = own.get(&CONFIG_MAP.named(home, tls_profile::NAME)).await?;
    let wanted = source.map(|source| profile.clone().wanted(&unlabelled, json!({ "data": source["data"] })));
    first.and(copy(own, writer, &profile, wanted).await)
}

async fn copy(own: &Cluster<'_>, writer: &mut Writer, id: &Id, wanted: Option<Wanted>) -> Result<()> {
    match (wanted, own.get(id).await?) {
        (Some(wanted), live) => writer.write(own, &wanted, live, None).await.map(drop),
        (None, Some(live)) => {
            writer.forget(own, id);
            own.delete(id, &live).await
        }
        (None, None) => Ok(()),
    }
}
