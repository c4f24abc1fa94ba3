//! kubectl's JSONPath dialect, which is not RFC 9535: `.a-b` and `.a\.b` are fields, and an index past the end
//! or a comparison across types is an error.

use std::{cmp::Ordering, ops::ControlFlow, str::FromStr};

use anyhow::{Context as _, Error, Result, anyhow, bail, ensure};
use serde_json::Value;

const MAX_LENGTH: usize = 1024;
/// Paths come from users, and `..` or a union multiplies the matches at each step.
const MAX_VISITS: usize = 200_000;
/// Comparing this many bytes of text costs about as much as one visit.
const BYTES_PER_VISIT: usize = 64;

/// The visits that all paths into one object share, so that many costly paths cannot stall the process either.
pub struct Budget(usize);

impl Default for Budget {
    fn default() -> Self {
        Self(5 * MAX_VISITS)
    }
}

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
        let mut rest = text;
        let mut steps = Vec::new();
        while !rest.is_empty() {
            rest = if let Some(after) = rest.strip_prefix([' ', '$', '@']) {
                after
            } else if let Some(after) = rest.strip_prefix("..") {
                ensure!(!matches!(steps.last(), Some(Step::Descendants)), "`..` comes twice in a row");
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
    let literal = serde_json::from_str(text.strip_prefix('+').unwrap_or(text)).ok();
    let literal = literal.filter(|value| matches!(value, Value::String(_) | Value::Number(_) | Value::Bool(_)));
    literal.map(Operand::Literal).with_context(|| format!("{text} is not a quoted text, a number, true or false"))
}

impl JsonPath {
    /// Every match, in document order. A missing field matches nothing.
    pub fn find<'a>(&self, root: &'a Value, budget: &mut Budget) -> Result<Vec<&'a Value>> {
        let share = budget.0.min(MAX_VISITS);
        let mut left = share;
        let found = self.walk(vec![root], &mut left);
        budget.0 -= share - left;
        found
    }

    fn walk<'a>(&self, mut found: Vec<&'a Value>, budget: &mut usize) -> Result<Vec<&'a Value>> {
        for step in &self.0 {
            let mut next = Vec::new();
            spend(budget, 1)?;
            if let Step::Union(paths) = step {
                for path in paths {
                    spend(budget, 1 + found.len())?;
                    next.extend(path.walk(found.clone(), budget)?);
                }
            } else {
                for value in found {
                    let before = next.len();
                    if step.select(value, &mut next, budget)?.is_break() {
                        break;
                    }
                    spend(budget, 1 + next.len() - before)?;
                }
            }
            found = next;
        }
        Ok(found)
    }
}

impl Step {
    fn select<'a>(&self, value: &'a Value, into: &mut Vec<&'a Value>, budget: &mut usize) -> Result<ControlFlow<()>> {
        let list = || value.as_array().context("it takes an index or a filter on a value that is not a list");
        match self {
            Self::Field(name) => into.extend(value.get(name)),
            Self::Children => into.extend(children(value)),
            Self::Descendants => descend(value, into, budget)?,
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
                let range = bound(*start, 0).zip(bound(*end, list.len())).map(|(start, end)| start..end);
                // kubectl drops all later matches too, and the hash of a manifest without its ignored fields shows it.
                if range.as_ref().is_some_and(|range| range.start == range.end) {
                    return Ok(ControlFlow::Break(()));
                }
                let slice = range.and_then(|range| list.get(range));
                into.extend(slice.context("a slice is out of range")?.iter().step_by(*stride));
            }
            Self::Filter(left, comparison) => {
                for item in list()? {
                    let passes = match comparison {
                        Some((accepted, right)) => holds(left, accepted, right, item, budget)?,
                        None => exists(left, item, budget)?,
                    };
                    into.extend(passes.then_some(item));
                }
            }
            Self::Union(_) => unreachable!("a union works on all matches at once"),
        }
        Ok(ControlFlow::Continue(()))
    }
}

impl Operand {
    fn of<'a>(&'a self, item: &'a Value, budget: &mut usize) -> Result<Vec<&'a Value>> {
        spend(budget, 1)?;
        match self {
            Self::Literal(value) => Ok(vec![value]),
            Self::Path(path) => path.walk(vec![item], budget),
        }
    }
}

/// In kubectl an operand that fails, as an index past the end does, counts as present.
fn exists(operand: &Operand, item: &Value, budget: &mut usize) -> Result<bool> {
    match operand.of(item, budget) {
        Ok(found) => Ok(!found.is_empty()),
        Err(error) if error.is::<OverLimit>() => Err(error),
        // An error is far slower to make than a visit.
        Err(_) => spend(budget, 20).map(|()| true),
    }
}

fn holds(left: &Operand, accepted: &[Ordering], right: &Operand, item: &Value, budget: &mut usize) -> Result<bool> {
    let (left, right) = match (&left.of(item, budget)?[..], &right.of(item, budget)?[..]) {
        ([], _) | (_, []) => return Ok(false),
        (&[left], &[right]) => (left, right),
        _ => bail!("a filter compares more than one value at a time"),
    };
    let is_equality = accepted.contains(&Ordering::Less) == accepted.contains(&Ordering::Greater);
    let order = match (left, right) {
        (Value::String(left), Value::String(right)) => {
            spend(budget, left.len().min(right.len()) / BYTES_PER_VISIT)?;
            Some(left.cmp(right))
        }
        (Value::Bool(left), Value::Bool(right)) if is_equality => Some(left.cmp(right)),
        (Value::Number(left), Value::Number(right)) => match (left.as_i64(), right.as_i64()) {
            (Some(left), Some(right)) => Some(left.cmp(&right)),
            (None, None) => left.as_f64().partial_cmp(&right.as_f64()),
            _ => None,
        },
        _ => None,
    };
    Ok(accepted.contains(&order.context("a filter compares values of types that cannot be compared")?))
}

fn spend(budget: &mut usize, visits: usize) -> Result<()> {
    let left = budget.checked_sub(visits);
    *budget = left.unwrap_or(0);
    ensure!(left.is_some(), OverLimit::Visits);
    Ok(())
}

fn position(index: i64, length: usize) -> Option<usize> {
    let distance = usize::try_from(index.unsigned_abs()).ok()?;
    if index < 0 { length.checked_sub(distance) } else { Some(distance) }
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|fields| fields.values()))
}

fn descend<'a>(value: &'a Value, into: &mut Vec<&'a Value>, budget: &mut usize) -> Result<()> {
    spend(budget, 1)?;
    into.extend(children(value).next().map(|_| value));
    children(value).try_for_each(|child| descend(child, into, budget))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn find(path: &str) -> Result<Value> {
        let object = json!({
            "metadata": { "labels": { "app.kubernetes.io/name": "web", "a-b": "c" } },
            "lists": [{ "l": [1, 2], "f": 0.5 }, { "l": [] }, { "l": [3] }],
            "status": { "none": null, "addresses": [
                { "type": "IP", "value": "1", "port": 80, "up": true },
                { "type": "Host)]", "value": "2", "port": 443 },
                { "type": "IP", "value": "3", "port": 8080 },
            ]},
        });
        Ok(json!(path.parse::<JsonPath>()?.find(&object, &mut Budget::default())?))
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
            (" .status .addresses[?(@.port==+80)].value", json!(["1"])),
            (".status.addresses[5:5]", json!([])),
            (".lists[*].l[*]", json!([1, 2])),
            (".lists[?(@.l[0])].l", json!([[1, 2], [], [3]])),
            (".lists[?(@.f>0.1)].f", json!([0.5])),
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
            "....port",
            ".lists[?(@.f>0)]",
            ".lists[?(@.l[*]==1)]",
            ".status.addresses[?(@.up>false)]",
            ".status.addresses[?(@.up==null)]",
            ".status.addresses[?(@.type=IP)]",
            r#".status.addresses[?(@.port=="80")]"#,
        ];
        for path in cases {
            assert!(find(path).is_err(), "{path}");
        }
    }

    #[test]
    fn every_way_to_multiply_the_work_is_stopped() {
        let hundredfold = format!("[{}]", ["0"; 100].join(","));
        let cases = [
            ("[0,0,0,0]".repeat(20), (0..20).fold(json!(1), |inner, _| json!([inner]))),
            (format!("{hundredfold}..x"), json!([vec![0; 10_000]])),
            (format!("{hundredfold}[?(@==@)]"), json!([["x".repeat(500_000)]])),
            (format!("[?(@{})]", ".a".repeat(400)), json!(vec![0; 1000])),
        ];
        for (path, object) in cases {
            let error = path.parse::<JsonPath>().unwrap().find(&object, &mut Budget::default()).unwrap_err();
            assert_eq!(error.to_string(), "it visits too many values", "{path}");
        }
    }

    #[test]
    fn paths_share_a_budget_that_no_single_one_can_empty() {
        let (object, mut budget) = (json!({ "a": vec![0; MAX_VISITS] }), Budget::default());
        let mut works = |path: &str| path.parse::<JsonPath>().unwrap().find(&object, &mut budget).is_ok();
        assert!(!works(".a[*]") && works(".a"));
        assert!((0..4).all(|_| !works(".a[*]")) && !works(".a"));
    }

    #[test]
    fn fuzz_a_path_is_followed_or_refused() {
        let samples = [
            r"$.metadata.labels['app\.kubernetes\.io/name']",
            ".status.addresses[-1:3:2]['value','port']",
            r#".status.addresses[?(@.type=="IP")].value"#,
            "..lists[*].l[0,1]",
            ".lists[?(@.f>=0.5)].*",
        ];
        crate::fuzz::texts(&samples, |path| drop(find(path)));
    }
}
