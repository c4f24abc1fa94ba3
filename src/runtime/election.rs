//! The `--leader-elect*` flags that Kubernetes' own components share.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};

use super::{
    client::Client,
    flags,
    leader::{Elector, Timing},
    shutdown::Shutdown,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Leader election")]
#[group(id = "election")]
pub struct Flags {
    /// Act only while holding the lease
    #[arg(long = "leader-elect", default_value = "true")]
    is_on: bool,
    /// The lease's name [default: the Go program's]
    #[arg(long = "leader-elect-resource-name", value_name = "NAME")]
    lease: Option<String>,
    /// The lease's namespace
    #[arg(long = "leader-elect-resource-namespace", value_name = "NAMESPACE", default_value = "kube-system")]
    lease_namespace: String,
    #[arg(long = "leader-elect-resource-lock", default_value = "leases", hide = true)]
    lock: String,
    /// How long others wait for a silent leader
    #[arg(long = "leader-elect-lease-duration", value_name = "DURATION")]
    #[arg(default_value = "15s", value_parser = flags::duration)]
    lease_duration: Duration,
    /// How long a leader goes on without having renewed
    #[arg(long = "leader-elect-renew-deadline", value_name = "DURATION")]
    #[arg(default_value = "10s", value_parser = flags::duration)]
    renew_deadline: Duration,
    /// Time between renewals
    #[arg(long = "leader-elect-retry-period", value_name = "DURATION")]
    #[arg(default_value = "2s", value_parser = flags::duration)]
    retry_period: Duration,
}

/// The lease's namespace, name and timing, unless election is off.
pub struct Election(Option<(String, String, Timing)>);

impl Flags {
    /// The lease's namespace and name, even while election is off.
    pub fn place(&self, default_lease: &str) -> (String, String) {
        let namespace = flags::given(Some(self.lease_namespace.clone())).or_else(super::pod::namespace);
        let name = flags::given(self.lease.clone());
        (namespace.unwrap_or_else(|| "kube-system".into()), name.unwrap_or_else(|| default_lease.into()))
    }

    pub fn check(self, default_lease: &str) -> Result<Election> {
        let Self { is_on, lease, lease_namespace, lock, lease_duration, renew_deadline, retry_period } = self;
        if !is_on {
            return Ok(Election(None));
        }
        ensure!(matches!(&*lock, "" | "leases"), "--leader-elect-resource-lock is {lock:?}: only leases is supported");
        let timing = Timing { lease_duration, renew_deadline, retry_period }.check();
        let namespace = flags::given(Some(lease_namespace)).or_else(super::pod::namespace);
        Ok(Election(Some((
            namespace.context("--leader-elect-resource-namespace must not be empty outside a pod")?,
            flags::given(lease).unwrap_or_else(|| default_lease.into()),
            timing.context("the --leader-elect-* flags")?,
        ))))
    }
}

impl Election {
    pub const OFF: Self = Self(None);

    pub fn lease(&self) -> Option<&str> {
        self.0.as_ref().map(|(_, name, _)| name.as_str())
    }

    /// The lease's namespace and name.
    pub fn place(&self) -> Option<(&str, &str)> {
        self.0.as_ref().map(|(namespace, name, _)| (namespace.as_str(), name.as_str()))
    }

    /// The same election, for another lease.
    pub fn with_lease(&self, name: &str) -> Self {
        Self(self.0.as_ref().map(|(namespace, _, timing)| (namespace.clone(), name.into(), *timing)))
    }

    /// Runs `work` as the leader. `client` should have no rate limit.
    pub async fn lead(self, client: Client, shutdown: &Shutdown, work: impl Future<Output = Result<()>>) -> Result<()> {
        let Some(elector) = self.elector(client) else { return work.await };
        elector.lead(shutdown, work).await
    }

    pub fn elector(self, client: Client) -> Option<Elector> {
        self.0.map(|(namespace, name, timing)| Elector::new(client, namespace, name, timing))
    }
}
