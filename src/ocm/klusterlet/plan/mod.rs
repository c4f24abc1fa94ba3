//! What it takes to turn a live object into a wanted one. Nothing here touches the network.

use anyhow::{Context as _, Result};
use serde_json::{Value, json};

use super::object::{CLUSTER_ROLE_BINDING, DEFINITION, DEPLOYMENT, Id, ROLE_BINDING, SECRET, Wanted};
use crate::{
    ocm::update::{self, Content, Difference},
    runtime::{digest::fingerprint, patch},
};

/// Says which release of Open Cluster Management wrote a CRD, so that an older operator leaves it alone.
pub const VERSION_ANNOTATION: &str = "operator.open-cluster-management.io/version";
/// The release whose CRDs ours equal. It has nothing to do with deckhand's own version.
pub const MATCHED_RELEASE: &str = "1.3.0";

pub enum Change {
    Create(Value),
    Update(Value),
    /// Deletes and creates, for a field that cannot be updated.
    Recreate(Value),
}

/// What is known of the last write to a Deployment. The spec that was sent cannot be told from the live one,
/// which has defaults and whatever admission webhooks made of it.
#[derive(Clone, Copy, Default)]
pub struct LastWrite {
    pub generation: Option<i64>,
    /// A fingerprint of the spec. Only the process that wrote it has this.
    pub spec: Option<u64>,
}

pub fn change(wanted: &Wanted, live: Option<&Value>, last: LastWrite) -> Result<Option<Change>> {
    let Wanted { id, manifest } = wanted;
    if id.kind == DEFINITION {
        return definition(manifest, live);
    }
    let Some(live) = live else { return Ok(Some(Change::Create(update::created(manifest)?))) };
    if needs_recreating(id, manifest, live) {
        return Ok(Some(Change::Recreate(update::created(manifest)?)));
    }
    if manifest["aggregationRule"].is_object() {
        // Administrators may add selectors of their own.
        return Ok(None);
    }
    if id.kind == DEPLOYMENT {
        if !is_spec_in_place(manifest, live, last) {
            return Ok(Some(Change::Update(update::updated(manifest, live, Content::New)?)));
        }
        return Ok(merged(live, &json!({ "metadata": manifest["metadata"] })));
    }
    let updated = update::updated(manifest, live, Content::Unchanged)?;
    Ok(matters(&update::drift(&updated, live)).then_some(Change::Update(updated)))
}

fn matters(differences: &[Difference]) -> bool {
    differences.iter().any(|difference| !difference.is_cosmetic)
}

fn merged(live: &Value, changes: &Value) -> Option<Change> {
    let mut updated = live.clone();
    patch::apply(&mut updated, changes);
    (updated != *live).then_some(Change::Update(updated))
}

fn needs_recreating(id: &Id, manifest: &Value, live: &Value) -> bool {
    let differs = |field: &str| manifest[field] != live[field];
    match id.kind {
        SECRET => differs("type") || (live["immutable"] == true && differs("data")),
        ROLE_BINDING | CLUSTER_ROLE_BINDING => differs("roleRef"),
        _ => false,
    }
}

fn is_spec_in_place(manifest: &Value, live: &Value, last: LastWrite) -> bool {
    let is_untouched = last.generation.is_some() && live["metadata"]["generation"].as_i64() == last.generation;
    let (wanted, live) = (&manifest["spec"], &live["spec"]);
    is_untouched && last.spec.map_or_else(|| looks_the_same(wanted, live), |spec| spec == fingerprint(wanted))
}

/// For a spec that an earlier process wrote. Where a Klusterlet can take things away, more is a difference too.
fn looks_the_same(wanted: &Value, live: &Value) -> bool {
    let whole =
        ["metadata/labels", "spec/nodeSelector", "spec/tolerations", "spec/hostAliases", "spec/priorityClassName"];
    let at = |spec: &Value, path: &str| spec.pointer(&format!("/template/{path}")).cloned().unwrap_or_default();
    let resources = |spec| at(spec, "spec/containers/0/resources");
    whole.iter().all(|path| at(wanted, path) == at(live, path))
        && !matters(&update::missing_from(live, wanted))
        && !matters(&update::missing_from(&resources(wanted), &resources(live)))
}

fn definition(manifest: &Value, live: Option<&Value>) -> Result<Option<Change>> {
    let mut wanted = manifest.clone();
    wanted["metadata"]["annotations"][VERSION_ANNOTATION] = json!(MATCHED_RELEASE);
    let Some(live) = live else { return Ok(Some(Change::Create(wanted))) };
    if let Some(writer) = live["metadata"]["annotations"][VERSION_ANNOTATION].as_str().filter(|text| !text.is_empty()) {
        let hint = || format!("annotation {VERSION_ANNOTATION} is {writer:?}: write a version, or remove it");
        let writer = release(writer).with_context(hint)?;
        if Some(&writer) > release(MATCHED_RELEASE).as_ref() {
            return Ok(None);
        }
        if Some(writer) == release(MATCHED_RELEASE) {
            patch::apply(&mut wanted, &json!({ "metadata": { "annotations": { VERSION_ANNOTATION: null } } }));
        }
    }
    if meaning(&wanted["spec"]) == meaning(&live["spec"]) {
        return Ok(merged(live, &json!({ "metadata": wanted["metadata"] })));
    }
    Ok(Some(Change::Update(update::updated(&wanted, live, Content::New)?)))
}

/// The numbers of a version such as `v1.3.0-5-gabc`, which sort as releases do.
pub fn release(version: &str) -> Option<Vec<u64>> {
    let numbers = version.trim().trim_start_matches('v').split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
    let mut numbers: Vec<u64> = numbers.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    while numbers.pop_if(|last| *last == 0).is_some() {}
    Some(numbers)
}

/// A CRD's spec without its descriptions and the server's defaults.
fn meaning(spec: &Value) -> Value {
    fn strip(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|key, value| key != "description" || !value.is_string());
                if let Some(Value::Array(required)) = fields.get_mut("required") {
                    required.sort_by_key(ToString::to_string);
                }
                fields.values_mut().for_each(strip);
            }
            Value::Array(items) => items.iter_mut().for_each(strip),
            _ => {}
        }
    }
    let mut meaning = json!({ "conversion": { "strategy": "None" }, "preserveUnknownFields": false });
    patch::apply(&mut meaning, spec);
    strip(&mut meaning);
    meaning
}

#[cfg(test)]
mod tests;
