//! A live object as it is stored, and as a pass sees it.

use serde_json::Value;

use super::writers::Writers;
use crate::runtime::{client::Error, digest::fingerprint};

pub enum Sight {
    /// `was_finished`: it was a Job or Pod that had run to its end before anyone deleted it.
    Absent {
        was_finished: bool,
    },
    Present(Live),
}

pub struct Live {
    /// Without `managedFields`. An object that came in a listing also lacks `apiVersion` and `kind`.
    pub object: Value,
    pub writers: Writers,
}

impl Sight {
    pub fn live(&self) -> Option<&Live> {
        match self {
            Self::Absent { .. } => None,
            Self::Present(live) => Some(live),
        }
    }

    pub fn object(&self) -> Option<&Value> {
        self.live().map(|live| &live.object)
    }

    pub fn uid(&self) -> Option<&str> {
        self.object()?["metadata"]["uid"].as_str()
    }

    pub fn typed(mut self, api_version: &str, kind: &str) -> Self {
        if let Self::Present(Live { object, .. }) = &mut self {
            (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
        }
        self
    }
}

pub struct Snapshot {
    json: Box<[u8]>,
    writers: Writers,
}

impl Snapshot {
    pub fn of(live: &Live) -> Self {
        Self {
            json: serde_json::to_vec(&live.object).unwrap_or_default().as_slice().into(),
            writers: live.writers.clone(),
        }
    }

    pub fn open(&self) -> Option<Live> {
        Some(Live { object: serde_json::from_slice(&self.json).ok()?, writers: self.writers.clone() })
    }
}

impl Live {
    pub fn parse(json: &[u8]) -> Result<Self, Error> {
        let mut object: Value = serde_json::from_slice(json).map_err(|error| Error::unreadable::<Self>(&error))?;
        let fields = object.get_mut("metadata").and_then(Value::as_object_mut).and_then(|m| m.remove("managedFields"));
        let entries = fields.as_ref().and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        Ok(Self { writers: Writers::of(entries, &object), object })
    }

    /// A fingerprint of all but its metadata and status.
    pub fn content(&self) -> u64 {
        let fields = self.object.as_object().into_iter().flatten();
        let is_content = |key: &str| !matches!(key, "apiVersion" | "kind" | "metadata" | "status");
        fingerprint(fields.filter(|(key, _)| is_content(key)).collect::<Vec<_>>())
    }

    pub fn is_terminating(&self) -> bool {
        !self.object["metadata"]["deletionTimestamp"].is_null()
    }

    /// For a Job or a Pod.
    pub fn has_finished(&self) -> bool {
        let status = &self.object["status"];
        let is_end = |c: &Value| (c["type"] == "Complete" || c["type"] == "Failed") && c["status"] == "True";
        matches!(status["phase"].as_str(), Some("Succeeded" | "Failed"))
            || status["conditions"].as_array().is_some_and(|conditions| conditions.iter().any(is_end))
    }
}
