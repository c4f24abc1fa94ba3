//! Asks the hub whether an agent's credentials work. This is slow, so it has a queue of its own, and leaves its
//! verdict for the Klusterlet's next pass to write.

use std::time::Duration;

use anyhow::Result;

use super::{
    Operator, RESYNC,
    layout::{BOOTSTRAP_SECRET, HUB_SECRET, Layout},
    live::{Cluster, Reader},
    object::Id,
    wanted::gates::Gates,
};
use crate::{
    ocm::hub_rights::{self, Right},
    runtime::{
        client::{DEFAULT_USER_AGENT, Rate},
        conditions::{Condition, Truth},
        queue::Key,
        secret::Secret,
    },
};

pub const DEGRADED: &str = "HubConnectionDegraded";
pub const SECRET_MISSING: &str = "HubKubeConfigSecretMissing";
const HUB_ERROR: &str = "HubKubeConfigError";
const HUB_UNAUTHORIZED: &str = "HubKubeConfigUnauthorized";
const BOOTSTRAP_FUNCTIONAL: &str = "BootstrapSecretFunctional";

/// A whole fleet asks the same hub.
const RATE: Rate = Rate { qps: 2.0, burst: 5 };
/// For what the hub can mend without any Secret changing.
const ASK_AGAIN: Duration = Duration::from_secs(30);

pub struct Verdict {
    pub uid: String,
    pub condition: Condition,
}

/// A reason, and the same for people.
type Finding = (&'static str, String);

pub async fn check(operator: &Operator, name: Key) -> Result<Option<Duration>> {
    let Some(klusterlet) = operator.klusterlets.get(&name).filter(|found| !found.meta().is_deleting()) else {
        operator.verdicts.lock().remove(&name);
        operator.mirror.forget(&Reader(operator.hub_checks.clone(), name));
        return Ok(None);
    };
    let (layout, own) = (Layout::of(&klusterlet), operator.own_cluster(&operator.hub_checks, &name));
    let (condition, again) = match hub_fault(&own, &layout.secret(HUB_SECRET), &klusterlet.spec.cluster_name).await? {
        None => {
            let message = "The hub grants the agent all that it needs.";
            (Some(Condition::new(DEGRADED, Truth::False, "HubConnectionFunctional", message)), RESYNC)
        }
        // The agent may be on its way to another hub. Go reports nothing, and so the work half keeps running.
        Some((reason, _)) if Gates::of(&klusterlet.spec).multiple_hubs() => {
            (None, if [HUB_ERROR, HUB_UNAUTHORIZED].contains(&reason) { ASK_AGAIN } else { RESYNC })
        }
        Some((reason, message)) => {
            let (bootstrap, remark) = bootstrap_finding(&own, &layout.secret(BOOTSTRAP_SECRET)).await?;
            let is_soon = reason == HUB_ERROR || (reason, bootstrap) == (HUB_UNAUTHORIZED, BOOTSTRAP_FUNCTIONAL);
            let (reason, message) = (format!("{bootstrap},{reason}"), format!("{remark}\n{message}"));
            (Some(Condition::new(DEGRADED, Truth::True, &reason, message)), if is_soon { ASK_AGAIN } else { RESYNC })
        }
    };
    if let Some(condition) = condition {
        let meta = klusterlet.meta();
        let verdict = Verdict { uid: meta.uid.clone(), condition: condition.observing(meta.generation) };
        let said = |verdict: &Verdict| {
            let Condition { reason, message, observed_generation, .. } = verdict.condition.clone();
            (verdict.uid.clone(), reason, message, observed_generation)
        };
        let news = Some(said(&verdict));
        if operator.verdicts.lock().insert(name.clone(), verdict).as_ref().map(said) != news {
            operator.passes.add(name);
        }
    }
    Ok(Some(again))
}

async fn hub_fault(own: &Cluster<'_>, id: &Id, cluster_name: &str) -> Result<Option<Finding>> {
    let Some(secret) = own.get(id).await?.map(Secret::parse).transpose()? else {
        return Ok(Some((SECRET_MISSING, format!("The agent has not yet made {id}."))));
    };
    if !secret.data.contains_key("kubeconfig") {
        let message = format!("{id} has no kubeconfig yet: approve the cluster's CSR on the hub.");
        return Ok(Some(("HubKubeConfigMissing", message)));
    }
    let chosen = String::from_utf8_lossy(secret.get("cluster-name"));
    let cluster_name = if cluster_name.is_empty() { &chosen } else { cluster_name };
    let rights = if cluster_name.is_empty() { Vec::new() } else { hub_rights::to_serve(cluster_name) };
    Ok(match first_missing(&secret, rights).await {
        Err(error) => Some((HUB_ERROR, format!("{id}: {error:#}"))),
        Ok(Some(right)) => Some((HUB_UNAUTHORIZED, format!("The hub does not let {id} {right}: accept the cluster."))),
        Ok(None) if cluster_name.is_empty() => Some(("ClusterNameMissing", format!("{id} has no cluster-name yet."))),
        Ok(None) => None,
    })
}

async fn bootstrap_finding(own: &Cluster<'_>, id: &Id) -> Result<Finding> {
    let Some(secret) = own.get(id).await?.map(Secret::parse).transpose()? else {
        return Ok(("BootstrapSecretMissing", format!("Create {id}, with a kubeconfig for the hub.")));
    };
    Ok(match first_missing(&secret, hub_rights::to_join()).await {
        Err(error) => ("BootstrapSecretError", format!("{id}: {error:#}")),
        Ok(Some(right)) => ("BootstrapSecretUnauthorized", format!("The hub does not let {id} {right}.")),
        Ok(None) => (BOOTSTRAP_FUNCTIONAL, format!("{id} works.")),
    })
}

async fn first_missing<'a>(secret: &Secret, rights: Vec<Right<'a>>) -> Result<Option<Right<'a>>> {
    let hub = secret.connect().await?.client(DEFAULT_USER_AGENT, Some(RATE));
    Ok(hub_rights::first_missing(&hub, rights).await?)
}
