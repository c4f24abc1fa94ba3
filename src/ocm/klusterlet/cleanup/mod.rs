//! Every delete that the operator makes for a Klusterlet. This file has the steps that both occasions share, with the
//! checks that an object is ours.

mod moves;
mod uninstall;

use anyhow::Result;
use serde_json::{Value, json};

pub use self::{
    moves::{former_agents, former_namespaces},
    uninstall::uninstall,
};
use super::{
    layout::NAMESPACE_LABEL,
    live::Cluster,
    object::{ACCOUNT, DEPLOYMENT, Id, NAMESPACE, OWNER_LABEL, is_deleting, label},
    pass::Pass,
    plan::Change,
    sharing, wanted,
};
use crate::runtime::{events::Severity, patch};

async fn own_namespaces(pass: &Pass<'_>, managed: &Cluster<'_>) -> Result<Vec<String>> {
    let all = managed.agent_namespaces().await?.into_iter();
    Ok(all.filter(|(_, klusterlet)| *klusterlet == pass.layout.name).map(|(namespace, _)| namespace).collect())
}

/// Takes this Klusterlet out of a namespace, and deletes the namespace unless another is in it.
async fn vacate(pass: &mut Pass<'_>, managed: &Cluster<'_>, namespace: &str) -> Result<()> {
    for account in managed.labelled(ACCOUNT, namespace, OWNER_LABEL).await? {
        if is_ours(pass, &account) {
            delete(pass, managed, &ACCOUNT.id_of(&account), &account).await?;
        }
    }
    if sharing::is_used_by_another(pass, managed, namespace).await? {
        return Ok(());
    }
    // Some distributions run the operator beside the agent, and count on its going with the last Klusterlet.
    let is_last =
        pass.klusterlet.meta().is_deleting() && pass.operator.klusterlets.all().is_some_and(|all| all.len() == 1);
    if managed.is_own() && namespace == pass.operator.process.home && !is_last {
        return disown_namespace(managed, namespace).await;
    }
    delete_namespace(pass, managed, namespace).await
}

async fn disown_namespace(cluster: &Cluster<'_>, name: &str) -> Result<()> {
    let id = NAMESPACE.named("", name);
    let Some(mut live) = cluster.fetch(&id).await? else { return Ok(()) };
    patch::apply(&mut live, &json!({ "metadata": { "labels": { OWNER_LABEL: null, NAMESPACE_LABEL: null } } }));
    cluster.carry_out(&id, &Change::Update(live), None).await.map(drop)
}

/// A namespace that no Klusterlet was ever applied to is its maker's.
async fn delete_namespace(pass: &mut Pass<'_>, cluster: &Cluster<'_>, name: &str) -> Result<()> {
    let id = NAMESPACE.named("", name);
    let is_marked = |live: &Value| {
        label(live, OWNER_LABEL).or(label(live, NAMESPACE_LABEL)).is_some()
            // All that the Go operator puts on a hosted agent's namespace before it is ready.
            || (name == pass.layout.name && !live["metadata"]["annotations"][wanted::NAMESPACE_ANNOTATION].is_null())
    };
    match cluster.fetch(&id).await?.filter(is_marked) {
        Some(live) => delete(pass, cluster, &id, &live).await,
        None => Ok(()),
    }
}

async fn delete_ours(pass: &mut Pass<'_>, cluster: &Cluster<'_>, id: &Id) -> Result<()> {
    match cluster.fetch(id).await?.filter(|live| is_ours(pass, live)) {
        Some(live) => delete(pass, cluster, id, &live).await,
        None => Ok(()),
    }
}

/// Our names can be another's too: `a-work-agent` is also the singleton of a Klusterlet called `a-work`.
/// An object with no label is ours only where this Klusterlet has been applied.
fn is_ours(pass: &Pass<'_>, live: &Value) -> bool {
    let namespace = live["metadata"]["namespace"].as_str().unwrap_or_default();
    let was_applied = || pass.klusterlet.status.related_resources.iter().any(|listed| listed.namespace == namespace);
    label(live, OWNER_LABEL).map_or_else(was_applied, |owner| owner == pass.layout.name)
}

pub async fn delete(pass: &mut Pass<'_>, cluster: &Cluster<'_>, id: &Id, live: &Value) -> Result<()> {
    if is_deleting(live) {
        return Ok(());
    }
    cluster.delete(id, live).await?;
    pass.writer.forget(cluster, id);
    match id.kind {
        DEPLOYMENT => pass.record(Severity::Normal, "DeploymentDeleted", id.to_string()),
        NAMESPACE => pass.record(Severity::Normal, "NamespaceDeleted", id.to_string()),
        _ => {}
    }
    Ok(())
}
