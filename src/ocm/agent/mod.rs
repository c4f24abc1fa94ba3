//! The agent on a managed cluster. Its registration half joins the hub; its work half applies the hub's work.

pub mod doctor;
mod preview;
mod registration;
mod work;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context as _, Result, ensure};
use tokio::sync::oneshot;

pub use self::{
    preview::{plan, plan_registration, plan_work},
    work::serve_evaluations,
};
use super::{
    gates,
    process::{self, Process, Program},
};
use crate::runtime::{
    client::{Connection, Rate, Source},
    feature_gates::{FeatureGates, Gate},
    flags::given,
    object::is_dns_label,
    server::Health,
};

const HOME: &str = "open-cluster-management-agent";
const WHOLE: Program = Program { name: "klusterlet-agent", lease: "klusterlet-agent-lock", home: HOME };
const REGISTRATION: Program = Program { name: "registration-agent", lease: "registration-agent-lock", home: HOME };
const WORK: Program = Program { name: "work-agent", lease: "work-agent-lock", home: HOME };

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    common: CommonFlags,
    #[command(flatten)]
    registration: registration::Flags,
    #[command(flatten)]
    work: work::Flags,
    #[command(flatten)]
    process: process::Flags,
}

#[derive(clap::Args)]
pub struct RegistrationFlags {
    #[command(flatten)]
    common: CommonFlags,
    #[command(flatten)]
    registration: registration::Flags,
    #[command(flatten)]
    process: process::Flags,
}

#[derive(clap::Args)]
pub struct WorkFlags {
    #[command(flatten)]
    common: CommonFlags,
    #[command(flatten)]
    work: work::Flags,
    #[command(flatten)]
    process: process::Flags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Agent")]
struct CommonFlags {
    /// This cluster's name on the hub [default: the one in the hub Secret, else a new UUID]
    #[arg(long, visible_alias = "cluster-name", value_name = "NAME")]
    spoke_cluster_name: Option<String>,
    /// Tells this agent from others on the same cluster [default: the one in the hub Secret, else random]
    #[arg(long, value_name = "ID")]
    agent_id: Option<String>,
    /// Kubeconfig of the managed cluster, if the agent runs outside it
    #[arg(long, value_name = "FILE")]
    spoke_kubeconfig: Option<String>,
    /// Where the hub Secret's keys are kept as files
    #[arg(long, value_name = "FOLDER", default_value = "/spoke/hub-kubeconfig")]
    hub_kubeconfig_dir: PathBuf,
    /// Kubeconfig for the hub, once joined [default: kubeconfig in --hub-kubeconfig-dir]
    #[arg(long, value_name = "FILE")]
    hub_kubeconfig: Option<String>,
    /// ManifestWork requests a second
    #[arg(long, value_name = "QPS", default_value_t = 50.0)]
    hub_kube_api_qps: f64,
    /// ManifestWork requests that may be sent at once after a rest
    #[arg(long, value_name = "COUNT", default_value_t = 100)]
    hub_kube_api_burst: u32,
    /// Name=true or Name=false, joined by commas; may be repeated
    #[arg(long, value_name = "GATES", long_help = gates::help())]
    feature_gates: Vec<String>,
}

/// What both halves are told.
struct Settings {
    cluster_name: Option<String>,
    agent_id: Option<String>,
    spoke_kubeconfig: Option<PathBuf>,
    hub_folder: PathBuf,
    hub_kubeconfig: PathBuf,
    hub_rate: Rate,
    gates: FeatureGates,
}

impl CommonFlags {
    fn read(self, known_gates: &[Gate]) -> Result<Settings> {
        let Self {
            spoke_cluster_name,
            agent_id,
            spoke_kubeconfig,
            hub_kubeconfig_dir,
            hub_kubeconfig,
            hub_kube_api_qps,
            hub_kube_api_burst,
            feature_gates,
        } = self;
        Ok(Settings {
            cluster_name: given(spoke_cluster_name).map(checked_cluster_name).transpose()?,
            agent_id: given(agent_id),
            spoke_kubeconfig: given(spoke_kubeconfig),
            hub_kubeconfig: given(hub_kubeconfig).unwrap_or_else(|| hub_kubeconfig_dir.join("kubeconfig")),
            hub_folder: hub_kubeconfig_dir,
            hub_rate: Rate { qps: hub_kube_api_qps, burst: hub_kube_api_burst },
            gates: FeatureGates::parse(&feature_gates, known_gates).context("--feature-gates")?,
        })
    }
}

fn checked_cluster_name(name: String) -> Result<String> {
    ensure!(
        is_dns_label(&name),
        "--spoke-cluster-name: {name:?} cannot name a namespace: use up to 63 lower-case letters, digits and dashes"
    );
    Ok(name)
}

impl Settings {
    async fn connect_to_spoke(&self, process: &Process) -> Result<Arc<Connection>> {
        match &self.spoke_kubeconfig {
            Some(path) => Connection::open(Source::file(path)).await,
            None => Ok(process.management.clone()),
        }
    }
}

/// Who the agent is to its hub.
#[derive(Clone)]
struct Identity {
    cluster: String,
    agent_id: String,
}

/// What registration hands to the work half.
struct Joined {
    identity: Identity,
    hub: Arc<Connection>,
}

pub async fn run(Flags { common, registration, work, process }: Flags) -> Result<()> {
    let settings = common.read(&[gates::REGISTRATION.as_slice(), &gates::WORK].concat())?;
    let (registration, work) = (registration.read(&settings)?, work.read(&settings)?);
    process::run(process, WHOLE, registration.health(), async |process| {
        let spoke = settings.connect_to_spoke(&process).await?;
        let (announce, joined) = oneshot::channel();
        let working = async {
            // No announcement means that registration has ended first.
            let Ok(joined) = joined.await else { return Ok(()) };
            Box::pin(work::run(&process, &settings, work, &spoke, Some(joined))).await
        };
        let registering = Box::pin(registration::run(&process, &settings, registration, &spoke, announce));
        tokio::try_join!(registering, working).map(drop)
    })
    .await
}

pub async fn run_registration(RegistrationFlags { common, registration, process }: RegistrationFlags) -> Result<()> {
    let settings = common.read(&gates::REGISTRATION)?;
    let registration = registration.read(&settings)?;
    process::run(process, REGISTRATION, registration.health(), async |process| {
        let spoke = settings.connect_to_spoke(&process).await?;
        Box::pin(registration::run(&process, &settings, registration, &spoke, oneshot::channel().0)).await
    })
    .await
}

pub async fn run_work(WorkFlags { common, work, process }: WorkFlags) -> Result<()> {
    let settings = common.read(&gates::WORK)?;
    let work = work.read(&settings)?;
    process::run(process, WORK, Health::default(), async |process| {
        let spoke = settings.connect_to_spoke(&process).await?;
        Box::pin(work::run(&process, &settings, work, &spoke, None)).await
    })
    .await
}
