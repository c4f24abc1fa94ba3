//! What the plans of the operator and the agent share: which parts of a status count as a change.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    plan::{Field, Rehearsals, Report, diff},
    runtime::client::Connection,
};

/// While one of these is False, objects are not being kept.
const VITAL: [&str; 2] = ["Applied", "ReadyToApply"];

pub fn rehearsals<'a>(report: &'a Report, cluster: &Connection) -> Rehearsals<'a> {
    let mut rehearsals = Rehearsals::new(report, cluster);
    rehearsals.status = status;
    rehearsals
}

/// Something that would begin to fail, and an add-on's registrations, by which the hub grants it rights.
fn status(before: &Value, after: &Value) -> Vec<Field> {
    let (before, after) = (&before["status"], &after["status"]);
    let known = failures(before);
    let begun = failures(after).into_iter().filter(|(name, _)| !known.contains_key(name));
    let begun = begun.map(|(name, message)| Field { name, old: None, new: Some(format!("False: {message}")) });
    let mut fields: Vec<_> = begun.collect();
    if !after.is_null() {
        fields.extend(diff::fields_at("status.registrations", &before["registrations"], &after["registrations"]));
    }
    fields
}

fn failures(status: &Value) -> BTreeMap<String, &str> {
    let manifests = status["resourceStatus"]["manifests"].as_array().into_iter().flatten().enumerate();
    let manifests = manifests.map(|(at, manifest)| (format!("status.resourceStatus.manifests[{at}]"), manifest));
    let mut found = BTreeMap::new();
    for (path, holder) in manifests.chain([("status".to_owned(), status)]) {
        for condition in holder["conditions"].as_array().into_iter().flatten().filter(|it| it["status"] == "False") {
            let kind = VITAL.iter().find(|kind| condition["type"] == **kind);
            let message = condition["message"].as_str().unwrap_or_default();
            found.extend(kind.map(|kind| (format!("{path}.conditions[{kind}]"), message)));
        }
    }
    found
}
