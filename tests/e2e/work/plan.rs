//! `deckhand plan agent`, for works.

use lab::{Agent, Onlooker, Preview, eventually};
use serde_json::{Value, json};

use super::fixtures::*;
use crate::BINARY;

const PASSWORD: &str = "hunter2-of-the-shop";
/// The start of its base64.
const ENCODED: &str = "aHVudGVyMi1v";

fn plan_as(onlooker: &Onlooker<'_>, agent: &Agent) -> Preview {
    let preview = onlooker.plan(BINARY, &[&["agent".to_owned()], agent.flags()].concat());
    assert!(!preview.output.contains(PASSWORD) && !preview.output.contains(ENCODED), "{}", preview.output);
    preview
}

#[track_caller]
pub(super) fn plan(agent: &Agent) -> Preview {
    plan_as(&Onlooker::new(agent.managed()), agent)
}

/// Plans while the agent is stopped, and checks that the hub heard no write.
#[track_caller]
fn pending(agent: &Agent) -> Preview {
    let (start, preview) = (std::time::SystemTime::now(), plan(agent));
    preview.assert_code(3);
    assert!(!agent.hub_requests().iter().any(|request| request.is_write() && request.time >= start));
    preview
}

/// Without the cause, the namespace and the hub's hash.
fn brief(agent: &Agent, preview: &Preview) -> Vec<String> {
    let noise =
        [format!("{}/", agent.namespace()), format!("{}/", agent.cluster_name()), format!("{}-", agent.hub_hash())];
    preview.headlines().into_iter().map(|line| noise.iter().fold(line, |line, noise| line.replace(noise, ""))).collect()
}

/// Starts the agent, and checks that it does just what was planned.
#[track_caller]
fn carry_out(agent: &mut Agent, preview: &Preview, wait: impl Fn(&Agent)) {
    let earlier = (agent.managed_requests().len(), agent.hub_requests().len());
    wait(agent.start());
    plan(agent).assert_code(0);
    preview.assert_made_by(&[&agent.managed_requests()[earlier.0..], &agent.hub_requests()[earlier.1..]].concat());
}

fn with_image(deployment: &Value, image: &str) -> Value {
    let mut deployment = deployment.clone();
    deployment["spec"]["template"]["spec"]["containers"][0]["image"] = json!(image);
    deployment
}

#[test]
fn the_plan_foretells_creates_updates_and_deletes_field_by_field() {
    let mut agent = joined();
    let (web, service, job) = (agent.deployment("web"), agent.service("front"), agent.job("task"));
    let (old, key, drifting) =
        (agent.settings("old", "1"), agent.secret("key", PASSWORD), agent.settings("drifting", "1"));
    agent.deliver("app", &spec(&[&web, &service, &job, &old, &key]));
    agent.deliver("doomed", &spec(&[&agent.service("doomed")]));
    agent.deliver("steady", &spec(&[&drifting]));
    plan(&agent).assert_code(0);
    agent.terminate();

    let copied = json!({ "metadata": { "annotations": { "copy": PASSWORD } } });
    let key = with(&agent.secret("key", &format!("{PASSWORD}-2")), &copied);
    agent.update_work("app", &spec(&[&with_image(&web, "web:2"), &service, &job, &key]));
    agent.create_work("fresh", &spec(&[&agent.settings("new", "1")]));
    agent.delete_work("doomed");
    agent.edit(&drifting, &json!({ "data": { "key": "2" } }));
    let preview = pending(&agent);
    let expected = [
        "ManifestWork app: update Secret key",
        "ManifestWork app: update Deployment web !",
        "ManifestWork app: delete ConfigMap old",
        "ManifestWork doomed: delete ManifestWork doomed",
        "ManifestWork doomed: delete AppliedManifestWork doomed",
        "ManifestWork doomed: delete Service doomed !",
        "ManifestWork fresh: update ManifestWork fresh",
        "ManifestWork fresh: create AppliedManifestWork fresh",
        "ManifestWork fresh: create ConfigMap new",
        "ManifestWork steady: update ConfigMap drifting",
    ];
    assert_eq!(brief(&agent, &preview), expected, "{}", preview.output);
    assert_eq!(preview.fields("update Deployment"), ["spec.template.spec.containers[main].image: web:1 -> web:2"]);
    assert_eq!(
        preview.fields("update Secret"),
        ["data.key: (hidden) -> (hidden)", "metadata.annotations.copy: none -> (hidden)"]
    );
    assert_eq!(preview.fields("update ConfigMap"), ["data.key: 2 -> 1"]);

    carry_out(&mut agent, &preview, |agent| {
        ["app", "fresh"].into_iter().for_each(|work| drop(agent.wait_work_condition(work, "Applied", "True")));
        eventually("the rest is done", || {
            agent.work("doomed").is_none() && agent.live(&drifting)["data"]["key"] == "1"
        });
    });
}

#[test]
fn a_server_side_apply_is_foreseen_from_the_managed_fields() {
    let mut agent = joined();
    let under = |manifests: &[&Value]| spec_under(&json!({ "type": "ServerSideApply" }), manifests);
    let web = with(&agent.deployment("web"), &json!({ "spec": { "minReadySeconds": 5, "replicas": null } }));
    let (same, key, contested) =
        (agent.deployment("same"), agent.secret("key", PASSWORD), agent.settings("contested", "1"));
    agent.deliver("app", &under(&[&web, &same, &key, &contested]));
    let sidecar = json!({ "spec": { "replicas": 3, "template": { "spec": { "containers": [{ "name": "side", "image": "s:1" }] } } } });
    agent.managed().apply_as("injector", &agent.object("apps/v1", "Deployment", "web", &sidecar));
    plan(&agent).assert_code(0);
    agent.terminate();

    agent.edit(&contested, &json!({ "data": { "key": "theirs" } }));
    let edited = with(&with_image(&web, "web:2"), &json!({ "spec": { "minReadySeconds": null } }));
    agent.update_work("app", &under(&[&edited, &same, &key, &contested]));
    let preview = pending(&agent);
    assert_eq!(
        brief(&agent, &preview),
        ["ManifestWork app: update Deployment web !", "ManifestWork app: update ManifestWork app"]
    );
    let image = "spec.template.spec.containers[main].image: web:1 -> web:2";
    assert_eq!(preview.fields("update Deployment"), ["spec.minReadySeconds: 5 -> none", image]);
    assert!(
        preview.fields("update ManifestWork")[1].contains("another field manager owns .data.key"),
        "{}",
        preview.output
    );

    let mut expected = agent.live(&web)["spec"].take();
    expected["template"]["spec"]["containers"][0]["image"] = json!("web:2");
    let untouched = [&same, &key, &contested].map(|manifest| agent.live(manifest));
    agent.start().wait_work_condition("app", "Applied", "False");
    assert_eq!(agent.live(&web)["spec"], with(&expected, &json!({ "minReadySeconds": null })));
    assert_eq!([&same, &key, &contested].map(|manifest| agent.live(manifest)), untouched);
    plan(&agent).assert_code(0);
}

#[test]
fn an_eviction_a_recreation_and_a_kind_that_the_work_brings_are_all_shown() {
    let mut agent = joined_with(&["--appliedmanifestwork-eviction-grace-period=1s"]);
    agent.allow(&agent.group(), &["*"]);
    let (evicted, shared, key) =
        (agent.settings("evicted", "1"), agent.settings("shared", "1"), agent.secret("key", PASSWORD));
    agent.deliver("lost", &spec(&[&evicted, &shared]));
    agent.deliver("app", &spec(&[&shared, &key]));
    agent.terminate();

    agent.vanish("lost");
    let retyped = with(&key, &json!({ "type": "example.com/other" }));
    agent.update_work("app", &spec(&[&shared, &retyped, &agent.custom("Widget", "one"), &agent.definition("Widget")]));
    let preview = pending(&agent);
    let expected = [
        "AppliedManifestWork lost: delete AppliedManifestWork lost",
        "AppliedManifestWork lost: delete ConfigMap evicted",
        "AppliedManifestWork lost: update ConfigMap shared",
        &format!("ManifestWork app: create CustomResourceDefinition widgets.{}", agent.group()),
        "ManifestWork app: delete Secret key",
        "ManifestWork app: create Secret key",
        "ManifestWork app: create Widget one",
    ];
    assert_eq!(brief(&agent, &preview), expected, "{}", preview.output);
    carry_out(&mut agent, &preview, |agent| {
        agent.wait_work_condition("app", "Applied", "True");
        eventually("the work is evicted", || agent.applied_work("lost").is_none());
    });
}

#[test]
fn an_object_or_a_hub_that_cannot_be_read_is_not_taken_for_absent() {
    let mut agent = joined();
    agent.deliver("app", &spec(&[&agent.deployment("web")]));
    agent.terminate();
    let (core, records) = (("", "*"), ("work.open-cluster-management.io", "*"));
    for (readable, denied) in [
        ([core, records], "deployments"),
        ([core, ("apps", "*")], "appliedmanifestworks"),
        ([records, ("apps", "*")], "secrets"),
    ] {
        let preview = plan_as(&Onlooker::of(agent.managed(), &readable), &agent);
        preview.assert_unread(denied);
        assert_eq!(preview.headlines(), [""; 0]);
    }

    let source = format!("--workload-source-config={}", agent.hub_kubeconfig_dir().join("kubeconfig").display());
    let names = [format!("--spoke-cluster-name={}", agent.cluster_name()), format!("--agent-id={}", agent.agent_id())];
    let (half, onlooker) = (["work", "agent", &source, &names[0], &names[1]], Onlooker::new(agent.managed()));
    onlooker.plan(BINARY, &half).assert_code(0);
    agent.hub_relay().refuse();
    for preview in [onlooker.plan(BINARY, &half), plan(&agent)] {
        preview.assert_unread("ManifestWorks");
        assert_eq!(preview.headlines(), [""; 0]);
    }
}

/// An edit of a work sends every manifest again, and only the server knows that the others come out as they were.
#[test]
fn the_servers_defaults_are_not_taken_for_changes() {
    let mut agent = joined();
    for group in ["admissionregistration.k8s.io", "storage.k8s.io"] {
        agent.allow(group, &["*"]);
    }
    let manifests = lab::yaml::documents(include_str!("defaulted.yaml")).unwrap();
    let placed = |manifest: &Value| match manifest["metadata"]["name"].as_str() {
        Some("cluster-wide") => {
            with(manifest, &json!({ "metadata": { "name": format!("{}.test.example", agent.cluster_name()) } }))
        }
        _ => with(manifest, &json!({ "metadata": { "namespace": agent.namespace() } })),
    };
    let mut manifests: Vec<_> = manifests.iter().map(placed).collect();
    manifests.extend([agent.job("task"), agent.definition("Widget"), agent.role("reader", "pods", &["get"])]);
    agent.deliver("app", &spec(&manifests.iter().collect::<Vec<_>>()));
    plan(&agent).assert_code(0);
    agent.terminate();

    manifests.push(agent.settings("new", "1"));
    agent.update_work("app", &spec(&manifests.iter().collect::<Vec<_>>()));
    let preview = pending(&agent);
    assert_eq!(brief(&agent, &preview), ["ManifestWork app: create ConfigMap new"], "{}", preview.output);
}

#[test]
fn the_agents_own_deployment_is_enough_to_plan_from() {
    let mut agent = joined();
    agent.deliver("app", &spec(&[&agent.settings("settings", "1")]));
    agent.terminate();
    agent.update_work("app", &spec(&[&agent.settings("settings", "2")]));

    // As the operator lays it out: the hub credential is in no mount, only in the Secret that the flags name.
    let kept = ["--spoke-cluster-name=", "--agent-id=", "--hub-kubeconfig-secret="];
    let names = agent.flags().iter().map(String::as_str).filter(|flag| kept.iter().any(|name| flag.starts_with(name)));
    let files = [
        "--bootstrap-kubeconfig=/spoke/bootstrap/kubeconfig",
        "--workload-source-config=/spoke/hub-kubeconfig/kubeconfig",
    ];
    let arguments: Vec<_> = ["/registration-operator", "agent"].into_iter().chain(names).chain(files).collect();
    let mounts = json!([{ "name": "bootstrap", "mountPath": "/spoke/bootstrap" }, { "name": "hub", "mountPath": "/spoke/hub-kubeconfig" }]);
    let pod = json!({
        "containers": [{ "name": "agent", "image": "agent:1", "args": arguments, "volumeMounts": mounts }],
        "volumes": [{ "name": "bootstrap", "secret": { "secretName": agent.bootstrap_secret_name() } }, { "name": "hub", "emptyDir": {} }],
    });
    let placed = json!({ "metadata": { "namespace": lab::AGENT_NAMESPACE }, "spec": { "template": { "spec": pod } } });
    agent.managed().create(&with(&agent.deployment(agent.cluster_name()), &placed));
    let from = format!("--from=deployment/{}/{}", lab::AGENT_NAMESPACE, agent.cluster_name());
    let preview = Onlooker::new(agent.managed()).plan(BINARY, &[from]);
    assert_eq!(preview.assert_code(3).fields("update ConfigMap"), ["data.key: 1 -> 2"]);
}

#[test]
fn no_kubeconfig_in_the_hub_secret_may_run_a_program() {
    let mut agent = joined();
    agent.terminate();
    let (trace, mut other) =
        (agent.dir().join("trace"), lab::yaml::documents(&agent.bootstrap_kubeconfig().to_yaml()).unwrap().remove(0));
    let plugin = json!({ "apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [trace] });
    other["users"][0]["user"] = json!({ "exec": plugin });
    agent.managed().patch(&agent.hub_secret_path(), &json!({ "stringData": { "other": other.to_string() } }));
    let source = format!("--workload-source-config={}", agent.hub_kubeconfig_dir().join("other").display());
    plan(agent.flag(&source)).assert_unread("may not use exec");
    assert!(!trace.exists());
}
