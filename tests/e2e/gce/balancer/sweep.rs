//! The repair of drift.

use super::{super::wait_calls, *};

const OFTEN: &str = "--drift-sweep-period=300ms";
const PAUSE: &str = "deckhand.io/pause-drift-sweep";

fn wait_sweeps(gce: &Gce, count: usize) {
    wait_calls(gce, "forwardingRules.list", count + 1);
}

#[test]
fn what_is_missing_or_altered_is_put_back() {
    let gce = started_with(&[OFTEN]);
    let (shop, db) = (add(&gce, &Service::new("shop")), add(&gce, &internal("db")));
    // A pass that outlasts its sweep uses up the next one's listing.
    lab::eventually("sweeps need only the listings", || {
        gce.cloud.calls.forget();
        wait_sweeps(&gce, 2);
        assert_no_writes(&gce);
        gce.cloud.calls.count("forwardingRules.get") + gce.cloud.calls.count("targetPools.get") == 0
    });

    let probe = format!("{SHARED_CHECK}-http-hc");
    gce.cloud.delete("firewalls", &probe);
    gce.cloud.edit("firewalls", &shop.firewall(), &json!({ "sourceRanges": ["10.0.0.0/8"], "targetTags": ["other"] }));
    gce.cloud.edit("targetPools", &shop.name, &json!({ "instances": [] }));
    gce.cloud.edit("healthChecks", SHARED_CHECK, &json!({ "httpHealthCheck": { "port": 1 } }));
    gce.cloud.edit("zones/us-central1-b/instanceGroups", GROUP, &json!({ "instances": [] }));
    gce.cloud.delete("forwardingRules", &db.name);

    wait_field(&gce, "firewalls", &probe, "name", &*probe);
    assert_eq!(
        wait_field(&gce, "firewalls", &shop.firewall(), "sourceRanges", json!(["0.0.0.0/0"]))["targetTags"][0],
        "demo-node"
    );
    gce.cloud.wait_members("targetPools", &shop.name, &nodes(3));
    gce.cloud.wait("healthChecks", SHARED_CHECK, "its port is back", |check| check["httpHealthCheck"]["port"] == 10256);
    gce.cloud.wait_members("instanceGroups", GROUP, &nodes(3));
    wait_field(&gce, "forwardingRules", &db.name, "IPAddress", &*db.ip);
    gce.cluster.wait_event("shop", "RepairedDrift");
}

#[test]
fn what_would_replace_a_rule_or_change_an_address_is_only_reported() {
    let gce = started_with(&[OFTEN]);
    let [ports, affinity, lost] = ["ports", "affinity", "lost"].map(|name| add(&gce, &Service::new(name)));
    gce.cloud.calls.forget();
    gce.cloud.edit("forwardingRules", &ports.name, &json!({ "portRange": "1-100" }));
    gce.cloud.edit("targetPools", &affinity.name, &json!({ "sessionAffinity": "CLIENT_IP" }));
    gce.cloud.delete("forwardingRules", &lost.name);
    for (service, words) in [("ports", "portRange"), ("affinity", "sessionAffinity"), ("lost", "is missing")] {
        gce.cluster.wait_event_saying(service, "DriftNotRepaired", words);
    }
    assert_no_writes(&gce);

    gce.cloud.delete("firewalls", &ports.firewall());
    wait_field(&gce, "firewalls", &ports.firewall(), "destinationRanges", json!([ports.ip]));
    gce.cluster.annotate_service("ports", "example.com/sync", Some("now"));
    assert_eq!(wait_field(&gce, "forwardingRules", &ports.name, "portRange", "80-80")["IPAddress"], ports.ip);
}

#[test]
fn an_annotation_pauses_it_for_one_service_and_a_flag_for_all() {
    let mut gce = started_with(&[OFTEN]);
    let (shop, blog) = (add(&gce, &Service::new("shop").annotation(PAUSE, "true")), add(&gce, &Service::new("blog")));
    gce.cloud.delete("firewalls", &shop.firewall());
    wait_sweeps(&gce, 2);
    assert!(gce.cloud.get("firewalls", &shop.firewall()).is_none());
    gce.cluster.annotate_service("shop", PAUSE, None);
    wait_field(&gce, "firewalls", &shop.firewall(), "name", shop.firewall());

    gce.flag("--drift-sweep-period=0").restart();
    lab::eventually("it is synced", || gce.cluster.event_count("blog", "EnsuredLoadBalancer") == 2);
    gce.cloud.delete("firewalls", &blog.firewall());
    add(&gce, &Service::new("later"));
    gce.cloud.calls.wait_quiet(std::time::Duration::from_secs(1));
    assert!(gce.cloud.get("firewalls", &blog.firewall()).is_none());
    assert_eq!(gce.cloud.calls.count("forwardingRules.list"), 1);
}

#[test]
fn it_backs_off_from_a_writer_that_keeps_undoing_it() {
    let gce = started_with(&[OFTEN]);
    let shop = add(&gce, &Service::new("shop"));
    // However often it is patched, the firewall is altered again by the next read.
    gce.cloud
        .calls
        .on("firewalls.get")
        .target(&shop.firewall())
        .always()
        .replace_reply(json!({ "name": "x" }).to_string());
    gce.cloud.calls.on("firewalls.list").always().replace_reply("{}");
    gce.cluster.wait_event_saying("shop", "RepeatedDrift", PAUSE);
    gce.cluster.wait_event_saying("shop", "RepeatedDrift", "skipping 4 sweeps");
}

#[test]
fn a_new_service_does_not_wait_behind_it() {
    let gce = started_with(&[OFTEN]);
    let names: Vec<_> = (0..18).map(|index| format!("s{index}")).collect();
    names.iter().for_each(|name| _ = gce.add_service(&Service::new(name)));
    names.iter().for_each(|name| _ = gce.wait_balancer(name));
    gce.cloud.calls.on("firewalls.list").hold().wait_hit();
    add(&gce, &Service::new("new"));
}

#[test]
fn an_account_that_may_not_list_is_served_by_single_reads() {
    let gce = started_with(&[OFTEN]);
    gce.cloud.calls.on("firewalls.list").always().fail(403, "forbidden");
    let shop = add(&gce, &Service::new("shop"));
    gce.manager.wait_log("reading them one by one");
    gce.cloud.delete("firewalls", &shop.firewall());
    wait_field(&gce, "firewalls", &shop.firewall(), "name", shop.firewall());
}
