use lab::{
    cloud::{Node, ingress_ip},
    gce::{Cloud, Instance, NETWORK, PROJECT, SUBNETWORK, ZONES, link},
};

use super::*;

#[test]
fn an_address_that_is_not_for_sharing_is_refused_before_the_old_rule_goes() {
    let (gce, ip) = (started(), "10.0.8.8");
    let address =
        json!({ "name": "theirs", "address": ip, "addressType": "INTERNAL", "subnetwork": gce.cloud.network().1 });
    gce.cloud.insert("addresses", &address);
    add(&gce, &internal("cache").ports("TCP", &[6379]).spec(&json!({ "loadBalancerIP": ip })));
    add(&gce, &internal("db"));
    gce.cloud.calls.forget();
    edit(&gce, "db", &json!({ "loadBalancerIP": ip }));
    gce.cluster.wait_event_saying("db", "SyncLoadBalancerFailed", "taken by forwarding rule");
    assert_no_writes(&gce);
}

const SHARE: &str = "alpha.cloud.google.com/load-balancer-backend-share";
const SUBNET: &str = "networking.gke.io/internal-load-balancer-subnet";
const GLOBAL_ACCESS: &str = "networking.gke.io/internal-load-balancer-allow-global-access";

#[test]
fn every_edit_keeps_the_address() {
    let gce = started();
    let db = add(&gce, &internal("db"));
    wait_inventory(&gce, &db, &internal_cluster());
    assert_eq!(gce.cloud.members("instanceGroups", GROUP), nodes(3));
    assert_eq!(gce.cloud.find("forwardingRules", &db.name)["ports"], json!(["80"]));
    assert_eq!(finalizers(&gce, "db"), [INTERNAL_FINALIZER, CLEANUP]);

    set_ports(&gce, "db", "UDP", &[1, 2, 3, 4, 5, 6]);
    wait_field(&gce, "forwardingRules", &db.name, "allPorts", true);
    assert_eq!(gce.cloud.find("backendServices", &db.name)["protocol"], "UDP");
    assert_eq!(
        gce.cloud.find("firewalls", &db.firewall())["allowed"],
        json!([{ "IPProtocol": "udp", "ports": ["1-6"] }])
    );

    gce.cluster.annotate_service("db", GLOBAL_ACCESS, Some("true"));
    wait_field(&gce, "forwardingRules", &db.name, "allowGlobalAccess", true);

    edit(&gce, "db", &json!({ "externalTrafficPolicy": "Local", "sessionAffinity": "ClientIP" }));
    wait_inventory(&gce, &db, &internal_local());
    assert_eq!(gce.cloud.find("backendServices", &db.name)["sessionAffinity"], "CLIENT_IP");

    edit(&gce, "db", &json!({ "externalTrafficPolicy": "Cluster" }));
    wait_inventory(&gce, &db, &internal_cluster());
    assert_eq!(gce.cloud.find("forwardingRules", &db.name)["IPAddress"], db.ip);
    assert_eq!(gce.cluster.event_count("db", "SyncLoadBalancerFailed"), 0);

    gce.cluster.remove_service("db");
    assert_empty(&gce);
}

#[test]
fn a_shared_backend_service_goes_with_its_last_user() {
    const SHARED: &str = "k8s-0123456789abcdef-internal-tcp-nmv1-6eef6648406c333a";
    let gce = started();
    let [a, b] = ["a", "b"].map(|name| add(&gce, &internal(name).annotation(SHARE, "true")));
    assert_eq!(gce.cloud.names("backendServices"), [SHARED]);

    gce.cluster.delete_node(&Gce::node_name(2));
    gce.cloud.wait("backendServices", SHARED, "a zone has left", |service| items(&service["backends"]).len() == 2);

    gce.cluster.remove_service("a");
    assert!(gce.cloud.get("forwardingRules", &a.name).is_none());
    assert_eq!(gce.cloud.names("backendServices"), [SHARED]);

    gce.cluster.annotate_service("b", SHARE, None);
    wait_inventory(&gce, &b, &internal_cluster());
    assert_eq!(gce.cloud.find("forwardingRules", &b.name)["IPAddress"], b.ip);
}

#[test]
fn the_address_comes_from_the_named_subnetwork_or_the_spec() {
    let gce = started();
    let (network, subnetwork) = gce.cloud.network();
    let other = json!({ "network": link(&network), "ipCidrRange": "10.9.0.0/24" });
    gce.cloud.put(&subnetwork.replace(SUBNETWORK, "other"), &other);
    let db = add(&gce, &internal("db").spec(&json!({ "loadBalancerIP": "10.0.8.8" })));
    assert_eq!(db.ip, "10.0.8.8");

    gce.cluster.annotate_service("db", SUBNET, Some("other"));
    gce.cluster.wait_event_saying("db", "SyncLoadBalancerFailed", "spec.loadBalancerIP and annotation");
    assert_eq!(gce.cloud.calls.count("forwardingRules.delete"), 0);

    edit(&gce, "db", &json!({ "loadBalancerIP": null }));
    gce.cluster
        .wait_service("db", "it has moved", |service| ingress_ip(service).is_some_and(|ip| ip.starts_with("10.9.")));
    wait_inventory(&gce, &db, &internal_cluster());
}

#[test]
fn a_change_to_udp_drops_the_draining_that_only_tcp_has() {
    let gce = started();
    let db = add(&gce, &internal("db"));
    gce.cloud.edit("backendServices", &db.name, &json!({ "connectionDraining": { "drainingTimeoutSec": 30 } }));
    set_ports(&gce, "db", "UDP", &[53]);
    let service = wait_field(&gce, "backendServices", &db.name, "protocol", "UDP");
    assert_eq!(service["connectionDraining"]["drainingTimeoutSec"], 0);
}

#[test]
fn what_others_have_set_survives_our_writes() {
    let gce = started();
    let db = add(&gce, &internal("db").local());
    let mut backends = gce.cloud.find("backendServices", &db.name)["backends"].clone();
    backends[0]["description"] = "first".into();
    let draining = json!({ "drainingTimeoutSec": 77 });
    gce.cloud.edit("backendServices", &db.name, &json!({ "connectionDraining": draining, "backends": backends }));
    let check = json!({ "checkIntervalSec": 30, "logConfig": { "enable": true }, "httpHealthCheck": { "port": 1, "host": "h" } });
    gce.cloud.edit("healthChecks", &db.name, &check);
    gce.cloud.edit("firewalls", &db.firewall(), &json!({ "priority": 7, "logConfig": { "enable": true } }));
    let first_zone = format!("zones/{}/instanceGroups", ZONES[0]);
    gce.cloud.edit(&first_zone, GROUP, &json!({ "namedPorts": [{ "name": "ingress", "port": 30000 }] }));

    edit(&gce, "db", &json!({ "sessionAffinity": "ClientIP", "loadBalancerSourceRanges": ["10.0.0.0/8"] }));
    let service = wait_field(&gce, "backendServices", &db.name, "sessionAffinity", "CLIENT_IP");
    assert_eq!([&service["connectionDraining"], &service["backends"]], [&draining, &backends]);
    let check =
        gce.cloud.wait("healthChecks", &db.name, "its port is back", |check| check["httpHealthCheck"]["port"] != 1);
    assert_eq!((&check["checkIntervalSec"], &check["httpHealthCheck"]["host"]), (&json!(30), &json!("h")));
    let firewall = wait_field(&gce, "firewalls", &db.firewall(), "sourceRanges", json!(["10.0.0.0/8"]));
    assert_eq!(firewall["priority"], 7);
    assert_eq!([&check["logConfig"]["enable"], &firewall["logConfig"]["enable"]], [true, true]);

    gce.add_initialized_node(&Gce::node_name(3), ZONES[0]);
    gce.cloud.wait_members("instanceGroups", GROUP, &nodes(4));
    assert_eq!(gce.cloud.find(&first_zone, GROUP)["namedPorts"][0]["name"], "ingress");
}

#[test]
fn groups_that_another_controller_keeps_are_used_and_never_written() {
    let mut gce = gce();
    gce.add_nodes(1);
    let names = [GROUP.to_owned(), format!("{GROUP}-1")];
    for name in names.iter().map(String::as_str).chain(["k8s-ig--another"]) {
        gce.cloud.insert("instanceGroups", &json!({ "name": name }));
    }
    gce.conf("alpha-features", "SkipIGsManagement").start();
    let db = add(&gce, &internal("db"));
    let backends = gce.cloud.find("backendServices", &db.name)["backends"].clone();
    let groups: Value = items(&backends).iter().map(|backend| backend["group"].clone()).collect();
    assert_eq!(Cloud::link_names(&groups), names);

    gce.cluster.remove_service("db");
    assert_eq!(gce.cloud.inventory().len(), 3);
    assert!(!gce.cloud.calls.named("instanceGroups.*").iter().any(|call| call.mutating));
}

#[test]
fn a_legacy_network_reserves_nothing_and_ignores_the_options() {
    let mut gce = gce();
    gce.cloud.delete("subnetworks", SUBNETWORK);
    gce.cloud.put(&format!("projects/{PROJECT}/global/networks/{NETWORK}"), &json!({ "IPv4Range": "10.240.0.0/16" }));
    gce.cloud.add_instance(&Instance::new("demo-node-a", ZONES[0]));
    gce.cluster.create(&Node::new("demo-node-a"));
    gce.without_conf("subnetwork-name").start();
    let db = add(&gce, &internal("db").annotation(SUBNET, "other").annotation(GLOBAL_ACCESS, "true"));
    gce.cluster.wait_event("db", "ILBOptionsIgnored");
    assert_eq!(gce.cloud.find("firewalls", &db.firewall())["destinationRanges"], json!([db.ip]));

    set_ports(&gce, "db", "TCP", &[81]);
    let rule = wait_field(&gce, "forwardingRules", &db.name, "ports", json!(["81"]));
    assert!(rule["IPAddress"] == db.ip && rule["allowGlobalAccess"] != true);
    assert_eq!(gce.cloud.calls.count("addresses.insert"), 0);
}
