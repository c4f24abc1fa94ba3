//! The image's entry points, the chart's other values, and the kustomize bases.

use lab::object::{items, name, text};
use serde_json::{Value, json};

use crate::node::{IMAGE, NODE, in_repository};

#[test]
fn the_image_starts_however_a_pod_names_the_program_and_never_as_root() {
    NODE.cluster.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "entry"}}));
    NODE.until("the namespace has its account", || {
        NODE.cluster.get("/api/v1/namespaces/entry/serviceaccounts/default")
    });
    let ways: [(&[&str], &[&str]); 9] = [
        (&[], &["klusterlet", "--help"]),
        (&[], &["/registration-operator", "klusterlet", "--help"]),
        (&["/registration-operator"], &["agent", "--help"]),
        (&["/registration", "agent"], &["--help"]),
        (&["/work", "agent", "--help"], &[]),
        (&["/cloud-controller-manager"], &["--cloud-provider=gce", "--help"]),
        (&[], &["--cloud-provider=gce", "--help"]),
        (&["/manager"], &["--leader-elect", "--help"]),
        (&["node-servant"], &["config", "control-plane", "--help"]),
    ];
    let container = |(at, (command, args))| {
        let security = json!({"runAsNonRoot": true, "readOnlyRootFilesystem": true});
        json!({"name": format!("way-{at}"), "image": IMAGE, "command": command, "args": args, "securityContext": security})
    };
    let spec = json!({"restartPolicy": "Never", "containers": ways.into_iter().enumerate().map(container).collect::<Vec<_>>()});
    let metadata = json!({"namespace": "entry", "name": "ways"});
    NODE.cluster.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}));
    let ended = NODE.until("each container has ended", || {
        NODE.pods("entry").pop().filter(|pod| ["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"])))
    });
    assert_eq!(ended["status"]["phase"], "Succeeded", "{:#}", ended["status"]);
}

#[test]
fn the_schema_refuses_wrong_values_by_name() {
    let chart = in_repository("charts/deckhand");
    for (values, named) in [
        ("role=pilot", "role"),
        ("role=agent", "clusterName"),
        ("role=node-servant", "nodeName"),
        ("replicaCount=2", "replicaCount"),
    ] {
        let refusal = NODE.attempt("helm", &["template", &chart, "--set", values]);
        assert!(!refusal.status.success() && String::from_utf8_lossy(&refusal.stderr).contains(named), "{values}");
    }
}

#[test]
fn monitoring_and_a_budget_select_the_pods_and_extra_flags_stay_text() {
    let values = "--set=serviceMonitor.enabled=true,podLabels.team=a,args={--log_file=a: b #c}";
    let rendered = NODE.run("helm", &["template", "x", &in_repository("charts/deckhand"), values]).stdout;
    let objects = lab::yaml::documents(&String::from_utf8(rendered).unwrap()).unwrap();
    let spec = |kind: &str| &objects.iter().find(|object| object["kind"] == kind).unwrap()["spec"];
    let selector = &spec("Deployment")["selector"];
    assert_eq!([&spec("PodDisruptionBudget")["selector"], &spec("ServiceMonitor")["selector"]], [selector; 2]);
    assert_eq!(spec("Service")["selector"], selector["matchLabels"]);
    let pod = &spec("Deployment")["template"];
    assert_eq!(pod["metadata"]["labels"]["team"], "a");
    assert_eq!(pod["spec"]["containers"][0]["args"], json!(["klusterlet", "--log_file=a: b #c"]));
    assert!(objects.iter().any(|object| name(object) == "x:auth-delegator"));
}

#[test]
fn alerts_and_panels_read_the_releases_own_job() {
    let values = "--set=role=gce,alerts.enabled=true,alerts.disabled={DeckhandDown},dashboard.enabled=true";
    let rendered = NODE.run("helm", &["template", "x", &in_repository("charts/deckhand"), "-n", "y", values]).stdout;
    let objects = lab::yaml::documents(&String::from_utf8(rendered).unwrap()).unwrap();
    let object = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();
    let rules = items(&object("PrometheusRule")["spec"]["groups"][0]["rules"]);
    let has = |alert: &str| rules.iter().any(|rule| rule["alert"] == alert);
    assert!(has("DeckhandHoldsDeletes") && has("DeckhandTenantsFail") && !has("DeckhandDown"));
    let dashboard: Value = serde_json::from_str(text(&object("ConfigMap")["data"]["deckhand-y-x.json"])).unwrap();
    let targets: Vec<_> = items(&dashboard["panels"]).iter().map(|panel| &panel["targets"][0]).collect();
    assert!(!targets.is_empty());
    for query in targets.into_iter().chain(rules).map(|item| text(&item["expr"])) {
        assert!(query.contains(r#"{job="x",namespace="y""#) && !query.contains("JOB"), "{query}");
    }
}

#[test]
fn the_server_accepts_each_kustomize_base() {
    for base in ["klusterlet", "agent", "gce", "gke-tenant", "alibaba", "node-servant", "disk-config"] {
        let rendered = NODE.run("kubectl", &["kustomize", &in_repository(&format!("config/{base}"))]).stdout;
        let rendered = String::from_utf8(rendered).unwrap();
        assert!(rendered.contains(&format!("image: {IMAGE}\n")), "{base}");
        for mut object in lab::yaml::documents(&rendered).unwrap() {
            // A dry run cannot make the namespace, and the other tests use the same names.
            object["metadata"]["namespace"] = json!("default");
            if object["kind"] != "CustomResourceDefinition" {
                let path = NODE.cluster.path_of(&object);
                object["metadata"]["name"] = json!("trial");
                let collection = path.rsplit_once('/').unwrap().0;
                NODE.cluster.api().post(&format!("{collection}?dryRun=All&fieldValidation=Strict"), &object).unwrap();
            }
        }
    }
}
