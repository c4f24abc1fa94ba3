//! What the pod webhook makes of a pod.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use lab::{
    ApiError, consistently,
    disk::{Health, Rights, claims_of},
    eventually,
    object::{name, text},
};
use serde_json::{Value, json};

use super::{EBS, SHARED, alone, assert_refused, fnv, guest, hashed, of_a_daemon_set};

#[test]
fn every_container_gets_each_matching_disk_and_nothing_else_changes() {
    let tenant = guest("mounts");
    let uid = tenant.add_config("data", &json!({"mountPointPattern": "/data/d-%d"}))["metadata"]["uid"].take();
    tenant.add_config("logs", &json!({"podSelector": {"app": null}}));
    tenant.add_config("other", &json!({"podSelector": {"app": "web"}}));
    let containers = json!([{"name": "a", "image": "a"}, {"name": "b", "image": "b"}]);
    let sidecars = json!([{"name": "sidecar", "image": "s", "restartPolicy": "Always"}]);
    let changes = json!({
        "metadata": {"name": null, "generateName": "db-"},
        "spec": {"containers": containers, "initContainers": sidecars},
    });
    let pod = tenant.cluster.create(&tenant.pod("", &changes));

    let [data, logs] = &claims_of(&pod)[..] else { panic!("{pod:#}") };
    let mounts = json!([{"name": data, "mountPath": "/data/d-0"}, {"name": logs, "mountPath": "/logs"}]);
    let found: Vec<_> = lab::object::items(&pod["spec"]["containers"]).iter().map(|one| &one["volumeMounts"]).collect();
    assert_eq!(found, [&mounts; 2]);
    assert_eq!(pod["metadata"]["labels"][format!("discoblocks/{}", fnv(text(&uid)))], "data");
    let sidecar = &pod["spec"]["initContainers"][0];
    assert_eq!((&sidecar["restartPolicy"], sidecar.get("volumeMounts")), (&json!("Always"), None));
    assert!(name(&pod).starts_with("db-") && name(&pod).len() == 8);
    assert_eq!((&pod["spec"]["schedulerName"], pod["spec"].get("affinity")), (&json!("default-scheduler"), None));
    tenant.wait_running(name(&pod));
}

#[test]
fn a_pod_that_follows_its_config_at_once_gets_its_disk() {
    let tenant = guest("hasty");
    for app in (0..20).map(|number| format!("app-{number}")) {
        let pod = tenant.pod("db", &json!({"metadata": {"labels": {"app": app}}}));
        tenant.try_config(&app, &json!({"podSelector": {"app": app}})).unwrap();
        assert_eq!(claims_of(&tenant.dry_run(&pod).unwrap()).len(), 1, "{app}");
    }
}

#[test]
fn each_mode_finds_its_claim_under_discoblocks_name() {
    let tenant = guest("modes");
    let mode = |mode: &str| json!({"availabilityMode": mode, "podSelector": {"app": mode}});
    tenant.add_config("once", &mode("ReadWriteOnce"));
    tenant.add_config("daemon", &mode("ReadWriteDaemon"));
    let uid = tenant.add_config("same", &mode("ReadWriteSame"))["metadata"]["uid"].take();
    tenant.add_node("modes-b", &json!({}), Health::Good);
    let claim = |pod: &str, mode: &str, node: &str| {
        let mut changes = of_a_daemon_set(&tenant, node);
        changes["metadata"]["labels"] = json!({"app": mode});
        claims_of(&tenant.run(pod, &changes)).remove(0)
    };

    assert_ne!(claim("once-1", "ReadWriteOnce", "modes"), claim("once-2", "ReadWriteOnce", "modes"));
    for pod in ["same-1", "same-2"] {
        assert_eq!(claim(pod, "ReadWriteSame", "modes"), hashed([text(&uid), "same", "modes"]));
    }
    for (pod, node) in [("daemon-1", "modes"), ("daemon-2", "modes-b"), ("daemon-3", "modes")] {
        assert_eq!(claim(pod, "ReadWriteDaemon", node), hashed([node, "daemon", "modes"]));
    }
    assert_eq!(tenant.claims().len(), 5);
    let metrics = SHARED.1.metrics().unwrap();
    let count = |operation: &str| {
        let series = format!(r#"operator_discoblocks_pvc_operation_counter{{operation="{operation}","#);
        metrics
            .lines()
            .filter(|line| line.starts_with(&series) && line.contains(r#"resourceNamespace="modes""#))
            .count()
    };
    assert_eq!([count("create"), count("reuse")], [5, 2]);
}

#[test]
fn a_dry_run_or_a_pod_that_is_refused_later_leaves_nothing_behind() {
    let tenant = guest("dry");
    tenant.add_class("dry-ebs", &json!({"provisioner": EBS}));
    tenant.add_node("dry-zoned", &json!({"topology.kubernetes.io/zone": "a"}), Health::Good);
    tenant.add_config("data", &json!({"storageClassName": "dry-ebs"}));

    let pod = tenant.dry_run(&tenant.pod("db", &of_a_daemon_set(&tenant, "dry-zoned"))).unwrap();
    assert_eq!(pod["spec"]["containers"][0]["volumeMounts"][0]["name"], claims_of(&pod)[0]);
    let again = tenant
        .dry_run(&tenant.pod("db", &json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]})));
    assert_eq!(again.unwrap()["spec"], pod["spec"]);
    let invalid = tenant.cluster.api().create(&tenant.pod("db", &json!({"spec": {"restartPolicy": "Sometimes"}})));
    assert_eq!(ApiError::code_of(&invalid.unwrap_err()), Some(422));

    let copy = |class: &Value| class["allowedTopologies"][0]["matchLabelExpressions"][0]["values"] == json!(["a"]);
    consistently(Duration::from_secs(1), "nothing is written", || {
        !SHARED.1.requests().iter().any(|request| request.is_write() && request.namespace == "dry")
            && !tenant.cluster.list("/apis/storage.k8s.io/v1/storageclasses").iter().any(copy)
    });
}

#[test]
fn strict_mode_refuses_a_pod_that_cannot_get_its_disks() {
    let tenant = guest("strict");
    tenant.add_class("strict-ebs", &json!({"provisioner": EBS}));
    tenant.add_config("data", &json!({"availabilityMode": "ReadWriteDaemon", "storageClassName": "strict-ebs"}));
    for name in ["one", "two"] {
        tenant.add_config(name, &json!({"podSelector": {"app": "clash"}, "mountPointPattern": "/data"}));
    }
    let without = |field: &str| {
        let mut changes = of_a_daemon_set(&tenant, "strict");
        changes.as_object_mut().unwrap().remove(field);
        changes
    };
    for (changes, words) in [
        (without("metadata"), "ReadWriteDaemon"),
        (without("spec"), "ReadWriteDaemon"),
        (of_a_daemon_set(&tenant, "strict"), "topology.kubernetes.io/zone"),
        (of_a_daemon_set(&tenant, "strict-absent"), "no node strict-absent"),
        (json!({"metadata": {"labels": {"app": "clash"}}}), "mount point /data"),
    ] {
        assert_refused(tenant.dry_run(&tenant.pod("db", &changes)), words);
    }
}

fn review(namespace: &str, pod: &Value) -> Value {
    let request = json!({"uid": "call-1", "namespace": namespace, "operation": "CREATE", "object": pod});
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
}

#[test]
fn lenient_modes_warn_and_prefer_and_the_port_takes_any_input() {
    let mut lab = alone("lenient", Rights::All);
    let direct = lab.deckhand.mount_certificate().unwrap();
    lab.deckhand.without_env("MUTATOR_STRICT_MODE").env("SCHEDULER_STRICT_MODE", "F");
    lab.deckhand.up();
    let tenant = &lab.tenant;
    tenant.add_class("lenient-ebs", &json!({"provisioner": EBS}));
    tenant.add_config("data", &json!({"storageClassName": "lenient-ebs"}));
    tenant.add_config("daemon", &json!({"availabilityMode": "ReadWriteDaemon", "podSelector": {"daemon": "yes"}}));
    let call = |pod: &Value| direct.post("/mutate-v1-pod", &review("lenient", pod)).unwrap()["response"].take();

    // No node runs the driver, and the pod is placed all the same.
    let pod = tenant.run("db", &json!({}));
    let preferred = &pod["spec"]["affinity"]["podAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"][0];
    assert_eq!(preferred["podAffinityTerm"]["labelSelector"]["matchLabels"], json!({"app": "ebs-csi-node"}));

    let unfit = tenant.pod("unfit", &json!({"metadata": {"labels": {"daemon": "yes"}}}));
    assert!(claims_of(&tenant.dry_run(&unfit).unwrap()).is_empty());
    assert!(text(&call(&unfit)["warnings"][0]).contains("ReadWriteDaemon"));
    assert_refused(tenant.dry_run(&tenant.pod("lost", &of_a_daemon_set(tenant, "absent"))), "no node absent");

    // A field of some later Kubernetes, and a pod larger than the other ports take.
    let answer = call(&tenant.pod("new", &json!({"spec": {"ofTomorrow": "x".repeat(2 << 20)}})));
    let patch: Vec<Value> = serde_json::from_slice(&BASE64_STANDARD.decode(text(&answer["patch"])).unwrap()).unwrap();
    assert!(
        answer["uid"] == "call-1" && !patch.is_empty() && patch.iter().all(|step| step["op"] == "add"),
        "{patch:?}"
    );

    for malformed in [json!("text"), json!({}), json!({"request": {"object": {}}})] {
        assert_eq!(ApiError::code_of(&direct.post("/mutate-v1-pod", &malformed).unwrap_err()), Some(400));
    }
    for odd in
        [json!({"spec": []}), json!({"spec": {"affinity": {"podAffinity": 7}}}), json!({"metadata": {"labels": 7}})]
    {
        assert_eq!(call(&tenant.pod("odd", &odd))["allowed"], false, "{odd}");
    }
    assert_eq!(lab.deckhand.probe().header("content-length", "8000000").wait("/mutate-v1-pod").status, 413);

    // The class can go only if someone takes its finalizer off.
    let class = "/apis/storage.k8s.io/v1/storageclasses/lenient-ebs";
    tenant.cluster.delete(class);
    tenant.cluster.patch(class, &json!({"metadata": {"finalizers": null}}));
    let refusal =
        eventually("a pod without its class is refused", || tenant.dry_run(&tenant.pod("late", &json!({}))).err());
    assert_refused(Err(refusal), "no StorageClass lenient-ebs");
}
