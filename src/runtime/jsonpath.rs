//! kubectl's JSONPath dialect, which is not RFC 9535: `.a-b` and `.a\.b` are fields, and an index past the end
//! or a comparison across types is an error.

use std::{cmp::Ordering, str::FromStr};

use anyhow::{Context as _, Error, Result, anyhow, bail, ensure};
use serde_json::Value;

const MAX_LENGTH: usize = 1024;
/// Paths come from users, and `..` or a union multiplies the matches at each step.
const MAX_VISITS: usize = 200_000;

/// The path may be right, but following it would cost too much.
#[derive(Debug, thiserror::Error)]
pub enum OverLimit {
    #[error("it is longer than {MAX_LENGTH} bytes")]
    Length,
    #[error("it visits too many values")]
    Visits,
}

#[derive(Debug)]
pub struct JsonPath(Vec<Step>);

#[derive(Debug)]
enum Step {
    Field(String),
    Children,
    Descendants,
    Index(i64),
    Slice { start: Option<i64>, end: Option<i64>, stride: usize },
    Union(Vec<JsonPath>),
    Filter(Operand, Option<(&'static [Ordering], Operand)>),
}

#[derive(Debug)]
enum Operand {
    Path(JsonPath),
    Literal(Value),
}

impl FromStr for JsonPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(text.len() <= MAX_LENGTH, OverLimit::Length);
        let mut rest = text.trim().trim_start_matches(['$', '@']);
        let mut steps = Vec::new();
        while !rest.is_empty() {
            rest = if let Some(after) = rest.strip_prefix("..") {
                steps.push(Step::Descendants);
                if after.starts_with(char::is_alphanumeric) { field(after, &mut steps) } else { after }
            } else if let Some(after) = rest.strip_prefix('.') {
                field(after, &mut steps)
            } else if let Some(after) = rest.strip_prefix("[?(") {
                let (inside, after) = split_unquoted(after, ")]").context("a filter lacks its closing `)]`")?;
                steps.push(filter(inside)?);
                after
            } else if let Some(after) = rest.strip_prefix('[') {
                let (inside, after) = split_unquoted(after, "]").context("a `[` lacks its `]`")?;
                steps.push(Step::Union(inside.split(',').map(|part| subscript(part.trim())).collect::<Result<_>>()?));
                after
            } else {
                bail!("expected `.` or `[` at {rest:?}: write a path such as .status.phase, without braces");
            };
        }
        Ok(Self(steps))
    }
}

/// Reads one field name, and returns what follows it.
fn field<'a>(text: &'a str, steps: &mut Vec<Step>) -> &'a str {
    let (mut name, mut chars) = (String::new(), text.char_indices());
    let end = loop {
        match chars.next() {
            Some((_, '\\')) => name.extend(chars.next().map(|(_, escaped)| escaped)),
            Some((at, c)) if c.is_whitespace() || ".,[]$@{}".contains(c) => break at,
            Some((_, c)) => name.push(c),
            None => break text.len(),
        }
    };
    match &text[..end] {
        "*" => steps.push(Step::Children),
        _ => steps.push(Step::Field(name)),
    }
    &text[end..]
}

fn split_unquoted<'a>(text: &'a str, separator: &str) -> Option<(&'a str, &'a str)> {
    let (mut quote, mut chars) = (None, text.char_indices());
    while let Some((at, c)) = chars.next() {
        match (quote, c) {
            (_, '\\') => drop(chars.next()),
            (Some(open), _) if open == c => quote = None,
            (None, '"' | '\'') => quote = Some(c),
            (None, _) if text[at..].starts_with(separator) => {
                return Some((&text[..at], &text[at + separator.len()..]));
            }
            _ => {}
        }
    }
    None
}

fn subscript(text: &str) -> Result<JsonPath> {
    // kubectl reads `['a.b']` as `.a.b`, so a dot needs its backslash here too.
    if let Some(name) = text.strip_prefix('\'').and_then(|text| text.strip_suffix('\'')) {
        return format!(".{name}").parse();
    }
    let number = |part: &str| {
        let parse = || part.parse::<i64>().map_err(|_| anyhow!("[{text}] is neither an index, a slice nor a 'name'"));
        (!part.is_empty()).then(parse).transpose()
    };
    let parts = if text == "*" { vec![None, None] } else { text.split(':').map(number).collect::<Result<_>>()? };
    let step = match parts[..] {
        [index] => Step::Index(index.unwrap_or(0)),
        [start, end] | [start, end, None] => Step::Slice { start, end, stride: 1 },
        [start, end, Some(stride @ 1..)] => Step::Slice { start, end, stride: stride.try_into()? },
        _ => bail!("[{text}] is not a slice with a step above zero"),
    };
    Ok(JsonPath(vec![step]))
}

fn filter(test: &str) -> Result<Step> {
    use Ordering::{Equal, Greater, Less};
    const OPERATORS: [(&str, &[Ordering]); 6] = [
        ("==", &[Equal]),
        ("!=", &[Less, Greater]),
        ("<=", &[Less, Equal]),
        (">=", &[Greater, Equal]),
        ("<", &[Less]),
        (">", &[Greater]),
    ];
    for (operator, accepted) in OPERATORS {
        if let Some((left, right)) = split_unquoted(test, operator) {
            return Ok(Step::Filter(operand(left)?, Some((accepted, operand(right)?))));
        }
    }
    ensure!(split_unquoted(test, "=").is_none(), "compare with one of ==, !=, <, <=, > and >=");
    Ok(Step::Filter(operand(test)?, None))
}

fn operand(text: &str) -> Result<Operand> {
    let text = text.trim();
    if text.starts_with(['@', '$', '.']) {
        return text.parse().map(Operand::Path);
    }
    if let Some(quoted) = text.strip_prefix('\'').and_then(|text| text.strip_suffix('\'')) {
        return Ok(Operand::Literal(quoted.replace("\\'", "'").into()));
    }
    serde_json::from_str(text).map(Operand::Literal).map_err(|_| anyhow!("{text} is not a quoted text or a number"))
}

impl JsonPath {
    /// Every match, in document order. A missing field matches nothing.
    pub fn find<'a>(&self, root: &'a Value) -> Result<Vec<&'a Value>> {
        self.walk(vec![root], &mut { MAX_VISITS })
    }

    fn walk<'a>(&self, mut found: Vec<&'a Value>, budget: &mut usize) -> Result<Vec<&'a Value>> {
        for step in &self.0 {
            let mut next = Vec::new();
            if let Step::Union(paths) = step {
                for path in paths {
                    spend(budget, found.len())?;
                    next.extend(path.walk(found.clone(), budget)?);
                }
            } else {
                for value in found {
                    let before = next.len();
                    step.select(value, &mut next, budget)?;
                    spend(budget, 1 + next.len() - before)?;
                }
            }
            found = next;
        }
        Ok(found)
    }
}

impl Step {
    fn select<'a>(&self, value: &'a Value, into: &mut Vec<&'a Value>, budget: &mut usize) -> Result<()> {
        let list = || value.as_array().context("it takes an index or a filter on a value that is not a list");
        match self {
            Self::Field(name) => into.extend(value.get(name)),
            Self::Children => into.extend(children(value)),
            Self::Descendants => descend(value, into),
            Self::Index(_) | Self::Slice { .. } if value.is_null() => {}
            Self::Index(index) => {
                let list = list()?;
                into.push(
                    position(*index, list.len()).and_then(|at| list.get(at)).context("an index is out of range")?,
                );
            }
            Self::Slice { start, end, stride } => {
                let list = list()?;
                let bound = |bound: Option<i64>, default| bound.map_or(Some(default), |at| position(at, list.len()));
                let slice = bound(*start, 0).zip(bound(*end, list.len())).and_then(|(start, end)| list.get(start..end));
                into.extend(slice.context("a slice is out of range")?.iter().step_by(*stride));
            }
            Self::Filter(left, comparison) => {
                for item in list()? {
                    let passes = match (left.of(item, budget)?, comparison) {
                        (None, _) => false,
                        (Some(_), None) => true,
                        (Some(left), Some((accepted, right))) => match right.of(item, budget)? {
                            Some(right) => accepted.contains(&compare(left, right)?),
                            None => false,
                        },
                    };
                    into.extend(passes.then_some(item));
                }
            }
            Self::Union(_) => unreachable!("a union works on all matches at once"),
        }
        Ok(())
    }
}

impl Operand {
    fn of<'a>(&'a self, item: &'a Value, budget: &mut usize) -> Result<Option<&'a Value>> {
        spend(budget, 1)?;
        match self {
            Self::Literal(value) => Ok(Some(value)),
            Self::Path(path) => Ok(path.walk(vec![item], budget)?.first().copied()),
        }
    }
}

fn spend(budget: &mut usize, visits: usize) -> Result<()> {
    *budget = budget.checked_sub(visits).ok_or(OverLimit::Visits)?;
    Ok(())
}

fn position(index: i64, length: usize) -> Option<usize> {
    let distance = usize::try_from(index.unsigned_abs()).ok()?;
    if index < 0 { length.checked_sub(distance) } else { Some(distance) }
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|fields| fields.values()))
}

fn descend<'a>(value: &'a Value, into: &mut Vec<&'a Value>) {
    into.extend(children(value).next().map(|_| value));
    children(value).for_each(|child| descend(child, into));
}

fn compare(left: &Value, right: &Value) -> Result<Ordering> {
    let order = match (left, right) {
        (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
        (Value::Bool(left), Value::Bool(right)) => Some(left.cmp(right)),
        (Value::Number(left), Value::Number(right)) => match (left.as_i64(), right.as_i64()) {
            (Some(left), Some(right)) => Some(left.cmp(&right)),
            _ => left.as_f64().partial_cmp(&right.as_f64()),
        },
        _ => None,
    };
    order.context("a filter compares values of different types")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn find(path: &str) -> Result<Value> {
        let object = json!({
            "metadata": { "labels": { "app.kubernetes.io/name": "web", "a-b": "c" } },
            "status": { "none": null, "addresses": [
                { "type": "IP", "value": "1", "port": 80, "up": true },
                { "type": "Host)]", "value": "2", "port": 443 },
                { "type": "IP", "value": "3", "port": 8080 },
            ]},
        });
        Ok(json!(path.parse::<JsonPath>()?.find(&object)?))
    }

    #[test]
    fn finds_what_kubectl_finds() {
        let cases = [
            (".metadata.labels.a-b", json!(["c"])),
            (r"$.metadata.labels.app\.kubernetes\.io/name", json!(["web"])),
            (r".metadata.labels['app\.kubernetes\.io/name']", json!(["web"])),
            (".metadata.labels.*", json!(["c", "web"])),
            (".status.missing.deeper[0]", json!([])),
            (".status.none[0]", json!([])),
            (".status.addresses.[0]", json!([])),
            (".status.addresses[-1].value", json!(["3"])),
            (".status.addresses[*].port", json!([80, 443, 8080])),
            (".status.addresses[1:].value", json!(["2", "3"])),
            (".status.addresses[::2].value", json!(["1", "3"])),
            (".status.addresses[2,0].value", json!(["3", "1"])),
            (".status.addresses[0]['value','port']", json!(["1", 80])),
            (r#".status.addresses[?(@.type=="IP")].value"#, json!(["1", "3"])),
            (".status.addresses[?(@.type == 'Host)]')].value", json!(["2"])),
            (".status.addresses[?(@.port>=443)].value", json!(["2", "3"])),
            (".status.addresses[?(@.up==true)].value", json!(["1"])),
            (".status.addresses[?(@.up)].value", json!(["1"])),
            ("..port", json!([80, 443, 8080])),
        ];
        for (path, expected) in cases {
            assert_eq!(find(path).unwrap(), expected, "{path}");
        }
    }

    #[test]
    fn refuses_what_kubectl_refuses() {
        let cases = [
            "status.phase",
            "{.status}",
            ".status.addresses[",
            ".status.addresses[3]",
            ".status.addresses[2:9]",
            ".status.addresses[::0]",
            ".status[0]",
            ".status.addresses[?(@.type=IP)]",
            r#".status.addresses[?(@.port=="80")]"#,
        ];
        for path in cases {
            assert!(find(path).is_err(), "{path}");
        }
    }

    #[test]
    fn a_path_that_multiplies_its_matches_is_stopped() {
        let nested = (0..20).fold(json!(1), |inner, _| json!([inner]));
        let error = "[0,0,0,0]".repeat(20).parse::<JsonPath>().unwrap().find(&nested).unwrap_err();
        assert_eq!(error.to_string(), "it visits too many values");
    }
}
