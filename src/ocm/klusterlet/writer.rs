//! Brings one object at a time to what is wanted, and backs off from another writer that keeps undoing it.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context as _, Result};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    RESYNC,
    live::Cluster,
    object::{Id, Wanted},
    plan::{self, LastWrite},
};
use crate::{
    ocm::update::pace::{FIGHT, pause_after},
    runtime::digest::fingerprint,
};

#[derive(Default)]
pub struct Writer {
    /// A hosted Klusterlet may use one name on both clusters, so the key also says whether it is our own.
    written: HashMap<(bool, Id), Written>,
    shortest_hold: Option<Duration>,
    /// An object whose repair is held back for long enough to matter.
    neglected: Option<Id>,
}

struct Written {
    manifest: u64,
    last: LastWrite,
    uid: String,
    version: String,
    at: Instant,
    /// How often in a row this same manifest had to be written again.
    repairs: usize,
}

pub enum Outcome {
    InPlace(Value),
    Written {
        object: Value,
        created: bool,
        repairs: usize,
    },
    /// A repair is due, but not yet.
    Held,
}

impl Writer {
    /// `generation` is what the Klusterlet's status remembers of a Deployment.
    pub async fn write(
        &mut self,
        cluster: &Cluster<'_>,
        wanted: &Wanted,
        live: Option<Value>,
        generation: Option<i64>,
    ) -> Result<Outcome> {
        let key = (cluster.is_own(), wanted.id.clone());
        let before = self.written.get(&key);
        let last = match (before, &live) {
            // Someone has put another in its place, whose generations count from one again.
            (Some(written), Some(live)) if live["metadata"]["uid"] != written.uid => LastWrite::default(),
            (Some(written), _) => written.last,
            (None, _) => LastWrite { generation, spec: None },
        };
        let change = plan::change(wanted, live.as_ref(), last).with_context(|| wanted.id.to_string())?;
        let Some(change) = change else { return Ok(live.map_or(Outcome::Held, Outcome::InPlace)) };

        let manifest = fingerprint(&wanted.manifest);
        let undone = before.filter(|written| written.manifest == manifest && written.at.elapsed() < 2 * RESYNC);
        let repairs = undone.map_or(0, |written| written.repairs + 1);
        if let Some(left) = undone.and_then(|written| pause_after(written.repairs).checked_sub(written.at.elapsed())) {
            self.shortest_hold = Some(self.shortest_hold.map_or(left, |shortest| shortest.min(left)));
            if repairs > FIGHT {
                self.neglected = Some(wanted.id.clone());
            }
            return Ok(Outcome::Held);
        }

        let object = cluster.carry_out(&wanted.id, &change, live.as_ref()).await?;
        let spec = Some(fingerprint(&wanted.manifest["spec"]));
        let last = LastWrite { generation: object["metadata"]["generation"].as_i64(), spec };
        let [uid, version] =
            ["uid", "resourceVersion"].map(|field| object["metadata"][field].as_str().unwrap_or_default().into());
        self.written.insert(key, Written { manifest, last, uid, version, at: Instant::now(), repairs });
        Ok(Outcome::Written { object, created: live.is_none(), repairs })
    }

    /// Whether we wrote this very version of an object on our own cluster, since the last resync.
    pub fn has_just_written(&self, id: &Id, version: &str) -> bool {
        let written = self.written.get(&(true, id.clone()));
        written.is_some_and(|written| written.version == version && written.at.elapsed() < RESYNC)
    }

    /// For an object that we delete ourselves: wanting it again is no repair.
    pub fn forget(&mut self, cluster: &Cluster<'_>, id: &Id) {
        self.written.remove(&(cluster.is_own(), id.clone()));
    }

    pub fn neglected(&self) -> Option<&Id> {
        self.neglected.as_ref()
    }

    /// Ends a pass, and says when the first of the repairs that it held back falls due.
    pub fn take_holds(&mut self) -> Option<Duration> {
        self.neglected = None;
        self.shortest_hold.take()
    }
}
