//! Flags, rights, the lease, restarts, and taking over from Discoblocks.

use std::{
    os::unix::fs::symlink,
    process::Command,
    time::{Duration, SystemTime},
};

use lab::{
    consistently,
    disk::{HOME, Health, Installation, Rights, claims_of, request_of},
    eventually,
    object::{conditions, text},
};
use serde_json::json;

use super::{alone, assert_refused, fnv, growing_to, hashed, of_a_daemon_set, run_with_disk};
use crate::BINARY;

#[test]
fn bad_settings_end_it_with_their_names() {
    for (variable, flag, code, words) in [
        ("MUTATOR_STRICT_MODE", "--zap-devel", 1, "MUTATOR_STRICT_MODE"),
        ("SCHEDULER_STRICT_MODE", "--zap-devel", 1, "SCHEDULER_STRICT_MODE"),
        ("OTHER", "--leader-elect", 1, "--leader-election-namespace"),
        ("OTHER", "--tls-min-version=1.3", 1, "--tls-min-version"),
        ("OTHER", "--scaling-period=0", 2, "--scaling-period"),
    ] {
        let scratch = tempfile::tempdir().unwrap();
        let mut command = Command::new(BINARY);
        command.env_clear().env("DECKHAND_SERVICE_ACCOUNT_DIR", scratch.path()).env(variable, "yes");
        let output = command.args(["disk-config", "--webhook-bind-address=127.0.0.1:0", flag]).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(code) && said.contains(words), "{said}");
    }
}

#[test]
fn as_manager_under_discoblocks_rights_it_admits_pods_and_names_the_missing_rule() {
    let mut lab = alone("inherited", Rights::Inherited);
    lab.deckhand.mount_certificate().unwrap();
    let alias = lab.deckhand.dir().join("manager");
    symlink(BINARY, &alias).unwrap();
    let flags = ["-leader-elect", "-zap-devel", "--zap-encoder", "json", "--metrics-bind-address=0"];
    lab.deckhand.program(alias, None).args(&flags);
    lab.deckhand.up();
    let tenant = &lab.tenant;
    tenant.add_config("data", &growing_to("2Gi", 1));
    let claim = claims_of(&tenant.run("db", &of_a_daemon_set(tenant, "inherited"))).remove(0);

    tenant.fill(&claim, 99);
    assert!(text(&tenant.wait_event("db", "Failed to fetch disk info")["note"]).contains("get on nodes/proxy"));
    eventually("the status shows the bound claim", || {
        conditions(&tenant.get("diskconfigs/data").unwrap()).first().is_some_and(|found| found["type"] == "Bound")
    });
    assert_eq!((request_of(&tenant.claim(&claim)), lab.deckhand.metrics()), ("1Gi", None));
    tenant.remove("diskconfigs/data");
    eventually("the claim is let go", || {
        !tenant.claim(&claim)["metadata"]["finalizers"].to_string().contains("discoblocks")
    });
    let refused: Vec<_> =
        lab.deckhand.requests().into_iter().filter(|request| request.code == 403 && request.is_write()).collect();
    // An earlier test's extra disk may want a holder.
    assert!(refused.iter().all(|request| request.resource == "poddisruptionbudgets"), "{refused:?}");
    assert!(lab.deckhand.terminate().success());
}

#[test]
fn without_the_list_of_configs_it_is_not_ready_and_refuses_pods() {
    let mut lab = alone("blind", Rights::None);
    let direct = lab.deckhand.mount_certificate().unwrap();
    lab.deckhand.without_env("MUTATOR_STRICT_MODE").start();
    let request = json!({"uid": "1", "namespace": "blind", "object": lab.tenant.pod("db", &json!({}))});
    let answer = eventually("it answers", || direct.post("/mutate-v1-pod", &json!({"request": request})).ok());
    assert!(
        answer["response"]["allowed"] == false
            && text(&answer["response"]["status"]["message"]).contains("DiskConfigs")
    );
    assert_eq!(["/healthz", "/readyz"].map(|path| lab.deckhand.health(path).unwrap().0), [200, 500]);
}

#[test]
fn a_standby_admits_pods_and_leaves_the_writing_to_the_leader() {
    let mut lab = alone("standby", Rights::All);
    let (tenant, cluster) = (&lab.tenant, &lab.tenant.cluster);
    let lease = cluster.create(&json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"namespace": "standby", "name": "49ccccaf.discoblocks.ondat.io"},
        "spec": {"holderIdentity": "discoblocks", "leaseDurationSeconds": 3600},
    }));
    let role = json!({"kind": "ClusterRole", "name": "admin-of-leases"});
    let rules = json!([{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["*"]}]);
    let rbac = "rbac.authorization.k8s.io/v1";
    cluster.create(
        &json!({"apiVersion": rbac, "kind": "ClusterRole", "metadata": {"name": role["name"]}, "rules": rules}),
    );
    let subjects = json!([{"kind": "Group", "name": format!("system:serviceaccounts:{HOME}")}]);
    let metadata = json!({"namespace": "standby", "name": "leases"});
    cluster.create(&json!({"apiVersion": rbac, "kind": "RoleBinding", "metadata": metadata, "roleRef": role, "subjects": subjects}));
    lab.deckhand.mount_certificate().unwrap();
    lab.deckhand.flags(&["--leader-elect", "--leader-election-namespace=standby"]);
    lab.deckhand.up();

    assert_refused(tenant.try_config("data", &json!({"capacity": 0})), "spec.capacity");
    tenant.try_config("data", &json!({})).unwrap();
    eventually("the standby knows the DiskConfig", || {
        !claims_of(&tenant.dry_run(&tenant.pod("db", &json!({}))).unwrap()).is_empty()
    });
    cluster.create(&tenant.pod("db", &json!({})));
    consistently(Duration::from_secs(1), "it writes nothing", || {
        !lab.deckhand.requests().iter().any(lab::AuditedRequest::is_write)
    });

    cluster.patch(&cluster.path_of(&lease), &json!({"spec": {"holderIdentity": ""}}));
    tenant.wait_running("db");
}

#[test]
fn dead_nodes_hold_up_no_other_and_the_cool_down_outlasts_a_restart() {
    let mut lab = alone("restart", Rights::All);
    lab.deckhand.up();
    let tenant = &lab.tenant;
    tenant.add_config("data", &growing_to("9Gi", 1));
    for (node, health) in [("a-silent", Health::Silent), ("a-unavailable", Health::Unavailable)] {
        tenant.add_node(node, &json!({"tenant": "nobody"}), health);
        tenant.run(node, &json!({"spec": {"nodeName": node, "nodeSelector": null}}));
    }
    let [first, second] = ["first", "second"].map(|pod| run_with_disk(tenant, pod));
    tenant.distort(&first, Some(json!({"usedBytes": 9, "availableBytes": 1})));
    tenant.wait_size(&first, "2Gi");
    assert!(text(&tenant.wait_event("a-unavailable", "Failed to fetch disk info")["note"]).contains("a-unavailable"));
    lab.deckhand.kill();
    tenant.remove("pods/a-silent");

    // The first disk last grew a moment ago, whereas the pods are old.
    let cooling = json!({"metadata": {"annotations": {"discoblocks/scaled-at": "2100-01-01T00:00:00Z"}}});
    let path = format!("persistentvolumeclaims/{first}");
    assert!(tenant.claim(&first)["metadata"]["annotations"]["discoblocks/scaled-at"].is_string());
    let size = request_of(&tenant.patch(&path, &cooling)).to_owned();
    tenant.fill(&second, 90);
    lab.deckhand.up();
    tenant.wait_size(&second, "2Gi");
    assert_eq!(request_of(&tenant.claim(&first)), size);
    tenant.remove("diskconfigs/data");
}

#[test]
fn started_on_what_discoblocks_left_it_writes_only_what_discoblocks_missed() {
    let mut lab = alone("takeover", Rights::All);
    lab.deckhand.up();
    let (tenant, cluster) = (&lab.tenant, &lab.tenant.cluster);
    let mut spec = growing_to("2Gi", 3);
    (spec["availabilityMode"], spec["policy"]["pause"]) = (json!("ReadWriteSame"), json!(true));
    let uid = tenant.add_config("data", &spec)["metadata"]["uid"].take();
    tenant.add_config("missed", &json!({"podSelector": {"app": "none"}}));
    lab.deckhand.kill();

    // Discoblocks' webhook has done its work on these objects already.
    let [_, mutator] = Installation::configurations();
    let only_others = |selector| {
        let mut configuration = cluster.get(&mutator).unwrap();
        configuration["webhooks"][0]["namespaceSelector"] = selector;
        cluster.replace(&mutator, &configuration);
    };
    only_others(
        json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["takeover"]}]}),
    );
    let claim = |name: &str, config: &str, mut labels: serde_json::Value| {
        labels["discoblocks"] = json!(config);
        let metadata = json!({"name": name, "labels": labels, "finalizers": [format!("discoblocks.io/{config}")]});
        let resources = json!({"requests": {"storage": "1Gi"}});
        let spec = json!({"storageClassName": "takeover", "accessModes": ["ReadWriteOnce"], "resources": resources});
        cluster
            .api()
            .post(&tenant.path("persistentvolumeclaims"), &json!({"metadata": metadata, "spec": spec}))
            .unwrap();
        tenant.wait_size(name, "1Gi");
    };
    let [first, by_hand, orphan] = [[text(&uid), "data"], ["a time", "data"], ["a time", "missed"]]
        .map(|[prefix, config]| hashed([prefix, config, "takeover"]));
    claim(&first, "data", json!({}));
    claim(&by_hand, "data", json!({"discoblocks-parent": first, "discoblocks-index": "1"}));
    claim(&orphan, "missed", json!({}));
    let bound = [&first, &by_hand].map(|claim| {
        json!({"type": "Bound", "status": "True", "reason": "PvcPhaseHasChanged", "message": claim, "lastTransitionTime": "2023-03-01T00:00:00Z"})
    });
    tenant.patch("diskconfigs/data/status", &json!({"status": {"conditions": bound}}));
    let mut admitted = json!({
        "metadata": {"labels": {format!("discoblocks/{}", fnv(text(&uid))): "data"}},
        "spec": {"schedulerName": "discoblocks-scheduler", "volumes": [{"name": first, "persistentVolumeClaim": {"claimName": first}}]},
    });
    eventually("the API server skips the webhook", || cluster.api().create(&tenant.pod("stranded", &admitted)).ok());
    admitted["spec"]["nodeName"] = json!("takeover");
    tenant.run("db", &admitted);
    only_others(json!({}));
    tenant.remove("diskconfigs/missed");

    let swap = SystemTime::now();
    lab.deckhand.up();
    assert!(text(&tenant.wait_event("stranded", "Pod must be recreated")["note"]).contains("recreate"));
    eventually("the finalizers of the deleted DiskConfig are gone", || {
        let objects = [tenant.claim(&orphan), tenant.class("takeover").unwrap()];
        objects.iter().all(|object| !object["metadata"]["finalizers"].to_string().contains("missed"))
    });
    consistently(Duration::from_secs(2), "nothing else is written", || {
        let mut writes =
            lab.deckhand.requests().into_iter().filter(|request| request.is_write() && request.time > swap);
        writes.all(|write| write.namespace != "takeover" || write.resource == "events" || write.name == orphan)
    });
    let next = eventually("the webhook is called", || {
        Some(claims_of(&tenant.dry_run(&tenant.pod("next", &json!({}))).ok()?)).filter(|claims| !claims.is_empty())
    });
    assert_eq!(next, [first, by_hand]);
}
