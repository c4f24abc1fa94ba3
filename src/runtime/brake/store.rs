//! Holds as annotations on a Lease of their own. Every role may get, create and update Leases, and no Go program
//! looks at this one.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context as _, Result};
use k8s_openapi::api::coordination::v1::Lease;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ledger::{Holds, Mark};
use crate::runtime::{
    client::{Client, Error, Resource},
    events::Reference,
    patch,
};

const LEASES: Resource = Resource::of::<Lease>();
const STATE: &str = "deckhand.io/brake-state";
const NOTE: &str = "deckhand.io/brake";
pub const RELEASE: &str = "deckhand.io/release";
/// An object's annotations may take 256 KiB, and a mark takes 15 bytes.
const MOST_MARKS: usize = 12_000;

#[derive(Clone)]
pub struct Store {
    pub client: Client,
    pub namespace: String,
    pub name: String,
}

/// The Lease as it was read, or `null`.
#[derive(Default, Deserialize)]
pub struct Page(Value);

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Wire {
    latest: u32,
    held: BTreeMap<u32, Vec<Mark>>,
    released: BTreeSet<Mark>,
}

impl Store {
    pub async fn read(&self) -> Result<Page, Error> {
        let found = self.client.find(&LEASES.object(&self.namespace, &self.name)).await?;
        Ok(Page(found.map(|reply| reply.parse()).transpose()?.unwrap_or_default()))
    }

    /// Takes away the release that `page` shows. One that was made since then makes the write fail.
    pub async fn write(&self, page: Page, holds: &Holds, note: Option<String>) -> Result<Page, Error> {
        let (state, is_new) = (encode(holds), page.0.is_null());
        let is_stored = page.annotation(STATE).map_or(*holds == Holds::default(), |stored| stored == state);
        if is_stored && page.release().is_none() {
            return Ok(page);
        }
        let annotations = json!({ STATE: state, NOTE: note, RELEASE: null });
        let mut lease = if is_new { json!({}) } else { page.0 };
        patch::apply(&mut lease, &json!({ "metadata": { "name": self.name, "annotations": annotations } }));
        let reply = if is_new {
            self.client.create(&LEASES.collection(&self.namespace), &lease).await
        } else {
            self.client.replace(&LEASES.object(&self.namespace, &self.name), &lease).await
        };
        reply?.parse().map(Page)
    }

    pub fn command(&self, hold: u32) -> String {
        format!("kubectl -n {} annotate --overwrite lease {} {RELEASE}={hold}", self.namespace, self.name)
    }

    pub fn reference(&self, page: &Page) -> Reference {
        Reference {
            api_version: "coordination.k8s.io/v1".into(),
            kind: "Lease".into(),
            namespace: self.namespace.clone(),
            name: self.name.clone(),
            uid: page.0["metadata"]["uid"].as_str().unwrap_or_default().into(),
        }
    }
}

impl Page {
    pub fn holds(&self) -> Result<Holds> {
        decode(self.annotation(STATE).unwrap_or("{}"))
    }

    /// What people are told while something is held.
    pub fn note(&self) -> Option<&str> {
        self.annotation(NOTE)
    }

    pub fn release(&self) -> Option<&str> {
        self.annotation(RELEASE)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.0["metadata"]["annotations"][key].as_str()
    }
}

/// What does not fit is judged anew after a restart, with all the rest counting against it.
fn encode(holds: &Holds) -> String {
    let released = holds.released.iter().take(MOST_MARKS.saturating_sub(holds.held.len())).copied().collect();
    let mut wire = Wire { latest: holds.latest, held: BTreeMap::new(), released };
    for (mark, hold) in holds.held.iter().take(MOST_MARKS) {
        wire.held.entry(*hold).or_default().push(*mark);
    }
    serde_json::to_string(&wire).unwrap_or_default()
}

fn decode(text: &str) -> Result<Holds> {
    let Wire { latest, held, released } =
        serde_json::from_str(text).with_context(|| format!("the annotation {STATE} is damaged: remove it"))?;
    let held = held.into_iter().flat_map(|(hold, marks)| marks.into_iter().map(move |mark| (mark, hold)));
    Ok(Holds { latest, held: held.collect(), released })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_read_back_and_fit_an_annotation() {
        let holds = |count: u32| Holds {
            latest: 3,
            held: (0..count).map(|number| (Mark::of(&number.to_string()), 1 + number % 3)).collect(),
            released: [Mark::of("released")].into(),
        };
        assert_eq!(decode(&encode(&holds(10_000))).unwrap(), holds(10_000));
        assert!(encode(&holds(30_000)).len() < 200 * 1024);
        assert!(decode(r#"{"held":{"1":["xyz"]}}"#).is_err());
    }
}
