//! Where the real scheduler puts a pod after the webhook.

use lab::{
    disk::{Health, Tenant},
    eventually,
    object::{condition, text},
};
use serde_json::json;

use super::{EBS, guest};

#[track_caller]
fn wait_unschedulable(tenant: &Tenant, pod: &str, words: &str) {
    eventually(&format!("pod {pod} fits nowhere: {words}"), || {
        let pod = tenant.get(&format!("pods/{pod}")).unwrap();
        condition(&pod, "PodScheduled").is_some_and(|found| text(&found["message"]).contains(words))
    });
}

#[test]
fn a_pod_lands_where_both_its_own_affinity_and_the_node_selector_hold() {
    let tenant = guest("selector");
    let expressions = json!([{"key": "spot", "operator": "DoesNotExist"}]);
    tenant.add_config(
        "data",
        &json!({"nodeSelector": {"matchLabels": {"disk": "ssd"}, "matchExpressions": expressions}}),
    );
    for (node, labels) in [
        ("selector-slow", json!({"rack": "a"})),
        ("selector-spot", json!({"rack": "b", "disk": "ssd", "spot": "yes"})),
        ("selector-far", json!({"rack": "c", "disk": "ssd"})),
    ] {
        tenant.add_node(node, &labels, Health::Good);
    }
    let racks =
        ["a", "b"].map(|rack| json!({"matchExpressions": [{"key": "rack", "operator": "In", "values": [rack]}]}));
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": racks}}});
    tenant
        .cluster
        .create(&tenant.pod("db", &json!({"spec": {"affinity": affinity, "schedulerName": "discoblocks-scheduler"}})));
    wait_unschedulable(&tenant, "db", "node affinity");

    tenant.add_node("selector-right", &json!({"rack": "b", "disk": "ssd"}), Health::Good);
    assert_eq!(tenant.wait_running("db")["spec"]["nodeName"], "selector-right");
}

#[test]
fn under_strict_mode_a_pod_waits_for_a_node_that_runs_its_driver() {
    let tenant = guest("plugin");
    for (driver, provisioner, namespace, labels) in [
        ("ebs", EBS, "kube-system", json!({"app": "ebs-csi-node"})),
        ("ondat", "csi.storageos.com", "storageos", json!({"app": "storageos", "app.kubernetes.io/component": "csi"})),
    ] {
        let name = format!("plugin-{driver}");
        tenant.add_class(&name, &json!({"provisioner": provisioner}));
        tenant.add_node(&name, &json!({}), Health::Good);
        tenant.add_config(driver, &json!({"storageClassName": name, "podSelector": {"app": driver}}));
        tenant.cluster.create(&tenant.pod(driver, &json!({"metadata": {"labels": {"app": driver}}})));
        wait_unschedulable(&tenant, driver, "pod affinity");

        tenant.cluster.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}));
        let plugin = json!({"metadata": {"namespace": namespace, "labels": labels}, "spec": {"nodeName": name}});
        tenant.cluster.create(&tenant.pod("plugin", &plugin));
        assert_eq!(tenant.wait_running(driver)["spec"]["nodeName"], name);
    }
}
