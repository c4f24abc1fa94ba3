//! `deckhand plan registration agent`.

use std::fs;

use lab::{Agent, Onlooker, Preview, eventually};
use serde_json::json;

use super::support::*;
use crate::BINARY;

#[track_caller]
fn plan(agent: &Agent, role: &[&str]) -> Preview {
    let flags = agent.flags().iter().map(String::as_str).filter(|flag| !flag.starts_with("--workload-source-config"));
    let (onlooker, start) = (Onlooker::new(agent.managed()), std::time::SystemTime::now());
    let preview = onlooker.plan(BINARY, &role.iter().copied().chain(flags).collect::<Vec<_>>());
    let requests = [agent.hub_requests(), agent.bootstrap_requests()].concat();
    assert!(!requests.iter().any(|it| it.is_write() && it.time >= start), "{requests:#?}");
    // The second is the start of any PEM block, in base64.
    assert!(
        !preview.output.contains("PRIVATE KEY") && !preview.output.contains("LS0tLS1CRUdJTiBFQ"),
        "{}",
        preview.output
    );
    preview
}

fn kinds(preview: &Preview) -> Vec<String> {
    let brief = |line: &String| {
        let words: Vec<_> = line.split(' ').collect();
        [words[0], words[2], words[3]].join(" ")
    };
    preview.assert_code(3).headlines().iter().map(brief).collect()
}

#[test]
fn the_plan_shows_joining_namespaces_and_add_ons_and_leaves_the_agents_files_alone() {
    const HALF: &[&str] = &["registration", "agent"];
    let mut agent = agent();
    let joining = ["create ManagedCluster", "create CertificateSigningRequest", "create Secret"];
    assert_eq!(kinds(&plan(&agent, HALF)), joining.map(|change| format!("ManagedCluster {change}")));
    plan(&agent, &["agent"]).assert_unread("no valid hub credential");
    assert!(agent.cluster().is_none() && !agent.hub_kubeconfig_dir().exists());

    agent.start().wait_joined().terminate();
    fs::remove_dir_all(agent.hub_kubeconfig_dir()).unwrap();
    plan(&agent, HALF).assert_code(0);
    assert!(!agent.hub_kubeconfig_dir().exists());

    let namespace = format!("{}-set", agent.cluster_name());
    let wanted = json!({"status": {"managedNamespaces": [{"name": namespace, "clusterSet": "set"}]}});
    agent.hub().patch(&format!("{}/status", agent.cluster_path()), &wanted);
    create_addon(&agent, "logs", &kube_client());
    let preview = plan(&agent, HALF);
    let expected = [
        "ManagedCluster create Namespace",
        "ManagedClusterAddOn update ManagedClusterAddOn",
        "ManagedClusterAddOn create CertificateSigningRequest",
    ];
    assert_eq!(kinds(&preview), expected, "{}", preview.output);
    assert_eq!(
        preview.fields("update ManagedClusterAddOn"),
        ["status.registrations[0].kubeClient.driver: none -> csr"]
    );

    agent.start();
    wait_addon_data(&agent, "logs-hub-kubeconfig");
    eventually("the namespace is there", || agent.managed().get(&format!("/api/v1/namespaces/{namespace}")));
    agent.terminate();
    plan(&agent, HALF).assert_code(0);
    let flags = agent.flags().iter().map(String::as_str).filter(|flag| !flag.starts_with("--workload-source-config"));
    let blind = Onlooker::of(agent.managed(), &[("", "secrets"), ("coordination.k8s.io", "*")]);
    blind.plan(BINARY, &HALF.iter().copied().chain(flags).collect::<Vec<_>>()).assert_unread("namespaces");
}
