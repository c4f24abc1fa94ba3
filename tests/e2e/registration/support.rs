//! Helpers for registration's tests.

use std::{
    collections::BTreeMap,
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use lab::{AGENT_NAMESPACE, Agent, ControlPlane, Identity, Lab, Subject, eventually, object};
use serde_json::{Value, json};

pub use crate::runtime::support::*;

pub const CSRS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
pub const ROTATED: &str = "ClusterCertificateRotated";
pub const AVAILABLE: &str = "ManagedClusterConditionAvailable";

pub type Data = BTreeMap<String, String>;

/// A second hub and a second cluster. Only the inventory's tests may look at its nodes and claims.
pub fn other_lab() -> Lab {
    static OTHER: LazyLock<Lab> = LazyLock::new(|| Lab::start().unwrap());
    OTHER.clone()
}

pub fn data_of(secret: &Value) -> Data {
    let decode = |value| String::from_utf8(object::bytes(value).unwrap()).unwrap();
    secret["data"].as_object().unwrap().iter().map(|(key, value)| (key.clone(), decode(value))).collect()
}

pub fn keys(data: &Data) -> Vec<&str> {
    data.keys().map(String::as_str).collect()
}

pub fn hub_data(agent: &Agent) -> Data {
    data_of(&eventually("the hub Secret is there", || agent.hub_secret()))
}

pub fn identity_in(data: &Data) -> Identity {
    Identity { certificate: data["tls.crt"].clone(), key: data["tls.key"].clone() }
}

pub fn subject_of(csr: &Value) -> Subject {
    Subject::of_request(&object::bytes(&csr["spec"]["request"]).unwrap()).unwrap()
}

/// The kubeconfig for the agent's hub, byte for byte as the Go agent writes it.
pub fn go_kubeconfig(agent: &Agent, user: &str) -> String {
    let hub = agent.bootstrap_kubeconfig();
    let (authority, server) = (BASE64.encode(&hub.authority), &hub.server);
    format!(
        "apiVersion: v1\nclusters:\n- cluster:\n    certificate-authority-data: {authority}\n    server: {server}\n  \
         name: hub\ncontexts:\n- context:\n    cluster: hub\n    namespace: configuration\n    user: default-auth\n  \
         name: default-context\ncurrent-context: default-context\nkind: Config\nusers:\n- name: default-auth\n  \
         user:\n{user}"
    )
}

pub const CERTIFICATE_USER: &str = "    client-certificate: tls.crt\n    client-key: tls.key\n";

/// Writes the hub Secret as an earlier agent would have left it.
pub fn store_hub_secret(agent: &Agent, identity: &Identity) -> Value {
    agent.managed().apply(&json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": agent.hub_secret_name(), "namespace": AGENT_NAMESPACE},
        "stringData": {
            "tls.crt": identity.certificate,
            "tls.key": identity.key,
            "kubeconfig": go_kubeconfig(agent, CERTIFICATE_USER),
            "cluster-name": agent.cluster_name(),
            "agent-name": agent.agent_id(),
        },
    }))
}

/// Gives a joined agent a certificate that is about to expire, and waits until it has. Its renewal is approved once
/// `log` shows that it is in use.
#[track_caller]
pub fn outlast_a_certificate(agent: &Agent, log: impl Fn() -> String) {
    let expiry = SystemTime::now() + Duration::from_secs(30);
    agent.admission().hold_approval();
    store_hub_secret(agent, &agent.hub().issue_certificate(&agent.hub_subject(), SystemTime::UNIX_EPOCH..expiry));
    eventually("the short certificate is in use", || log().contains("credentials changed"));
    agent.admission().approve();
    eventually("it has expired", || SystemTime::now() > expiry + Duration::from_secs(1));
}

pub fn create_cluster(agent: &Agent) {
    let (api_version, metadata) = ("cluster.open-cluster-management.io/v1", json!({"name": agent.cluster_name()}));
    agent.hub().create(&json!({"apiVersion": api_version, "kind": "ManagedCluster", "metadata": metadata, "spec": {}}));
}

pub fn create_namespace(cluster: &ControlPlane, name: &str) {
    cluster.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
}

pub fn set_accepted(agent: &Agent, accepted: bool) {
    agent.hub().patch(&agent.cluster_path(), &json!({"spec": {"hubAcceptsClient": accepted}}));
}

/// Copies a CSR, labels and all, as earlier installations would have left it behind.
pub fn leave_copies(agent: &Agent, csr: &Value, count: usize) -> Vec<String> {
    let copy = json!({"metadata": {"generateName": "old-", "labels": csr["metadata"]["labels"]}, "spec": csr["spec"]});
    (0..count).map(|_| format!("{CSRS}/{}", object::name(&agent.hub().api().post(CSRS, &copy).unwrap()))).collect()
}

/// An add-on that installs into the agent's workload namespace.
pub fn create_addon(agent: &Agent, name: &str, registrations: &Value) {
    agent.create_addon(name, &json!({}), &json!({"namespace": agent.namespace(), "registrations": registrations}));
}

pub fn kube_client() -> Value {
    json!([{"type": "kubeClient"}])
}

pub fn secret_path(namespace: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/secrets/{name}")
}

pub fn addon_secret(agent: &Agent, name: &str) -> Option<Value> {
    agent.managed().get(&secret_path(&agent.namespace(), name))
}

#[track_caller]
pub fn wait_addon_data(agent: &Agent, secret: &str) -> Data {
    data_of(&eventually(&format!("Secret {secret} is there"), || addon_secret(agent, secret)))
}

/// A Lease with a renewal time that is either long past, still to come, or null.
pub fn set_lease(cluster: &ControlPlane, namespace: &str, name: &str, year: Option<u32>) {
    cluster.apply(&json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"renewTime": year.map(|year| format!("{year}-01-01T00:00:00.000000Z"))},
    }));
}
