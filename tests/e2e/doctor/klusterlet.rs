use lab::{
    Agent, Credential, Lab, OPERATOR_NAMESPACE,
    cloud::{Cluster, Manager},
    eventually,
    object::is_true,
    yaml,
};
use serde_json::{Value, json};

use super::{cluster_in_the_past, examine, once, withdraw};
use crate::BINARY;

const DEFINITION: &str =
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/klusterlets.operator.open-cluster-management.io";

#[test]
fn klusterlets_that_cannot_be_read_fail() {
    let (_stub, unreadable) = cluster_in_the_past();
    examine(&Manager::new(BINARY, Some("klusterlet"), &unreadable).unwrap()).has("klusterlets", "failed", "");
}

#[test]
fn the_operator_and_each_klusterlet_are_checked() {
    let mut agent = Agent::new(&Lab::shared(), BINARY);
    agent.start().wait_joined();
    let cluster = Cluster::lease();
    let put = |kind: &str, namespace: &str, name: &str, field: &str, body: &Value| {
        cluster.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}));
        let metadata = json!({"namespace": namespace, "name": name});
        cluster.apply(&json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, field: body}));
    };
    let profile = |version| {
        put("ConfigMap", OPERATOR_NAMESPACE, "ocm-tls-profile", "data", &json!({"minTLSVersion": version}));
    };
    profile("VersionTLS14");
    let operator = Manager::new(BINARY, Some("klusterlet"), &cluster.grant("klusterlet").unwrap()).unwrap();
    examine(&operator)
        .has("tls-profile", "failed", "unknown minTLSVersion")
        .has("crds", "failed", "is not installed")
        .has("klusterlets", "skipped", "crds");

    profile("VersionTLS13");
    let ours = yaml::documents(include_str!("../../../config/klusterlet/crd.yaml")).unwrap().remove(0);
    let mut rival = ours.clone();
    rival["metadata"]["name"] = json!("rivals.operator.open-cluster-management.io");
    rival["spec"]["names"]["plural"] = json!("rivals");
    let rival = cluster.path_of(&cluster.create(&rival));
    eventually("the rival has the kind", || is_true(&cluster.get(&rival).unwrap(), "Established"));
    cluster.create(&ours);
    examine(&operator).has("crds", "failed", "is not established");
    cluster.delete(&rival);
    once("crds", "ok", || examine(&operator));
    let spec = json!({"deployOption": {"mode": "SingletonHosted"}});
    let api_version = "operator.open-cluster-management.io/v1";
    cluster
        .create(&json!({"apiVersion": api_version, "kind": "Klusterlet", "metadata": {"name": "edge"}, "spec": spec}));
    examine(&operator).has("edge/secrets", "failed", "edge/external-managed-kubeconfig");

    let kubeconfig = |name, text: String| put("Secret", "edge", name, "stringData", &json!({"kubeconfig": text}));
    kubeconfig("external-managed-kubeconfig", cluster.grant_everything().unwrap().to_yaml());
    kubeconfig("bootstrap-hub-kubeconfig", agent.bootstrap_kubeconfig().to_yaml());
    put("Secret", "edge", "hub-kubeconfig-secret", "data", &agent.hub_secret().unwrap()["data"]);
    once("edge/hub-permissions", "ok", || examine(&operator)).all_pass(
        "settings api api-certificates api-clock serving-certificate tls-profile lease crds klusterlets permissions \
         edge/secrets edge/managed edge/managed-certificates edge/managed-clock edge/managed-permissions \
         edge/bootstrap edge/bootstrap-certificates edge/bootstrap-clock edge/bootstrap-permissions \
         edge/hub edge/hub-certificates edge/hub-clock edge/hub-csr edge/hub-registration edge/hub-permissions",
    );

    agent.hub_relay().refuse();
    withdraw(&cluster, "klusterlet", "deployments");
    let weak = cluster.kubeconfig(Credential::Token(cluster.issue_token("edge", "weak").unwrap()));
    kubeconfig("external-managed-kubeconfig", weak.to_yaml());
    once("permissions", "failed", || examine(&operator))
        .has("permissions", "failed", "deployments.apps")
        .has("edge/managed-permissions", "failed", "namespaces")
        .has("edge/hub", "failed", "no answer")
        .has("edge/hub-registration", "skipped", "edge/hub");

    // Whoever writes a Secret must not get to run a program on the operator's machine.
    let mut plugin: Value = serde_json::from_str(&weak.to_yaml()).unwrap();
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": ["ran"]});
    plugin["users"][0]["user"] = json!({"exec": exec});
    kubeconfig("external-managed-kubeconfig", plugin.to_string());
    examine(&operator).has("edge/managed", "skipped", "exec");
    assert!(!operator.dir().join("ran").exists());

    let serve = |served: bool| {
        let mut definition = cluster.get(DEFINITION).unwrap();
        definition["spec"]["versions"][0]["served"] = json!(served);
        cluster.replace(DEFINITION, &definition);
    };
    cluster.delete(&format!("/apis/{api_version}/klusterlets/edge"));
    serve(false);
    once("crds", "failed", || examine(&operator)).has("crds", "failed", "does not serve version v1");
    serve(true);
    cluster.delete(DEFINITION);
    eventually("the pooled cluster has lost the CRD", || cluster.get(DEFINITION).is_none());
}
