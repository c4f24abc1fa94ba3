//! A simulator of Alibaba Cloud's ECS, VPC, SLB, NLB, EFLO and metadata service, and the fixture that runs a cloud
//! controller manager against it.
//!
//! ```no_run
//! use lab::alibaba::{Alibaba, Annotated};
//! use lab::cloud::Service;
//!
//! let mut lab = Alibaba::new("target/debug/deckhand");
//! lab.add_nodes(2);
//! lab.start();
//! lab.add_balancer(&Service::new("web").set("scheduler", "rr"));
//! assert_eq!(lab.balancer("web")["listeners"]["tcp:80"]["Scheduler"], "rr");
//!
//! lab.cloud.calls.on("slb:DeleteLoadBalancer").fail(400, "Throttling.User");
//! lab.cluster.remove_service("web");
//! assert_eq!(lab.cloud.state(), serde_json::json!({}));
//! ```

mod account;
mod fixture;
mod keys;
mod metadata;
mod params;
mod pods;
mod signature;
mod simulator;

pub use account::{Account, Instance, Interface, Quotas, REGION, Timing, VPC, VSwitch};
pub use fixture::{Alibaba, Annotated, CLUSTER_CIDR, CLUSTER_ID, HASH_LABEL, ID_LABEL, NLB_CLASS, PREFIX, nlb_service};
pub use keys::Key;
pub use pods::Pod;
pub use signature::is_signed_with;
pub use simulator::Cloud;
