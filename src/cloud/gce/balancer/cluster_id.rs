//! The ID in the names of what a cluster's load balancers share. ingress-gce reads the same ConfigMap.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, bail, ensure};
use k8s_openapi::api::core::v1 as core;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::OnceCell;

use crate::{
    plan::{Change, Mode},
    runtime::client::{Client, Resource},
};

const CONFIG_MAPS: Resource = Resource::of::<core::ConfigMap>();
const NAMESPACE: &str = "kube-system";
const NAME: &str = "ingress-uid";

/// Once known it is kept, so that nothing is renamed under a running process.
pub struct ClusterId {
    client: Client,
    mode: Mode,
    id: OnceCell<String>,
}

impl ClusterId {
    pub fn new(client: Client, mode: Mode) -> Self {
        Self { client, mode, id: OnceCell::new() }
    }

    /// `witness` names a Service whose load balancer shows that the cluster once had an ID.
    pub async fn get(&self, witness: impl AsyncFnOnce() -> Option<String>) -> Result<&str> {
        let find_or_make = async || {
            if let Some(id) = self.read().await.with_context(|| format!("read ConfigMap {NAMESPACE}/{NAME}"))? {
                return Ok(id);
            }
            if let Some(service) = witness().await {
                bail!(
                    "ConfigMap {NAMESPACE}/{NAME} is missing although Service {service} has a load balancer, so load \
                     balancers are left alone: a new cluster ID would rename what they share. Take the ID from the \
                     health check k8s-ID-node or the instance group k8s-ig--ID and run `kubectl -n {NAMESPACE} create \
                     configmap {NAME} --from-literal=uid=ID --from-literal=provider-uid=ID`, or pass \
                     --allow-untagged-cloud to make a new one"
                );
            }
            self.make().await.with_context(|| format!("create ConfigMap {NAMESPACE}/{NAME}"))
        };
        self.id.get_or_try_init(find_or_make).await.map(String::as_str)
    }

    /// By a listing, as the stock role has no `get` on it.
    pub async fn read(&self) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct ConfigMap {
            #[serde(default)]
            data: BTreeMap<String, String>,
        }

        let items: Vec<ConfigMap> = self.client.get(&CONFIG_MAPS.named(NAMESPACE, NAME)).await?.items()?;
        items.first().map(|map| id_in(&map.data)).transpose()
    }

    async fn make(&self) -> Result<String> {
        let id = hex::encode(fastrand::u64(..).to_be_bytes());
        if self.mode.admits(&Change::create("ConfigMap", format!("{NAMESPACE}/{NAME}")).adding("uid", &id)) {
            let (metadata, data) = (json!({ "name": NAME }), json!({ "uid": id, "provider-uid": id }));
            let map = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data });
            self.client.create(&CONFIG_MAPS.collection(NAMESPACE), &map).await?;
        }
        Ok(id)
    }
}

fn id_in(data: &BTreeMap<String, String>) -> Result<String> {
    let entry = data.get_key_value("provider-uid").or_else(|| data.get_key_value("uid"));
    let (key, id) = entry.context("it has neither provider-uid nor uid")?;
    let id = id.trim();
    ensure!(
        id.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-'),
        "its {key} may hold only lower-case letters, digits and dashes"
    );
    Ok(id.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_providers_id_comes_first() {
        let id = |data| id_in(&serde_json::from_value(data).unwrap()).ok();
        assert_eq!(id(json!({ "uid": "a", "provider-uid": "b" })).as_deref(), Some("b"));
        assert_eq!(id(json!({ "uid": "a\n" })).as_deref(), Some("a"));
        assert_eq!(id(json!({ "uid": "" })).as_deref(), Some(""));
        assert_eq!((id(json!({})), id(json!({ "uid": "../a" }))), (None, None));
    }
}
