//! Compares the parameters that annotations set with a resource's attributes.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    cloud::alibaba::{
        api::Params,
        balancer::annotations::{Parameters, Place},
        nlb::live::Attributes,
    },
    plan::Change,
};

/// The cloud answers these in a letter case of its own.
const ANY_CASE: [&str; 4] = ["Scheduler", "HealthCheckType", "HttpCheckMethod", "IpVersionAffinityMode"];

/// Adds a field to `change` for each parameter that differs.
pub fn compare(change: Change, wanted: &Parameters, live: &Attributes) -> Change {
    let differing = wanted.iter().filter(|(name, value)| !is_same(name, value, live.get(**name)));
    differing.fold(change, |change, (name, value)| change.field(*name, live.get(*name).map(text), Some(text(value))))
}

fn is_same(name: &str, wanted: &Value, live: Option<&Value>) -> bool {
    match (wanted, live.filter(|live| !live.is_null())) {
        (_, None) => is_blank(wanted) || *wanted == false,
        (Value::Array(wanted), Some(Value::Array(live))) => {
            wanted.iter().map(text).collect::<BTreeSet<_>>() == live.iter().map(text).collect()
        }
        (_, Some(live)) if ANY_CASE.contains(&name) => text(wanted).eq_ignore_ascii_case(&text(live)),
        (_, Some(live)) => text(wanted) == text(live),
    }
}

/// `wanted`, and the present value of all else that an annotation could set: an update may reset what it leaves out.
pub fn carried(places: &[Place], wanted: &Parameters, live: &Attributes) -> Parameters {
    let names = places.iter().flat_map(|place| place.parameters());
    let kept = names.filter_map(|name| Some((name, live.get(name).filter(|value| !is_blank(value))?.clone())));
    kept.chain(wanted.clone()).collect()
}

pub fn flat(parameters: &Parameters) -> Params {
    parameters.iter().fold(Params::default(), |params, (name, value)| match value {
        Value::Array(items) => params.list(name, items.iter().map(text)),
        _ => params.set(name, text(value)),
    })
}

/// How the cloud reports a setting that has no value.
fn is_blank(value: &Value) -> bool {
    value.is_null() || *value == "" || *value == 0 || value.as_array().is_some_and(Vec::is_empty)
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}
