//! A Klusterlet that is being deleted. CRDs, AppliedManifestWorks and the workloads stay.

use std::time::Duration;

use anyhow::{Context as _, Result};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    delete_namespace, delete_ours,
    moves::{former_access, former_deployments},
    own_namespaces, vacate,
};
use crate::{
    ocm::{
        api::work::{APPLIED_WORK_FINALIZER, APPLIED_WORKS},
        klusterlet::{
            hosted,
            layout::{ADDON_NAMESPACE, HUB_SECRET, Part},
            live::Cluster,
            object::Wanted,
            pass::{FINALIZER, HOSTED_FINALIZER, Pass},
            plan::{Change, MATCHED_RELEASE, VERSION_ANNOTATION, release},
            sharing,
            wanted::{self, access, gates::Gates, network},
        },
    },
    runtime::{
        client::{Error, Path},
        events::Severity,
        object::{self, Meta},
        patch,
    },
};

/// Since when a hosted Klusterlet's managed cluster has been out of reach.
const UNREACHABLE_SINCE: &str = "operator.open-cluster-management.io/managed-resources-eviction-timestamp";
const GIVE_UP_AFTER: SignedDuration = SignedDuration::from_mins(5);

pub async fn uninstall(pass: &mut Pass<'_>) -> Result<Option<Duration>> {
    let (layout, own, meta) = (pass.layout, pass.own.clone(), pass.klusterlet.meta().clone());
    if !meta.has_finalizer(FINALIZER) && !meta.has_finalizer(HOSTED_FINALIZER) {
        return Ok(None);
    }
    // Agents first: they must not see their rights or their namespace go, and act on that.
    let current = layout.parts.iter().map(|part| layout.deployment(*part));
    for id in current.chain(former_deployments(pass).into_iter().map(|(_, id)| id)).collect::<Vec<_>>() {
        delete_ours(pass, &own, &id).await?;
    }

    let managed = if !layout.is_hosted {
        Some(own.clone())
    } else if meta.has_finalizer(HOSTED_FINALIZER) {
        let external = hosted::connect(pass).await?;
        pass.write_status().await?;
        let Some(managed) = external.as_ref().map(hosted::External::cluster) else {
            return Ok(Some(hosted::REDIAL_AFTER));
        };
        match reach(pass, &managed).await? {
            Reach::Answers => Some(managed),
            Reach::Silent => return Ok(Some(hosted::REDIAL_AFTER)),
            Reach::GivenUp => None,
        }
    } else {
        None
    };

    if let Some(managed) = &managed {
        release_definitions(managed).await?;
        release_applied_works(managed, &meta.uid).await?;
        delete_all(pass, managed, access::on_managed_cluster(layout, None)).await?;
        former_access(pass, managed).await?;
    }
    delete_all(pass, &own, access::on_own_cluster(layout)).await?;
    let is_shared = sharing::is_used_by_another(pass, &own, &layout.agent_namespace).await?;
    let credentials = Part::ALL.into_iter().filter(|_| layout.is_hosted).map(Part::managed_secret);
    for secret in credentials.chain((!is_shared).then_some(HUB_SECRET)) {
        delete_ours(pass, &own, &layout.secret(secret)).await?;
    }
    if !is_shared && Gates::of(&pass.klusterlet.spec).network_policies() {
        delete_all(pass, &own, network::policies(&layout.agent_namespace)).await?;
    }
    if let Some(managed) = &managed {
        managed_namespaces(pass, managed).await?;
    }

    // Before the agent namespace, which holds the only way to the managed cluster.
    pass.remove_finalizer(HOSTED_FINALIZER).await?;
    let is_vital = ["default", "kube-system", "kube-public", "kube-node-lease", &pass.operator.process.home];
    if layout.is_hosted && !is_shared && !is_vital.contains(&&*layout.agent_namespace) {
        delete_namespace(pass, &own, &layout.agent_namespace).await?;
    }
    pass.remove_finalizer(FINALIZER).await?;
    Ok(None)
}

async fn managed_namespaces(pass: &mut Pass<'_>, managed: &Cluster<'_>) -> Result<()> {
    let mut names = own_namespaces(pass, managed).await?;
    names.retain(|name| *name != pass.layout.namespace);
    names.push(pass.layout.namespace.clone());
    for name in names.iter().filter(|name| *name != ADDON_NAMESPACE) {
        vacate(pass, managed, name).await?;
    }
    if !pass.operator.options.disable_default_addon_namespace && !sharing::has_agents(managed, ADDON_NAMESPACE).await? {
        vacate(pass, managed, ADDON_NAMESPACE).await?;
    }
    Ok(())
}

enum Reach {
    Answers,
    Silent,
    GivenUp,
}

async fn reach(pass: &mut Pass<'_>, managed: &Cluster<'_>) -> Result<Reach> {
    let since = pass.klusterlet.metadata.annotations.get(UNREACHABLE_SINCE).map(|text| text.parse::<Timestamp>());
    let (reach, note) = match (managed.client.get(&Path::root("version")).await, since) {
        // A server with the wrong certificate is there, and so is what we put on it.
        (Err(Error::Unanswered { cause, .. }), since) if !cause.contains("certificate") => match since {
            Some(Ok(since)) if Timestamp::now().duration_since(since) > GIVE_UP_AFTER => {
                let note = format!("The managed cluster does not answer ({cause}), so its objects are left there.");
                pass.record(Severity::Warning, "ManagedClusterUnreachable", note);
                return Ok(Reach::GivenUp);
            }
            Some(Ok(_)) => return Ok(Reach::Silent),
            _ => (Reach::Silent, json!(object::now())),
        },
        (_, Some(_)) => (Reach::Answers, Value::Null),
        (_, None) => return Ok(Reach::Answers),
    };
    let changes = json!({ "metadata": { "annotations": { UNREACHABLE_SINCE: note } } });
    pass.patch(&patch::guarded(pass.klusterlet.meta(), changes)).await?;
    Ok(reach)
}

/// Without our version on them, an older operator may manage the CRDs again.
async fn release_definitions(managed: &Cluster<'_>) -> Result<()> {
    for id in wanted::definition_ids() {
        let Some(mut live) = managed.fetch(&id).await? else { continue };
        if live["metadata"]["annotations"][VERSION_ANNOTATION].as_str().and_then(release) == release(MATCHED_RELEASE) {
            patch::apply(&mut live, &json!({ "metadata": { "annotations": { VERSION_ANNOTATION: null } } }));
            managed.carry_out(&id, &Change::Update(live), None).await?;
        }
    }
    Ok(())
}

/// No agent is left to take these finalizers off, and they would block whoever deletes a work later.
async fn release_applied_works(managed: &Cluster<'_>, agent_id: &str) -> Result<()> {
    let held = |mut work: Value| {
        let meta: Meta = serde_json::from_value(work["metadata"].take()).ok()?;
        (work["spec"]["agentID"] == agent_id && meta.has_finalizer(APPLIED_WORK_FINALIZER)).then_some(meta)
    };
    let works = match managed.list(APPLIED_WORKS.collection(""), held).await {
        Err(error) if error.is_not_found() => Vec::new(),
        works => works.context("list the AppliedManifestWorks")?,
    };
    for meta in works {
        let changes = patch::remove_finalizer(&meta, APPLIED_WORK_FINALIZER);
        let outcome = managed.client.merge(&APPLIED_WORKS.object("", &meta.name), &changes).await.map(drop);
        let outcome = outcome.or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) });
        outcome.with_context(|| format!("release AppliedManifestWork {}", meta.name))?;
    }
    Ok(())
}

/// In reverse, so that a binding never outlives its role, nor an allowance the denial that it pierces.
async fn delete_all(pass: &mut Pass<'_>, cluster: &Cluster<'_>, objects: Vec<Wanted>) -> Result<()> {
    for wanted in objects.iter().rev() {
        delete_ours(pass, cluster, &wanted.id).await?;
    }
    Ok(())
}
