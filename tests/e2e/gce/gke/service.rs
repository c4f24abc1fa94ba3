//! The controller `gke-service`, beside the default one and in its place.

use lab::{
    AuditedRequest,
    cloud::Service,
    eventually,
    gce::{Gce, ZONES},
    object::items,
};
use serde_json::json;

use super::super::{gce, process::hand_lease};

fn classed(name: &str, scheme: &str) -> Service {
    Service::new(name).spec(&json!({"loadBalancerClass": format!("networking.gke.io/l4-regional-{scheme}-legacy")}))
}

fn is_untouched(gce: &Gce, service: &str) -> bool {
    items(&gce.cluster.service(service).unwrap()["metadata"]["finalizers"]).is_empty()
}

/// Both controllers are on, and `controller` is given to `component` under the lease `moving`, which another holds.
fn migrating(controller: &str, component: &str) -> Gce {
    let mut gce = gce();
    let leader = json!({"name": controller, "component": component});
    let config = json!({"kind": "LeaderMigrationConfiguration", "leaderName": "moving", "controllerLeaders": [leader]});
    gce.manager.write("migration.yaml", config.to_string());
    gce.manager.flags(&["--leader-elect", "--enable-leader-migration", "--leader-migration-config=migration.yaml"]);
    hand_lease(&gce, "moving", "kube-controller-manager");
    gce.add_nodes(1);
    gce.add_service(&Service::new("plain"));
    gce.add_service(&classed("legacy", "external"));
    gce.flag("--controllers=service,gke-service");
    gce
}

#[test]
fn beside_the_default_controller_each_load_balancer_is_made_once_and_removed_once() {
    let mut gce = gce();
    gce.add_nodes(1);
    gce.flag("--controllers=*,gke-service").flag("--enable-rbs-default-l4-netlb").conf("alpha-features", "ILBSubsets");
    gce.flag("--use-service-account-credentials");
    // Neither setting nor ingress-gce's annotation gives a classed Service away.
    let outer =
        gce.start().add_balancer(&classed("outer", "external").annotation("cloud.google.com/l4-rbs", "enabled"));
    let inner = gce.add_balancer(&classed("inner", "internal"));
    assert_eq!(gce.cloud.find("forwardingRules", &inner.name)["loadBalancingScheme"], "INTERNAL");
    let writes = |account| gce.cluster.requests_by(account).iter().any(|it| it.is_write() && it.resource == "services");
    eventually("they are written as its own account", || writes("gke-service-controller"));
    assert!(!writes("service-controller"));
    gce.add_initialized_node("demo-node-001", ZONES[1]);
    gce.cloud.wait_members("targetPools", &outer.name, &["demo-node-000", "demo-node-001"]);

    // The class goes with the type, and then either controller could claim what is left.
    gce.cluster.patch_service("outer", &json!({"spec": {"type": "ClusterIP"}}));
    gce.cluster.remove_service("inner");
    eventually("nothing is left", || gce.cloud.inventory().is_empty() && is_untouched(&gce, "outer"));
    assert_eq!(["insert", "delete"].map(|verb| gce.cloud.calls.count(&format!("forwardingRules.{verb}"))), [2, 2]);
}

#[test]
fn it_runs_as_its_own_account_when_the_default_controller_is_left_to_another_component() {
    let mut gce = migrating("service-lb-controller", "kube-controller-manager");
    gce.flag("--use-service-account-credentials").start().wait_balancer("legacy");
    assert!(is_untouched(&gce, "plain"));
    let writes = |account| gce.cluster.requests_by(account).iter().any(AuditedRequest::is_write);
    eventually("its account has written", || writes("gke-service-controller"));
    assert!(!writes("service-controller"));
}

#[test]
fn each_of_the_two_waits_for_its_own_lease() {
    for (waiting, first, second) in
        [("service-lb-controller", "legacy", "plain"), ("gke-service-lb-controller", "plain", "legacy")]
    {
        let mut gce = migrating(waiting, "*");
        gce.start().wait_balancer(first);
        assert!(is_untouched(&gce, second), "{second}");
        hand_lease(&gce, "moving", "");
        gce.wait_balancer(second);
        [first, second].iter().for_each(|service| gce.cluster.remove_service(service));
        assert_eq!(gce.cloud.inventory(), [""; 0]);
        assert_eq!(["insert", "delete"].map(|verb| gce.cloud.calls.count(&format!("targetPools.{verb}"))), [2, 2]);
        assert!(gce.manager.terminate().success());
    }
}
