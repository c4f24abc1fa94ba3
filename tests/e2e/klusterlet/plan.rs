//! `deckhand plan klusterlet`.

use lab::{OPERATOR_NAMESPACE, Onlooker, Preview};

use super::*;

const PASSWORD: &str = "hunter2-of-the-registry";
/// The start of its base64.
const ENCODED: &str = "aHVudGVyMi1v";

fn plan(onlooker: &Onlooker<'_>) -> Preview {
    let preview = onlooker.plan(BINARY, &["klusterlet"]);
    assert!(!preview.output.contains(PASSWORD) && !preview.output.contains(ENCODED), "{}", preview.output);
    preview
}

/// Plans, lets the stopped operator run until the plan is empty, and checks that it did just what was planned.
#[track_caller]
fn plan_and_run(operator: &mut Operator, is_done: impl Fn(&Operator) -> bool) -> Preview {
    let (preview, earlier) = (plan(&Onlooker::new(operator.cluster())), operator.requests().len());
    preview.assert_code(3);
    operator.start();
    eventually("the operator is done", || is_done(operator));
    let onlooker = Onlooker::new(operator.cluster());
    eventually("nothing is left to do", || plan(&onlooker).code == 0);
    preview.assert_made_by(&operator.requests()[earlier..]);
    operator.terminate();
    preview
}

fn is_applied(operator: &Operator) -> bool {
    operator.wait_applied("edge");
    true
}

#[test]
fn the_plan_foretells_an_install_an_edit_a_move_and_a_removal() {
    let (mut operator, namespace) = (Operator::new(BINARY).unwrap(), namespace_of("edge"));
    operator.put_secret(OPERATOR_NAMESPACE, PULL_SECRET, &[("auth", PASSWORD)]);
    let copied = json!({"metadata": {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": ENCODED, "note": PASSWORD}}});
    operator.cluster().patch(&core_path(OPERATOR_NAMESPACE, "secrets", PULL_SECRET), &copied);
    plan(&Onlooker::new(operator.cluster())).assert_code(0);
    Onlooker::new(operator.cluster()).plan(BINARY, &["klusterlet", "--config=missing"]).assert_unread("missing");

    operator.put_klusterlet("edge", &spec("edge", "Singleton", &json!({})));
    let install = plan_and_run(&mut operator, is_applied);
    assert!(install.headlines().iter().all(|line| line.starts_with("Klusterlet edge: ")), "{}", install.output);
    let image = "spec.template.spec.containers[klusterlet-agent].image";
    assert!(install.fields("create Deployment").contains(&format!("{image}: none -> agent:v1")));
    assert!(install.fields("create Secret").contains(&"data.auth: none -> (hidden)".to_owned()));

    operator.put_klusterlet("edge", &spec("edge", "Singleton", &json!({"imagePullSpec": "agent:v2"})));
    operator.put_secret(OPERATOR_NAMESPACE, PULL_SECRET, &[("auth", &format!("{PASSWORD}-2"))]);
    let edit = plan_and_run(&mut operator, is_applied);
    assert_eq!(
        edit.fields(&format!("update Deployment {namespace}/edge-agent !")),
        [format!("{image}: agent:v1 -> agent:v2")]
    );
    assert_eq!(edit.fields("update Secret"), ["data.auth: (hidden) -> (hidden)"]);

    operator.put_klusterlet("edge", &spec("edge", "Singleton", &json!({"namespace": namespace_of("moved")})));
    let moved = plan_and_run(&mut operator, is_applied);
    moved.fields(&format!("delete Namespace {namespace} !"));

    operator.cluster().delete(&Operator::klusterlet_path("edge"));
    let removal = plan_and_run(&mut operator, |operator| operator.klusterlet("edge").is_none());
    assert!(removal.headlines().iter().all(|line| !line.contains("delete CustomResourceDefinition")));
    removal.fields(&format!("delete Namespace {ADDON_NAMESPACE}"));
}

#[test]
fn what_cannot_be_read_or_would_begin_to_fail_is_never_called_safe() {
    let mut operator = private(&[]);
    install(&operator, "edge", "Default", &json!({}));
    operator.wait_condition("edge", "HubConnectionDegraded", "True/BootstrapSecretMissing,HubKubeConfigSecretMissing");
    plan(&Onlooker::new(operator.cluster())).assert_code(0);
    operator.terminate();

    let cluster = operator.cluster();
    let groups = ["operator.open-cluster-management.io", "apps", "rbac.authorization.k8s.io", "apiextensions.k8s.io"];
    let core = ["nodes", "secrets", "configmaps", "namespaces", "serviceaccounts"];
    let all: Vec<_> = groups.map(|group| (group, "*")).into_iter().chain(core.map(|resource| ("", resource))).collect();
    plan(&Onlooker::of(cluster, &all)).assert_code(0);
    for denied in &all {
        let rest: Vec<_> = all.iter().copied().filter(|right| right != denied).collect();
        let preview = plan(&Onlooker::of(cluster, &rest));
        preview.assert_unread("forbidden");
        assert_eq!(preview.headlines(), [""; 0], "without {denied:?}");
    }

    // A new generation alone makes the operator write the Deployment, and the server finds nothing changed.
    let path = agent_path("edge", "registration-agent");
    [2, 1].into_iter().for_each(|replicas| drop(cluster.patch(&path, &json!({"spec": {"replicas": replicas}}))));
    plan(&Onlooker::new(cluster)).assert_code(0);

    operator.put_klusterlet("edge", &spec("edge", "Default", &json!({"workImagePullSpec": "two words"})));
    let invalid = plan(&Onlooker::new(cluster));
    assert!(
        invalid.assert_code(3).fields("update Klusterlet edge")[0].contains("spec.workImagePullSpec"),
        "{}",
        invalid.output
    );
}

#[test]
fn a_hosted_klusterlet_is_planned_on_both_clusters() {
    let (mut operator, managed) = (Operator::new(BINARY).unwrap(), ControlPlane::start("planned", &[]).unwrap());
    let kubeconfig = std::fs::read_to_string(managed.admin_kubeconfig_path()).unwrap();
    operator.put_secret("edge", "external-managed-kubeconfig", &[("kubeconfig", &kubeconfig)]);
    operator.put_klusterlet("edge", &spec("edge", "SingletonHosted", &json!({})));
    let preview = plan(&Onlooker::new(operator.cluster()));
    assert!(preview.assert_code(3).output.contains(&format!(
        "Namespace {} on {}",
        namespace_of("edge"),
        managed.port()
    )));
    assert!(
        preview
            .fields("create Secret edge/external-managed-kubeconfig-agent")
            .contains(&"data.token: none -> (hidden)".into())
    );
    assert!(objects_of(&managed, "edge").is_empty());

    operator.start().wait_applied("edge");
    plan(&Onlooker::new(operator.cluster())).assert_code(0);
    operator.terminate();
    drop(managed);
    plan(&Onlooker::new(operator.cluster())).assert_unread("no answer");

    // The operator may run a plugin that the plan may not.
    let mut with_plugin = lab::yaml::documents(&kubeconfig).unwrap().remove(0);
    with_plugin["users"][0]["user"] =
        json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "true"}});
    operator.put_secret("edge", "external-managed-kubeconfig", &[("kubeconfig", &with_plugin.to_string())]);
    let preview = plan(&Onlooker::new(operator.cluster()));
    preview.assert_unread("may not use exec");
    assert_eq!(preview.headlines(), [""; 0]);
}
