//! The objects that a Klusterlet stands for. Nothing here touches the network.

pub mod access;
mod arguments;
pub mod deployment;
pub mod gates;
pub mod network;
pub mod settings;

use serde_json::{Value, json};

use super::{
    layout::PULL_SECRET,
    object::{DEFINITION, Id, Labels, NAMESPACE, SECRET, Wanted},
};
use crate::ocm::api::{
    cluster::{self, CLUSTER_CLAIMS, CLUSTER_PROPERTIES},
    work::{self, APPLIED_WORKS},
};

pub const NAMESPACE_ANNOTATION: &str = "workload.openshift.io/allowed";

/// The CRDs that an agent needs on its managed cluster. The last is needed only with the `ClusterProperty` gate.
pub fn definitions(with_properties: bool) -> Vec<Wanted> {
    let always = [work::applied_work_definition(), cluster::claim_definition()];
    let needed = always.into_iter().chain(with_properties.then(cluster::property_definition));
    needed.map(|manifest| Wanted { id: DEFINITION.id_of(&manifest), manifest }).collect()
}

/// Of all that [`definitions`] may give.
pub fn definition_ids() -> [Id; 3] {
    [APPLIED_WORKS, CLUSTER_CLAIMS, CLUSTER_PROPERTIES]
        .map(|kind| DEFINITION.named("", format!("{}.{}", kind.plural, kind.group)))
}

pub fn namespace(name: &str, labels: &Labels) -> Wanted {
    let annotations = json!({ NAMESPACE_ANNOTATION: "management" });
    NAMESPACE.named("", name).wanted(labels, json!({ "metadata": { "annotations": annotations } }))
}

pub fn pull_secret(source: &Value, namespace: &str, labels: &Labels) -> Wanted {
    let mut copy = json!({ "type": source["type"], "data": source["data"] });
    let mut annotations = source["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    if source["type"] == "kubernetes.io/service-account-token" {
        // The cluster would delete a token whose account is in another namespace.
        copy["type"] = json!("Opaque");
        annotations.retain(|key, _| !key.starts_with("kubernetes.io/service-account."));
    }
    if !annotations.is_empty() {
        copy["metadata"]["annotations"] = annotations.into();
    }
    SECRET.named(namespace, PULL_SECRET).wanted(labels, copy)
}
