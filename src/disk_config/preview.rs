//! `deckhand plan disk-config`: one rehearsed pass of each controller, and one round of scaling.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use serde_json::Value;
use tokio::task::JoinSet;

use super::{
    Flags, RATE, classes,
    cluster::Cluster,
    controllers::Controllers,
    home,
    hot_plug::{self, HotPlug},
    ledger, names,
    observed::{Claim, Config, Job, Watched},
    provision,
    report::Reporter,
    rules, scaling,
};
use crate::{
    plan::{Cause, Rehearsals, Report},
    runtime::{
        cache::key,
        client::{Connection, DEFAULT_USER_AGENT, Source},
        events::Recorder,
        flags::given,
    },
};

pub async fn plan(flags: Flags, report: &Report) -> Result<()> {
    let Flags { kubeconfig, leader_election_namespace, scaling_period, helper_image, webhook, .. } = flags;
    // An environment that would keep the process from starting is no safe swap.
    rules()?;
    webhook.tls.profile()?;
    let certificates = webhook.certificates()?;
    let connection = Connection::open(Source::from_flag(kubeconfig)).await?;
    let client = connection.client(DEFAULT_USER_AGENT, Some(RATE));
    let home = home(given(leader_election_namespace));
    let (cluster, mut tasks) =
        (Arc::new(Cluster::new(client, home, Reporter::new(Recorder::discarding()))), JoinSet::new());
    Controllers::new(cluster.clone(), &mut tasks).watch_as_leader(&mut tasks);

    let mut rehearsals = Rehearsals::new(report, &connection);
    rehearsals.cause_of = cause_of;
    rehearsals.run(&Cause::new("Webhook certificate", ""), certificates.keep_once(&cluster)).await;
    let Cluster { configs, classes, claims, pods, jobs, .. } = &*cluster;
    let listed = tokio::join!(
        report.read("DiskConfigs", configs.whole()),
        report.read("StorageClasses", classes.whole()),
        report.read("PersistentVolumeClaims", claims.whole()),
        report.read("Pods", pods.whole()),
        report.read("Jobs", jobs.whole()),
    );
    if <[_; 5]>::from(listed).contains(&None) {
        return Ok(());
    }
    for config in configs.select(|config| Some(config.clone())).into_iter().flatten() {
        if let Err(fault) = config.for_new_pods() {
            let cause = Cause::new("DiskConfig", key(&config.namespace, &config.name));
            report.note(&cause, format!("it gives new pods no disks until it is put right: {fault}"));
        }
    }

    rehearsals.run(&Cause::new("DiskConfigs", ""), classes::reconcile(&cluster)).await;
    let managed = |pod: &Arc<Watched>| pod.managed().map(|pod| key(&pod.namespace, &pod.name));
    for pod in pods.select(managed).into_iter().flatten() {
        rehearsals.run(&Cause::new("Pod", &pod), provision::reconcile(&cluster, &pod)).await;
    }
    let rounds = scaling::Rounds { statistics: connection.client(DEFAULT_USER_AGENT, None), period: scaling_period };
    let failures = rehearsals.run(&Cause::new("Scaling", ""), async { Ok(rounds.round(&cluster).await) }).await;
    failures.into_iter().flatten().for_each(|error| report.unread("how full the disks are", error));
    for job in jobs.select(|job: &Arc<Job>| Some(key(&job.namespace, &job.name))).into_iter().flatten() {
        rehearsals.run(&Cause::new("Job", &job), hot_plug::conclude(&cluster, &job)).await;
    }
    let hot_plug = HotPlug::new(&cluster, given(helper_image));
    for namespace in namespaces(&cluster) {
        let cause = Cause::new("Namespace", &namespace);
        rehearsals.run(&cause, ledger::reconcile(&cluster, &namespace)).await;
        rehearsals.run(&cause, hot_plug.reconcile(&namespace)).await;
    }
    Ok(())
}

fn namespaces(Cluster { configs, claims, pods, .. }: &Cluster) -> BTreeSet<String> {
    let all = [
        configs.select(|config: &Arc<Config>| Some(config.namespace.clone())),
        claims.select(|claim: &Arc<Claim>| Some(claim.namespace.clone())),
        pods.select(|pod| pod.holder().map(|holder| holder.namespace.clone())),
    ];
    all.into_iter().flatten().flatten().collect()
}

/// A claim is its DiskConfig's doing. A holder, its budget and a Job are their claim's.
fn cause_of(object: &Value) -> Option<Cause> {
    let (metadata, selected) = (&object["metadata"], &object["spec"]["selector"]["matchLabels"]);
    let namespace = metadata["annotations"][names::NAMESPACE].as_str().or(metadata["namespace"].as_str())?;
    if let Some(config) = metadata["labels"][names::CONFIG_LABEL].as_str() {
        return Some(Cause::new("DiskConfig", key(namespace, config)));
    }
    let claim = [&metadata["labels"], &metadata["annotations"], selected]
        .into_iter()
        .find_map(|map| map[names::CLAIM].as_str())?;
    Some(Cause::new("PersistentVolumeClaim", key(namespace, claim)))
}
