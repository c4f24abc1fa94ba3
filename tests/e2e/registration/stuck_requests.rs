//! A CSR that is denied, or blocked by old ones, is said to be so.

use lab::{Agent, consistently, eventually, object};
use serde_json::json;

use super::support::*;

/// A pod may write Events in its own namespace, for which `--namespace` stands in here.
fn recording_agent() -> Agent {
    let agent = agent();
    let rule = json!({"apiGroups": ["events.k8s.io"], "resources": ["events"], "verbs": ["create"]});
    grant(agent.managed(), &agent.managed_user(), &rule);
    agent
}

#[track_caller]
fn assert_reported(agent: &Agent, label: &str, reason: &str, words: &str) {
    wait_metric(agent, &format!("deckhand_certificate_requests_held{{reason=\"{label}\"}} 1"));
    let event = eventually("there is an Event", || events(agent.managed(), &agent.lease_namespace(), reason).pop());
    assert_eq!(event["type"], "Warning");
    assert_holds(object::text(&event["note"]), words);
}

#[test]
fn a_denied_csr_shows_everywhere_and_is_not_repeated() {
    let mut agent = recording_agent();
    agent.admission().deny();
    assert_reported(agent.start(), "denied", "CertificateRequestDenied", "delete it to try again");
    let health = agent.probe().wait("/healthz?verbose");
    assert_eq!(health.status, 200);
    assert_holds(&health.body, &format!("the hub denied CSR {}", object::name(&agent.csrs()[0])));
    consistently(A_WHILE, "there is one CSR", || agent.csrs().len() == 1);
}

#[test]
fn ten_old_csrs_block_joining_until_one_goes() {
    let mut agent = recording_agent();
    agent.admission().hold_approval();
    agent.start();
    let csr = eventually("there is a CSR", || agent.csrs().pop());
    agent.terminate();
    let old = leave_copies(&agent, &csr, 9);

    assert_reported(agent.start(), "blocked", "ClientCertificateCreationHalted", "delete some");
    assert_holds(&agent.probe().wait("/healthz?verbose").body, "blocked by 10 or more earlier CSRs");
    assert_eq!(agent.csrs().len(), 10);

    agent.admission().approve();
    agent.hub().delete(&old[0]);
    wait_metric(agent.wait_joined(), "deckhand_certificate_requests_held{reason=\"blocked\"} 0");
}

/// ocm#853
#[test]
fn an_add_on_reinstalled_ten_times_says_that_it_is_blocked_and_resumes_unaided() {
    let mut agent = recording_agent();
    agent.start().wait_joined();
    for installed in 1..=10 {
        create_addon(&agent, "again", &kube_client());
        wait_addon_data(&agent, "again-hub-kubeconfig");
        assert_eq!(agent.addon_csrs("again").len(), installed, "one need takes one CSR");
        agent.hub().delete(&agent.addon_path("again"));
        eventually("the Secret is gone", || addon_secret(&agent, "again-hub-kubeconfig").is_none());
    }
    create_addon(&agent, "again", &kube_client());
    let blocked = agent.wait_addon_condition("again", ROTATED, "ClientCertificateUpdateFailed");
    assert_holds(object::text(&blocked["message"]), "10 or more earlier CSRs");
    assert_reported(&agent, "blocked", "ClientCertificateCreationHalted", "addon:again");

    create_addon(&agent, "other", &kube_client());
    wait_addon_data(&agent, "other-hub-kubeconfig");

    agent.hub().delete(&format!("{CSRS}/{}", object::name(&agent.addon_csrs("again")[0])));
    assert_eq!(agent.wait_addon_condition("again", ROTATED, "ClientCertificateUpdated")["status"], json!("True"));
    assert_eq!(agent.addon_csrs("again").len(), 10);
}
