//! What a provider wants a Service to say, and the one patch that makes it so.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Ingress, Service};
use crate::{
    plan::Change,
    runtime::conditions::{Condition, Conditions as _},
};

/// What is left out stays as it is. In the pairs, `None` removes.
#[derive(Default)]
pub struct Update {
    pub hold: Vec<&'static str>,
    pub release: Vec<&'static str>,
    pub labels: Vec<(&'static str, Option<String>)>,
    pub annotations: Vec<(&'static str, Option<String>)>,
    pub ingress: Option<Vec<Ingress>>,
    pub conditions: Vec<(&'static str, Option<Condition>)>,
}

impl Update {
    /// A strategic merge patch with what differs, if anything does. It merges by key, so it needs no version.
    pub(super) fn plan(&self, service: &Service) -> Option<(Value, Change)> {
        let mut patch = json!({ "metadata": { "uid": service.uid } });
        let mut change = Change::update("Service", service.key());

        let added: Vec<_> = self.hold.iter().filter(|name| !service.has_finalizer(name)).collect();
        let removed: Vec<_> = self.release.iter().filter(|name| service.has_finalizer(name)).collect();
        for (key, names) in [("finalizers", &added), ("$deleteFromPrimitiveList/finalizers", &removed)] {
            if !names.is_empty() {
                patch["metadata"][key] = json!(names);
            }
        }
        change = added.iter().fold(change, |change, name| change.adding("finalizer", name));
        change = removed.iter().fold(change, |change, name| change.removing("finalizer", name));

        let maps: [(_, _, &BTreeMap<_, _>); 2] =
            [("labels", &self.labels, &service.labels), ("annotations", &self.annotations, &service.annotations)];
        for (map, wanted, held) in maps {
            for (key, value) in wanted.iter().filter(|(key, value)| held.get(*key) != value.as_ref()) {
                patch["metadata"][map][key] = json!(value);
                change = change.field(*key, held.get(*key).cloned(), value.clone());
            }
        }

        if let Some(ingress) = self.ingress.as_ref().filter(|ingress| **ingress != service.ingress) {
            patch["status"]["loadBalancer"]["ingress"] = json!(Some(ingress).filter(|ingress| !ingress.is_empty()));
            change = change.field("ingress", addresses(&service.ingress), addresses(ingress));
        }

        let mut conditions = Vec::new();
        for (kind, wanted) in &self.conditions {
            let gist = |condition: &Condition| format!("{:?} ({})", condition.status, condition.reason);
            let (old, new) = (service.conditions.find(kind).map(gist), wanted.as_ref().map(gist));
            if old != new {
                conditions
                    .push(wanted.as_ref().map_or(json!({ "type": kind, "$patch": "delete" }), |wanted| json!(wanted)));
                change = change.field(*kind, old, new);
            }
        }
        if !conditions.is_empty() {
            patch["status"]["conditions"] = conditions.into();
        }
        (!change.fields.is_empty()).then_some((patch, change))
    }
}

fn addresses(ingress: &[Ingress]) -> Option<String> {
    let all: Vec<_> = ingress.iter().flat_map(|entry| entry.ip.iter().chain(&entry.hostname)).cloned().collect();
    (!all.is_empty()).then(|| all.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_differs_is_written() {
        let service = Service { finalizers: vec!["ours".into(), "old".into()], ..Service::default() };
        let same = Update { hold: vec!["ours"], labels: vec![("a", None)], ingress: Some(vec![]), ..Update::default() };
        assert!(same.plan(&service).is_none());
        let (patch, _) = Update { release: vec!["old", "never"], ..same }.plan(&service).unwrap();
        assert_eq!(patch, json!({ "metadata": { "uid": "", "$deleteFromPrimitiveList/finalizers": ["old"] } }));
    }
}
