//! The chart's plan Job. These tests need helm, and no node.

use std::process::Command;

use lab::{
    cloud::Plan,
    gce::Gce,
    object::{items, name, text},
};
use serde_json::{Value, json};

fn rendered(values: &str) -> Vec<Value> {
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/deckhand");
    let values = format!("--set=plan.enabled=true,{values}");
    let output =
        Command::new("helm").args(["template", "trial", chart, "-n", "kube-system", &values]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    lab::yaml::documents(&String::from_utf8(output.stdout).unwrap()).unwrap()
}

#[test]
fn each_roles_plan_is_a_valid_job_that_may_only_read() {
    let cluster = lab::cloud::Cluster::lease();
    for role in ["klusterlet", "agent", "gce", "alibaba", "node-servant", "disk-config"] {
        let values = "agent.clusterName=a,nodeServant.nodeName=n,serviceMonitor.enabled=true";
        let objects = rendered(&format!("role={role},{values}"));
        for object in &objects {
            let kind = text(&object["kind"]);
            assert!(["Job", "Secret", "ServiceAccount"].contains(&kind) || kind.contains("Role"), "{role}: {kind}");
            let mut verbs = items(&object["rules"]).iter().flat_map(|rule| items(&rule["verbs"]));
            assert!(verbs.all(|verb| verb == "get" || verb == "list"), "{object:#}");
            let bound = text(&object["roleRef"]["name"]);
            assert!(["", "view", name(object)].contains(&bound), "{object:#}");
            let path = cluster.path_of(object);
            let collection = path.rsplit_once('/').unwrap().0;
            cluster.api().post(&format!("{collection}?dryRun=All&fieldValidation=Strict"), object).unwrap();
        }
        let job = objects.iter().find(|object| object["kind"] == "Job").unwrap();
        assert_eq!(items(&job["spec"]["template"]["spec"]["containers"][0]["args"])[..2], ["plan", role]);
    }
}

#[test]
fn the_jobs_account_may_read_the_workload_and_all_that_the_plan_needs() {
    let gce = Gce::new(env!("CARGO_BIN_EXE_deckhand"));
    gce.add_nodes(1);
    gce.add_service(&lab::cloud::Service::new("shop"));
    let metadata = json!({"namespace": "kube-system", "name": "ccm"});
    let config = json!({"gce.conf": gce.conf_text()});
    gce.cluster.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": config}));
    let container = json!({
        "name": "manager",
        "image": "ccm",
        "args": ["--cloud-provider=gce", "--cloud-config=/etc/gce/gce.conf", "--configure-cloud-routes=false"],
        "volumeMounts": [{"name": "config", "mountPath": "/etc/gce"}],
    });
    let spec = json!({"containers": [container], "volumes": [{"name": "config", "secret": {"secretName": "ccm"}}]});
    gce.cluster.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}));
    let (jobs, access): (Vec<_>, Vec<_>) =
        rendered("role=gce,plan.from=pod/kube-system/ccm").into_iter().partition(|object| object["kind"] == "Job");
    access.iter().for_each(|object| drop(gce.cluster.apply(object)));

    // As the kubelet would set the pod up.
    gce.manager.write("token", gce.cluster.issue_token("kube-system", "trial-plan").unwrap());
    gce.manager.write("ca.crt", gce.cluster.authority());
    let (server, pod) = (gce.cluster.port().address(), &jobs[0]["spec"]["template"]["spec"]);
    assert_eq!(pod["serviceAccountName"], "trial-plan");
    let plan = lab::eventually("the new rights count", || {
        let mut command = gce.manager.bare_command();
        command.env("KUBERNETES_SERVICE_HOST", server.ip().to_string());
        command.env("KUBERNETES_SERVICE_PORT", server.port().to_string());
        command.args(items(&pod["containers"][0]["args"]).iter().map(text));
        Some(Plan::run(command)).filter(|plan| !format!("{plan:?}").contains("forbidden"))
    });
    assert!(plan.exits(3).stdout.contains("+ create forwarding rule"));
}
