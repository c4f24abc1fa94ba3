//! The controllers for GKE's own kinds. GKE installs their CRDs, and each controller waits until its are served.

mod fleet;
mod meters;
pub mod multi_network;
mod objects;
pub mod param_set;
pub mod tenant;
pub mod topology;
mod write;

pub use self::objects::{Catalog, NETWORKS, SETS};
