//! What the hub's administrator decides about a cluster.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::runtime::lock;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Verdict {
    #[default]
    Approve,
    Hold,
    Deny,
}

#[derive(Clone, Copy, Default)]
pub struct Policy {
    pub verdict: Verdict,
    pub hold_acceptance: bool,
    /// `None` leaves signing to kube-controller-manager.
    pub certificate_lifetime: Option<Duration>,
}

#[derive(Clone, Default)]
pub struct Policies(Arc<Mutex<HashMap<String, Policy>>>);

impl Policies {
    pub fn of(&self, cluster: &str) -> Policy {
        lock(&self.0).get(cluster).copied().unwrap_or_default()
    }

    pub fn admission(&self, cluster: &str) -> Admission {
        Admission { policies: self.clone(), cluster: cluster.to_owned() }
    }
}

/// Steers the hub stand-in for one cluster. Left alone, it approves and accepts at once.
pub struct Admission {
    policies: Policies,
    cluster: String,
}

impl Admission {
    /// Leaves CSRs pending, renewals included.
    pub fn hold_approval(&self) {
        self.change(|policy| policy.verdict = Verdict::Hold);
    }

    /// Approves pending and future CSRs.
    pub fn approve(&self) {
        self.change(|policy| policy.verdict = Verdict::Approve);
    }

    /// Denies pending and future CSRs.
    pub fn deny(&self) {
        self.change(|policy| policy.verdict = Verdict::Deny);
    }

    /// Leaves `hubAcceptsClient` unset on a cluster that has not been accepted yet.
    pub fn hold_acceptance(&self) {
        self.change(|policy| policy.hold_acceptance = true);
    }

    /// Accepts the cluster, once. From then on its rights follow `spec.hubAcceptsClient`, which a test may patch.
    pub fn accept(&self) {
        self.change(|policy| policy.hold_acceptance = false);
    }

    /// Issues certificates that last this long from the moment of approval. Kubernetes' own signer allows no less
    /// than ten minutes.
    pub fn sign_for(&self, lifetime: Duration) {
        self.change(|policy| policy.certificate_lifetime = Some(lifetime));
    }

    fn change(&self, change: impl FnOnce(&mut Policy)) {
        change(lock(&self.policies.0).entry(self.cluster.clone()).or_default());
    }
}
