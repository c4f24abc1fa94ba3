//! Open Cluster Management's resources. Doc comments here become the descriptions in our CRDs.

pub mod cluster;
pub mod klusterlet;
pub mod work;

use serde_json::Value;

pub fn definitions() -> Vec<Value> {
    vec![
        cluster::cluster_definition(),
        cluster::claim_definition(),
        cluster::property_definition(),
        work::work_definition(),
        work::applied_work_definition(),
        klusterlet::definition(),
    ]
}
