//! What a change of mode or namespace leaves behind.

use anyhow::{Result, ensure};

use super::{delete, delete_ours, is_ours, own_namespaces, vacate};
use crate::ocm::{
    api::klusterlet::{KLUSTERLETS, Klusterlet},
    klusterlet::{
        layout::{ADDON_NAMESPACE, Part},
        live::Cluster,
        object::{ACCOUNT, DEPLOYMENT, Id, ROLE, ROLE_BINDING, SECRET, is_deleting},
        pass::Pass,
    },
};

/// Deletes the Deployments of an earlier mode or namespace, with the account and the credential that only they used.
pub async fn former_agents(pass: &mut Pass<'_>, managed: &Cluster<'_>) -> Result<()> {
    let (layout, own) = (pass.layout, pass.own.clone());
    for (part, id) in former_deployments(pass) {
        let Some(live) = own.fetch(&id).await?.filter(|live| is_ours(pass, live) && !is_deleting(live)) else {
            continue;
        };
        // The Deployment goes last, since it is how a pass after a crash finds the rest.
        let account = layout.account(part);
        let is_in_use = layout.parts.iter().any(|part| layout.account(*part) == account);
        if !is_in_use {
            delete_ours(pass, managed, &ACCOUNT.named(&layout.namespace, &account)).await?;
            delete_ours(pass, &own, &ACCOUNT.named(&id.namespace, &account)).await?;
        }
        delete_ours(pass, &own, &SECRET.named(&id.namespace, part.managed_secret())).await?;
        delete(pass, &own, &id, &live).await?;
    }
    former_access(pass, managed).await
}

/// What the status lists in a namespace that we have left. It may be another Klusterlet's, and so outlast us.
pub(super) async fn former_access(pass: &mut Pass<'_>, managed: &Cluster<'_>) -> Result<()> {
    let (klusterlet, layout, own) = (pass.klusterlet.clone(), pass.layout, pass.own.clone());
    let present = [&*layout.namespace, &layout.agent_namespace, "kube-system"];
    for left in klusterlet.status.related_resources.iter().filter(|listed| !present.contains(&&*listed.namespace)) {
        for (kind, cluster) in [(ACCOUNT, managed), (ROLE_BINDING, &own), (ROLE, &own)] {
            let id = kind.named(&left.namespace, &left.name);
            if id.related() == *left {
                delete_ours(pass, cluster, &id).await?;
            }
        }
    }
    Ok(())
}

pub(super) fn former_deployments(pass: &Pass<'_>) -> Vec<(Part, Id)> {
    let mut former = Vec::new();
    for part in Part::ALL {
        let Id { namespace: current, name, .. } = pass.layout.deployment(part);
        // The status knows of those from releases that set no label.
        let recorded = pass.klusterlet.status.generations.iter().map(|known| &known.object).filter(|d| d.name == name);
        let mut namespaces = pass.operator.mirror.namespaces_with(DEPLOYMENT, &name);
        namespaces.extend(recorded.map(|deployment| deployment.namespace.clone()));
        namespaces.retain(|namespace| *namespace != current || !pass.layout.parts.contains(&part));
        namespaces.sort();
        namespaces.dedup();
        former.extend(namespaces.iter().map(|namespace| (part, DEPLOYMENT.named(namespace, &name))));
    }
    former
}

/// Deletes the namespaces that `spec.namespace` once named. Call it once the present one is applied.
pub async fn former_namespaces(pass: &mut Pass<'_>, managed: &Cluster<'_>) -> Result<()> {
    for name in own_namespaces(pass, managed).await? {
        if name == pass.layout.namespace || name == ADDON_NAMESPACE {
            continue;
        }
        // The spec may have been changed back while this pass ran.
        let now: Klusterlet = pass.operator.client.get(&KLUSTERLETS.object("", &pass.layout.name)).await?.parse()?;
        ensure!(now.spec == pass.klusterlet.spec, "the Klusterlet has changed again");
        vacate(pass, managed, &name).await?;
    }
    Ok(())
}
