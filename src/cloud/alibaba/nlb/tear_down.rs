//! A pass over a Service that gives up its NLB.

use anyhow::Result;

use super::{
    Nlb,
    groups::Held,
    listeners,
    plan::{
        balancer::{self as plan, Resource},
        firewall,
    },
};
use crate::cloud::alibaba::balancer::Job;

impl Nlb {
    /// Each step is safe to repeat, and none needs what an earlier one has deleted in order to find its own.
    pub(super) async fn remove(&self, job: &Job<'_>) -> Result<()> {
        let client = &self.client;
        let (mut own, reused, mut held) =
            tokio::try_join!(client.own_balancer(job), client.reused_balancer(job), Held::read(client, job))?;
        let mut earlier = match job.unaccounted(own.as_ref().map(|own| &*own.id)) {
            Some(id) => client.balancer_by_id(id).await?,
            None => None,
        };
        own = own.or_else(|| earlier.take_if(|earlier| job.owns(&earlier.tags)));
        if let Some(live) = own.as_mut().filter(|live| live.is_busy()) {
            *live = client.settled(&live.id).await?;
        }
        // Whoever names the Service's own NLB as one to reuse means to keep it.
        let is_named = own.take_if(|own| job.reused() == Some(&own.id)).is_some();
        if job.is_preserved() || is_named {
            let tags = job.own_tags();
            let groups = held.own.iter().flat_map(|live| plan::disown(Resource::Group, &live.id, &live.tags, &tags));
            return client.write_all(job, groups.chain(own.iter().flat_map(|live| plan::release(live, &tags)))).await;
        }

        // One that was made before the Service came to name another is still its own.
        client.write_all(job, own.iter().flat_map(plan::delete)).await?;
        let used = reused.filter(|live| job.may_have_used(&live.id, &live.tags));
        let used = used.into_iter().chain(earlier.filter(|live| job.has_left_behind(&live.tags)));
        for reused in used.filter(|_| job.manages_listeners()) {
            let all = client.listeners(&reused.id).await?;
            held.add_those_behind(client, job, &all).await?;
            listeners::delete(client, job, listeners::plan(job, &[], &all).left_over).await?;
            self.neighbours.wake(job);
        }
        let (groups, firewall) = tokio::join!(held.clear(client, job, &[]), self.remove_firewall(job));
        groups.and(firewall)
    }

    /// Always looks, because a pass that failed may have left one that nothing on the Service tells of.
    async fn remove_firewall(&self, job: &Job<'_>) -> Result<()> {
        let found = self.client.firewall(job).await?;
        self.client.write_all(job, found.map(|live| firewall::delete(&live.id))).await
    }
}
