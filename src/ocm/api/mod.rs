//! Open Cluster Management's resources. Doc comments here become the descriptions in our CRDs.

pub mod cluster;
pub mod klusterlet;
pub mod work;

use serde_json::Value;

pub fn definitions() -> Vec<Value> {
    cluster::definitions().into_iter().chain(work::definitions()).chain([klusterlet::definition()]).collect()
}
