//! `deckhand disk-config` under test, with an account of its own and the environment of the kustomize base.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{Cluster, DRIVER, HOME};
use crate::cloud::Manager;
use crate::control_plane::must;
use crate::object::{name, text};
use crate::{Api, AuditedRequest, Credential, Kubeconfig, Port, Probe, Process, server_identity, yaml};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rights {
    All,
    /// Without those of `added-rbac.yaml`, as after a change of the image alone.
    Inherited,
    None,
}

/// Its [`Manager`] sets flags and the environment, and runs the process.
pub struct Installation {
    manager: Manager,
    cluster: Arc<Cluster>,
    account: String,
    webhooks: Port,
    metrics: Port,
    health: Port,
}

impl Installation {
    /// The paths of the validating and the mutating configuration.
    pub fn configurations() -> [String; 2] {
        let root = "/apis/admissionregistration.k8s.io/v1";
        ["validating", "mutating"]
            .map(|kind| format!("{root}/{kind}webhookconfigurations/discoblocks-{kind}-webhook-configuration"))
    }

    pub fn new(cluster: &Arc<Cluster>, binary: impl AsRef<Path>, rights: Rights) -> Result<Self> {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let account = format!("manager-{}", NEXT.fetch_add(1, Ordering::Relaxed));
        for mut object in yaml::documents(include_str!("../../../../config/disk-config/rbac.yaml"))? {
            if text(&object["kind"]).ends_with("Binding") {
                if rights == Rights::None || (rights == Rights::Inherited && name(&object).ends_with("-added")) {
                    continue;
                }
                object["metadata"]["name"] = json!(format!("{account}:{}", name(&object)));
                object["subjects"][0]["name"] = json!(account);
            }
            cluster.api().apply(&object)?;
        }
        let kubeconfig = cluster.kubeconfig(Credential::Token(cluster.issue_token(HOME, &account)?));
        let (webhooks, metrics, health) = (Port::reserve()?, Port::reserve()?, Port::reserve()?);
        let mut manager = Manager::new(binary, Some("disk-config"), &kubeconfig)?;
        manager
            .flag(format!("--webhook-bind-address={webhooks}"))
            .flag(format!("--metrics-bind-address={metrics}"))
            .flag(format!("--health-probe-bind-address={health}"))
            .env("SUPPORTED_CSI_DRIVERS", format!("ebs.csi.aws.com, csi.storageos.com, {DRIVER}"))
            .env("MUTATOR_STRICT_MODE", "true")
            .env("SCHEDULER_STRICT_MODE", "true")
            .write("namespace", HOME);
        Ok(Self { manager, cluster: Arc::clone(cluster), account, webhooks, metrics, health })
    }

    /// Plays cert-manager: puts a new pair in the default folder and its authority in both configurations. Returns a
    /// client that trusts it and calls the webhooks directly.
    pub fn mount_certificate(&self) -> Result<Api> {
        let (identity, authority) = server_identity()?;
        let folder = self.dir().join("k8s-webhook-server/serving-certs");
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("tls.key"), identity.key)?;
        fs::write(folder.join("tls.crt"), identity.certificate)?;
        for path in Self::configurations() {
            let mut configuration = self.cluster.api().get(&path)?.context("a webhook is not registered")?;
            configuration["webhooks"][0]["clientConfig"]["caBundle"] = json!(BASE64_STANDARD.encode(&authority));
            self.cluster.api().replace(&path, &configuration)?;
        }
        let (server, credential) = (format!("https://{}", self.webhooks), Credential::Token("unused".into()));
        Api::new(&Kubeconfig { name: "webhooks".into(), server, authority, credential })
    }

    /// Starts the process, and waits until the API server gets answers from both webhooks.
    pub fn serve(&mut self) -> Result<&mut Self> {
        self.manager.start();
        self.wait_serving()
    }

    pub fn wait_serving(&mut self) -> Result<&mut Self> {
        self.cluster.send_webhooks_to(self.webhooks.address())?;
        let (api, health) = (self.cluster.api(), &self.health);
        let spec = json!({"schedulerName": "discoblocks-scheduler", "containers": [{"name": "a", "image": "a"}]});
        let pod = json!({"metadata": {"name": "trial"}, "spec": spec});
        let config = json!({
            "apiVersion": "discoblocks.ondat.io/v1",
            "kind": "DiskConfig",
            "metadata": {"name": "trial"},
            "spec": {"podSelector": {}},
        });
        self.manager.process().wait_until("both webhooks answer", || {
            get(health, "/readyz").filter(|(status, _)| *status == 200)?;
            let pod = api.post(&format!("/api/v1/namespaces/{HOME}/pods?dryRun=All"), &pod).ok()?;
            let configs = format!("/apis/discoblocks.ondat.io/v1/namespaces/{HOME}/diskconfigs?dryRun=All");
            let refusal = format!("{:#}", api.post(&configs, &config).err()?);
            (pod["spec"]["schedulerName"] == "default-scheduler" && refusal.contains("spec.storageClassName"))
                .then_some(())
        })?;
        Ok(self)
    }

    /// A further process, which the API server sends new webhook connections to. It listens on the port alone.
    #[track_caller]
    pub fn successor(&self, name: &str) -> (Process, Port) {
        let port = must(Port::reserve());
        must(self.cluster.send_webhooks_to(port.address()));
        let webhooks = format!("--webhook-bind-address={port}");
        (self.replica(name, &[&webhooks, "--metrics-bind-address=0", "--health-probe-bind-address=0"]), port)
    }

    /// Its service account, in [`HOME`].
    pub fn account(&self) -> &str {
        &self.account
    }

    /// For the webhooks' port.
    pub fn probe(&self) -> Probe {
        Probe::new(self.webhooks.address())
    }

    /// The status and the body, or `None` if the port is closed.
    pub fn health(&self, path: &str) -> Option<(u16, String)> {
        get(&self.health, path)
    }

    pub fn metrics(&self) -> Option<String> {
        get(&self.metrics, "/metrics").map(|(_, body)| body)
    }

    #[track_caller]
    pub fn requests(&self) -> Vec<AuditedRequest> {
        self.cluster.requests_of(&format!("system:serviceaccount:{HOME}:{}", self.account))
    }

    /// [`serve`](Self::serve), for a test.
    #[track_caller]
    pub fn up(&mut self) -> &mut Self {
        must(self.serve())
    }
}

fn get(port: &Port, path: &str) -> Option<(u16, String)> {
    let (mut stream, mut reply) = (TcpStream::connect(port.address()).ok()?, String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    stream.read_to_string(&mut reply).ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
}

impl Deref for Installation {
    type Target = Manager;

    fn deref(&self) -> &Manager {
        &self.manager
    }
}

impl DerefMut for Installation {
    fn deref_mut(&mut self) -> &mut Manager {
        &mut self.manager
    }
}
