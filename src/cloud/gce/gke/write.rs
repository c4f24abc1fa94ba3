//! A planned write to one of GKE's objects.

use anyhow::{Context as _, Result};
use serde_json::Value;

use super::objects::{Kind, Whole};
use crate::{
    cloud::Controller,
    plan::Change,
    runtime::{client::Reply, patch},
};

#[derive(Debug, PartialEq)]
pub struct Write {
    pub kind: Kind,
    pub name: String,
    /// The object as the planner saw it.
    pub seen: Value,
    /// A merge patch: of the status alone, or of anything else.
    pub patch: Value,
}

impl Write {
    pub fn new<Spec: Default, Status: Default>(kind: Kind, object: &Whole<Spec, Status>, patch: Value) -> Self {
        Self { kind, name: object.name().into(), seen: object.json.clone(), patch }
    }

    fn describe(&self, before: &Value, after: &Value) -> Change {
        differences(Change::update(self.kind.name, self.name.clone()), "", before, after)
    }
}

/// Stops at the first failure. A write fails if another writer has changed the object since it was seen.
pub async fn apply(
    writes: &[Write],
    controller: &Controller,
    written: impl Fn(&Write, &Reply) -> Result<()>,
) -> Result<()> {
    let mut done: Vec<(&Write, Value)> = Vec::new();
    for write in writes {
        let earlier = done.iter().rfind(|(earlier, _)| (&earlier.kind, &earlier.name) == (&write.kind, &write.name));
        let before = earlier.map_or(&write.seen, |(_, left)| left);
        let mut after = before.clone();
        patch::apply(&mut after, &write.patch);
        if controller.mode.admits(&write.describe(before, &after)) {
            let path = write.kind.resource.object("", &write.name);
            let path = if write.patch.get("status").is_some() { path.join("status") } else { path };
            let reply = controller.client.replace(&path, &after).await;
            let reply = reply.with_context(|| format!("write {} {}", write.kind.name, write.name))?;
            written(write, &reply)?;
            after = reply.parse()?;
        }
        done.push((write, after));
    }
    Ok(())
}

fn differences(change: Change, path: &str, old: &Value, new: &Value) -> Change {
    let Value::Object(changed) = patch::diff(old, new) else {
        let (old, new) = (show(old), show(new));
        return if old.is_none() && new.is_none() { change } else { change.field(path, old, new) };
    };
    changed.keys().fold(change, |change, key| {
        differences(change, format!("{path}.{key}").trim_start_matches('.'), &old[key], &new[key])
    })
}

/// `None` for what is absent or empty.
fn show(value: &Value) -> Option<String> {
    let text = |value: &Value| show(value).unwrap_or_default();
    let shown = match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(","),
        condition if condition.get("reason").is_some() => {
            format!("{}={} ({})", text(&condition["type"]), text(&condition["status"]), text(&condition["reason"]))
        }
        named if named.get("name").is_some() => text(&named["name"]),
        other => other.to_string(),
    };
    Some(shown).filter(|shown| !shown.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_write_is_described_field_by_field() {
        let old = json!({ "spec": { "vpc": "a", "vpcSubnet": "s", "deviceMode": "RDMA" } });
        let ready = json!({ "type": "Ready", "status": "True", "reason": "GNPReady" });
        let new =
            json!({ "spec": { "vpc": "b", "vpcSubnet": "s" }, "status": { "conditions": [ready], "networkName": "" } });
        assert_eq!(
            differences(Change::update("Set", "x"), "", &old, &new).to_string(),
            "update Set x: spec.deviceMode -RDMA; spec.vpc a -> b; status.conditions +Ready=True (GNPReady)"
        );
    }
}
