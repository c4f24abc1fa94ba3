//! A claim that carries a DiskConfig's label.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1::PersistentVolumeClaim, jiff::Timestamp};
use serde::Deserialize;
use serde_json::Value;

use super::{Raw, RawCondition, holds};
use crate::{
    disk_config::names,
    runtime::{client::Resource, quantity::Quantity},
};

pub const CLAIMS: Resource = Resource::of::<PersistentVolumeClaim>();

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(from = "Raw<Spec, Status>")]
pub struct Claim {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub version: String,
    pub generation: Option<i64>,
    pub config: String,
    /// `None` for a first claim.
    pub place: Option<Place>,
    pub has_finalizer: bool,
    pub is_deleting: bool,
    pub phase: String,
    pub request: Quantity,
    pub capacity: Option<Quantity>,
    /// The driver says that it is at work on the volume, or has given up.
    pub is_changing: bool,
    pub scaled_at: Option<Timestamp>,
    /// When its status last changed, which is no earlier than the end of its last resize.
    pub status_written: Option<Timestamp>,
}

/// Where an extra claim belongs.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub parent: String,
    /// `None` if the label is missing or is no number.
    pub index: Option<u32>,
    /// `None` if Discoblocks added the disk, and so mounted it without kubelet.
    pub mount_point: Option<String>,
}

impl Claim {
    pub fn is_extra_of(&self, first: &str) -> bool {
        self.place.as_ref().is_some_and(|place| place.parent == first)
    }

    pub fn index(&self) -> Result<u32, String> {
        let Some(place) = &self.place else { return Ok(0) };
        place.index.ok_or_else(|| format!("the label {} of claim {} must be a number", names::INDEX_LABEL, self.name))
    }

    pub fn is_bound(&self) -> bool {
        self.phase == "Bound"
    }

    /// Whether the volume has all that was asked for.
    pub fn is_settled(&self) -> bool {
        self.is_bound() && !self.is_changing && self.capacity.is_some_and(|capacity| capacity >= self.request)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    resources: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: Storage,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Storage {
    storage: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    capacity: Storage,
    conditions: Vec<RawCondition>,
    allocated_resource_statuses: BTreeMap<String, String>,
}

impl From<Raw<Spec, Status>> for Claim {
    fn from(Raw { mut metadata, spec, status }: Raw<Spec, Status>) -> Self {
        let config = metadata.labels.remove(names::CONFIG_LABEL).unwrap_or_default();
        let place = metadata.labels.remove(names::PARENT_LABEL).map(|parent| Place {
            parent,
            index: metadata.labels.get(names::INDEX_LABEL).and_then(|index| index.parse().ok()),
            mount_point: metadata.annotations.remove(names::MOUNT_POINT),
        });
        let is_changing = ["Resizing", "FileSystemResizePending"].iter().any(|kind| holds(&status.conditions, kind))
            || status.allocated_resource_statuses.contains_key("storage");
        Self {
            has_finalizer: metadata.finalizers.contains(&names::claim_finalizer(&config)),
            scaled_at: metadata.annotations.get(names::SCALED_AT).and_then(|time| time.parse().ok()),
            status_written: metadata.status_written(),
            is_deleting: metadata.deletion_timestamp.is_some(),
            namespace: metadata.namespace,
            name: metadata.name,
            uid: metadata.uid,
            version: metadata.resource_version,
            generation: metadata.generation,
            config,
            place,
            phase: status.phase,
            request: Quantity::from_json(&spec.resources.requests.storage).unwrap_or_default(),
            capacity: Quantity::from_json(&status.capacity.storage),
            is_changing,
        }
    }
}
