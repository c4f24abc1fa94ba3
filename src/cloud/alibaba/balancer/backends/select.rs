//! Which nodes and pods serve a port, and with what weights.

use std::{
    collections::{BTreeMap, HashSet},
    net::{IpAddr, Ipv4Addr},
    rc::Rc,
};

use anyhow::Result;

use super::{Server, Slot, endpoints::Endpoint};
use crate::{
    cloud::{
        Labels,
        alibaba::{
            balancer::{
                Job, Kind, Request,
                annotations::{
                    BACKEND_IP_VERSION, BACKEND_LABEL, DEFAULT_WEIGHT, IP_VERSION, REMOVE_UNSCHEDULED_BACKEND,
                    VGROUP_PORT, WEIGHT,
                },
            },
            provider_id::{self, ProviderId},
        },
        node::{
            Address, Node,
            keys::{NO_BACKEND, SCALED_DOWN},
        },
    },
    runtime::conditions::Truth,
};

const FULL_WEIGHT: usize = 100;
const EXCLUDING_LABELS: [&str; 2] = [NO_BACKEND, "alpha.service-controller.kubernetes.io/exclude-balancer"];

/// A Node that may serve.
#[derive(Debug, Default, PartialEq)]
pub struct Host {
    name: Box<str>,
    /// Its pods are registered, and it never is.
    is_virtual: bool,
    instance: Option<Rc<str>>,
    address: Option<Ipv4Addr>,
    labels: Labels,
    is_cordoned: bool,
}

impl Host {
    pub fn of(node: &Node) -> Option<Self> {
        let is_virtual = node.labels.get("type") == Some("virtual-kubelet");
        let is_ready = node.has_conditions && node.ready.is_none_or(|ready| ready == Truth::True);
        let is_excluded = provider_id::is_excluded(node) || EXCLUDING_LABELS.iter().any(|label| node.labels.has(label));
        let is_barred = node.labels.has("node-role.kubernetes.io/master") || node.has_taint(SCALED_DOWN);
        (!is_barred && (is_virtual || (is_ready && !is_excluded))).then(|| Self {
            name: node.name.clone(),
            is_virtual,
            instance: ProviderId::of(node).map(|id| id.instance.into()),
            address: node.addresses_of(Address::INTERNAL).find_map(|held| held.address.parse().ok()),
            labels: node.labels.clone(),
            is_cordoned: node.is_cordoned,
        })
    }

    fn server(&self, slot: &Slot) -> Option<Server> {
        let server = if slot.is_by_address {
            self.address.map(|address| Server::Address(address.into()))
        } else {
            self.instance.clone().map(Server::Instance)
        };
        server.filter(|_| !self.is_virtual)
    }
}

/// Which of the pods' addresses are backends.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Families {
    V4,
    V6,
    Both,
}

impl Families {
    pub fn of(job: &Job<'_>) -> Self {
        let (annotations, gates) = (job.annotations, job.account.gates);
        let with_ipv6 = if job.kind == Kind::Nlb { "DualStack" } else { "ipv6" };
        let is_allowed = gates.dual_stack && gates.endpoint_slices && annotations.is(&IP_VERSION, with_ipv6);
        if is_allowed && annotations.is(&BACKEND_IP_VERSION, "ipv6") {
            Self::V6
        } else if is_allowed && job.kind == Kind::Nlb && annotations.is(&BACKEND_IP_VERSION, "DualStack") {
            Self::Both
        } else {
            Self::V4
        }
    }

    pub fn include(self, address: IpAddr) -> bool {
        self != if address.is_ipv4() { Self::V6 } else { Self::V4 }
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Mode {
    Cluster,
    Local,
    Eni,
}

pub struct Policy<'a> {
    mode: Mode,
    labels: Vec<(&'a str, &'a str)>,
    skips_cordoned: bool,
    default_weight: usize,
    /// To be divided among the backends.
    total_weight: Option<usize>,
}

#[derive(Debug, PartialEq)]
pub struct Choice<'a> {
    pub target: Target<'a>,
    pub port: u16,
    pub weight: u8,
}

#[derive(Debug, PartialEq)]
pub enum Target<'a> {
    Node(Server),
    Pod(&'a Endpoint),
}

impl<'a> Policy<'a> {
    pub fn read(request: &Request<'a>) -> Result<Self> {
        let annotations = request.annotations;
        let weight =
            |annotation| anyhow::Ok(annotations.number(annotation)?.and_then(|weight| usize::try_from(weight).ok()));
        let shares_groups = request.reused().is_some() && annotations.text(&VGROUP_PORT).is_some();
        Ok(Self {
            mode: match (request.is_eni(), request.service.is_local()) {
                (true, _) => Mode::Eni,
                (false, true) => Mode::Local,
                (false, false) => Mode::Cluster,
            },
            labels: annotations.pairs(&BACKEND_LABEL, '=').collect::<Result<_>>()?,
            skips_cordoned: annotations.is_on(&REMOVE_UNSCHEDULED_BACKEND),
            default_weight: weight(&DEFAULT_WEIGHT)?.unwrap_or(FULL_WEIGHT),
            total_weight: if shares_groups { weight(&WEIGHT)? } else { None },
        })
    }

    /// `hosts` come in the order of their names.
    pub fn choose<'e>(&self, slot: &Slot, hosts: &[Host], serving: &[(&'e Endpoint, u16)]) -> Vec<Choice<'e>> {
        let host_of = |endpoint: &Endpoint| {
            let name = endpoint.node.as_ref()?;
            Some(&hosts[hosts.binary_search_by(|host| host.name.cmp(name)).ok()?]).filter(|host| self.admits(host))
        };
        // Each node with the number of endpoints that it stands for. Two Nodes may name one instance.
        let nodes: Vec<(Server, usize)> = match self.mode {
            Mode::Eni => Vec::new(),
            Mode::Cluster => {
                let mut seen = HashSet::with_capacity(hosts.len());
                let servers = hosts.iter().filter(|host| self.admits(host)).filter_map(|host| host.server(slot));
                servers.filter(|server| seen.insert(server.clone())).map(|server| (server, 1)).collect()
            }
            Mode::Local => {
                let mut counts = BTreeMap::new();
                for server in serving.iter().filter_map(|(endpoint, _)| host_of(endpoint)?.server(slot)) {
                    *counts.entry(server).or_default() += 1;
                }
                counts.into_iter().collect()
            }
        };
        let is_direct =
            |endpoint: &Endpoint| self.mode == Mode::Eni || host_of(endpoint).is_some_and(|host| host.is_virtual);
        let pods: Vec<_> = serving.iter().filter(|(endpoint, _)| is_direct(endpoint)).collect();

        let counts = || nodes.iter().map(|(_, count)| *count);
        let (all, most) = (counts().sum::<usize>() + pods.len(), counts().max().unwrap_or(1));
        let nodes = nodes.into_iter().map(|(server, count)| {
            // The Go program counts a node's endpoints only if it is registered as an instance.
            let weight = self.weight(if slot.is_by_address { 1 } else { count }, all, most);
            Choice { target: Target::Node(server), port: slot.port.node_port, weight }
        });
        let pods = pods.into_iter().map(|&(endpoint, port)| Choice {
            target: Target::Pod(endpoint),
            port: if slot.is_any_port { 0 } else { port },
            weight: self.weight(1, all, most),
        });
        nodes.chain(pods).collect()
    }

    fn admits(&self, host: &Host) -> bool {
        !(self.skips_cordoned && host.is_cordoned)
            && self.labels.iter().all(|(key, value)| host.labels.get(key) == Some(value))
    }

    /// For a backend that stands for `count` of `all`, where none stands for more than `most`.
    fn weight(&self, count: usize, all: usize, most: usize) -> u8 {
        let weight = match (self.total_weight, self.mode) {
            (Some(0), _) => 0,
            (Some(total), _) => (total * count / all).max(1),
            (None, Mode::Local) => (count * FULL_WEIGHT / most.max(FULL_WEIGHT)).max(1),
            (None, Mode::Cluster | Mode::Eni) => self.default_weight,
        };
        weight.try_into().unwrap_or(u8::MAX)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cloud::service::Port;

    fn weights(mode: Mode, total_weight: Option<usize>, pods: &[(&str, usize)]) -> Vec<u8> {
        let host = |name: &str| Host {
            name: name.into(),
            instance: Some(name.into()),
            is_virtual: name == "v",
            ..Host::default()
        };
        let endpoint = |node: &str| Endpoint {
            address: [10, 0, 0, 1].into(),
            node: Some(node.into()),
            pod: None,
            holder: 0,
            is_ready: true,
        };
        let endpoints: Vec<_> =
            pods.iter().flat_map(|&(node, count)| (0..count).map(move |_| endpoint(node))).collect();
        let serving: Vec<_> = endpoints.iter().map(|endpoint| (endpoint, 80)).collect();
        let policy = Policy { mode, labels: vec![], skips_cordoned: false, default_weight: 70, total_weight };
        let slot = Slot { name: String::new(), port: Port::default(), is_by_address: false, is_any_port: false };
        policy.choose(&slot, &["a", "b", "c", "v"].map(host), &serving).iter().map(|choice| choice.weight).collect()
    }

    #[test]
    fn each_mode_has_its_weights() {
        let pods = [("a", 3), ("b", 1), ("v", 1), ("gone", 1)];
        assert_eq!(weights(Mode::Cluster, None, &pods), [70; 4]);
        assert_eq!(weights(Mode::Cluster, Some(50), &[]), [16; 3]);
        assert_eq!(weights(Mode::Eni, None, &pods), [70; 6]);
        assert_eq!(weights(Mode::Eni, Some(3), &pods), [1; 6]);
        assert_eq!(weights(Mode::Local, None, &pods), [3, 1, 1]);
        assert_eq!(weights(Mode::Local, Some(50), &pods), [30, 10, 10]);
        assert_eq!(weights(Mode::Local, Some(0), &pods), [0; 3]);
        assert_eq!(weights(Mode::Local, None, &[("a", 200), ("b", 50), ("c", 1)]), [100, 25, 1]);
    }

    #[test]
    fn only_a_fit_node_is_a_host() {
        let ready = |status| json!([{ "type": "Ready", "status": status }]);
        for (labels, taints, conditions, is_host) in [
            (json!({}), json!([]), ready("True"), true),
            (json!({}), json!([]), ready("Unknown"), false),
            (json!({}), json!([]), json!([]), false),
            (json!({}), json!([]), json!([{ "type": "DiskPressure", "status": "False" }]), true),
            (json!({}), json!([{ "key": "ToBeDeletedByClusterAutoscaler" }]), ready("True"), false),
            (json!({ "node-role.kubernetes.io/master": "" }), json!([]), ready("True"), false),
            (json!({ EXCLUDING_LABELS[1]: "" }), json!([]), ready("True"), false),
            (json!({ "service.alibabacloud.com/exclude-node": "" }), json!([]), ready("True"), false),
            (json!({ "type": "virtual-kubelet", EXCLUDING_LABELS[0]: "" }), json!([]), ready("False"), true),
        ] {
            let (metadata, status) = (json!({ "labels": labels }), json!({ "conditions": conditions }));
            let node = json!({ "metadata": metadata, "spec": { "taints": taints }, "status": status });
            assert_eq!(Host::of(&serde_json::from_value(node.clone()).unwrap()).is_some(), is_host, "{node}");
        }
    }
}
