//! The operator's flags, and what it reads from its own namespace.

use lab::{OPERATOR_NAMESPACE, consistently};
use rustls::version::TLS12;

use super::*;

#[test]
fn the_node_selector_decides_the_replicas_unless_a_count_is_given() {
    let mut operator = private(&["--control-plane-node-label-selector", "tier in (a,b),!spare"]);
    install(&operator, "count", "Singleton", &json!({}));
    let replicas = |operator: &Operator| agent(operator, "count", "agent")["spec"]["replicas"].take();
    let node = |name: &str, labels: Value| {
        let metadata = json!({"name": name, "labels": labels});
        operator.cluster().create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}));
    };
    node("one", json!({"tier": "a"}));
    node("spare", json!({"tier": "b", "spare": ""}));
    consistently(A_WHILE, "one node matches", || replicas(&operator) == 1);
    node("two", json!({"tier": "b"}));
    eventually("two nodes match", || replicas(&operator) == 3);

    for (flags, expected) in [
        (["--deployment-replicas=2", "--skip-placeholder-hub-secret"], 2),
        (["--deployment-replicas=0", "--control-plane-node-label-selector=in in in"], 3),
    ] {
        operator.terminate();
        operator.args(&flags).start();
        eventually(&format!("{flags:?} gives {expected}"), || replicas(&operator) == expected);
    }
    assert!(operator.log().contains("--skip-placeholder-hub-secret is deprecated"));
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/{OPERATOR_NAMESPACE}/leases/klusterlet-lock");
    assert!(operator.cluster().get(&lease).is_some());
}

/// ocm#531
#[test]
fn labels_are_synced_as_text_and_the_addon_namespace_can_be_left_to_its_owner() {
    let operator = private(&["--enable-sync-labels", "--disable-default-addon-namespace"]);
    install(&operator, "labels", "Singleton", &json!({}));
    assert!(!has_namespace(operator.cluster(), ADDON_NAMESPACE));
    let labels = json!({"cost": "123", "app": "mine", "open-cluster-management.io/x": "y"});
    operator.cluster().patch(&Operator::klusterlet_path("labels"), &json!({"metadata": {"labels": labels}}));
    let expected =
        json!({"app": "klusterlet-agent", "cost": "123", "open-cluster-management.io/created-by-klusterlet": "labels"});
    eventually("the pods are labelled", || {
        agent(&operator, "labels", "agent")["spec"]["template"]["metadata"]["labels"] == expected
    });
    let role = operator.cluster().get(&cluster_role_path("labels-work:agent")).unwrap();
    assert_eq!(role["metadata"]["labels"]["cost"], "123");

    let metadata =
        json!({"name": ADDON_NAMESPACE, "labels": {"open-cluster-management.io/created-by-klusterlet": "labels"}});
    operator.cluster().create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}));
    operator.remove_klusterlet("labels");
    assert!(has_namespace(operator.cluster(), ADDON_NAMESPACE));
}

#[test]
fn the_tls_profile_and_the_pull_secret_reach_the_agents_and_the_addons_and_go_with_their_source() {
    let operator = private(&[]);
    let cluster = operator.cluster();
    let metadata = json!({"name": "addon", "labels": {"addon.open-cluster-management.io/namespace": "true"}});
    cluster.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}));
    install(&operator, "tls", "Singleton", &json!({}));
    assert_eq!(operator.probe().versions(&[&TLS12]).wait("/healthz").status, 200);
    assert_eq!(operator.probe().wait("/metrics").status, 403);

    let source = |kind: &str, name: &str, data: Value| {
        let metadata = json!({"namespace": OPERATOR_NAMESPACE, "name": name});
        cluster.apply(&json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "data": data}))["data"].take()
    };
    let suites = "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305, TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256";
    let profile = source("ConfigMap", "ocm-tls-profile", json!({"minTLSVersion": "TLSv1.3", "cipherSuites": suites}));
    let flags = ["--tls-min-version=VersionTLS13", "--tls-cipher-suites=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"];
    eventually("the agent has the profile", || arguments(&agent(&operator, "tls", "agent")).ends_with(&flags));
    eventually("the port has it", || operator.probe().versions(&[&TLS12]).get("/healthz").is_err());
    let profile_copy = core_path("addon", "configmaps", "ocm-tls-profile");
    eventually("the add-on has it", || cluster.get(&profile_copy).is_some_and(|copy| copy["data"] == profile));

    let copies = ["addon", ADDON_NAMESPACE, &namespace_of("tls")].map(|name| core_path(name, "secrets", PULL_SECRET));
    for data in [json!({"old": "YQ=="}), json!({"new": "Yg=="})] {
        let data = source("Secret", PULL_SECRET, data);
        eventually("each copy follows", || {
            copies.iter().all(|path| cluster.get(path).is_some_and(|c| c["data"] == data))
        });
    }

    source("ConfigMap", "ocm-tls-profile", json!({"minTLSVersion": "SSLv3"}));
    let refused = operator.wait_condition("tls", "Applied", "False/KlusterletApplyFailed");
    assert!(text(&refused["message"]).contains("minTLSVersion"), "{refused}");
    assert!(arguments(&agent(&operator, "tls", "agent")).ends_with(&flags));

    cluster.delete(&core_path(OPERATOR_NAMESPACE, "configmaps", "ocm-tls-profile"));
    cluster.delete(&core_path(OPERATOR_NAMESPACE, "secrets", PULL_SECRET));
    eventually("the copies are gone", || copies.iter().chain([&profile_copy]).all(|path| cluster.get(path).is_none()));
    eventually("the flags are gone", || !arguments(&agent(&operator, "tls", "agent")).contains(&flags[0]));
}
