//! An agent that runs outside the cluster that it manages.

use lab::{Agent, eventually};
use serde_json::json;

use super::support::*;
use crate::BINARY;

#[test]
fn the_agent_s_and_hosted_add_ons_secrets_stay_on_the_hosting_cluster() {
    let mut agent = agent();
    let hosting = Agent::named(&other_lab(), BINARY, agent.cluster_name()).unwrap();
    let spoke = format!("--spoke-kubeconfig={}", agent.kubeconfig_path().display());
    agent.flag(&format!("--kubeconfig={}", hosting.kubeconfig_path().display())).flag(&spoke).start().wait_joined();
    assert!(hosting.hub_secret().is_some() && agent.hub_secret().is_none());
    assert!(agent.managed().get(&deliver(&agent, "hello")).is_some());

    let namespace = agent.namespace();
    set_lease(hosting.managed(), &namespace, "hosted", Some(2999));
    let annotations = json!({"addon.open-cluster-management.io/hosting-cluster-name": "hosting"});
    agent.create_addon("hosted", &annotations, &json!({"namespace": namespace, "registrations": kube_client()}));
    create_addon(&agent, "local", &kube_client());
    wait_addon_data(&hosting, "hosted-hub-kubeconfig");
    wait_addon_data(&agent, "local-hub-kubeconfig");
    assert_eq!(addon_secret(&agent, "hosted-hub-kubeconfig").or(addon_secret(&hosting, "local-hub-kubeconfig")), None);
    agent.wait_addon_condition("hosted", "Available", "ManagedClusterAddOnLeaseUpdated");

    agent.hub().delete(&agent.addon_path("hosted"));
    eventually("the Secret is gone", || addon_secret(&hosting, "hosted-hub-kubeconfig").is_none());
}
