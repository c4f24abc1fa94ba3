//! A Klusterlet's two lists of feature gates.

use crate::{
    ocm::{
        api::klusterlet::{FeatureGate, KlusterletSpec},
        gates::{CLUSTER_PROPERTY, MULTIPLE_HUBS, REGISTRATION, WORK},
    },
    runtime::feature_gates::Gate,
};

/// Listed among the registration gates, but meant for the operator.
const NETWORK_POLICIES: &str = "NetworkPolicies";

#[derive(Clone, Copy)]
pub struct Gates<'a> {
    registration: &'a [FeatureGate],
    work: &'a [FeatureGate],
}

impl<'a> Gates<'a> {
    pub fn of(spec: &'a KlusterletSpec) -> Self {
        Self {
            registration: spec.registration_configuration.as_ref().map_or(&[], |half| &half.feature_gates),
            work: spec.work_configuration.as_ref().map_or(&[], |half| &half.feature_gates),
        }
    }

    pub fn cluster_property(self) -> bool {
        self.is_enabled(CLUSTER_PROPERTY.name)
    }

    pub fn multiple_hubs(self) -> bool {
        self.is_enabled(MULTIPLE_HUBS.name)
    }

    pub fn network_policies(self) -> bool {
        self.is_enabled(NETWORK_POLICIES)
    }

    fn is_enabled(self, name: &str) -> bool {
        self.registration.iter().find(|entry| entry.feature == name).is_some_and(is_on)
    }

    pub fn registration_settings(self) -> Vec<String> {
        settings(self.registration, &REGISTRATION)
    }

    pub fn work_settings(self) -> Vec<String> {
        settings(self.work, &WORK)
    }

    /// One sentence for each list that names a gate which does not exist.
    pub fn complaints(self) -> Vec<String> {
        let names = |known: &[Gate]| known.iter().map(|gate| gate.name).collect::<Vec<_>>();
        let lists = [
            ("registration", self.registration, [names(&REGISTRATION), vec![NETWORK_POLICIES]].concat()),
            ("work", self.work, names(&WORK)),
        ];
        let complain = |(half, entries, known): (&str, &[FeatureGate], Vec<&str>)| {
            let unknown: Vec<_> = entries.iter().map(|entry| &*entry.feature).filter(|n| !known.contains(n)).collect();
            let (unknown, known) = (unknown.first().map(|_| unknown.join(", "))?, known.join(", "));
            Some(format!("spec.{half}Configuration.featureGates: skipped {unknown}; the gates are {known}."))
        };
        lists.into_iter().filter_map(complain).collect()
    }
}

fn is_on(entry: &FeatureGate) -> bool {
    entry.mode == "Enable"
}

/// `Name=true` or `Name=false`, for each known gate that is not at its default.
fn settings(entries: &[FeatureGate], known: &[Gate]) -> Vec<String> {
    let differs = |entry: &&FeatureGate| known.iter().any(|g| g.name == entry.feature && g.default != is_on(entry));
    entries.iter().filter(differs).map(|entry| format!("{}={}", entry.feature, is_on(entry))).collect()
}
