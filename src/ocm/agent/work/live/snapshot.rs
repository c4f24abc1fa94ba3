//! A live object as it is stored, and as a pass sees it.

use serde_json::Value;

use crate::runtime::client::Error;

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

/// What is worth keeping of `managedFields`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Writers {
    /// The last manager other than the agent to write anything but status.
    pub latest_other: Option<Box<str>>,
    /// The replica count was last set through the scale subresource, or by something named as an autoscaler.
    pub is_scaled: bool,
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
        Ok(Self { writers: Writers::of(fields.as_ref().and_then(Value::as_array).map_or(&[], Vec::as_slice)), object })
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

impl Writers {
    fn of(entries: &[Value]) -> Self {
        fn manager(entry: &Value) -> &str {
            entry["manager"].as_str().unwrap_or_default()
        }
        let others = entries.iter().filter(|e| !manager(e).starts_with("work-agent") && e["subresource"] != "status");
        let scales = |entry: &Value| {
            let name = manager(entry).to_ascii_lowercase();
            !entry["fieldsV1"]["f:spec"]["f:replicas"].is_null()
                && (entry["subresource"] == "scale"
                    || ["autoscal", "keda", "kube-controller-manager"].iter().any(|n| name.contains(n)))
        };
        // A write through the scale subresource has no time, and if it is still there it is recent enough.
        let latest = others.clone().max_by_key(|entry| entry["time"].as_str().unwrap_or("~"));
        Self { latest_other: latest.map(|entry| manager(entry).into()), is_scaled: others.into_iter().any(scales) }
    }
}
