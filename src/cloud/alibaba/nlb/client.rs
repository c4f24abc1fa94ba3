//! Carries writes out, each to the end of its job.

use std::{cell::RefCell, collections::HashMap};

use anyhow::{Context as _, Result, ensure};
use serde::Deserialize;
use uuid::Uuid;

use super::{
    live,
    plan::{Swap, Write},
    poller::Poller,
};
use crate::{
    cloud::{
        alibaba::{
            api::{self, Api, Call, Pool, Product::Nlb},
            balancer::{ByTag, Finding, Job},
        },
        service::Services,
    },
    plan::UNKNOWN,
    runtime::digest::fingerprint,
};

const NAMES_IN_A_CALL: usize = 20;
const NO_ROOM: [&str; 3] = ["QuotaInsufficient", "QuotaExceeded", "AuthorizationLimitExceed"];

pub struct Client {
    pub api: Api,
    pub services: Services,
    pub by_tag: ByTag<live::Balancer>,
    pub by_name: Pool<String, live::Balancer>,
    pub groups_by_tag: ByTag<live::Group>,
    /// Whether each has succeeded.
    jobs: Poller<bool>,
    balancers: Poller<live::Balancer>,
    /// For each Service, the tokens that may be needed again: its load balancer's, and others by their parameters.
    tokens: RefCell<HashMap<String, HashMap<Option<u64>, Uuid>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Reply {
    job_id: String,
    #[serde(rename = "LoadbalancerId", alias = "ServerGroupId", alias = "ListenerId", alias = "SecurityGroupId")]
    id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Progress {
    id: String,
    status: String,
    jobs: Vec<Progress>,
}

impl Client {
    pub fn new(api: Api, services: Services) -> Self {
        Self {
            api,
            services,
            by_tag: ByTag::default(),
            by_name: Pool::new(NAMES_IN_A_CALL),
            groups_by_tag: ByTag::default(),
            jobs: Poller::default(),
            balancers: Poller::default(),
            tokens: RefCell::default(),
        }
    }

    /// A delete of what is already gone succeeds.
    pub async fn write(&self, job: &Job<'_>, Write { call, change }: Write) -> Result<()> {
        let what = format!("change {} {}", change.kind, change.name);
        if !job.admits(change.clone(), Finding::new(call.action, "").about(&change.name).saying(&change)) {
            return Ok(());
        }
        match self.api.call::<Reply>(&call).await {
            Err(error) if call.action.starts_with("Delete") && is_gone(&error) => Ok(()),
            reply => self.finish(&call, &reply.context(what)?.job_id).await,
        }
    }

    /// In order, until one fails.
    pub async fn write_all(&self, job: &Job<'_>, writes: impl IntoIterator<Item = Write>) -> Result<()> {
        for write in writes {
            self.write(job, write).await?;
        }
        Ok(())
    }

    pub async fn swap(&self, job: &Job<'_>, Swap { add, remove }: Swap) -> Result<()> {
        let mut waiting = Vec::new();
        for write in add {
            match self.write(job, write.clone()).await {
                Err(error)
                    if !remove.is_empty()
                        && error.downcast_ref().is_some_and(|error: &api::Error| error.is(&NO_ROOM)) =>
                {
                    waiting.push(write);
                }
                other => other?,
            }
        }
        self.write_all(job, remove.into_iter().chain(waiting)).await
    }

    /// Gives the new resource's id. If the reply is lost, the next pass finds the resource by its tags or its port.
    /// Should a listing lag, the same create goes out with the same token.
    pub async fn create(&self, job: &Job<'_>, Write { call, change }: Write) -> Result<String> {
        let what = format!("create {} {}", change.kind, change.name);
        let settings = call.params.iter().filter(|(name, _)| !name.starts_with("Tag."));
        let in_full = settings.fold(change.clone(), |change, (name, value)| change.adding(name, value));
        if !job.admits(in_full, Finding::new(call.action, "").about(&change.name).saying(&change)) {
            return Ok(UNKNOWN.into());
        }
        // A Service has one load balancer, so that token outlasts an answer and an edit, until a pass has gone well.
        let (service, is_balancer) = (&job.service.uid, call.action == "CreateLoadBalancer");
        let request = (!is_balancer).then(|| fingerprint(&call.params));
        let token =
            *self.tokens.borrow_mut().entry(service.clone()).or_default().entry(request).or_insert_with(Uuid::new_v4);
        let call = call.set("ClientToken", token.simple());
        let reply = self.api.call::<Reply>(&call).await;
        // Any other would replay its answer even after the job has failed or the resource has gone.
        if reply.is_ok()
            && !is_balancer
            && let Some(tokens) = self.tokens.borrow_mut().get_mut(service)
        {
            tokens.remove(&request);
        }
        let Reply { job_id, id } = reply.context(what)?;
        ensure!(!id.is_empty(), "{}: the reply names no new resource", call.action);
        self.finish(&call, &job_id).await.map(|()| id)
    }

    /// For when all that the Service asked for is known to be there, or to be gone.
    pub fn forget_tokens(&self, job: &Job<'_>) {
        self.tokens.borrow_mut().remove(&job.service.uid);
    }

    /// Waits until the load balancer takes changes, and says how it is then.
    pub async fn settled(&self, id: &str) -> Result<live::Balancer> {
        let settled = async |ids: &[&str]| {
            let call = Nlb.call("ListLoadBalancers").list("LoadBalancerIds", ids);
            let found = self.api.pages::<live::Balancer>(call, "LoadBalancers").await?;
            Ok(found.into_iter().filter(|live| !live.is_busy()).map(|live| (live.id.clone(), live)).collect())
        };
        self.balancers.wait(id, settled).await
    }

    async fn finish(&self, call: &Call, job: &str) -> Result<()> {
        if !job.is_empty() {
            let succeeded = self.jobs.wait(job, async |ids: &[&str]| self.ended(ids).await).await;
            ensure!(
                succeeded.with_context(|| format!("wait for {}", call.action))?,
                "{}: its job {job} failed",
                call.action
            );
        }
        Ok(())
    }

    async fn ended(&self, ids: &[&str]) -> Result<Vec<(String, bool)>> {
        let mut jobs = self.api.call::<Progress>(&Nlb.call("ListAsynJobs").list("JobIds", ids)).await?.jobs;
        for id in ids {
            // A job that the listing leaves out is not thereby done.
            if !jobs.iter().any(|job| job.id == *id)
                && let Ok(job) = self.api.call::<Progress>(&Nlb.call("GetJobStatus").set("JobId", id)).await
            {
                jobs.push(Progress { id: (*id).into(), ..job });
            }
        }
        let ended = jobs.into_iter().filter(|job| matches!(&*job.status, "Succeeded" | "Failed"));
        Ok(ended.map(|job| (job.id, job.status == "Succeeded")).collect())
    }
}

pub fn is_made(id: &str) -> bool {
    id != UNKNOWN
}

/// Only the codes that speak of the resource: a wrong key or host is "not found" too.
pub fn is_gone(error: &api::Error) -> bool {
    error.is(&["ResourceNotFound.loadBalancer", "ResourceNotFound.serverGroup", "ResourceNotFound.listener"])
        || error.is(&[
            "InvalidLoadBalancerId.NotFound",
            "InvalidSecurityGroupId.NotFound",
            "InvalidSecurityGroup.NotFound",
        ])
}
