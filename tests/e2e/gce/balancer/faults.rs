//! Failures, crashes and races.

use super::*;

#[test]
fn the_address_outlasts_a_failed_insert_and_a_crash() {
    let mut gce = started();
    let balancers = [("shop", add(&gce, &Service::new("shop"))), ("db", add(&gce, &internal("db")))];
    let refusal = gce.cloud.calls.on("forwardingRules.insert").always().fail_later(400, "invalid");
    for (service, _) in &balancers {
        set_ports(&gce, service, "TCP", &[8080]);
        gce.cluster.wait_event_saying(service, "SyncLoadBalancerFailed", "create forwarding rule");
    }
    gce.kill();
    assert_eq!((gce.cloud.names("forwardingRules").len(), gce.cloud.names("addresses").len()), (0, 2));

    // This time it dies between the new rule and the release.
    refusal.clear();
    let hold = gce.cloud.calls.on("addresses.delete").always().hold();
    gce.start();
    hold.wait_hits(2);
    gce.kill().cloud.calls.clear_faults();
    gce.start();
    for (_, balancer) in &balancers {
        gce.cloud.wait_gone("addresses", &balancer.name);
        assert_eq!(gce.cloud.find("forwardingRules", &balancer.name)["IPAddress"], balancer.ip);
    }
}

#[test]
fn the_finalizers_stay_until_the_last_resource_is_gone() {
    let mut gce = started();
    let shop = add(&gce, &Service::new("shop"));
    let refusal = gce.cloud.calls.on("targetPools.delete").always().fail(403, "forbidden");
    gce.cluster.delete_service("shop");
    gce.cluster.wait_event_saying("shop", "SyncLoadBalancerFailed", "delete target pool");
    gce.kill();
    assert!(gce.cloud.get("forwardingRules", &shop.name).is_none());
    assert_eq!(finalizers(&gce, "shop"), [EXTERNAL_FINALIZER, CLEANUP]);

    refusal.clear();
    gce.start().cluster.wait_service_gone("shop");
    assert_empty(&gce);
}

#[test]
fn lost_replies_and_late_errors_double_and_leak_nothing() {
    let gce = started();
    gce.cloud.report_errors_late();
    for kind in ["addresses", "firewalls", "targetPools", "backendServices", "instanceGroups", "forwardingRules"] {
        gce.cloud.calls.on(&format!("{kind}.insert")).lose_reply();
        gce.cloud.calls.on(&format!("{kind}.delete")).lose_reply();
    }
    let shop = add(&gce, &Service::new("shop"));
    wait_inventory(&gce, &shop, &EXTERNAL_CLUSTER);
    gce.cluster.remove_service("shop");
    let db = add(&gce, &internal("db"));
    wait_inventory(&gce, &db, &internal_cluster());

    // As an Ingress would.
    let group = format!("zones/us-central1-a/instanceGroups/{GROUP}");
    let backends = json!([{ "group": format!("https://www.googleapis.com/compute/v1/projects/demo-project/{group}") }]);
    let check = gce
        .cloud
        .insert("healthChecks", &json!({ "name": "theirs", "type": "HTTP", "httpHealthCheck": { "port": 1 } }));
    let theirs = json!({ "name": "theirs", "loadBalancingScheme": "INTERNAL", "protocol": "TCP", "backends": backends, "healthChecks": [check["selfLink"]] });
    gce.cloud.insert("backendServices", &theirs);
    gce.cluster.remove_service("db");
    wait_inventory(&gce, &db, &["backendServices/theirs", "healthChecks/theirs", "instanceGroups/k8s-ig--ID"]);
}

#[test]
fn a_teardown_spares_what_another_service_is_about_to_use() {
    let gce = started();
    for (service, target, inventory) in [
        (Service::new as fn(&str) -> Service, "targetPools.insert", EXTERNAL_CLUSTER.to_vec()),
        (internal, "backendServices.insert", internal_cluster()),
    ] {
        add(&gce, &service("old"));
        gce.cloud.calls.forget();
        let hold = gce.cloud.calls.on(target).hold();
        gce.add_service(&service("new"));
        hold.wait_hit();
        gce.cluster.remove_service("old");
        hold.clear();
        wait_inventory(&gce, &gce.wait_balancer("new"), &inventory);
        assert!(!gce.cloud.calls.named("*.delete").iter().any(|call| [SHARED_CHECK, GROUP].contains(&&*call.target)));
        gce.cluster.remove_service("new");
    }
}

#[test]
fn services_that_come_and_go_together_leave_nothing() {
    let gce = started();
    let names: Vec<_> = (0..8).map(|index| format!("s{index}")).collect();
    for (index, name) in names.iter().enumerate() {
        let shared = internal(name).annotation("cloud.google.com/load-balancer-backend-share", "true");
        let service = if index % 2 == 0 { shared } else { Service::new(name) };
        gce.add_service(&service);
    }
    names.iter().for_each(|name| _ = gce.wait_balancer(name));
    names.iter().for_each(|name| gce.cluster.delete_service(name));
    nodes(3).iter().for_each(|name| gce.cluster.delete_node(name));
    names.iter().for_each(|name| gce.cluster.wait_service_gone(name));
    assert_empty(&gce);
    assert!(gce.cloud.calls.writes().iter().all(|write| write.ends_with(" 200")), "{:#?}", gce.cloud.calls.writes());
}

#[test]
fn a_load_balancer_from_before_the_finalizers_is_adopted_and_can_be_removed() {
    let mut gce = started();
    let (shop, db) = (add(&gce, &Service::new("shop")), add(&gce, &internal("db")));
    gce.kill();
    let (network, _) = gce.cloud.network();
    gce.cloud
        .insert("firewalls", &json!({ "name": db.name, "network": network, "allowed": [{ "IPProtocol": "tcp" }] }));
    for service in ["shop", "db"] {
        gce.cluster.patch_service(service, &json!({ "metadata": { "finalizers": [CLEANUP] } }));
    }
    gce.cluster.delete_service("shop");
    gce.cloud.delete("forwardingRules", &shop.name);
    gce.start().cluster.wait_service_gone("shop");
    wait_inventory(&gce, &db, &internal_cluster());
    assert_eq!(finalizers(&gce, "db"), [INTERNAL_FINALIZER, CLEANUP]);
}

#[test]
fn finalizers_and_a_status_that_are_wiped_come_back_and_a_type_wiped_with_them_tears_down() {
    let gce = started();
    let shop = add(&gce, &Service::new("shop"));
    gce.cluster.patch_service("shop", &json!({ "metadata": { "finalizers": null } }));
    lab::eventually("they are back", || finalizers(&gce, "shop") == [EXTERNAL_FINALIZER, CLEANUP]);
    gce.cluster
        .patch("/api/v1/namespaces/default/services/shop/status", &json!({ "status": { "loadBalancer": null } }));
    assert_eq!(gce.wait_balancer("shop"), shop);

    gce.cloud.calls.on("targetPools.delete").fail(403, "forbidden");
    gce.cluster.patch_service("shop", &json!({ "metadata": { "finalizers": null }, "spec": { "type": "ClusterIP" } }));
    wait_inventory(&gce, &shop, &[]);
}

#[test]
fn a_teardown_that_is_stuck_goes_on_beside_a_new_service_of_the_same_name() {
    let gce = started();
    let old = add(&gce, &Service::new("shop"));
    let refusal = gce.cloud.calls.on("targetPools.delete").target(&old.name).always().fail(403, "forbidden");
    gce.cluster.delete_service("shop");
    refusal.wait_hit();
    gce.cluster.patch_service("shop", &json!({ "metadata": { "finalizers": null } }));
    gce.cluster.wait_service_gone("shop");
    let new = gce.add_balancer(&Service::new("shop"));
    refusal.clear();
    wait_inventory(&gce, &new, &EXTERNAL_CLUSTER);
}

#[test]
fn what_cannot_be_tidied_away_holds_up_neither_the_address_nor_the_deletion() {
    let gce = started();
    let refusal = gce.cloud.calls.on("addresses.delete").always().fail(403, "forbidden");
    let db = gce.add_balancer(&internal("db"));
    refusal.clear();
    wait_inventory(&gce, &db, &internal_cluster());

    gce.cloud.calls.on("backendServices.delete").always().fail(400, "resourceInUseByAnotherResource");
    gce.cluster.remove_service("db");
    gce.cluster.wait_event_saying("db", "LeftInUse", &db.name);
}
