//! Deleting a Klusterlet.

use lab::consistently;

use super::*;

const FINALIZER: &str = "cluster.open-cluster-management.io/applied-manifest-work-cleanup";

fn applied_work(cluster: &ControlPlane, name: &str, agent_id: &Value) -> String {
    let work = json!({
        "apiVersion": "work.open-cluster-management.io/v1",
        "kind": "AppliedManifestWork",
        "metadata": {"name": name, "finalizers": [FINALIZER, "example.com/theirs"]},
        "spec": {"hubHash": "hub", "agentID": agent_id, "manifestWorkName": name},
    });
    eventually("the CRD is served", || cluster.api().create(&work).ok());
    cluster.path_of(&work)
}

/// ocm#1153
#[test]
fn each_takes_only_its_own_and_the_last_takes_the_addon_namespace() {
    let operator = private(&[]);
    let cluster = operator.cluster();
    install(&operator, "first", "Default", &json!({}));
    install(&operator, "second", "Singleton", &json!({}));
    operator.put_secret(&namespace_of("first"), "hub-kubeconfig-secret", &[("agent-name", "a")]);
    let uid = |name| operator.klusterlet(name).unwrap()["metadata"]["uid"].take();
    let (ours, theirs) =
        (applied_work(cluster, "ours", &uid("first")), applied_work(cluster, "theirs", &uid("second")));
    let (second, addons) = (objects_of(cluster, "second"), format!("/api/v1/namespaces/{ADDON_NAMESPACE}"));
    let before = cluster.get(&addons);
    consistently(A_WHILE, "the two do not fight over the add-on namespace", || cluster.get(&addons) == before);

    operator.remove_klusterlet("first");
    assert_eq!((objects_of(cluster, "first"), objects_of(cluster, "second")), (Vec::new(), second));
    assert!(!has_namespace(cluster, &namespace_of("first")) && has_namespace(cluster, ADDON_NAMESPACE));
    assert!(cluster.get(&core_path(&namespace_of("first"), "secrets", "hub-kubeconfig-secret")).is_none());
    let finalizers = |path: &str| cluster.get(path).unwrap()["metadata"]["finalizers"].take();
    assert_eq!(finalizers(&ours), json!(["example.com/theirs"]));
    assert_eq!(finalizers(&theirs), json!([FINALIZER, "example.com/theirs"]));
    let deletes = eventually("the audit log has the namespace's delete", || {
        let deletes = operator.requests().into_iter().filter(|request| request.verb == "delete");
        Some(deletes.map(|request| request.resource).collect::<Vec<_>>())
            .filter(|all| all.last().unwrap() == "namespaces")
    });
    assert_eq!(deletes[..2], ["deployments", "deployments"]);

    operator.remove_klusterlet("second");
    assert!(!has_namespace(cluster, ADDON_NAMESPACE));
    let definitions = cluster.list("/apis/apiextensions.k8s.io/v1/customresourcedefinitions");
    assert_eq!(definitions.len(), 3);
    assert!(definitions.iter().all(|crd| crd["metadata"]["annotations"].is_null()));
}

#[test]
fn a_namespace_that_two_share_stays_with_its_secret_and_policies_until_both_are_gone() {
    let (operator, cluster, namespace) = (shared(), shared().cluster(), namespace_of("both"));
    let gates = json!({"featureGates": [{"feature": "NetworkPolicies", "mode": "Enable"}]});
    for name in ["both-a", "both-b"] {
        install(operator, name, "Singleton", &json!({"namespace": namespace, "registrationConfiguration": gates}));
    }
    operator.put_secret(&namespace, "hub-kubeconfig-secret", &[("agent-name", "a")]);
    let policies = || cluster.list(&format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies")).len();

    operator.remove_klusterlet("both-a");
    assert!(has_namespace(cluster, &namespace) && policies() == 4);
    assert!(cluster.get(&core_path(&namespace, "secrets", "hub-kubeconfig-secret")).is_some());
    operator.remove_klusterlet("both-b");
    assert!(!has_namespace(cluster, &namespace) && policies() == 0);
}

#[test]
fn deleting_in_the_middle_of_an_install_leaves_nothing() {
    let operator = shared();
    for round in 0..3 {
        let name = format!("hasty-{round}");
        operator.put_klusterlet(&name, &spec(&name, "Default", &json!({})));
        eventually("the install has begun", || has_namespace(operator.cluster(), &namespace_of(&name)));
        operator.remove_klusterlet(&name);
        consistently(A_WHILE / 4, "nothing is left", || objects_of(operator.cluster(), &name).is_empty());
    }
}
