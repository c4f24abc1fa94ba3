//! Slim views of the objects that this role reads. Caches hold these, and planners take them.

mod claim;
mod class;
mod config;
mod job;
mod pod;
#[cfg(test)]
pub mod samples;

use std::time::Duration;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::Deserialize;

#[cfg(test)]
pub use self::claim::Place;
pub use self::{
    claim::{CLAIMS, Claim},
    class::{CLASSES, Class},
    config::{Config, Settings},
    job::{JOBS, Job, Outcome},
    pod::{Affinity, Holder, PODS, Phase, Pod, Watched},
};
use super::api::Labels;
use crate::runtime::object::Object;

/// An object as it arrives, on its way to one of the views.
pub type Raw<Spec, Status> = Object<Spec, Status, Metadata>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: Option<i64>,
    pub labels: Labels,
    pub annotations: Labels,
    pub finalizers: Vec<String>,
    pub creation_timestamp: Option<Time>,
    pub deletion_timestamp: Option<Time>,
    managed_fields: Vec<Writer>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Writer {
    subresource: String,
    time: Option<Time>,
}

impl Metadata {
    fn created(&self) -> Timestamp {
        self.creation_timestamp.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0)
    }

    fn status_written(&self) -> Option<Timestamp> {
        let writers = self.managed_fields.iter().filter(|writer| writer.subresource == "status");
        writers.filter_map(|writer| Some(writer.time.as_ref()?.0)).max()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawCondition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
}

fn holds(conditions: &[RawCondition], kind: &str) -> bool {
    conditions.iter().any(|condition| condition.kind == kind && condition.status == "True")
}

/// Zero for a moment that lies ahead.
pub fn age(moment: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(moment).try_into().unwrap_or_default()
}
