//! Whose a Service is, what it may ask for, and what happens when it asks for something else.

use lab::{cloud::ingress_ip, gce::HOST_PROJECT, object::condition};

use super::*;

const LEGACY: &str = "networking.gke.io/l4-regional-external-legacy";

fn classed(name: &str, class: &str) -> Service {
    Service::new(name).spec(&json!({ "loadBalancerClass": class }))
}

#[track_caller]
fn wait_released(gce: &Gce, service: &str) {
    gce.cluster.wait_service(service, "it is released", |service| service["metadata"]["finalizers"].is_null());
}

#[test]
fn a_service_changes_its_type_and_scheme_in_every_direction() {
    let gce = started_with(&["--enable-l4-lb-annotations=true"]);
    let shop = add(&gce, &Service::new("shop").local());
    let wait_annotated = |kind: &str, other: &str| {
        gce.cluster.wait_service("shop", &format!("it names its {kind}"), |service| {
            let annotation = |kind| &service["metadata"]["annotations"][format!("networking.gke.io/{kind}")];
            *annotation(kind) == shop.name && annotation(other).is_null()
        })
    };
    wait_annotated("target-pool", "backend-service");

    gce.cluster.annotate_service("shop", TYPE, Some("Internal"));
    let service = wait_annotated("backend-service", "target-pool");
    assert!(ingress_ip(&service).unwrap().starts_with("10.0."));
    wait_inventory(&gce, &shop, &internal_local());
    assert_eq!(finalizers(&gce, "shop"), [INTERNAL_FINALIZER, CLEANUP]);

    // The policy goes from the spec with the type, and its health check must go all the same.
    edit(&gce, "shop", &json!({ "type": "ClusterIP" }));
    wait_released(&gce, "shop");
    assert_empty(&gce);

    edit(&gce, "shop", &json!({ "type": "LoadBalancer" }));
    wait_inventory(&gce, &shop, &internal_cluster());
    gce.cluster.annotate_service("shop", TYPE, None);
    wait_annotated("target-pool", "backend-service");
    wait_inventory(&gce, &shop, &EXTERNAL_CLUSTER);
    assert_eq!(finalizers(&gce, "shop"), [EXTERNAL_FINALIZER, CLEANUP]);

    edit(&gce, "shop", &json!({ "type": "NodePort" }));
    wait_released(&gce, "shop");
    assert_empty(&gce);
}

#[test]
fn each_controller_takes_its_own_services_and_ingress_gce_keeps_its_own() {
    let mut gce = started();
    gce.add_service(&classed("foreign", "example.com/other"));
    gce.add_service(&classed("legacy", LEGACY).annotation(TYPE, "Internal"));
    gce.add_service(&Service::new("rbs").annotation("cloud.google.com/l4-rbs", "enabled"));
    gce.cluster.wait_service("rbs", "it is held", |service| service["metadata"]["finalizers"] == json!([CLEANUP]));
    assert_eq!(finalizers(&gce, "legacy"), [""; 0]);
    gce.cluster.remove_service("rbs");
    assert_no_writes(&gce);

    gce.flag("--controllers=gke-service").restart();
    gce.add_service(&Service::new("plain"));
    let legacy = gce.wait_balancer("legacy");
    gce.cluster.wait_event("legacy", "ConflictingConfiguration");
    wait_inventory(&gce, &legacy, &EXTERNAL_CLUSTER);
    assert!(add(&gce, &classed("db", "networking.gke.io/l4-regional-internal-legacy")).ip.starts_with("10.0."));
    assert_eq!(finalizers(&gce, "plain"), [""; 0]);

    gce.flag("--controllers=*,gke-service").flag("--enable-rbs-default-l4-netlb=true").restart();
    gce.cluster.wait_service("plain", "it is held", |service| service["metadata"]["finalizers"] == json!([CLEANUP]));
    ["plain", "legacy", "db"].into_iter().for_each(|service| gce.cluster.remove_service(service));
    assert_eq!(gce.cloud.calls.count("*.insert"), 0);
    assert_empty(&gce);
    assert_eq!((finalizers(&gce, "foreign").len(), gce.cluster.events("foreign").len()), (0, 0));
}

#[test]
fn a_service_that_took_a_foreign_class_unseen_loses_our_load_balancer_and_keeps_its_status() {
    let mut gce = started();
    add(&gce, &Service::new("shop"));
    gce.kill();
    edit(&gce, "shop", &json!({ "type": "ClusterIP" }));
    edit(&gce, "shop", &json!({ "type": "LoadBalancer", "loadBalancerClass": "example.com/other" }));
    let status = json!({ "status": { "loadBalancer": { "ingress": [{ "ip": "192.0.2.1" }] } } });
    gce.cluster.patch("/api/v1/namespaces/default/services/shop/status", &status);
    wait_released(gce.start(), "shop");
    assert_empty(&gce);
    assert_eq!(gce.cluster.wait_ip("shop"), "192.0.2.1");
}

#[test]
fn a_mistake_is_named_while_the_load_balancer_stays_up_and_follows_the_nodes() {
    const RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
    const SUBNET: &str = "networking.gke.io/internal-load-balancer-subnet";
    let gce = started();
    let shop = add(&gce, &Service::new("shop"));
    gce.cloud.calls.forget();
    let mixed = json!([{ "name": "a", "port": 80 }, { "name": "b", "port": 53, "protocol": "UDP" }]);
    for (annotations, spec, words) in [
        (json!({ TIER: "Gold" }), json!({}), TIER),
        (json!({ TIER: null, RANGES: "2001:db8::/32" }), json!({}), RANGES),
        (
            json!({ RANGES: null }),
            json!({ "loadBalancerIP": "198.51.100.9" }),
            "spec.loadBalancerIP 198.51.100.9 is neither",
        ),
        (json!({ TYPE: "Internal" }), json!({}), "is outside subnetwork"),
        (json!({ SUBNET: "nowhere" }), json!({ "loadBalancerIP": null }), SUBNET),
        (json!({ TYPE: null }), json!({ "ports": mixed }), "mixes protocols"),
    ] {
        gce.cluster.patch_service("shop", &json!({ "metadata": { "annotations": annotations }, "spec": spec }));
        gce.cluster.wait_event_saying("shop", "SyncLoadBalancerFailed", words);
    }
    assert_no_writes(&gce);
    gce.cluster.wait_event("shop", "LoadBalancerMixedProtocolNotSupported");
    let service = gce.cluster.service("shop").unwrap();
    assert_eq!(condition(&service, "LoadBalancerPortsError").unwrap()["status"], "True");
    assert_eq!(ingress_ip(&service), Some(&*shop.ip));

    gce.add_initialized_node(&Gce::node_name(3), "us-central1-a");
    gce.cloud.wait_members("targetPools", &shop.name, &nodes(4));

    set_ports(&gce, "shop", "TCP", &[80]);
    gce.cluster.wait_service("shop", "the condition is gone", |service| {
        condition(service, "LoadBalancerPortsError").is_none()
    });
}

#[test]
fn a_cluster_id_is_made_only_where_nothing_was_named_after_another() {
    const PATH: &str = "/api/v1/namespaces/kube-system/configmaps/ingress-uid";
    let mut gce = gce();
    gce.add_nodes(1);
    gce.set_cluster_id(None);
    add(gce.start(), &Service::new("shop"));
    let data = gce.cluster.get(PATH).unwrap()["data"].clone();
    let id = text(&data["uid"]);
    assert!(id.len() == 16 && data["provider-uid"] == id);
    assert_eq!(gce.cloud.names("httpHealthChecks"), [format!("k8s-{id}-node")]);

    gce.set_cluster_id(None);
    gce.restart().add_service(&Service::new("blog"));
    for service in ["shop", "blog"] {
        gce.cluster.wait_event_saying(service, "SyncLoadBalancerFailed", "create configmap ingress-uid");
    }
    assert_no_writes(&gce);
    assert!(gce.cluster.get(PATH).is_none());

    gce.set_cluster_id(Some(id));
    gce.wait_balancer("blog");
    assert_eq!(gce.cloud.names("httpHealthChecks").len(), 1);

    gce.set_cluster_id(None);
    add(gce.flag("--allow-untagged-cloud=true").restart(), &Service::new("wiki"));
    assert_ne!(gce.cluster.get(PATH).unwrap()["data"], data);
}

#[test]
fn a_shared_vpcs_administrator_is_told_what_to_run_but_not_for_a_rate_limit() {
    let mut gce = gce();
    gce.shared_vpc().add_nodes(1);
    gce.manager.flags(&["--enable-l4-deny-firewall=true", "--enable-l4-deny-firewall-rollback-cleanup=true"]);
    let limit = gce.cloud.calls.on("firewalls.insert").times(2).fail(403, "rateLimitExceeded");
    let shop = add(gce.start(), &Service::new("shop"));
    assert_eq!((limit.hits(), gce.cloud.names(&format!("projects/{HOST_PROJECT}/global/firewalls")).len()), (2, 3));
    assert_eq!(gce.cluster.event_count("shop", "LoadBalancerManualChange"), 0);

    gce.cloud.forbid_firewalls();
    let wait_command = |service, verb: &str, balancer: &Balancer| {
        let start = format!("gcloud compute firewall-rules {verb} {} ", balancer.firewall());
        let event = gce.cluster.wait_event_saying(service, "LoadBalancerManualChange", &start);
        assert!(event["type"] == "Normal" && text(&event["message"]).ends_with(&format!("--project {HOST_PROJECT}`")));
    };
    wait_command("blog", "create", &add(&gce, &Service::new("blog")));
    set_ports(&gce, "shop", "TCP", &[81]);
    wait_command("shop", "update", &shop);
    wait_field(&gce, "forwardingRules", &shop.name, "portRange", "81-81");
    gce.cluster.remove_service("shop");
    wait_command("shop", "delete", &shop);
}

#[test]
fn a_dry_run_logs_the_whole_plan_and_changes_nothing() {
    let mut gce = started();
    let (old, shop) = (add(&gce, &Service::new("old")), add(&gce, &Service::new("shop")));
    gce.kill();
    gce.cluster.delete_service("old");
    set_ports(&gce, "shop", "TCP", &[81]);
    let db = gce.add_service(&internal("db"));
    gce.cloud.calls.forget();
    gce.cluster.forget_requests();
    gce.flag("--dry-run=true").start();
    for change in [
        format!("delete target pool {}", old.name),
        format!("delete forwarding rule {} (interrupts traffic)", shop.name),
        format!("create instance group us-central1-c/{GROUP}"),
        format!("create forwarding rule {db}: IPAddress +(new)"),
        "update Service default/db: ".to_owned(),
    ] {
        gce.manager.wait_log(&change);
    }
    assert_no_writes(&gce);
    assert_eq!(gce.cluster.object_writes(), [""; 0]);
}

#[test]
fn the_gauges_count_load_balancers() {
    let gce = started_with(&["--authorization-always-allow-paths=/metrics"]);
    add(&gce, &Service::new("shop"));
    add(&gce, &internal("db").annotation("networking.gke.io/internal-load-balancer-allow-global-access", "true"));
    gce.add_service(&Service::new("bad").annotation(TIER, "Gold"));
    let wait_series = |series: &str| lab::eventually(series, || gce.probe().wait("/metrics").body.contains(series));
    wait_series(r#"number_of_l4_netlbs{deny_firewall="",status="Success"} 1"#);
    wait_series(r#"number_of_l4_netlbs{deny_firewall="",status="Error"} 1"#);
    wait_series(r#"number_of_l4_ilbs{feature="L4ILBGlobalAccess"} 1"#);
    gce.cluster.remove_service("db");
    wait_series(r#"number_of_l4_ilbs{feature="L4ILBService"} 0"#);
}
