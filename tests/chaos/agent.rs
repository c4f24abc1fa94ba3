//! An agent that joins its hub, and works that share an object.

use std::{fs, sync::Mutex};

use lab::{
    Agent, ControlPlane, Gateway, Lab, Port, Process, Replica,
    cloud::Calls,
    eventually,
    object::{is_true, items},
};
use serde_json::{Value, json};

use crate::{
    BINARY, Scenario,
    state::{count, gists, plain},
};

pub const SHORT_LEASE: [&str; 3] = [
    "--leader-election-lease-duration=6s",
    "--leader-election-renew-deadline=5s",
    "--leader-election-retry-period=500ms",
];

pub struct Story {
    calls: Calls,
    gateways: [Gateway; 2],
    agent: Agent,
    ports: Mutex<Vec<Port>>,
}

impl Story {
    fn spec(&self, maps: &[(&str, &str)]) -> Value {
        let manifests = maps.iter().map(|(name, value)| self.agent.config_map(name, &json!({"value": value})));
        json!({"workload": {"manifests": manifests.collect::<Value>()}})
    }
}

impl Scenario for Story {
    const STEPS: &[&str] = &["create", "update", "recreate", "delete"];

    fn new() -> Self {
        let (agent, calls) = (Agent::new(&Lab::shared(), BINARY), Calls::default());
        let gateways = [agent.hub(), agent.managed()].map(|cluster| Gateway::start(cluster, &calls).unwrap());
        fs::write(agent.bootstrap_kubeconfig_path(), gateways[0].reroute(agent.bootstrap_kubeconfig()).to_yaml())
            .unwrap();
        fs::write(agent.kubeconfig_path(), gateways[1].reroute(agent.kubeconfig()).to_yaml()).unwrap();
        Self { calls, gateways, agent, ports: Mutex::default() }
    }

    fn calls(&self) -> &Calls {
        &self.calls
    }

    fn gateways(&self) -> Vec<&Gateway> {
        self.gateways.iter().collect()
    }

    fn cluster(&self) -> &ControlPlane {
        self.agent.managed()
    }

    fn elect_leaders(&mut self) {
        self.agent.with_leader_election().args(&SHORT_LEASE);
    }

    fn spawn(&self, _name: &str) -> Process {
        let Replica { process, port } = self.agent.start_replica();
        self.ports.lock().unwrap().push(port);
        process
    }

    fn act(&self, step: &str) {
        let agent = &self.agent;
        match step {
            "create" => {
                agent.create_work("a", &self.spec(&[("kept", "1"), ("dropped", "1"), ("shared", "1")]));
                agent.create_work("b", &self.spec(&[("shared", "1"), ("old", "1")]));
            }
            "update" => drop(agent.update_work("a", &self.spec(&[("kept", "2"), ("added", "1"), ("shared", "1")]))),
            "recreate" => {
                let impostor = agent.config_map("kept", &json!({"value": "by hand"}));
                agent.managed().delete(&agent.managed().path_of(&impostor));
                // The agent may be quicker.
                agent.managed().api().create(&impostor).ok();
                eventually("the work is gone in spite of its finalizer", || {
                    agent.delete_work("b");
                    agent.hub().api().patch(&agent.work_path("b"), &json!({"metadata": {"finalizers": null}})).ok();
                    agent.work("b").is_none()
                });
                agent.create_work("b", &self.spec(&[("shared", "1"), ("new", "1")]));
            }
            _ => agent.delete_work("a"),
        }
    }

    fn is_done(&self, step: &str, state: &Value) -> bool {
        let (works, expected) = match step {
            "create" => (2, "dropped=1 kept=1 old=1 shared=1"),
            "update" => (2, "added=1 kept=2 old=1 shared=1"),
            "recreate" => (2, "added=1 kept=2 new=1 shared=1"),
            _ => (1, "new=1 shared=1"),
        };
        let maps = state["objects"].as_object().into_iter().flatten();
        let maps = maps.map(|(key, map)| format!("{}={}", key.rsplit('/').next().unwrap(), map["/data"]["value"]));
        maps.collect::<Vec<_>>().join(" ").replace('"', "") == expected
            && state["is_joined"] == true
            && [count(&state["records"]), state["works"].to_string().matches("Available=True").count()] == [works; 2]
    }

    fn state(&self) -> Value {
        let agent = &self.agent;
        let mut records = agent.managed().list("/apis/work.open-cluster-management.io/v1/appliedmanifestworks");
        records.retain(|record| record["spec"]["agentID"] == agent.agent_id());
        let objects = agent.managed().list(&agent.workload_path("v1", "configmaps"));
        let is_live = |entry: &Value| objects.iter().any(|object| object["metadata"]["uid"] == entry["uid"]);
        let state = json!({
            "is_joined": agent.cluster().is_some_and(|cluster| is_true(&cluster, "ManagedClusterJoined")),
            "works": gists(&agent.hub().list(&agent.works_path()), &[]),
            "records": gists(&records, &["/status"]),
            "records_are_current": records.iter().flat_map(|it| items(&it["status"]["appliedResources"])).all(is_live),
            "objects": gists(&objects, &["/data"]),
        });
        let hub_hash = records.first().and_then(|record| record["spec"]["hubHash"].as_str()).unwrap_or_default();
        plain(&state, &[(hub_hash.into(), "HUB".into()), (agent.cluster_name().into(), "CLUSTER".into())], &["uid"])
    }
}
