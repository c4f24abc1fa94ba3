use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

fn object(api_version: &str, kind: &str, mut fields: Value) -> Value {
    (fields["apiVersion"], fields["kind"]) = (json!(api_version), json!(kind));
    fields["metadata"]["name"] = json!("a");
    fields
}

fn drifted(manifest: &Value, live: &Value) -> Vec<String> {
    let found = drift(&updated(manifest, live, Content::Unchanged).unwrap(), live);
    let mut paths: Vec<_> = found.into_iter().filter(|found| !found.is_cosmetic).map(|found| found.path).collect();
    paths.sort();
    paths.dedup();
    paths
}

#[test]
fn labels_merge_and_a_trailing_dash_removes() {
    let manifest = object("v1", "Namespace", json!({ "metadata": { "labels": { "new": "1", "old-": "" } } }));
    let live = object("v1", "Namespace", json!({ "metadata": { "labels": { "old": "1", "theirs": "1" } } }));
    assert_eq!(
        updated(&manifest, &live, Content::New).unwrap()["metadata"]["labels"],
        json!({ "new": "1", "theirs": "1" })
    );
    assert_eq!(created(&manifest).unwrap()["metadata"]["labels"], json!({ "new": "1" }));
    assert_eq!(drifted(&manifest, &live), ["metadata.labels.new", "metadata.labels.old"]);
}

#[test]
fn defaults_and_respelled_values_are_no_drift() {
    let pod = |container| object("apps/v1", "Deployment", json!({ "spec": { "containers": [container] } }));
    let manifest = pod(json!({ "image": "a", "stdin": false, "args": [], "resources": { "limits": { "cpu": 0.5 } } }));
    let live = |image| {
        pod(json!({ "image": image, "imagePullPolicy": "Always", "resources": { "limits": { "cpu": "500m" } } }))
    };
    assert_eq!(drifted(&manifest, &live("a")), [""; 0]);
    assert_eq!(drifted(&manifest, &live("b")), ["spec.containers[0].image"]);
}

#[test]
fn additions_count_where_they_grant_or_configure() {
    let rbac = "rbac.authorization.k8s.io/v1";
    for (api_version, kind, manifest, live, path) in [
        ("v1", "ConfigMap", json!({ "data": { "a": "1" } }), json!({ "data": { "a": "1", "b": "" } }), "data.b"),
        (rbac, "Role", json!({ "rules": [{}] }), json!({ "rules": [{ "verbs": ["get"] }] }), "rules[0].verbs"),
        (rbac, "RoleBinding", json!({}), json!({ "subjects": [{ "name": "x" }] }), "subjects"),
        ("networking.k8s.io/v1", "NetworkPolicy", json!({}), json!({ "spec": { "ingress": [{}] } }), "spec.ingress"),
    ] {
        assert_eq!(drifted(&object(api_version, kind, manifest), &object(api_version, kind, live)), [path]);
    }
}

#[test]
fn a_service_is_rewritten_only_for_a_new_spec_label_selector_or_type() {
    let manifest = object("v1", "Service", json!({ "spec": { "ports": [{ "port": 80 }] } }));
    let live = |kind| {
        let metadata = json!({ "annotations": { GO_SPEC_HASH: "f00" } });
        object("v1", "Service", json!({ "metadata": metadata, "spec": { "type": kind, "ports": [{ "port": 81 }] } }))
    };
    assert_eq!(updated(&manifest, &live("ClusterIP"), Content::Unchanged).unwrap(), live("ClusterIP"));
    assert_eq!(drifted(&manifest, &live("NodePort")), ["spec.ports[0].port", "spec.type"]);
    let mut labelled = manifest.clone();
    labelled["metadata"]["labels"] = json!({ "new": "1" });
    assert_eq!(drifted(&labelled, &live("ClusterIP")), ["metadata.labels.new", "spec.ports[0].port"]);
    let rewritten = updated(&manifest, &live("ClusterIP"), Content::New).unwrap();
    assert_eq!(
        (&rewritten["spec"]["ports"][0]["port"], &rewritten["metadata"]["annotations"]),
        (&json!(80), &created(&manifest).unwrap()["metadata"]["annotations"])
    );
}

#[test]
fn what_the_cluster_injects_survives() {
    let hooks = |hooks| {
        object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", json!({ "webhooks": hooks }))
    };
    let live = hooks(json!([{ "name": "b", "clientConfig": { "caBundle": "Q0E=" } }]));
    let written = updated(&hooks(json!([{ "name": "a" }, { "name": "b" }])), &live, Content::New).unwrap();
    assert_eq!(written["webhooks"], json!([{ "name": "a" }, { "name": "b", "clientConfig": { "caBundle": "Q0E=" } }]));

    let role = |fields| object("rbac.authorization.k8s.io/v1", "ClusterRole", fields);
    let live = role(json!({ "aggregationRule": {}, "rules": [{ "verbs": ["get"] }] }));
    assert_eq!(updated(&role(json!({ "aggregationRule": {}, "rules": [] })), &live, Content::New).unwrap(), live);
}

#[test]
fn a_secret_whose_two_maps_disagree_is_refused_without_its_values() {
    let secret = |data| object("v1", "Secret", json!({ "data": { "k": data }, "stringData": { "k": "hunter2" } }));
    assert_eq!(
        created(&secret("aHVudGVyMg==")).unwrap(),
        object("v1", "Secret", json!({ "data": { "k": "aHVudGVyMg==" } }))
    );
    assert_eq!(created(&secret("eA==")).unwrap_err().to_string(), "data.k and stringData.k disagree: keep one of them");
}

/// Any shape at all, under the keys that the rules look at.
fn tangle() -> impl Strategy<Value = Value> {
    const KEYS: &str = "spec|data|stringData|rules|type|selector|webhooks|clientConfig|template|metadata|labels|name";
    let leaf = prop_oneof![Just(Value::Null), any::<bool>().prop_map(Value::from), "[ab]?".prop_map(Value::from)];
    leaf.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::btree_map(KEYS, inner, 0..5).prop_map(|fields| json!(fields)),
        ]
    })
}

fn kinds() -> impl Strategy<Value = (&'static str, &'static str)> {
    prop::sample::select(vec![
        ("v1", "ConfigMap"),
        ("v1", "Secret"),
        ("v1", "Service"),
        ("batch/v1", "Job"),
        ("rbac.authorization.k8s.io/v1", "Role"),
        ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration"),
        ("example.com/v1", "Widget"),
    ])
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(1000) })]

    #[test]
    fn once_written_a_manifest_of_any_shape_leaves_no_drift(
        (api_version, kind) in kinds(),
        content in prop::collection::btree_map("spec|data|stringData|rules|type|webhooks", tangle(), 0..4),
        labels in prop::collection::btree_map("[ab]|c-", "[xy]", 0..3),
    ) {
        let mut manifest = object(api_version, kind, json!(content));
        manifest["metadata"]["labels"] = json!(labels);
        let live = object(api_version, kind, json!({
            "metadata": { "labels": { "a": "z", "c": "z" } },
            "spec": { "selector": { "a": "b" }, "template": { "metadata": { "labels": { "job-name": "a" } } } },
        }));
        if let Ok(written) = updated(&manifest, &live, Content::New) {
            prop_assert_eq!(drift(&updated(&manifest, &written, Content::Unchanged).unwrap(), &written), []);
        }
    }
}
