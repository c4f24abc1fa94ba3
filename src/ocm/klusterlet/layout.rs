//! Where a Klusterlet's parts go and what they are called. This holds for an invalid Klusterlet too, so that it
//! can be cleaned up.

use super::object::{DEPLOYMENT, Id, Labels, OWNER_LABEL, SECRET};
use crate::ocm::api::klusterlet::Klusterlet;

pub const DEFAULT_NAMESPACE: &str = "open-cluster-management-agent";
pub const ADDON_NAMESPACE: &str = "open-cluster-management-agent-addon";
/// Marks a namespace of the managed cluster as a Klusterlet's.
pub const NAMESPACE_LABEL: &str = "operator.open-cluster-management.io/klusterlet";

pub const PULL_SECRET: &str = "open-cluster-management-image-pull-credentials";
pub const BOOTSTRAP_SECRET: &str = "bootstrap-hub-kubeconfig";
pub const HUB_SECRET: &str = "hub-kubeconfig-secret";
pub const MANAGED_SECRET: &str = "external-managed-kubeconfig";
/// The only Secrets that the operator may read.
pub const SECRET_NAMES: [&str; 7] = [
    PULL_SECRET,
    BOOTSTRAP_SECRET,
    HUB_SECRET,
    MANAGED_SECRET,
    Part::Whole.managed_secret(),
    Part::Registration.managed_secret(),
    Part::Work.managed_secret(),
];

/// What one Deployment runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Whole,
    Registration,
    Work,
}

impl Part {
    pub const ALL: [Self; 3] = [Self::Whole, Self::Registration, Self::Work];

    pub fn registers(self) -> bool {
        self != Self::Work
    }

    pub fn works(self) -> bool {
        self != Self::Registration
    }

    /// Holds its credential for the managed cluster, in the hosted modes.
    pub const fn managed_secret(self) -> &'static str {
        match self {
            Self::Whole => "external-managed-kubeconfig-agent",
            Self::Registration => "external-managed-kubeconfig-registration",
            Self::Work => "external-managed-kubeconfig-work",
        }
    }
}

pub struct Layout {
    pub name: String,
    pub parts: &'static [Part],
    /// The pods run on the operator's cluster and manage another.
    pub is_hosted: bool,
    /// On the managed cluster.
    pub namespace: String,
    /// On the operator's cluster. It holds the pods.
    pub agent_namespace: String,
    pub labels: Labels,
}

impl Layout {
    pub fn of(klusterlet: &Klusterlet) -> Self {
        let (name, spec) = (&klusterlet.meta().name, &klusterlet.spec);
        // As in Go, a mode that is not known means Default.
        let mode = spec.deploy_option.mode.as_str();
        let is_hosted = matches!(mode, "Hosted" | "SingletonHosted");
        let is_singleton = matches!(mode, "Singleton" | "SingletonHosted");
        let namespace = if spec.namespace.is_empty() { DEFAULT_NAMESPACE } else { &spec.namespace };
        Self {
            name: name.clone(),
            parts: if is_singleton { &[Part::Whole] } else { &[Part::Registration, Part::Work] },
            is_hosted,
            namespace: namespace.into(),
            agent_namespace: if is_hosted { name } else { namespace }.into(),
            labels: Labels::from([(OWNER_LABEL.into(), name.clone())]),
        }
    }

    /// A singleton that a chart or kustomize installs, with no operator.
    pub fn standalone(name: &str, namespace: &str) -> Self {
        Self {
            name: name.into(),
            parts: &[Part::Whole],
            is_hosted: false,
            namespace: namespace.into(),
            agent_namespace: namespace.into(),
            labels: Labels::new(),
        }
    }

    /// Adds the Klusterlet's own labels, but none that a selector or Open Cluster Management relies on.
    pub fn inherit(&mut self, labels: &Labels) {
        let is_free = |key: &str| key != "app" && !key.starts_with("open-cluster-management.io");
        self.labels.extend(labels.clone().into_iter().filter(|(key, _)| is_free(key)));
    }

    pub fn deployment(&self, part: Part) -> Id {
        let suffix = match part {
            Part::Whole => "agent",
            Part::Registration => "registration-agent",
            Part::Work => "work-agent",
        };
        DEPLOYMENT.named(&self.agent_namespace, format!("{}-{suffix}", self.name))
    }

    pub fn account(&self, part: Part) -> String {
        format!("{}-{}-sa", self.name, if part.works() { "work" } else { "registration" })
    }

    /// The part that does the work of `half` in this mode.
    pub fn doing(&self, half: Part) -> Part {
        if self.parts.contains(&half) { half } else { Part::Whole }
    }

    pub fn secret(&self, name: &str) -> Id {
        SECRET.named(&self.agent_namespace, name)
    }
}
