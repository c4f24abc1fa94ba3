//! A real etcd, kube-apiserver and kube-controller-manager on loopback.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use anyhow::{Context, Result};
use rcgen::KeyPair;
use serde_json::{Value, json};

use crate::audit::{self, AuditLog};
use crate::object::text;
use crate::pki::{Authority, long_validity};
use crate::runtime::lock;
use crate::{Api, AuditedRequest, Credential, Identity, Kubeconfig, Port, Process, Sandbox, Subject, Tool};

const TOKEN_SECONDS: u32 = 30 * 24 * 3600;

/// Stops, and leaves nothing behind, when dropped or when this process ends.
///
/// Its request methods act as an administrator and panic on failure; [`api`](Self::api) has them with a `Result`.
pub struct ControlPlane {
    admin: Kubeconfig,
    api: Api,
    authority: Authority,
    audit: Mutex<AuditLog>,
    /// They end with kube-apiserver and etcd.
    daemons: Mutex<Vec<Process>>,
    api_server_flags: Vec<String>,
    port: Port,
    _etcd_ports: [Port; 2],
    sandbox: Sandbox,
}

impl ControlPlane {
    /// `controllers` are kube-controller-manager's names for them. With none, it is not started.
    pub fn start(name: &str, controllers: &[&str]) -> Result<Self> {
        // That plugin would refuse a Pod until a controller has made the namespace's default account.
        Self::start_with(name, controllers, &["--disable-admission-plugins=ServiceAccount"])
    }

    /// Like [`start`](Self::start), with these flags for kube-apiserver in place of the one that spares Pods an account.
    pub fn start_with(name: &str, controllers: &[&str], flags: &[&str]) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let (port, etcd_ports) = (Port::reserve()?, [Port::reserve()?, Port::reserve()?]);
        let authority = Authority::new()?;
        let admin = authority.issue_client(&Subject::new("admin", &["system:masters"]), long_validity())?;
        let admin = Kubeconfig {
            name: name.to_owned(),
            server: format!("https://{port}"),
            authority: authority.identity().certificate,
            credential: Credential::Certificate(admin),
        };
        write_files(&sandbox, &authority, &admin)?;
        let api = Api::new(&admin)?;

        let run = |tool: Tool, flags: Vec<String>| {
            sandbox.spawn(&format!("{name}-{}", tool.name()), sandbox.command(&tool.path()?)?.args(flags))
        };
        let mut etcd = run(Tool::Etcd, etcd_flags(&etcd_ports))?;
        etcd.wait_until("etcd listens", || std::net::TcpStream::connect(etcd_ports[0].address()).ok())?;
        let api_server_flags = api_server_flags(&port, &etcd_ports[0], flags);
        let mut api_server = run(Tool::ApiServer, api_server_flags.clone())?;
        // `/readyz` does not wait for the built-in namespaces.
        for path in ["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"] {
            api_server.wait_until(&format!("kube-apiserver serves {path}"), || api.get(path).ok().flatten())?;
        }
        let mut daemons = vec![api_server, etcd];
        if !controllers.is_empty() {
            daemons.insert(0, run(Tool::ControllerManager, controller_manager_flags(controllers))?);
        }

        let audit = Mutex::new(AuditLog::new(sandbox.log_path("audit")));
        Ok(Self {
            admin,
            api,
            authority,
            audit,
            daemons: Mutex::new(daemons),
            api_server_flags,
            port,
            _etcd_ports: etcd_ports,
            sandbox,
        })
    }

    pub fn start_scheduler(&self) -> Result<()> {
        // If it misses the event that frees a waiting pod, it would look again only after five minutes.
        let retry = "--pod-max-in-unschedulable-pods-duration=10s";
        let flags = ["--kubeconfig=kubeconfig", "--secure-port=0", "--leader-elect=false", retry];
        let mut command = self.sandbox.command(&Tool::Scheduler.path()?)?;
        lock(&self.daemons).insert(0, self.sandbox.spawn(Tool::Scheduler.name(), command.args(flags))?);
        Ok(())
    }

    /// Kills kube-apiserver, and waits until another is ready on the same etcd.
    pub fn restart_api_server(&self) -> Result<()> {
        let mut daemons = lock(&self.daemons);
        let api_server = daemons.iter_mut().nth_back(1).context("there is no kube-apiserver")?;
        api_server.kill();
        let mut command = self.sandbox.command(&Tool::ApiServer.path()?)?;
        *api_server = self.sandbox.spawn(Tool::ApiServer.name(), command.args(&self.api_server_flags))?;
        api_server.wait_until("kube-apiserver is ready again", || self.api.get("/readyz").ok().flatten()).map(drop)
    }

    /// Fails, with the end of its log, if one of the daemons has exited.
    pub fn ensure_running(&self) -> Result<()> {
        lock(&self.daemons).iter_mut().try_for_each(Process::ensure_running)
    }

    pub fn api(&self) -> &Api {
        &self.api
    }

    pub fn port(&self) -> &Port {
        &self.port
    }

    /// The CA of the server and of its clients, in PEM.
    pub fn authority(&self) -> &str {
        &self.admin.authority
    }

    pub fn admin_kubeconfig_path(&self) -> PathBuf {
        self.sandbox.dir().join("kubeconfig")
    }

    pub fn dir(&self) -> &Path {
        self.sandbox.dir()
    }

    pub fn kubeconfig(&self, credential: Credential) -> Kubeconfig {
        Kubeconfig { credential, ..self.admin.clone() }
    }

    /// A client that is not the administrator.
    #[track_caller]
    pub fn api_as(&self, credential: Credential) -> Api {
        must(Api::new(&self.kubeconfig(credential)))
    }

    /// A client certificate that this server trusts, for as long as `validity` lasts.
    #[track_caller]
    pub fn issue_certificate(&self, subject: &Subject, validity: Range<SystemTime>) -> Identity {
        must(self.authority.issue_client(subject, validity))
    }

    pub(crate) fn sign_request(&self, request: &[u8], validity: Range<SystemTime>) -> Result<String> {
        self.authority.sign_request(request, validity)
    }

    /// A token for a service account, which is created if need be.
    pub fn issue_token(&self, namespace: &str, name: &str) -> Result<String> {
        let metadata = json!({"namespace": namespace, "name": name});
        let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata});
        self.api.apply(&account)?;
        let path = format!("{}/token", self.api.path_of(&account)?);
        let reply = self.api.post(&path, &json!({"spec": {"expirationSeconds": TOKEN_SECONDS}}))?;
        Ok(text(&reply["status"]["token"]).to_owned())
    }

    /// Whether RBAC lets a user in these groups do what the `resourceAttributes` of a SubjectAccessReview describe.
    pub(crate) fn allows(&self, user: &str, groups: &Value, attributes: &Value) -> Result<bool> {
        let review = json!({"spec": {"user": user, "groups": groups, "resourceAttributes": attributes}});
        Ok(self.api.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)?["status"]["allowed"] == true)
    }

    /// Every request of a user so far. The server logs a request just after it has answered. Requests with a
    /// credential that it did not accept belong to the user `""`.
    #[track_caller]
    pub fn requests_of(&self, user: &str) -> Vec<AuditedRequest> {
        must(lock(&self.audit).requests_of(user))
    }

    /// Like [`requests_of`](Self::requests_of), for all users together.
    #[track_caller]
    pub fn requests_since(&self, time: SystemTime) -> Vec<AuditedRequest> {
        must(lock(&self.audit).requests_since(time))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Option<Value> {
        must(self.api.get(path))
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        must(self.api.list(path))
    }

    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        must(self.api.create(object))
    }

    #[track_caller]
    pub fn replace(&self, path: &str, object: &Value) -> Value {
        must(self.api.replace(path, object))
    }

    #[track_caller]
    pub fn patch(&self, path: &str, changes: &Value) -> Value {
        must(self.api.patch(path, changes))
    }

    #[track_caller]
    pub fn patch_as(&self, manager: &str, path: &str, changes: &Value) -> Value {
        must(self.api.patch_as(manager, path, changes))
    }

    #[track_caller]
    pub fn apply(&self, object: &Value) -> Value {
        must(self.api.apply(object))
    }

    #[track_caller]
    pub fn apply_as(&self, manager: &str, object: &Value) -> Value {
        must(self.api.apply_as(manager, object))
    }

    #[track_caller]
    pub fn apply_yaml(&self, documents: &str) {
        must(self.api.apply_yaml(documents));
    }

    /// Panics if there is nothing to delete.
    #[track_caller]
    pub fn delete(&self, path: &str) {
        assert!(must(self.api.delete(path)), "there is no {path} to delete");
    }

    #[track_caller]
    pub fn path_of(&self, object: &Value) -> String {
        must(self.api.path_of(object))
    }
}

/// Panics at the test's own line, with the whole chain of causes.
#[track_caller]
pub(crate) fn must<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error:#}"),
    }
}

pub(crate) fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// The files that the flags below name. Daemons run in the sandbox's folder.
fn write_files(sandbox: &Sandbox, authority: &Authority, admin: &Kubeconfig) -> Result<()> {
    let (ca, server) = (authority.identity(), authority.issue_server()?);
    let token_key = KeyPair::generate().context("generate the service account key")?;
    for (name, contents) in [
        ("ca.crt", ca.certificate),
        ("ca.key", ca.key),
        ("server.crt", server.certificate),
        ("server.key", server.key),
        ("tokens.pub", token_key.public_key_pem()),
        ("tokens.key", token_key.serialize_pem()),
        ("audit-policy.yaml", audit::POLICY.to_owned()),
        ("audit.log", String::new()),
        ("kubeconfig", admin.to_yaml()),
    ] {
        sandbox.write(name, contents)?;
    }
    Ok(())
}

fn etcd_flags([client, peer]: &[Port; 2]) -> Vec<String> {
    vec![
        "--data-dir=etcd".into(),
        "--unsafe-no-fsync".into(),
        format!("--listen-client-urls=http://{client}"),
        format!("--advertise-client-urls=http://{client}"),
        format!("--listen-peer-urls=http://{peer}"),
        format!("--initial-advertise-peer-urls=http://{peer}"),
        format!("--initial-cluster=default=http://{peer}"),
    ]
}

fn api_server_flags(port: &Port, etcd: &Port, more: &[&str]) -> Vec<String> {
    let fixed = [
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        // The `kubernetes` Service may not point at loopback.
        "--endpoint-reconciler-type=none",
        "--tls-cert-file=server.crt",
        "--tls-private-key-file=server.key",
        "--client-ca-file=ca.crt",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=tokens.pub",
        "--service-account-signing-key-file=tokens.key",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--allow-privileged",
        "--audit-policy-file=audit-policy.yaml",
        "--audit-log-path=audit.log",
        // In megabytes: never rotate.
        "--audit-log-maxsize=1000000",
    ];
    let ports = [format!("--secure-port={}", port.address().port()), format!("--etcd-servers=http://{etcd}")];
    fixed.iter().chain(more).map(ToString::to_string).chain(ports).collect()
}

fn controller_manager_flags(controllers: &[&str]) -> Vec<String> {
    let fixed = [
        "--kubeconfig=kubeconfig",
        "--secure-port=0",
        "--leader-elect=false",
        "--root-ca-file=ca.crt",
        "--cluster-signing-cert-file=ca.crt",
        "--cluster-signing-key-file=ca.key",
        // Parallel tests share these controllers.
        "--kube-api-qps=200",
        "--kube-api-burst=400",
    ];
    fixed.into_iter().map(String::from).chain([format!("--controllers={}", controllers.join(","))]).collect()
}
