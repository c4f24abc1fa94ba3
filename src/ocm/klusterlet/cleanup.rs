//! Every delete that the operator makes for a Klusterlet: after a move, and when the Klusterlet itself goes.
//!
//! CRDs, AppliedManifestWorks and the workloads always stay.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    hosted,
    layout::{ADDON_NAMESPACE, HUB_SECRET, NAMESPACE_LABEL, Part},
    live::Cluster,
    object::{ACCOUNT, DEPLOYMENT, Id, NAMESPACE, OWNER_LABEL, ROLE, ROLE_BINDING, SECRET, Wanted, is_deleting, label},
    pass::{FINALIZER, HOSTED_FINALIZER, Pass},
    plan::{Change, MATCHED_RELEASE, VERSION_ANNOTATION, release},
    sharing,
    wanted::{self, access, gates::Gates, network},
};
use crate::{
    ocm::api::{
        klusterlet::{KLUSTERLETS, Klusterlet},
        work::{APPLIED_WORK_FINALIZER, APPLIED_WORKS},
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

pub async fn run(pass: &mut Pass<'_>) -> Result<Option<Duration>> {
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
async fn former_access(pass: &mut Pass<'_>, managed: &Cluster<'_>) -> Result<()> {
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

fn former_deployments(pass: &Pass<'_>) -> Vec<(Part, Id)> {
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

async fn own_namespaces(pass: &Pass<'_>, managed: &Cluster<'_>) -> Result<Vec<String>> {
    let all = managed.labelled(NAMESPACE, "", NAMESPACE_LABEL).await?;
    let ours = all.iter().filter(|live| label(live, NAMESPACE_LABEL) == Some(&pass.layout.name) && !is_deleting(live));
    Ok(ours.map(|live| NAMESPACE.id_of(live).name).collect())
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
    for Wanted { id, .. } in wanted::definitions(true) {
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
