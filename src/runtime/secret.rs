//! Secrets that deckhand keeps. There is no `Debug` here, so that none can reach a log.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Context as _;
use k8s_openapi::{ByteString, api::core::v1 as core};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    client::{Client, Connection, Error, Reply, Resource, Source},
    object::Meta,
    patch,
};

pub const SECRETS: Resource = Resource::of::<core::Secret>();

pub type Data = BTreeMap<String, ByteString>;

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct Secret {
    pub metadata: Meta,
    pub data: Data,
}

impl Secret {
    /// The error leaves out serde's text, which could quote a value.
    pub fn parse(object: Value) -> anyhow::Result<Self> {
        serde_json::from_value(object).map_err(|error| Error::unreadable::<Self>(&error).into())
    }

    /// Empty if there is no such key.
    pub fn get(&self, key: &str) -> &[u8] {
        self.data.get(key).map_or(&[], |value| &value.0)
    }

    /// `None` if the key is missing, empty or no text.
    pub fn text(&self, key: &str) -> Option<String> {
        String::from_utf8(self.get(key).into()).ok().filter(|text| !text.is_empty())
    }

    /// Its `kubeconfig`, with its `tls.crt` and `tls.key` if it has them.
    pub fn source(&self) -> Option<Source> {
        let key = |name| Some(self.get(name).to_vec()).filter(|bytes| !bytes.is_empty());
        Some(Source::Secret { kubeconfig: key("kubeconfig")?, certificate: key("tls.crt"), key: key("tls.key") })
    }

    pub async fn connect(&self) -> anyhow::Result<Arc<Connection>> {
        Connection::open(self.source().context("it has no key kubeconfig")?).await
    }
}

pub fn data<'a, V: Into<Vec<u8>>>(entries: impl IntoIterator<Item = (&'a str, V)>) -> Data {
    entries.into_iter().map(|(key, value)| (key.to_owned(), ByteString(value.into()))).collect()
}

/// Creates the Secret, or writes `data` into it and keeps its other keys and fields.
///
/// This updates and does not patch, because the roles that agents are given in their own namespace may lack `patch`.
pub async fn save(client: &Client, namespace: &str, name: &str, data: &Data) -> Result<Reply, Error> {
    let path = SECRETS.object(namespace, name);
    let Some(existing) = client.find(&path).await? else {
        let secret = json!({ "metadata": { "name": name }, "type": "Opaque", "data": data });
        return client.create(&SECRETS.collection(namespace), &secret).await;
    };
    let mut secret = existing.parse()?;
    patch::apply(&mut secret, &json!({ "data": data }));
    client.replace(&path, &secret).await
}
