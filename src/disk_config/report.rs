//! Events, under Discoblocks' names.

use std::{
    collections::HashMap,
    hash::{BuildHasher as _, RandomState},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

use super::observed::{Claim, Pod};
use crate::runtime::{
    events::{Details, Event, Recorder, Reference, Severity},
    quantity::Quantity,
};

/// A lasting problem is met in every round, and told again before the server forgets its Event.
const REPEAT_WARNINGS_AFTER: Duration = Duration::from_mins(30);

pub struct Reporter {
    recorder: Recorder,
    hasher: RandomState,
    /// The hashes of recent warnings, and when each was told.
    warned: Mutex<HashMap<u64, Instant>>,
}

impl Reporter {
    pub fn new(recorder: Recorder) -> Self {
        Self { recorder, hasher: RandomState::new(), warned: Mutex::default() }
    }

    pub fn new_capacity(&self, pod: &Pod, claim: &Claim, size: Quantity, operation: &str) {
        let reason = format!("New capacity of {}: {size}", claim.name);
        self.record(Severity::Normal, pod, Some(claim), reason, format!("Operation finished: {operation}"));
    }

    pub fn warn(&self, pod: &Pod, claim: Option<&Claim>, reason: String, note: String) {
        let hash = self.hasher.hash_one((&pod.uid, &reason, &note));
        let mut warned = self.warned.lock();
        if warned.get(&hash).is_some_and(|told| told.elapsed() < REPEAT_WARNINGS_AFTER) {
            return;
        }
        if warned.len() == warned.capacity() {
            warned.retain(|_, told| told.elapsed() < REPEAT_WARNINGS_AFTER);
        }
        warned.insert(hash, Instant::now());
        warn!(namespace = pod.namespace, pod = pod.name, reason, note, "a pod's disk needs attention");
        self.record(Severity::Warning, pod, claim, reason, note);
    }

    fn record(&self, severity: Severity, pod: &Pod, claim: Option<&Claim>, reason: String, note: String) {
        let reference = |kind: &str, name: &str, uid: &str| Reference {
            api_version: "v1".into(),
            kind: kind.into(),
            namespace: pod.namespace.clone(),
            name: name.into(),
            uid: uid.into(),
        };
        let related = claim.map(|claim| reference("PersistentVolumeClaim", &claim.name, &claim.uid));
        let event = Event { severity, reason: "PVC Monitor", regarding: reference("Pod", &pod.name, &pod.uid), note };
        self.recorder.record_with(event, Details { reason, instance: "Discoblocks", related });
    }
}
