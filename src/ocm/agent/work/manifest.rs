//! One manifest of a work, with the object that it names and the options that apply to it.

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, value::RawValue};

use super::discovery::Discovery;
use crate::{
    ocm::api::work::{ConditionRule, FeedbackRule, ManifestConfig, ObjectId, ResourceMeta, UpdateStrategy},
    runtime::object::SERVER_METADATA,
};

/// Kinds that others depend on come first. Any other kind comes last.
const ORDER: [&[&str]; 7] = [
    &[
        "Namespace",
        "CustomResourceDefinition",
        "PriorityClass",
        "StorageClass",
        "PersistentVolume",
        "PodSecurityPolicy",
    ],
    &["ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"],
    &["ServiceAccount", "NetworkPolicy", "ResourceQuota", "LimitRange", "PodDisruptionBudget"],
    &["Secret", "ConfigMap", "PersistentVolumeClaim"],
    &["Service"],
    &[
        "Pod",
        "ReplicationController",
        "ReplicaSet",
        "Deployment",
        "DaemonSet",
        "StatefulSet",
        "HorizontalPodAutoscaler",
        "Job",
        "CronJob",
    ],
    &[
        "APIService",
        "MutatingWebhookConfiguration",
        "ValidatingWebhookConfiguration",
        "ValidatingAdmissionPolicy",
        "ValidatingAdmissionPolicyBinding",
    ],
];

pub struct Manifest {
    pub meta: ResourceMeta,
    /// The object, or why it is unclear which object is meant.
    pub id: Result<ObjectId>,
    pub body: Value,
}

impl Manifest {
    pub async fn resolve(ordinal: usize, json: &RawValue, discovery: &Discovery) -> Self {
        let ordinal = ordinal.try_into().unwrap_or(i32::MAX);
        let body: Value = match serde_json::from_str(json.get()) {
            Ok(body) => body,
            Err(error) => {
                let meta = ResourceMeta { ordinal, ..ResourceMeta::default() };
                return Self { meta, id: Err(error).context("read the manifest"), body: Value::Null };
            }
        };
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let api_version = text(&body["apiVersion"]);
        let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
        let mut meta = ResourceMeta {
            ordinal,
            group: group.into(),
            version: version.into(),
            kind: text(&body["kind"]),
            resource: String::new(),
            namespace: text(&body["metadata"]["namespace"]),
            name: text(&body["metadata"]["name"]),
        };
        Self { id: locate(&mut meta, discovery).await, meta, body }
    }

    /// An object that is only reported on, as an earlier status names it.
    pub fn reported(meta: ResourceMeta) -> Self {
        let id = (!meta.resource.is_empty() && !meta.name.is_empty()).then(|| meta.id());
        Self { id: id.context("the manifest was never applied"), meta, body: Value::Null }
    }

    pub fn rank(&self) -> usize {
        ORDER.iter().position(|kinds| kinds.contains(&self.meta.kind.as_str())).unwrap_or(ORDER.len())
    }

    /// Whether this manifest, which could not be resolved, may be meant for `object`.
    pub fn might_be(&self, object: &ObjectId) -> bool {
        self.id.is_err() && (self.meta.name.is_empty() || self.meta.name == object.name)
    }
}

async fn locate(meta: &mut ResourceMeta, discovery: &Discovery) -> Result<ObjectId> {
    ensure!(!meta.version.is_empty() && !meta.kind.is_empty(), "the manifest needs apiVersion and kind");
    let served = discovery.resolve(&meta.group, &meta.version, &meta.kind).await?;
    meta.resource = served.plural;
    if !served.namespaced {
        meta.namespace.clear();
    }
    ensure!(!meta.name.is_empty(), "the manifest needs metadata.name");
    ensure!(!served.namespaced || !meta.namespace.is_empty(), "a {} needs metadata.namespace", meta.kind);
    Ok(meta.id())
}

/// `body` as it can be sent.
pub fn sendable(mut body: Value, id: &ObjectId) -> Value {
    if let Some(Value::Object(metadata)) = body.get_mut("metadata") {
        metadata.retain(|key, _| {
            !SERVER_METADATA.contains(&key.as_str()) && (key != "namespace" || !id.namespace.is_empty())
        });
    }
    body
}

/// For each option, the first matching entry that sets it.
pub struct Config<'a> {
    pub strategy: Option<&'a UpdateStrategy>,
    pub feedback: &'a [FeedbackRule],
    pub conditions: &'a [ConditionRule],
}

impl<'a> Config<'a> {
    pub fn find(configs: &'a [ManifestConfig], object: &ObjectId) -> Self {
        let matching = configs.iter().filter(|ManifestConfig { resource_identifier: pattern, .. }| {
            (&pattern.group, &pattern.resource) == (&object.group, &object.resource)
                && matches(&pattern.namespace, &object.namespace)
                && matches(&pattern.name, &object.name)
        });
        Self {
            strategy: matching.clone().find_map(|config| config.update_strategy.as_ref()),
            feedback: matching
                .clone()
                .map(|config| &*config.feedback_rules)
                .find(|r| !r.is_empty())
                .unwrap_or_default(),
            conditions: matching.map(|config| &*config.condition_rules).find(|r| !r.is_empty()).unwrap_or_default(),
        }
    }
}

/// `*` stands for any text.
fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail));
    between.and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text_and_nothing_else_is_special() {
        for (pattern, text) in
            [("*", ""), ("", ""), ("web-*", "web-"), ("*-db", "a-db"), ("a*b*c", "abxbc"), ("**", "x")]
        {
            assert!(matches(pattern, text), "{pattern} {text}");
        }
        for (pattern, text) in [("", "a"), ("a.c", "abc"), ("ab*ba", "aba"), ("a*b*c", "acb"), ("*x*x*", "x")] {
            assert!(!matches(pattern, text), "{pattern} {text}");
        }
    }
}
