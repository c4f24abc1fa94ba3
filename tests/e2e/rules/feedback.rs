use lab::{
    Agent, eventually,
    object::{condition, items, text},
};
use serde_json::{Value, json};

use super::{deployment, joined, spec, verdict, wait_manifest};

const RAW_GATE: &str = "--feature-gates=RawFeedbackJsonString=true";
const SYNCED: &str = "StatusFeedbackSynced";

fn paths(paths: &[(&str, &str)]) -> Value {
    let paths: Vec<_> = paths.iter().map(|(name, path)| json!({"name": name, "path": path})).collect();
    json!({"feedbackRules": [{"type": "JSONPaths", "jsonPaths": paths}]})
}

/// Each as `[name, type, value]`.
fn values(manifest: &Value) -> Value {
    let row = |value: &Value| {
        let field = &value["fieldValue"];
        let content = ["integer", "string", "boolean", "jsonRaw"].iter().find_map(|name| field.get(name));
        json!([value["name"], field["type"], content])
    };
    items(&manifest["statusFeedback"]["values"]).iter().map(row).collect()
}

fn set_status(agent: &Agent, status: &Value) {
    agent.managed().patch(&agent.workload_path("apps/v1", "deployments/web/status"), &json!({"status": status}));
}

#[test]
fn a_change_of_well_known_status_reaches_the_hub_without_polling() {
    let agent = joined(&["--status-sync-interval=1h"]);
    let config = json!({"feedbackRules": [{"type": "WellKnownStatus"}]});
    agent.create_work("web", &spec(&[deployment(&agent, "web")], "deployments.apps", config));
    let before = wait_manifest(&agent, "web", |manifest| verdict(manifest, SYNCED) == "True StatusFeedbackSynced: ");
    assert_eq!(values(&before), json!([]));

    set_status(&agent, &json!({"replicas": 3, "readyReplicas": 2, "availableReplicas": 1}));
    let expected =
        json!([["ReadyReplicas", "Integer", 2], ["Replicas", "Integer", 3], ["AvailableReplicas", "Integer", 1]]);
    wait_manifest(&agent, "web", |manifest| values(manifest) == expected);
}

#[test]
fn daemon_sets_and_pods_have_a_well_known_status_too() {
    let agent = joined(&[]);
    let mut daemon_set = deployment(&agent, "x");
    daemon_set["kind"] = json!("DaemonSet");
    daemon_set["spec"].as_object_mut().unwrap().remove("replicas");
    let pod_spec = &daemon_set["spec"]["template"]["spec"];
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": daemon_set["metadata"], "spec": pod_spec});
    let cases = [
        (
            daemon_set,
            "daemonsets.apps",
            json!({"numberReady": 2, "desiredNumberScheduled": 3, "numberAvailable": 1}),
            json!([
                ["NumberReady", "Integer", 2],
                ["DesiredNumberScheduled", "Integer", 3],
                ["NumberAvailable", "Integer", 1]
            ]),
        ),
        (
            pod,
            "pods",
            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}),
            json!([["PodReady", "String", "False"], ["PodPhase", "String", "Running"]]),
        ),
    ];
    for (manifest, resource, status, expected) in cases {
        let path = agent.managed().path_of(&manifest);
        agent.create_work(
            resource,
            &spec(&[manifest], resource, json!({"feedbackRules": [{"type": "WellKnownStatus"}]})),
        );
        agent.wait_work_condition(resource, "Available", "True");
        agent.managed().patch(&format!("{path}/status"), &json!({"status": status}));
        wait_manifest(&agent, resource, |manifest| values(manifest) == expected);
    }
}

#[test]
fn good_paths_are_reported_in_order_beside_bad_ones() {
    let agent = joined(&[]);
    let mut manifest = agent.config_map("c", &json!({"app.conf": "on"}));
    manifest["immutable"] = json!(true);
    let mut config = paths(&[
        ("text", r".data.app\.conf"),
        ("missing", ".data.other"),
        ("broken", ".data["),
        ("map", ".data"),
        ("flag", ".immutable"),
    ]);
    config["feedbackRules"].as_array_mut().unwrap().extend([
        json!({"type": "JSONPaths", "jsonPaths": [{"name": "old", "path": ".kind", "version": "v1beta1"}]}),
        json!({"type": "WellKnownStatus"}),
    ]);
    agent.create_work("w", &spec(&[manifest], "configmaps", config));

    let manifest = wait_manifest(&agent, "w", |manifest| condition(manifest, SYNCED).is_some());
    assert_eq!(values(&manifest), json!([["text", "String", "on"], ["flag", "Boolean", true]]));
    assert_eq!(
        verdict(&manifest, SYNCED),
        "False StatusFeedbackSyncFailed: broken: a `[` lacks its `]`; \
         map: a fraction, map or list needs gate RawFeedbackJsonString; \
         old: the path is for version v1beta1, and the object has v1; \
         WellKnownStatus: a ConfigMap has no well-known status: use JSONPaths"
    );
}

#[test]
fn raw_json_is_reported_up_to_its_length_limit() {
    let agent = joined(&[RAW_GATE, "--max-json-raw-length=14"]);
    let work = |text| spec(&[agent.config_map("c", &json!({"a": text}))], "configmaps", paths(&[("all", ".data")]));
    agent.create_work("w", &work("<"));
    wait_manifest(&agent, "w", |manifest| values(manifest) == json!([["all", "JsonRaw", r#"{"a":"\u003c"}"#]]));

    agent.update_work("w", &work("<x"));
    let manifest = wait_manifest(&agent, "w", |manifest| values(manifest) == json!([]));
    let too_long = "False StatusFeedbackSyncFailed: all: the value is longer than --max-json-raw-length (14)";
    assert_eq!(verdict(&manifest, SYNCED), too_long);
}

/// open-cluster-management-io/work#196
#[test]
fn several_matches_give_the_first_or_with_the_gate_a_list_of_all() {
    let mut agent = joined(&[]);
    let config = paths(&[("types", r#".status.conditions[?(@.status=="True")].type"#)]);
    agent.create_work("web", &spec(&[deployment(&agent, "web")], "deployments.apps", config));
    agent.wait_work_condition("web", "Available", "True");
    let conditions = [("A", "True"), ("B", "False"), ("C", "True")].map(|(t, s)| json!({"type": t, "status": s}));
    set_status(&agent, &json!({"conditions": conditions}));
    wait_manifest(&agent, "web", |manifest| values(manifest) == json!([["types", "String", "A"]]));

    agent.flag(RAW_GATE).restart();
    wait_manifest(&agent, "web", |manifest| values(manifest) == json!([["types", "JsonRaw", r#"["A","C"]"#]]));
}

/// open-cluster-management-io/ocm#1292
#[test]
fn transition_times_move_with_each_generation_and_each_new_value() {
    const LONG_AGO: &str = "2020-01-01T00:00:00Z";
    let agent = joined(&[]);
    let mut work = spec(&[deployment(&agent, "web")], "deployments.apps", paths(&[("n", ".status.replicas")]));
    agent.create_work("web", &work);
    agent.wait_work_condition("web", "Available", "True");

    // Times have whole seconds, so a new one shows only against an old one.
    let backdate = || {
        eventually("the status is backdated", || {
            let mut work = agent.work("web")?;
            for condition in work["status"]["resourceStatus"]["manifests"][0]["conditions"].as_array_mut()? {
                condition["lastTransitionTime"] = json!(LONG_AGO);
            }
            agent.hub().api().replace(&format!("{}/status", agent.work_path("web")), &work).ok()
        })
    };
    let moved = |manifest: &Value| {
        ["Applied", SYNCED].map(|kind| {
            let found = condition(manifest, kind).unwrap();
            assert_eq!(found["status"], "True");
            text(&found["lastTransitionTime"]) != LONG_AGO
        })
    };

    backdate();
    work["workload"]["manifests"][0]["spec"]["replicas"] = json!(5);
    agent.update_work("web", &work);
    assert_eq!(moved(&wait_manifest(&agent, "web", |_| true)), [true, false]);

    backdate();
    set_status(&agent, &json!({"replicas": 5}));
    let manifest = wait_manifest(&agent, "web", |manifest| values(manifest) == json!([["n", "Integer", 5]]));
    assert_eq!(moved(&manifest), [false, true]);
}
