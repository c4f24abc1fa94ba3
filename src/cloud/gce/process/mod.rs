//! What Kubernetes' cloud-provider library gives a Go program: accounts, leases and the secure port.

mod accounts;
mod leadership;
mod port;

pub use self::{
    accounts::{Accounts, Flags as ClusterFlags, NAMESPACE},
    leadership::{Flags as ElectionFlags, Leadership},
    port::Flags as PortFlags,
};
