//! `gke-tenant`: each tenant's Nodes are served in its own project, with its own token, whatever the others do.

use std::time::Duration;

use lab::{
    cloud::{Cluster, Node, Plan, Service, UNINITIALIZED, has_taint},
    consistently, eventually,
    gce::{
        Instance, PROJECT, PROJECT_NUMBER, ZONES,
        tenants::{LABEL, Tenants},
    },
    object::{condition, current_condition, items, name, text},
};
use serde_json::{Value, json};

use super::{pod_ranges, wait_calls};

const FINALIZER: &str = "multiproject.networking.gke.io/ccm-cleanup";
const CONDITION: &str = "CloudControllersReady";
const FAILED: &str = "ControllerFailedForTenant";

fn lab() -> Tenants {
    Tenants::new(crate::BINARY)
}

fn id(project: &str, name: &str) -> String {
    format!("gce://{project}/{}/{name}", ZONES[0])
}

fn unwell(name: &str, project: &str) -> Node {
    Node::new(name).initialized().ready("Unknown").provider_id(&id(project, name))
}

fn ranges(cidrs: &[&str]) -> Value {
    let ranges: Vec<_> = cidrs.iter().map(|cidr| json!({"name": "pods", "cidr": cidr})).collect();
    json!({"spec": {"networkConfig": {"subnetInfo": {"podRanges": ranges}}}})
}

fn node_names(lab: &Tenants) -> Vec<String> {
    lab.cluster.list("/api/v1/nodes").iter().map(|node| name(node).to_owned()).collect()
}

#[track_caller]
fn wait_range(lab: &Tenants, node: &str) -> String {
    pod_ranges(&lab.cluster.wait_node(node, "it has a range", |node| !pod_ranges(node).is_empty()))[0].to_owned()
}

#[track_caller]
fn wait_condition(lab: &Tenants, tenant: &str, status: &str, words: &str) -> Value {
    lab.wait(tenant, &format!("its condition is {status} and says {words:?}"), |config| {
        current_condition(config, CONDITION)
            .is_some_and(|it| it["status"] == status && text(&it["message"]).contains(words))
    })
}

fn writes(lab: &Tenants) -> Vec<String> {
    let writes = lab.cluster.requests().into_iter().filter(lab::AuditedRequest::is_write);
    writes.map(|request| format!("{} {} {}", request.verb, request.resource, request.name)).collect()
}

#[test]
fn each_tenant_is_served_in_its_own_project_from_one_watch() {
    let mut lab = lab();
    lab.add_with("red", &ranges(&["10.128.0.0/16"]));
    lab.join("red", "red-1");
    lab.join("nobody", "stray");
    lab.add_node("plain", ZONES[0]);
    lab.flag("--allocate-node-cidrs").flag("--use-service-account-credentials").flag("--enable-multi-project").start();
    assert_eq!(lab.cluster.wait_initialized("red-1")["spec"]["providerID"], id("red-project", "red-1"));
    assert_eq!(wait_range(&lab, "red-1"), "10.128.0.0/24");

    // An instance of the same name in another project is not the Node's.
    lab.cloud.add_instance(&Tenants::instance("red", "blue-1"));
    lab.join("blue", "blue-1");
    lab.add_with("blue", &ranges(&["10.129.0.0/16"]));
    lab.add_supervisor("root");
    assert_eq!(lab.cluster.wait_initialized("blue-1")["spec"]["providerID"], id("blue-project", "blue-1"));
    assert_eq!(wait_range(&lab, "blue-1"), "10.129.0.0/24");
    assert_eq!(lab.cluster.wait_initialized("plain")["spec"]["providerID"], id(PROJECT, "plain"));
    assert_eq!(wait_range(&lab, "plain"), "10.128.1.0/24", "a range that another tenant's Node holds is taken");
    lab.cluster.wait_event("plain", "Synced");

    lab.cluster.create(&unwell("gone", "blue-project").label(LABEL, "blue").pod_cidrs(&["10.129.9.0/24"]));
    lab.cluster.wait_event("gone", "DeletingNode");
    assert_eq!(node_names(&lab), ["blue-1", "plain", "red-1", "stray"]);
    assert!(has_taint(&lab.cluster.node("stray").unwrap(), UNINITIALIZED));
    assert_eq!(lab.tokens_shown(), ["blue -> blue-project", "cluster -> demo-project", "red -> red-project"]);
    assert_eq!((lab.cloud.calls.count("token.tenant"), lab.cloud.calls.count("token.metadata")), (2, 1));
    assert!(lab.proxy().openings().iter().any(|head| head.starts_with("CONNECT gkeauth.googleapis.com:443 ")));
    let requests = lab.cluster.requests();
    let watches = |kind: &str| requests.iter().filter(|it| it.is_watch() && it.resource == kind).count();
    assert_eq!((watches("nodes"), watches("providerconfigs")), (1, 1));
    assert!(lab.cluster.requests_by("gke-tenant-controller-manager").iter().any(|it| it.verb == "delete"));

    // A restart finds nothing to write.
    assert_eq!(lab.cluster.get(&Tenants::path("red")).unwrap()["metadata"]["finalizers"], json!([FINALIZER]));
    lab.manager.without("--use-service-account-credentials");
    lab.restart();
    eventually("every Node is looked up", || lab.cloud.calls.count("instances.get") >= 3);
    consistently(Duration::from_millis(500), "nothing is written", || writes(&lab).is_empty());

    // A deleted tenant's Nodes are left alone.
    lab.remove("red");
    lab.cluster.create(&unwell("left", "red-project").label(LABEL, "red"));
    lab.cluster.create(&unwell("later", "blue-project").label(LABEL, "blue"));
    lab.cluster.wait_node_gone("later");
    assert_eq!(node_names(&lab), ["blue-1", "left", "plain", "red-1", "stray"]);
    assert!(lab.manager.terminate().success());
    let log = lab.manager.log();
    assert!(!log.contains("secretOf") && lab.cloud.tokens().iter().all(|token| !log.contains(token)));
}

#[test]
fn no_node_is_deleted_or_described_on_the_word_of_another_project() {
    let mut lab = lab();
    lab.add("red");
    lab.add("blue");
    lab.add_supervisor("root");
    let unplaced = |name| Node::new(name).initialized().ready("False");
    lab.cloud.add_instance(&Tenants::instance("red", "twin"));
    lab.cloud.add_instance(&Tenants::instance("red", "stopped").stopped());
    for node in [
        unwell("mislabelled", "blue-project").label(LABEL, "red"),
        unwell("other-number", "777").label(LABEL, "red"),
        unwell("stated-number", "4242").label(LABEL, "red"),
        unwell("ownerless", PROJECT).label(LABEL, "nobody"),
        unwell("stopped", "red-project").label(LABEL, "red"),
        unwell("supervised", "red-project").label(LABEL, "root"),
        unwell("unlabelled", "red-project"),
        unwell("unlabelled-number", "4242"),
        unplaced("unplaced").label(LABEL, "red"),
        unplaced("unplaced-unlabelled"),
        Node::new("twin").provider_id(&id("blue-project", "twin")).label(LABEL, "red"),
    ] {
        lab.cluster.create(&node);
    }
    let kept = node_names(&lab);
    lab.cluster.create(&unwell("reds", "red-project").label(LABEL, "red"));
    lab.cluster.create(&unwell("the-clusters", PROJECT));
    lab.flag("--controllers=*,gke-tenant,-service").flag("--enable-multi-project").start();
    lab.cluster.wait_node_gone("reds");
    lab.cluster.wait_node_gone("the-clusters");
    lab.cluster.wait_event_saying("twin", "InitializationFailed", "names project blue-project, not red-project");
    wait_calls(&lab, "instances.get", 14);
    assert_eq!(node_names(&lab), kept);
    assert_eq!(lab.tokens_shown(), ["cluster -> demo-project", "red -> red-project"]);

    // Under the right label, the right project answers.
    lab.cluster.patch_node("mislabelled", &json!({"metadata": {"labels": {LABEL: "blue"}}}));
    lab.cluster.wait_node_gone("mislabelled");

    // A process that knows nothing of tenants spares their Nodes too.
    lab.manager.without("--enable-gke-tenant-controller").without("--enable-multi-project");
    lab.cluster.delete_node("unlabelled-number");
    lab.restart().cluster.wait_node_gone("unplaced-unlabelled");
    wait_calls(&lab, "instances.get", 14);
    assert!(["other-number", "stopped", "unplaced"].iter().all(|node| lab.cluster.node(node).is_some()));
}

#[test]
fn an_answer_for_a_tenant_that_has_changed_meanwhile_is_dropped() {
    let mut lab = lab();
    for tenant in ["red", "green", "blue"] {
        lab.add(tenant);
        lab.cluster.create(&unwell(&format!("{tenant}-1"), &Tenants::project(tenant)).label(LABEL, tenant));
    }
    let hold = |node| lab.cloud.calls.on("instances.get").target(node).always().hold_reply();
    let held = ["red-1", "green-1", "blue-1"].map(hold);
    lab.start();
    held.iter().for_each(lab::cloud::Fault::wait_hit);

    // A Node moves away, a tenant is edited, and a tenant is made anew.
    lab.cluster.patch_node("red-1", &json!({"metadata": {"labels": {LABEL: "green"}}}));
    lab.enrol("lime", "lime-project");
    lab.edit("green", &json!({"spec": Tenants::config("lime")["spec"]}));
    lab.remove("blue");
    lab.enrol("navy", "navy-project");
    lab.add_with("blue", &json!({"spec": Tenants::config("navy")["spec"]}));
    for (tenant, home) in [("green", "lime"), ("blue", "navy"), ("red", "red")] {
        let node = format!("{tenant}-2");
        lab.cloud.add_instance(&Tenants::instance(home, &node));
        lab.cluster.create(&Node::new(&node).label(LABEL, tenant));
        assert_eq!(lab.cluster.wait_initialized(&node)["spec"]["providerID"], id(&Tenants::project(home), &node));
    }
    lab.cloud.calls.clear_faults();
    lab.cluster.create(&unwell("later", "red-project").label(LABEL, "red"));
    lab.cluster.wait_node_gone("later");
    assert_eq!(node_names(&lab), ["blue-1", "blue-2", "green-1", "green-2", "red-1", "red-2"]);
    let own = ["blue", "green", "lime", "navy", "red"].map(|tenant| format!("{tenant} -> {tenant}-project"));
    assert_eq!(lab.tokens_shown(), own);
}

#[test]
fn one_tenants_trouble_is_its_own() {
    let mut lab = lab();
    for tenant in ["refused", "hung", "silent", "throttled"] {
        lab.add(tenant);
        lab.join(tenant, &format!("{tenant}-1"));
    }
    let calls = lab.cloud.calls.clone();
    let refusal = calls.on("token.tenant").target("refused").always().fail(403, "forbidden");
    let faults = [
        calls.on("token.tenant").target("hung").always().hold(),
        calls.on("instances.get").target("silent-1").always().hold(),
        calls.on("instances.get").target("throttled-1").always().throttle(403, "rateLimitExceeded", 100),
    ];
    lab.flag("--allocate-node-cidrs").flag("--cidr-allocator-type=CloudAllocator").start();
    faults.iter().for_each(lab::cloud::Fault::wait_hit);
    wait_condition(&lab, "refused", "False", "spec.authSpec: get a token");
    lab.cluster.wait_event_saying("refused", FAILED, "403");
    refusal.clear();

    // This one gives its project by number, and has more ranges than the other allocators could use.
    let mut changes = ranges(&["10.128.0.0/16", "10.129.0.0/16"]);
    changes["spec"]["projectID"] = json!(PROJECT_NUMBER);
    let number = lab.cloud.calls.on("token.tenant").target("well").always().fail(403, "forbidden");
    lab.add_with("well", &changes);
    lab.enrol("well", PROJECT);
    lab.cluster.wait_event_saying("well", FAILED, "get a token");
    number.clear();
    lab.cloud.add_instance(&Instance::new("well-1", ZONES[1]).alias("10.129.7.0/24"));
    lab.cluster.create(&Node::new("well-1").label(LABEL, "well"));
    let provider_id = format!("gce://{PROJECT}/{}/well-1", ZONES[1]);
    assert_eq!(lab.cluster.wait_initialized("well-1")["spec"]["providerID"], provider_id);
    assert_eq!(wait_range(&lab, "well-1"), "10.129.7.0/24");
    for node in ["hung-1", "silent-1", "throttled-1"] {
        assert!(has_taint(&lab.cluster.node(node).unwrap(), UNINITIALIZED), "{node}");
    }
    lab.remove("silent");
    wait_condition(&lab, "refused", "True", "");
    lab.cluster.wait_initialized("refused-1");
}

#[test]
fn an_invalid_tenant_is_told_which_field_and_starts_once_it_is_mended() {
    let mut lab = lab();
    let spec = |changes: Value| json!({"spec": changes});
    let url = text(&Tenants::config("host")["spec"]["authSpec"]["tokenURL"]).replace(".com/", ".com.s3cret.test/");
    let subnetwork = json!({"networkConfig": {"subnetInfo": {"subnetwork": "mine"}}});
    let cases = [
        ("host", spec(json!({"authSpec": {"tokenURL": url}})), "spec.authSpec.tokenURL: write it as"),
        ("bare", spec(json!({"authSpec": null})), "spec.authSpec: "),
        ("project", spec(json!({"projectID": "a/../b"})), "spec.projectID: "),
        ("network", spec(json!({"networkConfig": {"network": "mine"}})), "spec.networkConfig.network: "),
        ("subnet", spec(subnetwork), "spec.networkConfig.subnetInfo.subnetwork: "),
        ("boss", json!({"metadata": {"labels": {"tenancy.gke.io/access-level": "supervisor"}}}), ":generateToken"),
        ("range", ranges(&["10.128.0.0/16", "wide"]), "subnetInfo.podRanges[1].cidr: "),
        ("narrow", ranges(&["10.128.0.0/28"]), "subnetInfo.podRanges: 10.128.0.0/28 cannot be cut"),
        ("empty", ranges(&[]), "subnetInfo.podRanges: "),
    ];
    cases.iter().for_each(|(tenant, changes, _)| lab.add_with(tenant, changes));
    lab.join("host", "host-1");
    lab.join("range", "range-1");
    let theirs = json!({
        "type": "Ready", "status": "True", "reason": "Theirs", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z",
    });
    lab.cluster.patch(&format!("{}/status", Tenants::path("host")), &json!({"status": {"conditions": [theirs]}}));
    lab.flag("--allocate-node-cidrs").start();
    for (tenant, _, words) in cases {
        wait_condition(&lab, tenant, "False", words);
        assert_eq!(lab.cluster.wait_event_saying(tenant, FAILED, words)["type"], "Warning");
    }
    eventually("the Warning is repeated", || lab.cluster.event_count("host", FAILED) > 1);
    assert!(pod_ranges(&lab.cluster.wait_initialized("range-1")).is_empty(), "only the allocator waits for ranges");
    assert!(lab.proxy().openings().iter().all(|head| !head.contains("s3cret")));
    assert!(!format!("{}{:?}", lab.manager.log(), lab.cluster.event_lines()).contains("s3cret"));

    lab.edit("host", &Tenants::config("host"));
    assert_eq!(condition(&wait_condition(&lab, "host", "True", ""), "Ready"), Some(&theirs));
    lab.cluster.wait_initialized("host-1");
    lab.edit("range", &ranges(&["10.130.0.0/16"]));
    assert_eq!(wait_range(&lab, "range-1"), "10.130.0.0/24");
    lab.remove("bare");
}

#[test]
fn a_late_crd_without_a_status_subresource_will_do() {
    let mut lab = Tenants::on(Cluster::private().unwrap(), crate::BINARY).unwrap();
    lab.add_node("plain", ZONES[0]);
    lab.flag("--controllers=cloud-node,gke-tenant").start().cluster.wait_initialized("plain");

    let mut definition = Tenants::definition();
    definition["spec"]["versions"][0].as_object_mut().unwrap().remove("subresources");
    lab.install(&definition);
    lab.add_with("red", &json!({"metadata": {"finalizers": ["example.com/theirs"]}, "spec": {"authSpec": null}}));
    let config = wait_condition(&lab, "red", "False", "spec.authSpec");
    eventually("it is tried again", || lab.cluster.event_count("red", FAILED) > 1);
    consistently(Duration::from_millis(500), "the object rests", || {
        lab.cluster.get(&Tenants::path("red")).as_ref() == Some(&config)
    });
    lab.cluster.delete(&Tenants::path("red"));
    lab.wait("red", "only their finalizer is left", |it| {
        items(&it["metadata"]["finalizers"]) == ["example.com/theirs"]
    });
}

#[test]
fn a_dry_run_writes_nothing() {
    let mut lab = lab();
    lab.add("red");
    lab.add_with("bad", &json!({"spec": {"authSpec": null}}));
    lab.join("red", "red-1");
    lab.cluster.create(&unwell("gone", "red-project").label(LABEL, "red"));
    lab.flag("--allocate-node-cidrs").flag("--dry-run").start();
    for change in [
        "update ProviderConfig red: finalizer +",
        "update ProviderConfig bad: CloudControllersReady +False",
        "providerID +gce://red-project/",
        "podCIDRs +10.128.",
        "delete Node gone",
    ] {
        assert!(lab.manager.wait_log(change).contains("dry run"));
    }
    assert_eq!(writes(&lab), [""; 0]);
}

#[test]
fn a_token_goes_only_to_a_server_that_a_trusted_authority_vouches_for() {
    let mut lab = lab();
    lab.add("red");
    lab.join("red", "red-1");
    let folder = lab.manager.dir().display().to_string();
    let stranger = lab.manager.write("stranger", lab::server_identity().unwrap().1);
    lab.manager.env("SSL_CERT_FILE", stranger.display().to_string());
    lab.start();
    wait_condition(&lab, "red", "False", "certificate");
    assert_eq!(lab.cloud.calls.count("token.tenant"), 0);

    // As in Go: a folder adds to the file, a proxy needs no scheme, and an empty variable yields to its other spelling.
    let proxy = lab.proxy().address().to_string();
    lab.manager.env("SSL_CERT_DIR", folder).env("HTTPS_PROXY", "").env("https_proxy", format!("me:pass@{proxy}"));
    lab.restart().cluster.wait_initialized("red-1");
    assert!(lab.proxy().openings().last().unwrap().contains("Basic bWU6cGFzcw=="));
    wait_condition(&lab, "red", "True", "");
}

#[test]
fn the_plan_is_what_the_tenants_then_do() {
    let mut lab = lab();
    lab.add("red");
    lab.add_with("bad", &json!({"spec": {"authSpec": null}}));
    lab.join("red", "red-1");
    lab.add_node("plain", ZONES[0]);
    lab.cluster.create(&unwell("gone", "red-project").label(LABEL, "red").pod_cidrs(&["10.128.9.0/24"]));
    lab.flag("--controllers=cloud-node,cloud-node-lifecycle,gke-tenant").flag("--allocate-node-cidrs");
    let plan = Plan::of(&lab.manager, &[]).exits(3);
    assert_eq!(plan.changes_for("ProviderConfig red"), ["update ProviderConfig red"]);
    assert_eq!(plan.changes_for("Node gone"), ["delete Node gone"]);
    assert!(["spec.authSpec", "gce://red-project/", "10.128.0.0/24"].iter().all(|words| plan.stdout.contains(words)));
    assert_eq!(writes(&lab), [""; 0]);

    lab.start().cluster.wait_node_gone("gone");
    ["red-1", "plain"].into_iter().for_each(|node| drop(lab.cluster.wait_initialized(node)));
    wait_range(&lab, "red-1");
    wait_condition(&lab, "bad", "False", "");
    assert_eq!(Plan::applied_in(&lab.manager.log()), plan.changes());
    Plan::of(&lab.manager, &[]).assert_safe();
    assert_eq!(lab.tokens_shown(), ["cluster -> demo-project", "red -> red-project"]);

    // Without a tenant's token there is no verdict, unless the operator has credentials of their own.
    lab.cloud.calls.on("token.tenant").always().fail(403, "forbidden");
    Plan::of(&lab.manager, &[]).assert_unread("red-1");
    let own = lab.manager.write("own.json", lab.cloud.user_credentials().to_string());
    lab.manager.env("GOOGLE_APPLICATION_CREDENTIALS", own.display().to_string());
    Plan::of(&lab.manager, &[]).assert_safe();
}

#[test]
fn tenants_share_a_range_without_a_clash_and_stay_out_of_the_clusters_routes_and_pools() {
    let mut lab = lab();
    for tenant in ["red", "blue"] {
        lab.add_with(tenant, &ranges(&["10.64.0.0/14"]));
        lab.join(tenant, &format!("{tenant}-1"));
    }
    lab.cloud.add_instance(&Instance::new("red-1", ZONES[0]));
    lab.add_node("plain", ZONES[0]);
    lab.with_routes().flag("--controllers=*,gke-tenant").start();
    let given = ["red-1", "blue-1", "plain"].map(|node| wait_range(&lab, node));
    assert_eq!(std::collections::BTreeSet::from(given).len(), 3);
    lab.cluster.wait_initialized("red-1");
    super::wait_network(&lab, "plain", "False");
    let shop = lab.add_balancer(&Service::new("shop"));
    wait_calls(&lab, "routes.list", 2);
    assert_eq!(lab.cloud.members("targetPools", &shop.name), ["plain"]);
    assert_eq!(lab.cloud.calls.count("routes.insert"), 1);
}
