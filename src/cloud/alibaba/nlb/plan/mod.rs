//! From what is wanted and what is there to calls. Nothing here touches the network.

mod attributes;
pub mod balancer;
pub mod firewall;
pub mod groups;
pub mod listeners;

use crate::{cloud::alibaba::api::Call, plan::Change};

#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub call: Call,
    pub change: Change,
}

impl Write {
    /// Nothing, if `change` names no field that differs.
    fn if_changed(call: Call, change: Change) -> Option<Self> {
        (!change.fields.is_empty()).then_some(Self { call, change })
    }
}

/// A set that changes. The new members go in first, unless there is no room for them.
#[derive(Debug, Default, PartialEq)]
pub struct Swap {
    pub add: Vec<Write>,
    pub remove: Vec<Write>,
}

fn listed<'a>(items: impl IntoIterator<Item = &'a &'a String>) -> String {
    items.into_iter().map(|item| item.as_str()).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests;
