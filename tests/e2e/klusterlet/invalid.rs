//! A Klusterlet that cannot work.

use super::*;

#[test]
fn the_condition_names_the_field_and_the_running_agent_is_left_alone() {
    let operator = shared();
    install(operator, "typo", "Singleton", &json!({}));
    let (running, objects) = (agent(operator, "typo", "agent"), objects_of(operator.cluster(), "typo"));

    let hubs = |configs: Value| {
        let gates = json!([{"feature": "MultipleHubs", "mode": "Enable"}]);
        let mut registration = json!({"featureGates": gates, "bootstrapKubeConfigs": configs});
        registration.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        json!({"registrationConfiguration": registration})
    };
    let secrets =
        |list: Value| hubs(json!({"type": "LocalSecrets", "localSecretsConfig": {"kubeConfigSecrets": list}}));
    let resources = json!({"limits": {"memory": "1Mi"}, "requests": {"memory": "2Mi"}});
    let toleration = json!({"tolerations": [{"key": "a", "operator": "Maybe"}]});
    for (field, edit) in [
        ("spec.imagePullSpec", json!({"imagePullSpec": null})),
        ("spec.workImagePullSpec", json!({"deployOption": {"mode": "Default"}, "workImagePullSpec": "two words"})),
        ("bootstrapKubeConfigs.type", hubs(Value::Null)),
        ("kubeConfigSecrets:", secrets(json!([]))),
        ("kubeConfigSecrets[1].name", secrets(json!([{"name": "a"}, {"name": "a"}]))),
        (
            "registrationDriver.awsIrsa",
            json!({"registrationConfiguration": {"registrationDriver": {"authType": "awsirsa"}}}),
        ),
        (
            "spec.workConfiguration.statusSyncInterval",
            json!({"workConfiguration": {"statusSyncInterval": "9999999999h"}}),
        ),
        ("spec.priorityClassName", json!({"priorityClassName": "Not A Name"})),
        ("spec.nodePlacement.nodeSelector", json!({"nodePlacement": {"nodeSelector": {"a": "not a value"}}})),
        (
            "spec.resourceRequirement",
            json!({"resourceRequirement": {"type": "ResourceRequirement", "resourceRequirements": resources}}),
        ),
        ("spec.nodePlacement.tolerations", json!({"nodePlacement": toleration, "namespace": namespace_of("typo-2")})),
    ] {
        operator.put_klusterlet("typo", &spec("typo", "Singleton", &edit));
        let refused = operator.wait_condition("typo", "Applied", "False/KlusterletApplyFailed");
        assert!(text(&refused["message"]).contains(field), "{field}: {refused}");
        assert_eq!(agent(operator, "typo", "agent"), running, "{field}");
        assert_eq!(objects_of(operator.cluster(), "typo"), objects, "{field}");
    }
    install(operator, "typo", "Singleton", &json!({}));
    assert_eq!(agent(operator, "typo", "agent"), running);
}

#[test]
fn an_unknown_gate_is_reported_and_the_rest_goes_ahead() {
    let gates =
        json!([{"feature": "Teleport", "mode": "Enable"}, {"feature": "RawFeedbackJsonString", "mode": "Enable"}]);
    install(shared(), "gates", "Singleton", &json!({"workConfiguration": {"featureGates": gates}}));
    let invalid = shared().wait_condition("gates", "ValidFeatureGates", "False/InvalidFeatureGatesExisting");
    assert!(text(&invalid["message"]).starts_with("spec.workConfiguration.featureGates: skipped Teleport"));
    let agent = agent(shared(), "gates", "agent");
    let passed: Vec<_> = arguments(&agent).into_iter().filter(|word| word.starts_with("--feature-gates")).collect();
    assert_eq!(passed, ["--feature-gates=RawFeedbackJsonString=true"]);
}

#[test]
fn one_that_was_never_applied_goes_without_taking_what_it_did_not_make() {
    let (operator, name) = (shared(), "n".repeat(64));
    operator.put_secret(&namespace_of("theirs"), "hub-kubeconfig-secret", &[("a", "b")]);
    operator.put_klusterlet(&name, &spec("theirs", "Singleton", &json!({})));
    let refused = operator.wait_condition(&name, "Applied", "False/KlusterletApplyFailed");
    assert!(text(&refused["message"]).starts_with("metadata.name"), "{refused}");
    operator.remove_klusterlet(&name);
    assert!(has_namespace(operator.cluster(), &namespace_of("theirs")));
    assert!(operator.cluster().get(&core_path(&namespace_of("theirs"), "secrets", "hub-kubeconfig-secret")).is_some());
}

#[test]
fn one_that_was_stored_under_a_laxer_schema_is_still_reconciled() {
    let mut operator = Operator::new(BINARY).unwrap();
    let path =
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/klusterlets.operator.open-cluster-management.io";
    let mut versions = operator.cluster().get(path).unwrap()["spec"]["versions"].take();
    versions[0]["schema"]["openAPIV3Schema"]["properties"]["spec"] =
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    operator.cluster().patch(path, &json!({"spec": {"versions": versions}}));
    let registration = json!({"bootstrapKubeConfigs": {"localSecretsConfig": {}}, "registrationDriver": {}});
    let mut klusterlet = operator.put_klusterlet("old", &spec("old", "Singleton", &json!({})));
    klusterlet["spec"]["registrationConfiguration"] = registration;
    eventually("the laxer schema is served", || {
        operator.cluster().api().replace(&Operator::klusterlet_path("old"), &klusterlet).ok()
    });
    operator.start().wait_applied("old");
}
