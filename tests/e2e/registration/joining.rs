//! Joining a hub by CSR, and what that leaves behind.

use std::{fs, os::unix::fs::PermissionsExt as _, path::Path};

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use lab::{Credential, Kubeconfig, consistently, eventually, object};
use serde_json::json;

use super::support::*;

#[test]
fn joining_takes_one_csr_and_leaves_the_secret_that_go_would() {
    let mut agent = agent();
    agent.flag("--client-cert-expiration-seconds=7200").start().wait_joined();
    let cluster = agent.cluster_name();

    let [csr] = &agent.csrs()[..] else { panic!("not one CSR") };
    assert_eq!(csr["metadata"]["generateName"], format!("{cluster}-"));
    assert_eq!(csr["metadata"]["labels"], json!({"open-cluster-management.io/cluster-name": cluster}));
    assert_eq!(csr["spec"]["signerName"], "kubernetes.io/kube-apiserver-client");
    assert_eq!(csr["spec"]["usages"], json!(["digital signature", "key encipherment", "client auth"]));
    assert_eq!(csr["spec"]["expirationSeconds"], 7200);
    assert_eq!(subject_of(csr), agent.hub_subject());

    let data = hub_data(&agent);
    assert_eq!(agent.hub_secret().unwrap()["type"], "Opaque");
    assert_eq!(keys(&data), ["agent-name", "cluster-name", "kubeconfig", "tls.crt", "tls.key"]);
    assert_eq!((data["cluster-name"].as_str(), &data["agent-name"]), (cluster, &agent.agent_id()));
    assert_eq!(data["kubeconfig"], go_kubeconfig(&agent, CERTIFICATE_USER));
    assert!(data["tls.key"].starts_with("-----BEGIN EC PRIVATE KEY-----\n"));
    assert_eq!(object::condition(&agent.cluster().unwrap(), ROTATED), None);

    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&agent.hub_kubeconfig_dir()), 0o700);
    for (key, value) in &data {
        let path = agent.hub_kubeconfig_dir().join(key);
        assert_eq!((&fs::read_to_string(&path).unwrap(), mode(&path)), (value, 0o600));
    }
}

#[test]
fn a_new_pod_on_a_valid_secret_needs_no_csr_no_bootstrap_credential_and_no_names() {
    let mut agent = agent();
    create_cluster(&agent);
    let secret = store_hub_secret(&agent, &agent.hub().issue_certificate(&agent.hub_subject(), around_now()));
    let expired =
        Kubeconfig { credential: Credential::Token("expired".into()), ..agent.bootstrap_kubeconfig().clone() };
    swap_file(&agent.bootstrap_kubeconfig_path(), expired.to_yaml());
    agent.without_flag("--spoke-cluster-name").without_flag("--agent-id").start().wait_joined();

    deliver(&agent, "hello");
    assert_eq!(agent.csrs().len(), 0);
    assert_eq!(agent.hub_secret(), Some(secret));
}

#[test]
fn a_restart_writes_nothing_but_the_heartbeat() {
    let mut agent = joined();
    eventually("the Event is written", || events(agent.hub(), agent.cluster_name(), "Available").len() == 1);
    agent.terminate();
    let (cluster, secret, lease) = (agent.cluster(), agent.hub_secret(), agent.cluster_lease());
    fs::remove_dir_all(agent.hub_kubeconfig_dir()).unwrap();

    agent.start();
    eventually("the lease is renewed at once", || agent.cluster_lease() != lease);
    consistently(A_WHILE, "nothing else changes", || agent.cluster() == cluster && agent.hub_secret() == secret);
    assert_eq!(agent.csrs().len(), 1);
}

#[test]
fn without_names_the_agent_makes_some_up_and_keeps_them() {
    let mut agent = agent();
    agent.without_flag("--spoke-cluster-name").without_flag("--agent-id").start();
    let data = hub_data(&agent);
    assert_eq!((data["cluster-name"].len(), data["agent-name"].len()), (36, 5));
    agent.wait_log("holding a valid hub credential");

    agent.restart();
    eventually("the credential is taken up again", || agent.log().matches("holding a valid").count() == 2);
    assert_eq!(hub_data(&agent), data);
}

#[test]
fn the_gate_for_old_hubs_leaves_a_current_one_on_v1() {
    let mut agent = agent();
    agent.flag("--feature-gates=V1beta1CSRAPICompatibility=true").start().wait_joined();
    assert!(agent.bootstrap_requests().iter().all(|request| !request.uri.contains("v1beta1")));
}

#[test]
fn acceptance_may_come_after_approval() {
    let mut agent = agent();
    agent.admission().hold_acceptance();
    agent.start().wait_log("holding a valid hub credential");
    consistently(A_WHILE, "there is no status", || object::conditions(&agent.cluster().unwrap()).is_empty());
    assert_eq!(agent.probe().wait("/healthz").status, 200);
    agent.admission().accept();
    assert_eq!(agent.wait_joined().csrs().len(), 1);
}

#[test]
fn a_pending_csr_is_waited_on_and_a_deleted_one_is_replaced() {
    let mut agent = agent();
    agent.admission().hold_approval();
    agent.start();
    let first = eventually("there is a CSR", || agent.csrs().pop());
    eventually("/healthz names the CSR", || agent.probe().wait("/healthz?verbose").body.contains(object::name(&first)));
    wait_metric(&agent, "deckhand_certificate_requests_held{reason=\"pending\"} 1");
    consistently(A_WHILE, "it is the only one", || agent.csrs().len() == 1);

    agent.hub().delete(&format!("{CSRS}/{}", object::name(&first)));
    let second = eventually("there is another", || agent.csrs().pop());
    assert_ne!(second["spec"]["request"], first["spec"]["request"]);
    agent.admission().approve();
    assert_eq!(agent.wait_joined().csrs().len(), 1);
}

#[test]
fn a_secret_restored_while_the_csr_is_pending_is_used() {
    let mut agent = agent();
    agent.admission().hold_approval();
    agent.start().wait_log("waiting for the hub to approve");
    let secret = store_hub_secret(&agent, &agent.hub().issue_certificate(&agent.hub_subject(), around_now()));
    assert_eq!(agent.wait_joined().hub_secret(), Some(secret));
    wait_metric(&agent, "deckhand_certificate_requests_held{reason=\"pending\"} 0");
}

#[test]
fn a_new_cluster_gets_the_agent_s_annotations_and_external_urls() {
    let mut agent = agent();
    agent.flag("--cluster-annotations=agent.open-cluster-management.io/site=north,owner=me");
    agent.flag("--spoke-external-server-urls=https://a.localhost,https://b.localhost:6443");
    agent.args(&["--spoke-external-server-urls=https://a.localhost"]).start().wait_joined();

    let (cluster, ca) = (agent.cluster().unwrap(), BASE64.encode(agent.managed().authority()));
    assert_eq!(cluster["metadata"]["annotations"], json!({"agent.open-cluster-management.io/site": "north"}));
    assert_holds(&agent.log(), "key=\"owner\"");
    let configs = ["https://a.localhost", "https://b.localhost:6443"].map(|url| json!({"url": url, "caBundle": ca}));
    assert_eq!(cluster["spec"]["managedClusterClientConfigs"], json!(configs));
}

#[test]
fn an_existing_cluster_only_gains_missing_urls() {
    let mut agent = agent();
    create_cluster(&agent);
    let known = json!({"url": "https://known.localhost"});
    agent.hub().patch(&agent.cluster_path(), &json!({"spec": {"managedClusterClientConfigs": [known]}}));
    let update = json!({
        "apiGroups": ["cluster.open-cluster-management.io"], "resources": ["managedclusters"], "verbs": ["update"],
    });
    grant(agent.hub(), &agent.bootstrap_user(), &update);
    agent.flag("--cluster-annotations=agent.open-cluster-management.io/site=north");
    agent.flag("--spoke-external-server-urls=https://known.localhost,https://new.localhost").start().wait_joined();

    let cluster = agent.cluster().unwrap();
    let added = json!({"url": "https://new.localhost", "caBundle": BASE64.encode(agent.managed().authority())});
    assert_eq!(cluster["spec"]["managedClusterClientConfigs"], json!([known, added]));
    assert!(cluster["metadata"]["annotations"].is_null());
}

#[test]
fn a_bootstrap_credential_that_may_not_update_the_cluster_still_joins() {
    let mut agent = agent();
    create_cluster(&agent);
    agent.flag("--spoke-external-server-urls=https://new.localhost").start().wait_joined();
    assert_holds(&agent.log(), "leaving the ManagedCluster to the hub");
}
