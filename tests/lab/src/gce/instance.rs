//! A builder for instances.

use serde_json::{Value, json};

use super::{NODE_TAG, PROJECT};
use crate::cloud::merge;

/// Running, tagged [`NODE_TAG`], and with one interface. The cloud fills in its network and both its addresses.
#[derive(Clone, Debug)]
#[must_use]
pub struct Instance {
    pub(super) project: String,
    pub(super) zone: String,
    pub(super) body: Value,
}

impl Instance {
    pub fn new(name: &str, zone: &str) -> Self {
        let body = json!({
            "name": name,
            "status": "RUNNING",
            "canIpForward": true,
            "machineType": format!("zones/{zone}/machineTypes/e2-standard-4"),
            "tags": {"items": [NODE_TAG]},
            "networkInterfaces": [{"name": "nic0", "accessConfigs": [{"name": "external-nat", "type": "ONE_TO_ONE_NAT"}]}],
        });
        Self { project: PROJECT.to_owned(), zone: zone.to_owned(), body }
    }

    /// The project is created if need be.
    pub fn project(self, project: &str) -> Self {
        Self { project: project.to_owned(), ..self }
    }

    /// Applies a JSON merge patch.
    pub fn with(mut self, changes: &Value) -> Self {
        merge(&mut self.body, changes);
        self
    }

    /// Applies a JSON merge patch to the first interface.
    pub fn interface(mut self, changes: &Value) -> Self {
        merge(&mut self.body["networkInterfaces"][0], changes);
        self
    }

    pub fn tags(self, tags: &[&str]) -> Self {
        self.with(&json!({"tags": {"items": tags}}))
    }

    /// An alias range out of the subnetwork's secondary range `pods`.
    pub fn alias(self, range: &str) -> Self {
        self.interface(&json!({"aliasIpRanges": [{"ipCidrRange": range, "subnetworkRangeName": "pods"}]}))
    }

    /// An internal IPv6 address.
    pub fn ipv6(self, address: &str) -> Self {
        self.interface(&json!({"stackType": "IPV4_IPV6", "ipv6AccessType": "INTERNAL", "ipv6Address": address}))
    }

    /// A stopped instance has no external address.
    pub fn stopped(self) -> Self {
        self.with(&json!({"status": "TERMINATED"}))
    }
}
