//! Claims, their finalizers and the DiskConfig's status.

use lab::{
    disk::{Health, Tenant, claims_of, request_of},
    eventually,
    object::{conditions, items, name, text},
};
use serde_json::{Value, json};

use super::{EBS, SHARED, guest, hashed, of_a_daemon_set, run_with_disk};

#[track_caller]
fn wait_status(tenant: &Tenant, expected: &[(&str, &str, &str)]) {
    eventually(&format!("the status is {expected:?}"), || {
        let config = tenant.get("diskconfigs/data").unwrap();
        let ours = conditions(&config).iter().filter(|found| found["reason"] == "PvcPhaseHasChanged");
        ours.map(|found| (text(&found["type"]), text(&found["status"]), text(&found["message"])))
            .eq(expected.iter().copied())
    });
}

fn has_finalizer(object: &Value, finalizer: &str) -> bool {
    items(&object["metadata"]["finalizers"]).contains(&json!(finalizer))
}

#[test]
fn a_claim_is_made_as_declared_and_its_phase_shows_in_the_status() {
    let tenant = guest("status");
    tenant.add_class("status-late", &json!({"volumeBindingMode": "WaitForFirstConsumer"}));
    tenant.add_config("data", &json!({"storageClassName": "status-late", "capacity": "1536Mi", "accessModes": []}));
    let pod = tenant.cluster.create(&tenant.pod("db", &json!({"spec": {"schedulingGates": [{"name": "wait"}]}})));
    let claim = tenant.claim(&claims_of(&pod)[0]);
    assert_eq!((request_of(&claim), &claim["spec"]["accessModes"]), ("1536Mi", &json!(["ReadWriteOnce"])));
    assert_eq!(claim["metadata"]["labels"], json!({"discoblocks": "data"}));
    assert!(has_finalizer(&claim, "discoblocks.io/data") && claim["metadata"].get("ownerReferences").is_none());
    wait_status(&tenant, &[("Pending", "False", name(&claim))]);

    tenant.patch("pods/db", &json!({"spec": {"schedulingGates": null}}));
    tenant.wait_running("db");
    wait_status(&tenant, &[("Bound", "True", name(&claim))]);

    tenant.remove("pods/db");
    tenant.cluster.delete(&tenant.path(&format!("persistentvolumeclaims/{}", name(&claim))));
    wait_status(&tenant, &[]);
    assert!(has_finalizer(&tenant.claim(name(&claim)), "discoblocks.io/data"));
}

#[test]
fn deleting_a_config_lets_go_of_its_claims_and_class_and_deletes_nothing() {
    let tenant = guest("deletion");
    tenant.add_config("data", &json!({"availabilityMode": "ReadWriteDaemon"}));
    tenant.add_config("logs", &json!({}));
    let daemon = of_a_daemon_set(&tenant, "deletion");
    let [data, logs] = &claims_of(&tenant.run("db", &daemon))[..] else { panic!("two disks") };

    tenant.remove("diskconfigs/data");
    eventually("only the other DiskConfig's finalizers are left", || {
        tenant.class("deletion").unwrap()["metadata"]["finalizers"] == json!(["discoblocks.io/logs-deletion"])
            && !has_finalizer(&tenant.claim(data), "discoblocks.io/data")
    });
    assert!(has_finalizer(&tenant.claim(logs), "discoblocks.io/logs"));
    assert!(!SHARED.1.requests().iter().any(|request| request.verb == "delete" && request.namespace == "deletion"));

    // The node's next pod finds the claim again.
    let uid = tenant.claim(data)["metadata"]["uid"].take();
    tenant.add_config("data", &json!({"availabilityMode": "ReadWriteDaemon"}));
    let mut waiting = tenant.pod("next", &daemon);
    waiting["spec"]["schedulingGates"] = json!([{"name": "wait"}]);
    tenant.cluster.create(&waiting);
    eventually("the finalizer is back", || has_finalizer(&tenant.claim(data), "discoblocks.io/data"));
    assert_eq!(tenant.claim(data)["metadata"]["uid"], uid);
}

#[test]
fn a_pod_that_mounts_an_earlier_pods_claim_still_gets_its_own() {
    let tenant = guest("recovery");
    tenant.add_config("data", &json!({}));
    let old = run_with_disk(&tenant, "db");
    let volumes = json!([{"name": "old", "persistentVolumeClaim": {"claimName": old}}]);
    let pod = tenant.run("rescuer", &json!({"spec": {"volumes": volumes}}));
    assert_eq!((claims_of(&pod).len(), tenant.claims().len()), (2, 2));
}

#[test]
fn a_pod_that_names_its_node_gets_an_ebs_disk_in_that_zone() {
    let tenant = guest("zonal");
    let annotations = json!({"storageclass.kubernetes.io/is-default-class": "true", "team": "a"});
    let class = json!({
        "metadata": {"annotations": annotations},
        "provisioner": EBS,
        "parameters": {"type": "gp3"},
        "volumeBindingMode": "WaitForFirstConsumer",
    });
    let uid = tenant.add_class("zonal-ebs", &class)["metadata"]["uid"].take();
    tenant.add_node("zonal-a", &json!({"topology.kubernetes.io/zone": "eu-west-1a"}), Health::Good);
    tenant.add_config("data", &json!({"storageClassName": "zonal-ebs", "availabilityMode": "ReadWriteDaemon"}));
    let pod = tenant.cluster.create(&tenant.pod("db", &of_a_daemon_set(&tenant, "zonal-a")));

    let term = "&TopologySelectorTerm{MatchLabelExpressions:[]TopologySelectorLabelRequirement{\
                TopologySelectorLabelRequirement{Key:topology.kubernetes.io/zone,Values:[eu-west-1a],},},}";
    let expected = hashed([text(&uid), "zonal-ebs", term]);
    assert_eq!(tenant.claim(&claims_of(&pod)[0])["spec"]["storageClassName"], expected);
    let copy = tenant.class(&expected).unwrap();
    let zone = json!([{"matchLabelExpressions": [{"key": "topology.kubernetes.io/zone", "values": ["eu-west-1a"]}]}]);
    assert_eq!([&copy["allowedTopologies"], &copy["volumeBindingMode"]], [&zone, &json!("Immediate")]);
    assert_eq!([&copy["parameters"], &copy["metadata"]["annotations"]], [&class["parameters"], &json!({"team": "a"})]);

    tenant.remove("diskconfigs/data");
    eventually("the copy is free", || !has_finalizer(&tenant.class(&expected).unwrap(), "discoblocks.io/data-zonal"));
}

#[test]
fn a_claim_that_is_refused_is_reported_and_tried_again() {
    let tenant = guest("refused");
    tenant.add_config("data", &json!({}));
    let limits = json!([{"type": "PersistentVolumeClaim", "min": {"storage": "2Gi"}}]);
    tenant
        .cluster
        .api()
        .post(&tenant.path("limitranges"), &json!({"metadata": {"name": "large"}, "spec": {"limits": limits}}))
        .unwrap();
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let small = json!({"metadata": {"name": "small"}, "spec": spec});
    eventually("the limit holds", || {
        tenant.cluster.api().post(&tenant.path("persistentvolumeclaims?dryRun=All"), &small).is_err()
    });

    tenant.cluster.create(&tenant.pod("db", &json!({})));
    assert!(text(&tenant.wait_event("db", "Failed to create PVC for data")["note"]).contains("minimum storage"));
    let metrics = SHARED.1.metrics().unwrap();
    let is_ours = |line: &str| line.starts_with("operator_discoblocks_error_counter") && line.contains("\"refused\"");
    assert!(metrics.lines().any(is_ours), "{metrics}");

    tenant.patch("diskconfigs/data", &json!({"spec": {"capacity": "2Gi"}}));
    tenant.wait_running("db");
    // The selector shows in a dry run, and so tells when deckhand has the new capacity.
    let selector = json!({"matchLabels": {"tenant": "refused"}});
    tenant.patch("diskconfigs/data", &json!({"spec": {"capacity": "3Gi", "nodeSelector": selector}}));
    eventually("deckhand has seen the edit", || {
        tenant.dry_run(&tenant.pod("second", &json!({}))).unwrap()["spec"]["affinity"]["nodeAffinity"].is_object()
    });
    run_with_disk(&tenant, "second");
    let mut sizes: Vec<_> = tenant.claims().iter().map(|claim| request_of(claim).to_owned()).collect();
    sizes.sort();
    assert_eq!(sizes, ["2Gi", "3Gi"]);
}

#[test]
fn a_waiting_pod_gets_a_lost_claim_again_or_is_told_that_its_config_has_gone() {
    let tenant = guest("lost");
    tenant.add_class("lost-late", &json!({"volumeBindingMode": "WaitForFirstConsumer"}));
    tenant.add_config("data", &json!({"storageClassName": "lost-late"}));
    let pod = tenant.cluster.create(&tenant.pod("db", &json!({"spec": {"schedulingGates": [{"name": "wait"}]}})));
    let claim = claims_of(&pod).remove(0);
    let (path, uid) = (format!("persistentvolumeclaims/{claim}"), tenant.claim(&claim)["metadata"]["uid"].take());
    let destroy = || {
        tenant.cluster.delete(&tenant.path(&path));
        // Its last finalizer may have come off already.
        tenant.cluster.api().patch(&tenant.path(&path), &json!({"metadata": {"finalizers": null}})).ok();
    };

    destroy();
    eventually("there is a new claim", || tenant.claim(&claim)["metadata"]["uid"] != uid);

    tenant.remove("diskconfigs/data");
    eventually("the claim is let go", || !has_finalizer(&tenant.claim(&claim), "discoblocks.io/data"));
    destroy();
    assert!(text(&tenant.wait_event("db", "Pod must be recreated")["note"]).contains("DiskConfig data"));
}
