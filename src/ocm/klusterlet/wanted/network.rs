//! The policies that the `NetworkPolicies` gate puts in the agent's namespace.

use serde_json::{Value, json};

use crate::ocm::klusterlet::object::{Labels, NETWORK_POLICY, Wanted};

/// Unlike the rest they carry no labels, because the Go operator's do not.
pub fn policies(namespace: &str) -> Vec<Wanted> {
    let neighbours = json!([{ "podSelector": {} }]);
    let app = |name: &str, egress: &[Value]| {
        json!({
            "podSelector": { "matchLabels": { "app": name } },
            "policyTypes": ["Ingress", "Egress"],
            "ingress": [{ "from": neighbours }],
            "egress": egress,
        })
    };
    let dns_and_api = [dns(5353), dns(53), tcp(&[443, 6443])];
    [
        ("allow-dns-and-api", json!({ "podSelector": {}, "policyTypes": ["Egress"], "egress": dns_and_api })),
        ("klusterlet", app("klusterlet", &[json!({ "to": neighbours }), tcp(&[443])])),
        ("klusterlet-agent", app("klusterlet-agent", &[tcp(&[443]), tcp(&[9443]), json!({ "to": neighbours })])),
        // Last, so that running agents are never cut off in between.
        ("default-deny-all", json!({ "podSelector": {}, "policyTypes": ["Ingress", "Egress"] })),
    ]
    .into_iter()
    .map(|(name, spec)| NETWORK_POLICY.named(namespace, name).wanted(&Labels::new(), json!({ "spec": spec })))
    .collect()
}

fn tcp(ports: &[u16]) -> Value {
    json!({ "ports": ports.iter().map(|port| json!({ "protocol": "TCP", "port": port })).collect::<Vec<_>>() })
}

fn dns(port: u16) -> Value {
    json!({ "ports": [{ "protocol": "UDP", "port": port }, { "protocol": "TCP", "port": port }] })
}
