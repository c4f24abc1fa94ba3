//! Every Node's passes, for a plan.

use super::{BATCHES, Ipam};
use crate::{plan::Report, runtime::queue::Key};

impl Ipam<'_> {
    pub(super) async fn once(&self, report: &Report) {
        if let Some(networks) = &self.networks {
            networks.start().await;
        }
        let nodes = self.nodes.snapshot().await;
        let all: Vec<_> = nodes.iter().map(|node| Key::from(&*node.name)).collect();
        // A Node that gets its range may need an alias next.
        let bare = nodes.iter().filter(|node| node.pod_ranges.is_empty()).map(|node| Key::from(&*node.name));
        let bare: Vec<_> = bare.collect();
        for names in all.chunks(BATCHES.size).chain(bare.chunks(BATCHES.size)) {
            for (name, outcome) in names.iter().zip(report.wait_for("pod ranges", self.batch(names.to_vec())).await) {
                if let Err(error) = outcome {
                    report.unread(format_args!("Node {name}"), error);
                }
            }
        }
    }
}
