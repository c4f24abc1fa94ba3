//! The `ProviderConfig` resource. Doc comments on its spec become the descriptions in its CRD.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::runtime::{
    client::{Path, Resource},
    conditions::Condition,
    crd::{self, Definition, Scope},
    events::Reference,
    object::Meta,
};

pub const PROVIDER_CONFIGS: Resource = Resource::new("cloud.gke.io", "v1", "providerconfigs");
pub const KIND: &str = "ProviderConfig";
const ACCESS_LEVEL: &str = "tenancy.gke.io/access-level";

/// Has no `Debug`: the token's URL and body are secrets.
#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct ProviderConfig {
    pub metadata: Meta,
    pub spec: Spec,
    /// Other programs keep conditions here too, in whatever form their CRD allows.
    pub status: Value,
}

impl ProviderConfig {
    pub fn is_supervisor(&self) -> bool {
        self.metadata.labels.get(ACCESS_LEVEL).is_some_and(|level| level == "supervisor")
    }

    /// Whether loops that were started for `self` are right for `other` too.
    pub fn means_the_same(&self, other: &Self) -> bool {
        let facts = |it: &Self| (it.metadata.is_deleting(), it.is_supervisor());
        self.metadata.uid == other.metadata.uid && facts(self) == facts(other) && self.spec == other.spec
    }

    pub fn path(&self) -> Path {
        PROVIDER_CONFIGS.object("", &self.metadata.name)
    }

    pub fn reference(&self) -> Reference {
        let (name, uid) = (self.metadata.name.clone(), self.metadata.uid.clone());
        Reference { api_version: "cloud.gke.io/v1".into(), kind: KIND.into(), namespace: String::new(), name, uid }
    }
}

/// A tenant's project, network and credentials.
#[derive(Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["networkConfig", "projectID", "projectNumber"]))]
pub struct Spec {
    /// The project that holds the tenant's instances.
    #[serde(rename = "projectID")]
    #[schemars(length(min = 1, max = 30))]
    pub project_id: String,
    /// The number of that project, which a Node's provider ID may hold in place of its ID.
    #[schemars(range(min = 0))]
    pub project_number: i64,
    /// The Private Service Connect connection to the control plane. deckhand does not use it.
    #[serde(rename = "pscConnectionID")]
    #[schemars(range(min = 0))]
    psc_connection_id: i64,
    /// Where the tenant's instances and pods get their addresses.
    pub network_config: NetworkConfig,
    /// How to get a token for the project.
    #[serde(rename = "authSpec")]
    pub auth: Option<AuthSpec>,
    /// Who the tenant is. deckhand does not use it.
    principal_info: Option<PrincipalInfo>,
}

#[derive(Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["subnetInfo"]))]
pub struct NetworkConfig {
    /// The network, as projects/PROJECT/global/networks/NAME.
    pub network: String,
    /// The tenant's subnetwork and its ranges.
    pub subnet_info: SubnetInfo,
}

#[derive(Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["cidr", "podRanges", "subnetwork"]))]
pub struct SubnetInfo {
    /// The subnetwork, as projects/PROJECT/regions/REGION/subnetworks/NAME.
    pub subnetwork: String,
    /// Its primary range. deckhand does not use it.
    cidr: String,
    /// The secondary ranges that pods' addresses come from.
    pub pod_ranges: Option<Vec<PodRange>>,
}

#[derive(Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default)]
#[schemars(extend("required" = ["cidr", "name"]))]
pub struct PodRange {
    /// The secondary range's name.
    name: String,
    /// The range, such as 10.64.0.0/14.
    pub cidr: String,
}

#[derive(Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["tokenBody", "tokenURL"]))]
pub struct AuthSpec {
    /// The method of gkeauth.googleapis.com that issues the token.
    #[serde(rename = "tokenURL")]
    #[schemars(length(min = 1))]
    pub token_url: String,
    /// The JSON that is posted there.
    #[schemars(length(min = 1))]
    pub token_body: String,
}

#[derive(Deserialize, JsonSchema, PartialEq, Default)]
#[serde(default)]
#[schemars(extend("required" = ["id"]))]
struct PrincipalInfo {
    /// A stable identifier.
    #[schemars(length(min = 1))]
    id: String,
}

/// What the controllers that serve the tenant report.
#[derive(Default, Deserialize, JsonSchema, PartialEq)]
#[serde(default)]
struct Status {
    /// One for each aspect.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    conditions: Vec<Condition>,
}

pub fn definition() -> Value {
    Definition {
        resource: PROVIDER_CONFIGS,
        kind: KIND,
        description: "One tenant of a cluster whose Nodes live in several projects.",
        scope: Scope::Cluster,
        spec: crd::schema::<Spec>(),
        status: Some(crd::schema::<Status>()),
    }
    .build()
}
