//! Reports on a Job that has ended, and deletes it if it succeeded. Those that Discoblocks left count too.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use crate::{
    disk_config::{
        cluster::Cluster,
        meters, names,
        observed::{JOBS, Job, Outcome, PODS, Pod},
    },
    runtime::{cache::key, client::Error},
};

pub async fn conclude(cluster: &Cluster, job: &str) -> Result<Option<Duration>> {
    let Some(job) = cluster.jobs.get(job).filter(|job| !job.operation.is_empty()) else { return Ok(None) };
    let Some(outcome) = job.outcome else { return Ok(None) };
    let Job { namespace, name, uid, version, operation, .. } = &*job;
    let pod = cluster.pods.get(&key(&job.pod_namespace, &job.pod)).and_then(|pod| pod.managed());
    // Anyone can make a Job with these marks in a namespace of their own, and it speaks for no other.
    let pod = pod.filter(|pod| *namespace == cluster.home || *namespace == pod.namespace);

    if outcome == Outcome::Succeeded {
        if let Some(pod) = &pod {
            note_mounts(cluster, &job, pod).await?;
        }
        let deleted = cluster.client.delete(&JOBS.object(namespace, name), uid, version).await;
        if deleted.as_ref().is_err_and(Error::is_not_found) {
            return Ok(None);
        }
        deleted.inspect_err(meters::count_error("Job", namespace, name, "delete"))?;
    }
    if let Some((pod, claim)) = pod.zip(cluster.claims.get(&key(&job.pod_namespace, &job.claim))) {
        let size = claim.capacity.unwrap_or(claim.request);
        match outcome {
            Outcome::Succeeded => cluster.report.new_capacity(&pod, &claim, size, operation),
            Outcome::Failed => {
                let reason = format!("Failed to apply new capacity of {}: {size}", claim.name);
                let note = format!("Operation failed: {operation}. See kubectl -n {namespace} logs job/{name}");
                cluster.report.warn(&pod, Some(&claim), reason, note);
            }
        }
    }
    Ok(None)
}

/// The holder remembers, so that a restart of deckhand starts no Job.
async fn note_mounts(cluster: &Cluster, job: &Job, pod: &Pod) -> Result<()> {
    let name = names::holder(&job.claim, &pod.uid);
    let holder = cluster.pods.get(&key(&pod.namespace, &name)).and_then(|holder| holder.holder());
    let cloned = holder.filter(|holder| holder.container.as_ref() == Some(&job.source));
    if let Some(holder) = cloned.filter(|holder| holder.mounted_in != job.containers) {
        let annotations = json!({ names::CONTAINERS: job.containers.join(" ") });
        let patch = json!({ "metadata": { "uid": holder.uid, "annotations": annotations } });
        cluster.pods.put(&cluster.client.merge(&PODS.object(&pod.namespace, &name), &patch).await?)?;
    }
    Ok(())
}
