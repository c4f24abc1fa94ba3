//! One agent under test, with names, credentials and a network path of its own.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Output};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{AGENT_NAMESPACE, ALL_CLUSTERS_GROUP, BOOTSTRAP_NAMESPACE, CLUSTER_LABEL, CLUSTERS, CSRS, cluster_group};
use crate::control_plane::{must, namespace};
use crate::digest::sha256_hex;
use crate::object::is_true;
use crate::process::{output_of, read_log};
use crate::{
    Admission, AuditedRequest, ControlPlane, Credential, Kubeconfig, Lab, Port, Probe, Process, Relay, Sandbox, Subject,
};

const LOG: &str = "agent";

/// Prepared by [`new`](Self::new), adjusted by its setters, then [`start`](Self::start)ed. Its state survives a stop,
/// so the same or another binary can take over. When a test panics, the end of the agent's log is printed.
pub struct Agent {
    process: Option<Process>,
    binary: PathBuf,
    subcommand: &'static [&'static str],
    flags: Vec<String>,
    env: Vec<(String, OsString)>,
    cluster: String,
    port: Port,
    hub_relay: Relay,
    managed_relay: Option<Relay>,
    bootstrap: Kubeconfig,
    kubeconfig: Kubeconfig,
    sandbox: Sandbox,
    lab: Lab,
}

/// A second pod of the same agent, for leader election.
pub struct Replica {
    pub process: Process,
    pub port: Port,
}

impl Agent {
    /// An agent for a cluster with a name that no other test has.
    #[track_caller]
    pub fn new(lab: &Lab, binary: impl AsRef<Path>) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        must(Self::named(lab, binary, &format!("cluster-{}", NEXT.fetch_add(1, Ordering::Relaxed))))
    }

    pub fn named(lab: &Lab, binary: impl AsRef<Path>, cluster: &str) -> Result<Self> {
        let (hub, managed) = (lab.hub(), lab.managed());
        let hub_relay = Relay::start(hub.port())?;
        let bootstrap = hub.kubeconfig(Credential::Token(hub.issue_token(BOOTSTRAP_NAMESPACE, cluster)?));
        let mut agent = Self {
            process: None,
            binary: binary.as_ref().to_owned(),
            subcommand: &["agent"],
            flags: Vec::new(),
            env: Vec::new(),
            cluster: cluster.to_owned(),
            port: Port::reserve()?,
            bootstrap: Kubeconfig { server: hub_relay.url(), ..bootstrap },
            kubeconfig: managed.kubeconfig(Credential::Token(managed.issue_token(AGENT_NAMESPACE, cluster)?)),
            hub_relay,
            managed_relay: None,
            sandbox: Sandbox::new()?,
            lab: lab.clone(),
        };
        agent.flags = agent.default_flags();
        agent.install()?;
        Ok(agent)
    }

    fn default_flags(&self) -> Vec<String> {
        vec![
            format!("--spoke-cluster-name={}", self.cluster),
            format!("--agent-id={}", self.agent_id()),
            format!("--kubeconfig={}", self.kubeconfig_path().display()),
            format!("--namespace={}", self.lease_namespace()),
            format!("--listen={}", self.port),
            format!("--bootstrap-kubeconfig={}", self.bootstrap_kubeconfig_path().display()),
            format!("--bootstrap-kubeconfig-secret={}", self.bootstrap_secret_name()),
            format!("--hub-kubeconfig-secret={}", self.hub_secret_name()),
            format!("--hub-kubeconfig-dir={}", self.hub_kubeconfig_dir().display()),
            format!("--workload-source-config={}", self.hub_kubeconfig_dir().join("kubeconfig").display()),
            "--disable-leader-election".to_owned(),
        ]
    }

    /// What the klusterlet operator and the kubelet would have put in place.
    fn install(&self) -> Result<()> {
        std::fs::write(self.kubeconfig_path(), self.kubeconfig.to_yaml())?;
        std::fs::write(self.bootstrap_kubeconfig_path(), self.bootstrap.to_yaml())?;
        let api = self.managed().api();
        api.apply(&namespace(&self.namespace()))?;
        api.apply(&namespace(&self.lease_namespace()))?;
        api.apply(&json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": self.bootstrap_secret_name(), "namespace": AGENT_NAMESPACE},
            "stringData": {"kubeconfig": self.bootstrap.to_yaml()},
        }))?;
        Ok(())
    }
}

/// Settings. They take effect at the next start.
impl Agent {
    /// Sets `--name=value`, in place of any earlier or default flag of that name.
    pub fn flag(&mut self, flag: &str) -> &mut Self {
        self.without_flag(flag_name(flag)).args(&[flag])
    }

    /// Appends arguments as they are, for flags that repeat.
    pub fn args(&mut self, args: &[&str]) -> &mut Self {
        self.flags.extend(args.iter().map(ToString::to_string));
        self
    }

    pub fn without_flag(&mut self, name: &str) -> &mut Self {
        self.flags.retain(|flag| flag_name(flag) != name);
        self
    }

    /// The Lease goes to [`lease_namespace`](Self::lease_namespace).
    pub fn with_leader_election(&mut self) -> &mut Self {
        self.without_flag("--disable-leader-election")
    }

    pub fn env(&mut self, name: &str, value: impl Into<OsString>) -> &mut Self {
        self.env.push((name.to_owned(), value.into()));
        self
    }

    pub fn binary(&mut self, binary: impl AsRef<Path>) -> &mut Self {
        binary.as_ref().clone_into(&mut self.binary);
        self
    }

    /// What comes before the flags, in place of `agent`.
    pub fn subcommand(&mut self, words: &'static [&'static str]) -> &mut Self {
        self.subcommand = words;
        self
    }

    /// Puts a [`managed_relay`](Self::managed_relay) between the agent and its own cluster.
    #[track_caller]
    pub fn with_managed_relay(&mut self) -> &mut Self {
        let relay = must(Relay::start(self.managed().port()));
        self.kubeconfig.server = relay.url();
        self.managed_relay = Some(relay);
        must(self.install());
        self
    }
}

/// The process.
impl Agent {
    #[track_caller]
    pub fn start(&mut self) -> &mut Self {
        must(self.try_start());
        self
    }

    pub fn try_start(&mut self) -> Result<()> {
        anyhow::ensure!(!self.is_running(), "the agent is already running");
        self.process = Some(self.sandbox.spawn(LOG, &mut self.command(self.subcommand)?)?);
        Ok(())
    }

    /// Waits until the hub shows the cluster as joined and available. That stays true across a restart.
    #[track_caller]
    pub fn wait_joined(&mut self) -> &mut Self {
        must(self.try_wait_joined());
        self
    }

    pub fn try_wait_joined(&mut self) -> Result<()> {
        let (path, api) = (self.cluster_path(), self.lab.hub().api());
        self.process.as_mut().context("the agent was never started")?.wait_until("the cluster has joined", || {
            let cluster = api.get(&path).ok()??;
            (is_true(&cluster, "ManagedClusterJoined") && is_true(&cluster, "ManagedClusterConditionAvailable"))
                .then_some(())
        })
    }

    /// The process of the latest start.
    #[track_caller]
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the agent has been started")
    }

    pub fn is_running(&mut self) -> bool {
        self.process.as_mut().is_some_and(|process| process.exit_status().is_none())
    }

    /// Sends SIGTERM and waits.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.process().terminate()
    }

    #[track_caller]
    pub fn kill(&mut self) {
        self.process().kill();
    }

    #[track_caller]
    pub fn wait_exit(&mut self) -> ExitStatus {
        self.process().wait_exit()
    }

    /// Terminates the agent if it runs, and starts it on the same state.
    #[track_caller]
    pub fn restart(&mut self) -> &mut Self {
        self.terminate();
        self.start()
    }

    /// Starts another process with the same flags, on a port and with a log of its own.
    #[track_caller]
    pub fn start_replica(&self) -> Replica {
        let port = must(Port::reserve());
        let mut command = must(self.bare_command(self.subcommand));
        command.args(self.flags.iter().filter(|flag| flag_name(flag) != "--listen")).arg(format!("--listen={port}"));
        let process = must(self.sandbox.spawn(&format!("replica-{}", port.address().port()), &mut command));
        Replica { process, port }
    }

    /// Runs a subcommand that ends by itself, such as `["plan", "agent"]`, with the agent's flags.
    #[track_caller]
    pub fn run(&self, subcommand: &[&str]) -> Output {
        must(self.command(subcommand).and_then(output_of))
    }

    fn command(&self, subcommand: &[&str]) -> Result<Command> {
        let mut command = self.bare_command(subcommand)?;
        command.args(&self.flags);
        Ok(command)
    }

    fn bare_command(&self, subcommand: &[&str]) -> Result<Command> {
        let mut command = self.sandbox.command(&self.binary)?;
        command.args(subcommand).envs(self.env.iter().map(|(name, value)| (name, value)));
        Ok(command)
    }

    /// The output of every start so far.
    pub fn log(&self) -> String {
        read_log(&self.log_path())
    }

    /// Waits until the log holds `text`.
    #[track_caller]
    pub fn wait_log(&self, text: &str) {
        crate::eventually(&format!("the log says {text:?}"), || self.log().contains(text));
    }

    pub fn probe(&self) -> Probe {
        Probe::new(self.port.address())
    }
}

/// Names and files.
impl Agent {
    /// Also the name of the cluster's namespace on the hub.
    pub fn cluster_name(&self) -> &str {
        &self.cluster
    }

    pub fn agent_id(&self) -> String {
        format!("agent-of-{}", self.cluster)
    }

    /// A namespace on the managed cluster for this test's workloads.
    pub fn namespace(&self) -> String {
        format!("{}-apps", self.cluster)
    }

    /// The value of `--namespace`.
    pub fn lease_namespace(&self) -> String {
        format!("{}-agent", self.cluster)
    }

    pub fn hub_secret_name(&self) -> String {
        format!("{}-hub-kubeconfig", self.cluster)
    }

    pub fn bootstrap_secret_name(&self) -> String {
        format!("{}-bootstrap", self.cluster)
    }

    /// The subject that the agent's hub certificate should have.
    pub fn hub_subject(&self) -> Subject {
        let group = cluster_group(&self.cluster);
        Subject::new(&format!("{group}:{}", self.agent_id()), &[&group, ALL_CLUSTERS_GROUP])
    }

    pub fn bootstrap_user(&self) -> String {
        format!("system:serviceaccount:{BOOTSTRAP_NAMESPACE}:{}", self.cluster)
    }

    /// The agent's service account on the managed cluster.
    pub fn managed_user(&self) -> String {
        format!("system:serviceaccount:{AGENT_NAMESPACE}:{}", self.cluster)
    }

    pub fn hub_hash(&self) -> String {
        sha256_hex(self.bootstrap.server.as_bytes())
    }

    pub fn flags(&self) -> &[String] {
        &self.flags
    }

    pub fn port(&self) -> &Port {
        &self.port
    }

    /// A scratch folder that lasts as long as this value.
    pub fn dir(&self) -> &Path {
        self.sandbox.dir()
    }

    pub fn log_path(&self) -> PathBuf {
        self.sandbox.log_path(LOG)
    }

    pub fn hub_kubeconfig_dir(&self) -> PathBuf {
        self.dir().join("hub-kubeconfig")
    }

    pub fn kubeconfig(&self) -> &Kubeconfig {
        &self.kubeconfig
    }

    pub fn kubeconfig_path(&self) -> PathBuf {
        self.dir().join("kubeconfig")
    }

    pub fn bootstrap_kubeconfig(&self) -> &Kubeconfig {
        &self.bootstrap
    }

    pub fn bootstrap_kubeconfig_path(&self) -> PathBuf {
        self.dir().join("bootstrap-kubeconfig")
    }
}

/// The clusters, and what the agent did there.
impl Agent {
    pub fn hub(&self) -> &ControlPlane {
        self.lab.hub()
    }

    pub fn managed(&self) -> &ControlPlane {
        self.lab.managed()
    }

    pub fn admission(&self) -> Admission {
        self.lab.admission(&self.cluster)
    }

    pub fn hub_relay(&self) -> &Relay {
        &self.hub_relay
    }

    #[track_caller]
    pub fn managed_relay(&self) -> &Relay {
        self.managed_relay.as_ref().expect("with_managed_relay has been called")
    }

    pub fn cluster_path(&self) -> String {
        format!("{CLUSTERS}/{}", self.cluster)
    }

    /// The ManagedCluster on the hub.
    #[track_caller]
    pub fn cluster(&self) -> Option<Value> {
        self.hub().get(&self.cluster_path())
    }

    /// The cluster's heartbeat on the hub.
    #[track_caller]
    pub fn cluster_lease(&self) -> Option<Value> {
        let namespace = &self.cluster;
        self.hub().get(&format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/managed-cluster-lease"))
    }

    /// The cluster's CSRs, oldest first.
    #[track_caller]
    pub fn csrs(&self) -> Vec<Value> {
        let mut csrs = self.hub().list(&format!("{CSRS}?labelSelector={CLUSTER_LABEL}%3D{}", self.cluster));
        csrs.sort_by_key(|csr| csr["metadata"]["creationTimestamp"].to_string());
        csrs
    }

    pub fn hub_secret_path(&self) -> String {
        format!("/api/v1/namespaces/{AGENT_NAMESPACE}/secrets/{}", self.hub_secret_name())
    }

    #[track_caller]
    pub fn hub_secret(&self) -> Option<Value> {
        self.managed().get(&self.hub_secret_path())
    }

    /// Requests made to the hub with the bootstrap credential.
    #[track_caller]
    pub fn bootstrap_requests(&self) -> Vec<AuditedRequest> {
        self.hub().requests_of(&self.bootstrap_user())
    }

    /// Requests made to the hub with the agent's certificate.
    #[track_caller]
    pub fn hub_requests(&self) -> Vec<AuditedRequest> {
        self.hub().requests_of(&self.hub_subject().user)
    }

    #[track_caller]
    pub fn managed_requests(&self) -> Vec<AuditedRequest> {
        self.managed().requests_of(&self.managed_user())
    }
}

fn flag_name(flag: &str) -> &str {
    flag.split_once('=').map_or(flag, |(name, _)| name)
}
