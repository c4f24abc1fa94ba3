//! `HubConnectionDegraded`, against a hub with its real RBAC.

use lab::{Agent, Credential, Kubeconfig, Lab, consistently, object::condition};

use super::*;

#[test]
fn the_reason_follows_both_secrets_from_missing_to_functional() {
    let (operator, namespace) = (shared(), namespace_of("link"));
    let mut joined = Agent::new(&Lab::shared(), BINARY);
    joined.start().wait_joined().terminate();
    let expect = |reason: &str| operator.wait_condition("link", "HubConnectionDegraded", reason);
    let bootstrap = |text: &str| operator.put_secret(&namespace, "bootstrap-hub-kubeconfig", &[("kubeconfig", text)]);
    let hub = |data: &[(&str, &str)]| operator.put_secret(&namespace, "hub-kubeconfig-secret", data);
    let token = Credential::Token(joined.hub().issue_token("default", "nobody").unwrap());
    let powerless = Kubeconfig { credential: token, ..joined.bootstrap_kubeconfig().clone() }.to_yaml();

    operator.put_klusterlet("link", &spec("link", "Default", &json!({"clusterName": null})));
    expect("True/BootstrapSecretMissing,HubKubeConfigSecretMissing");
    bootstrap("users: [{user: {token: hunter2}");
    let unreadable = expect("True/BootstrapSecretError,HubKubeConfigSecretMissing");
    assert!(!unreadable.to_string().contains("hunter2") && !operator.log().contains("hunter2"));
    bootstrap(&powerless);
    expect("True/BootstrapSecretUnauthorized,HubKubeConfigSecretMissing");
    bootstrap(&joined.bootstrap_kubeconfig().to_yaml());
    hub(&[("agent-name", "a")]);
    expect("True/BootstrapSecretFunctional,HubKubeConfigMissing");
    hub(&[("kubeconfig", "{}")]);
    expect("True/BootstrapSecretFunctional,HubKubeConfigError");
    hub(&[("kubeconfig", &powerless)]);
    expect("True/BootstrapSecretFunctional,ClusterNameMissing");
    hub(&[("kubeconfig", &powerless), ("cluster-name", joined.cluster_name())]);
    expect("True/BootstrapSecretFunctional,HubKubeConfigUnauthorized");

    let path = core_path(&namespace, "secrets", "hub-kubeconfig-secret");
    operator.cluster().patch(&path, &json!({"data": joined.hub_secret().unwrap()["data"]}));
    expect("False/HubConnectionFunctional");

    joined.hub_relay().refuse();
    operator.remove_klusterlet("link");
}

#[test]
fn with_several_hubs_it_is_never_true() {
    let secrets = json!({"type": "LocalSecrets", "localSecretsConfig": {"kubeConfigSecrets": [{"name": "east"}]}});
    let gates = json!([{"feature": "MultipleHubs", "mode": "Enable"}]);
    let registration = json!({"featureGates": gates, "bootstrapKubeConfigs": secrets});
    install(shared(), "roaming", "Singleton", &json!({"registrationConfiguration": registration}));
    consistently(A_WHILE, "nothing is said", || {
        condition(&shared().klusterlet("roaming").unwrap(), "HubConnectionDegraded").is_none()
    });
}
