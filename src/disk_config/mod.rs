//! Stands in for Discoblocks: gives pods the disks that a DiskConfig declares, and grows them before they fill.
//!
//! Every replica serves the webhooks, which write nothing. The leader runs the controllers.

pub mod api;
mod classes;
mod cluster;
mod controllers;
pub mod doctor;
mod driver;
pub mod helpers;
mod hot_plug;
mod ledger;
mod meters;
mod mount_points;
mod names;
mod observed;
pub mod permissions;
mod preview;
mod provision;
mod report;
mod scaling;
mod webhook;

use std::{env, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use tokio::task::JoinSet;
use tracing::info;

pub use self::preview::plan;
use self::{cluster::Cluster, controllers::Controllers, driver::Supported, report::Reporter, webhook::Rules};
use crate::runtime::{
    client::{Connection, DEFAULT_USER_AGENT, Rate, Source},
    events::Recorder,
    flags::{self, given},
    leader::{Elector, Timing},
    pod,
    server::{self, Health},
    shutdown::Shutdown,
};

const RATE: Rate = Rate { qps: 50.0, burst: 100 };
/// controller-runtime's, which Discoblocks keeps.
const ELECTION: Timing = Timing {
    lease_duration: Duration::from_secs(15),
    renew_deadline: Duration::from_secs(10),
    retry_period: Duration::from_secs(2),
};
/// Where Discoblocks installs itself.
const USUAL_HOME: &str = "kube-system";

#[derive(clap::Args)]
#[command(after_help = "\
Environment:
  SUPPORTED_CSI_DRIVERS  The provisioners that a DiskConfig may use, joined by commas
  MUTATOR_STRICT_MODE    If true, a pod that cannot get its disks is refused, and not admitted without them
  SCHEDULER_STRICT_MODE  If true, pods require a node that runs their CSI driver, and do not just prefer one")]
pub struct Flags {
    /// Kubeconfig of the cluster [default: KUBECONFIG, else the pod's account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<String>,
    /// Address of /metrics; 0 turns it off
    #[arg(long, value_name = "HOST:PORT", default_value = ":8080")]
    metrics_bind_address: String,
    /// Address of /healthz and /readyz; 0 turns it off
    #[arg(long, value_name = "HOST:PORT", default_value = ":8081")]
    health_probe_bind_address: String,
    /// Run the controllers only while holding the lease
    #[arg(long)]
    leader_elect: bool,
    /// Where the lease is [default: the pod's namespace]
    #[arg(long, value_name = "NAMESPACE")]
    leader_election_namespace: Option<String>,
    /// Time between looks at how full the disks are
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = flags::positive_duration)]
    scaling_period: Duration,
    /// The deckhand image that holders and mount Jobs run [default: that of this pod]
    #[arg(long, value_name = "IMAGE")]
    helper_image: Option<String>,
    #[command(flatten)]
    webhook: webhook::Flags,
}

pub async fn run(flags: Flags) -> Result<()> {
    Shutdown::by_signal(async |shutdown| start(flags, shutdown).await).await
}

async fn start(flags: Flags, shutdown: &Shutdown) -> Result<()> {
    let Flags {
        kubeconfig,
        metrics_bind_address,
        health_probe_bind_address,
        leader_elect,
        leader_election_namespace,
        scaling_period,
        helper_image,
        webhook,
    } = flags;
    let rules = rules()?;
    let namespace: Option<String> = given(leader_election_namespace).or_else(pod::namespace);
    let home = home(namespace.clone());
    let lease_namespace = leader_elect.then(|| namespace.context("outside a pod, pass --leader-election-namespace"));
    let lease_namespace = lease_namespace.transpose()?;
    let port = webhook.bind().await?;
    info!(program = "disk-config", version = env!("CARGO_PKG_VERSION"), "starting");

    let connecting = Connection::open(Source::from_flag(kubeconfig));
    let Some(connection) = shutdown.unless_requested(connecting).await.transpose()? else { return Ok(()) };
    let limited = || connection.client(DEFAULT_USER_AGENT, Some(RATE));
    let unlimited = connection.client(DEFAULT_USER_AGENT, None);

    let (mut tasks, health) = (JoinSet::new(), Health::default());
    let (recorder, writer) = Recorder::beside(limited(), names::CONTROLLER);
    tasks.spawn(writer);
    let cluster = Arc::new(Cluster::new(limited(), home, Reporter::new(recorder)));
    let controllers = Controllers::new(cluster.clone(), &mut tasks);
    port.serve(cluster, rules, &health, &mut tasks);

    health.unready_at(shutdown);
    server::serve_plain(&metrics_bind_address, &health_probe_bind_address, health, &mut tasks).await?;

    let scaling = scaling::Rounds { statistics: unlimited.clone(), period: scaling_period };
    let work = shutdown.drain(Box::pin(controllers.run(scaling, given(helper_image), shutdown)));
    match lease_namespace {
        Some(namespace) => {
            Elector::new(unlimited, namespace, names::CONTROLLER.into(), ELECTION).lead(shutdown, work).await
        }
        None => work.await,
    }
}

fn home(lease_namespace: Option<String>) -> String {
    pod::namespace().or(lease_namespace).unwrap_or_else(|| USUAL_HOME.into())
}

fn rules() -> Result<Rules> {
    Ok(Rules {
        supported: Supported::parse(&variable("SUPPORTED_CSI_DRIVERS")),
        refuses_pods: switch("MUTATOR_STRICT_MODE")?,
        requires_driver: switch("SCHEDULER_STRICT_MODE")?,
    })
}

fn variable(name: &str) -> String {
    env::var_os(name).unwrap_or_default().to_string_lossy().into_owned()
}

fn switch(name: &str) -> Result<bool> {
    let value = variable(name);
    Ok(!value.is_empty() && flags::boolean(&value).with_context(|| format!("{name} is {value:?}"))?)
}
