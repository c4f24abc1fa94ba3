//! The operator that turns each Klusterlet into a running agent.
//!
//! `wanted` says what a Klusterlet stands for, `plan` what one object lacks of that, and `live` reads and writes.
//! A pass over a Klusterlet either installs or cleans up, never both, and ends with its only write to the status.

mod addons;
mod cleanup;
pub mod doctor;
mod hosted;
mod hub;
mod install;
mod layout;
mod live;
mod object;
mod pass;
mod permissions;
mod plan;
mod preview;
mod sharing;
mod status;
mod wanted;
mod writer;

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::task::JoinSet;
use tracing::warn;

use self::live::{Cluster, Mirror, Reader};
pub use self::{
    permissions::{agent_access, operator_access},
    preview::plan,
};
use super::{
    api::klusterlet::{KLUSTERLETS, Klusterlet},
    process::{self, Process, Program},
};
use crate::runtime::{
    cache::Cache,
    client::{Client, DEFAULT_USER_AGENT, Resource},
    queue::{Key, Queue},
    server::Health,
    watch::Watch,
};

const PROGRAM: Program = Program { name: "klusterlet", lease: "klusterlet-lock", home: "open-cluster-management" };
/// Watches find most changes. This finds those on a hosted Klusterlet's managed cluster, and tokens that age.
const RESYNC: Duration = Duration::from_mins(5);
/// Enough that a few managed clusters which do not answer hold up no other.
const WORKERS: usize = 8;
const NODES: Resource = Resource::new("", "v1", "nodes");

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    options: Options,
    /// Deprecated; it has no effect
    #[arg(long, hide = true)]
    skip_placeholder_hub_secret: bool,
    #[command(flatten)]
    process: process::Flags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Operator")]
struct Options {
    /// Replicas of each agent [default: 3 with several control plane nodes, else 1]
    #[arg(long, value_name = "COUNT", default_value_t = 0, hide_default_value = true, allow_negative_numbers = true)]
    deployment_replicas: i32,
    /// A label selector that finds the control plane nodes
    #[arg(long, value_name = "SELECTOR", default_value = "node-role.kubernetes.io/master=")]
    control_plane_node_label_selector: String,
    /// Neither create nor delete the namespace open-cluster-management-agent-addon
    #[arg(long)]
    disable_default_addon_namespace: bool,
    /// Copy a Klusterlet's labels to its objects and pods
    #[arg(long)]
    enable_sync_labels: bool,
}

struct Operator {
    options: Options,
    process: Process,
    client: Client,
    klusterlets: Arc<Cache<Klusterlet>>,
    control_plane_nodes: Arc<Cache<Present>>,
    mirror: Mirror,
    passes: Arc<Queue>,
    hub_checks: Arc<Queue>,
    /// By the Klusterlet's name. A pass takes its entry out while it runs.
    memories: Mutex<HashMap<Key, pass::Memory>>,
    verdicts: Mutex<HashMap<Key, hub::Verdict>>,
}

/// An object of which only the existence matters.
#[derive(Deserialize, PartialEq)]
struct Present {}

pub async fn run(Flags { options, skip_placeholder_hub_secret, process }: Flags) -> Result<()> {
    if skip_placeholder_hub_secret {
        warn!("--skip-placeholder-hub-secret is deprecated and has no effect");
    }
    process::run(process, PROGRAM, Health::default(), async |process| {
        let (shutdown, mut tasks) = (process.shutdown.clone(), JoinSet::new());
        let Some(operator) =
            shutdown.unless_requested(Operator::start(options, process, &mut tasks)).await.transpose()?
        else {
            return Ok(());
        };
        tokio::join!(
            operator.passes.run(WORKERS, &shutdown, |name| Box::pin(pass::run(&operator, name))),
            operator.hub_checks.run(WORKERS, &shutdown, |name| Box::pin(hub::check(&operator, name))),
            Box::pin(addons::run(&operator)),
        );
        Ok(())
    })
    .await
}

impl Operator {
    async fn start(options: Options, process: Process, tasks: &mut JoinSet<std::convert::Infallible>) -> Result<Self> {
        let client = process.management.client(DEFAULT_USER_AGENT, Some(process.rate));
        let (klusterlets, control_plane_nodes) =
            (Arc::<Cache<Klusterlet>>::default(), Arc::<Cache<Present>>::default());
        let passes = Arc::new(Queue::new("klusterlet"));

        let queue = passes.clone();
        tasks.spawn(klusterlets.clone().follow(Watch::new(&client, KLUSTERLETS.collection("")), move |name| {
            if !name.is_empty() {
                queue.add(name);
            }
        }));
        if options.deployment_replicas <= 0 {
            let nodes = NODES.collection("").query("labelSelector", &options.control_plane_node_label_selector);
            let (queue, klusterlets) = (passes.clone(), klusterlets.clone());
            let watch = Watch::new(&client, nodes).retry_within(Duration::from_mins(1));
            tasks.spawn(control_plane_nodes.clone().follow(watch, move |_| {
                klusterlets.all().into_iter().flatten().for_each(|(name, _)| queue.add(name));
            }));
            let _ = control_plane_nodes.first_answer().await;
        }
        let mirror = Mirror::start(&client, tasks).await;
        // What one Klusterlet may delete depends on the others.
        klusterlets.whole().await?;
        Ok(Self {
            options,
            process,
            client,
            klusterlets,
            control_plane_nodes,
            mirror,
            passes,
            hub_checks: Arc::new(Queue::new("klusterlet_hub_connection")),
            memories: Mutex::default(),
            verdicts: Mutex::default(),
        })
    }

    /// The operator's own cluster, as seen by one key of one queue.
    fn own_cluster(&self, queue: &Arc<Queue>, key: &Key) -> Cluster<'_> {
        Cluster::own(&self.client, &self.mirror, Reader(queue.clone(), key.clone()))
    }
}
