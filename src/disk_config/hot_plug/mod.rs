//! Gets an extra disk into a pod that is already running, whose spec can no longer change.
//!
//! A holder pod on the same node uses the claim, so the driver attaches, formats and grows the disk, and kubelet
//! reports on it. A short privileged Job clones the holder's mount into the pod's containers, and does so again
//! whenever one of them restarts. None of it needs the DiskConfig, so deleting that takes no disk away.

mod jobs;
mod manifests;
mod plan;

use std::time::Duration;

use anyhow::{Context as _, Result};
use k8s_openapi::{api::policy::v1::PodDisruptionBudget, jiff::Timestamp};
use serde::de::IgnoredAny;
use serde_json::Value;
use tokio::sync::OnceCell;
use tracing::info;

pub use self::jobs::conclude;
use self::{
    manifests::{Image, JOB_LABEL},
    plan::{Change, Observed, plan},
};
use super::{
    cluster::Cluster,
    mount_points,
    observed::{Claim, Holder, JOBS, PODS, Phase, Pod},
};
use crate::runtime::{
    cache::key,
    client::{Error, Reply, Resource},
    object::Object,
    pod::host_name,
};

const BUDGETS: Resource = Resource::of::<PodDisruptionBudget>();
/// As in the chart and the kustomize base.
const USUAL_IMAGE: &str = concat!("deckhand:v", env!("CARGO_PKG_VERSION"));

pub fn job_selector() -> String {
    format!("{}={}", JOB_LABEL.0, JOB_LABEL.1)
}

pub struct HotPlug<'a> {
    cluster: &'a Cluster,
    image_flag: Option<String>,
    image: OnceCell<Image>,
}

impl<'a> HotPlug<'a> {
    pub fn new(cluster: &'a Cluster, image_flag: Option<String>) -> Self {
        Self { cluster, image_flag, image: OnceCell::new() }
    }

    pub async fn reconcile(&self, namespace: &str) -> Result<Option<Duration>> {
        let observed = self.observe(namespace).context("pods, claims and Jobs are not listed")?;
        let (mut outcome, mut pauses) = (Ok(()), Vec::new());
        for change in plan(&observed, Timestamp::now()) {
            let applied = match change {
                Change::Mount { pod, holder, job } => {
                    self.told(&pod, &holder.claim, "Failed to create mount Job", self.mount(&pod, &holder, &job).await)
                }
                Change::Hold { pod, claim } => {
                    self.told(&pod, &claim.name, "Failed to create holder", self.hold(&pod, &claim).await)
                }
                Change::Release(holder) => self.release(&holder).await,
                Change::Stuck { pod, holder } => {
                    let note =
                        format!("its holder does not run: see kubectl -n {namespace} describe pod {}", holder.name);
                    self.warn(&pod, &holder.claim, "Failed to attach a disk", note);
                    Ok(())
                }
                Change::LookAgain(pause) => {
                    pauses.push(pause);
                    Ok(())
                }
            };
            outcome = outcome.and(applied);
        }
        outcome.map(|()| pauses.into_iter().min())
    }

    fn observe(&self, namespace: &str) -> Option<Observed> {
        let Cluster { claims, pods, jobs, home, .. } = self.cluster;
        let extras = claims.in_namespace(namespace, |claim| claim.place.is_some().then(|| claim.clone()))?;
        let holders = pods.in_namespace(namespace, |pod| pod.holder())?;
        if extras.is_empty() && holders.is_empty() {
            return Some(Observed::default());
        }
        let jobs = jobs.in_namespace(home, |job| (job.pod_namespace == namespace).then(|| job.clone()))?;
        Some(Observed { pods: pods.in_namespace(namespace, |pod| pod.managed())?, holders, extras, jobs })
    }

    fn told(&self, pod: &Pod, claim: &str, failure: &str, outcome: Result<()>) -> Result<()> {
        outcome.inspect_err(|error| self.warn(pod, claim, failure, format!("{error:#}")))
    }

    fn warn(&self, pod: &Pod, claim: &str, reason: &str, note: String) {
        let related = self.cluster.claims.get(&key(&pod.namespace, claim));
        self.cluster.report.warn(pod, related.as_deref(), format!("{reason} for {claim}"), note);
    }

    async fn hold(&self, pod: &Pod, claim: &Claim) -> Result<()> {
        let cluster = self.cluster;
        let live: Value = cluster.client.get(&PODS.object(&pod.namespace, &pod.name)).await?.parse()?;
        // Pods that share a claim need not have the volumes of the one that it was added for.
        let held = cluster.pods.in_namespace(&pod.namespace, |other| {
            other.holder().filter(|holder| holder.pod_uid == pod.uid).map(|holder| holder.mount_point.clone())
        });
        let path = claim.place.as_ref().and_then(|place| place.mount_point.as_deref()).unwrap_or_default();
        if let Some(note) = mount_points::obstacle(&live, &held.unwrap_or_default(), path) {
            self.warn(pod, &claim.name, "Failed to add a disk", note);
            return Ok(());
        }
        let holder = manifests::holder(pod, &live["spec"], claim, self.image().await?);
        cluster.create(&BUDGETS, &manifests::budget(pod, claim)).await?;
        if let Some(reply) = self.create_holder(holder).await? {
            cluster.pods.put(&reply)?;
            info!(pod = pod.name, claim = claim.name, "created a holder");
        }
        Ok(())
    }

    /// A `LimitRange` may refuse what a holder asks for, and then its defaults apply.
    async fn create_holder(&self, mut holder: Value) -> Result<Option<Reply>, Error> {
        let is_out_of_range =
            |error: &Error| [" per Container ", " per Pod "].iter().any(|words| error.to_string().contains(words));
        match self.cluster.create(&PODS, &holder).await {
            Err(error) if error.is_forbidden() && is_out_of_range(&error) => {
                holder["spec"]["containers"][0]["resources"].take();
                self.cluster.create(&PODS, &holder).await
            }
            outcome => outcome,
        }
    }

    async fn mount(&self, pod: &Pod, holder: &Holder, name: &str) -> Result<()> {
        let cluster = self.cluster;
        let job = manifests::job(name, &cluster.home, pod, holder, self.image().await?);
        let Some(reply) = cluster.create(&JOBS, &job).await? else { return Ok(()) };
        cluster.jobs.put(&reply)?;
        info!(pod = pod.name, claim = holder.claim, job = name, "mounting a disk");
        if !holder.mounted_in.is_empty() {
            let path = &holder.mount_point;
            let note =
                format!("a container restarted: what it writes to {path} misses the disk until Job {name} is done");
            self.warn(pod, &holder.claim, "Mounting again", note);
        }
        Ok(())
    }

    /// Deleting a running holder detaches its disk, so the server is asked first whether its pod has really stopped.
    async fn release(&self, holder: &Holder) -> Result<()> {
        let (client, namespace) = (&self.cluster.client, &holder.namespace);
        if holder.phase != Phase::Ended
            && let Some(found) = client.find(&PODS.object(namespace, &holder.pod)).await?
        {
            let Object::<IgnoredAny, Value> { metadata, status, .. } = found.parse()?;
            if metadata.uid == holder.pod_uid && !matches!(status["phase"].as_str(), Some("Succeeded" | "Failed")) {
                return Ok(());
            }
        }
        let path = PODS.object(namespace, &holder.name);
        let Some(found) = client.find(&path).await? else { return Ok(()) };
        client.delete(&path, &holder.uid, &found.parse::<Object>()?.metadata.resource_version).await?;
        info!(holder = holder.name, "deleted a holder");
        Ok(())
    }

    async fn image(&self) -> Result<&Image> {
        let read = async || {
            let own = self.cluster.client.find(&PODS.object(&self.cluster.home, &host_name())).await?;
            let mut own: Value = own.map(|reply| reply.parse()).transpose()?.unwrap_or_default();
            let mut containers = own["spec"]["containers"].as_array().into_iter().flatten();
            // Discoblocks' Deployment calls it `manager`, and has two more.
            let ours = containers.find(|container| container["name"] == "manager" || container["name"] == "deckhand");
            let name =
                self.image_flag.as_deref().or(ours.and_then(|ours| ours["image"].as_str())).unwrap_or(USUAL_IMAGE);
            Ok(Image { name: name.into(), pull_secrets: own["spec"]["imagePullSecrets"].take() })
        };
        self.image.get_or_try_init(read).await
    }
}
