//! A Klusterlet that moves from two agents to one, and is removed.

use lab::{
    ControlPlane, Credential, Gateway, OPERATOR_NAMESPACE, Operator, Process,
    cloud::{Calls, Manager},
};
use serde_json::{Value, json};

use crate::{
    BINARY, Scenario,
    agent::SHORT_LEASE,
    state::{count, gists, plain},
};

const NAMESPACE: &str = "open-cluster-management-agent";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

pub struct Story {
    calls: Calls,
    gateway: Gateway,
    manager: Manager,
    operator: Operator,
}

fn spec(mode: &str, image: &str) -> Value {
    json!({
        "clusterName": "cluster1",
        "deployOption": {"mode": mode},
        "imagePullSpec": image,
        "registrationImagePullSpec": image,
        "workImagePullSpec": image,
    })
}

impl Scenario for Story {
    const STEPS: &[&str] = &["create", "update", "recreate", "delete"];

    fn new() -> Self {
        let (operator, calls) = (Operator::new(BINARY).unwrap(), Calls::default());
        let (cluster, gateway) = (operator.cluster(), Gateway::start(operator.cluster(), &calls).unwrap());
        let login =
            cluster.kubeconfig(Credential::Token(cluster.issue_token(OPERATOR_NAMESPACE, "klusterlet").unwrap()));
        let mut manager = Manager::new(BINARY, Some("klusterlet"), &gateway.reroute(&login)).unwrap();
        manager.flags(&["--listen=127.0.0.1:0", "--disable-leader-election"]);
        manager.flag(format!("--namespace={OPERATOR_NAMESPACE}"));
        Self { calls, gateway, manager, operator }
    }

    fn calls(&self) -> &Calls {
        &self.calls
    }

    fn gateways(&self) -> Vec<&Gateway> {
        vec![&self.gateway]
    }

    fn cluster(&self) -> &ControlPlane {
        self.operator.cluster()
    }

    fn elect_leaders(&mut self) {
        self.manager.without("--disable-leader-election").flags(&SHORT_LEASE);
    }

    fn spawn(&self, name: &str) -> Process {
        self.manager.replica(name, &[])
    }

    fn act(&self, step: &str) {
        let (operator, cluster) = (&self.operator, self.cluster());
        match step {
            "create" => drop(operator.put_klusterlet("klusterlet", &spec("Default", "agent:v1"))),
            "update" => drop(operator.put_klusterlet("klusterlet", &spec("Singleton", "agent:v2"))),
            "recreate" => {
                let path = format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments/klusterlet-agent");
                let mut impostor = cluster.get(&path).unwrap();
                impostor["metadata"] = json!({"namespace": NAMESPACE, "name": "klusterlet-agent"});
                impostor["spec"]["template"]["spec"]["containers"][0]["image"] = json!("by-hand");
                cluster.delete(&path);
                // The operator may be quicker.
                cluster.api().create(&impostor).ok();
            }
            _ => cluster.delete(&Operator::klusterlet_path("klusterlet")),
        }
    }

    fn is_done(&self, step: &str, state: &Value) -> bool {
        let (deployments, is_applied) =
            (&state["deployments"], state["klusterlets"].to_string().contains("Applied=True"));
        match step {
            "create" => is_applied && count(deployments) == 2,
            "update" | "recreate" => {
                is_applied && count(deployments) == 1 && deployments.to_string().contains("agent:v2")
            }
            _ => count(&state["klusterlets"]) + count(deployments) == 0,
        }
    }

    fn state(&self) -> Value {
        let list = |path: &str, more: &[&str]| gists(&self.cluster().list(path), more);
        let rbac = |plural: &str| {
            list(&format!("{RBAC}/{plural}?labelSelector=!kubernetes.io/bootstrapping"), &["/rules", "/subjects"])
        };
        let state = json!({
            "klusterlets": list("/apis/operator.open-cluster-management.io/v1/klusterlets", &["/status/relatedResources"]),
            "deployments": list("/apis/apps/v1/deployments", &["/metadata/labels", "/spec"]),
            "namespaces": list("/api/v1/namespaces", &["/metadata/labels"]),
            "accounts": list("/api/v1/serviceaccounts", &[]),
            "secrets": list("/api/v1/secrets", &[]),
            "rbac": (["clusterroles", "clusterrolebindings", "roles", "rolebindings"].map(rbac)),
        });
        // The agents are told their Klusterlet's UID.
        let uid = self.operator.klusterlet("klusterlet").unwrap_or_default()["metadata"]["uid"].take();
        plain(&state, &[(uid.as_str().unwrap_or_default().into(), "UID".into())], &[])
    }
}
