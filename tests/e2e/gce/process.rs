//! Leases, service accounts and the dry run.

use std::time::{Duration, SystemTime};

use lab::{
    AuditedRequest, Credential, Signal, Subject,
    cloud::{Node, Service},
    eventually,
    gce::{Gce, ZONES},
    object::text,
};
use serde_json::json;

use super::{gce, wait_calls, wait_network};

const LEASE: &str = "cloud-controller-manager";

fn lease_path(name: &str) -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{name}")
}

/// An empty holder releases it.
pub fn hand_lease(gce: &Gce, name: &str, holder: &str) {
    gce.cluster.apply(&json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"namespace": "kube-system", "name": name},
        "spec": {"holderIdentity": holder, "leaseDurationSeconds": 3600},
    }));
}

fn holder(gce: &Gce, name: &str) -> String {
    text(&gce.cluster.get(&lease_path(name)).unwrap_or_default()["spec"]["holderIdentity"]).into()
}

#[test]
fn it_works_only_while_it_holds_the_lease() {
    let mut gce = gce();
    gce.add_node("n1", ZONES[0]);
    hand_lease(&gce, LEASE, "the-go-program");
    gce.flag("--leader-elect").start().manager.wait_log("waiting to lead");
    assert_eq!(gce.probe().wait("/healthz").body, "ok");
    eventually("it has contended twice", || gce.cluster.requests().iter().filter(|it| it.name == LEASE).count() > 2);
    assert_eq!(gce.cloud.calls.count("instances.*"), 0);

    hand_lease(&gce, LEASE, "");
    gce.cluster.wait_initialized("n1");
    assert!(gce.manager.terminate().success());
    assert_eq!(holder(&gce, LEASE), "");

    gce.start();
    eventually("it leads again", || holder(&gce, LEASE).contains('_'));
    hand_lease(&gce, LEASE, "a-rival");
    assert_eq!(gce.manager.process().wait_exit().code(), Some(1));
}

#[test]
fn a_leader_that_was_frozen_past_its_lease_does_not_act_on_a_reply_that_waits_for_it() {
    let mut gce = gce();
    let node = gce.add_node("n1", ZONES[0]);
    let lookup = gce.cloud.calls.on("instances.*").hold();
    gce.manager.flags(&["--leader-elect", "--leader-elect-renew-deadline=5s", "--leader-elect-retry-period=500ms"]);
    gce.start();
    lookup.wait_hit();

    gce.manager.process().signal(Signal::STOP);
    lookup.clear();
    std::thread::sleep(Duration::from_secs(5));
    gce.manager.process().signal(Signal::CONT);
    assert_eq!(gce.manager.process().wait_exit().code(), Some(1));
    assert_eq!(gce.cluster.get("/api/v1/nodes/n1").unwrap()["spec"], node["spec"]);
}

#[test]
fn a_migrating_controller_waits_for_the_second_lease() {
    let mut gce = gce();
    let config = "apiVersion: controllermanager.config.k8s.io/v1\nkind: LeaderMigrationConfiguration\n\
        leaderName: moving\ncontrollerLeaders:\n- {name: node-route-controller, component: '*'}\n";
    gce.manager.write("migration.yaml", config);
    gce.add_node("n1", ZONES[0]);
    hand_lease(&gce, "moving", "kube-controller-manager");
    gce.manager.flags(&["--leader-elect", "--enable-leader-migration", "--leader-migration-config=migration.yaml"]);
    gce.with_routes().start().cluster.wait_initialized("n1");
    assert_eq!(gce.cloud.calls.count("routes.*"), 0);

    hand_lease(&gce, "moving", "");
    wait_network(&gce, "n1", "False");
    assert!(gce.manager.terminate().success());
    assert_eq!([holder(&gce, LEASE), holder(&gce, "moving")], ["", ""]);
}

#[test]
fn each_controller_writes_as_its_own_account_even_if_that_is_deleted() {
    let mut gce = gce();
    // The server would prefer this certificate to a token, if it were shown.
    let now = SystemTime::now();
    let subject = Subject::new("system:serviceaccount:kube-system:deckhand-gce", &[]);
    let identity =
        gce.cluster.issue_certificate(&subject, now - Duration::from_hours(1)..now + Duration::from_hours(1));
    gce.manager.log_in(&gce.cluster.kubeconfig(Credential::Certificate(identity)));
    gce.add_node("n1", ZONES[0]);
    gce.with_routes().flag("--use-service-account-credentials").start().cluster.wait_initialized("n1");
    wait_network(&gce, "n1", "False");
    let writes_nodes =
        |account| gce.cluster.requests_by(account).iter().any(|it| it.is_write() && it.resource == "nodes");
    eventually("both accounts have written", || writes_nodes("node-controller") && writes_nodes("route-controller"));
    gce.add_balancer(&Service::new("shop"));
    gce.cluster.remove_service("shop");
    assert!(gce.cluster.requests_by("service-controller").iter().any(AuditedRequest::is_write));
    assert!(
        gce.cluster.requests_by("deckhand-gce").iter().all(|it| !it.is_write() || it.resource == "serviceaccounts")
    );

    let (account, mut names) = ("/api/v1/namespaces/kube-system/serviceaccounts/node-controller", 2..);
    gce.cluster.delete(account);
    // The server remembers a token for a few seconds.
    eventually("the account is back", || {
        let name = format!("n{}", names.next().unwrap());
        gce.add_node(&name, ZONES[0]);
        gce.cluster.wait_initialized(&name);
        gce.cluster.get(account)
    });
}

#[test]
fn a_dry_run_says_what_it_would_do_and_writes_nothing() {
    let mut gce = gce();
    gce.add_node("new", ZONES[0]);
    gce.add_initialized_node("unrouted", ZONES[0]);
    gce.cluster.patch_node("unrouted", &json!({"spec": {"podCIDR": "10.64.0.0/24"}}));
    gce.cluster.create(&Node::new("gone").initialized().ready("False"));
    gce.add_service(&Service::new("shop"));
    gce.manager.flags(&["--dry-run", "--leader-elect", "--use-service-account-credentials"]);
    gce.with_routes().start();
    for change in ["update Node new: addresses", "podCIDRs +10.64.", "create route for unrouted", "delete Node gone"] {
        assert!(gce.manager.wait_log(change).contains("dry run"));
    }
    wait_calls(&gce, "routes.list", 2);
    assert_eq!(gce.cloud.calls.writes(), [""; 0]);
    assert!(!gce.cluster.requests().iter().any(AuditedRequest::is_write));
}
