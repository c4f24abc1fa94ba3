//! What flags, the cloud config, the environment and the metadata service come to.

use super::api::Api;

pub struct Account {
    /// Has room for one call at a time. Each controller takes a handle of its own with [`Api::limited`].
    pub api: Api,
    pub cluster_id: String,
    pub vpc: String,
    /// Where an intranet CLB may go.
    pub vswitches: Vec<String>,
    pub resource_group: Option<String>,
    /// Whether a Service that names no backend type gets pods' interfaces as its backends.
    pub defaults_to_eni: bool,
    pub forbids_public_clb: bool,
    pub gates: Gates,
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "each is a feature gate")]
pub struct Gates {
    pub endpoint_slices: bool,
    pub dual_stack: bool,
    pub filters_node_changes: bool,
    pub type_annotation: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// Backends in one call.
    pub clb_backends: usize,
    pub nlb_backends: usize,
    /// Calls under way for one Service.
    pub actions: usize,
    /// Services of one kind that may have that many calls under way.
    pub services: usize,
}

impl Limits {
    /// Calls under way for all Services of one kind.
    pub fn calls(self) -> usize {
        self.actions.saturating_mul(self.services)
    }
}
