//! GKE's networking kinds. An object is named by its plural and its name, as in `networks/blue`.

use serde_json::{Value, json};

use super::{Gce, REGION, link};
use crate::object::{condition, conditions, name, text};
use crate::{Observation, PATIENCE, eventually, poll};

pub const ROOT: &str = "/apis/networking.gke.io/v1";
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const KINDS: [(&str, &str); 3] =
    [("Network", "networks"), ("GKENetworkParamSet", "gkenetworkparamsets"), ("NodeTopology", "nodetopologies")];

pub fn object(kind: &str, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "networking.gke.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn param_set(name: &str, spec: &Value) -> Value {
    object("GKENetworkParamSet", name, spec)
}

/// `kind` is `L3` or `Device`. It names the set of its own name.
pub fn network(name: &str, kind: &str) -> Value {
    let parameters = json!({"group": "networking.gke.io", "kind": "GKENetworkParamSet", "name": name});
    object("Network", name, &json!({"type": kind, "parametersRef": parameters}))
}

impl Gce {
    /// Serves the kinds through stand-ins for GKE's CRDs, which take any fields.
    #[track_caller]
    pub fn install_gke(&self) {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version =
            json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
        self.install_gke_from(|kind, plural| {
            let names = json!({"kind": kind, "plural": plural});
            json!({
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": format!("{plural}.networking.gke.io")},
                "spec": {"group": "networking.gke.io", "scope": "Cluster", "names": names, "versions": [version]},
            })
        });
    }

    /// Applies the CRD that `crd` gives for each kind and plural, and removes the objects of an earlier lease.
    #[track_caller]
    pub fn install_gke_from(&self, crd: impl Fn(&str, &str) -> Value) {
        KINDS.iter().for_each(|(kind, plural)| drop(self.cluster.apply(&crd(kind, plural))));
        for (kind, plural) in KINDS {
            let path = format!("{ROOT}/{plural}");
            let list = || self.cluster.api().get(&path).ok().flatten();
            eventually(&format!("{plural} are served"), || {
                list().is_some() && self.cluster.api().path_of(&object(kind, "any", &json!({}))).is_ok()
            });
            for object in self.cluster.list(&path) {
                let path = format!("{path}/{}", name(&object));
                self.cluster.delete(&path);
                if self.cluster.get(&path).is_some() {
                    self.cluster.patch(&path, &json!({"metadata": {"finalizers": null}}));
                }
            }
        }
    }

    /// Leaves the cluster without the kinds, which an earlier lease may have installed.
    #[track_caller]
    pub fn uninstall_gke(&self) {
        self.install_gke();
        let paths = KINDS.map(|(_, plural)| format!("{CRDS}/{plural}.networking.gke.io"));
        paths.iter().for_each(|path| self.cluster.delete(path));
        eventually("the CRDs are gone", || paths.iter().all(|path| self.cluster.get(path).is_none()));
    }

    /// Runs the cloud allocator and `gkenetworkparamset`, on the secondary range `pods`.
    pub fn with_gke_networking(&mut self) -> &mut Self {
        self.flag("--controllers=cloud-node,nodeipam,gkenetworkparamset").flag("--cluster-cidr=10.128.0.0/14");
        self.flag("--allocate-node-cidrs").flag("--cidr-allocator-type=CloudAllocator")
    }

    /// Puts a subnetwork and its network beside the cluster's. `secondary` holds names and ranges.
    #[track_caller]
    pub fn add_subnet(&self, vpc: &str, subnet: &str, primary: &str, secondary: &[(&str, &str)]) {
        let project = self.cloud.network().0.split('/').take(2).collect::<Vec<_>>().join("/");
        let vpc = format!("{project}/global/networks/{vpc}");
        self.cloud.put(&vpc, &json!({"autoCreateSubnetworks": false}));
        let ranges: Value = secondary.iter().map(|(name, it)| json!({"rangeName": name, "ipCidrRange": it})).collect();
        let fields = json!({"network": link(&vpc), "ipCidrRange": primary, "secondaryIpRanges": ranges});
        self.cloud.put(&format!("{project}/regions/{REGION}/subnetworks/{subnet}"), &fields);
    }

    #[track_caller]
    pub fn gke(&self, object: &str) -> Option<Value> {
        self.cluster.get(&format!("{ROOT}/{object}"))
    }

    #[track_caller]
    pub fn patch_gke(&self, object: &str, changes: &Value) -> Value {
        self.cluster.patch(&format!("{ROOT}/{object}"), changes)
    }

    #[track_caller]
    pub fn delete_gke(&self, object: &str) {
        self.cluster.delete(&format!("{ROOT}/{object}"));
    }

    /// Waits until `check` holds for the object, and returns the object. A failure shows it.
    #[track_caller]
    pub fn wait_gke<O: Observation>(&self, object: &str, what: &str, check: impl Fn(&Value) -> O) -> Value {
        let Some(found) = poll(PATIENCE, || self.gke(object).filter(|object| check(object).found().is_some())) else {
            panic!("still not true of {object}: {what}\n{:#}", self.gke(object).unwrap_or_default())
        };
        found
    }

    /// Waits until a condition of the object has this reason.
    #[track_caller]
    pub fn wait_gke_reason(&self, object: &str, reason: &str) -> Value {
        self.wait_gke(object, reason, |object| conditions(object).iter().any(|it| it["reason"] == reason))
    }

    /// Plays GKE's network controller, which sets `Ready` once `ParamsReady` holds.
    #[track_caller]
    pub fn set_network_ready(&self, network: &str, status: &str) {
        let object = format!("networks/{network}");
        let params = condition(&self.wait_gke_reason(&object, "GNPParamsReady"), "ParamsReady").cloned();
        let time = "2026-01-01T00:00:00Z";
        let ready =
            json!({"type": "Ready", "status": status, "reason": "Set", "message": "", "lastTransitionTime": time});
        self.patch_gke(&format!("{object}/status"), &json!({"status": {"conditions": [params, ready]}}));
    }

    /// The program's writes to Nodes, Services and these kinds, as `update networks/status blue`.
    #[track_caller]
    pub fn gke_writes(&self) -> Vec<String> {
        let mut requests = self.cluster.requests();
        requests.retain(|it| it.is_write() && KINDS.iter().any(|(_, plural)| it.resource == *plural));
        let describe = |it: &crate::AuditedRequest| {
            format!("{} {} {}", it.verb, format!("{}/{}", it.resource, it.subresource).trim_end_matches('/'), it.name)
        };
        requests.iter().map(describe).chain(self.cluster.object_writes()).collect()
    }
}

/// The message of the object's only condition of ours.
pub fn message(object: &Value) -> &str {
    conditions(object).first().map_or("", |condition| text(&condition["message"]))
}
