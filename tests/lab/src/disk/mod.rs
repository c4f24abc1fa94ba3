//! The lab of `deckhand disk-config`.
//!
//! The API server, the scheduler and the controllers for volumes, Jobs and garbage are real. Stand-ins play the
//! kubelets and a CSI driver. A [`Cluster`] holds all these, an [`Installation`] is the program under test, and a
//! [`Tenant`] is a user with a namespace and a class.

mod cluster;
mod csi;
mod installation;
mod kubelet;
mod tenant;
mod tunnel;

pub use cluster::{Cluster, HOME};
pub use csi::{DRIVER, bytes};
pub use installation::{Installation, Rights};
pub use kubelet::Health;
pub use tenant::{Tenant, claims_of, request_of};
