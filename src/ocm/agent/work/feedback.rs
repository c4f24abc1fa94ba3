//! Values that a work asks to have read from its objects.

use std::{collections::HashSet, io};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use serde::Serialize;
use serde_json::{Serializer, Value, ser::Formatter};

use super::rules::floats;
use crate::{
    ocm::{
        api::work::{FeedbackKind, FeedbackRule, FeedbackValue, FieldValue},
        update::kind_of,
    },
    runtime::jsonpath::{Budget, JsonPath},
};

/// For all values and errors of one work. The hub could hardly store more, and paths can repeat a large value.
const MAX_WORK_BYTES: usize = 1 << 20;
/// About what the hub stores beside each name and value.
const ENTRY_BYTES: usize = 32;

#[derive(Debug, Default)]
pub struct Readings {
    pub has_rules: bool,
    pub values: Vec<FeedbackValue>,
    pub errors: Vec<String>,
}

/// Reads the objects of one work, in one pass.
pub struct Reader {
    max_raw: Option<usize>,
    bytes_left: usize,
}

impl Reader {
    /// `max_raw` is the longest JSON value to report, or `None` to report none.
    pub fn new(max_raw: Option<usize>) -> Self {
        Self { max_raw, bytes_left: MAX_WORK_BYTES }
    }

    pub fn read(&mut self, object: &Value, rules: &[FeedbackRule]) -> Readings {
        let mut readings = Readings { has_rules: !rules.is_empty(), ..Readings::default() };
        let (mut budget, mut names) = (Budget::default(), HashSet::new());
        for (name, path) in rules.iter().flat_map(|rule| paths(object, rule)) {
            let found = path.and_then(|path| value_at(object, path, self.max_raw, &mut budget));
            let Some(found) = found.map_err(|error| format!("{error:#}")).transpose() else { continue };
            let text = found.as_ref().map_or_else(Some, |value| value.string.as_ref().or(value.json_raw.as_ref()));
            let Some(left) = self.bytes_left.checked_sub(ENTRY_BYTES + name.len() + text.map_or(0, String::len)) else {
                let problem =
                    format!("{name:.100} and those after it: a work's feedback is limited to {MAX_WORK_BYTES} bytes");
                readings.errors.insert(0, problem);
                break;
            };
            self.bytes_left = left;
            match found {
                // The hub refuses a whole status in which a name comes twice.
                Ok(_) if !names.insert(name) => {}
                Ok(field_value) => readings.values.push(FeedbackValue { name: name.into(), field_value }),
                Err(problem) => readings.errors.push(format!("{name}: {problem}")),
            }
        }
        readings
    }
}

/// Each name of a rule, with its path.
fn paths<'a>(object: &Value, rule: &'a FeedbackRule) -> Vec<(&'a str, Result<&'a str>)> {
    match rule.kind {
        FeedbackKind::WellKnownStatus => match well_known(object) {
            Ok(paths) => paths.iter().map(|(name, path)| (*name, Ok(*path))).collect(),
            Err(error) => vec![("WellKnownStatus", Err(error))],
        },
        FeedbackKind::JsonPaths => (rule.json_paths.iter())
            .map(|entry| (&*entry.name, check_version(object, &entry.version).map(|()| &*entry.path)))
            .collect(),
    }
}

fn well_known(object: &Value) -> Result<&'static [(&'static str, &'static str)]> {
    Ok(match kind_of(object) {
        ("apps", "Deployment") => &[
            ("ReadyReplicas", ".status.readyReplicas"),
            ("Replicas", ".status.replicas"),
            ("AvailableReplicas", ".status.availableReplicas"),
        ],
        ("apps", "DaemonSet") => &[
            ("NumberReady", ".status.numberReady"),
            ("DesiredNumberScheduled", ".status.desiredNumberScheduled"),
            ("NumberAvailable", ".status.numberAvailable"),
        ],
        ("batch", "Job") => &[
            ("JobComplete", r#".status.conditions[?(@.type=="Complete")].status"#),
            ("JobSucceeded", ".status.succeeded"),
        ],
        ("", "Pod") => {
            &[("PodReady", r#".status.conditions[?(@.type=="Ready")].status"#), ("PodPhase", ".status.phase")]
        }
        (_, kind) => bail!("a {kind} has no well-known status: use JSONPaths"),
    })
}

fn check_version(object: &Value, wanted: &str) -> Result<()> {
    let version = object["apiVersion"].as_str().and_then(|text| text.rsplit('/').next()).unwrap_or_default();
    ensure!(wanted.is_empty() || wanted == version, "the path is for version {wanted}, and the object has {version}");
    Ok(())
}

fn value_at(object: &Value, path: &str, max_raw: Option<usize>, budget: &mut Budget) -> Result<Option<FieldValue>> {
    let found = path.parse::<JsonPath>()?.find(object, budget)?;
    let typed = |kind: &str| FieldValue { kind: kind.into(), ..FieldValue::default() };
    Ok(Some(match (found.as_slice(), max_raw) {
        ([] | [Value::Null], _) | ([Value::Null, ..], None) => return Ok(None),
        ([_, _, ..], Some(max)) => FieldValue { json_raw: Some(raw(&found, max)?), ..typed("JsonRaw") },
        ([Value::String(text), ..], _) => FieldValue { string: Some(text.clone()), ..typed("String") },
        ([Value::Bool(truth), ..], _) => FieldValue { boolean: Some(*truth), ..typed("Boolean") },
        ([number, ..], _) if number.is_i64() => FieldValue { integer: number.as_i64(), ..typed("Integer") },
        ([other, ..], _) => {
            let max = max_raw.context("a fraction, map or list needs gate RawFeedbackJsonString")?;
            FieldValue { json_raw: Some(raw(other, max)?), ..typed("JsonRaw") }
        }
    }))
}

/// Stops at the limit: the matches of a path may hold the whole object many times over.
fn raw(value: &impl Serialize, max: usize) -> Result<String> {
    let mut text = Bounded { bytes: Vec::new(), max: max.min(MAX_WORK_BYTES) };
    let written = value.serialize(&mut Serializer::with_formatter(&mut text, GoJson));
    written.map_err(|_| anyhow!("the value is longer than --max-json-raw-length ({max})"))?;
    Ok(String::from_utf8(text.bytes)?)
}

struct Bounded {
    bytes: Vec<u8>,
    max: usize,
}

impl io::Write for Bounded {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        self.bytes.write(&more[..more.len().min(self.max - self.bytes.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Byte for byte what the Go agent reports, so that a takeover does not look like a change of value.
struct GoJson;

impl Formatter for GoJson {
    fn write_f64<W: io::Write + ?Sized>(&mut self, writer: &mut W, number: f64) -> io::Result<()> {
        writer.write_all(floats::json(number).as_bytes())
    }

    fn write_string_fragment<W: io::Write + ?Sized>(&mut self, writer: &mut W, text: &str) -> io::Result<()> {
        text.chars().try_for_each(|c| match c {
            '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => write!(writer, "\\u{:04x}", u32::from(c)),
            _ => write!(writer, "{c}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn values(path: &str, max_raw: Option<usize>) -> (Value, usize) {
        let object =
            json!({ "apiVersion": "v1", "list": [{ "a": "x" }, { "a": "<" }], "half": 0.5, "n": 2, "none": null });
        let rules = json!([{ "type": "JSONPaths", "jsonPaths": [{ "name": "v", "path": path }] }]);
        let readings = Reader::new(max_raw).read(&object, &serde_json::from_value::<Vec<_>>(rules).unwrap());
        (json!(readings.values.first().map(|value| &value.field_value)), readings.errors.len())
    }

    #[test]
    fn each_kind_of_value_has_its_form() {
        for (path, max_raw, value, errors) in [
            (".n", None, json!({ "type": "Integer", "integer": 2 }), 0),
            (".none", Some(99), json!(null), 0),
            (".missing.too", None, json!(null), 0),
            (".list[*].a", None, json!({ "type": "String", "string": "x" }), 0),
            (".list[*].a", Some(99), json!({ "type": "JsonRaw", "jsonRaw": r#"["x","\u003c"]"# }), 0),
            (".half", Some(3), json!({ "type": "JsonRaw", "jsonRaw": "0.5" }), 0),
            (".half", Some(2), json!(null), 1),
            (".half", None, json!(null), 1),
            (".list[", None, json!(null), 1),
        ] {
            assert_eq!(values(path, max_raw), (value, errors), "{path} {max_raw:?}");
        }
    }

    fn rules(paths: impl Iterator<Item = (String, String)>) -> Vec<FeedbackRule> {
        let paths: Vec<_> = paths.map(|(name, path)| json!({ "name": name, "path": path })).collect();
        serde_json::from_value(json!([{ "type": "JSONPaths", "jsonPaths": paths }])).unwrap()
    }

    #[test]
    fn raw_json_is_spelled_as_in_go() {
        let value = json!([1e-7, 1.5e-6, 1e20, 1e21, -2_925_537_605_486_395.0, "é&\u{2028}\u{8}"]);
        let expected = r#"[1e-7,0.0000015,100000000000000000000,1e+21,-2925537605486395,"é\u0026\u2028\b"]"#;
        assert_eq!(raw(&value, 999).unwrap(), expected);
    }

    #[test]
    fn matches_that_would_fill_the_memory_are_not_written_out() {
        let object = json!([[["x".repeat(1 << 20)]]]);
        let path = format!("[{}]", ["0"; 40].join(",")).repeat(3);
        let readings = Reader::new(Some(1024)).read(&object, &rules([("v".into(), path)].into_iter()));
        assert_eq!(readings.errors, ["v: the value is longer than --max-json-raw-length (1024)"]);
    }

    #[test]
    fn the_objects_of_a_work_share_one_limit_on_size() {
        let (object, mut reader) = (json!({ "text": "x".repeat(100_000) }), Reader::new(None));
        let rules = rules((0..6).map(|at| (format!("v{at}"), ".text".into())));
        let (first, second) = (reader.read(&object, &rules), reader.read(&object, &rules));
        assert_eq!((first.values.len(), first.errors.len(), second.values.len()), (6, 0, 4));
        assert_eq!(second.errors, ["v4 and those after it: a work's feedback is limited to 1048576 bytes"]);
    }

    #[test]
    fn of_two_values_with_one_name_the_first_is_reported() {
        let rules = rules([".missing", ".a", ".b"].into_iter().map(|path| ("v".into(), path.into())));
        let values = Reader::new(None).read(&json!({ "a": 1, "b": 2 }), &rules).values;
        assert_eq!(json!(values), json!([{ "name": "v", "fieldValue": { "type": "Integer", "integer": 1 } }]));
    }
}
