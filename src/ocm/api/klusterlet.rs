//! Klusterlet: what the operator is asked to run, and what it reports.
//!
//! Even fields that the schema requires have a default here, since an object may be older than its CRD.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::runtime::{
    client::Resource,
    conditions::Condition,
    crd::{self, Definition, Scope},
    object::Meta,
};

pub const API_VERSION: &str = "operator.open-cluster-management.io/v1";
pub const KLUSTERLETS: Resource = Resource::new("operator.open-cluster-management.io", "v1", "klusterlets");

const DURATION: &str = r"^([0-9]+(s|m|h))+$";
const EKS_CLUSTER: &str = r"^arn:aws:eks:([a-zA-Z0-9-]+):(\d{12}):cluster/([a-zA-Z0-9-]+)$";
const HOST_NAME: &str =
    r"^(([a-zA-Z0-9]|[a-zA-Z0-9][a-zA-Z0-9\-]*[a-zA-Z0-9])\.)*([A-Za-z0-9]|[A-Za-z0-9][A-Za-z0-9\-]*[A-Za-z0-9])$";
const IPV4: &str = r"^(?:(?:25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)\.){3}(?:25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)$";

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct Klusterlet {
    pub metadata: AnnotatedMeta,
    pub spec: KlusterletSpec,
    pub status: KlusterletStatus,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct AnnotatedMeta {
    #[serde(flatten)]
    pub meta: Meta,
    pub annotations: BTreeMap<String, String>,
}

impl Klusterlet {
    pub fn meta(&self) -> &Meta {
        &self.metadata.meta
    }
}

/// The agent to run, and where.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct KlusterletSpec {
    /// The cluster's name on the hub. Left out, the agent makes one up.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub cluster_name: String,
    /// The agent's namespace on the managed cluster; open-cluster-management-agent if left out.
    #[schemars(length(max = 57), pattern(r"^open-cluster-management-[-a-z0-9]*[a-z0-9]$"))]
    pub namespace: String,
    /// How the agent is laid out.
    pub deploy_option: DeployOption,
    /// The agent's image in the Singleton and SingletonHosted modes.
    pub image_pull_spec: String,
    /// The registration half's image in the Default and Hosted modes.
    pub registration_image_pull_spec: String,
    /// The work half's image in the Default and Hosted modes.
    pub work_image_pull_spec: String,
    /// Addresses at which the cluster's API server can be reached from outside, to report to the hub.
    #[serde(rename = "externalServerURLs")]
    pub external_server_urls: Vec<ServerUrl>,
    /// An entry for the pods' hosts file, for a hub whose name DNS does not resolve.
    pub hub_api_server_host_alias: Option<HostAlias>,
    /// Which nodes the pods may run on.
    pub node_placement: NodePlacement,
    /// The pods' PriorityClass.
    pub priority_class_name: String,
    /// The containers' requests and limits.
    pub resource_requirement: ResourceRequirement,
    /// Settings of the half that joins the hub.
    pub registration_configuration: Option<RegistrationConfiguration>,
    /// Settings of the half that applies ManifestWorks.
    pub work_configuration: Option<WorkConfiguration>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default)]
pub struct DeployOption {
    /// Default (two Deployments), Singleton (one), or Hosted or SingletonHosted, which manage another cluster.
    pub mode: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default, rename_all = "camelCase")]
#[schemars(!default)]
pub struct ServerUrl {
    /// An https URL.
    pub url: String,
    /// Has no effect: the agent reports its own cluster's authorities.
    #[serde(default)]
    #[schemars(with = "crd::Base64")]
    pub ca_bundle: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default)]
#[schemars(!default)]
pub struct HostAlias {
    /// The hub's IPv4 address.
    #[schemars(pattern(IPV4))]
    pub ip: String,
    /// The name in the hub's kubeconfig.
    #[schemars(pattern(HOST_NAME))]
    pub hostname: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct NodePlacement {
    /// Labels that a node must have.
    pub node_selector: BTreeMap<String, String>,
    /// Taints that the pods put up with.
    pub tolerations: Vec<Toleration>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    /// The taint's key. Left out, any key.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub key: String,
    /// Equal, which is the default, or Exists.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub operator: String,
    /// The taint's value, for Equal.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    /// The taint's effect. Left out, any effect.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub effect: String,
    /// How long a pod stays on a node with a NoExecute taint. Left out, for ever.
    #[serde(rename = "tolerationSeconds", skip_serializing_if = "Option::is_none")]
    pub seconds: Option<i64>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceRequirement {
    /// Default asks for 2m of CPU and 16Mi, BestEffort for nothing, and ResourceRequirement for what is given.
    #[serde(rename = "type")]
    #[schemars(extend("default" = "Default", "enum" = ["Default", "BestEffort", "ResourceRequirement"]))]
    pub class: String,
    /// Used if the type is ResourceRequirement.
    pub resource_requirements: Resources,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
pub struct Resources {
    /// The most that a container may use.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, crd::Quantity>")]
    pub limits: BTreeMap<String, Value>,
    /// What is set aside for a container.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, crd::Quantity>")]
    pub requests: BTreeMap<String, Value>,
    /// The pod's resource claims that a container uses.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub claims: Vec<ResourceClaim>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
#[schemars(!default)]
pub struct ResourceClaim {
    /// The claim's name in the pod.
    pub name: String,
    /// One request of the claim. Left out, all of them.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub request: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct RegistrationConfiguration {
    /// The registration half's gates, and the operator's own NetworkPolicies.
    pub feature_gates: Vec<FeatureGate>,
    /// The lifetime to ask for in the hub certificate. Left out, the hub decides.
    pub client_cert_expiration_seconds: i32,
    /// Annotations for a new ManagedCluster. Only keys that start with agent.open-cluster-management.io count.
    pub cluster_annotations: BTreeMap<String, String>,
    /// Has no effect.
    pub cluster_labels: BTreeMap<String, String>,
    /// Requests a second to the managed cluster.
    #[serde(rename = "kubeAPIQPS")]
    #[schemars(extend("default" = 50))]
    pub qps: i32,
    /// Requests that may be sent to the managed cluster at once.
    #[serde(rename = "kubeAPIBurst")]
    #[schemars(extend("default" = 100))]
    pub burst: i32,
    /// The hubs to choose from, with the MultipleHubs gate.
    pub bootstrap_kube_configs: Option<BootstrapKubeConfigs>,
    /// How the agent proves who it is to the hub.
    pub registration_driver: Option<RegistrationDriver>,
    /// How add-ons prove who they are to the hub.
    pub add_on_kube_client_registration_driver: AddOnDriver,
    /// Limits on the claims that are reported.
    pub cluster_claim_configuration: Option<ClaimConfiguration>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default)]
#[schemars(!default)]
pub struct FeatureGate {
    /// The gate's name.
    pub feature: String,
    /// Whether it is on.
    #[serde(default)]
    #[schemars(extend("default" = "Disable", "enum" = ["Enable", "Disable"]))]
    pub mode: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default, rename_all = "camelCase")]
#[schemars(!default)]
pub struct BootstrapKubeConfigs {
    /// LocalSecrets takes them from localSecretsConfig.
    #[serde(rename = "type")]
    #[schemars(extend("default" = "None", "enum" = ["None", "LocalSecrets"]))]
    pub source: String,
    /// Secrets in the agent's namespace.
    pub local_secrets_config: Option<LocalSecrets>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default, rename_all = "camelCase")]
#[schemars(!default)]
pub struct LocalSecrets {
    /// One for each hub, the preferred first.
    pub kube_config_secrets: Vec<SecretName>,
    /// How long a hub may be out of reach before the agent looks for another.
    #[serde(default)]
    #[schemars(range(min = 180), extend("default" = 600))]
    pub hub_connection_timeout_seconds: i32,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default)]
#[schemars(!default)]
pub struct SecretName {
    /// A Secret with the key kubeconfig.
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default, rename_all = "camelCase")]
#[schemars(!default)]
pub struct RegistrationDriver {
    /// A signed certificate, an AWS role, or a gRPC server.
    #[schemars(extend("default" = "csr", "enum" = ["csr", "awsirsa", "grpc"]))]
    pub auth_type: String,
    /// Required for awsirsa.
    pub aws_irsa: Option<AwsIrsa>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default, rename_all = "camelCase")]
#[schemars(!default)]
pub struct AwsIrsa {
    /// The hub's EKS cluster.
    #[schemars(length(min = 1), pattern(EKS_CLUSTER))]
    pub hub_cluster_arn: String,
    /// The managed EKS cluster.
    #[schemars(length(min = 1), pattern(EKS_CLUSTER))]
    pub managed_cluster_arn: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct AddOnDriver {
    /// A signed certificate, or a service account's token.
    #[schemars(extend("enum" = ["csr", "token"]))]
    pub auth_type: String,
    /// Settings for tokens.
    pub token: AddOnToken,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct AddOnToken {
    /// The lifetime to ask for.
    pub expiration_seconds: i64,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default, rename_all = "camelCase")]
#[schemars(!default)]
pub struct ClaimConfiguration {
    /// How many claims are reported, apart from reserved ones.
    #[schemars(extend("default" = 20))]
    pub max_custom_cluster_claims: i32,
    /// Claims whose names end like this count as reserved.
    #[serde(default)]
    #[schemars(length(max = 10), inner(length(min = 1, max = 64)))]
    pub reserved_cluster_claim_suffixes: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkConfiguration {
    /// The work half's gates.
    pub feature_gates: Vec<FeatureGate>,
    /// Requests a second to the managed cluster.
    #[serde(rename = "kubeAPIQPS")]
    #[schemars(extend("default" = 50))]
    pub qps: i32,
    /// Requests that may be sent to the managed cluster at once.
    #[serde(rename = "kubeAPIBurst")]
    #[schemars(extend("default" = 100))]
    pub burst: i32,
    /// Requests a second to the hub.
    #[serde(rename = "hubKubeAPIQPS")]
    #[schemars(extend("default" = 50))]
    pub hub_qps: i32,
    /// Requests that may be sent to the hub at once.
    #[serde(rename = "hubKubeAPIBurst")]
    #[schemars(extend("default" = 100))]
    pub hub_burst: i32,
    /// How often workloads that cannot be watched are read for their status, such as 90s.
    #[schemars(pattern(DURATION))]
    pub status_sync_interval: String,
    /// How long workloads stay after their ManifestWork has gone missing, such as 2h.
    #[schemars(pattern(DURATION))]
    pub applied_manifest_work_eviction_grace_period: String,
}

/// What the operator has done, and how the agent fares.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KlusterletStatus {
    /// The generation of the spec that was last tried.
    pub observed_generation: i64,
    /// Whether the agent is applied, available and connected.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Each Deployment as the operator left it. A later generation is someone else's edit.
    pub generations: Vec<Generation>,
    /// The objects that make up the agent.
    pub related_resources: Vec<Related>,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, JsonSchema, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[schemars(!default)]
pub struct Generation {
    #[serde(flatten)]
    pub object: Related,
    /// Its generation after the operator's last write.
    pub last_generation: i64,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, JsonSchema, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(default)]
#[schemars(!default)]
pub struct Related {
    /// The API group; empty for the core one.
    pub group: String,
    /// The API version.
    pub version: String,
    /// The plural name of its kind.
    pub resource: String,
    /// Empty if it has none.
    #[serde(default)]
    pub namespace: String,
    /// Its name.
    pub name: String,
}

pub fn definition() -> Value {
    Definition {
        resource: KLUSTERLETS,
        kind: "Klusterlet",
        description: "An agent that joins a cluster to an Open Cluster Management hub.",
        scope: Scope::Cluster,
        spec: crd::schema::<KlusterletSpec>(),
        status: Some(crd::schema::<KlusterletStatus>()),
    }
    .build()
}
