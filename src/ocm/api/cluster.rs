//! ManagedCluster on the hub, and the claims and properties that feed it.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::runtime::{
    client::Resource,
    conditions::Condition,
    crd::{self, Definition, Scope},
    object::Object,
};

const GROUP: &str = "cluster.open-cluster-management.io";
pub const MANAGED_CLUSTERS: Resource = Resource::new(GROUP, "v1", "managedclusters");
pub const CLUSTER_CLAIMS: Resource = Resource::new(GROUP, "v1alpha1", "clusterclaims");
pub const CLUSTER_PROPERTIES: Resource = Resource::new("about.k8s.io", "v1alpha1", "clusterproperties");

pub type ManagedCluster = Object<ClusterSpec, ClusterStatus>;

/// What the hub's administrator decides about the cluster.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterSpec {
    /// Set to true to let the cluster join. Setting it back withdraws the agent's rights on the hub.
    pub hub_accepts_client: bool,
    /// How often the agent renews its lease. Zero means 60.
    #[schemars(extend("default" = 60))]
    pub lease_duration_seconds: i32,
    /// Addresses at which the cluster's API server can be reached from outside.
    pub managed_cluster_client_configs: Vec<ClientConfig>,
    /// Marks that keep placements away unless they tolerate them.
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClientConfig {
    /// An https URL.
    pub url: String,
    /// The authorities that sign the certificate served there.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(with = "crd::Base64")]
    pub ca_bundle: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    /// Names the taint.
    #[schemars(length(max = 316), pattern(crd::QUALIFIED_NAME))]
    pub key: String,
    /// A toleration may ask for this exact value.
    #[serde(default)]
    #[schemars(length(max = 1024))]
    pub value: String,
    /// What happens to placements that do not tolerate it.
    #[schemars(extend("enum" = ["NoSelect", "PreferNoSelect", "NoSelectIfNew"]))]
    pub effect: String,
    /// When it was put on.
    #[serde(default)]
    #[schemars(with = "crd::DateTime", extend("nullable" = true))]
    pub time_added: Option<Time>,
}

/// What the agent and the hub report about the cluster.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterStatus {
    /// Whether the cluster is accepted, joined and available.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Resources summed over all nodes.
    #[schemars(with = "BTreeMap<String, crd::Quantity>")]
    pub capacity: BTreeMap<String, Value>,
    /// Resources that pods may use, summed over schedulable nodes.
    #[schemars(with = "BTreeMap<String, crd::Quantity>")]
    pub allocatable: BTreeMap<String, Value>,
    /// What the cluster runs.
    pub version: ClusterVersion,
    /// The cluster's claims and properties: reserved names first, each group sorted.
    pub cluster_claims: Vec<Claim>,
    /// Namespaces that the cluster's sets want on it. The hub writes the list, the agent the conditions.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["clusterSet", "name"]))]
    pub managed_namespaces: Vec<ManagedNamespace>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
pub struct ClusterVersion {
    /// The API server's version, such as v1.34.3.
    pub kubernetes: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
pub struct Claim {
    /// The name of the ClusterClaim or ClusterProperty.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// Its value.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(min = 1, max = 1024))]
    pub value: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ManagedNamespace {
    /// The namespace's name.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The cluster set that asks for it.
    pub cluster_set: String,
    /// Whether the agent could create it.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// A fact about the cluster.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default)]
pub struct ClaimSpec {
    /// What is claimed.
    #[schemars(length(min = 1, max = 1024))]
    pub value: String,
}

fn column(name: &str, kind: &str, path: &str) -> Value {
    json!({ "name": name, "type": kind, "jsonPath": path })
}

pub fn cluster_definition() -> Value {
    let condition = |kind: &str| format!(r#".status.conditions[?(@.type=="{kind}")].status"#);

    let mut clusters = Definition {
        resource: MANAGED_CLUSTERS,
        kind: "ManagedCluster",
        description: "A cluster that has joined this hub, or asks to.",
        scope: Scope::Cluster,
        spec: crd::schema::<ClusterSpec>(),
        status: Some(crd::schema::<ClusterStatus>()),
    }
    .build();
    clusters["spec"]["names"]["shortNames"] = json!(["mcl", "mcls"]);
    clusters["spec"]["versions"][0]["additionalPrinterColumns"] = json!([
        column("Hub Accepted", "boolean", ".spec.hubAcceptsClient"),
        column("Managed Cluster URLs", "string", ".spec.managedClusterClientConfigs[*].url"),
        column("Joined", "string", &condition("ManagedClusterJoined")),
        column("Available", "string", &condition("ManagedClusterConditionAvailable")),
        column("Age", "date", ".metadata.creationTimestamp"),
    ]);
    clusters
}

pub fn claim_definition() -> Value {
    Definition {
        resource: CLUSTER_CLAIMS,
        kind: "ClusterClaim",
        description: "A fact about this cluster, which the agent reports to its hub.",
        scope: Scope::Cluster,
        spec: crd::schema::<ClaimSpec>(),
        status: None,
    }
    .build()
}

pub fn property_definition() -> Value {
    // A property is read as a claim, but its value is required and has no upper limit.
    let mut property = crd::schema::<ClaimSpec>();
    property["required"] = json!(["value"]);
    property["properties"]["value"].as_object_mut().map(|value| value.remove("maxLength"));
    let mut properties = Definition {
        resource: CLUSTER_PROPERTIES,
        kind: "ClusterProperty",
        description: "A fact about this cluster, in the multicluster special interest group's form.",
        scope: Scope::Cluster,
        spec: property,
        status: Some(json!({ "type": "object" })),
    }
    .build();
    // The API server takes a CRD under k8s.io only with a link to its approval.
    properties["metadata"]["annotations"] =
        json!({ "api-approved.kubernetes.io": "https://github.com/kubernetes/enhancements/pull/3084" });
    properties["spec"]["versions"][0]["additionalPrinterColumns"] =
        json!([column("value", "string", ".spec.value"), column("age", "date", ".metadata.creationTimestamp")]);
    properties
}
