//! The DiskConfig resource as users write it. Doc comments here become the descriptions in its CRD.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::runtime::{
    client::Resource,
    conditions::Condition,
    crd::{self, Definition, Scope},
};

pub const API_VERSION: &str = "discoblocks.ondat.io/v1";
pub const DISK_CONFIGS: Resource = Resource::new("discoblocks.ondat.io", "v1", "diskconfigs");
pub const DEFAULT_PATTERN: &str = "/media/discoblocks/<name>-%d";

pub type Labels = BTreeMap<String, String>;

/// Which pods get a disk, what it is like, and how it grows.
#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["podSelector"]))]
pub struct Spec {
    /// The class of every disk. It must allow volume expansion, and cannot be changed.
    pub storage_class_name: String,
    /// The size of each new disk. It cannot be lowered.
    #[schemars(with = "crd::Quantity")]
    pub capacity: Value,
    /// Where disks are mounted. One %d stands for the disk's index; without it, later disks get a suffix.
    #[schemars(pattern(r"^/(.*)"))]
    pub mount_point_pattern: String,
    /// The access modes of every claim.
    pub access_modes: Vec<String>,
    /// ReadWriteOnce gives each pod a new disk, ReadWriteSame all pods one disk, and ReadWriteDaemon each node one.
    pub availability_mode: Mode,
    /// The nodes on which the pods may run.
    pub node_selector: Option<Selector>,
    /// Labels that a pod must have to get a disk. If empty, every pod of the namespace gets one.
    pub pod_selector: Labels,
    /// When and how far disks grow.
    pub policy: Option<Policy>,
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            storage_class_name: String::new(),
            capacity: json!("1Gi"),
            mount_point_pattern: DEFAULT_PATTERN.into(),
            access_modes: vec!["ReadWriteOnce".into()],
            availability_mode: Mode::PerPod,
            node_selector: None,
            pod_selector: Labels::new(),
            policy: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum Mode {
    #[serde(rename = "ReadWriteSame")]
    Shared,
    #[serde(rename = "ReadWriteOnce")]
    PerPod,
    #[serde(rename = "ReadWriteDaemon")]
    PerNode,
}

#[derive(Default, Deserialize, JsonSchema, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    /// Requirements that must all hold.
    pub match_expressions: Vec<Requirement>,
    /// Labels that must all be there.
    pub match_labels: Labels,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Requirement {
    /// The label's key.
    pub key: String,
    /// In, NotIn, Exists or DoesNotExist.
    pub operator: String,
    /// The values for In and NotIn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

#[derive(Deserialize, JsonSchema, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Policy {
    /// How full the newest disk must be for a step, as df counts.
    #[schemars(with = "crd::Integer", range(min = 50, max = 100))]
    pub upscale_trigger_percentage: u8,
    /// The size past which a disk does not grow. Zero means no limit.
    #[schemars(with = "crd::Quantity")]
    pub maximum_capacity_of_disk: Value,
    /// How many disks a pod may get, the first included.
    #[schemars(with = "crd::Integer", range(min = 1, max = 150))]
    pub maximum_number_of_disks: u8,
    /// How much a disk grows in one step.
    #[schemars(with = "crd::Quantity")]
    pub extend_capacity: Value,
    /// The least time between steps, and before the first: 10s or more.
    pub cool_down: String,
    /// Stops scaling. New pods still get their disks.
    pub pause: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            upscale_trigger_percentage: 80,
            maximum_capacity_of_disk: json!("1000Gi"),
            maximum_number_of_disks: 1,
            extend_capacity: json!("1Gi"),
            cool_down: "5m".into(),
            pause: false,
        }
    }
}

/// The state of the disks.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Status {
    /// One for each claim. The type is the claim's phase, and the message is its name.
    pub conditions: Vec<Condition>,
}

pub fn definition() -> Value {
    let mut spec = crd::schema::<Spec>();
    // The one zero value that Discoblocks states as a default.
    spec["properties"]["policy"]["properties"]["pause"]["default"] = json!(false);
    Definition {
        resource: DISK_CONFIGS,
        kind: "DiskConfig",
        description: "Gives matching pods a disk, and grows it before it fills.",
        scope: Scope::Namespaced,
        spec,
        status: Some(crd::schema::<Status>()),
    }
    .build()
}
