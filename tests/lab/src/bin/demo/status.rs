//! A ManifestWork's status, in a few lines.

use lab::object::{self, conditions, items, manifest_statuses, text};
use serde_json::Value;

/// One line for the work and one for each manifest, each followed by the messages of its unmet conditions.
pub fn lines(work: &Value) -> Vec<String> {
    let manifests = manifest_statuses(work).iter().map(|manifest| (format!("  {}", title(manifest)), manifest));
    let rows: Vec<_> = [(format!("ManifestWork {}", object::name(work)), work)].into_iter().chain(manifests).collect();
    let width = rows.iter().map(|(title, _)| title.len()).max().unwrap_or_default();
    let mut lines = Vec::new();
    for (title, holder) in rows {
        let shown = telling_conditions(holder);
        let states = shown.iter().map(|condition| state(condition)).collect::<Vec<_>>().join(", ");
        lines.push(format!("{title:width$}   {states}   {}", feedback(holder)).trim_end().to_owned());
        for unmet in shown.iter().filter(|condition| condition["status"] != "True") {
            lines.push(format!("      {}: {}", text(&unmet["reason"]), text(&unmet["message"])));
        }
    }
    lines
}

/// `ConfigMap hello/page`, from a manifest's status.
pub fn title(manifest: &Value) -> String {
    let [kind, namespace, name] = ["kind", "namespace", "name"].map(|field| text(&manifest["resourceMeta"][field]));
    if namespace.is_empty() { format!("{kind} {name}") } else { format!("{kind} {namespace}/{name}") }
}

/// Feedback that works shows in its values.
fn telling_conditions(holder: &Value) -> Vec<&Value> {
    let mut all: Vec<_> = conditions(holder).iter().collect();
    all.retain(|condition| condition["type"] != "StatusFeedbackSynced" || condition["status"] != "True");
    all.sort_by_key(|condition| text(&condition["type"]));
    all
}

fn state(condition: &Value) -> String {
    match (text(&condition["type"]), text(&condition["status"])) {
        (kind, "True") => kind.to_owned(),
        (kind, status) => format!("{kind}={status}"),
    }
}

fn feedback(manifest: &Value) -> String {
    let pairs = items(&manifest["statusFeedback"]["values"]).iter().filter_map(|entry| {
        let value = ["string", "integer", "boolean", "jsonRaw"].iter().find_map(|key| entry["fieldValue"].get(key))?;
        Some(format!("{}={}", text(&entry["name"]), value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
    });
    pairs.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn feedback_and_failures_stand_beside_their_manifest() {
        let failed = |message| json!([{"type": "Applied", "status": "False", "reason": "Failed", "message": message}]);
        let good = json!({
            "resourceMeta": {"kind": "Deployment", "namespace": "a", "name": "web"},
            "conditions": [{"type": "StatusFeedbackSynced", "status": "True"}, {"type": "Applied", "status": "True"}],
            "statusFeedback": {"values": [{"name": "Replicas", "fieldValue": {"type": "Integer", "integer": 2}}]},
        });
        let bad = json!({"resourceMeta": {"kind": "Widget", "name": "w"}, "conditions": failed("no such kind")});
        let status = json!({"conditions": failed("1 of 2"), "resourceStatus": {"manifests": [good, bad]}});
        assert_eq!(
            lines(&json!({"metadata": {"name": "app"}, "status": status})),
            [
                "ManifestWork app     Applied=False",
                "      Failed: 1 of 2",
                "  Deployment a/web   Applied   Replicas=2",
                "  Widget w           Applied=False",
                "      Failed: no such kind",
            ]
        );
    }
}
