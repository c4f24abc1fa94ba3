use lab::{cloud::ingress_ip, gce::Cloud};

use super::*;

#[test]
fn a_service_gets_a_load_balancer_and_takes_only_that_with_it() {
    let gce = started();
    let (network, _) = gce.cloud.network();
    gce.cloud.insert(
        "firewalls",
        &json!({ "name": "k8s-fw-theirs", "network": network, "allowed": [{ "IPProtocol": "tcp" }] }),
    );
    gce.cloud.insert("httpHealthChecks", &json!({ "name": "k8s-another-node" }));
    let others = gce.cloud.resources();

    let service = Service::new("shop").ports("TCP", &[443, 80, 81]);
    let shop = add(&gce, &service.spec(&json!({ "loadBalancerSourceRanges": ["192.0.2.0/24"] })));
    let rule = gce.cloud.find("forwardingRules", &shop.name);
    assert_eq!([&rule["IPAddress"], &rule["portRange"], &rule["networkTier"]], [&shop.ip, "80-443", "PREMIUM"]);
    let firewall = gce.cloud.find("firewalls", &shop.firewall());
    assert_eq!(firewall["allowed"], json!([{ "IPProtocol": "tcp", "ports": ["80-81", "443"] }]));
    assert_eq!(
        [&firewall["sourceRanges"], &firewall["destinationRanges"]],
        [&json!(["192.0.2.0/24"]), &json!([shop.ip])]
    );
    assert_eq!(gce.cloud.members("targetPools", &shop.name), nodes(3));
    assert_eq!(Cloud::link_names(&gce.cloud.find("targetPools", &shop.name)["healthChecks"]), [SHARED_CHECK]);
    assert!(gce.cloud.find("firewalls", &format!("{SHARED_CHECK}-http-hc"))["destinationRanges"].is_null());
    assert_eq!(gce.cloud.names("addresses"), [""; 0]);
    assert_eq!(finalizers(&gce, "shop"), [EXTERNAL_FINALIZER, CLEANUP]);

    gce.cluster.remove_service("shop");
    assert_eq!(gce.cloud.resources(), others);
}

#[test]
fn every_edit_keeps_the_address() {
    let gce = started();
    let shop = add(&gce, &Service::new("shop"));

    set_ports(&gce, "shop", "UDP", &[80]);
    wait_field(&gce, "forwardingRules", &shop.name, "IPProtocol", "UDP");
    assert_eq!(gce.cloud.find("firewalls", &shop.firewall())["allowed"][0]["IPProtocol"], "udp");

    edit(&gce, "shop", &json!({ "sessionAffinity": "ClientIP" }));
    wait_field(&gce, "targetPools", &shop.name, "sessionAffinity", "CLIENT_IP");

    edit(&gce, "shop", &json!({ "externalTrafficPolicy": "Local" }));
    wait_inventory(&gce, &shop, &EXTERNAL_LOCAL);
    let port = &gce.cluster.service("shop").unwrap()["spec"]["healthCheckNodePort"];
    assert_eq!(gce.cloud.find("httpHealthChecks", &shop.name)["port"], *port);

    edit(&gce, "shop", &json!({ "externalTrafficPolicy": "Cluster" }));
    wait_inventory(&gce, &shop, &EXTERNAL_CLUSTER);
    assert_eq!(gce.cloud.find("forwardingRules", &shop.name)["IPAddress"], shop.ip);
    assert_eq!(gce.cloud.members("targetPools", &shop.name), nodes(3));
    assert_eq!(gce.cluster.event_count("shop", "SyncLoadBalancerFailed"), 0);
}

#[test]
fn a_users_address_is_used_in_its_own_tier_and_never_deleted() {
    let gce = started();
    let ip = "198.51.100.7";
    gce.cloud.insert("addresses", &json!({ "name": "shop-ip", "address": ip, "networkTier": "STANDARD" }));
    let shop = add(&gce, &Service::new("shop"));

    edit(&gce, "shop", &json!({ "loadBalancerIP": ip }));
    gce.cluster.wait_event_saying("shop", "SyncLoadBalancerFailed", TIER);
    assert_eq!(gce.cloud.find("forwardingRules", &shop.name)["IPAddress"], shop.ip);

    gce.cluster.annotate_service("shop", TIER, Some("Standard"));
    gce.cluster.wait_service("shop", "it has the reserved address", |service| ingress_ip(service) == Some(ip));
    assert_eq!(gce.cloud.find("firewalls", &shop.firewall())["destinationRanges"], json!([ip]));

    gce.cluster.remove_service("shop");
    assert_eq!(gce.cloud.inventory(), ["addresses/shop-ip"]);
}

#[test]
fn an_address_is_shared_on_other_ports_and_a_clash_leaves_the_old_rule_up() {
    let (gce, ip) = (started(), "198.51.100.7");
    gce.cloud.insert("addresses", &json!({ "name": "shared", "address": ip }));
    let blog = add(&gce, &Service::new("blog").spec(&json!({ "loadBalancerIP": ip })));
    let shop = add(&gce, &Service::new("shop"));
    gce.cloud.calls.forget();
    edit(&gce, "shop", &json!({ "loadBalancerIP": ip }));
    gce.cluster.wait_event_saying("shop", "SyncLoadBalancerFailed", &format!("taken by forwarding rule {}", blog.name));
    assert_no_writes(&gce);

    set_ports(&gce, "shop", "TCP", &[81]);
    gce.cluster.wait_service("shop", "it has the shared address", |service| ingress_ip(service) == Some(ip));
    set_ports(&gce, "blog", "TCP", &[80, 443]);
    gce.cluster.wait_event_saying("blog", "SyncLoadBalancerFailed", &format!("taken by forwarding rule {}", shop.name));
    assert_eq!(gce.cloud.find("forwardingRules", &blog.name)["portRange"], "80-80");

    set_ports(&gce, "blog", "TCP", &[81]);
    set_ports(&gce, "shop", "TCP", &[80]);
    wait_field(&gce, "forwardingRules", &blog.name, "portRange", "81-81");
    wait_field(&gce, "forwardingRules", &shop.name, "portRange", "80-80");
}

#[test]
fn two_services_can_swap_their_addresses() {
    let (gce, pairs) = (started(), [("blue", "198.51.100.7"), ("green", "198.51.100.8")]);
    for (name, ip) in pairs {
        gce.cloud.insert("addresses", &json!({ "name": name, "address": ip }));
        add(&gce, &Service::new(name).spec(&json!({ "loadBalancerIP": ip })));
    }
    let swapped = [("blue", pairs[1].1), ("green", pairs[0].1)];
    swapped.iter().for_each(|(name, ip)| edit(&gce, name, &json!({ "loadBalancerIP": ip })));
    for (name, ip) in swapped {
        gce.cluster.wait_service(name, "it has the other's address", |service| ingress_ip(service) == Some(ip));
    }
}

#[test]
fn a_reservation_that_cannot_be_released_fails_no_sync_and_goes_with_the_service() {
    let gce = started();
    let refusal = gce.cloud.calls.on("addresses.delete").always().fail(400, "resourceInUseByAnotherResource");
    add(&gce, &Service::new("shop"));
    assert_eq!((refusal.hits(), gce.cluster.event_count("shop", "SyncLoadBalancerFailed")), (1, 0));
    refusal.clear();
    gce.cluster.remove_service("shop");
    assert_empty(&gce);
}

#[test]
fn a_users_reservation_under_the_rules_name_outlives_edits_and_the_service() {
    let gce = started();
    let shop = add(&gce, &Service::new("shop"));
    gce.cloud.insert("addresses", &json!({ "name": shop.name, "address": shop.ip, "description": "keep" }));
    set_ports(&gce, "shop", "TCP", &[81]);
    assert_eq!(wait_field(&gce, "forwardingRules", &shop.name, "portRange", "81-81")["IPAddress"], shop.ip);
    gce.cluster.annotate_service("shop", TIER, Some("Standard"));
    gce.cluster.wait_event_saying("shop", "SyncLoadBalancerFailed", "is yours");
    gce.cluster.remove_service("shop");
    assert_eq!(gce.cloud.inventory(), [format!("addresses/{}", shop.name)]);
}

#[test]
fn a_new_tier_is_a_new_address_and_stays_without_its_annotation() {
    let gce = started();
    let shop = add(&gce, &Service::new("shop"));
    gce.cluster.annotate_service("shop", TIER, Some("Standard"));
    let ip = wait_field(&gce, "forwardingRules", &shop.name, "networkTier", "STANDARD")["IPAddress"].clone();
    assert_ne!(ip, shop.ip);

    gce.cluster.annotate_service("shop", TIER, None);
    set_ports(&gce, "shop", "TCP", &[81]);
    let rule = wait_field(&gce, "forwardingRules", &shop.name, "portRange", "81-81");
    assert_eq!([&rule["IPAddress"], &rule["networkTier"]], [&ip, &json!("STANDARD")]);
}

#[test]
fn deny_rules_come_after_the_allow_rules_and_go_before_them() {
    let mut gce = started_with(&["--enable-l4-deny-firewall-rollback-cleanup=true"]);
    let shop = add(&gce, &Service::new("shop"));
    let (deny, probe) = (shop.firewall() + "-deny", format!("{SHARED_CHECK}-http-hc"));

    gce.flag("--enable-l4-deny-firewall=true").restart();
    let rule = wait_field(&gce, "firewalls", &deny, "denied", json!([{ "IPProtocol": "all" }]));
    assert_eq!([&rule["priority"], &rule["destinationRanges"]], [&json!(1000), &json!([shop.ip])]);
    for allow in [&shop.firewall(), &probe] {
        assert_eq!(gce.cloud.find("firewalls", allow)["priority"], 999);
    }

    gce.cloud.calls.wait_quiet(std::time::Duration::from_millis(500));
    gce.kill().cloud.calls.forget();
    gce.flag("--enable-l4-deny-firewall=false").start();
    for allow in [&shop.firewall(), &probe] {
        wait_field(&gce, "firewalls", allow, "priority", 1000);
    }
    let writes = gce.cloud.calls.writes();
    assert!(writes[0].starts_with("firewalls.delete"), "{writes:?}");
    wait_inventory(&gce, &shop, &EXTERNAL_CLUSTER);

    gce.flag("--enable-l4-deny-firewall=true").restart();
    wait_field(&gce, "firewalls", &deny, "priority", 1000);
    gce.cluster.remove_service("shop");
    assert_empty(&gce);

    let refusal = gce.flag("--enable-l4-deny-firewall-rollback-cleanup=false").manager.run();
    assert!(!refusal.status.success());
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("needs --enable-l4-deny-firewall-rollback-cleanup"));
}

#[test]
fn firewalls_target_the_instances_own_tags_unless_some_are_configured() {
    let mut gce = gce();
    gce.add_nodes(1);
    let tagged = |name, tags| gce.cloud.add_instance(&lab::gce::Instance::new(name, "us-central1-b").tags(tags));
    tagged("demo-node-big-1", &["demo", "demo-node-big", "web"]);
    tagged("stray", &["web"]);
    gce.cluster.create(&lab::cloud::Node::new("demo-node-big-1"));
    gce.without_conf("node-tags").start();
    let shop = add(&gce, &Service::new("shop"));
    assert_eq!(gce.cloud.find("firewalls", &shop.firewall())["targetTags"], json!(["demo-node", "demo-node-big"]));

    gce.cluster.create(&lab::cloud::Node::new("stray"));
    gce.cloud.wait_members("targetPools", &shop.name, &["demo-node-000", "demo-node-big-1", "stray"]);
    let name = gce.add_service(&Service::new("blog"));
    gce.cluster.wait_event_saying("blog", "SyncLoadBalancerFailed", "instance stray has no network tag");
    assert!(gce.cloud.get("firewalls", &format!("k8s-fw-{name}")).is_none());
}
