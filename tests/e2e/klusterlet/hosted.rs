//! Agents that run on the operator's cluster and manage another.

use std::time::SystemTime;

use lab::{Credential, Kubeconfig, Relay, Subject, consistently, object::bytes, yaml};

use super::*;

const SOURCE: &str = "external-managed-kubeconfig";
const UNREACHABLE_SINCE: &str = "operator.open-cluster-management.io/managed-resources-eviction-timestamp";

fn managed() -> &'static ControlPlane {
    static MANAGED: LazyLock<ControlPlane> = LazyLock::new(|| ControlPlane::start("hosted", &[]).unwrap());
    &MANAGED
}

/// Gives a Klusterlet a way to the managed cluster, with the certificate beside the kubeconfig.
fn connect(klusterlet: &str) -> Relay {
    let relay = Relay::start(managed().port()).unwrap();
    let (now, day) = (SystemTime::now(), Duration::from_hours(24));
    let admin = managed().issue_certificate(&Subject::new("operator", &["system:masters"]), now - day..now + day);
    let kubeconfig = Kubeconfig { server: relay.url(), ..managed().kubeconfig(Credential::Token(String::new())) };
    let as_saved_on_windows = format!("\u{feff}{}", kubeconfig.to_yaml().replace('\n', "\r\n"));
    let data = [("kubeconfig", &*as_saved_on_windows), ("tls.crt", &admin.certificate), ("tls.key", &admin.key)];
    shared().put_secret(klusterlet, SOURCE, &data);
    relay
}

fn credential(klusterlet: &str, part: &str, key: &str) -> Option<String> {
    let secret = shared().cluster().get(&core_path(klusterlet, "secrets", &format!("{SOURCE}-{part}")))?;
    String::from_utf8(bytes(&secret["data"][key])?).ok()
}

#[test]
fn each_half_gets_a_token_for_its_own_account_and_all_of_it_is_cleaned_up() {
    let operator = shared();
    operator.put_klusterlet("far", &spec("far", "Hosted", &json!({})));
    let waiting = operator.wait_condition("far", "ReadyToApply", "False/KlusterletPrepareFailed");
    assert!(text(&waiting["message"]).contains("far/external-managed-kubeconfig"), "{waiting}");
    let _relay = connect("far");
    operator.wait_condition("far", "ReadyToApply", "True/KlusterletPrepared");
    operator.wait_applied("far");

    let as_half = |half| managed().api_as(Credential::Token(credential("far", half, "token").unwrap()));
    eventually("registration may list nodes", || as_half("registration").list("/api/v1/nodes").is_ok());
    assert!(as_half("work").list("/api/v1/nodes").is_err());
    assert!(!has_namespace(operator.cluster(), &namespace_of("far")) && has_namespace(managed(), &namespace_of("far")));

    install(operator, "far", "SingletonHosted", &json!({}));
    assert!(credential("far", "agent", "token").is_some() && credential("far", "work", "token").is_none());
    assert_eq!(operator.cluster().list("/apis/apps/v1/namespaces/far/deployments").len(), 1);

    operator.remove_klusterlet("far");
    assert!(objects_of(managed(), "far").is_empty() && objects_of(operator.cluster(), "far").is_empty());
    assert!(!has_namespace(operator.cluster(), "far") && !has_namespace(managed(), &namespace_of("far")));
}

/// registration-operator#316
#[test]
fn a_credential_is_rewritten_for_a_new_server_a_new_account_or_old_age_and_nothing_else() {
    let (operator, _first) = (shared(), connect("renewed"));
    install(operator, "renewed", "SingletonHosted", &json!({}));
    let read = |key| credential("renewed", "agent", key).unwrap();
    let token = read("token");
    install(operator, "renewed", "SingletonHosted", &json!({"imagePullSpec": "agent:v2"}));
    assert_eq!(read("token"), token);

    let second = connect("renewed");
    let server = || yaml::documents(&read("kubeconfig")).unwrap()[0]["clusters"][0]["cluster"]["server"].clone();
    eventually("the new server is in the agent's kubeconfig", || server() == second.url());

    let uid = read("serviceaccount_uid");
    managed().delete(&core_path(&namespace_of("renewed"), "serviceaccounts", "renewed-work-sa"));
    install(operator, "renewed", "SingletonHosted", &json!({}));
    assert_ne!(read("serviceaccount_uid"), uid);

    let ageing = json!({"stringData": {"expiration": "2020-01-01T00:00:00Z"}});
    operator.cluster().patch(&core_path("renewed", "secrets", &format!("{SOURCE}-agent")), &ageing);
    eventually("the token is renewed", || !read("expiration").starts_with("2020"));
}

#[test]
fn moving_to_a_hosted_mode_stops_the_local_agent() {
    let (operator, _relay) = (shared(), connect("leaver"));
    install(operator, "leaver", "Singleton", &json!({}));
    install(operator, "leaver", "SingletonHosted", &json!({}));
    assert!(operator.cluster().get(&agent_path("leaver", "agent")).is_none());
    assert!(operator.cluster().get(&deployment_path("leaver", "leaver-agent")).is_some());
}

/// registration-operator#215 and #268
#[test]
fn one_that_never_had_a_kubeconfig_goes_with_its_namespace() {
    shared().put_klusterlet("never", &spec("never", "Hosted", &json!({})));
    shared().wait_condition("never", "ReadyToApply", "False/KlusterletPrepareFailed");
    assert!(has_namespace(shared().cluster(), "never"));
    shared().remove_klusterlet("never");
    assert!(!has_namespace(shared().cluster(), "never"));
}

#[test]
fn clean_up_waits_for_a_kubeconfig_that_has_gone_missing() {
    let (operator, _relay) = (shared(), connect("lost"));
    install(operator, "lost", "SingletonHosted", &json!({}));
    operator.cluster().delete(&core_path("lost", "secrets", SOURCE));
    operator.wait_condition("lost", "ReadyToApply", "False/KlusterletPrepareFailed");
    operator.cluster().delete(&Operator::klusterlet_path("lost"));
    eventually("the agent is stopped", || operator.cluster().get(&deployment_path("lost", "lost-agent")).is_none());
    consistently(A_WHILE, "the Klusterlet stays", || operator.klusterlet("lost"));

    let _relay = connect("lost");
    eventually("the Klusterlet is gone", || operator.klusterlet("lost").is_none());
    assert_eq!(objects_of(managed(), "lost"), Vec::<String>::new());
}

/// ocm#278
#[test]
fn a_managed_cluster_that_refuses_connections_is_given_up_after_five_minutes() {
    let (operator, relay, path) = (shared(), connect("gone"), Operator::klusterlet_path("gone"));
    install(operator, "gone", "Hosted", &json!({}));
    relay.refuse();
    operator.cluster().delete(&path);
    let since =
        || operator.klusterlet("gone")?["metadata"]["annotations"][UNREACHABLE_SINCE].as_str().map(String::from);
    let first = eventually("the time is noted", since);
    consistently(A_WHILE, "the Klusterlet stays", || since().as_ref() == Some(&first));

    operator.cluster().patch(&path, &json!({"metadata": {"annotations": {UNREACHABLE_SINCE: "2020-01-01T00:00:00Z"}}}));
    eventually("the Klusterlet is gone", || operator.klusterlet("gone").is_none());
    assert!(objects_of(operator.cluster(), "gone").is_empty() && !objects_of(managed(), "gone").is_empty());
}
