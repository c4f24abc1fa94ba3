//! Takes the fields that `ignoreFields` names out of a manifest. What is left is hashed, so the oddities of the Go
//! agent's paths and pointers are kept.

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;
use tokio::task::yield_now;
use tracing::warn;

use super::{
    jq::Integers,
    removal::{Removal, position},
    sandbox::{Allowance, Task},
};
use crate::{
    ocm::api::work::IgnoreFields,
    runtime::jsonpath::{Budget, JsonPath, OverLimit},
};

/// Each of them may walk the whole manifest.
const MAX_ENTRIES: usize = 1000;

pub async fn strip(
    mut allowance: Allowance<'_>,
    mut manifest: Value,
    rules: &[IgnoreFields],
    integers: Integers,
) -> Result<Value> {
    let rules = || rules.iter().filter(|rule| rule.condition != "OnSpokeChange");
    let count = |rule: &IgnoreFields| rule.json_paths.len() + rule.json_pointers.len() + rule.jq_path_expressions.len();
    ensure!(rules().map(count).sum::<usize>() <= MAX_ENTRIES, "there are more than {MAX_ENTRIES} entries");

    for rule in rules() {
        for path in &rule.json_paths {
            remove_path(&mut manifest, path).with_context(|| naming("jsonPaths", path))?;
            yield_now().await;
        }
        for pointer in &rule.json_pointers {
            remove_pointer(&mut manifest, pointer).with_context(|| naming("jsonPointers", pointer))?;
        }
        for expression in &rule.jq_path_expressions {
            let rest = allowance.run(Task::Delete(integers), expression, &manifest).await;
            manifest = rest.with_context(|| naming("jqPathExpressions", expression))?;
        }
    }
    Ok(manifest)
}

fn naming(list: &str, entry: &str) -> String {
    format!("{list} entry '{entry:.200}'")
}

/// What follows the last dot is a key, taken literally, in each map that the rest matches.
fn remove_path(manifest: &mut Value, path: &str) -> Result<()> {
    let (parent, key) = path.rsplit_once('.').unwrap_or((path, path));
    let mut removal = Removal::default();
    match parent.parse().and_then(|parent: JsonPath| parent.find(manifest, &mut Budget::default())) {
        Ok(parents) => parents.iter().filter_map(|parent| parent.get(key)).for_each(|field| removal.mark(field)),
        Err(error) if error.is::<OverLimit>() => return Err(error),
        // The Go agent applies such a manifest, so it must not start to fail.
        Err(error) => warn!(path = format!("{path:.200}"), %error, "an ignoreFields path removes nothing"),
    }
    removal.apply(manifest);
    Ok(())
}

/// Nothing is wrong with a pointer that leads nowhere, unless only its last step misses, and in a list.
fn remove_pointer(manifest: &mut Value, pointer: &str) -> Result<()> {
    let Some((_, steps)) = pointer.split_once('/') else { return Ok(()) };
    let mut steps = steps.split('/').map(|step| step.replace("~1", "/").replace("~0", "~"));
    let last = steps.next_back().unwrap_or_default();
    let place = |step: &str, length| position(step.parse().ok()?, length);
    let parent = steps.try_fold(manifest, |value, step| match value {
        Value::Array(items) => place(&step, items.len()).map(|at| &mut items[at]),
        _ => value.get_mut(&step),
    });
    match parent {
        Some(Value::Object(fields)) => drop(fields.remove(&last)),
        Some(Value::Array(items)) => {
            items.remove(place(&last, items.len()).context("its last step is not an index within the list")?);
        }
        _ => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::sandbox::Sandbox, *};

    fn manifest() -> Value {
        json!({ "a/b.c": 1, "list": [{ "k": "x", "v": 1 }, { "k": "y", "v": 2 }] })
    }

    fn with_list(list: &Value) -> Value {
        json!({ "a/b.c": 1, "list": list })
    }

    fn after(remove: fn(&mut Value, &str) -> Result<()>, entry: &str) -> Result<Value> {
        let mut manifest = manifest();
        remove(&mut manifest, entry).map(|()| manifest)
    }

    #[test]
    fn a_path_removes_its_last_key_from_every_match() {
        let cases = [
            (".list", json!({ "a/b.c": 1 })),
            ("$.list[*].v", with_list(&json!([{ "k": "x" }, { "k": "y" }]))),
            (r#".list[?(@.k=="y")].v"#, with_list(&json!([{ "k": "x", "v": 1 }, { "k": "y" }]))),
            (".list[0]", manifest()),
            (".list[9].v", manifest()),
            (".list[.v", manifest()),
            ("..list", manifest()),
            (".missing.v", manifest()),
            (r".a/b\.c", manifest()),
            ("list", manifest()),
        ];
        for (path, expected) in cases {
            assert_eq!(after(remove_path, path).unwrap(), expected, "{path}");
        }
    }

    #[test]
    fn a_path_over_a_limit_is_an_error() {
        let mut nested = (0..20).fold(json!(1), |inner, _| json!([inner]));
        for path in ["[0,0,0,0]".repeat(20) + ".v", ".a".repeat(1000)] {
            assert!(remove_path(&mut nested, &path).is_err(), "{path}");
        }
    }

    #[test]
    fn a_pointer_fails_only_on_a_last_step_that_misses_a_list() {
        let cases = [
            ("/a~1b.c", Some(json!({ "list": manifest()["list"] }))),
            ("/list/0", Some(with_list(&json!([{ "k": "y", "v": 2 }])))),
            ("/list/-1/v", Some(with_list(&json!([{ "k": "x", "v": 1 }, { "k": "y" }])))),
            ("/list/9/v", Some(manifest())),
            ("/list/0/k/deeper", Some(manifest())),
            ("/missing/v", Some(manifest())),
            ("list", Some(manifest())),
            ("", Some(manifest())),
            ("/list/2", None),
            ("/list/-3", None),
            ("/list/-", None),
        ];
        for (pointer, expected) in cases {
            assert_eq!(after(remove_pointer, pointer).ok(), expected, "{pointer}");
        }
    }

    #[tokio::test]
    async fn only_on_spoke_present_fields_are_removed() {
        let rules: Vec<IgnoreFields> = serde_json::from_value(json!([
            { "condition": "OnSpokeChange", "jsonPaths": [".list"], "jqPathExpressions": ["not even jq ("] },
            { "condition": "OnSpokePresent", "jsonPaths": [".list[0].v"], "jsonPointers": ["/list/1"] },
        ]))
        .unwrap();
        let rest = strip(Sandbox::default().allowance(), manifest(), &rules, Integers::Numbers).await.unwrap();
        assert_eq!(rest, with_list(&json!([{ "k": "x" }])));
    }
}
