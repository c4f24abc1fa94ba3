//! Nodes and their instances: `sync` initialises and refreshes them, and `lifecycle` deletes those that are left over.

mod absences;
mod attachments;
mod edit;
pub mod keys;
pub mod lifecycle;
mod object;
mod roll;
pub mod sync;

use std::sync::Arc;

use anyhow::Result;

pub use self::{
    absences::Absences,
    attachments::Attachments,
    edit::{Edit, Network},
    object::{Address, NODES, Node, UNINITIALIZED},
    roll::{Roll, traces},
};
use crate::plan::Mode;

pub type Nodes = Arc<super::Feed<Node>>;

pub trait Instances {
    type Instance;

    /// Other Nodes are never looked up, written or deleted.
    fn manages(&self, node: &Node) -> bool;

    /// One answer for each Node, in their order. `None` gets the Node deleted, so it must be the cloud's definite
    /// word that there is no such instance: an error, a partial listing or an unreadable provider ID is not.
    async fn look_up(&self, nodes: &[Arc<Node>]) -> Vec<Result<Option<Self::Instance>>>;

    /// What the Node should say. An error leaves it untouched, taint and all.
    fn profile(&self, node: &Node, instance: &Self::Instance) -> Result<Profile>;

    /// Labels that follow from the Node alone, and are kept up to date without a look at the cloud.
    fn derived_labels(&self, _node: &Node) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// Readies the instances of new Nodes, with one outcome for each. A Node keeps its taint until this succeeds.
    async fn prepare(&self, instances: &[&Self::Instance], _mode: Mode) -> Vec<Result<()>> {
        instances.iter().map(|_| Ok(())).collect()
    }

    /// Whether the Node is unwell enough to be deleted if its instance is gone.
    fn may_be_gone(&self, node: &Node) -> bool;
}

#[derive(Debug, Default, PartialEq)]
pub struct Profile {
    /// Set only on a Node that has none.
    pub provider_id: Option<String>,
    pub labels: Vec<(&'static str, String)>,
    /// The whole list. Empty leaves the Node's own.
    pub addresses: Vec<Address>,
    /// Set while the Node is initialised, unless its network is already available.
    pub network: Option<Network>,
}
