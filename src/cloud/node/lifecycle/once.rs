//! One look at the Nodes that are unwell, for a plan. It lists each delete, whether or not the brake would hold it.

use super::Lifecycle;
use crate::{
    cloud::{cause, node::Instances},
    plan::{Change, Report},
};

impl<I: Instances> Lifecycle<'_, I> {
    pub(super) async fn once(&self, report: &Report) {
        let suspects = self.suspects().await;
        if suspects.is_empty() {
            return;
        }
        let answers = report.wait_for("instances", self.instances.look_up(&suspects)).await;
        for (node, answer) in suspects.iter().zip(answers) {
            match answer {
                Ok(Some(_)) => {}
                Ok(None) => {
                    let cause = cause(&node.reference());
                    report.change(&cause, Change::delete("Node", &*node.name));
                    report.note(&cause, "The Node's instance no longer exists");
                    self.nodes.suppose(&node.name, |_| None);
                }
                Err(error) => report.unread(format_args!("Node {}", node.name), error),
            }
        }
    }
}
