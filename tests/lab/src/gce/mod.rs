//! A simulator of Google's Compute API and metadata server, and the fixture that runs `deckhand gce` on it.
//!
//! ```no_run
//! use lab::cloud::Service;
//! use lab::eventually;
//! use lab::gce::Gce;
//!
//! let mut gce = Gce::new("target/debug/deckhand");
//! gce.add_nodes(3);
//! gce.start();
//! let shop = gce.add_balancer(&Service::new("shop"));
//! assert_eq!(gce.cloud.find("forwardingRules", &shop.name)["IPAddress"], shop.ip);
//!
//! gce.cloud.calls.on("targetPools.delete").fail(503, "backendError");
//! gce.cluster.remove_service("shop");
//! eventually("nothing is left", || gce.cloud.inventory().is_empty());
//! ```

mod cloud;
mod compute;
mod errors;
mod fields;
mod filter;
mod fixture;
mod front;
pub mod gke;
mod gkeauth;
mod instance;
mod link;
mod listing;
mod metadata;
mod operations;
mod rules;
pub mod schema;
mod store;
pub mod tenants;
#[cfg(test)]
mod tests;
mod tokens;
mod writes;

pub use cloud::Cloud;
pub use fixture::{Balancer, Gce};
pub use instance::Instance;
pub use link::{last_part, link};
pub use tokens::TokenSource;

pub const PROJECT: &str = "demo-project";
pub const PROJECT_NUMBER: &str = "123456789012";
/// Holds the network after [`Gce::shared_vpc`].
pub const HOST_PROJECT: &str = "host-project";
pub const REGION: &str = "us-central1";
/// The first is the one that the metadata server names.
pub const ZONES: [&str; 3] = ["us-central1-a", "us-central1-b", "us-central1-c"];
/// A zone of another region.
pub const FAR_ZONE: &str = "europe-west1-b";
pub const NETWORK: &str = "demo-net";
/// It has 10.0.0.0/20, and 10.128.0.0/14 as the secondary range `pods`.
pub const SUBNETWORK: &str = "demo-subnet";
/// The network tag of instances, and the start of their names.
pub const NODE_TAG: &str = "demo-node";
pub const CLUSTER_ID: &str = "0123456789abcdef";
