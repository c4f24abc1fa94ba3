//! jq's `del(…)`. jaq only finds the paths: its own `del` shifts list indexes as it goes, and fails below a missing
//! field.

mod builtins;

use jaq_core::{
    Compiler, Ctx, Vars,
    load::{Arena, File, Loader},
};
use jaq_json::Val;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::removal::{Removal, position};

const NOT_A_PATH: &str = "it is not a path into the manifest";

/// What an expression sees in place of a manifest's whole numbers.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum Integers {
    Numbers,
    /// The Go agent hands them to its jq in a type that is unknown there, and compares as null.
    Null,
}

pub fn delete(expression: &str, mut manifest: Value, integers: Integers) -> Result<Value, String> {
    let view = match integers {
        Integers::Numbers => ".",
        Integers::Null => "(.. | numbers | select(. == floor)) = null",
    };
    let (code, arena) = (format!("{} {view} | path({expression})", builtins::PRELUDE), Arena::default());
    let program = Loader::new(builtins::definitions())
        .load(&arena, File { code: &*code, path: () })
        .map_err(|_| "it is not valid jq")?;
    let filter = Compiler::default().with_funs(builtins::functions()).compile(program).map_err(|files| {
        let first = files.iter().flat_map(|(_, undefined)| undefined).next();
        format!("{} is not defined", first.map_or("a name", |(name, _)| name))
    })?;

    let input = Val::deserialize(&manifest).map_err(|_| "jq cannot read the manifest")?;
    let mut removal = Removal::default();
    for path in filter.id.run((Ctx::<builtins::Data>::new(&filter.lut, Vars::new([])), input)) {
        let path = path.map_err(|stop| describe(&stop.get_err().map(|error| error.to_string()).unwrap_or_default()))?;
        match serde_json::from_str::<Vec<Value>>(&path.to_string()).map_err(|_| NOT_A_PATH)?.as_slice() {
            [] => return Err("it names the whole manifest".into()),
            steps => mark(&manifest, steps, &mut removal),
        }
    }
    removal.apply(&mut manifest);
    Ok(manifest)
}

/// jaq's errors quote values, so only their kind is passed on.
fn describe(error: &str) -> &'static str {
    if error.starts_with("cannot index") {
        "it takes a field or an index of a value that cannot have it"
    } else if error.starts_with("cannot use") && error.ends_with("(array or object)") {
        "it iterates over a value that is neither a list nor a map: write []? if that may be missing"
    } else if error.starts_with("invalid path") {
        NOT_A_PATH
    } else {
        "it fails on this manifest"
    }
}

fn mark(value: &Value, steps: &[Value], removal: &mut Removal) {
    match (value, steps) {
        (_, []) => removal.mark(value),
        (Value::Object(fields), [Value::String(name), rest @ ..]) => {
            fields.get(name).into_iter().for_each(|field| mark(field, rest, removal));
        }
        (Value::Array(items), _) => mark_items(items, steps, removal),
        _ => {}
    }
}

fn mark_items(items: &[Value], steps: &[Value], removal: &mut Removal) {
    let [step, rest @ ..] = steps else { return items.iter().for_each(|item| removal.mark(item)) };
    if step.is_object() {
        let clamp = |index: i64| position(index, items.len()).unwrap_or(if index < 0 { 0 } else { items.len() });
        let slice = step["start"].as_i64().map_or(0, clamp)..step["end"].as_i64().map_or(items.len(), clamp);
        mark_items(items.get(slice).unwrap_or_default(), rest, removal);
    } else if let Some(at) = step.as_i64().and_then(|index| position(index, items.len())) {
        mark(&items[at], rest, removal);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn manifest() -> Value {
        json!({ "key": "hunter2", "list": [{ "k": "app", "v": 0.1 }, { "k": "istio-proxy" }, 3, 4] })
    }

    #[test]
    fn deletes_what_jq_deletes() {
        let (app, proxy) = (json!({ "k": "app", "v": 0.1 }), json!({ "k": "istio-proxy" }));
        let cases = [
            (".list[0,2]", json!([proxy, 4])),
            (".list[-1], .list[3], .list[9]", json!([app, proxy, 3])),
            (".list[1:-1]", json!([app, 4])),
            (".list[1:][0]", json!([app, 3, 4])),
            (".list[0], .list[0].k, .list[1].k", json!([{}, 3, 4])),
            (r#".list[] | select(.k? == "app") | .v"#, json!([{ "k": "app" }, proxy, 3, 4])),
            (r#".list[] | objects | select(.k | test("^ISTIO"; "i"))"#, json!([app, 3, 4])),
            (r#".list[] | objects | select(.k | sub("-.*"; "") | IN("istio", "linkerd"))"#, json!([app, 3, 4])),
            (r#".list[] | objects | select(.k as $k | ["app"] | index($k))"#, json!([proxy, 3, 4])),
            (r#".list[] | objects | select(.k | capture("-(?<t>.*)").t == "proxy")"#, json!([app, 3, 4])),
            (".list[0] | .[keys[] | select(startswith(\"v\"))]", json!([{ "k": "app" }, proxy, 3, 4])),
            (".missing // first(.list[])", json!([proxy, 3, 4])),
            (r#"getpath(["list", 1]), try .key.deeper"#, json!([app, 3, 4])),
            (".. | .k?", json!([{ "v": 0.1 }, {}, 3, 4])),
            (".missing.deeper[0], .missing[]?, empty", json!([app, proxy, 3, 4])),
            (".list[] | select(env == {} and $ENV == {})", json!([])),
        ];
        for (expression, list) in cases {
            assert_eq!(
                delete(expression, manifest(), Integers::Numbers),
                Ok(json!({ "key": "hunter2", "list": list })),
                "{expression}"
            );
        }
    }

    #[test]
    fn the_go_agents_view_differs_only_in_whole_numbers() {
        for (test, as_numbers, as_null) in [
            (". == 80", json!([443, 0.5, "a"]), json!([80, 443, 0.5, "a"])),
            (". != 80", json!([80]), json!([])),
            (". < 100", json!([443, "a"]), json!(["a"])),
            (". == 0.5", json!([80, 443, "a"]), json!([80, 443, "a"])),
        ] {
            let rest = |integers| delete(&format!(".[] | select({test})"), json!([80, 443, 0.5, "a"]), integers);
            assert_eq!([Integers::Numbers, Integers::Null].map(rest), [Ok(as_numbers), Ok(as_null)], "{test}");
        }
    }

    #[test]
    fn errors_do_not_quote_the_manifest() {
        let cases = [
            (".list[", "it is not valid jq"),
            (".", "it names the whole manifest"),
            (".key | length", NOT_A_PATH),
            (".key.deeper", "it takes a field or an index of a value that cannot have it"),
            (".key[]", "it iterates over a value that is neither a list nor a map: write []? if that may be missing"),
            ("error(.key)", "it fails on this manifest"),
            ("select(.key - 1)", "it fails on this manifest"),
            ("select(halt)", "it fails on this manifest"),
            (".[input]", "input is not defined"),
            (r#".a); import "file" as $data; (.b"#, "it is not valid jq"),
        ];
        for (expression, expected) in cases {
            assert_eq!(delete(expression, manifest(), Integers::Numbers), Err(expected.into()), "{expression}");
        }
    }
}
