//! What several Klusterlets may have in common: the add-on namespace, and an agent namespace that they both name.

use anyhow::Result;
use serde_json::Value;

use super::{
    layout::Layout,
    live::Cluster,
    object::{ACCOUNT, OWNER_LABEL, Wanted, label},
    pass::Pass,
};

/// A shared object keeps the labels of the Klusterlet that came first, or the two would undo each other for ever.
pub fn keep_other_owner(pass: &Pass<'_>, wanted: &mut Wanted, live: &Value) {
    let Some(owner) = label(live, OWNER_LABEL).filter(|owner| *owner != pass.layout.name) else { return };
    if pass.operator.klusterlets.get(owner).is_some()
        && let Some(labels) = wanted.manifest["metadata"]["labels"].as_object_mut()
    {
        labels.retain(|key, _| label(live, key).is_none());
    }
}

/// Whether another Klusterlet's agent runs in `namespace`, or has its accounts there.
///
/// Call it after deleting this Klusterlet's accounts: of two that go at once, the later then sees none.
pub async fn is_used_by_another(pass: &Pass<'_>, cluster: &Cluster<'_>, namespace: &str) -> Result<bool> {
    let mut others = pass.operator.klusterlets.all().into_iter().flatten();
    let runs_there = others.any(|(name, other)| {
        name != pass.layout.name && !other.meta().is_deleting() && Layout::of(&other).agent_namespace == namespace
    });
    if cluster.is_own() && runs_there {
        return Ok(true);
    }
    // This also finds a hosted Klusterlet, whichever operator runs it.
    let accounts = cluster.labelled(ACCOUNT, namespace, OWNER_LABEL).await?;
    Ok(accounts.iter().any(|account| label(account, OWNER_LABEL) != Some(&pass.layout.name)))
}

/// Whether any Klusterlet still has a namespace on the cluster, apart from the one called `except`.
pub async fn has_agents(cluster: &Cluster<'_>, except: &str) -> Result<bool> {
    Ok(cluster.agent_namespaces().await?.iter().any(|(namespace, _)| namespace != except))
}
