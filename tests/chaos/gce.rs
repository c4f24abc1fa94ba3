//! Nodes with routes, behind an external and an internal load balancer.

use lab::{
    ControlPlane, Gateway, Process,
    cloud::{Calls, Node, Service, balancer_name, ingress_ip},
    gce::{Gce, Instance, ZONES},
    object::{items, name, text},
};
use serde_json::{Value, json};

use crate::{
    BINARY, Scenario,
    state::{count, gists, plain},
};

pub const SHORT_LEASE: [&str; 4] = [
    "--leader-elect=true",
    "--leader-elect-lease-duration=6s",
    "--leader-elect-renew-deadline=5s",
    "--leader-elect-retry-period=500ms",
];
pub const SERVICES: &str = "/api/v1/services?fieldSelector=metadata.name!=kubernetes";

pub struct Story {
    gateway: Gateway,
    gce: Gce,
}

impl Story {
    fn join(&self, number: usize, range: u8) {
        self.gce.cluster.create(&Node::new(&Gce::node_name(number)).pod_cidrs(&[&format!("10.64.{range}.0/24")]));
    }
}

impl Scenario for Story {
    const STEPS: &[&str] = &["create", "update", "recreate", "delete"];

    fn new() -> Self {
        let mut gce = Gce::new(BINARY);
        let gateway = Gateway::start(&gce.cluster, &gce.cloud.calls).unwrap();
        gce.manager.log_in(&gateway.reroute(&gce.cluster.grant("gce").unwrap()));
        gce.with_routes().flag("--secure-port=0");
        for (number, zone) in [ZONES[0], ZONES[0], ZONES[1]].into_iter().enumerate() {
            gce.cloud.add_instance(&Instance::new(&Gce::node_name(number), zone));
        }
        Self { gateway, gce }
    }

    fn calls(&self) -> &Calls {
        &self.gce.cloud.calls
    }

    fn gateways(&self) -> Vec<&Gateway> {
        vec![&self.gateway]
    }

    fn cluster(&self) -> &ControlPlane {
        &self.gce.cluster
    }

    fn elect_leaders(&mut self) {
        self.gce.manager.flags(&SHORT_LEASE);
    }

    fn spawn(&self, name: &str) -> Process {
        self.gce.manager.replica(name, &[])
    }

    fn act(&self, step: &str) {
        let Gce { cluster, cloud, .. } = &self.gce;
        match step {
            "create" => {
                self.join(0, 0);
                self.join(1, 1);
                cluster.create(&Service::new("shop"));
                cluster.create(&Service::new("db").annotation("networking.gke.io/load-balancer-type", "Internal"));
            }
            "update" => {
                self.join(2, 2);
                cluster.patch_service("shop", &json!({"spec": {"ports": Service::port_list("TCP", &[81])}}));
                cluster.patch_service("db", &json!({"spec": {"sessionAffinity": "ClientIP"}}));
            }
            "recreate" => {
                cluster.delete_node(&Gce::node_name(1));
                self.join(1, 9);
            }
            _ => {
                cluster.delete_service("shop");
                cluster.delete_service("db");
                cloud.delete("instances", &Gce::node_name(2));
                cluster.set_ready(&Gce::node_name(2), "Unknown");
            }
        }
    }

    fn is_done(&self, step: &str, state: &Value) -> bool {
        let sizes = ["nodes", "services", "cloud"].map(|part| count(&state[part]));
        let (text, is_served) = (state.to_string(), state["services"].to_string().matches("ADDRESS").count() == 2);
        match step {
            "create" => is_served && sizes == [2, 2, 13],
            "update" => is_served && sizes == [3, 2, 15] && text.contains("81-81") && text.contains("CLIENT_IP"),
            "recreate" => sizes == [3, 2, 15] && state["cloud"].to_string().contains("10.64.9.0/24"),
            _ => sizes == [2, 0, 2],
        }
    }

    fn state(&self) -> Value {
        let (nodes, services) = (self.gce.cluster.list("/api/v1/nodes"), self.gce.cluster.list(SERVICES));
        let mut words: Vec<_> =
            nodes.iter().map(|node| (text(&node["metadata"]["uid"]).into(), name(node).into())).collect();
        for service in &services {
            words.push((balancer_name(service), name(service).into()));
            words.extend(ingress_ip(service).map(|ip| (ip.to_owned(), format!("ADDRESS-OF-{}", name(service)))));
        }
        // The addresses of instances and of load balancers come from one pool, in no fixed order.
        let addresses: Value = nodes.iter().map(|node| items(&node["status"]["addresses"]).len()).collect();
        let state = json!({
            "nodes": gists(&nodes, &["/metadata/labels", "/spec"]),
            "addresses": addresses,
            "services": gists(&services, &["/status/loadBalancer"]),
            "cloud": self.gce.cloud.resources(),
        });
        plain(&state, &words, &["id", "creationTimestamp", "fingerprint", "labelFingerprint", "timeAdded"])
    }
}
