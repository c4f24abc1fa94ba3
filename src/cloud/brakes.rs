//! The deletion brakes of a cloud role: one for each kind of thing that it deletes when something is absent.

use std::sync::Arc;

use super::node::Absences;
use crate::{
    plan::Change,
    runtime::brake::{Brake, Kind, Setup, WOULD_HOLD},
};

const CLUSTER: &str = "the kubeconfig, and whether etcd was restored";
const NODES: Kind = Kind {
    name: "nodes",
    things: "Nodes whose instances are not found",
    suspects: "the cloud's project or account, its region and the credentials",
};
const ROUTES: Kind =
    Kind { name: "routes", things: "instances' routes whose Nodes are not in the cluster", suspects: CLUSTER };
const BACKENDS: Kind =
    Kind { name: "backends", things: "load balancer backends whose Nodes are not in the cluster", suspects: CLUSTER };

pub struct Brakes {
    pub nodes: Absences,
    pub routes: Brake,
    pub backends: Brake,
    setup: Setup,
}

impl Brakes {
    pub const KINDS: [&str; 3] = [NODES.name, ROUTES.name, BACKENDS.name];

    pub fn new(setup: Setup) -> Arc<Self> {
        let [nodes, routes, backends] = [NODES, ROUTES, BACKENDS].map(|kind| Brake::new(&setup, kind));
        Arc::new(Self { nodes: Absences::new(nodes), routes, backends, setup })
    }

    /// Brakes that count and hold apart from these. `name` must be an object's.
    pub fn of_tenant(&self, name: &str) -> Arc<Self> {
        Self::new(Setup { prefix: format!("{}-{name}", self.setup.prefix), ..self.setup.clone() })
    }
}

/// Only a dry run shows a change that is held.
pub(super) fn marked(change: Change, is_held: bool) -> Change {
    if is_held { change.field(WOULD_HOLD, None, None) } else { change }
}
