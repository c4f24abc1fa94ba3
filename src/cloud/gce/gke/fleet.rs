//! What GKE's labels say of the Nodes taken together.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use crate::cloud::node::{Node, Nodes};

/// The secondary range that a node pool's pods are in, and the subnetwork which has that range.
pub const POD_RANGE: &str = "cloud.google.com/gke-np-default-pod-range";
pub const POD_SUBNET: &str = "cloud.google.com/gke-np-default-subnet";

/// Keeps a wave of new Nodes from costing one look at the whole fleet each.
const PAUSE: Duration = Duration::from_millis(200);

pub fn label<'a>(node: &'a Node, key: &str) -> Option<&'a str> {
    node.labels.get(key).filter(|value| !value.is_empty())
}

pub fn label_values(nodes: &[Arc<Node>], key: &str) -> BTreeSet<String> {
    let values: BTreeSet<_> = nodes.iter().filter_map(|node| label(node, key)).collect();
    values.into_iter().map(String::from).collect()
}

/// Calls `wake` once the Nodes are listed, and whenever their summary changes.
pub async fn follow<Summary: PartialEq>(
    nodes: &Nodes,
    summarize: impl Fn(&[Arc<Node>]) -> Summary,
    wake: impl Fn(),
) -> Infallible {
    let (changes, mut last) = (nodes.changes(), None);
    loop {
        let summary = Some(summarize(&nodes.snapshot().await));
        if summary != last {
            last = summary;
            wake();
        }
        tokio::time::sleep(PAUSE).await;
        changes.take().await;
    }
}
