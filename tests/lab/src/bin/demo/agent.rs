//! The agent's story: join a hub, deliver a work, repair it, report on it.

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use lab::object::{self, api_root, current_condition, is_true, items, manifest_statuses, text};
use lab::{Agent, ApiError, ControlPlane, Lab, Tool, poll, time_repair};
use serde_json::Value;

use crate::narrator::{self, detail, duration, shell_word, step};
use crate::work_file::{WorkFile, manifests};
use crate::{interrupt, status};

/// They give a Deployment a status to report. Its pods stay pending, because the cluster has no nodes.
const CONTROLLERS: [&str; 2] = ["deployment", "replicaset"];
/// A first attempt may fail and the next succeed, as when a work brings a CRD together with its objects.
const TIME_FOR_RETRIES: Duration = Duration::from_secs(10);
const TIME_FOR_REPAIR: Duration = Duration::from_secs(30);
/// Feedback trails the objects. A status that has stood still for this long is worth showing.
const STILL: Duration = Duration::from_secs(1);

pub fn run(binary: &Path, path: &Path, keep: bool) -> Result<ExitCode> {
    let file = WorkFile::read(path)?;
    // The first run installs the programs, which should not count as the clusters' time.
    Tool::ControllerManager.path()?;

    step("Starting a hub and a managed cluster");
    let start = Instant::now();
    let lab = Lab::start_with(&CONTROLLERS)?;
    detail(format!("Two real Kubernetes control planes on 127.0.0.1, ready in {}.", duration(start.elapsed())));

    let mut agent = Agent::named(&lab, binary, &file.cluster)?;
    let outcome = tell(&mut agent, &file, path).inspect_err(narrator::error);
    if keep {
        invite(&agent)?;
        interrupt::wait("\nPress Ctrl-C to stop.")?;
    }

    step("Cleaning up");
    drop((agent, lab));
    detail("The clusters, the agent and their files are gone.");
    if outcome.is_ok() && !keep {
        narrator::line("\nNext: `make demo KEEP=1` to look around, or `make demo WORK=my-work.yaml` to try your own.");
    }
    Ok(if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn tell(agent: &mut Agent, file: &WorkFile, path: &Path) -> Result<()> {
    step(format!("Joining {} to the hub with `deckhand agent`", file.cluster));
    let start = Instant::now();
    agent.try_start()?;
    agent.try_wait_joined()?;
    detail(format!("Certificate issued, cluster accepted and available in {}.", duration(start.elapsed())));

    step(format!("Delivering {}", narrator::path(path)));
    let works = deliver(agent, file)?;

    step("Breaking it");
    break_one(agent.managed(), &works)?;

    step("Reading the status on the hub");
    show(&settled_works(agent, file)?);
    Ok(())
}

fn deliver(agent: &mut Agent, file: &WorkFile) -> Result<Vec<Value>> {
    let start = Instant::now();
    for work in &file.works {
        create(agent, work).with_context(|| format!("the hub refused the ManifestWork {}", object::name(work)))?;
    }
    let (hub, path) = (agent.hub().api().clone(), agent.works_path());
    let works_that_are = |wanted: fn(&Value) -> bool| hub.list(&path).ok().filter(|works| works.iter().all(wanted));
    agent.process().wait_until("the agent reports on the work", || {
        works_that_are(|work| current_condition(work, "Applied").is_some())
    })?;
    let Some(works) = poll(TIME_FOR_RETRIES, || works_that_are(|work| is_true(work, "Applied"))) else {
        show(&hub.list(&path)?);
        bail!("the work could not be applied; its conditions above say why");
    };
    let count = works.iter().map(|work| manifests(work).len()).sum::<usize>();
    let objects = if count == 1 { "object" } else { "objects" };
    detail(format!("{count} {objects} applied to {} in {}.", file.cluster, duration(start.elapsed())));
    Ok(works)
}

/// Strict, like kubectl, so that a misspelt field is an error and not a silent omission.
fn create(agent: &Agent, work: &Value) -> Result<()> {
    match agent.hub().api().post(&format!("{}?fieldValidation=Strict", agent.works_path()), work) {
        Ok(_) => Ok(()),
        Err(error) => Err(error.downcast::<ApiError>().map_or_else(|other| other, anyhow::Error::from)),
    }
}

fn break_one(managed: &ControlPlane, works: &[Value]) -> Result<()> {
    let mut candidates: Vec<_> = works.iter().flat_map(manifest_statuses).collect();
    // Nothing else goes down with a ConfigMap.
    candidates.sort_by_key(|manifest| manifest["resourceMeta"]["kind"] != "ConfigMap");
    for manifest in candidates.into_iter().filter(|manifest| !is_true(manifest, "Complete")) {
        let path = object_path(&manifest["resourceMeta"]);
        if managed.api().get(&path)?.as_ref().is_some_and(is_fair_game) {
            detail(format!("Deleting {} from the managed cluster.", status::title(manifest)));
            let time = time_repair(managed.api(), &path, TIME_FOR_REPAIR)?;
            let time = time.with_context(|| format!("it was not back after {}", duration(TIME_FOR_REPAIR)))?;
            detail(format!("The agent put it back in {}.", duration(time)));
            return Ok(());
        }
    }
    detail("Skipped: this work writes no object that can be deleted on its own.");
    Ok(())
}

/// Written by the agent, which rules out `ReadOnly`, and gone at once when deleted.
fn is_fair_game(object: &Value) -> bool {
    let metadata = &object["metadata"];
    items(&metadata["managedFields"]).iter().any(|entry| text(&entry["manager"]).starts_with("work-agent"))
        && items(&metadata["finalizers"]).is_empty()
        && !matches!(text(&object["kind"]), "Namespace" | "CustomResourceDefinition")
}

fn object_path(resource_meta: &Value) -> String {
    let [group, version, namespace, resource, name] =
        ["group", "version", "namespace", "resource", "name"].map(|field| text(&resource_meta[field]));
    let root = api_root(format!("{group}/{version}").trim_start_matches('/'));
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    format!("{root}{scope}/{resource}/{name}")
}

/// The works as they are once all are available and at rest, or else as they are after a fair wait.
fn settled_works(agent: &Agent, file: &WorkFile) -> Result<Vec<Value>> {
    let (mut works, mut changed) = (Vec::new(), Instant::now());
    poll(TIME_FOR_RETRIES, || {
        let latest = agent.hub().api().list(&agent.works_path()).ok()?;
        if latest != works {
            (works, changed) = (latest, Instant::now());
        }
        (works.iter().all(|work| is_true(work, "Available")) && changed.elapsed() >= STILL).then_some(())
    });
    ensure!(works.len() == file.works.len(), "the hub no longer lists every work");
    Ok(works)
}

fn show(works: &[Value]) {
    works.iter().flat_map(status::lines).for_each(detail);
}

fn invite(agent: &Agent) -> Result<()> {
    let [hub, managed] = [agent.hub(), agent.managed()].map(|cluster| shell_word(&cluster.admin_kubeconfig_path()));
    let kubectl = shell_word(&std::path::absolute(Tool::Kubectl.path()?)?);
    step("Leaving it running. In another terminal, try:");
    detail(format!("HUB={hub}"));
    detail(format!("MANAGED={managed}"));
    detail("");
    detail(format!("{kubectl} --kubeconfig \"$HUB\" get managedclusters"));
    detail(format!("{kubectl} --kubeconfig \"$HUB\" get manifestworks -n {} -o yaml", agent.cluster_name()));
    detail(format!("{kubectl} --kubeconfig \"$MANAGED\" get appliedmanifestworks,configmaps,deployments -A"));
    detail(format!("tail -f {}", shell_word(&agent.log_path())));
    Ok(())
}
