//! Finds a Service's CLB: by the id that it names, by its tag, or by its default name.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use serde_json::json;
use tokio::sync::Mutex;
use tracing::debug;

use super::live::Balancer;
use crate::cloud::{
    alibaba::{
        api::{self, Api, Call, Pool, Product::Slb},
        balancer::{
            ByTag, Depth, Job, Request,
            annotations::{EXTERNAL_IP_TYPE, ID},
            tags,
        },
    },
    service::Ingress,
};

/// A start or a sweep that takes longer lists again.
const LISTING_LIFE: Duration = Duration::from_mins(1);
const NAMES_IN_A_CALL: usize = 10;

pub struct Finder {
    api: Api,
    listing: Mutex<Listing>,
    by_tag: ByTag<Balancer>,
    by_name: Pool<String, Balancer>,
}

/// The cluster's load balancers by their owners' tags. It only saves calls: nothing follows from an absence, each
/// entry is used once, and only where no more than the id and the address matter.
#[derive(Default)]
struct Listing {
    read: Option<Instant>,
    balancers: HashMap<String, Vec<Balancer>>,
}

pub fn is_gone(error: &api::Error) -> bool {
    error.is(&["InvalidLoadBalancerId.NotFound"])
}

pub fn missing(request: &Request<'_>) -> String {
    format!(
        "no load balancer has the tag {}={}. Another would have a new address, so none is made: \
         to get one, recreate the Service",
        tags::OWNER,
        request.default_name
    )
}

impl Finder {
    pub fn new(api: Api) -> Self {
        Self { api, listing: Mutex::default(), by_tag: ByTag::default(), by_name: Pool::new(NAMES_IN_A_CALL) }
    }

    pub async fn find(&self, job: &Job<'_>, depth: Depth) -> Result<Option<Balancer>> {
        if let Some(id) = job.reused() {
            let Some(balancer) = self.by_id(id).await? else {
                bail!(job.annotations.refuse(&ID, "there is no such load balancer"))
            };
            // A Service that was admitted keeps its backends, whatever has been tagged since.
            if depth != Depth::Backends {
                check_reusable(job, &balancer)?;
            }
            return Ok(Some(balancer));
        }
        if depth != Depth::Full
            && let Some(listed) = self.listed(job).await
        {
            return Ok(Some(listed));
        }
        self.own(job).await
    }

    pub async fn by_id(&self, id: &str) -> Result<Option<Balancer>> {
        match self.api.call::<Balancer>(&Slb.call("DescribeLoadBalancerAttribute").set("LoadBalancerId", id)).await {
            Ok(balancer) if balancer.id == id => Ok(Some(balancer)),
            Ok(other) => bail!("asked about load balancer {id}, the cloud described {}", other.id),
            Err(error) if is_gone(&error) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// The one that was made for the Service. What the filters let through is checked again: it may get deleted.
    pub async fn own(&self, request: &Request<'_>) -> Result<Option<Balancer>> {
        let name = &request.default_name;
        self.listing.lock().await.balancers.remove(name);
        let list = async |key: &str, value: &str| Ok(self.list(tagged(key, value)).await?);
        let mut found = self.by_tag.candidates(request, list).await?;
        found.retain(|balancer| request.owns(&balancer.tags));
        // With the name alone, it may be one that was preserved before the Service came to reuse another.
        if found.is_empty() && request.reused().is_none() {
            let read = async |names: Vec<String>| {
                Ok(self.list(Slb.call("DescribeLoadBalancers").set("LoadBalancerName", names.join(","))).await?)
            };
            found = self.by_name.ask(std::slice::from_ref(name), read).await?.to_vec();
            found.retain(|balancer| {
                balancer.get("LoadBalancerName") == name && !tags::mark_another(&balancer.tags, name)
            });
        }
        if let [first, second, ..] = &found[..] {
            bail!(
                "load balancers {} and {} are both marked as {name}: delete one, or change its tag or name",
                first.id,
                second.id
            );
        }
        Ok(found.pop())
    }

    async fn listed(&self, request: &Request<'_>) -> Option<Balancer> {
        let mut listing = self.listing.lock().await;
        if listing.read.is_none_or(|read| read.elapsed() > LISTING_LIFE) {
            let all = self.list(tagged(tags::CLUSTER, request.owner.cluster)).await;
            *listing = Listing { read: Some(Instant::now()), balancers: HashMap::new() };
            for balancer in
                all.inspect_err(|error| debug!(%error, "cannot list the cluster's CLBs")).into_iter().flatten()
            {
                if let Some(owner) = balancer.tags.get(tags::OWNER) {
                    listing.balancers.entry(owner.clone()).or_default().push(balancer);
                }
            }
        }
        listing.balancers.remove(&request.default_name).filter(|found| found.len() == 1)?.pop()
    }

    async fn list(&self, call: Call) -> Result<Vec<Balancer>, api::Error> {
        self.api.numbered_pages(call, "LoadBalancers.LoadBalancer").await
    }
}

fn tagged(key: &str, value: &str) -> Call {
    Slb.call("DescribeLoadBalancers").set("Tags", json!([{ "TagKey": key, "TagValue": value }]))
}

fn check_reusable(request: &Request<'_>, balancer: &Balancer) -> Result<()> {
    let (annotations, published) = (request.annotations, &request.service.ingress);
    if tags::mark_a_cluster(&balancer.tags) {
        let problem = format!(
            "a load balancer with the tag {} or {} is a cluster's own, and cannot be reused",
            tags::OWNER,
            tags::CLUSTER
        );
        return Err(annotations.refuse(&ID, problem));
    }
    let is_elsewhere = |entry: &Ingress| entry.ip.as_deref().is_some_and(|ip| ip != balancer.get("Address"));
    if !published.is_empty() && published.iter().all(is_elsewhere) && !annotations.is_on(&EXTERNAL_IP_TYPE) {
        return Err(annotations.refuse(&ID, "the Service is published on another load balancer, and cannot move"));
    }
    Ok(())
}
