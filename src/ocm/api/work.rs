//! ManifestWork on the hub, and the AppliedManifestWork that records it on the managed cluster.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use crate::runtime::{
    client::Resource,
    conditions::Condition,
    crd::{self, Definition, Scope},
    object::Object,
};

const GROUP: &str = "work.open-cluster-management.io";
pub const API_VERSION: &str = "work.open-cluster-management.io/v1";
pub const MANIFEST_WORKS: Resource = Resource::new(GROUP, "v1", "manifestworks");
pub const APPLIED_WORKS: Resource = Resource::new(GROUP, "v1", "appliedmanifestworks");
pub const APPLIED_WORK_KIND: &str = "AppliedManifestWork";
pub const WORK_FINALIZER: &str = "cluster.open-cluster-management.io/manifest-work-cleanup";
pub const APPLIED_WORK_FINALIZER: &str = "cluster.open-cluster-management.io/applied-manifest-work-cleanup";

const SUBDOMAIN: &str = r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$";

pub type AppliedWork = Object<AppliedWorkSpec, AppliedWorkStatus>;

/// The objects that should exist on the managed cluster, and how to treat them.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkSpec {
    /// The objects.
    pub workload: Workload,
    /// What becomes of them when they leave the work, or the work is deleted.
    pub delete_option: DeleteOption,
    /// Options for single objects. For each option, the first matching entry that sets it counts.
    pub manifest_configs: Vec<ManifestConfig>,
    /// An account on the managed cluster whose rights limit what this work may apply.
    pub executor: Option<Executor>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Workload {
    /// Whole Kubernetes objects, of any kind.
    #[schemars(with = "Vec<crd::EmbeddedObject>")]
    pub manifests: Vec<Box<RawValue>>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DeleteOption {
    /// `Foreground` deletes every object, `Orphan` none, `SelectivelyOrphan` all but those listed.
    #[schemars(extend("default" = "Foreground"))]
    pub propagation_policy: Propagation,
    /// The objects that `SelectivelyOrphan` leaves behind.
    pub selectively_orphans: Orphans,
    /// The hub deletes the work this long after it is complete.
    pub ttl_seconds_after_finished: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq)]
pub enum Propagation {
    #[default]
    Foreground,
    Orphan,
    SelectivelyOrphan,
}

impl DeleteOption {
    /// Whether the object goes when the work does.
    pub fn owns(&self, object: &ObjectId) -> bool {
        match self.propagation_policy {
            Propagation::Foreground => true,
            Propagation::Orphan => false,
            Propagation::SelectivelyOrphan => !self.selectively_orphans.orphaning_rules.contains(object),
        }
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Orphans {
    /// Exact matches; there are no wildcards here.
    pub orphaning_rules: Vec<ObjectId>,
}

/// Names an object on the managed cluster.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, JsonSchema, Ord, PartialEq, PartialOrd, Serialize)]
pub struct ObjectId {
    /// Its API group; empty for the core group.
    #[serde(default)]
    pub group: String,
    /// The plural name of its resource.
    pub resource: String,
    /// Its namespace; empty if it is cluster-scoped.
    #[serde(default)]
    pub namespace: String,
    /// Its name.
    pub name: String,
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { group, resource, namespace, name } = self;
        let (dot, slash) = (if group.is_empty() { "" } else { "." }, if namespace.is_empty() { "" } else { "/" });
        write!(f, "{resource}{dot}{group} {namespace}{slash}{name}")
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ManifestConfig {
    /// The objects that this entry covers. `*` in the namespace or name stands for any text.
    pub resource_identifier: ObjectId,
    /// How they are written.
    pub update_strategy: Option<UpdateStrategy>,
    /// Fields to report back in the work's status.
    #[serde(default)]
    pub feedback_rules: Vec<FeedbackRule>,
    /// Whether feedback should follow a watch or a timer.
    #[serde(default)]
    #[schemars(extend("default" = "Poll", "enum" = ["Poll", "Watch"]))]
    #[expect(dead_code, reason = "every object is watched, which satisfies both")]
    pub feedback_scrape_type: String,
    /// Conditions to derive from the live objects.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["condition"]))]
    pub condition_rules: Vec<ConditionRule>,
}

#[derive(Clone, Debug, Deserialize, Hash, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpdateStrategy {
    /// `Update` replaces, `CreateOnly` never changes, `ServerSideApply` merges, `ReadOnly` only reports.
    #[serde(rename = "type")]
    #[schemars(extend("default" = "Update"))]
    pub kind: StrategyKind,
    /// Options for `ServerSideApply`.
    #[serde(default)]
    pub server_side_apply: ServerSideApply,
}

#[derive(Clone, Copy, Debug, Deserialize, Hash, JsonSchema, PartialEq)]
pub enum StrategyKind {
    Update,
    CreateOnly,
    ServerSideApply,
    ReadOnly,
}

#[derive(Clone, Debug, Default, Deserialize, Hash, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ServerSideApply {
    /// The field manager to apply as.
    #[schemars(pattern("^work-agent"), extend("default" = "work-agent"))]
    pub field_manager: String,
    /// Takes fields that another manager owns, where otherwise the manifest would fail.
    pub force: bool,
    /// Fields to leave to others.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["condition"]))]
    pub ignore_fields: Vec<IgnoreFields>,
}

#[derive(Clone, Debug, Deserialize, Hash, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct IgnoreFields {
    /// `OnSpokePresent`: set only at creation. `OnSpokeChange`: set again only when the manifest changes.
    #[schemars(extend("default" = "OnSpokePresent", "enum" = ["OnSpokePresent", "OnSpokeChange"]))]
    pub condition: String,
    /// The fields, as `JSONPaths`.
    #[serde(default)]
    pub json_paths: Vec<String>,
    /// The fields, as JSON pointers.
    #[serde(default)]
    pub json_pointers: Vec<String>,
    /// The fields, as jq paths.
    #[serde(default)]
    pub jq_path_expressions: Vec<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FeedbackRule {
    /// `WellKnownStatus` reports the usual fields of a Deployment, `DaemonSet`, Job or Pod.
    #[serde(rename = "type")]
    pub kind: FeedbackKind,
    /// The fields that `JSONPaths` reports.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub json_paths: Vec<FeedbackPath>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
pub enum FeedbackKind {
    WellKnownStatus,
    #[serde(rename = "JSONPaths")]
    JsonPaths,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct FeedbackPath {
    /// What the value is called in the status.
    pub name: String,
    /// A path in kubectl's dialect, from the object's root and without braces.
    pub path: String,
    /// If set, the object must have this API version.
    #[serde(default)]
    pub version: String,
}

#[derive(Clone, Debug, Deserialize, Hash, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.type != 'CEL' || self.condition != \"\"",
    "message": "Condition is required for CEL rules",
}]))]
pub struct ConditionRule {
    /// The type of the condition to set.
    pub condition: String,
    /// Whether the rule is built in or given in CEL.
    #[serde(rename = "type")]
    #[schemars(extend("enum" = ["WellKnownConditions", "CEL"]))]
    pub kind: String,
    /// Expressions over `object`. The condition is True when all of them are.
    #[serde(default)]
    pub cel_expressions: Vec<String>,
    /// The condition's message.
    #[serde(default)]
    pub message: String,
    /// An expression over `object` and `result` that gives the message instead.
    #[serde(default)]
    pub message_expression: String,
}

#[derive(Clone, Debug, Deserialize, Hash, JsonSchema)]
pub struct Executor {
    /// Whose rights count.
    pub subject: Option<ExecutorSubject>,
}

#[derive(Clone, Debug, Deserialize, Hash, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExecutorSubject {
    /// The kind of subject.
    #[serde(rename = "type")]
    #[schemars(extend("enum" = ["ServiceAccount"]))]
    pub kind: String,
    /// The account.
    pub service_account: Option<ServiceAccount>,
}

#[derive(Clone, Debug, Deserialize, Hash, JsonSchema)]
pub struct ServiceAccount {
    /// Its namespace.
    #[schemars(length(min = 1, max = 253), pattern(SUBDOMAIN))]
    pub namespace: String,
    /// Its name.
    #[schemars(length(min = 1, max = 253), pattern(SUBDOMAIN))]
    pub name: String,
}

/// What the agent found on the managed cluster.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkStatus {
    /// The state of the work as a whole.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The state of each object.
    pub resource_status: ResourceStatus,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
pub struct ResourceStatus {
    /// One entry for each manifest, in the spec's order.
    pub manifests: Vec<ManifestStatus>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["conditions", "resourceMeta"]))]
pub struct ManifestStatus {
    /// Which object this is.
    pub resource_meta: ResourceMeta,
    /// Whether it is applied and present.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// What its feedback rules found.
    pub status_feedback: Feedback,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
#[schemars(extend("required" = ["ordinal"]))]
pub struct ResourceMeta {
    /// The manifest's place in the spec, from zero.
    pub ordinal: i32,
    /// The object's API group.
    pub group: String,
    /// Its API version.
    pub version: String,
    /// Its kind.
    pub kind: String,
    /// The plural name of its resource.
    pub resource: String,
    /// Its namespace; empty if it is cluster-scoped.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
pub struct Feedback {
    /// The values, in the order of the rules.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub values: Vec<FeedbackValue>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FeedbackValue {
    /// The name that the rule gave it.
    pub name: String,
    /// The value.
    pub field_value: FieldValue,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FieldValue {
    /// Which of the other fields is set.
    #[serde(rename = "type")]
    #[schemars(extend("enum" = ["Integer", "String", "Boolean", "JsonRaw"]))]
    pub kind: String,
    /// A whole number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub integer: Option<i64>,
    /// Text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub string: Option<String>,
    /// True or false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boolean: Option<bool>,
    /// Anything else, as compact JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub json_raw: Option<String>,
}

/// Which work this stands for.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AppliedWorkSpec {
    /// The SHA-256 of the hub's address.
    pub hub_hash: String,
    /// The name of the ManifestWork on that hub.
    pub manifest_work_name: String,
    /// The agent that looks after it. No other agent evicts it.
    #[serde(default, rename = "agentID")]
    pub agent_id: String,
}

/// What the work has put on this cluster.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AppliedWorkStatus {
    /// The work's objects, and those that left it but are not gone yet.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub applied_resources: Vec<AppliedResource>,
    /// Since when the work has been missing from the hub. After a grace period its objects are deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "crd::DateTime")]
    pub eviction_start_time: Option<Time>,
}

// The order of the fields is the order of the list.
#[derive(Clone, Debug, Deserialize, Eq, JsonSchema, Ord, PartialEq, PartialOrd, Serialize)]
pub struct AppliedResource {
    /// The object's API group.
    #[serde(default)]
    pub group: String,
    /// The API version that it was applied in.
    pub version: String,
    /// The plural name of its resource.
    pub resource: String,
    /// Its namespace; empty if it is cluster-scoped.
    #[serde(default)]
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// The instance that was applied. Another of the same name is never deleted.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub uid: String,
}

impl AppliedResource {
    pub fn new(object: &ObjectId, version: &str, uid: &str) -> Self {
        let ObjectId { group, resource, namespace, name } = object.clone();
        Self { group, version: version.into(), resource, namespace, name, uid: uid.into() }
    }

    pub fn id(&self) -> ObjectId {
        let Self { group, resource, namespace, name, .. } = self.clone();
        ObjectId { group, resource, namespace, name }
    }
}

impl ResourceMeta {
    pub fn id(&self) -> ObjectId {
        let Self { group, resource, namespace, name, .. } = self.clone();
        ObjectId { group, resource, namespace, name }
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.clone() } else { format!("{}/{}", self.group, self.version) }
    }
}

pub fn work_definition() -> Value {
    Definition {
        resource: MANIFEST_WORKS,
        kind: "ManifestWork",
        description: "Objects for the managed cluster that this namespace is named after.",
        scope: Scope::Namespaced,
        spec: crd::schema::<WorkSpec>(),
        status: Some(crd::schema::<WorkStatus>()),
    }
    .build()
}

pub fn applied_work_definition() -> Value {
    Definition {
        resource: APPLIED_WORKS,
        kind: APPLIED_WORK_KIND,
        description: "The agent's record of a ManifestWork, and the owner of that work's objects.",
        scope: Scope::Cluster,
        spec: crd::schema::<AppliedWorkSpec>(),
        status: Some(crd::schema::<AppliedWorkStatus>()),
    }
    .build()
}
