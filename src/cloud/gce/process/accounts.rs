//! Who the process and each of its controllers are to the API server.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use anyhow::Result;

use crate::{
    plan::Mode,
    runtime::{
        client::{Account, Client, Connection, DEFAULT_USER_AGENT, Rate, Source},
        flags::given,
    },
};

/// Holds the controllers' service accounts.
pub const NAMESPACE: &str = "kube-system";

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
#[group(id = "gce-cluster")]
pub struct Flags {
    /// Kubeconfig of the cluster [default: KUBECONFIG, else the pod's account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<String>,
    /// The API server's address, in place of the kubeconfig's
    #[arg(long, value_name = "URL")]
    master: Option<String>,
    /// Requests a second, for each controller
    #[arg(long, value_name = "QPS", default_value_t = 20.0)]
    kube_api_qps: f64,
    /// Requests that a controller may send at once after a rest
    #[arg(long, value_name = "COUNT", default_value_t = 30)]
    kube_api_burst: u32,
    /// Let each controller write as a service account of its own in kube-system
    #[arg(long)]
    pub use_service_account_credentials: bool,
}

impl Flags {
    pub fn source(&self) -> Source {
        let source = Source::from_flag(self.kubeconfig.clone());
        match given(self.master.clone()) {
            Some(server) => Source::Redirected { source: Box::new(source), server },
            None => source,
        }
    }
}

pub struct Accounts {
    connection: Arc<Connection>,
    /// Shows no certificate, which the server would prefer to a controller's token.
    anonymous: Option<Arc<Connection>>,
    by_name: RefCell<HashMap<&'static str, Arc<Account>>>,
    rate: Rate,
}

impl Accounts {
    pub async fn connect(flags: Flags, mode: Mode) -> Result<Self> {
        let source = flags.source();
        let Flags { kube_api_qps, kube_api_burst, use_service_account_credentials, .. } = flags;
        // Asking for a token is a write, and may create the account.
        let anonymous = if use_service_account_credentials && mode == Mode::Apply {
            Some(Connection::open(Source::Anonymous(Box::new(source.clone()))).await?)
        } else {
            None
        };
        let rate = Rate { qps: kube_api_qps, burst: kube_api_burst };
        Ok(Self { connection: Connection::open(source).await?, anonymous, by_name: RefCell::default(), rate })
    }

    /// The process itself. Like every client from here, it has a rate limit of its own.
    pub fn own(&self) -> Client {
        self.connection.client(DEFAULT_USER_AGENT, Some(self.rate))
    }

    pub fn for_leases(&self) -> Client {
        self.connection.client(DEFAULT_USER_AGENT, None)
    }

    pub fn of(&self, name: &'static str) -> Client {
        let Some(anonymous) = &self.anonymous else { return self.own() };
        let mut accounts = self.by_name.borrow_mut();
        let account = accounts.entry(name).or_insert_with(|| Account::new(self.own(), NAMESPACE, name));
        anonymous.client(DEFAULT_USER_AGENT, Some(self.rate)).acting_as(account.clone())
    }
}
