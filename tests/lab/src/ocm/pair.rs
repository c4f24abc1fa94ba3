//! A hub and a managed cluster.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::{env, fs, thread};

use anyhow::{Context, Result};
use serde_json::json;

use super::admission::Policies;
use super::hub::StandIn;
use super::{AGENT_NAMESPACE, Admission};
use crate::control_plane::namespace;
use crate::{ControlPlane, PATIENCE, poll, yaml};

const HUB_CONTROLLERS: [&str; 1] = ["csrsigning"];
const MANAGED_CONTROLLERS: [&str; 4] = ["clusterrole-aggregation", "garbagecollector", "namespace", "serviceaccount"];

/// A cheap handle. The clusters stop when the last one is dropped.
#[derive(Clone)]
pub struct Lab(Arc<Pair>);

struct Pair {
    _stand_in: StandIn,
    policies: Policies,
    hub: Arc<ControlPlane>,
    managed: ControlPlane,
}

impl Lab {
    /// The pair that all tests of this process share. The first caller starts it.
    #[track_caller]
    pub fn shared() -> Self {
        static SHARED: LazyLock<Result<Lab>> = LazyLock::new(Lab::start);
        match &*SHARED {
            Ok(lab) => lab.clone(),
            Err(error) => panic!("the lab did not start: {error:#}"),
        }
    }

    /// A private pair, for a test that changes what every agent sees: nodes, claims, CRDs, the stock RBAC.
    pub fn start() -> Result<Self> {
        Self::start_with(&[])
    }

    /// A private pair whose managed cluster runs more controllers, such as `deployment` and `replicaset`.
    pub fn start_with(controllers: &[&str]) -> Result<Self> {
        let hub_crds = read_crds(&["managedclusters", "manifestworks"])?;
        let managed_crds = read_crds(&["appliedmanifestworks", "clusterclaims", "clusterproperties"])?;
        let (hub, managed) = thread::scope(|scope| {
            let hub = scope.spawn(|| start_hub(&hub_crds));
            let managed = start_managed(&managed_crds, controllers);
            (hub.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), managed)
        });
        let (hub, managed) = (Arc::new(hub.context("start the hub")?), managed.context("start the managed cluster")?);
        let policies = Policies::default();
        let stand_in = StandIn::start(Arc::clone(&hub), policies.clone());
        Ok(Self(Arc::new(Pair { _stand_in: stand_in, policies, hub, managed })))
    }

    pub fn hub(&self) -> &ControlPlane {
        &self.0.hub
    }

    pub fn managed(&self) -> &ControlPlane {
        &self.0.managed
    }

    pub fn admission(&self, cluster: &str) -> Admission {
        self.0.policies.admission(cluster)
    }
}

fn read_crds(names: &[&str]) -> Result<Vec<String>> {
    let generated = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../config/crds");
    let folder = env::var_os("LAB_CRDS").map_or_else(generated, PathBuf::from);
    let read = |path: PathBuf| fs::read_to_string(&path).with_context(|| format!("read {}", path.display()));
    names.iter().map(|name| read(folder.join(format!("{name}.yaml")))).collect()
}

fn start_hub(crds: &[String]) -> Result<ControlPlane> {
    let hub = ControlPlane::start("hub", &HUB_CONTROLLERS)?;
    crds.iter().try_for_each(|crd| hub.api().apply_yaml(crd))?;
    hub.api().apply_yaml(include_str!("../../manifests/hub.yaml"))?;
    hub.ensure_running()?;
    Ok(hub)
}

fn start_managed(crds: &[String], controllers: &[&str]) -> Result<ControlPlane> {
    let managed = ControlPlane::start("managed", &[&MANAGED_CONTROLLERS, controllers].concat())?;
    crds.iter().try_for_each(|crd| managed.api().apply_yaml(crd))?;
    grant_stock_rights(&managed)?;
    wait_for_aggregation(&managed)?;
    Ok(managed)
}

/// The agent's generated RBAC, granted to every account in its namespace, since each test has one of its own.
fn grant_stock_rights(managed: &ControlPlane) -> Result<()> {
    managed.api().apply(&namespace(AGENT_NAMESPACE))?;
    for mut object in yaml::documents(include_str!("../../../../config/agent/rbac.yaml"))? {
        if let Some(subjects) = object.get_mut("subjects") {
            *subjects = json!([{"kind": "Group", "name": format!("system:serviceaccounts:{AGENT_NAMESPACE}")}]);
        }
        managed.api().apply(&object)?;
    }
    Ok(())
}

/// Aggregated roles start empty. Each right below comes through a different one: `view`, `edit` and the agent's own.
fn wait_for_aggregation(managed: &ControlPlane) -> Result<()> {
    let groups = json!([format!("system:serviceaccounts:{AGENT_NAMESPACE}")]);
    for (verb, resource) in [("list", "services"), ("create", "services"), ("delete", "namespaces")] {
        let attributes = json!({"verb": verb, "resource": resource});
        let check = || managed.ensure_running().and_then(|()| managed.allows("agent", &groups, &attributes));
        poll(PATIENCE, || check().map(|allowed| allowed.then_some(())).transpose())
            .context("kube-controller-manager never aggregated the agent's roles")??;
    }
    Ok(())
}
