//! What a Node says of the networks that it is in besides the cluster's own. Only GKE's multi-networking sets any of it.

use std::collections::BTreeMap;

const RESOURCE: (&str, &str) = ("networking.gke.io.networks/", ".IP");

#[derive(Clone, Debug, Default, Hash, PartialEq)]
pub struct Attachments {
    /// The annotations, as they stand.
    pub reported: Option<Box<str>>,
    pub interfaces: Option<Box<str>>,
    pub networks: Option<Box<str>>,
    /// The networks' part of `status.capacity`, in the order of the resources' names.
    pub capacity: Vec<(Box<str>, Box<str>)>,
}

impl Attachments {
    pub const REPORTED: &str = "networking.gke.io/network-status";
    pub const INTERFACES: &str = "networking.gke.io/north-interfaces";
    pub const NETWORKS: &str = "networking.gke.io/networks";

    /// The extended resource that counts a network's addresses.
    pub fn resource(network: &str) -> String {
        format!("{}{network}{}", RESOURCE.0, RESOURCE.1)
    }

    pub fn capacity_of(&self, resource: &str) -> Option<&str> {
        self.capacity.iter().find(|(name, _)| **name == *resource).map(|(_, count)| &**count)
    }

    pub(super) fn own_capacity(all: BTreeMap<Box<str>, Box<str>>) -> Vec<(Box<str>, Box<str>)> {
        let mut own: Vec<_> =
            all.into_iter().filter(|(name, _)| name.starts_with(RESOURCE.0) && name.ends_with(RESOURCE.1)).collect();
        own.shrink_to_fit();
        own
    }
}
