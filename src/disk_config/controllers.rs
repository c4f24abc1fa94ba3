//! Starts the watches, and says which change wakes which controller.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::task::JoinSet;

use super::{
    api::DISK_CONFIGS,
    classes,
    cluster::Cluster,
    hot_plug::{self, HotPlug},
    ledger, names,
    observed::{CLAIMS, CLASSES, Claim, JOBS, PODS, Phase, Pod, Watched},
    provision, scaling,
};
use crate::runtime::{cache::key, queue::Queue, shutdown::Shutdown, watch::Watch};

/// Lets the claims of a burst of pods share one write of their DiskConfig's status.
const GATHER: Duration = Duration::from_millis(250);
const WORKERS: usize = 8;
const ALL_CLASSES: &str = "all";

pub struct Controllers {
    cluster: Arc<Cluster>,
    /// By pod.
    provision: Queue,
    /// By namespace.
    ledger: Queue,
    classes: Queue,
    /// By namespace.
    hot_plug: Queue,
    /// By Job.
    jobs: Queue,
}

impl Controllers {
    /// Starts the watches that the webhooks need too.
    pub fn new(cluster: Arc<Cluster>, tasks: &mut JoinSet<Infallible>) -> Arc<Self> {
        let this = Arc::new(Self {
            cluster,
            provision: Queue::new("pod"),
            ledger: Queue::new("diskconfig"),
            classes: Queue::new("storageclass"),
            hot_plug: Queue::new("hot-plug"),
            jobs: Queue::new("job"),
        });
        let Cluster { client, configs, classes, claims, .. } = &*this.cluster;
        let labelled = CLAIMS.collection("").query("labelSelector", names::CONFIG_LABEL);
        tasks.spawn(claims.clone().follow(Watch::new(client, labelled), this.on(Self::claim_changed)));
        tasks.spawn(
            configs.clone().follow(Watch::new(client, DISK_CONFIGS.collection("")), this.on(Self::config_changed)),
        );
        let woken = this.clone();
        let class_changed = move |_: &str| woken.classes.add_after(ALL_CLASSES, GATHER);
        tasks.spawn(classes.clone().follow(Watch::new(client, CLASSES.collection("")), class_changed));
        this
    }

    pub fn watch_as_leader(self: &Arc<Self>, tasks: &mut JoinSet<Infallible>) {
        let Cluster { client, pods, jobs, .. } = &*self.cluster;
        let ours = JOBS.collection("").query("labelSelector", &hot_plug::job_selector());
        tasks.spawn(jobs.clone().follow(Watch::new(client, ours), self.on(Self::job_changed)));
        tasks.spawn(pods.clone().follow(Watch::new(client, PODS.collection("")), self.on(Self::pod_changed)));
    }

    pub async fn run(
        self: Arc<Self>,
        rounds: scaling::Rounds,
        image: Option<String>,
        shutdown: &Shutdown,
    ) -> Result<()> {
        let cluster = &*self.cluster;
        let Cluster { configs, classes, claims, pods, jobs, .. } = cluster;
        let mut tasks = JoinSet::new();
        self.watch_as_leader(&mut tasks);
        let listed = async { tokio::join!(configs.listed(), classes.listed(), claims.listed(), pods.listed()) };
        if shutdown.unless_requested(listed).await.is_none() {
            return Ok(());
        }

        let hot_plug = &HotPlug::new(cluster, image);
        let mounting = async {
            shutdown.unless_requested(jobs.listed()).await;
            tokio::join!(
                self.hot_plug.run(WORKERS, shutdown, |namespace| async move { hot_plug.reconcile(&namespace).await }),
                self.jobs.run(WORKERS, shutdown, |job| async move { hot_plug::conclude(cluster, &job).await }),
            )
        };
        tokio::join!(
            self.provision.run(WORKERS, shutdown, |pod| async move { provision::reconcile(cluster, &pod).await }),
            self.ledger.run(WORKERS, shutdown, |namespace| async move { ledger::reconcile(cluster, &namespace).await }),
            self.classes.run(1, shutdown, |_| classes::reconcile(cluster)),
            shutdown.unless_requested(rounds.run(cluster)),
            mounting,
        );
        Ok(())
    }

    /// Calls `changed` with an object's namespace and its key.
    fn on(self: &Arc<Self>, changed: fn(&Self, &str, &str)) -> impl Fn(&str) + Send + Sync + use<> {
        let this = self.clone();
        move |key| {
            if let Some((namespace, _)) = key.split_once('/') {
                changed(&this, namespace, key);
            }
        }
    }

    fn config_changed(&self, namespace: &str, config: &str) {
        self.ledger.add_after(namespace, GATHER);
        self.classes.add_after(ALL_CLASSES, GATHER);
        match self.cluster.configs.get(config) {
            // Another replica may have admitted pods for a DiskConfig that is new to this one.
            Some(new) if new.conditions.is_empty() => self.wake_pending(namespace, |pod| pod.belongs_to(&new)),
            Some(_) => {}
            None => {
                self.wake_pending(namespace, |pod| pod.configs.iter().any(|(_, name)| key(namespace, name) == config));
            }
        }
    }

    fn claim_changed(&self, namespace: &str, claim: &str) {
        self.ledger.add_after(namespace, GATHER);
        match self.cluster.claims.get(claim) {
            Some(claim) if claim.place.is_some() => self.hot_plug.add(namespace),
            Some(_) => {}
            // A pod may have been waiting behind a claim that was being deleted.
            None => self.wake_pending(namespace, |pod| pod.claims.iter().any(|name| key(namespace, name) == claim)),
        }
    }

    fn wake_pending(&self, namespace: &str, is_concerned: impl Fn(&Pod) -> bool) {
        let waiting = self.cluster.pods.in_namespace(namespace, |pod| {
            pod.managed().filter(|pod| pod.phase == Phase::Pending && is_concerned(pod))
        });
        waiting.into_iter().flatten().for_each(|pod| self.provision.add(key(namespace, &pod.name)));
    }

    fn pod_changed(&self, namespace: &str, pod: &str) {
        match self.cluster.pods.get(pod).as_deref() {
            Some(Watched::Unrelated) => return,
            Some(Watched::Managed(managed)) if managed.phase.is_live() => self.provision.add(pod),
            _ => {}
        }
        self.hot_plug.add(namespace);
    }

    /// A deleted Job no longer says whom it served, so every namespace with an extra disk is looked at.
    fn job_changed(&self, _: &str, job: &str) {
        self.jobs.add(job);
        let extras =
            self.cluster.claims.select(|claim: &Arc<Claim>| claim.place.is_some().then(|| claim.namespace.clone()));
        extras
            .into_iter()
            .flatten()
            .collect::<BTreeSet<_>>()
            .into_iter()
            .for_each(|namespace| self.hot_plug.add(namespace));
    }
}
