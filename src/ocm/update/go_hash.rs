//! The Go programs note a hash of the spec on each Service and CSI driver that they write. Where the note differs,
//! they rewrite the one and recreate the other. Leaving the same note lets either program take over without a write.

use serde_json::Value;

use super::{entries, kind_of};
use crate::runtime::{digest::sha256_hex, patch::is_zero};

/// When Go's JSON has a field.
#[derive(Clone, Copy)]
enum Written {
    UnlessEmpty,
    IfSet,
    /// With this text if it is not set.
    Always(&'static str),
    ListOf(Layout),
}

/// The hash is of Go's JSON, which has the fields in the order of its structs.
type Layout = &'static [(&'static str, Written)];

const SERVICE: Layout = &[
    ("ports", Written::ListOf(PORT)),
    ("selector", Written::UnlessEmpty),
    ("clusterIP", Written::UnlessEmpty),
    ("clusterIPs", Written::UnlessEmpty),
    ("type", Written::UnlessEmpty),
    ("externalIPs", Written::UnlessEmpty),
    ("sessionAffinity", Written::UnlessEmpty),
    ("loadBalancerIP", Written::UnlessEmpty),
    ("loadBalancerSourceRanges", Written::UnlessEmpty),
    ("externalName", Written::UnlessEmpty),
    ("externalTrafficPolicy", Written::UnlessEmpty),
    ("healthCheckNodePort", Written::UnlessEmpty),
    ("publishNotReadyAddresses", Written::UnlessEmpty),
    ("sessionAffinityConfig", Written::IfSet),
    ("ipFamilies", Written::UnlessEmpty),
    ("ipFamilyPolicy", Written::IfSet),
    ("allocateLoadBalancerNodePorts", Written::IfSet),
    ("loadBalancerClass", Written::IfSet),
    ("internalTrafficPolicy", Written::IfSet),
    ("trafficDistribution", Written::IfSet),
];
const PORT: Layout = &[
    ("name", Written::UnlessEmpty),
    ("protocol", Written::UnlessEmpty),
    ("appProtocol", Written::IfSet),
    ("port", Written::Always("0")),
    ("targetPort", Written::Always("0")),
    ("nodePort", Written::UnlessEmpty),
];
const DRIVER: Layout = &[
    ("attachRequired", Written::IfSet),
    ("podInfoOnMount", Written::IfSet),
    ("volumeLifecycleModes", Written::UnlessEmpty),
    ("storageCapacity", Written::IfSet),
    ("fsGroupPolicy", Written::IfSet),
    ("tokenRequests", Written::ListOf(&[("audience", Written::Always("\"\"")), ("expirationSeconds", Written::IfSet)])),
    ("requiresRepublish", Written::IfSet),
    ("seLinuxMount", Written::IfSet),
    ("nodeAllocatableUpdatePeriodSeconds", Written::IfSet),
    ("serviceAccountTokenInSecrets", Written::IfSet),
];

/// `None` for a kind that gets no note.
pub fn of(manifest: &Value) -> Option<String> {
    let layout = match kind_of(manifest) {
        ("", "Service") => SERVICE,
        ("storage.k8s.io", "CSIDriver") => DRIVER,
        _ => return None,
    };
    Some(sha256_hex(encode(&manifest["spec"], layout).as_bytes()))
}

fn encode(fields: &Value, layout: Layout) -> String {
    // A field that is newer than the layout must still change the hash.
    let unknown = entries(fields).filter(|(key, _)| layout.iter().all(|(known, _)| known != key));
    let all = layout.iter().copied().chain(unknown.map(|(key, _)| (key.as_str(), Written::IfSet)));
    let encoded = all.filter_map(|(key, written)| {
        let text = match (written, &fields[key]) {
            (Written::Always(unset), Value::Null) => unset.into(),
            (_, Value::Null) => return None,
            (Written::ListOf(layout), Value::Array(items)) if !items.is_empty() => {
                format!("[{}]", items.iter().map(|item| encode(item, layout)).collect::<Vec<_>>().join(","))
            }
            (Written::UnlessEmpty | Written::ListOf(_), value) if is_zero(value) && entries(value).next().is_none() => {
                return None;
            }
            (_, value) => value.to_string(),
        };
        Some(format!("\"{key}\":{text}"))
    });
    format!("{{{}}}", encoded.collect::<Vec<_>>().join(","))
}
