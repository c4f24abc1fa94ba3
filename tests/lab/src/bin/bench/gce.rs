//! GCE's part of the cloud scenario: Nodes in three zones, and as many internal Services as external ones.

use anyhow::Result;
use lab::cloud::{Call, Calls, Cluster, Manager, Service};
use lab::gce::{Gce, SUBNETWORK, ZONES};
use serde_json::json;

use crate::cloud::{CLOUD_WRITES, OPERATION_TIME, Program, Provider, TIME_TO_CONVERGE};
use crate::scenario::{Figure, Metric, PEAK_RSS, Unit};

/// Both programs put no more Nodes than this into a zone's group.
const LARGEST_GROUP: usize = 1000;

impl Provider for Gce {
    const CLOUD_CALLS: Metric = Metric::cost("Cloud calls", Unit::Count).at_most(1, 2);
    const BASELINE: &'static [Figure] =
        &[PEAK_RSS.is(88.0), Self::CLOUD_CALLS.is(2340.0), CLOUD_WRITES.is(430.0), TIME_TO_CONVERGE.is(130.0)];

    fn open(cluster: Cluster, program: Program<'_>) -> Result<Self> {
        let mut gce = match program {
            Program::Deckhand(binary) => Self::on(cluster, binary)?,
            Program::Go(binary) => Self::go_on(cluster, binary)?,
        };
        gce.with_routes().flag("--cluster-cidr=10.64.0.0/10");
        gce.manager.without("--route-reconciliation-period").without("--node-monitor-period");
        gce.cloud.edit("subnetworks", SUBNETWORK, &json!({"ipCidrRange": "10.0.0.0/16"}));
        gce.cloud.set_operation_time(OPERATION_TIME);
        Ok(gce)
    }

    fn manager(&mut self) -> &mut Manager {
        &mut self.manager
    }

    fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    fn calls(&self) -> &Calls {
        &self.cloud.calls
    }

    fn counts(call: &Call) -> bool {
        !call.is("metadata.*") && !call.is("token.*")
    }

    fn add_node(&self, index: usize) {
        Self::add_node(self, &Self::node_name(index), ZONES[index % ZONES.len()]);
    }

    fn add_service(&self, index: usize, _nodes: usize) {
        let mut service = Service::new(&format!("service-{index}"));
        if index % 2 == 1 {
            service = service.annotation("networking.gke.io/load-balancer-type", "Internal");
        }
        Self::add_service(self, &service);
    }

    fn has_backends(&self, nodes: usize) -> bool {
        let groups = self.cloud.sizes("instanceGroups");
        self.cloud.sizes("targetPools").iter().all(|size| *size == nodes)
            && (groups.is_empty() || groups.iter().sum::<usize>() == nodes.min(LARGEST_GROUP * ZONES.len()))
    }
}
