//! `deckhand plan gce`

use std::{fs::File, io::Read as _};

use lab::{
    Relay,
    cloud::{Node, Plan, Service},
    eventually,
    gce::{CLUSTER_ID, Gce, PROJECT, ZONES},
};
use serde_json::json;

use super::{gce, wait_network};

fn internal(name: &str) -> Service {
    Service::new(name).annotation("networking.gke.io/load-balancer-type", "Internal")
}

/// The flag that logs in with no right but to list these.
fn listing(gce: &Gce, resources: &[&str]) -> String {
    let kubeconfig = gce.cluster.grant_listing(resources).unwrap();
    format!("--kubeconfig={}", gce.manager.write(&resources.join("-"), kubeconfig.to_yaml()).display())
}

#[test]
fn the_plan_is_what_the_controller_then_does_and_making_it_writes_nothing() {
    let mut gce = gce();
    let nodes = gce.add_nodes(3);
    gce.with_routes().start();
    let [old, shop] = ["old", "shop"].map(|name| gce.add_balancer(&Service::new(name)));
    gce.add_balancer(&internal("moving"));
    nodes.iter().for_each(|node| drop(wait_network(&gce, node, "False")));
    let reader = listing(&gce, &["nodes", "services", "configmaps"]);
    let flags = [&*reader, "--leader-elect=true", "--use-service-account-credentials"];
    Plan::of(&gce.manager, &flags).assert_safe();

    gce.kill().cluster.delete_service("old");
    gce.cluster.patch_service("shop", &json!({"spec": {"ports": Service::port_list("TCP", &[81])}}));
    gce.cluster.annotate_service("moving", "networking.gke.io/load-balancer-type", None);
    // Until it has its finalizer, `moving` could take the instance groups with it.
    let held = json!(["service.kubernetes.io/load-balancer-cleanup", "gke.networking.io/l4-ilb-v1"]);
    gce.add_service(&internal("db").local().with(&json!({"metadata": {"finalizers": held}})));
    gce.add_node("demo-node-new", ZONES[0]);
    gce.cluster.delete_node(&nodes[2]);
    let lost = Node::new("lost").initialized().ready("Unknown");
    gce.cluster.create(&lost.provider_id(&format!("gce://{PROJECT}/{}/lost", ZONES[0])).pod_cidrs(&["10.64.99.0/24"]));
    gce.cloud.calls.forget();
    gce.cluster.forget_requests();
    let plan = Plan::of(&gce.manager, &flags).exits(3);
    assert_eq!(gce.cloud.calls.writes(), [""; 0]);
    let asked = || gce.cluster.requests().into_iter().map(|request| request.verb).collect::<Vec<_>>();
    assert!(
        eventually("the requests are audited", || Some(asked()).filter(|verbs| verbs.len() >= 3))
            .iter()
            .all(|verb| verb == "list")
    );

    assert_eq!(plan.changes_for("Node lost"), ["delete Node lost"]);
    assert!(plan.changes_for("Node demo-node-new").contains(&"create route for demo-node-new".into()));
    assert!(plan.changes_for("Service default/old").contains(&format!("delete target pool {}", old.name)));
    let mut as_text = gce.manager.bare_command();
    as_text.arg("plan").args(gce.manager.arguments());
    let text = Plan::run(as_text).exits(3).stdout;
    for line in [
        format!("  - DELETE forwarding rule {}  [interrupts traffic]\n", shop.name),
        "      + portRange: 81-81\n".into(),
        "      + instances: demo-node-new\n".into(),
    ] {
        assert!(text.contains(&line) && !text.contains('\x1b'), "{line} in {text}");
    }

    // A controller's loops race for a Node that is about to go, where the plan has it gone first.
    gce.cluster.delete_node("lost");
    let (planned, before) = (Plan::of(&gce.manager, &[]).changes(), gce.manager.log().len());
    gce.start();
    eventually("the plan is empty", || Plan::of(&gce.manager, &[]).code == Some(0));
    assert_eq!(Plan::applied_in(&gce.manager.log()[before..]), planned);
}

#[test]
fn orphans_are_listed_and_change_neither_the_cloud_nor_the_exit_code() {
    let mut gce = gce();
    gce.add_nodes(2);
    gce.start();
    let lost = [Service::new("a"), Service::new("b").local(), internal("c")].map(|service| gce.add_balancer(&service));
    let kept = gce.add_balancer(&Service::new("kept").local());
    gce.kill();
    for name in ["a", "b", "c"] {
        gce.cluster.patch_service(name, &json!({"metadata": {"finalizers": null}}));
        gce.cluster.remove_service(name);
    }
    let foreign = format!("a{}", "f".repeat(31));
    gce.cloud
        .insert("targetPools", &json!({"name": foreign, "description": r#"{"kubernetes.io/service-name":"x/y"}"#}));
    let before = gce.cloud.resources();

    let plan = Plan::of(&gce.manager, &[]).exits(0);
    let orphans = plan.orphans();
    for balancer in &lost {
        assert!(orphans.contains(&format!("forwarding rule {}", balancer.name)), "{orphans:#?}");
        assert!(orphans.contains(&format!("firewall {}", balancer.firewall())), "{orphans:#?}");
    }
    assert!(orphans.contains(&format!("health check k8s-{CLUSTER_ID}-node")), "{orphans:#?}");
    assert!(plan.stdout.contains("default/b") && !plan.stdout.contains(&kept.name) && !plan.stdout.contains(&foreign));
    assert_eq!(gce.cloud.resources(), before);
}

#[test]
fn whatever_cannot_be_read_makes_the_plan_incomplete() {
    let mut gce = gce();
    let nodes = gce.add_nodes(1);
    gce.with_routes().start().add_balancer(&Service::new("shop"));
    wait_network(&gce, &nodes[0], "False");
    gce.kill();
    let plan = |flags: &[&str]| Plan::of(&gce.manager, flags);
    plan(&[]).assert_safe();

    for call in ["instances.*", "routes.list", "targetPools.*", "firewalls.get", "healthChecks.list"] {
        let fault = gce.cloud.calls.on(call).always().fail(403, "forbidden");
        plan(&[]).assert_unread("403");
        fault.clear();
    }
    plan(&[&listing(&gce, &["nodes", "configmaps"])]).assert_unread("services is forbidden");
    plan(&[&listing(&gce, &["nodes", "services"])]).assert_unread("configmaps");
    plan(&["--cloud-config=missing.conf"]).assert_unread("missing.conf");
    let relay = Relay::start(gce.cluster.port()).unwrap();
    relay.refuse();
    plan(&[&format!("--master={}", relay.url())]).assert_unread("Nodes");

    let hold = gce.cloud.calls.on("routes.list").always().hold();
    let stuck = plan(&["--timeout=4s"]);
    assert!(stuck.stderr.contains("s] reading "), "{}", stuck.stderr);
    stuck.assert_unread("--timeout passed");
    hold.clear();

    // A Service that is refused stands in the way only if it has a load balancer to lose.
    let (tier, held) = ("cloud.google.com/network-tier", json!(["service.kubernetes.io/load-balancer-cleanup"]));
    gce.add_service(&Service::new("bad").annotation(tier, "Gold").with(&json!({"metadata": {"finalizers": held}})));
    assert!(plan(&[]).exits(0).json["groups"][0]["notes"].to_string().contains("Gold"));
    gce.cluster.annotate_service("shop", tier, Some("Gold"));
    plan(&[]).assert_unread("Service default/shop");
    gce.cloud.delete("instances", &nodes[0]);
    plan(&[]).assert_unread("no Node has one");
}

#[test]
fn a_read_that_the_controller_can_do_without_is_needed_for_a_plan() {
    let mut gce = gce();
    gce.add_nodes(1);
    gce.start().add_balancer(&internal("db"));
    Plan::of(&gce.kill().without_conf("subnetwork-name").manager, &[]).assert_safe();
    gce.cloud.calls.on("networks.get").always().fail(403, "forbidden");
    Plan::of(&gce.manager, &[]).assert_unread("subnetwork-name");
}

#[test]
fn flags_with_which_the_role_would_not_start_are_not_safe() {
    let mut gce = gce();
    Plan::of(gce.manager.flags(&["--leader-elect", "--secure-port=10258"]), &[]).assert_safe();
    for (flag, words) in [
        ("--tls-cert-file=lone.crt", "--tls-private-key-file"),
        ("--tls-cipher-suites=TLS_RSA_WITH_RC4_128_SHA", "suite"),
        ("--leader-elect-renew-deadline=30s", "renew deadline"),
    ] {
        Plan::of(gce.manager.flag(flag), &[]).assert_unread(words);
    }
}

#[test]
fn a_new_node_shows_with_its_range_and_its_alias() {
    let gce = gce();
    gce.add_node("n1", ZONES[0]);
    let plan = Plan::of(&gce.manager, &["--allocate-node-cidrs", "--cidr-allocator-type=IPAMFromCluster"]).exits(3);
    assert_eq!(plan.changes_for("Node n1"), ["update Node n1"; 3]);
    assert_eq!(
        plan.json["groups"][1]["changes"][0]["fields"],
        json!([{"name": "alias", "old": null, "new": "10.64.0.0/24"}])
    );
    assert_eq!(gce.cloud.calls.writes(), [""; 0]);
}

#[test]
fn a_terminal_gets_colour_unless_it_asks_for_none() {
    let gce = gce();
    for (no_colour, expected) in [("", "^[[32mNo changes"), ("1", "No changes")] {
        // It echoes what it is sent.
        let mut terminal = File::options().read(true).write(true).open("/dev/ptmx").unwrap();
        let mut command = gce.manager.bare_command();
        command.arg("plan").args(gce.manager.arguments()).env("NO_COLOR", no_colour);
        assert!(command.stdout(terminal.try_clone().unwrap()).status().unwrap().success());
        let mut shown = [0; 16];
        terminal.read_exact(&mut shown).unwrap();
        assert!(shown.starts_with(expected.as_bytes()), "{}", shown.escape_ascii());
    }
}
