//! A disk at its limit gets a neighbour, which a holder and a Job bring into the running pod.

use lab::{
    ApiError,
    disk::{HOME, Tenant, claims_of, request_of},
    eventually,
    object::{name, text},
};
use serde_json::{Value, json};

use super::{SHARED, growing_to, guest, wait_extra};

fn holders(tenant: &Tenant) -> Vec<Value> {
    tenant.list("pods?labelSelector=discoblocks%2Fholder-of")
}

fn jobs(tenant: &Tenant) -> Vec<Value> {
    let mut jobs = tenant.cluster.list(&format!("/apis/batch/v1/namespaces/{HOME}/jobs"));
    jobs.retain(|job| job["metadata"]["annotations"]["discoblocks/namespace"] == tenant.name);
    jobs
}

fn container_of(pod: &Value) -> &str {
    text(&pod["status"]["containerStatuses"][0]["containerID"]).trim_start_matches("containerd://")
}

#[track_caller]
fn wait_mounted(tenant: &Tenant, pod: &Value) -> Value {
    let has_mounted = |holder: &Value| holder["metadata"]["annotations"]["discoblocks/containers"] == container_of(pod);
    let holder = eventually("the disk is mounted", || holders(tenant).into_iter().find(has_mounted));
    eventually("the Job is deleted", || jobs(tenant).is_empty());
    holder
}

#[test]
fn an_extra_disk_is_mounted_grows_and_is_in_the_next_pods_spec() {
    let tenant = guest("extra");
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    tenant.add_class("extra-late", &json!({"volumeBindingMode": "WaitForFirstConsumer"}));
    let mut spec = growing_to("2560Mi", 2);
    lab::cloud::merge(
        &mut spec,
        &json!({"storageClassName": "extra-late", "availabilityMode": "ReadWriteSame", "podSelector": {"app": null}}),
    );
    tenant.add_config("data", &spec);
    let pod = tenant.run("db", &json!({"spec": {"securityContext": {"fsGroup": 2000}}}));
    let first = claims_of(&pod).remove(0);
    tenant.patch(
        &format!("persistentvolumeclaims/{first}"),
        &json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}}),
    );
    tenant.wait_size(&first, "2Gi");
    tenant.cluster.patch("/api/v1/namespaces/extra", &restricted);
    tenant.fill(&first, 90);

    let extra = wait_extra(&tenant, &first);
    let claim = tenant.claim(&extra);
    let labels = json!({"discoblocks": "data", "discoblocks-parent": first, "discoblocks-index": "1"});
    assert_eq!((&claim["metadata"]["labels"], request_of(&claim)), (&labels, "1Gi"));
    assert_eq!(claim["metadata"]["ownerReferences"][0]["uid"], tenant.claim(&first)["metadata"]["uid"]);

    let holder = wait_mounted(&tenant, &pod);
    assert_eq!((claims_of(&holder), &holder["spec"]["nodeName"]), (vec![extra.clone()], &pod["spec"]["nodeName"]));
    assert_eq!(holder["metadata"]["ownerReferences"][0]["uid"], pod["metadata"]["uid"]);
    assert_eq!(holder["spec"]["securityContext"]["fsGroup"], 2000);
    tenant.wait_event("db", &format!("New capacity of {extra}: 1Gi"));

    eventually("the budget counts the holder", || {
        tenant.list("poddisruptionbudgets")[0]["status"]["currentHealthy"] == 1
    });
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name(&holder)}});
    let evicted = tenant.cluster.api().post(&tenant.path(&format!("pods/{}/eviction", name(&holder))), &eviction);
    assert_eq!(ApiError::code_of(&evicted.unwrap_err()), Some(429));

    tenant.fill(&extra, 90);
    tenant.wait_size(&extra, "2Gi");
    assert_eq!((request_of(&tenant.claim(&first)), tenant.claims().len()), ("2Gi", 2));

    tenant.remove("pods/db");
    eventually("the holder has gone with its pod", || holders(&tenant).is_empty());
    tenant.cluster.patch(
        "/api/v1/namespaces/extra",
        &json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": null}}}),
    );
    eventually("the namespace is no longer restricted", || tenant.dry_run(&tenant.pod("next", &json!({}))).is_ok());
    let next = tenant.run("next", &json!({}));
    let mounts = json!([{"name": first, "mountPath": "/data"}, {"name": extra, "mountPath": "/data-1"}]);
    assert_eq!((&next["spec"]["containers"][0]["volumeMounts"], holders(&tenant).len()), (&mounts, 0));
}

#[test]
fn a_mount_is_retried_and_repeated_after_a_restart_even_without_the_config() {
    let tenant = guest("remount");
    let mut spec = growing_to("1Gi", 2);
    spec["mountPointPattern"] = json!("/it's a `disk`; #%d");
    tenant.add_config("data", &spec);
    tenant.cluster.fail_jobs("remount", true);
    let pod = tenant.run("db", &json!({}));
    tenant.fill(&claims_of(&pod)[0], 90);

    let failure = tenant.wait_event("db", "Failed to apply new capacity");
    let (job, holder) = (jobs(&tenant).remove(0), holders(&tenant).remove(0));
    assert!(text(&failure["note"]).contains(name(&job)));
    assert_eq!((&job["metadata"]["labels"]["app"], &job["spec"]["backoffLimit"]), (&json!("discoblocks"), &json!(0)));
    let container = &job["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(
        (&container["command"], text(&container["image"])),
        (&json!(["/deckhand", "disk-mount"]), "registry.example/deckhand:test")
    );
    let arguments = [
        format!("--source={}", container_of(&holder)),
        "--path=/it's a `disk`; #1".to_owned(),
        format!("--container={}", container_of(&pod)),
    ];
    assert_eq!(container["args"], json!(arguments));

    tenant.cluster.fail_jobs("remount", false);
    tenant.cluster.delete(&format!("/apis/batch/v1/namespaces/{HOME}/jobs/{}", name(&job)));
    wait_mounted(&tenant, &pod);

    tenant.remove("diskconfigs/data");
    let restarted = tenant.restart_containers(&pod);
    assert!(text(&tenant.wait_event("db", "Mounting again")["note"]).contains("misses the disk"));
    assert_eq!(wait_mounted(&tenant, &restarted)["metadata"]["uid"], holder["metadata"]["uid"]);

    tenant.cluster.delete(&tenant.path(&format!("pods/{}", name(&holder))));
    let is_new = |found: &Value| found["metadata"]["uid"] != holder["metadata"]["uid"];
    eventually("a lost holder is replaced", || holders(&tenant).iter().any(is_new));
    wait_mounted(&tenant, &restarted);

    tenant.patch("pods/db/status", &json!({"status": {"phase": "Succeeded"}}));
    eventually("a pod that has ended needs no holder", || holders(&tenant).is_empty());
    assert_eq!(tenant.claims().len(), 2);
}

#[test]
fn two_configs_never_put_their_disks_on_one_path() {
    let tenant = guest("overlap");
    for (config, pattern) in [("plain", "/data"), ("numbered", "/data-%d")] {
        let mut spec = growing_to("1Gi", 2);
        spec["mountPointPattern"] = json!(pattern);
        tenant.add_config(config, &spec);
    }
    let pod = tenant.run("db", &json!({}));
    claims_of(&pod).iter().for_each(|claim| tenant.fill(claim, 90));
    assert!(text(&tenant.wait_event("db", "Failed to add a disk")["note"]).ends_with("volume at /data-1"));
    wait_mounted(&tenant, &pod);
    assert_eq!((tenant.claims().len(), holders(&tenant).len()), (3, 1));
}

#[test]
fn a_shared_disk_is_not_mounted_over_another_pods_own_volume() {
    let tenant = guest("covered");
    let mut spec = growing_to("1Gi", 2);
    spec["availabilityMode"] = json!("ReadWriteSame");
    tenant.add_config("data", &spec);
    // Of the pods that share a disk, the first by name speaks for it.
    let pod = tenant.run("db", &json!({}));
    let app = json!({"name": "app", "image": "db", "volumeMounts": [{"name": "own", "mountPath": "/data-1"}]});
    tenant.run("other", &json!({"spec": {"containers": [app], "volumes": [{"name": "own", "emptyDir": {}}]}}));
    tenant.fill(&claims_of(&pod)[0], 90);

    wait_mounted(&tenant, &pod);
    tenant.wait_event("other", "Failed to add a disk");
    assert_eq!(holders(&tenant).len(), 1);
}

#[test]
fn a_holder_copes_with_a_limit_range_and_a_sidecar_and_its_end_is_reported() {
    let tenant = guest("holder");
    tenant.add_config("data", &growing_to("1Gi", 2));
    let limits = json!({"limits": [{"type": "Container", "min": {"cpu": "10m"}}]});
    tenant
        .cluster
        .api()
        .post(&tenant.path("limitranges"), &json!({"metadata": {"name": "least"}, "spec": limits}))
        .unwrap();
    let pod = tenant.run("db", &json!({}));
    tenant.fill(&claims_of(&pod)[0], 90);
    let holder = wait_mounted(&tenant, &pod);
    assert_eq!(holder["spec"]["containers"][0]["resources"]["requests"]["cpu"], "10m");

    let status = format!("pods/{}/status", name(&holder));
    let own = &holder["status"]["containerStatuses"][0];
    let mut sidecar = own.clone();
    lab::cloud::merge(&mut sidecar, &json!({"name": "envoy", "containerID": "containerd://0e"}));
    tenant.patch(&status, &json!({"status": {"containerStatuses": [sidecar, own]}}));
    tenant.cluster.fail_jobs("holder", true);
    tenant.restart_containers(&pod);
    let job = eventually("there is a Job", || jobs(&tenant).pop());
    assert_eq!(job["metadata"]["annotations"]["discoblocks/source"], container_of(&holder));

    tenant.patch(&status, &json!({"status": {"phase": "Failed"}}));
    assert!(text(&tenant.wait_event("db", "Failed to attach a disk")["note"]).ends_with(name(&holder)));
}

#[test]
fn a_job_that_discoblocks_left_is_reported_and_deleted_and_a_strangers_is_not() {
    let tenant = guest("leftover");
    tenant.add_config("data", &json!({}));
    let claim = claims_of(&tenant.run("db", &json!({}))).remove(0);
    let marks = json!({"discoblocks/operation": "resize", "discoblocks/pod": "db", "discoblocks/pvc": claim});
    for (name, annotations) in [("strangers", json!({})), ("left", marks)] {
        let pod =
            json!({"nodeName": "leftover", "restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]});
        let metadata = json!({"name": name, "labels": {"app": "discoblocks"}, "annotations": annotations});
        let job = json!({"metadata": metadata, "spec": {"template": {"spec": pod}}});
        tenant.cluster.api().post(&tenant.path("jobs"), &job).unwrap();
        eventually("the Job has ended", || {
            tenant.get(&format!("jobs/{name}")).is_none_or(|job| job["status"]["succeeded"] == 1)
        });
    }
    assert_eq!(tenant.wait_event("db", "New capacity")["note"], "Operation finished: resize");
    assert_eq!(tenant.list("jobs").iter().map(name).collect::<Vec<_>>(), ["strangers"]);
    assert!(!SHARED.1.requests().iter().any(|request| request.is_write() && request.name == "strangers"));
}
