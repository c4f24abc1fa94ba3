//! The agent's credential for the hub: what it should be, and whether the one on disk is.

mod enrolment;
mod kubeconfig;
mod renewal;
mod request;
mod secret;
mod standing;

use std::{fs, path::PathBuf};

use anyhow::{Context as _, Result, ensure};
use k8s_openapi::jiff::Timestamp;

pub use self::{
    enrolment::{Enrolment, Progress, Signing},
    kubeconfig::{Endpoint, User},
    renewal::Renewal,
    request::{CLIENT_SIGNER, Request},
    secret::HubSecret,
    standing::Standing,
};
use super::flags::{Driver, Options};
use crate::{
    ocm::agent::{Identity, Settings},
    runtime::{
        files,
        secret::{self as secrets, Data, Secret},
        tls,
        x509::{Certificate, Subject},
    },
};

pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";
pub const KUBECONFIG: &str = "kubeconfig";
pub const CLUSTER_NAME: &str = "cluster-name";
const AGENT_NAME: &str = "agent-name";

pub struct HubCredential {
    pub identity: Identity,
    pub bootstrap: PathBuf,
    /// The hub, as the bootstrap kubeconfig named it at start.
    pub endpoint: Endpoint,
    driver: Driver,
    folder: PathBuf,
    kubeconfig: PathBuf,
}

impl HubCredential {
    pub(super) fn new(settings: &Settings, options: &Options, identity: Identity, bootstrap: PathBuf) -> Result<Self> {
        Ok(Self {
            identity,
            endpoint: Endpoint::read(&bootstrap)?,
            bootstrap,
            driver: options.driver.clone(),
            folder: settings.hub_folder.clone(),
            kubeconfig: settings.hub_kubeconfig.clone(),
        })
    }

    pub fn request(&self) -> Request {
        let Identity { cluster, agent_id } = &self.identity;
        let group = format!("system:open-cluster-management:{cluster}");
        let subject = Subject {
            common_name: format!("{group}:{agent_id}"),
            organizations: [group, "system:open-cluster-management:managed-clusters".into()].into(),
            ..Subject::default()
        };
        Request { cluster: cluster.clone(), addon: None, signer: CLIENT_SIGNER.into(), subject }
    }

    /// The Secret's keys, apart from the certificate and its key.
    fn companions(&self) -> Data {
        let user = match &self.driver {
            Driver::Csr => User::Certificate,
            Driver::AwsIrsa { hub, role_suffix } => User::AwsRole { hub, role_suffix },
        };
        secrets::data([
            (KUBECONFIG, self.endpoint.kubeconfig(&user)),
            (CLUSTER_NAME, self.identity.cluster.clone()),
            (AGENT_NAME, self.identity.agent_id.clone()),
        ])
    }

    /// Says why the files cannot be used, if they cannot.
    pub fn check(&self) -> Result<()> {
        ensure!(self.kubeconfig.exists(), "there is no hub kubeconfig");
        ensure!(
            Endpoint::read(&self.kubeconfig)? == Endpoint::read(&self.bootstrap)?,
            "the hub kubeconfig and the bootstrap kubeconfig differ in their cluster's name, server, proxy or CA"
        );
        if matches!(self.driver, Driver::AwsIrsa { .. }) {
            return Ok(());
        }
        let read = |name| fs::read(self.folder.join(name)).with_context(|| format!("read {name}"));
        let pem = read(CERTIFICATE)?;
        tls::key_pair(&pem, &read(KEY)?)?;
        let Certificate { subject, not_after, .. } = Certificate::from_pem_chain(&pem)?;
        ensure!(Timestamp::now() <= not_after, "the client certificate expired at {not_after}");
        let user = subject.common_name;
        ensure!(user == self.request().subject.common_name, "the client certificate is for {user}");
        Ok(())
    }

    /// Waits until the bootstrap kubeconfig describes the hub differently.
    pub async fn hub_changed(&self) {
        while Endpoint::read(&self.bootstrap).ok().is_none_or(|now| now == self.endpoint) {
            tokio::time::sleep(files::POLL_PERIOD).await;
        }
    }
}

/// Whether `secret` has the right values under the keys that go with its certificate or token.
pub fn holds_companions(secret: &Secret, companions: &Data) -> bool {
    companions.iter().all(|(key, wanted)| match key.as_str() {
        KUBECONFIG => kubeconfig::is_equivalent(secret.get(key), &wanted.0),
        _ => secret.get(key) == wanted.0,
    })
}
