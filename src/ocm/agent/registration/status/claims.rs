//! Which ClusterClaims and ClusterProperties reach the hub.

use std::collections::BTreeMap;

use serde::Deserialize;
use tracing::debug;

use crate::{
    ocm::api::cluster::{Claim, ClaimSpec},
    runtime::client::{Path, Resource},
};

const RESERVED: [&str; 4] = [
    "id.k8s.io",
    "kubeversion.open-cluster-management.io",
    "platform.open-cluster-management.io",
    "product.open-cluster-management.io",
];
/// The hub's limit. A property may be longer, and the hub would refuse the whole status for it.
const MAX_VALUE_CHARS: usize = 1024;

pub struct Limits {
    pub max_custom: usize,
    pub reserved_suffixes: Vec<String>,
}

/// A claim or a property.
#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct Source {
    pub spec: ClaimSpec,
}

pub fn shared(resource: &Resource) -> Path {
    resource.collection("").query("labelSelector", "!open-cluster-management.io/spoke-only")
}

pub fn choose(found: BTreeMap<String, String>, limits: &Limits) -> Vec<Claim> {
    let is_reserved = |Claim { name, .. }: &Claim| {
        RESERVED.contains(&name.as_str()) || limits.reserved_suffixes.iter().any(|suffix| name.ends_with(suffix))
    };
    let total = found.len();
    let claims = found.into_iter().filter(|(_, value)| value.chars().count() <= MAX_VALUE_CHARS);
    let (mut chosen, custom): (Vec<_>, Vec<_>) =
        claims.map(|(name, value)| Claim { name, value }).partition(is_reserved);
    chosen.extend(custom.into_iter().take(limits.max_custom));
    if chosen.len() < total {
        debug!(left_out = total - chosen.len(), "some claims are too long, or past --max-custom-cluster-claims");
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reserved_claims_come_first_and_only_the_others_are_cut() {
        let mut found =
            BTreeMap::from(["b", "c", "d", "id.k8s.io", "z.corp", "e.corp"].map(|n| (n.into(), "x".into())));
        found.insert("a".into(), "x".repeat(1025));
        let chosen = choose(found, &Limits { max_custom: 2, reserved_suffixes: vec![".corp".into()] });
        let names: Vec<_> = chosen.iter().map(|claim| claim.name.as_str()).collect();
        assert_eq!(names, ["e.corp", "id.k8s.io", "z.corp", "b", "c"]);
    }
}
