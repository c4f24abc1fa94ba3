//! What deckhand knows about CSI drivers.

use std::collections::BTreeSet;

pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

#[derive(Debug, PartialEq)]
pub struct Driver {
    pub needs_immediate_binding: bool,
    /// A disk can be attached only in the zone where it was made.
    pub is_zonal: bool,
    pub node_plugin: Option<NodePlugin>,
}

/// The pods that show that a node runs the driver.
#[derive(Debug, PartialEq)]
pub struct NodePlugin {
    pub namespace: &'static str,
    pub labels: &'static [(&'static str, &'static str)],
}

const EBS: Driver = Driver {
    needs_immediate_binding: false,
    is_zonal: true,
    node_plugin: Some(NodePlugin { namespace: "kube-system", labels: &[("app", "ebs-csi-node")] }),
};
const STORAGE_OS: Driver = Driver {
    needs_immediate_binding: true,
    is_zonal: false,
    node_plugin: Some(NodePlugin {
        namespace: "storageos",
        labels: &[("app", "storageos"), ("app.kubernetes.io/component", "csi")],
    }),
};
const ANY_OTHER: Driver = Driver { needs_immediate_binding: false, is_zonal: false, node_plugin: None };

impl Driver {
    pub fn of(provisioner: &str) -> &'static Self {
        match provisioner {
            "ebs.csi.aws.com" => &EBS,
            "csi.storageos.com" => &STORAGE_OS,
            _ => &ANY_OTHER,
        }
    }
}

/// The provisioners in `SUPPORTED_CSI_DRIVERS`.
pub struct Supported(BTreeSet<String>);

impl Supported {
    pub fn parse(list: &str) -> Self {
        let names = list.split(',').map(|name| name.split_whitespace().collect::<String>());
        Self(names.filter(|name| !name.is_empty()).collect())
    }

    pub fn lists(&self, provisioner: &str) -> bool {
        self.0.contains(provisioner)
    }

    /// As in Discoblocks, a built-in driver goes on serving existing DiskConfigs after it has left the list.
    pub fn driver(&self, provisioner: &str) -> Option<&'static Driver> {
        Some(Driver::of(provisioner)).filter(|driver| **driver != ANY_OTHER || self.lists(provisioner))
    }
}
