//! Every Node's first pass, for a plan.

use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::{Answer, Sync};
use crate::{
    cloud::{
        cause,
        node::{Instances, Node},
    },
    plan::Report,
};

impl<I: Instances> Sync<'_, I> {
    pub(super) async fn once(&self, report: &Report) {
        let mut nodes = self.nodes.snapshot().await;
        nodes.retain(|node| self.instances.manages(node));
        let (mut some_are_missing, mut all_are_missing) = (false, true);
        for batch in nodes.chunks(self.settings.batching.size.max(1)) {
            let answers = report.wait_for("instances", self.instances.look_up(batch)).await;
            for (node, found) in batch.iter().zip(answers) {
                let (cause, is_missing) = (cause(&node.reference()), matches!(found, Ok(None)));
                all_are_missing &= is_missing;
                if is_missing && self.instances.may_be_gone(node) {
                    // That is `lifecycle`'s affair.
                    continue;
                }
                if is_missing && !node.is_uninitialized() {
                    some_are_missing = true;
                    report.note(&cause, "The cloud has no instance for this Node, which goes once it is not Ready");
                }
                report.plan(cause, self.pass(node, found)).await;
            }
        }
        if some_are_missing && all_are_missing {
            report.unread("instances", anyhow!("no Node has one: check the project or account, and the region"));
        }
    }

    async fn pass(&self, node: &Arc<Node>, found: Result<Option<I::Instance>>) -> Result<()> {
        // The running controller has not initialised it either. The Warning about it becomes a note.
        let is_unfit =
            |found: &Option<_>| found.as_ref().is_none_or(|found| self.instances.profile(node, found).is_err());
        let is_stuck = node.is_uninitialized() && found.as_ref().is_ok_and(is_unfit);
        let mut answer = Answer { node: node.clone(), found, prepared: Ok(()) };
        self.prepare(std::slice::from_mut(&mut answer)).await;
        self.derived(node).apply(node, self.controller, self.nodes).await?;
        let may_fail = is_stuck && answer.prepared.is_ok();
        self.settle(answer).await.or_else(|error| if may_fail { Ok(()) } else { Err(error) })
    }
}
