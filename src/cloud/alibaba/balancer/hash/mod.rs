//! The label that says which version of a Service its load balancer was last brought in line with.
//!
//! It must equal the Go program's, or a takeover in either direction would undo edits made in the console.

mod yaml;

use aws_lc_rs::digest::{SHA224, digest};

use self::yaml::Node;
use crate::cloud::service::{PAUSE, Port, Service, Target};

/// Left out of the hash, for no reason that concerns Services.
const IGNORED: &str = "alibabacloud.com/reconcile.hash";

/// Pausing the sweep is no change: it would undo the very edits that it is meant to keep.
pub fn of(service: &Service) -> String {
    without(service, &[IGNORED, PAUSE])
}

/// The Go program knows nothing of the pause, and so counts it.
pub fn matches(service: &Service, label: &str) -> bool {
    [&[IGNORED, PAUSE][..], &[IGNORED]].iter().any(|ignored| without(service, ignored).eq_ignore_ascii_case(label))
}

fn without(service: &Service, ignored: &[&str]) -> String {
    hex::encode(digest(&SHA224, text(service, ignored).as_bytes()))
}

fn text(service: &Service, ignored: &[&str]) -> String {
    let spec = &service.spec;
    let annotations = service.annotations.iter().filter(|(key, _)| !ignored.contains(&key.as_str()));
    let items = [
        Node::list(spec.ports.iter().map(port)),
        Node::Text(&spec.kind),
        Node::Text(&spec.external_traffic_policy),
        Node::Text(spec.load_balancer_class.as_deref().unwrap_or_default()),
        Node::map(annotations.map(|(key, value)| (key.as_str(), Node::Text(value)))),
        Node::Text(service.deletion_timestamp.as_deref().unwrap_or_default()),
        Node::list(spec.load_balancer_source_ranges.iter().map(|range| Node::Text(range))),
    ];
    Node::list(items).render()
}

fn port(port: &Port) -> Node<'_> {
    let target = match &port.target_port {
        Target::Number(number) => Node::Number(*number),
        Target::Name(name) => Node::Text(name),
    };
    Node::map([
        ("appProtocol", Node::Text(port.app_protocol.as_deref().unwrap_or_default())),
        ("name", Node::Text(&port.name)),
        ("nodePort", Node::Number(port.node_port)),
        ("port", Node::Number(port.number)),
        ("protocol", Node::Text(&port.protocol)),
        ("targetPort", target),
    ])
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn service(annotations: &Value) -> Service {
        let ports = json!([
            { "name": "p80", "port": 80, "nodePort": 30080, "protocol": "TCP", "targetPort": 8080 },
            { "name": "p53", "port": 53, "nodePort": 30053, "protocol": "UDP", "targetPort": 5353 },
        ]);
        let spec = json!({ "type": "LoadBalancer", "externalTrafficPolicy": "Cluster", "ports": ports });
        serde_json::from_value(json!({ "metadata": { "annotations": annotations }, "spec": spec })).unwrap()
    }

    fn written(annotations: &Value) -> String {
        text(&service(annotations), &[]).split_once("- Cluster\n- ").unwrap().1.to_owned()
    }

    #[test]
    fn the_hash_is_the_go_programs() {
        for annotations in [json!({}), json!({ "empty": "", IGNORED: "x", PAUSE: "true" })] {
            assert_eq!(of(&service(&annotations)), "6490d574ad2ce801f856bdf383534a5589785f69641a672adf01aa9d");
        }
    }

    #[test]
    fn text_is_quoted_where_yaml_would_misread_it() {
        for (value, expected) in [
            ("45", r#""45""#),
            ("on", r#""on""#),
            ("1e3", r#""1e3""#),
            ("0x1F", r#""0x1F""#),
            ("1_000", r#""1_000""#),
            ("12:30", r#""12:30""#),
            ("2024-01-01", r#""2024-01-01""#),
            ("2026-01-02T03:04:05Z", r#""2026-01-02T03:04:05Z""#),
            ("a\tb", r#""a\tb""#),
            ("🙂", r#""\U0001F642""#),
            ("2024-13-01", "2024-13-01"),
            ("80:443", "80:443"),
            ("10.0.0.1", "10.0.0.1"),
            ("it's é", "it's é"),
            ("- x", "'- x'"),
            ("*.it's", "'*.it''s'"),
            (" lead", "' lead'"),
            ("one\ntwo", "|-\n    one\n    two"),
            ("{}\n", "|\n    {}"),
            ("one \ntwo", r#""one \ntwo""#),
        ] {
            assert_eq!(written(&json!({ "k": value })), format!("k: {expected}\n"));
        }
    }

    #[test]
    fn a_long_line_folds_and_keys_sort_by_their_numbers() {
        let words = |count| vec!["word"; count].join(" ");
        assert_eq!(written(&json!({ "note": words(20) })), format!("note: {}\n    {}\n", words(15), words(5)));
        let keys = ["A", "a-b", "a.b", "a/b", "a_b", "a2", "a02", "a10", "aB", "ab"];
        let annotations: Value = keys.iter().map(|key| (*key, "v")).collect();
        assert_eq!(written(&annotations), keys.map(|key| format!("{key}: v\n")).join("  "));
    }
}
