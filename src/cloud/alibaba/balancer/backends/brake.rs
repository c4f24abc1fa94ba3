//! Keeps the backends of absent Nodes out of a [`Diff`] while the deletion brake holds them.

use std::collections::BTreeSet;

use super::{Backend, Diff, Server};
use crate::cloud::alibaba::balancer::Job;

/// Decides on all of `diffs` at once. `size` is the number of backends that the largest of their groups has.
pub fn spare_held(job: &Job<'_>, mut diffs: Vec<&mut Diff>, size: usize) {
    let removed = diffs.iter().flat_map(|diff| &diff.remove);
    let nodes: BTreeSet<_> = removed.filter_map(|backend| node_behind(job, backend)).collect();
    let staying = (!job.service.is_local()).then(|| size.saturating_sub(nodes.len()));
    let held = job.held_backends(&nodes.iter().map(String::as_str).collect::<Vec<_>>(), staying);
    if !held.is_empty() {
        for diff in &mut diffs {
            diff.remove.retain(|backend| node_behind(job, backend).is_none_or(|node| !held.contains(&node)));
        }
    }
}

/// The id or address of a backend that is a Node. Pods come and go as their Service's endpoints say.
fn node_behind(job: &Job<'_>, Backend { server, port, .. }: &Backend) -> Option<String> {
    let is_node = match server {
        Server::Instance(_) => true,
        Server::Address(_) => job.service.spec.ports.iter().any(|served| served.node_port == *port),
        Server::Interface(..) => false,
    };
    (is_node && !job.is_eni()).then(|| server.id())
}
