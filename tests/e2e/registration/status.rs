//! The cluster's heartbeat, availability and managed namespaces.

use lab::{Agent, consistently, eventually, object};
use serde_json::{Value, json};

use super::support::*;

fn heartbeat(agent: &Agent) -> Value {
    agent.cluster_lease().unwrap()["spec"]["renewTime"].take()
}

fn beat_every_second(agent: &Agent) {
    agent.hub().patch(&agent.cluster_path(), &json!({"spec": {"leaseDurationSeconds": 1}}));
}

#[test]
fn the_heartbeat_follows_the_period_that_the_hub_sets() {
    let agent = joined();
    beat_every_second(&agent);
    // At the default period these would outlast the lab's patience.
    eventually("the lease is renewed four times", || {
        agent.hub_requests().iter().filter(|request| request.resource == "leases" && request.is_write()).count() >= 4
    });
    assert_eq!(agent.cluster_lease().unwrap()["spec"]["holderIdentity"], "managed-cluster-lease");
}

#[test]
fn the_status_has_the_version_and_keeps_what_others_wrote() {
    let agent = joined();
    let version = agent.managed().get("/version").unwrap()["gitVersion"].take();
    assert_eq!(agent.cluster().unwrap()["status"]["version"]["kubernetes"], version);
    let joined = wait_cluster_condition(&agent, "ManagedClusterJoined", "ManagedClusterJoined");

    set_cluster_condition(&agent, "Foreign", "False");
    set_cluster_condition(&agent, AVAILABLE, "Unknown");
    assert_eq!(wait_cluster_condition(&agent, AVAILABLE, "ManagedClusterAvailable")["status"], "True");
    let cluster = agent.cluster().unwrap();
    assert_eq!(object::condition(&cluster, "Foreign"), Some(&condition("Foreign", "False", "")));
    assert_eq!(object::condition(&cluster, "ManagedClusterJoined"), Some(&joined));
}

#[test]
fn no_status_is_written_while_the_hub_finds_the_clock_wrong() {
    let agent = joined();
    set_cluster_condition(&agent, "ManagedClusterConditionClockSynced", "False");
    set_cluster_condition(&agent, AVAILABLE, "Unknown");
    agent.wait_log("clock out of step");
    consistently(A_WHILE, "the status stays", || !object::is_true(&agent.cluster().unwrap(), AVAILABLE));
    set_cluster_condition(&agent, "ManagedClusterConditionClockSynced", "True");
    wait_cluster_condition(&agent, AVAILABLE, "ManagedClusterAvailable");
}

#[test]
fn an_api_server_that_stays_away_is_reported_and_a_short_outage_is_not() {
    let mut agent = agent();
    agent.with_managed_relay().start().wait_joined();
    agent.managed_relay().refuse();
    consistently(A_WHILE, "the cluster is still available", || object::is_true(&agent.cluster().unwrap(), AVAILABLE));

    assert_eq!(wait_cluster_condition(&agent, AVAILABLE, "ManagedClusterKubeAPIServerUnavailable")["status"], "False");
    let event = eventually("there is an Event", || events(agent.hub(), agent.cluster_name(), "Unavailable").pop());
    assert_eq!((&event["type"], &event["regarding"]["kind"]), (&json!("Warning"), &json!("ManagedCluster")));
    agent.managed_relay().recover();
    wait_cluster_condition(&agent, AVAILABLE, "ManagedClusterAvailable");
}

#[test]
fn a_cluster_that_the_hub_denies_keeps_its_workloads_and_resumes_when_accepted() {
    let mut agent = joined();
    let workload = deliver(&agent, "kept");
    beat_every_second(&agent);
    set_accepted(&agent, false);
    wait_cluster_condition(&agent, "HubAcceptedManagedCluster", "HubClusterAdminDenied");
    consistently(A_WHILE, "nothing is given up", || agent.is_running() && agent.managed().get(&workload).is_some());

    let last = heartbeat(&agent);
    set_accepted(&agent, true);
    eventually("the heartbeat resumes", || heartbeat(&agent) != last);
    deliver(&agent, "afterwards");
    assert_eq!(agent.csrs().len(), 1);
}

#[test]
fn a_deleted_cluster_is_not_brought_back_and_works_that_remain_keep_their_objects() {
    let mut agent = joined();
    let workload = deliver(&agent, "kept");
    agent.hub().delete(&agent.cluster_path());
    agent.restart();
    eventually("the agent is back", || agent.log().matches("holding a valid").count() == 2);
    consistently(A_WHILE, "nothing changes", || agent.cluster().is_none() && agent.managed().get(&workload).is_some());

    create_cluster(&agent);
    assert_eq!(agent.wait_joined().csrs().len(), 1);
}

fn want_namespaces(agent: &Agent, names: &[&str]) {
    let entries: Vec<_> = names.iter().map(|name| json!({"name": name, "clusterSet": "set"})).collect();
    agent.hub().patch(&format!("{}/status", agent.cluster_path()), &json!({"status": {"managedNamespaces": entries}}));
}

#[track_caller]
fn wait_label(agent: &Agent, namespace: &str, value: &str) {
    let label = format!("clusterset.open-cluster-management.io/{:.63}", agent.hub_hash());
    eventually(&format!("namespace {namespace} is labelled {value}"), || {
        let namespace = agent.managed().get(&format!("/api/v1/namespaces/{namespace}")).unwrap_or_default();
        namespace["metadata"]["labels"][&label] == value && namespace["metadata"]["deletionTimestamp"].is_null()
    });
}

#[test]
fn managed_namespaces_are_created_or_adopted_and_only_ever_released() {
    let agent = joined();
    let (new, existing) = (format!("{}-new", agent.cluster_name()), agent.namespace());
    want_namespaces(&agent, &[&new, &existing]);
    wait_label(&agent, &new, "true");
    wait_label(&agent, &existing, "true");
    eventually("both are reported", || {
        let cluster = agent.cluster().unwrap();
        let entries = object::items(&cluster["status"]["managedNamespaces"]);
        entries.iter().filter(|entry| entry["conditions"][0]["reason"] == "NamespaceApplied").count() == 2
    });

    want_namespaces(&agent, &[&new]);
    wait_label(&agent, &existing, "false");
    agent.hub().patch(&agent.cluster_path(), &json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    agent.hub().delete(&agent.cluster_path());
    wait_label(&agent, &new, "false");
}

#[test]
fn a_namespace_that_cannot_be_made_fails_alone() {
    let agent = joined();
    let (refused, good) = (format!("{}-refused", agent.cluster_name()), format!("{}-good", agent.cluster_name()));
    agent.managed().apply_yaml(&format!(
        "apiVersion: admissionregistration.k8s.io/v1\nkind: ValidatingAdmissionPolicy\nmetadata: {{name: {refused}}}
spec:\n  validations: [{{expression: \"object.metadata.name != '{refused}'\", message: not here}}]
  matchConstraints:
    resourceRules: [{{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [namespaces]}}]
---\napiVersion: admissionregistration.k8s.io/v1\nkind: ValidatingAdmissionPolicyBinding\nmetadata: {{name: {refused}}}
spec: {{policyName: {refused}, validationActions: [Deny]}}\n"
    ));
    let attempt = json!({"metadata": {"name": refused}});
    eventually("the policy holds", || agent.managed().api().post("/api/v1/namespaces?dryRun=All", &attempt).is_err());

    want_namespaces(&agent, &[&refused, &good]);
    wait_label(&agent, &good, "true");
    let failed = eventually("the failure is reported", || {
        object::condition(&agent.cluster()?["status"]["managedNamespaces"][0], "NamespaceAvailable").cloned()
    });
    assert_eq!((&failed["status"], &failed["reason"]), (&json!("False"), &json!("NamespaceApplyFailed")));
    assert_holds(object::text(&failed["message"]), "not here");
}
