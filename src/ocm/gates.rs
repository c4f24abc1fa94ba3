//! The agent's feature gates.

use crate::runtime::feature_gates::{Gate, Stage};

const fn alpha(name: &'static str) -> Gate {
    Gate { name, stage: Stage::Alpha, default: false }
}

const fn beta(name: &'static str) -> Gate {
    Gate { name, stage: Stage::Beta, default: true }
}

pub const ADDON_MANAGEMENT: Gate = beta("AddonManagement");
pub const CLUSTER_CLAIM: Gate = beta("ClusterClaim");
pub const CLUSTER_PROPERTY: Gate = alpha("ClusterProperty");
pub const MULTIPLE_HUBS: Gate = alpha("MultipleHubs");
pub const V1BETA1_CSR: Gate = alpha("V1beta1CSRAPICompatibility");
pub const EXECUTOR_CACHES: Gate = alpha("ExecutorValidatingCaches");
pub const RAW_FEEDBACK: Gate = alpha("RawFeedbackJsonString");

pub const REGISTRATION: [Gate; 5] = [ADDON_MANAGEMENT, CLUSTER_CLAIM, CLUSTER_PROPERTY, MULTIPLE_HUBS, V1BETA1_CSR];
pub const WORK: [Gate; 2] = [EXECUTOR_CACHES, RAW_FEEDBACK];

pub fn help() -> String {
    let list =
        |gates: &[Gate]| gates.iter().map(|g| format!("{}={}", g.name, g.default)).collect::<Vec<_>>().join(", ");
    format!(
        "Name=true or Name=false, joined by commas; may be repeated\n\nRegistration: {}\n\nWork: {}",
        list(&REGISTRATION),
        list(&WORK)
    )
}
