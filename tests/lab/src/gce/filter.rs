//! List filters, in both styles: `name eq REGEX` and AIP-160's `name = "x"`.

use std::borrow::Cow;
use std::cmp::Ordering;

use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;

pub enum Filter {
    All(Vec<Filter>),
    Any(Vec<Filter>),
    /// With whether it must match.
    Pattern(String, Regex, bool),
    /// A field, an operator and a value.
    Comparison(String, &'static str, String),
}

const OPERATORS: [&str; 7] = ["!=", "<=", ">=", "=", "<", ">", ":"];

impl Filter {
    /// `None` for bad syntax, and for a mix of the styles.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let terms = words(text)?;
        let patterns = terms.iter().map(|term| pattern(inside(term)?)).collect::<Option<_>>();
        pattern(text).or(patterns.map(Self::All)).or_else(|| expression(text))
    }

    pub fn accepts(&self, resource: &Value) -> bool {
        match self {
            Self::All(terms) => terms.iter().all(|term| term.accepts(resource)),
            Self::Any(terms) => terms.iter().any(|term| term.accepts(resource)),
            Self::Pattern(field, regex, wanted) => {
                regex.is_match(spelled(lookup(resource, field)).as_bytes()) == *wanted
            }
            Self::Comparison(field, ":", value) => match lookup(resource, field) {
                Value::Null => false,
                Value::Array(items) => value == "*" || items.iter().any(|item| spelled(item) == *value),
                found => value == "*" || spelled(found) == *value,
            },
            Self::Comparison(field, operator, value) => {
                let found = lookup(resource, field);
                let numbers = found.as_i64().zip(value.parse::<i64>().ok());
                match numbers.map_or_else(|| spelled(found).as_ref().cmp(value.as_str()), |(a, b)| a.cmp(&b)) {
                    Ordering::Less => matches!(*operator, "<" | "<=" | "!="),
                    Ordering::Equal => matches!(*operator, "=" | "<=" | ">="),
                    Ordering::Greater => matches!(*operator, ">" | ">=" | "!="),
                }
            }
        }
    }
}

fn lookup<'a>(resource: &'a Value, field: &str) -> &'a Value {
    field.split('.').fold(resource, |value, name| &value[name])
}

fn spelled(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        Value::Null => "".into(),
        other => other.to_string().into(),
    }
}

fn is_field(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

fn pattern(text: &str) -> Option<Filter> {
    let mut parts = text.trim().splitn(3, ' ');
    let (field, operator, literal) = (parts.next()?, parts.next()?, parts.next()?.trim());
    let regex = RegexBuilder::new(&format!("^(?:{})$", unquoted(literal).unwrap_or(literal))).unicode(false).build();
    (is_field(field) && matches!(operator, "eq" | "ne")).then_some(Filter::Pattern(
        field.into(),
        regex.ok()?,
        operator == "eq",
    ))
}

/// `OR` binds more tightly than `AND`.
fn expression(text: &str) -> Option<Filter> {
    let words = words(text)?;
    let mut all = Vec::new();
    for clause in words.split(|word| *word == "AND") {
        if clause.len() > 1 && clause.iter().all(|word| inside(word).is_some()) {
            all.extend(clause.iter().map(|word| term(&[word])).collect::<Option<Vec<_>>>()?);
        } else {
            all.push(Filter::Any(clause.split(|word| *word == "OR").map(term).collect::<Option<_>>()?));
        }
    }
    Some(Filter::All(all))
}

fn term(words: &[&str]) -> Option<Filter> {
    if let [word] = words
        && let Some(inner) = inside(word)
    {
        return expression(inner);
    }
    let text = words.join(" ");
    let (field, rest) = text.split_at(text.find(['!', '<', '>', '=', ':'])?);
    let operator = OPERATORS.into_iter().find(|operator| rest.starts_with(operator))?;
    let (field, value) = (field.trim(), rest[operator.len()..].trim());
    let value = match unquoted(value) {
        Some(quoted) => quoted.replace("\\\"", "\"").replace("\\\\", "\\"),
        None if value.is_empty() || value.contains([' ', '(', ')', '"']) => return None,
        None => value.to_owned(),
    };
    is_field(field).then(|| Filter::Comparison(field.into(), operator, value))
}

fn inside(word: &str) -> Option<&str> {
    word.strip_prefix('(')?.strip_suffix(')')
}

fn unquoted(text: &str) -> Option<&str> {
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
}

/// Splits at spaces, and after a closing parenthesis, outside quotes and parentheses. `None` if those do not pair up.
fn words(text: &str) -> Option<Vec<&str>> {
    let (mut words, mut start, mut depth, mut quote) = (Vec::new(), 0, 0_usize, None);
    let mut characters = text.char_indices();
    while let Some((at, character)) = characters.next() {
        match (character, quote) {
            ('\\', _) => drop(characters.next()),
            (_, Some(open)) => quote = quote.filter(|_| character != open),
            ('"' | '\'', _) => quote = Some(character),
            ('(', _) => depth += 1,
            (')', _) => depth = depth.checked_sub(1)?,
            _ => {}
        }
        if depth == 0 && quote.is_none() && (character == ')' || character.is_ascii_whitespace()) {
            words.push(text[start..=at].trim());
            start = at + 1;
        }
    }
    words.push(&text[start..]);
    words.retain(|word| !word.is_empty());
    (depth == 0 && quote.is_none()).then_some(words)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn both_styles_work_but_do_not_mix() {
        let route =
            json!({"name": "demo-1", "priority": 900, "network": "https://x/networks/net", "labels": {"a": "b"}});
        for (filter, expected) in [
            ("name eq demo-.*", Some(true)),
            ("name eq demo", Some(false)),
            ("name ne 'demo-(1|2)'", Some(false)),
            (r#"(name eq "(demo|other)-\d") (network eq .*/net$)"#, Some(true)),
            ("(name eq demo-1)(description eq x)", Some(false)),
            (r#"name = "demo-1""#, Some(true)),
            (r#"name="demo-.*""#, Some(false)),
            (r#"(name = "x") OR (name = "demo-1") AND (priority < 1000)"#, Some(true)),
            ("(labels.a:*) (priority != 900)", Some(false)),
            ("(name eq demo-1) (priority = 900)", None),
            ("(name eq a) OR (name eq b)", None),
            ("name eq (", None),
            ("name", None),
        ] {
            assert_eq!(Filter::parse(filter).map(|filter| filter.accepts(&route)), expected, "{filter}");
        }
    }
}
