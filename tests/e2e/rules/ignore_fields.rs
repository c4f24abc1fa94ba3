use lab::{Agent, consistently, eventually, object::items};
use serde_json::{Value, json};

use super::{A_WHILE, ignoring, joined, spec, verdict, wait_manifest};

const HASH: &str = "open-cluster-management.io/config-spec-hash";

/// Keys `a`, `b` and `c`, each in another syntax.
fn rule(condition: &str) -> Value {
    ignoring(&json!({
        "condition": condition,
        "jsonPaths": [".data.a"],
        "jsonPointers": ["/data/b"],
        "jqPathExpressions": [r#".data | .[keys[] | select(test("^c"))]"#],
    }))
}

fn data(ignored: &str, kept: &str) -> Value {
    json!({"a": ignored, "b": ignored, "c": ignored, "kept": kept})
}

fn deliver(agent: &Agent, condition: &str, data: &Value) {
    agent.update_work("w", &spec(&[agent.config_map("c", data)], "configmaps", rule(condition)));
    agent.wait_work_condition("w", "Applied", "True");
}

/// Delivers a ConfigMap, and has someone on the managed cluster change its ignored keys.
fn edited_on_the_spoke(condition: &str) -> (Agent, String) {
    let agent = joined(&[]);
    let path = agent.workload_path("v1", "configmaps/c");
    agent.create_work("w", &spec(&[agent.config_map("c", &data("hub", "1"))], "configmaps", rule(condition)));
    agent.wait_work_condition("w", "Applied", "True");
    assert_eq!(live(&agent), data("hub", "1"));
    agent.managed().patch_as("local", &path, &json!({"data": data("spoke", "1")}));
    consistently(A_WHILE, "the local edit stays", || live(&agent) == data("spoke", "1"));
    (agent, path)
}

fn live(agent: &Agent) -> Value {
    agent.managed().get(&agent.workload_path("v1", "configmaps/c")).unwrap_or_default()["data"].take()
}

#[test]
fn on_spoke_present_fields_are_set_only_at_creation() {
    let (agent, path) = edited_on_the_spoke("OnSpokePresent");
    deliver(&agent, "OnSpokePresent", &data("new", "2"));
    assert_eq!(live(&agent), data("spoke", "2"));

    agent.managed().delete(&path);
    eventually("it is back in full", || live(&agent) == data("new", "2"));
}

#[test]
fn on_spoke_change_fields_are_set_again_when_the_manifest_changes() {
    let (agent, _) = edited_on_the_spoke("OnSpokeChange");
    deliver(&agent, "OnSpokeChange", &data("hub", "2"));
    assert_eq!(live(&agent), data("hub", "2"));
}

#[test]
fn an_ignored_annotation_is_not_even_set_at_creation() {
    let agent = joined(&[]);
    let mut manifest = agent.config_map("c", &json!({}));
    manifest["metadata"]["annotations"] = json!({"ignored": "hub", "kept": "hub"});
    let rule = ignoring(&json!({"condition": "OnSpokePresent", "jsonPaths": [".metadata.annotations.ignored"]}));
    agent.create_work("w", &spec(&[manifest], "configmaps", rule));
    let created = eventually("it is there", || agent.managed().get(&agent.workload_path("v1", "configmaps/c")));
    assert_eq!(created["metadata"]["annotations"].as_object().unwrap().keys().collect::<Vec<_>>(), ["kept", HASH]);
}

#[test]
fn the_hash_is_the_go_agents_and_an_object_that_has_it_is_not_applied() {
    let agent = joined(&[]);
    // The hash covers the namespace and the name, so these are fixed.
    let config_map = |name: &str| {
        let metadata = json!({"name": name, "namespace": "default", "creationTimestamp": null});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data("hub", "é 1")})
    };
    let get = |name| agent.managed().get(&format!("/api/v1/namespaces/default/configmaps/{name}")).unwrap();

    let mut left_by_go = config_map("hash-taken-over");
    left_by_go["metadata"]["annotations"] = json!({HASH: "627556cd086a784a6d3952c586d87e4f"});
    left_by_go["data"]["kept"] = json!("local");
    agent.managed().create(&left_by_go);
    agent.create_work(
        "present",
        &spec(&["hash-present", "hash-taken-over"].map(config_map), "configmaps", rule("OnSpokePresent")),
    );
    agent.create_work("change", &spec(&[config_map("hash-change")], "configmaps", rule("OnSpokeChange")));

    for (work, name, hash) in [
        ("present", "hash-present", "68c00d6071e7a6c89c5de97f31a71018"),
        ("change", "hash-change", "51a778d7930adc80a35ec3df4418c5f7"),
    ] {
        agent.wait_work_condition(work, "Applied", "True");
        assert_eq!(get(name)["metadata"]["annotations"][HASH], hash);
    }
    assert_eq!(get("hash-taken-over")["data"], left_by_go["data"]);
}

#[test]
fn a_takeover_keeps_the_fields_that_the_go_agents_jq_did_not_find() {
    let mut agent = joined(&[]);
    let ports = json!([{"name": "a", "port": 80}, {"name": "b", "port": 81}]);
    let metadata = json!({"name": "web", "namespace": agent.namespace()});
    let service = [json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": ports}})];
    let work = |expression| {
        spec(&service, "services", ignoring(&json!({"condition": "OnSpokePresent", "jqPathExpressions": [expression]})))
    };
    // To the Go agent this is the same as the rule below.
    agent.create_work("w", &work("empty"));
    agent.wait_work_condition("w", "Applied", "True");
    agent.terminate();
    let mut left_by_go = agent.update_work("w", &work(".spec.ports[] | select(.port == 81)"));
    left_by_go["status"]["resourceStatus"]["manifests"][0]["conditions"][0]["observedGeneration"] = json!(2);
    agent.hub().api().replace(&format!("{}/status", agent.work_path("w")), &left_by_go).unwrap();

    let path = agent.workload_path("v1", "services/web");
    let before = agent.managed().get(&path);
    agent.start().wait_work_condition("w", "Applied", "True");
    consistently(A_WHILE, "the Service is not written", || agent.managed().get(&path) == before);

    agent.update_work("w", &work(".spec.ports[] | select(81 == .port)"));
    agent.wait_work_condition("w", "Applied", "True");
    assert_eq!(items(&agent.managed().get(&path).unwrap()["spec"]["ports"]).len(), 1);
}

#[test]
fn a_bad_entry_fails_its_manifest_until_it_is_put_right() {
    let agent = joined(&[]);
    let mut manifest = agent.config_map("c", &data("hub", "1"));
    manifest["metadata"]["finalizers"] = json!(["example.com/only"]);
    let work = |list: &str, entry: &str| {
        spec(
            std::slice::from_ref(&manifest),
            "configmaps",
            ignoring(&json!({"condition": "OnSpokePresent", list: [entry]})),
        )
    };
    agent.create_work("w", &json!({}));
    for (list, entry, problem) in [
        ("jqPathExpressions", ".data[", "it is not valid jq"),
        ("jsonPointers", "/metadata/finalizers/1", "its last step is not an index within the list"),
    ] {
        agent.update_work("w", &work(list, entry));
        let found = verdict(&wait_manifest(&agent, "w", |_| true), "Applied");
        assert!(found.starts_with("False AppliedManifestSSAIgnoreFieldError"), "{found}");
        assert!(found.ends_with(&format!("ignoreFields: {list} entry '{entry}': {problem}")), "{found}");
        assert_eq!(live(&agent), Value::Null);
    }
    agent.update_work("w", &work("jqPathExpressions", ".data.a"));
    agent.wait_work_condition("w", "Applied", "True");
}
