//! The dry run's report: one Event, in the form that upgrade tooling reads.

use std::{
    cell::RefCell,
    collections::{BTreeMap, btree_map::Entry},
    fmt::Display,
};

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1 as core;
use serde_json::{Value, json};
use tracing::{info, warn};

use super::Kind;
use crate::{
    cloud::service::Service,
    runtime::{
        client::{Client, Resource},
        object,
    },
};

const NAMESPACE: &str = "kube-system";
const NAME: &str = "CloudControllerManagerPrecheckResult";
const MOST_LISTED: usize = 20;

/// A write that a dry run did not make.
#[derive(Clone, Debug, Default)]
pub struct Finding {
    code: &'static str,
    id: String,
    /// What follows the Service's key in the finding's name.
    part: String,
    message: String,
    is_failure: bool,
}

impl Finding {
    /// `id` is the load balancer's, if there is one.
    pub fn new(code: &'static str, id: &str) -> Self {
        Self { code, id: id.into(), ..Self::default() }
    }

    /// Narrows it to a listener's port, or to a group.
    pub fn about(self, part: impl Display) -> Self {
        Self { part: format!("/{part}"), ..self }
    }

    pub fn saying(self, message: impl Display) -> Self {
        Self { message: message.to_string(), ..self }
    }
}

#[derive(Default)]
pub struct Precheck(RefCell<BTreeMap<Kind, BTreeMap<String, Finding>>>);

impl Precheck {
    pub fn note(&self, kind: Kind, service: &Service, finding: Finding) {
        let mut kinds = self.0.borrow_mut();
        let findings = kinds.entry(kind).or_default();
        let name = format!("{}{}", service.key(), finding.part);
        match findings.entry(name.clone()) {
            Entry::Vacant(place) => drop(place.insert(finding)),
            Entry::Occupied(_) => drop(findings.insert(format!("{name} ({})", finding.code), finding)),
        }
    }

    /// A Service that could not be checked must not look like one that needs no change.
    pub fn note_failure(&self, kind: Kind, service: &Service, error: &anyhow::Error) {
        let message = format!("{error:#}");
        warn!(service = service.key(), error = message, "dry run: the pass would fail");
        self.note(
            kind,
            service,
            Finding { is_failure: true, ..Finding::new("SyncLoadBalancerFailed", "").saying(message) },
        );
    }

    fn report(&self) -> Value {
        let kinds = self.0.borrow();
        let checks = kinds.iter().map(|(kind, findings)| {
            let check = match kind {
                Kind::Clb => "ccmSLB",
                Kind::Nlb => "ccmNLB",
            };
            let mut listed: Vec<_> = findings.iter().collect();
            // Each name's first finding comes before any second one.
            listed.sort_by_key(|(name, _)| name.ends_with(')'));
            let items =
                listed.into_iter().take(MOST_LISTED).map(|(name, Finding { code, id, message, is_failure, .. })| {
                    let level = if *is_failure { "unknown" } else { "error" };
                    let item = json!({
                        "Name": name, "Id": id, "MessageLevel": level, "MessageCode": code, "AffectCode": code,
                        "AdviseCode": check, "Message": message,
                    });
                    (name.clone(), item)
                });
            let unknown = findings.values().filter(|finding| finding.is_failure).count();
            json!({
                "Name": check, "instanceResults": items.collect::<Value>(),
                "PassCount": 0, "FailedCount": findings.len() - unknown, "WarnCount": 0, "UnknownCount": unknown,
            })
        });
        let checks = (!kinds.is_empty()).then(|| checks.collect::<Value>());
        json!({ "State": "Success", "Reason": "ccm initial process finished", "CheckResults": checks })
    }

    pub async fn publish(&self, client: &Client) -> Result<()> {
        let report = self.report().to_string();
        info!(report, "dry run finished");
        let event = json!({
            "metadata": { "name": NAME },
            "type": "Normal",
            "reason": "Success",
            "message": report,
            "lastTimestamp": object::now(),
            "involvedObject": { "apiVersion": "v1", "kind": "Pod", "namespace": NAMESPACE, "name": "ccm-precheck-pod" },
        });
        let events = Resource::of::<core::Event>().collection(NAMESPACE);
        let outcome = match client.create(&events, &event).await {
            Err(error) if error.is_conflict() => client.merge(&events.join(NAME), &event).await,
            other => other,
        };
        outcome.map(drop).with_context(|| format!("write the Event {NAMESPACE}/{NAME}"))
    }
}
