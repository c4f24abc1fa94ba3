//! Carries out a plan's steps.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result};
use futures::future::join_all;
use serde_json::{Value, json};
use tracing::warn;

use super::Visit;
use crate::{
    cloud::gce::{
        api::{Compute, Error, ErrorKind, Link},
        balancer::{
            gcloud,
            plan::{Stages, Step, Write},
        },
    },
    plan::Change,
};

impl Visit<'_> {
    /// After a failure the steps under way are seen to their end, so that the next pass finds none in progress.
    pub(super) async fn apply(&self, stages: &Stages) -> Result<()> {
        let held = self.held_in([stages]);
        for stage in stages.iter() {
            let outcomes = join_all(stage.iter().map(|step| self.take_sparing(step, &held))).await;
            // Callers may pass over "in use", so it must not hide another failure.
            if let Some(error) = outcomes.into_iter().filter_map(Result::err).min_by_key(is_in_use) {
                return Err(error);
            }
        }
        Ok(())
    }

    async fn take_sparing(&self, step: &Step, held: &BTreeSet<String>) -> Result<()> {
        let Write::Remove(instances) = &step.write else { return self.take(step).await };
        let free: Vec<_> = instances.iter().filter(|instance| !held.contains(instance.name())).cloned().collect();
        if free.is_empty() { Ok(()) } else { self.take(&Step::remove(step.link.clone(), free)).await }
    }

    async fn take(&self, step: &Step) -> Result<()> {
        let gce = self.provider.gce;
        // Without the rules that let traffic in, it would keep all of it out.
        if self.was_refused.get() && denies(step) {
            return Ok(());
        }
        if !self.pass.admits(step.change.clone()) {
            return Ok(());
        }
        let outcome = Box::pin(write(&gce.compute, step)).await;
        match &outcome {
            Ok(()) => self.has_written.set(true),
            Err(error)
                if error.is(ErrorKind::Forbidden) && step.link.kind() == "firewalls" && gce.project.is_shared_vpc() =>
            {
                self.was_refused.set(true);
                self.pass.retract(&step.change);
                let note = format!("Firewall change required by security admin: `{}`", gcloud::command(step));
                self.pass.inform("LoadBalancerManualChange", note);
                return Ok(());
            }
            Err(error) if error.is(ErrorKind::InUse) && matches!(step.write, Write::Release) => {
                self.pass.retract(&step.change);
                warn!(address = step.link.name(), %error, "keeping a reservation for as long as its rule");
                return Ok(());
            }
            Err(error) if names_instances(step) && !error.is_passing() => self.provider.roster.doubt(),
            Err(_) => {}
        }
        outcome.with_context(|| Change { fields: Vec::new(), interrupts_traffic: false, ..step.change.clone() })
    }
}

async fn write(compute: &Compute, Step { link, write, .. }: &Step) -> Result<(), Error> {
    let is_pool = link.kind() == "targetPools";
    let listing = |instances: &[Link]| json!({ "instances": instances.iter().map(|instance| json!({ "instance": instance })).collect::<Value>() });
    match write {
        Write::Insert(resource) => compute.insert(link, resource).await,
        Write::Patch(fields) => compute.patch(link, fields).await,
        Write::Update(resource) => compute.update(link, resource).await,
        Write::Delete | Write::Release => compute.delete(link).await,
        Write::Add(instances) => {
            compute.act(link, if is_pool { "addInstance" } else { "addInstances" }, &listing(instances)).await
        }
        Write::Remove(instances) => {
            compute.act(link, if is_pool { "removeInstance" } else { "removeInstances" }, &listing(instances)).await
        }
    }
}

pub(super) fn is_in_use(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &Error| error.is(ErrorKind::InUse))
}

fn denies(step: &Step) -> bool {
    matches!(&step.write, Write::Insert(body) if body.get("denied").is_some())
}

fn names_instances(step: &Step) -> bool {
    match &step.write {
        Write::Add(_) => true,
        Write::Insert(body) => body.get("instances").is_some(),
        _ => false,
    }
}
