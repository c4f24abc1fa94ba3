//! The labels and taints that Kubernetes and its autoscaler define for Nodes.

/// Each label's beta name and its stable one.
pub const ZONE: [&str; 2] = ["failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"];
pub const REGION: [&str; 2] = ["failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"];
pub const TYPE: [&str; 2] = ["beta.kubernetes.io/instance-type", "node.kubernetes.io/instance-type"];

pub const NO_BACKEND: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub const SCALED_DOWN: &str = "ToBeDeletedByClusterAutoscaler";
