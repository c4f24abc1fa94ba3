//! A DiskConfig, with its quantities and durations parsed.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::Raw;
use crate::{
    disk_config::api::{DEFAULT_PATTERN, Labels, Mode, Policy, Requirement, Selector, Spec, Status},
    runtime::{conditions::Condition, flags, quantity::Quantity},
};

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(from = "Raw<Spec, Status>")]
pub struct Config {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub version: String,
    pub is_deleting: bool,
    pub class: String,
    pub pattern: String,
    pub pod_selector: Box<[(String, String)]>,
    /// An object that was stored without the webhook may be invalid. The error names the field.
    pub settings: Result<Settings, String>,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub capacity: Quantity,
    pub access_modes: Vec<String>,
    pub mode: Mode,
    /// Discoblocks stored expressions unchecked. A bad one must not keep running pods' disks from growing.
    pub node_requirements: Result<Vec<Requirement>, String>,
    pub trigger_percent: u8,
    pub step: Quantity,
    pub size_limit: Option<Quantity>,
    pub disk_limit: usize,
    pub cool_down: Duration,
    pub is_paused: bool,
}

impl Config {
    /// As in Discoblocks, an empty value also matches a missing label.
    pub fn selects(&self, labels: &Labels) -> bool {
        let has = |(key, wanted): &(String, String)| labels.get(key).map_or("", String::as_str) == wanted;
        !self.is_deleting && self.pod_selector.iter().all(has)
    }

    /// The settings, and the nodes that a new pod may run on.
    pub fn for_new_pods(&self) -> Result<(&Settings, &[Requirement]), String> {
        let settings = self.settings.as_ref().map_err(String::clone)?;
        Ok((settings, settings.node_requirements.as_deref().map_err(String::clone)?))
    }

    pub fn mount_point(&self, index: u32) -> String {
        match self.pattern.split_once("%d") {
            Some((before, after)) if self.pattern == DEFAULT_PATTERN => {
                format!("{}{index}{after}", before.replace("<name>", &self.name))
            }
            Some((before, after)) => format!("{before}{index}{after}"),
            None if index == 0 => self.pattern.clone(),
            None => format!("{}-{index}", self.pattern),
        }
    }
}

impl From<Raw<Spec, Status>> for Config {
    fn from(Raw { metadata, spec, mut status }: Raw<Spec, Status>) -> Self {
        status.conditions.shrink_to_fit();
        Self {
            settings: Settings::parse(&spec),
            namespace: metadata.namespace,
            name: metadata.name,
            uid: metadata.uid,
            version: metadata.resource_version,
            is_deleting: metadata.deletion_timestamp.is_some(),
            class: spec.storage_class_name,
            pattern: spec.mount_point_pattern,
            pod_selector: spec.pod_selector.into_iter().collect(),
            conditions: status.conditions,
        }
    }
}

impl Settings {
    fn parse(spec: &Spec) -> Result<Self, String> {
        // The API server fills in no defaults below a field that is absent.
        let defaults = Policy::default();
        let policy = spec.policy.as_ref().unwrap_or(&defaults);
        let size_limit = size("spec.policy.maximumCapacityOfDisk", &policy.maximum_capacity_of_disk)?;
        Ok(Self {
            capacity: size("spec.capacity", &spec.capacity)?,
            access_modes: if spec.access_modes.is_empty() {
                Spec::default().access_modes
            } else {
                spec.access_modes.clone()
            },
            mode: spec.availability_mode,
            node_requirements: spec.node_selector.as_ref().map_or(Ok(Vec::new()), requirements),
            trigger_percent: policy.upscale_trigger_percentage,
            step: size("spec.policy.extendCapacity", &policy.extend_capacity)?,
            size_limit: Some(size_limit).filter(|limit| *limit != Quantity::default()),
            disk_limit: policy.maximum_number_of_disks.into(),
            cool_down: flags::duration(&policy.cool_down).map_err(|error| format!("spec.policy.coolDown: {error}"))?,
            is_paused: policy.pause,
        })
    }
}

fn size(field: &str, written: &Value) -> Result<Quantity, String> {
    let size = Quantity::from_json(written).filter(|size| *size >= Quantity::default());
    size.ok_or_else(|| format!("{field}: {written} is not a size, such as 10Gi"))
}

fn requirements(selector: &Selector) -> Result<Vec<Requirement>, String> {
    for (at, Requirement { operator, values, .. }) in selector.match_expressions.iter().enumerate() {
        if !matches!((operator.as_str(), values.len()), ("In" | "NotIn", 1..) | ("Exists" | "DoesNotExist", 0)) {
            return Err(format!(
                "spec.nodeSelector.matchExpressions[{at}]: write In or NotIn with values, or Exists or DoesNotExist \
                 without"
            ));
        }
    }
    let labels = selector.match_labels.iter().map(|(key, value)| Requirement {
        key: key.clone(),
        operator: "In".into(),
        values: vec![value.clone()],
    });
    Ok(labels.chain(selector.match_expressions.iter().cloned()).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::disk_config::observed::samples::config;

    #[test]
    fn a_pattern_gives_each_disk_a_path() {
        for (spec, paths) in [
            (json!({ "mountPointPattern": "/data/d-%d" }), ["/data/d-0", "/data/d-1"]),
            (json!({ "mountPointPattern": "/data" }), ["/data", "/data-1"]),
            (json!({ "mountPointPattern": "/%s/%d/100%" }), ["/%s/0/100%", "/%s/1/100%"]),
            (json!({}), ["/media/discoblocks/data-0", "/media/discoblocks/data-1"]),
        ] {
            assert_eq!([0, 1].map(|index| config(&spec).mount_point(index)), paths);
        }
    }

    #[test]
    fn every_label_must_match_and_an_empty_value_matches_a_missing_one() {
        let labels = Labels::from([("app".into(), "db".into()), ("tier".into(), "back".into())]);
        for (selector, expected) in [
            (json!({}), true),
            (json!({ "app": "db" }), true),
            (json!({ "app": "db", "canary": "" }), true),
            (json!({ "app": "db", "tier": "front" }), false),
            (json!({ "tier": "" }), false),
        ] {
            assert_eq!(config(&json!({ "podSelector": selector })).selects(&labels), expected, "{selector}");
        }
    }
}
