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
struct Namespace {
    metadata: Meta,
}

pub async fn run(operator: &Operator) {
    let (namespaces, queue) = (Arc::<Cache<Namespace>>::default(), Arc::new(Queue::new("klusterlet_addon_namespace")));
    let watch = Watch::new(&operator.client, NAMESPACE.resource().collection("").query("labelSelector", SELECTOR));
    // There is one worker, so the lock is never contended.
    let writer = tokio::sync::Mutex::new(Writer::default());
    let pass = async |name: Key| -> Result<Option<Duration>> {
        let (own, mut writer) = (operator.own_cluster(&queue, &name), writer.lock().await);
        let [pull_secret, profile] = [SECRET.named(&name, PULL_SECRET), CONFIG_MAP.named(&name, tls_profile::NAME)];
        if namespaces.get(&name).is_none_or(|namespace| namespace.metadata.is_deleting()) {
            operator.mirror.forget(&Reader(queue.clone(), name));
            [pull_secret, profile].iter().for_each(|id| writer.forget(&own, id));
            return Ok(None);
        }
        let (home, unlabelled) = (&operator.process.home, Labels::new());
        let source = own.get(&SECRET.named(home, PULL_SECRET)).await?;
        let wanted = source.map(|source| wanted::pull_secret(&source, &name, &unlabelled));
        let first = copy(&own, &mut writer, &pull_secret, wanted).await;

        let source = own.get(&CONFIG_MAP.named(home, tls_profile::NAME)).await?;
        let wanted = source.map(|source| profile.clone().wanted(&unlabelled, json!({ "data": source["data"] })));
        first.and(copy(&own, &mut writer, &profile, wanted).await)?;
        Ok(writer.take_holds().or(Some(RESYNC)))
    };
    let wake = |name: &str| {
        if !name.is_empty() {
            queue.add(name);
        }
    };
    tokio::select! {
        never = namespaces.clone().follow(watch, wake) => match never {},
        () = queue.run(1, &operator.process.shutdown, pass) => {}
    }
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
