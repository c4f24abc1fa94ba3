//! Open Cluster Management: a hub, a managed cluster, and the agent between them.

mod addons;
mod admission;
mod agent;
mod hub;
mod operator;
mod pair;
mod works;

pub use admission::Admission;
pub use agent::{Agent, Replica};
pub use operator::{OPERATOR_NAMESPACE, Operator};
pub use pair::Lab;

/// Where an agent that is not in a pod keeps its secrets.
pub const AGENT_NAMESPACE: &str = "open-cluster-management-agent";

const BOOTSTRAP_NAMESPACE: &str = "bootstrap";
const CLUSTERS: &str = "/apis/cluster.open-cluster-management.io/v1/managedclusters";
const CSRS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const CLUSTER_LABEL: &str = "open-cluster-management.io/cluster-name";
const ADDON_LABEL: &str = "open-cluster-management.io/addon-name";
const ALL_CLUSTERS_GROUP: &str = "system:open-cluster-management:managed-clusters";

/// The group of a cluster's agents. Their user names extend it by `:AGENT_ID`.
fn cluster_group(cluster: &str) -> String {
    format!("system:open-cluster-management:{cluster}")
}
