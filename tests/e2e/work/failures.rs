//! Manifests that cannot be applied.

use lab::{
    eventually,
    object::{condition, text},
};
use serde_json::json;

use super::fixtures::*;

#[test]
fn a_bad_manifest_fails_alone_and_says_why() {
    let mut agent = joined();
    let named = |name: &str| json!({ "metadata": { "name": name } });
    let cases = [
        (agent.custom("Unknown", "one"), "doesn't have a resource type \"Unknown\""),
        (with(&agent.deployment("web"), &json!({ "spec": { "replicas": -1 } })), "spec.replicas"),
        (with(&agent.deployment("odd"), &json!({ "spec": "text" })), "cannot unmarshal"),
        (with(&agent.service("odd"), &json!({ "spec": { "ports": [7] } })), "cannot unmarshal"),
        (
            with(&agent.settings("lost", "1"), &json!({ "metadata": { "namespace": "nowhere" } })),
            "\"nowhere\" not found",
        ),
        (with(&agent.settings("loose", "1"), &json!({ "metadata": { "namespace": null } })), "metadata.namespace"),
        (with(&agent.settings("", "1"), &named("Not_A_Name")), "metadata.name"),
        (agent.settings("", "1"), "metadata.name"),
        (with(&agent.secret("odd", "1"), &json!({ "data": { "key": "Mg==" } })), "disagree"),
        (agent.cluster_object("node.k8s.io/v1", "RuntimeClass", "a", &json!({ "handler": "a" })), "forbidden"),
    ];
    let good = agent.settings("good", "1");
    let manifests: Vec<_> = cases.iter().map(|(manifest, _)| manifest).chain([&good]).collect();
    let work = agent.send("app", &spec(&manifests), "False");

    assert_eq!(summary(condition(&work, "Applied").unwrap()), "False/AppliedManifestWorkFailed");
    for (ordinal, (_, words)) in cases.iter().enumerate() {
        let applied = verdict(&work, ordinal, "Applied");
        assert_eq!(summary(applied), "False/AppliedManifestFailed");
        assert!(text(&applied["message"]).contains(words), "{words}: {applied}");
    }
    assert_eq!(summary(verdict(&work, 0, "Available")), "Unknown/IncompleteResourceMeta");
    assert_eq!(summary(verdict(&work, 1, "Available")), "False/ResourceNotAvailable");
    assert_eq!(summary(verdict(&work, 5, "Available")), "False/ResourceNotAvailable");
    assert_eq!(summary(verdict(&work, 9, "Available")), "Unknown/FetchingResourceFailed");
    assert_eq!(summary(verdict(&work, 10, "Applied")), "True/AppliedManifestComplete");
    assert_eq!(agent.recorded("app"), ["good"]);

    agent.withdraw("app");
    assert_eq!((agent.find(&good), agent.is_running()), (None, true));
}

#[test]
fn a_manifest_that_the_agent_has_no_right_to_can_be_dropped() {
    let agent = joined();
    let (good, class) = (agent.settings("good", "1"), json!({ "handler": "a" }));
    agent.send("app", &spec(&[&good, &agent.cluster_object("node.k8s.io/v1", "RuntimeClass", "a", &class)]), "False");
    agent.deliver("app", &spec(&[&good]));
    agent.withdraw("app");
}

#[test]
fn a_manifest_too_deep_to_read_fails_alone() {
    let agent = joined();
    let (deep, good) = ((0..130).fold(json!(1), |inner, _| json!([inner])), agent.settings("good", "1"));
    let deep = with(&agent.settings("deep", "1"), &json!({ "extra": deep }));
    agent.create_work("app", &spec(&[&deep, &good]));
    eventually("the other manifest is applied", || agent.find(&good));
}

#[test]
fn a_manifest_is_applied_once_what_it_lacked_is_there() {
    let agent = joined();
    agent.allow(&agent.group(), &["*"]);
    let namespace = agent.cluster_object("v1", "Namespace", "late", &json!({}));
    let moved = json!({ "metadata": { "namespace": namespace["metadata"]["name"] } });
    let (settings, widget) = (with(&agent.settings("settings", "1"), &moved), agent.custom("Widget", "one"));
    agent.send("app", &spec(&[&settings, &widget]), "False");
    agent.managed().create(&namespace);
    eventually("the ConfigMap exists", || agent.find(&settings));
    agent.managed().create(&agent.definition("Widget"));
    agent.wait_work_condition("app", "Applied", "True");
    assert_eq!(agent.owners(&widget), ["app"]);
}

#[test]
fn a_refused_update_leaves_the_object_owned_and_available() {
    let agent = joined();
    let web = agent.deployment("web");
    agent.deliver("app", &spec(&[&web]));
    let before = agent.live(&web);
    let work = agent.send(
        "app",
        &spec(&[&with(&agent.deployment("other"), &json!({ "metadata": web["metadata"] }))]),
        "False",
    );
    assert!(text(&verdict(&work, 0, "Applied")["message"]).contains("immutable"), "{work:#}");
    assert_eq!(summary(verdict(&work, 0, "Available")), "True/ResourceAvailable");
    assert_eq!(agent.live(&web), before);
    agent.withdraw("app");
    assert_eq!(agent.find(&web), None);
}

#[test]
fn a_secrets_values_reach_neither_the_log_nor_the_status() {
    let agent = joined_with(&["-v=10"]);
    let good = agent.secret("good", "open-sesame");
    let bad = [
        json!({ "type": "kubernetes.io/dockerconfigjson", "stringData": { ".dockerconfigjson": "open-sesame" } }),
        json!({ "data": { "key": "open-sesame!" } }),
        json!({ "stringData": { "key": 918_273_645 } }),
        json!({ "stringData": { "key": { "nested": "open-sesame" } } }),
        json!({ "stringData": ["open-sesame"] }),
    ];
    let mut statuses = String::new();
    for strategy in ["Update", "ServerSideApply"] {
        for fields in &bad {
            let secret = agent.object("v1", "Secret", "bad", fields);
            let work = agent.send("app", &spec_under(&json!({ "type": strategy }), &[&secret]), "False");
            statuses += &work["status"].to_string();
        }
    }
    agent.deliver("app", &spec(&[&good]));
    agent.edit(&good, &json!({ "stringData": { "key": "open-sesame-too" } }));
    eventually("the repair is logged", || agent.log().contains("repaired"));
    for value in ["open-sesame", "b3Blbi1zZXNhbW", "918273645"] {
        assert!(!statuses.contains(value) && !agent.log().contains(value), "{value} in {statuses}");
    }
}
