//! What the agents and the operator have in common: flags, the HTTPS port, the leader lease, and why they exit.

mod config_file;
pub mod doctor;
mod port;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use tokio::task::JoinSet;
use tracing::info;

use self::config_file::{ConfigFile, LeaderElection};
use crate::runtime::{
    client::{Connection, DEFAULT_USER_AGENT, Rate, Source},
    events::Recorder,
    files::Snapshot,
    flags::{self, given},
    leader::{Elector, Timing},
    pod,
    server::Health,
    shutdown::Shutdown,
};

#[derive(clap::Args)]
#[group(id = "process")]
pub struct Flags {
    /// Kubeconfig of the cluster that this process runs in [default: KUBECONFIG, else the pod's account]
    #[arg(long, value_name = "FILE", help_heading = "Own cluster")]
    kubeconfig: Option<String>,
    /// Where the leader lease and Events go [default: the pod's namespace]
    #[arg(long, help_heading = "Own cluster")]
    namespace: Option<String>,
    /// Requests a second, for each client
    #[arg(long, value_name = "QPS", default_value_t = 50.0, help_heading = "Own cluster")]
    kube_api_qps: f64,
    /// Requests that a client may send at once after a rest
    #[arg(long, value_name = "COUNT", default_value_t = 100, help_heading = "Own cluster")]
    kube_api_burst: u32,
    /// Exit when this file's content changes; may be repeated
    #[arg(long, value_name = "FILE", help_heading = "Own cluster")]
    terminate_on_files: Vec<String>,
    /// Settings for the port and the lease, as a `GenericOperatorConfig`; a change ends the process
    #[arg(long, value_name = "FILE", help_heading = "Own cluster")]
    config: Option<String>,

    #[command(flatten)]
    port: port::Flags,
    #[command(flatten)]
    election: Election,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Leader election")]
struct Election {
    /// Start at once, without a lease
    #[arg(long = "disable-leader-election")]
    disabled: bool,
    /// How long others wait for a silent leader
    #[arg(long = "leader-election-lease-duration", value_name = "DURATION")]
    #[arg(default_value = LEASE_DURATION, value_parser = |text: &str| duration_or(text, LEASE_DURATION))]
    lease_duration: Duration,
    /// How long a leader goes on without having renewed
    #[arg(long = "leader-election-renew-deadline", value_name = "DURATION")]
    #[arg(default_value = RENEW_DEADLINE, value_parser = |text: &str| duration_or(text, RENEW_DEADLINE))]
    renew_deadline: Duration,
    /// Time between renewals
    #[arg(long = "leader-election-retry-period", value_name = "DURATION")]
    #[arg(default_value = RETRY_PERIOD, value_parser = |text: &str| duration_or(text, RETRY_PERIOD))]
    retry_period: Duration,
}

const LEASE_DURATION: &str = "137s";
const RENEW_DEADLINE: &str = "107s";
const RETRY_PERIOD: &str = "26s";

/// The Go programs read zero as "the default" in these flags.
fn duration_or(text: &str, default: &str) -> Result<Duration> {
    flags::duration(text).and_then(|given| if given.is_zero() { flags::duration(default) } else { Ok(given) })
}

impl Election {
    fn timing(self) -> Result<Option<Timing>> {
        let Self { disabled, lease_duration, renew_deadline, retry_period } = self;
        let timing = (!disabled).then_some(Timing { lease_duration, renew_deadline, retry_period });
        timing.map(Timing::check).transpose().context("the --leader-election-* flags")
    }
}

/// The names under which one of the Go programs runs.
pub struct Program {
    pub name: &'static str,
    pub lease: &'static str,
    /// Stands in for the pod's namespace outside a pod.
    pub home: &'static str,
}

pub struct Process {
    /// The cluster that the process runs in.
    pub management: Arc<Connection>,
    pub rate: Rate,
    /// The pod's namespace, whatever `--namespace` says.
    pub home: String,
    /// Where Events and Leases go.
    pub namespace: String,
    pub events: Recorder,
    pub shutdown: Shutdown,
}

/// Serves the port, and runs `work` as the leader until shutdown.
pub async fn run(
    flags: Flags,
    program: Program,
    health: Health,
    work: impl AsyncFnOnce(Process) -> Result<()>,
) -> Result<()> {
    Shutdown::by_signal(async |shutdown| start(flags, program, health, shutdown, work).await).await
}

/// The process as a plan has it: with no port, no lease and no Events.
pub async fn look_on(
    Flags { kubeconfig, kube_api_qps, kube_api_burst, config, port, election, .. }: Flags,
    home: &str,
) -> Result<Process> {
    // What would keep the process from starting is no safe swap.
    election.timing()?;
    port.read(given::<PathBuf>(config).as_deref().map(ConfigFile::read).transpose()?.as_ref())?;
    Ok(Process {
        namespace: home.into(),
        management: Connection::open(Source::from_flag(kubeconfig)).await?,
        rate: Rate { qps: kube_api_qps, burst: kube_api_burst },
        home: pod::namespace().unwrap_or_else(|| home.into()),
        events: Recorder::discarding(),
        shutdown: Shutdown::default(),
    })
}

async fn start(
    flags: Flags,
    program: Program,
    health: Health,
    shutdown: &Shutdown,
    work: impl AsyncFnOnce(Process) -> Result<()>,
) -> Result<()> {
    let Flags { kubeconfig, namespace, kube_api_qps, kube_api_burst, terminate_on_files, config, port, election } =
        flags;
    let timing = election.timing()?;
    let config: Option<PathBuf> = given(config);
    let mut files = Snapshot::take(terminate_on_files.into_iter().map(PathBuf::from).chain(config.clone()));
    let config = config.as_deref().map(ConfigFile::read).transpose()?;
    let port = port.read(config.as_ref())?;
    info!(program = program.name, version = env!("CARGO_PKG_VERSION"), "starting");

    let connecting = Connection::open(Source::from_flag(kubeconfig));
    let Some(management) = shutdown.unless_requested(connecting).await.transpose()? else { return Ok(()) };
    let rate = Rate { qps: kube_api_qps, burst: kube_api_burst };
    let client = management.client(DEFAULT_USER_AGENT, Some(rate));
    let home = pod::namespace().unwrap_or_else(|| program.home.into());
    let namespace: Option<String> = given(namespace).or_else(pod::namespace);

    let mut tasks = JoinSet::new();
    let serving = port.serve(&client, namespace.as_deref().unwrap_or(&home), &health, &mut tasks);
    let Some(()) = shutdown.unless_requested(serving).await.transpose()? else { return Ok(()) };

    health.unready_at(shutdown);

    let (events, writer) = Recorder::new(client, namespace.clone().unwrap_or_else(|| home.clone()), program.name);
    tasks.spawn(writer);
    let stopping = shutdown.clone();
    tasks.spawn(async move {
        loop {
            let file = files.changed().await;
            info!(file = %file.display(), "a watched file changed; exiting");
            stopping.request();
        }
    });

    let renewals = management.client(DEFAULT_USER_AGENT, None);
    let process = Process {
        management,
        rate,
        namespace: namespace.clone().unwrap_or_else(|| home.clone()),
        home,
        events,
        shutdown: shutdown.clone(),
    };
    let work = shutdown.drain(Box::pin(work(process)));
    let Some(timing) = timing else { return work.await };
    let LeaderElection { name, namespace: configured, .. } =
        config.and_then(|file| file.leader_election).unwrap_or_default();
    // The Go programs' fallback outside a pod. Contending with them takes the same lease.
    let namespace = given(configured).or(namespace).unwrap_or_else(|| "openshift-config-managed".into());
    Elector::new(renewals, namespace, given(name).unwrap_or_else(|| program.lease.into()), timing)
        .lead(shutdown, work)
        .await
}
