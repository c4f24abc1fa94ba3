//! Kinds that the `Update` strategy treats in a way of their own.

use lab::{eventually, object::text};
use serde_json::json;

use super::fixtures::*;

#[test]
fn a_service_account_and_a_pod_change_only_in_their_metadata() {
    let agent = joined();
    let account = agent.object("v1", "ServiceAccount", "web", &json!({}));
    let pod = |image| {
        agent.object("v1", "Pod", "web", &json!({ "spec": { "containers": [{ "name": "a", "image": image }] } }))
    };
    agent.deliver("app", &spec(&[&account, &pod("web:1")]));
    agent.edit(&account, &json!({ "imagePullSecrets": [{ "name": "injected" }] }));

    let label = labels(&json!({ "new": "1" }));
    agent.deliver("app", &spec(&[&with(&account, &label), &with(&pod("web:2"), &label)]));
    let (account, pod) = (agent.live(&account), agent.live(&pod("")));
    assert_eq!([&account["metadata"]["labels"]["new"], &pod["metadata"]["labels"]["new"]], ["1", "1"]);
    assert_eq!(
        [&account["imagePullSecrets"][0]["name"], &pod["spec"]["containers"][0]["image"]],
        ["injected", "web:1"]
    );
}

#[test]
fn a_config_map_keeps_only_an_injected_bundle() {
    let agent = joined();
    let marker = labels(&json!({ "config.openshift.io/inject-trusted-cabundle": "true" }));
    let settings = |value| with(&agent.settings("settings", value), &marker);
    agent.deliver("app", &spec(&[&settings("1")]));
    agent.edit(&settings("1"), &json!({ "data": { "ca-bundle.crt": "pem", "stray": "1" } }));
    agent.deliver("app", &spec(&[&settings("2")]));
    assert_eq!(agent.live(&settings("2"))["data"], json!({ "key": "2", "ca-bundle.crt": "pem" }));
}

#[test]
fn a_secret_is_recreated_only_for_a_change_that_no_update_can_make() {
    let agent = joined();
    let secret = agent.secret("token", "1");
    let instance_after = |manifest| {
        agent.deliver("app", &spec(&[&manifest]));
        uid(&agent.live(&secret)).to_owned()
    };
    let first = instance_after(secret.clone());
    assert_eq!(instance_after(agent.secret("token", "2")), first);

    let sealed = json!({ "type": "example.com/token", "immutable": true });
    let retyped = instance_after(with(&secret, &sealed));
    assert_ne!(retyped, first);
    agent.edit(&secret, &sealed);
    assert_ne!(instance_after(with(&agent.secret("token", "3"), &sealed)), retyped);
    assert_eq!(agent.live(&secret)["data"], json!({ "key": "Mw==" }));

    agent.withdraw("app");
    assert_eq!(agent.find(&secret), None);
}

#[test]
fn a_secret_is_not_deleted_for_a_replacement_that_the_server_would_refuse() {
    let agent = joined();
    let secret = agent.secret("token", "1");
    agent.deliver("app", &spec(&[&secret]));
    let before = agent.live(&secret);
    agent.send("app", &spec(&[&with(&secret, &json!({ "type": "kubernetes.io/tls" }))]), "False");
    assert_eq!(agent.live(&secret), before);
}

#[test]
fn a_repair_never_deletes_an_immutable_secret_but_an_edit_of_the_work_does() {
    let agent = joined();
    let secret = agent.secret("token", "1");
    agent.deliver("app", &spec(&[&secret]));
    let sealed = agent.edit(&secret, &json!({ "data": { "key": "Mg==" }, "immutable": true }));
    agent.wait_work_condition("app", "Applied", "False");
    agent.assert_untouched(&[sealed]);

    agent.relabel("app");
    agent.wait_work_condition("app", "Applied", "True");
    assert_eq!(agent.live(&secret)["data"], json!({ "key": "MQ==" }));
}

#[test]
fn a_storage_class_is_recreated_for_new_parameters() {
    let agent = joined();
    agent.allow("storage.k8s.io", &["*"]);
    let class = |speed| {
        let fields = json!({ "provisioner": "example.com/disk", "parameters": { "speed": speed } });
        agent.cluster_object("storage.k8s.io/v1", "StorageClass", "disk", &fields)
    };
    agent.deliver("app", &spec(&[&class("slow")]));
    agent.deliver("app", &spec(&[&class("fast")]));
    assert_eq!(agent.live(&class(""))["parameters"]["speed"], "fast");
}

#[test]
fn a_service_keeps_its_addresses_through_updates_and_repairs() {
    let agent = joined();
    let service = with(&agent.service("web"), &json!({ "spec": { "type": "NodePort" } }));
    agent.deliver("app", &spec(&[&service]));
    let before = agent.live(&service)["spec"].clone();

    agent
        .deliver("app", &spec(&[&with(&service, &json!({ "spec": { "ports": [{ "port": 80, "targetPort": 81 }] } }))]));
    agent.edit(&service, &json!({ "spec": { "selector": { "extra": "1" } } }));
    eventually("the selector is back", || agent.live(&service)["spec"]["selector"] == before["selector"]);
    let after = &agent.live(&service)["spec"];
    assert_eq!(after["ports"][0]["targetPort"], 81);
    assert_eq!(
        [&after["clusterIP"], &after["ports"][0]["nodePort"]],
        [&before["clusterIP"], &before["ports"][0]["nodePort"]]
    );
}

#[test]
fn aggregated_rules_and_an_injected_ca_survive_an_update() {
    let agent = joined();
    let selector = json!({ "matchLabels": { "rbac.authorization.k8s.io/aggregate-to-view": "true" } });
    let role = json!({ "aggregationRule": { "clusterRoleSelectors": [selector] }, "rules": [] });
    let role = agent.cluster_object(RBAC, "ClusterRole", "all", &role);
    // With no rules it is never called.
    let hook = json!({ "name": "a.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
                       "clientConfig": { "service": { "namespace": agent.namespace(), "name": "hook" } } });
    let hooks = |changes| {
        let fields = json!({ "webhooks": [with(&hook, &changes)] });
        agent.cluster_object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "hooks", &fields)
    };
    agent.deliver("app", &spec(&[&role, &hooks(json!({}))]));
    eventually("the rules are aggregated", || agent.live(&role)["rules"][0].is_object());
    agent.edit(
        &hooks(json!({})),
        &json!({ "webhooks": hooks(json!({ "clientConfig": { "caBundle": "Q0E=" } }))["webhooks"] }),
    );

    let slower = hooks(json!({ "timeoutSeconds": 20 }));
    agent.deliver("app", &spec(&[&with(&role, &labels(&json!({ "new": "1" }))), &slower]));
    let live = &agent.live(&slower)["webhooks"][0];
    assert_eq!((&live["timeoutSeconds"], text(&live["clientConfig"]["caBundle"])), (&json!(20), "Q0E="));
    assert!(agent.live(&role)["rules"][0].is_object());
}

/// ocm#118
#[test]
fn a_job_that_has_changed_stays_applied_and_is_not_written_again() {
    let mut agent = joined();
    let job = agent.job("task");
    agent.deliver("app", &spec(&[&job]));
    agent.managed().patch(&format!("{}/status", agent.managed().path_of(&job)), &json!({ "status": { "active": 1 } }));
    let running = agent.edit(&job, &json!({ "spec": { "activeDeadlineSeconds": 600 } }));
    agent.deliver("app", &spec(&[&job, &agent.settings("other", "1")]));
    agent.restart().catch_up();
    agent.assert_untouched(&[running]);
    assert_eq!(agent.writes().iter().filter(|write| write.resource == "jobs").count(), 1);

    agent.deliver("app", &spec(&[&with(&job, &json!({ "spec": { "ttlSecondsAfterFinished": 60 } }))]));
    assert_eq!(agent.live(&job)["spec"]["ttlSecondsAfterFinished"], 60);
}
