//! The `awsirsa` driver, in which an exec plugin takes the certificate's place.

use std::fs;

use lab::{Agent, consistently, eventually};
use serde_json::json;

use super::support::*;

const OWN_ARN: &str = "arn:aws:eks:eu-west-1:210987654321:cluster/edge";
const AWS_USER: &str = "    exec:
      apiVersion: client.authentication.k8s.io/v1beta1
      args:
      - --region
      - us-west-2
      - eks
      - get-token
      - --cluster-name
      - hub1
      - --output
      - json
      - --role
      - arn:aws:iam::123456789012:role/ocm-hub-abc123
      command: /awscli/dist/aws
      env: null
      provideClusterInfo: false
";

fn aws_agent() -> Agent {
    let mut agent = agent();
    agent.flag("--registration-auth=awsirsa").flag("--hub-cluster-arn=arn:aws:eks:us-west-2:123456789012:cluster/hub1");
    agent.flag(&format!("--managed-cluster-arn={OWN_ARN}")).flag("--managed-cluster-role-suffix=abc123");
    agent
}

#[test]
fn the_kubeconfig_is_written_once_the_hub_accepts_and_there_is_no_csr() {
    let mut agent = aws_agent();
    agent.admission().hold_acceptance();
    agent.start();
    let annotations = json!({
        "agent.open-cluster-management.io/managed-cluster-arn": OWN_ARN,
        "agent.open-cluster-management.io/managed-cluster-iam-role-suffix": "abc123",
    });
    assert_eq!(eventually("the cluster appears", || agent.cluster())["metadata"]["annotations"], annotations);
    consistently(A_WHILE, "there is no Secret", || agent.hub_secret().is_none());

    agent.admission().accept();
    let data = hub_data(&agent);
    assert_eq!(keys(&data), ["agent-name", "cluster-name", "kubeconfig"]);
    assert_eq!(data["kubeconfig"], go_kubeconfig(&agent, AWS_USER));
    assert_eq!(agent.csrs().len(), 0);

    agent.wait_log("cannot use the hub kubeconfig; retrying");
    assert_eq!(agent.probe().wait("/healthz").status, 200);
}

#[test]
fn the_agent_waits_for_its_plugin_to_work_and_then_serves_works_and_add_ons() {
    let mut agent = aws_agent();
    create_cluster(&agent);
    let identity = agent.hub().issue_certificate(&agent.hub_subject(), around_now());
    let print =
        print_credential(&json!({"clientCertificateData": identity.certificate, "clientKeyData": identity.key}));
    let path = agent.dir().join("aws-kubeconfig");
    fs::copy(agent.bootstrap_kubeconfig_path(), &path).unwrap();
    let user = plugin_user(&format!("[ -e role ] || {{ echo AccessDenied >&2; exit 1; }}; {print}"));
    edit_kubeconfig(&path, |kubeconfig| kubeconfig["users"][0]["user"] = user);
    agent.flag("--hub-kubeconfig=aws-kubeconfig").flag("--workload-source-config=aws-kubeconfig");

    agent.start().wait_log("AccessDenied");
    fs::write(agent.dir().join("role"), "").unwrap();
    deliver(agent.wait_joined(), "hello");
    create_addon(&agent, "logs", &kube_client());
    assert_eq!(wait_addon_data(&agent, "logs-hub-kubeconfig")["kubeconfig"], go_kubeconfig(&agent, CERTIFICATE_USER));
    assert_eq!(agent.csrs(), agent.addon_csrs("logs"));
}

#[test]
fn a_role_that_does_not_work_gives_way_to_the_one_that_the_flags_name() {
    let mut agent = aws_agent();
    assert_holds(&hub_data(agent.start())["kubeconfig"], "ocm-hub-abc123");
    agent.flag("--managed-cluster-role-suffix=def456").restart();
    eventually("the Secret names the new role", || hub_data(&agent)["kubeconfig"].contains("ocm-hub-def456"));
}

#[test]
fn going_back_to_csr_takes_up_the_certificate_that_is_still_there() {
    let mut agent = joined();
    agent.terminate();
    let left = json!({"stringData": {"kubeconfig": go_kubeconfig(&agent, AWS_USER)}});
    agent.managed().patch(&agent.hub_secret_path(), &left);
    deliver(agent.start(), "hello");
    assert_eq!(agent.csrs().len(), 1);
}
