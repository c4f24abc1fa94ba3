//! A klusterlet operator under test, on a cluster of its own.

use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::control_plane::{must, namespace};
use crate::object::{condition, text};
use crate::process::read_log;
use crate::{AuditedRequest, ControlPlane, Credential, PATIENCE, Port, Probe, Process, Sandbox, poll};

/// Where an operator that is not in a pod looks for the pull secret and the TLS profile.
pub const OPERATOR_NAMESPACE: &str = "open-cluster-management";

const API_VERSION: &str = "operator.open-cluster-management.io/v1";
const LOG: &str = "operator";

/// It runs as the account, and with the rights, that `config/klusterlet` gives it. The cluster has no controllers, so
/// no pod starts and a deleted namespace stays terminating.
pub struct Operator {
    process: Option<Process>,
    binary: PathBuf,
    flags: Vec<String>,
    port: Port,
    sandbox: Sandbox,
    cluster: ControlPlane,
}

impl Operator {
    pub fn new(binary: impl AsRef<Path>) -> Result<Self> {
        let (cluster, sandbox, port) = (ControlPlane::start("own", &[])?, Sandbox::new()?, Port::reserve()?);
        cluster.api().apply(&namespace(OPERATOR_NAMESPACE))?;
        cluster.api().apply_yaml(include_str!("../../../../config/klusterlet/crd.yaml"))?;
        cluster.api().apply_yaml(include_str!("../../../../config/klusterlet/rbac.yaml"))?;
        let user = format!("system:serviceaccount:{OPERATOR_NAMESPACE}:klusterlet");
        let list_nodes = json!({"verb": "list", "resource": "nodes"});
        poll(PATIENCE, || cluster.allows(&user, &json!([]), &list_nodes).unwrap_or(false))
            .context("the operator's rights never took effect")?;
        let token = cluster.issue_token(OPERATOR_NAMESPACE, "klusterlet")?;
        let kubeconfig = sandbox.write("kubeconfig", cluster.kubeconfig(Credential::Token(token)).to_yaml())?;
        let flags = vec![
            format!("--kubeconfig={}", kubeconfig.display()),
            format!("--namespace={OPERATOR_NAMESPACE}"),
            format!("--listen={port}"),
        ];
        Ok(Self { process: None, binary: binary.as_ref().to_owned(), flags, port, sandbox, cluster })
    }

    /// Adds flags for the next start. Of a repeated one, the last counts.
    pub fn args(&mut self, flags: &[impl ToString]) -> &mut Self {
        self.flags.extend(flags.iter().map(ToString::to_string));
        self
    }

    /// Makes the operator believe that its pod is in this namespace.
    #[track_caller]
    pub fn live_in(&mut self, namespace: &str) -> &mut Self {
        must(self.sandbox.write("namespace", namespace));
        self
    }

    pub fn binary(&mut self, binary: impl AsRef<Path>) -> &mut Self {
        binary.as_ref().clone_into(&mut self.binary);
        self
    }

    #[track_caller]
    pub fn start(&mut self) -> &mut Self {
        let mut command = must(self.sandbox.command(&self.binary));
        command.env("DECKHAND_SERVICE_ACCOUNT_DIR", self.sandbox.dir());
        self.process = Some(must(self.sandbox.spawn(LOG, command.arg("klusterlet").args(&self.flags))));
        self
    }

    #[track_caller]
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the operator has been started")
    }

    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.process().terminate()
    }

    /// The output of every start so far.
    pub fn log(&self) -> String {
        read_log(&self.sandbox.log_path(LOG))
    }

    pub fn probe(&self) -> Probe {
        Probe::new(self.port.address())
    }

    pub fn cluster(&self) -> &ControlPlane {
        &self.cluster
    }

    #[track_caller]
    pub fn requests(&self) -> Vec<AuditedRequest> {
        self.cluster.requests_of(&format!("system:serviceaccount:{OPERATOR_NAMESPACE}:klusterlet"))
    }

    /// Creates or replaces a Secret, and its namespace if need be.
    #[track_caller]
    pub fn put_secret(&self, in_namespace: &str, name: &str, data: &[(&str, &str)]) {
        self.cluster.apply(&namespace(in_namespace));
        let data: Value = data.iter().map(|(key, value)| (*key, BASE64_STANDARD.encode(value))).collect();
        let metadata = json!({"namespace": in_namespace, "name": name});
        self.cluster.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}));
    }

    pub fn klusterlet_path(name: &str) -> String {
        format!("/apis/{API_VERSION}/klusterlets/{name}")
    }

    /// Creates the Klusterlet, or replaces its whole spec.
    #[track_caller]
    pub fn put_klusterlet(&self, name: &str, spec: &Value) -> Value {
        let klusterlet =
            json!({"apiVersion": API_VERSION, "kind": "Klusterlet", "metadata": {"name": name}, "spec": spec});
        self.cluster.apply(&klusterlet)
    }

    #[track_caller]
    pub fn klusterlet(&self, name: &str) -> Option<Value> {
        self.cluster.get(&Self::klusterlet_path(name))
    }

    /// Waits until a condition reads `Status/Reason`, and returns it. `Applied` must be about the present generation.
    #[track_caller]
    pub fn wait_condition(&self, name: &str, kind: &str, expected: &str) -> Value {
        let reached = |klusterlet: Value| {
            let is_current = klusterlet["status"]["observedGeneration"] == klusterlet["metadata"]["generation"];
            let found = condition(&klusterlet, kind).filter(|_| is_current || kind != "Applied")?;
            (format!("{}/{}", text(&found["status"]), text(&found["reason"])) == expected).then(|| found.clone())
        };
        let Some(found) = poll(PATIENCE, || self.klusterlet(name).and_then(reached)) else {
            let conditions = &self.klusterlet(name).unwrap_or_default()["status"]["conditions"];
            panic!("Klusterlet {name} never had {kind}={expected}; its conditions are {conditions:#}")
        };
        found
    }

    #[track_caller]
    pub fn wait_applied(&self, name: &str) {
        self.wait_condition(name, "Applied", "True/KlusterletApplied");
    }

    /// Deletes the Klusterlet, and waits until its finalizers have let it go.
    #[track_caller]
    pub fn remove_klusterlet(&self, name: &str) {
        self.cluster.delete(&Self::klusterlet_path(name));
        crate::eventually(&format!("Klusterlet {name} is gone"), || self.klusterlet(name).is_none());
    }
}
