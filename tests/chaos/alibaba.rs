//! Nodes with routes, behind a CLB and an NLB.

use lab::{
    ControlPlane, Gateway, Process,
    alibaba::{Alibaba, Annotated as _, ID_LABEL, nlb_service},
    cloud::{Calls, Service, balancer_name},
    object::{items, name, text},
};
use serde_json::{Value, json};

use crate::{
    BINARY, Scenario,
    gce::{SERVICES, SHORT_LEASE},
    state::{count, gists, plain},
};

pub struct Story {
    gateway: Gateway,
    lab: Alibaba,
}

fn on(port: u16, node_port: u16) -> Value {
    json!({"spec": {"ports": [{"port": port, "nodePort": node_port}]}})
}

impl Scenario for Story {
    const STEPS: &[&str] = &["create", "update", "recreate", "delete"];

    fn new() -> Self {
        let mut lab = Alibaba::new(BINARY);
        let gateway = Gateway::start(&lab.cluster, &lab.cloud.calls).unwrap();
        lab.manager.log_in(&gateway.reroute(&lab.cluster.grant("alibaba").unwrap()));
        lab.with_routes().flag("--health-probe-bind-addr=0").flag("--metrics-bind-addr=0");
        Self { gateway, lab }
    }

    fn calls(&self) -> &Calls {
        &self.lab.cloud.calls
    }

    fn gateways(&self) -> Vec<&Gateway> {
        vec![&self.gateway]
    }

    fn cluster(&self) -> &ControlPlane {
        &self.lab.cluster
    }

    fn elect_leaders(&mut self) {
        self.lab.manager.flags(&SHORT_LEASE);
    }

    fn spawn(&self, name: &str) -> Process {
        self.lab.manager.replica(name, &[])
    }

    fn act(&self, step: &str) {
        let (lab, cluster) = (&self.lab, &self.lab.cluster);
        match step {
            "create" => {
                lab.add_node(1);
                lab.add_node(2);
                cluster.create(&Service::new("web").set("scheduler", "wrr").with(&on(80, 30080)));
                cluster.create(&nlb_service("api").with(&on(80, 30081)));
            }
            "update" => {
                lab.add_node(3);
                cluster.patch_service("web", &on(81, 30082));
                cluster.patch_service("api", &on(81, 30083));
            }
            // The range is used again: only that proves, after a restart, that the unmarked old route may go.
            "recreate" => {
                cluster.delete_node("node-2");
                lab.add_node_as(9, &Alibaba::node(2).provider_id(&Alibaba::instance(9).provider_id()));
            }
            _ => {
                cluster.delete_service("web");
                cluster.delete_service("api");
            }
        }
    }

    fn is_done(&self, step: &str, state: &Value) -> bool {
        let cloud = &state["cloud"];
        let sizes = [&cloud["clb"], &cloud["nlb"], &cloud["nlb_groups"], &cloud["routes"]["vtb-a"]].map(count);
        let mentions = |word| cloud.to_string().matches(word).count();
        match step {
            "create" => sizes == [1, 1, 1, 2] && state["addresses"] == json!([1, 1]),
            "update" => sizes == [1, 1, 1, 3] && mentions("tcp:81") + mentions("TCP:81") == 2 && mentions(":80\"") == 0,
            "recreate" => mentions("i-node009x") == 3 && mentions("i-node002x") == 0,
            _ => sizes == [0, 0, 0, 3] && count(&state["services"]) == 0,
        }
    }

    fn state(&self) -> Value {
        let (nodes, services) = (self.lab.cluster.list("/api/v1/nodes"), self.lab.cluster.list(SERVICES));
        let stand_ins = |service: &Value| {
            let id = text(&service["metadata"]["labels"][ID_LABEL]).to_owned();
            [(balancer_name(service), name(service).to_owned()), (id, format!("ID-OF-{}", name(service)))]
        };
        let addresses: Value =
            services.iter().map(|it| items(&it["status"]["loadBalancer"]["ingress"]).len()).collect();
        let state = json!({
            "nodes": gists(&nodes, &["/metadata/labels", "/spec", "/status/addresses"]),
            "services": gists(&services, &["/metadata/labels/service.k8s.alibaba~1loadbalancer-id"]),
            "addresses": addresses,
            "cloud": self.lab.cloud.state(),
        });
        plain(&state, &services.iter().flat_map(stand_ins).collect::<Vec<_>>(), &["timeAdded"])
    }
}
