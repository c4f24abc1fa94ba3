//! Add-ons that register by CSR, and the Secrets that serve them.

use std::time::Duration;

use lab::{Credential, Subject, consistently, eventually, object};
use serde_json::{Value, json};

use super::support::*;

const SECRET: &str = "logs-hub-kubeconfig";
const CUSTOM_SECRET: &str = "logs-example.com-signer-client-cert";

fn custom_signer(user: &str) -> Value {
    let subject = json!({"user": user, "groups": ["one", "two"], "organizationUnits": ["unit"]});
    json!({"type": "customSigner", "customSigner": {"signerName": "example.com/signer", "subject": subject}})
}

fn request_holds(csr: &Value, text: &str) -> bool {
    let request = pem::parse(object::bytes(&csr["spec"]["request"]).unwrap()).unwrap();
    String::from_utf8_lossy(request.contents()).contains(text)
}

#[test]
fn a_kube_client_gets_a_kubeconfig_that_works_on_the_hub() {
    let agent = joined();
    let cluster = agent.cluster_name();
    create_addon(&agent, "logs", &json!([{"type": "kubeClient", "unknownField": "kept"}]));
    assert_eq!(agent.wait_addon_condition("logs", ROTATED, "ClientCertificateUpdated")["status"], "True");
    let declared = json!([{"type": "kubeClient", "unknownField": "kept", "kubeClient": {"driver": "csr"}}]);
    assert_eq!(agent.addon("logs")["status"]["registrations"], declared);

    let [csr] = &agent.addon_csrs("logs")[..] else { panic!("not one CSR") };
    let group = format!("system:open-cluster-management:cluster:{cluster}:addon:logs");
    assert_eq!(csr["metadata"]["generateName"], format!("addon-{cluster}-logs-"));
    assert_eq!(subject_of(csr), Subject::new(&format!("{group}:agent:logs"), &[&group]));
    assert!(request_holds(csr, "logs.addon.open-cluster-management.io"));

    let data = wait_addon_data(&agent, SECRET);
    assert_eq!(keys(&data), ["cluster-name", "kubeconfig", "tls.crt", "tls.key"]);
    assert_eq!(data["kubeconfig"], go_kubeconfig(&agent, CERTIFICATE_USER));
    let addon = agent.hub().api_as(Credential::Certificate(identity_in(&data)));
    let review = addon.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", &json!({})).unwrap();
    assert_eq!(review["status"]["userInfo"]["username"], subject_of(csr).user);
}

#[test]
fn a_custom_signer_gets_its_subject_and_a_secret_without_a_kubeconfig() {
    let agent = joined();
    create_addon(&agent, "logs", &json!([custom_signer("reader")]));
    assert_eq!(keys(&wait_addon_data(&agent, CUSTOM_SECRET)), ["cluster-name", "tls.crt", "tls.key"]);
    agent.wait_addon_condition("logs", ROTATED, "ClientCertificateUpdated");
    let [csr] = &agent.addon_csrs("logs")[..] else { panic!("not one CSR") };
    assert_eq!(csr["spec"]["signerName"], "example.com/signer");
    assert_eq!(subject_of(csr), Subject::new("reader", &["one", "two"]));
    assert!(request_holds(csr, "unit"));
}

#[test]
fn a_changed_registration_is_served_anew_and_a_dropped_one_loses_its_secret() {
    let agent = joined();
    let client = json!({"type": "kubeClient", "kubeClient": {"subject": {"user": "me", "groups": ["mine"]}}});
    create_addon(&agent, "logs", &json!([client, custom_signer("before")]));
    let (kept, before) = (wait_addon_data(&agent, SECRET), wait_addon_data(&agent, CUSTOM_SECRET));

    agent.patch_addon_status("logs", &json!({"registrations": [client, custom_signer("after")]}));
    eventually("the certificate is new", || wait_addon_data(&agent, CUSTOM_SECRET) != before);
    let mut users: Vec<_> = agent.addon_csrs("logs").iter().map(|csr| subject_of(csr).user).collect();
    users.sort();
    assert_eq!(users, ["after", "before", "me"]);

    agent.patch_addon_status("logs", &json!({"registrations": [client]}));
    eventually("the Secret is gone", || addon_secret(&agent, CUSTOM_SECRET).is_none());
    assert_eq!(wait_addon_data(&agent, SECRET), kept);
}

#[test]
fn a_terminating_add_on_keeps_its_secret_until_it_is_gone() {
    let agent = joined();
    create_addon(&agent, "logs", &kube_client());
    wait_addon_data(&agent, SECRET);
    agent.hub().patch(&agent.addon_path("logs"), &json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    agent.hub().delete(&agent.addon_path("logs"));
    consistently(A_WHILE, "the Secret stays", || addon_secret(&agent, SECRET));
    agent.hub().patch(&agent.addon_path("logs"), &json!({"metadata": {"finalizers": null}}));
    eventually("the Secret is gone", || addon_secret(&agent, SECRET).is_none());
}

#[test]
fn a_restart_rewrites_nothing_and_a_hub_outage_deletes_nothing() {
    let mut agent = joined();
    create_addon(&agent, "logs", &kube_client());
    agent.wait_addon_condition("logs", ROTATED, "ClientCertificateUpdated");
    let before = (addon_secret(&agent, SECRET), agent.addon("logs"));

    deliver(agent.restart(), "running");
    agent.hub_relay().refuse();
    consistently(A_WHILE, "nothing changes", || (addon_secret(&agent, SECRET), agent.addon("logs")) == before);
    assert_eq!(agent.addon_csrs("logs").len(), 1);
}

#[test]
fn a_certificate_is_renewed_when_it_is_due_or_its_secret_is_deleted() {
    let agent = joined();
    agent.admission().sign_for(Duration::from_secs(6));
    create_addon(&agent, "logs", &kube_client());
    let first = wait_addon_data(&agent, SECRET);
    agent.admission().sign_for(Duration::from_hours(1));
    let second = eventually("it is renewed", || Some(wait_addon_data(&agent, SECRET)).filter(|data| *data != first));
    assert_ne!(second["tls.key"], first["tls.key"]);

    agent.managed().delete(&secret_path(&agent.namespace(), SECRET));
    assert_ne!(wait_addon_data(&agent, SECRET)["tls.key"], second["tls.key"]);
}

#[test]
fn the_secret_follows_a_late_namespace_without_a_second_csr() {
    let agent = joined();
    let namespace = format!("{}-late", agent.cluster_name());
    let annotations = json!({"addon.open-cluster-management.io/v1alpha1-install-namespace": namespace});
    agent.create_addon("logs", &annotations, &json!({}));
    agent.patch_addon_status("logs", &json!({"registrations": kube_client()}));
    let failed = agent.wait_addon_condition("logs", ROTATED, "ClientCertificateUpdateFailed");
    assert_holds(object::text(&failed["message"]), &namespace);

    create_namespace(agent.managed(), &namespace);
    agent.wait_addon_condition("logs", ROTATED, "ClientCertificateUpdated");
    assert!(agent.managed().get(&secret_path(&namespace, SECRET)).is_some());
    assert_eq!(agent.addon_csrs("logs").len(), 1);
}

#[test]
fn a_malformed_add_on_hurts_only_itself() {
    let agent = joined();
    let malformed = json!([7, {"type": "future"}, {"type": "customSigner"}, {"type": "kubeClient", "kubeClient": "x"}]);
    agent.create_addon("bad", &json!({}), &json!({"namespace": "../kube-system", "registrations": malformed}));
    agent.create_addon("worse", &json!({}), &json!({"conditions": "none"}));
    agent.wait_log("cannot be a name");
    create_addon(&agent, "logs", &kube_client());
    assert_eq!(wait_addon_data(&agent, SECRET)["cluster-name"], agent.cluster_name());
}

#[test]
fn with_the_gate_off_add_ons_are_left_alone() {
    let mut agent = agent();
    create_addon(&agent, "logs", &kube_client());
    let before = agent.addon("logs");
    agent.flag("--feature-gates=AddonManagement=false").start().wait_joined();
    consistently(A_WHILE, "the add-on is untouched", || agent.addon("logs") == before);
}
