//! Control planes that tests take turns on.
//!
//! A cloud controller manager acts on every Node and Service, so its tests cannot share a cluster at the same time.
//! Starting one costs seconds of CPU and emptying one next to nothing, so they are leased from a pool.

use std::ops::Deref;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::control_plane::must;
use crate::object::{items, name, text};
use crate::{Api, AuditedRequest, ControlPlane, Credential, Kubeconfig, PATIENCE, poll, yaml};

static IDLE: Mutex<Vec<ControlPlane>> = Mutex::new(Vec::new());

const FLAGS: [&str; 2] =
    ["--disable-admission-plugins=ServiceAccount", "--service-cluster-ip-range=10.96.0.0/16,fd00:10:96::/112"];

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const NOT_STOCK: &str = "labelSelector=!kubernetes.io/bootstrapping";
const NOT_BUILT_IN: &str = "fieldSelector=metadata.name!=kubernetes";

/// What a test may leave behind, with a query that spares the API server's own objects.
const LEFTOVERS: [(&str, &str, &str); 14] = [
    (RBAC, "clusterrolebindings", NOT_STOCK),
    (RBAC, "clusterroles", NOT_STOCK),
    (RBAC, "rolebindings", NOT_STOCK),
    (RBAC, "roles", NOT_STOCK),
    ("/api/v1", "serviceaccounts", ""),
    ("/api/v1", "nodes", ""),
    ("/api/v1", "services", NOT_BUILT_IN),
    ("/api/v1", "endpoints", NOT_BUILT_IN),
    ("/apis/discovery.k8s.io/v1", "endpointslices", NOT_BUILT_IN),
    ("/api/v1", "pods", ""),
    ("/api/v1", "secrets", ""),
    (
        "/api/v1",
        "configmaps",
        "fieldSelector=metadata.name!=extension-apiserver-authentication,\
         metadata.name!=kube-apiserver-legacy-service-account-token-tracking",
    ),
    ("/apis/coordination.k8s.io/v1", "leases", "labelSelector=!apiserver.kubernetes.io/identity"),
    ("/api/v1", "events", ""),
];

/// An empty, dual-stack cluster with no controllers, which is this test's alone until it is dropped.
///
/// Namespaces and CRDs outlast a lease. A test that minds, or that fills the cluster, takes a
/// [`private`](Self::private) one.
pub struct Cluster {
    /// `None` only while it is dropped.
    plane: Option<ControlPlane>,
    pooled: bool,
    since: SystemTime,
}

impl Cluster {
    #[track_caller]
    pub fn lease() -> Self {
        let idle = IDLE.lock().pop();
        let plane = must(idle.map_or_else(start, |plane| wipe(plane.api()).map(|()| plane)));
        Self { plane: Some(plane), pooled: true, since: SystemTime::now() }
    }

    /// A new cluster, which stops when it is dropped.
    pub fn private() -> Result<Self> {
        Ok(Self { plane: Some(start()?), pooled: false, since: SystemTime::now() })
    }

    /// Applies `config/ROLE/rbac.yaml`, and logs in as the first account in it.
    pub fn grant(&self, role: &str) -> Result<Kubeconfig> {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../config/{role}/rbac.yaml"));
        let rbac = std::fs::read_to_string(&path).with_context(|| format!("read {}", path.display()))?;
        self.log_in(&yaml::documents(&rbac)?)
    }

    /// Logs in as an account that may do anything. Unlike the administrator's, its requests are audited.
    pub fn grant_everything(&self) -> Result<Kubeconfig> {
        let (namespace, name) = ("kube-system", "lab-unrestricted");
        self.log_in(&[
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": namespace, "name": name}}),
            json!({
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "ClusterRoleBinding",
                "metadata": {"name": name},
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
                "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": name}],
            }),
        ])
    }

    /// Logs in as an account that may only list these resources, of the core and discovery groups.
    pub fn grant_listing(&self, resources: &[&str]) -> Result<Kubeconfig> {
        let (namespace, name) = ("kube-system", format!("lab-lists-{}", resources.join("-")));
        let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": name}));
        let rule = json!({"apiGroups": ["", "discovery.k8s.io"], "resources": resources, "verbs": ["list"]});
        self.log_in(&[
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": namespace, "name": name}}),
            json!({"apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": [rule]}),
            json!({
                "apiVersion": version,
                "kind": "ClusterRoleBinding",
                "metadata": metadata,
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
                "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": name}],
            }),
        ])
    }

    fn log_in(&self, rbac: &[Value]) -> Result<Kubeconfig> {
        rbac.iter().try_for_each(|object| self.api().apply(object).map(drop))?;
        let account = rbac.iter().find(|object| object["kind"] == "ServiceAccount").context("there is no account")?;
        let (namespace, name) = (text(&account["metadata"]["namespace"]), name(account));
        let (user, right) =
            (format!("system:serviceaccount:{namespace}:{name}"), json!({"verb": "list", "resource": "nodes"}));
        // The authoriser reads from a cache.
        poll(PATIENCE, || self.allows(&user, &json!([]), &right).unwrap_or(false))
            .with_context(|| format!("{user} may not list Nodes"))?;
        Ok(self.kubeconfig(Credential::Token(self.issue_token(namespace, name)?)))
    }

    /// Every request since the lease began, or since [`forget_requests`](Self::forget_requests), but for the lab's own.
    #[track_caller]
    pub fn requests(&self) -> Vec<AuditedRequest> {
        self.requests_since(self.since)
    }

    /// The part of [`requests`](Self::requests) that came from one service account of `kube-system`.
    #[track_caller]
    pub fn requests_by(&self, account: &str) -> Vec<AuditedRequest> {
        let mut requests = self.requests_of(&format!("system:serviceaccount:kube-system:{account}"));
        requests.retain(|request| request.time >= self.since);
        requests
    }

    /// The writes to Nodes and Services among [`requests`](Self::requests), as `patch services/status shop`.
    #[track_caller]
    pub fn object_writes(&self) -> Vec<String> {
        let describe = |AuditedRequest { verb, resource, subresource, name, .. }| {
            format!("{verb} {} {name}", format!("{resource}/{subresource}").trim_end_matches('/'))
        };
        let is_to_object = |request: &AuditedRequest| matches!(request.resource.as_str(), "nodes" | "services");
        self.requests().into_iter().filter(AuditedRequest::is_write).filter(is_to_object).map(describe).collect()
    }

    pub fn forget_requests(&mut self) {
        self.since = SystemTime::now();
    }
}

impl Deref for Cluster {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        self.plane.as_ref().expect("only `drop` takes the control plane")
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.pooled {
            IDLE.lock().extend(self.plane.take());
        }
    }
}

fn start() -> Result<ControlPlane> {
    ControlPlane::start_with("cloud", &[], &FLAGS)
}

fn wipe(api: &Api) -> Result<()> {
    for (root, plural, query) in LEFTOVERS {
        for object in api.list(&format!("{root}/{plural}?{query}"))? {
            let metadata = &object["metadata"];
            let scope = metadata["namespace"].as_str().map(|name| format!("/namespaces/{name}")).unwrap_or_default();
            let path = format!("{root}{scope}/{plural}/{}", name(&object));
            if !items(&metadata["finalizers"]).is_empty() {
                api.patch(&path, &json!({"metadata": {"finalizers": null}}))?;
            }
            api.delete(&format!("{path}?gracePeriodSeconds=0"))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cloud::{Node, Service};

    #[test]
    fn the_next_lease_finds_the_same_cluster_empty() {
        let cluster = Cluster::lease();
        let (port, held) = (cluster.port().address(), json!({"metadata": {"finalizers": ["example.com/held"]}}));
        Api::new(&cluster.grant_everything().unwrap()).unwrap().create(&Node::new("n1").with(&held)).unwrap();
        cluster.create(&Service::new("shop").with(&held).spec(&json!({"ipFamilyPolicy": "RequireDualStack"})));
        cluster.delete_service("shop");
        crate::eventually("the write is audited", || cluster.object_writes() == ["create nodes n1"]);
        drop(cluster);

        let cluster = Cluster::lease();
        assert_eq!(cluster.port().address(), port);
        assert_eq!((cluster.node("n1"), cluster.service("shop"), cluster.requests()), (None, None, Vec::new()));
    }
}
