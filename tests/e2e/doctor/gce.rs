use lab::{Credential, Subject, cloud::Service, eventually, gce::Gce, server_identity};
use serde_json::json;

use super::{break_connections, cloud_in_the_past, examine, expired_certificate, once, withdraw};
use crate::BINARY;

#[test]
fn all_is_well_until_each_part_breaks() {
    let mut gce = Gce::new(BINARY);
    let serve = |gce: &Gce, identity: lab::Identity| {
        gce.manager.write("tls.crt", identity.certificate);
        gce.manager.write("tls.key", identity.key);
    };
    serve(&gce, server_identity().unwrap().0);
    gce.with_routes().manager.flags(&["--leader-elect", "--enable-leader-migration"]);
    gce.manager.flags(&["--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key"]);
    let checks = once("permissions", "ok", || examine(&gce.manager));
    checks.hides(&gce.cloud.tokens()[0]).all_pass(
        "settings api api-certificates api-clock cluster-id permissions lease migration-lease deletion-brake \
         serving-certificate tls-profile cloud cloud-clock cloud-credentials cloud-reads cloud-network",
    );
    assert_eq!(gce.cloud.calls.writes(), [""; 0]);
    assert!(gce.cluster.requests().iter().all(|it| !it.is_write() || it.resource.ends_with("reviews")));

    gce.set_cluster_id(None);
    gce.cloud.calls.on("firewalls.list").always().fail(403, "forbidden");
    examine(gce.manager.flag("--tls-cipher-suites=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"))
        .has("cluster-id", "ok", "none yet")
        .has("cloud-reads", "warning", "compute.firewalls.list")
        .has("tls-profile", "warning", "needs a TLS_ECDHE_ECDSA_* suite");

    let finalizers = json!({"metadata": {"finalizers": ["gke.networking.io/l4-ilb-v1"]}});
    gce.cluster.create(&Service::new("shop").with(&finalizers));
    serve(&gce, expired_certificate(&gce.cluster, &Subject::new("localhost", &[])));
    withdraw(&gce.cluster, "deckhand-gce", "leases");
    gce.cloud.calls.on("firewalls.get").always().fail(403, "forbidden");
    gce.conf("subnetwork-name", "mistyped").flag("--tls-cipher-suites=TLS_RSA_WITH_RC4_128_SHA");
    once("permissions", "failed", || examine(&gce.manager))
        .has("cluster-id", "failed", "Service default/shop has a load balancer")
        .has("permissions", "failed", "get, update leases.coordination.k8s.io cloud-controller-manager in kube-system")
        .has("deletion-brake", "warning", "outlast a restart")
        .has("serving-certificate", "failed", "expired")
        .has("tls-profile", "failed", "serves none")
        .has("cloud-reads", "failed", "compute.firewalls.get")
        .has("cloud-network", "failed", "subnetwork-name");

    gce.manager.log_in(&gce.cluster.grant_everything().unwrap());
    gce.manager.flags(&["--leader-elect-resource-namespace=mistyped", "--authorization-kubeconfig=missing"]);
    gce.cloud.calls.on("networks.get").always().fail(401, "authError");
    examine(&gce.manager)
        .has("migration-lease", "failed", "no such namespace")
        .has("authorization", "failed", "missing")
        .has("cloud-credentials", "failed", "service account")
        .has("cloud-reads", "skipped", "");
    let past = cloud_in_the_past();
    examine(&gce.conf("api-endpoint", &past.url()).manager).has("cloud-clock", "failed", "NTP");
    examine(gce.manager.env("GCE_METADATA_HOST", past.address().to_string())).has("cloud", "failed", "project-id");
}

#[test]
fn what_judges_the_ports_callers_is_checked() {
    let mut gce = Gce::new(BINARY);
    gce.manager.flags(&["--authentication-kubeconfig=judge", "--authorization-kubeconfig=judge"]);
    break_connections(&gce.cluster, &["authentication", "authorization"], |kubeconfig| {
        gce.manager.write("judge", kubeconfig);
        examine(&gce.manager)
    });
    examine(gce.manager.flag("--client-ca-file=missing")).has("settings", "failed", "--client-ca-file");
}

#[test]
fn each_controllers_account_is_checked_and_narrow_rights_are_enough() {
    let mut gce = Gce::new(BINARY);
    gce.with_routes().manager.flags(&["--leader-elect", "--use-service-account-credentials"]);
    let checks = once("permissions/cloud-provider", "ok", || examine(&gce.manager));
    for account in ["node-controller", "route-controller", "service-controller", "cloud-provider"] {
        checks.none_fails().has(&format!("permissions/{account}"), "ok", account);
    }
    withdraw(&gce.cluster, "deckhand-gce-services", "services/status");
    gce.flag("--controllers=gke-service");
    once("permissions/gke-service-controller", "failed", || examine(&gce.manager))
        .has("permissions/gke-service-controller", "failed", "gke-service-controller may not patch services/status")
        .has("permissions", "ok", "");

    let definition = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodetopologies.networking.gke.io";
    gce.cluster.api().delete(definition).unwrap();
    eventually("an earlier test's CRD is gone", || gce.cluster.get(definition).is_none());
    withdraw(&gce.cluster, "deckhand-gce", "nodetopologies/status");
    examine(&gce.manager).has("permissions", "ok", "");
    gce.manager.flags(&["--allocate-node-cidrs", "--cidr-allocator-type=CloudAllocator"]);
    gce.manager.flags(&["--controllers=nodeipam", "--enable-multi-subnet-cluster"]);
    once("permissions", "failed", || examine(&gce.manager))
        .has("permissions", "failed", "may not update nodetopologies.networking.gke.io/status")
        .has("crds", "failed", "nodetopologies.networking.gke.io is not served");
    gce.install_gke();
    examine(&gce.manager).has("crds", "ok", "nodetopologies");
    gce.manager.without("--enable-multi-subnet-cluster");

    // As under the Go program's role, which lets the process write little, and ask nobody's rights but its own.
    let rule = |verbs: &[&str], group, resource| json!({"verbs": verbs, "apiGroups": [group], "resources": [resource]});
    let rules = [
        rule(&["list", "watch"], "*", "*"),
        rule(&["get", "create", "update"], "coordination.k8s.io", "leases"),
        rule(&["create"], "", "serviceaccounts/token"),
    ];
    let object =
        |kind| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": "narrow"}});
    let (mut role, mut binding) = (object("ClusterRole"), object("ClusterRoleBinding"));
    role["rules"] = json!(rules);
    binding["roleRef"] = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "narrow"});
    binding["subjects"] = json!([{"kind": "ServiceAccount", "namespace": "kube-system", "name": "narrow"}]);
    [role, binding].iter().for_each(|object| drop(gce.cluster.create(object)));
    let token = gce.cluster.issue_token("kube-system", "narrow").unwrap();
    gce.manager.without("--controllers").log_in(&gce.cluster.kubeconfig(Credential::Token(token)));
    once("permissions", "warning", || examine(&gce.manager))
        .none_fails()
        .has("permissions", "warning", "create tokenreviews.authentication.k8s.io (for /metrics)")
        .has("permissions/node-controller", "skipped", "more rights");
    examine(gce.manager.without("--use-service-account-credentials")).has("permissions", "failed", "patch nodes");
    examine(gce.manager.flag("--dry-run").flag("--controllers=route,service")).none_fails();
}
