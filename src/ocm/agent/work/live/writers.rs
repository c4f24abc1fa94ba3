//! What is worth keeping of an object's `managedFields`: who else writes to it, and where.

use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Writers {
    /// The last manager other than the agent to write anything but status.
    pub latest_other: Option<Box<str>>,
    /// The replica count was last set through the scale subresource, or by something named as an autoscaler.
    pub is_scaled: bool,
    /// JSON pointers to the fields, outside metadata and status, of managers that wrote after the agent did.
    /// This is what tells an added field from one of the server's defaults.
    pub set_by_others: Box<[String]>,
}

impl Writers {
    pub fn of(entries: &[Value], object: &Value) -> Self {
        let is_ours = |entry: &&Value| manager(entry).starts_with("work-agent");
        let others = entries.iter().filter(|entry| !is_ours(entry) && entry["subresource"] != "status");
        let our_time = entries.iter().filter(is_ours).map(time).max();
        let mut pointers = Vec::new();
        for entry in others.clone().filter(|entry| Some(time(entry)) >= our_time) {
            let content = members(&entry["fieldsV1"]).filter(|(step, _)| !matches!(*step, "f:metadata" | "f:status"));
            content.for_each(|(step, fields)| collect("", step, fields, object, &mut pointers));
        }
        pointers.sort();
        pointers.dedup();
        Self {
            latest_other: others.clone().max_by_key(|entry| time(entry)).map(|entry| manager(entry).into()),
            is_scaled: others.into_iter().any(scales),
            set_by_others: pointers.into(),
        }
    }
}

fn manager(entry: &Value) -> &str {
    entry["manager"].as_str().unwrap_or_default()
}

/// A write through the scale subresource has no time, and if it is still there it is recent enough.
fn time(entry: &Value) -> &str {
    entry["time"].as_str().unwrap_or("~")
}

fn scales(entry: &Value) -> bool {
    let name = manager(entry).to_ascii_lowercase();
    !entry["fieldsV1"]["f:spec"]["f:replicas"].is_null()
        && (entry["subresource"] == "scale"
            || ["autoscal", "keda", "kube-controller-manager"].iter().any(|part| name.contains(part)))
}

fn members(fields: &Value) -> impl Iterator<Item = (&str, &Value)> {
    fields.as_object().into_iter().flatten().map(|(step, fields)| (step.as_str(), fields))
}

/// Follows one step of a `fieldsV1` tree from `parent`, which is at `pointer`, down to its leaves.
fn collect(pointer: &str, step: &str, fields: &Value, parent: &Value, found: &mut Vec<String>) {
    let Some((token, child)) = follow(step, parent) else { return };
    let pointer = format!("{pointer}/{token}");
    let mut below = members(fields).filter(|(step, _)| *step != "." && !step.starts_with("v:")).peekable();
    if below.peek().is_none() {
        return found.push(pointer);
    }
    below.for_each(|(step, fields)| collect(&pointer, step, fields, child, found));
}

fn follow<'a>(step: &str, parent: &'a Value) -> Option<(String, &'a Value)> {
    if let Some(name) = step.strip_prefix("f:") {
        return Some((name.replace('~', "~0").replace('/', "~1"), parent.get(name)?));
    }
    let key: Value = serde_json::from_str(step.strip_prefix("k:")?).ok()?;
    let is_it = |item: &Value| members(&key).all(|(field, value)| item[field] == *value);
    parent.as_array()?.iter().enumerate().find(|(_, item)| is_it(item)).map(|(at, item)| (at.to_string(), item))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_content_that_others_wrote_after_the_agent_is_theirs() {
        let object = json!({ "spec": { "old": 1, "a/b": 1, "list": [{ "name": "x" }, { "name": "y", "more": 1 }] } });
        let entry = |manager, time, spec| json!({ "manager": manager, "time": time, "fieldsV1": { "f:metadata": { "f:labels": {} }, "f:spec": spec } });
        let item = json!({ r#"k:{"name":"y"}"#: { ".": {}, "f:more": {} }, "k:broken": {} });
        let entries = [
            entry("creator", "1", json!({ "f:old": {} })),
            entry("work-agent", "2", json!({})),
            entry("editor", "2", json!({ "f:a/b": {}, "f:gone": {}, "f:list": item })),
        ];
        assert_eq!(*Writers::of(&entries, &object).set_by_others, ["/spec/a~1b", "/spec/list/1/more"]);
    }
}
