//! What the labs of the cloud controller managers share.
//!
//! A simulator is a [`Server`] whose handler passes each request through [`Calls`], which keeps the journal and injects
//! faults. A fixture puts that beside a leased [`Cluster`] and a [`Manager`], the program under test.

mod calls;
mod cluster;
mod faults;
mod manager;
mod objects;
mod plan;
mod server;
mod waiters;

pub use calls::{Call, Calls, Order, Refusal};
pub use cluster::Cluster;
pub use faults::{Fault, Trigger};
pub use manager::Manager;
pub use objects::{Node, Service, UNINITIALIZED, balancer_name, has_taint, ingress_ip, merge};
pub use plan::Plan;
pub use server::{Request, Server, json_reply, text_reply};
