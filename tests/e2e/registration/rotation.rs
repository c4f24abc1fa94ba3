//! Renewing the agent's certificate, and what happens when that fails.

use std::time::{Duration, SystemTime};

use lab::{Agent, Subject, consistently, eventually, object};

use super::support::*;

/// A joined agent whose certificate has this much of its lifetime behind it and before it.
fn holding(agent: &mut Agent, past: Duration, left: Duration) -> &mut Agent {
    create_cluster(agent);
    let now = SystemTime::now();
    store_hub_secret(agent, &agent.hub().issue_certificate(&agent.hub_subject(), now - past..now + left));
    agent.start().wait_joined()
}

#[test]
fn a_certificate_with_under_a_fifth_left_is_renewed_with_itself() {
    let mut agent = agent();
    agent.admission().hold_approval();
    let old = hub_data(holding(&mut agent, Duration::from_hours(81), Duration::from_hours(19)));
    agent.admission().approve();

    assert_eq!(wait_cluster_condition(&agent, ROTATED, "ClientCertificateUpdated")["status"], "True");
    assert_ne!(hub_data(&agent)["tls.key"], old["tls.key"]);
    let [csr] = &agent.csrs()[..] else { panic!("not one CSR") };
    assert_eq!(csr["spec"]["username"], agent.hub_subject().user);
    assert_eq!(agent.bootstrap_requests(), []);
}

#[test]
fn a_certificate_with_over_a_quarter_left_is_kept() {
    let mut agent = agent();
    holding(&mut agent, Duration::from_hours(74), Duration::from_hours(26));
    consistently(A_WHILE, "there is no CSR", || agent.csrs().is_empty());
}

#[test]
fn work_goes_on_past_the_expiry_of_the_certificate_that_opened_the_connection() {
    let agent = joined();
    outlast_a_certificate(&agent, || agent.log());
    deliver(&agent, "afterwards");
    assert_eq!(agent.csrs().len(), 2);
    assert_eq!(agent.probe().wait("/healthz").status, 200);
    assert!(!agent.log().contains("Unauthorized"));
}

#[test]
fn a_certificate_with_other_groups_is_replaced() {
    let mut agent = agent();
    create_cluster(&agent);
    let Subject { user, groups } = agent.hub_subject();
    store_hub_secret(&agent, &certificate_for(agent.hub(), &user, &[&groups[0]]));
    wait_cluster_condition(agent.start(), ROTATED, "ClientCertificateUpdated");
    assert_eq!(subject_of(&agent.csrs()[0]), agent.hub_subject());
}

#[test]
fn a_deleted_secret_is_made_again_without_the_bootstrap_credential() {
    let agent = joined();
    agent.managed().delete(&agent.hub_secret_path());
    wait_cluster_condition(&agent, ROTATED, "ClientCertificateUpdated");
    assert_eq!(hub_data(&agent).len(), 5);
    assert_eq!(agent.csrs().iter().filter(|csr| csr["spec"]["username"] == agent.bootstrap_user()).count(), 1);
}

#[test]
fn an_expired_certificate_fails_healthz_alone_and_a_restart_joins_anew() {
    let mut agent = joined();
    let workload = deliver(&agent, "kept");
    agent.admission().hold_approval();
    let long_ago = SystemTime::now() - Duration::from_hours(1);
    let expired = agent.hub().issue_certificate(&agent.hub_subject(), long_ago - Duration::from_hours(1)..long_ago);
    store_hub_secret(&agent, &expired);

    let failure = eventually("/healthz fails", || Some(agent.probe().wait("/healthz")).filter(|r| r.status == 500));
    assert_holds(&failure.body, "[-]hub-kube-config failed: the client certificate expired");
    assert_eq!(["/livez", "/readyz"].map(|path| agent.probe().wait(path).status), [200, 200]);

    agent.admission().approve();
    deliver(agent.restart(), "afterwards");
    assert_ne!(hub_data(&agent)["tls.crt"], expired.certificate);
    assert_eq!(agent.probe().wait("/healthz").status, 200);
    assert!(agent.managed().get(&workload).is_some());
}

#[test]
fn a_certificate_for_another_agent_id_is_not_used() {
    let mut agent = joined();
    agent.flag("--agent-id=successor").restart();
    eventually("the Secret is the successor's", || hub_data(&agent)["agent-name"] == "successor");
    assert!(agent.csrs().iter().all(|csr| csr["spec"]["username"] == agent.bootstrap_user()));
}

#[test]
fn a_denied_renewal_is_reported_while_the_old_certificate_goes_on_working() {
    let mut agent = agent();
    agent.admission().deny();
    holding(&mut agent, Duration::from_hours(90), Duration::from_hours(10));
    let failed = wait_cluster_condition(&agent, ROTATED, "ClientCertificateUpdateFailed");
    let denied = agent.csrs().pop().unwrap();
    assert_holds(object::text(&failed["message"]), object::name(&denied));
    deliver(&agent, "meanwhile");
    assert_eq!(agent.probe().wait("/healthz").status, 200);

    agent.admission().approve();
    agent.hub().delete(&format!("{CSRS}/{}", object::name(&denied)));
    wait_cluster_condition(&agent, ROTATED, "ClientCertificateUpdated");
}
