//! The steps that install a Klusterlet's agent. The first that fails ends the pass.

use anyhow::{Context as _, Error, Result, anyhow};
use http::StatusCode;
use serde_json::{Value, json};

use super::{
    cleanup, hosted,
    layout::{ADDON_NAMESPACE, HUB_SECRET, NAMESPACE_LABEL, PULL_SECRET, Part},
    live::Cluster,
    object::{CONFIG_MAP, DEPLOYMENT, NAMESPACE, SECRET, Wanted},
    pass::{HOSTED_FINALIZER, Pass},
    sharing, status,
    wanted::{
        self, access,
        deployment::{self, Run},
        network,
        settings::Settings,
    },
    writer::Outcome,
};
use crate::{
    ocm::{
        api::klusterlet::Generation,
        tls_profile::{self, ProfileMap},
        update::pace::FIGHT,
    },
    runtime::{client, events::Severity, secret::Secret},
};

pub const APPLY_FAILED: &str = "KlusterletApplyFailed";

pub enum Failure {
    /// Only an edit helps. Nothing that runs has been touched.
    Invalid(Error),
    /// For the cluster's name, or for the time of the next repair.
    Waiting(Error),
    /// There is no usable kubeconfig for the managed cluster, as `ReadyToApply` says.
    NotReady,
    Failed {
        reason: &'static str,
        error: Error,
    },
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Failed { reason: APPLY_FAILED, error }
    }
}

fn failed(reason: &'static str) -> impl FnOnce(Error) -> Failure {
    move |error| Failure::Failed { reason, error }
}

/// Returns the managed cluster.
pub async fn run<'a>(pass: &mut Pass<'a>) -> Result<Cluster<'a>, Failure> {
    let (klusterlet, layout, own) = (pass.klusterlet.clone(), pass.layout, pass.own.clone());
    let profile = own.get(&CONFIG_MAP.named(&pass.operator.process.home, tls_profile::NAME)).await?;
    let profile: Option<ProfileMap> = profile.map(serde_json::from_value).transpose().map_err(Error::from)?;
    let settings = Settings::read(&klusterlet, layout, profile.as_ref()).map_err(Failure::Invalid)?;
    let replicas = replicas(pass)?;
    rehearse_move(pass, &settings).await?;

    let external = if layout.is_hosted {
        put(pass, &own, wanted::namespace(&layout.agent_namespace, &layout.labels)).await?;
        let external = hosted::connect(pass).await?.ok_or(Failure::NotReady)?;
        pass.add_finalizer(HOSTED_FINALIZER).await?;
        Some(external)
    } else {
        None
    };
    let managed = external.as_ref().map_or_else(|| own.clone(), hosted::External::cluster);

    let definitions = wanted::definitions(settings.gates.cluster_property());
    let on_managed = access::on_managed_cluster(layout, settings.aws_role());
    let policies = settings.gates.network_policies().then(|| network::policies(&layout.agent_namespace));
    let on_own = [access::on_own_cluster(layout), policies.unwrap_or_default()].concat();
    let listed = [&definitions, &on_managed, &on_own].into_iter().flatten();
    let listed = listed.filter(|wanted| wanted.manifest["aggregationRule"].is_null()).map(|wanted| wanted.id.clone());
    let related =
        listed.chain(layout.parts.iter().map(|part| layout.deployment(*part))).map(|id| id.related()).collect();

    put_all(pass, &managed, definitions).await.map_err(failed("CRDApplyFailed"))?;
    namespaces(pass, &managed).await?;
    put_all(pass, &managed, on_managed).await.map_err(failed("ManagedClusterResourceApplyFailed"))?;
    pull_secret(pass, &own, &layout.agent_namespace).await?;
    put_all(pass, &own, on_own).await.map_err(failed("ManagementClusterResourceApplyFailed"))?;
    if let Some(external) = &external {
        for part in layout.parts {
            let credential = external.credential(pass, *part).await?;
            put_all(pass, &own, credential).await?;
        }
    }
    let generations = deployments(pass, &settings, replicas).await?;
    cleanup::former_agents(pass, &managed).await?;
    status::note_inventory(pass, related, generations);
    match pass.writer.neglected() {
        Some(id) => Err(Failure::Waiting(anyhow!("another writer keeps changing {id}, so its next repair waits"))),
        None => Ok(managed),
    }
}

fn replicas(pass: &Pass<'_>) -> Result<i32> {
    let (given, nodes) = (pass.operator.options.deployment_replicas, &pass.operator.control_plane_nodes);
    Ok(match (nodes.all(), nodes.stall()) {
        _ if given > 0 => given,
        _ if pass.layout.is_hosted => 1,
        (Some(nodes), _) if nodes.len() <= 1 => 1,
        (Some(_), _) => 3,
        // A bad selector, or no right to list: Go's answer. An outage must not change the count and restart the pods.
        (None, Some(error)) if matches!(error.code(), Some(StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN)) => 3,
        (None, error) => return Err(error.map_or_else(|| anyhow!("no answer yet"), Error::from).context("list nodes")),
    })
}

/// A change of mode or namespace takes the running agents' rights away before their successors are made. So the
/// server is first asked whether it would take the new Deployments.
async fn rehearse_move(pass: &Pass<'_>, settings: &Settings<'_>) -> Result<(), Failure> {
    let running = &pass.status.generations;
    let Some(namespace) = running.first().map(|deployment| &deployment.object.namespace) else { return Ok(()) };
    for &part in pass.layout.parts {
        let related = pass.layout.deployment(part).related();
        if running.iter().any(|deployment| deployment.object == related) {
            continue;
        }
        let mut trial = deployment::of(settings, &Run { part, replicas: 1, cluster_name: String::new() }).manifest;
        trial["metadata"] = json!({ "generateName": "trial-" });
        let path = DEPLOYMENT.resource().collection(namespace).query("dryRun", "All");
        if let Err(error) = pass.own.client.create(&path, &trial).await
            && let invalid @ Failure::Invalid(_) = blame(error.into())
        {
            return Err(invalid);
        }
    }
    Ok(())
}

fn blame(error: Error) -> Failure {
    let refusal = error.downcast_ref::<client::Error>().filter(|e| e.code() == Some(StatusCode::UNPROCESSABLE_ENTITY));
    match refusal.and_then(|refusal| deployment::field_behind(&refusal.to_string())) {
        Some(field) => Failure::Invalid(error.context(field)),
        None => error.into(),
    }
}

async fn namespaces(pass: &mut Pass<'_>, managed: &Cluster<'_>) -> Result<()> {
    let layout = pass.layout;
    if !pass.operator.options.disable_default_addon_namespace {
        put(pass, managed, wanted::namespace(ADDON_NAMESPACE, &layout.labels)).await?;
        pull_secret(pass, managed, ADDON_NAMESPACE).await?;
    }
    let mut labels = layout.labels.clone();
    labels.insert(NAMESPACE_LABEL.into(), layout.name.clone());
    put(pass, managed, wanted::namespace(&layout.namespace, &labels)).await.map(drop)
}

async fn pull_secret(pass: &mut Pass<'_>, cluster: &Cluster<'_>, namespace: &str) -> Result<()> {
    if let Some(source) = pass.own.get(&SECRET.named(&pass.operator.process.home, PULL_SECRET)).await? {
        return put(pass, cluster, wanted::pull_secret(&source, namespace, &pass.layout.labels)).await.map(drop);
    }
    let copy = SECRET.named(namespace, PULL_SECRET);
    match cluster.get(&copy).await? {
        Some(live) => cleanup::delete(pass, cluster, &copy, &live).await,
        None => Ok(()),
    }
}

async fn deployments(pass: &mut Pass<'_>, settings: &Settings<'_>, replicas: i32) -> Result<Vec<Generation>, Failure> {
    let (own, mut generations) = (pass.own.clone(), Vec::new());
    for &part in pass.layout.parts {
        let mut run = Run { part, replicas, cluster_name: settings.spec.cluster_name.clone() };
        if part == Part::Work {
            if run.cluster_name.is_empty() {
                run.cluster_name = chosen_cluster_name(pass).await?;
            }
            if !status::has_hub_secret(&pass.status) {
                run.replicas = 0;
            }
        }
        let wanted = deployment::of(settings, &run);
        let object = wanted.id.related();
        let remembered = pass.status.generations.iter().find(|known| known.object == object).cloned();
        let written = put(pass, &own, wanted).await.map_err(blame)?;
        let generation = written.and_then(|live| live["metadata"]["generation"].as_i64());
        generations.extend(generation.map(|last_generation| Generation { object, last_generation }).or(remembered));
    }
    Ok(generations)
}

/// The name that the registration half made up.
async fn chosen_cluster_name(pass: &Pass<'_>) -> Result<String, Failure> {
    let id = pass.layout.secret(HUB_SECRET);
    let secret = pass.own.get(&id).await?.map(Secret::parse).transpose()?.unwrap_or_default();
    let name = Some(String::from_utf8_lossy(secret.get("cluster-name")).into_owned()).filter(|name| !name.is_empty());
    name.with_context(|| format!("spec.clusterName is empty, and {id} has no cluster-name yet"))
        .map_err(Failure::Waiting)
}

/// One object's failure does not keep the others from being written.
async fn put_all(pass: &mut Pass<'_>, cluster: &Cluster<'_>, all: impl IntoIterator<Item = Wanted>) -> Result<()> {
    let mut outcome = Ok(());
    for wanted in all {
        match put(pass, cluster, wanted).await {
            Err(error) if matches!(error.downcast_ref(), Some(client::Error::Unanswered { .. })) => return Err(error),
            written => outcome = outcome.and(written.map(drop)),
        }
    }
    outcome
}

/// The object as wanted, or `None` while its repair is held back.
async fn put(pass: &mut Pass<'_>, cluster: &Cluster<'_>, mut wanted: Wanted) -> Result<Option<Value>> {
    let live = cluster.get(&wanted.id).await?;
    if let Some(live) = live.as_ref().filter(|_| [NAMESPACE, SECRET].contains(&wanted.id.kind)) {
        sharing::keep_other_owner(pass, &mut wanted, live);
    }
    let related = wanted.id.related();
    let remembered = pass.status.generations.iter().find(|known| known.object == related);
    match pass.writer.write(cluster, &wanted, live, remembered.map(|known| known.last_generation)).await? {
        Outcome::InPlace(object) => Ok(Some(object)),
        Outcome::Held => Ok(None),
        Outcome::Written { object, created, repairs } => {
            if repairs >= FIGHT {
                let note = format!("Another writer keeps changing {}, so repairs are slowing down.", wanted.id);
                pass.record(Severity::Warning, "RepeatedDrift", note);
            } else if wanted.id.kind == DEPLOYMENT {
                let reason = if created { "DeploymentCreated" } else { "DeploymentUpdated" };
                pass.record(Severity::Normal, reason, wanted.id.to_string());
            }
            Ok(Some(object))
        }
    }
}
