//! What is read of Networks and `GKENetworkParamSets`, and the watches that every reader shares.

use std::{convert::Infallible, ops::Deref, sync::Arc};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error as _},
};
use serde_json::Value;

use crate::{
    cloud::Feed,
    plan::Report,
    runtime::{
        cache::Cache,
        client::{Client, Resource},
        conditions::Condition,
        events::Reference,
        object::Object,
        patch,
        watch::Watch,
    },
};

pub const GROUP: &str = "networking.gke.io";
pub const NETWORKS: Kind = Kind { name: "Network", resource: Resource::new(GROUP, "v1", "networks") };
pub const SETS: Kind = Kind { name: "GKENetworkParamSet", resource: Resource::new(GROUP, "v1", "gkenetworkparamsets") };

#[derive(Clone, Debug, PartialEq)]
pub struct Kind {
    pub name: &'static str,
    pub resource: Resource,
}

impl Kind {
    fn watch(&self, client: &Client) -> Watch {
        Watch::new(client, self.resource.collection(""))
    }
}

/// An object with all of its JSON. The Go program's role allows `update` and not `patch`, so a write sends it whole.
#[derive(Clone, Debug, PartialEq)]
pub struct Whole<Spec: Default, Status: Default> {
    view: Object<Spec, Status>,
    pub json: Value,
}

impl<Spec: Default, Status: Default> Whole<Spec, Status> {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    /// In UTC and to the second, so it sorts as text.
    pub fn created(&self) -> &str {
        self.json["metadata"]["creationTimestamp"].as_str().unwrap_or_default()
    }

    pub fn reference(&self, kind: &Kind) -> Reference {
        let (name, uid) = (self.metadata.name.clone(), self.metadata.uid.clone());
        Reference { api_version: format!("{GROUP}/v1"), kind: kind.name.into(), namespace: String::new(), name, uid }
    }
}

impl<Spec: Default + DeserializeOwned, Status: Default + DeserializeOwned> Whole<Spec, Status> {
    /// What a planned write will make of it.
    pub fn patched(&self, changes: &Value) -> Self {
        let mut json = self.json.clone();
        patch::apply(&mut json, changes);
        Self::deserialize(json).expect("planners keep each field's type")
    }
}

impl<Spec: Default, Status: Default> Deref for Whole<Spec, Status> {
    type Target = Object<Spec, Status>;

    fn deref(&self) -> &Self::Target {
        &self.view
    }
}

impl<'de, Spec: Default + DeserializeOwned, Status: Default + DeserializeOwned> Deserialize<'de>
    for Whole<Spec, Status>
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut json = Value::deserialize(deserializer)?;
        // The server keeps them through an update that has none.
        if let Some(metadata) = json.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.remove("managedFields");
        }
        Ok(Self { view: Object::deserialize(&json).map_err(D::Error::custom)?, json })
    }
}

pub type ParamSet = Whole<Params, SetStatus>;

/// As in Go, an empty field is an absent one.
#[derive(Clone, Debug, Default, Deserialize, Hash, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Params {
    pub vpc: String,
    pub vpc_subnet: String,
    pub device_mode: String,
    pub network_attachment: String,
    #[serde(rename = "podIPv4Ranges")]
    pub pod_ranges: RangeNames,
}

#[derive(Clone, Debug, Default, Deserialize, Hash, PartialEq)]
#[serde(default)]
pub struct RangeNames {
    #[serde(rename = "rangeNames")]
    pub names: Vec<String>,
}

impl Params {
    pub fn is_device(&self) -> bool {
        !self.device_mode.is_empty()
    }

    pub fn is_attachment(&self) -> bool {
        !self.network_attachment.is_empty()
    }

    pub fn has_ranges(&self) -> bool {
        !self.pod_ranges.names.is_empty()
    }
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct SetStatus {
    pub conditions: Vec<Condition>,
    pub network_name: String,
    #[serde(rename = "podCIDRs")]
    pub pod_cidrs: Blocks,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct Blocks {
    #[serde(rename = "cidrBlocks")]
    pub blocks: Vec<String>,
}

pub type Network = Whole<NetworkSpec, NetworkStatus>;

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct NetworkSpec {
    #[serde(rename = "type")]
    pub kind: NetworkType,
    parameters_ref: ParametersRef,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
pub enum NetworkType {
    L3,
    Device,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
struct ParametersRef {
    kind: String,
    name: String,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct NetworkStatus {
    pub conditions: Vec<Condition>,
}

impl Network {
    /// `None` if its parameters are of another kind, or it has none.
    pub fn set_name(&self) -> Option<&str> {
        let ParametersRef { kind, name } = &self.spec.parameters_ref;
        kind.eq_ignore_ascii_case(SETS.name).then_some(name.as_str())
    }

    /// The Go program's allocator goes by this, whatever the kind.
    pub fn parameters_name(&self) -> &str {
        &self.spec.parameters_ref.name
    }
}

/// The cluster's Networks and their parameters.
#[derive(Clone)]
pub struct Catalog {
    pub(super) networks: Arc<Feed<Network>>,
    pub(super) sets: Arc<Feed<ParamSet>>,
}

impl Default for Catalog {
    fn default() -> Self {
        Self { networks: Feed::new(Cache::default()), sets: Feed::new(Cache::default()) }
    }
}

impl Catalog {
    pub async fn listed(&self) {
        tokio::join!(self.networks.listed(), self.sets.listed());
    }

    /// Lists both kinds once, for a plan. `None` if one cannot be read.
    pub async fn fill(&self, client: &Client, report: &Report) -> Option<()> {
        let (networks, sets) = (NETWORKS.watch(client), SETS.watch(client));
        let networks = report.read("Networks", self.networks.fill(&networks)).await;
        networks.and(report.read("GKENetworkParamSets", self.sets.fill(&sets)).await)
    }

    pub async fn follow(self, client: Client) -> Infallible {
        tokio::select! {
            never = self.networks.follow(NETWORKS.watch(&client)) => never,
            never = self.sets.follow(SETS.watch(&client)) => never,
        }
    }
}
