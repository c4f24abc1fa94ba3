//! The operator's pod starts the agent's, which joins a hub and applies its work.

use std::{fs, sync::LazyLock};

use lab::{
    Agent, ControlPlane, Exposure, Kubeconfig, Lab, Operator,
    object::{condition, is_true, items, name},
};
use serde_json::{Value, json};

use crate::node::{IMAGE, NODE, in_repository};

/// The hub and a second cluster, at addresses that pods can reach.
static OUTSIDE: LazyLock<(Lab, [Exposure; 2])> = LazyLock::new(|| {
    LazyLock::force(&NODE);
    let lab = Lab::start().unwrap();
    let clusters = [("10.96.0.2:443", lab.hub()), ("10.96.0.3:443", lab.managed())];
    let exposures = clusters.map(|(address, cluster)| Exposure::start(address, cluster.port()).unwrap());
    (lab, exposures)
});

fn put_kubeconfig(namespace: &str, name: &str, kubeconfig: &str) {
    NODE.cluster
        .apply_as("secrets", &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}));
    let (metadata, data) = (json!({"namespace": namespace, "name": name}), json!({"kubeconfig": kubeconfig}));
    NODE.cluster.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}));
}

/// Puts a bootstrap Secret in `namespace`. The agent that it returns never runs: it is the hub user's view.
fn invite(cluster: &str, namespace: &str) -> Agent {
    let view = Agent::named(&OUTSIDE.0, "unused", cluster).unwrap();
    let bootstrap = Kubeconfig { server: "https://10.96.0.2".into(), ..view.bootstrap_kubeconfig().clone() };
    put_kubeconfig(namespace, "bootstrap-hub-kubeconfig", &bootstrap.to_yaml());
    view
}

/// The rule is there because rules run in a child process, which has to start in the empty image too.
#[track_caller]
fn deliver(view: &Agent, work: &str, to: &ControlPlane) -> String {
    let metadata = json!({"namespace": "default", "name": work});
    let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "b"}});
    let config = json!({
        "resourceIdentifier": {"resource": "configmaps", "namespace": "default", "name": work},
        "conditionRules": [{"condition": "Filled", "type": "CEL", "celExpressions": ["object.data.a == 'b'"]}],
    });
    view.create_work(work, &json!({"workload": {"manifests": [manifest]}, "manifestConfigs": [config]}));
    NODE.until(&format!("work {work} is applied"), || {
        view.work(work).is_some_and(|work| is_true(&work, "Applied") && is_true(&work, "Filled"))
    });
    let path = to.path_of(&manifest);
    assert_eq!(to.get(&path).unwrap()["data"], manifest["data"]);
    path
}

#[track_caller]
fn wait_healthy(klusterlet: &str, namespace: &str, pods: usize) {
    NODE.until(&format!("{klusterlet} is available and connected, with {pods} pods"), || {
        let live = NODE.cluster.get(&Operator::klusterlet_path(klusterlet))?;
        let (link, running) = (condition(&live, "HubConnectionDegraded")?, NODE.pods(namespace));
        let is_up = running.len() == pods && running.iter().all(|pod| is_true(pod, "Ready"));
        (is_up && is_true(&live, "Available") && link["status"] == "False").then_some(())
    });
}

/// One after the other, because both install the agent's CRDs.
#[test]
fn the_chart_brings_a_working_agent_alone_and_through_the_operator() {
    an_agent_joins_alone_and_its_workloads_outlive_the_release();
    the_operator_runs_agents_in_each_mode();
}

fn the_operator_runs_agents_in_each_mode() {
    let namespace = "open-cluster-management-agent";
    NODE.restrict("operator");
    NODE.helm("operator", &["role=klusterlet"]);
    let view = invite("cluster1", namespace);
    NODE.run(
        "kubectl",
        &["wait", "--for=condition=Established", "crd/klusterlets.operator.open-cluster-management.io"],
    );
    NODE.run("kubectl", &["apply", "-f", &in_repository("config/samples/klusterlet.yaml")]);
    let workload = deliver(&view, "by-singleton", &NODE.cluster);
    let first = NODE.cluster.get(&workload);
    wait_healthy("klusterlet", namespace, 1);

    let halves =
        json!({"deployOption": {"mode": "Default"}, "registrationImagePullSpec": IMAGE, "workImagePullSpec": IMAGE});
    NODE.cluster.patch(&Operator::klusterlet_path("klusterlet"), &json!({"spec": halves}));
    NODE.until("the singleton is gone", || {
        NODE.pods(namespace).iter().all(|pod| !name(pod).starts_with("klusterlet-agent"))
    });
    deliver(&view, "by-halves", &NODE.cluster);
    wait_healthy("klusterlet", namespace, 2);
    assert_eq!(view.csrs().len(), 1);

    let (lab, _) = &*OUTSIDE;
    let admin = fs::read_to_string(lab.managed().admin_kubeconfig_path()).unwrap();
    put_kubeconfig(
        "edge-1",
        "external-managed-kubeconfig",
        &admin.replace(&lab.managed().port().to_string(), "10.96.0.3"),
    );
    let hosted = invite("edge-1", "edge-1");
    NODE.run("kubectl", &["apply", "-f", &in_repository("config/samples/klusterlet-hosted.yaml")]);
    deliver(&hosted, "by-hosted", lab.managed());
    wait_healthy("edge-1", "edge-1", 1);

    NODE.run("kubectl", &["delete", "klusterlets", "--all", "--timeout=3m"]);
    NODE.until("the agents are gone", || NODE.pods(namespace).is_empty() && NODE.pods("edge-1").is_empty());
    assert_eq!(NODE.cluster.get(&workload), first);
    let restarts = |pod: &Value| items(&pod["status"]["containerStatuses"])[0]["restartCount"].clone();
    assert_eq!(NODE.pods("operator").iter().map(restarts).collect::<Vec<_>>(), [0]);
}

fn an_agent_joins_alone_and_its_workloads_outlive_the_release() {
    NODE.restrict("alone");
    let view = invite("alone", "alone");
    NODE.helm("alone", &["role=agent", "agent.clusterName=alone"]);
    let workload = deliver(&view, "by-chart", &NODE.cluster);
    NODE.until("the pod is ready", || NODE.pods("alone").iter().any(|pod| is_true(pod, "Ready")));

    NODE.run("helm", &["uninstall", "-n", "alone", "alone"]);
    NODE.until("the pod is gone", || NODE.pods("alone").is_empty());
    assert!(NODE.cluster.get(&workload).is_some());
}
