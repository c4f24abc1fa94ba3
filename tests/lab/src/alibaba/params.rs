//! The flat parameters of a call, and the cloud's way of refusing them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;

use serde_json::Value;

use crate::cloud::Refusal;

pub type Outcome<T = Value> = Result<T, Refusal>;

pub fn refusal(code: &str, message: impl Display) -> Refusal {
    Refusal::new(400, code, message.to_string())
}

/// Callers of the real API match this wording as well as the code.
pub fn not_found(code: &str, parameter: &str) -> Refusal {
    Refusal::new(404, code, format!("The specified {parameter} does not exist."))
}

pub fn missing(name: &str) -> Refusal {
    refusal("MissingParameter", format!("The parameter {name} is mandatory for this action."))
}

pub fn invalid(name: &str, problem: impl Display) -> Refusal {
    refusal("InvalidParameter", format!("The parameter {name} is not valid: {problem}."))
}

/// Refuses the call unless `holds`.
pub fn require(holds: bool, code: &str, message: &str) -> Outcome<()> {
    if holds { Ok(()) } else { Err(refusal(code, message)) }
}

/// An empty value counts as an absent one, and a name that no action reads is ignored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Params(pub BTreeMap<String, String>);

impl Params {
    /// Spells lists as `Name.1` and objects as `Name.Field`.
    pub fn flatten(nested: &Value) -> Self {
        let mut params = Self::default();
        params.insert_nested("", nested);
        params
    }

    fn insert_nested(&mut self, name: &str, value: &Value) {
        let below = |part: &dyn Display| if name.is_empty() { part.to_string() } else { format!("{name}.{part}") };
        match value {
            Value::Null => {}
            Value::Object(fields) => fields.iter().for_each(|(key, field)| self.insert_nested(&below(key), field)),
            Value::Array(items) => (1..).zip(items).for_each(|(at, item)| self.insert_nested(&below(&at), item)),
            Value::String(text) => drop(self.0.insert(name.to_owned(), text.clone())),
            other => drop(self.0.insert(name.to_owned(), other.to_string())),
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn text(&self, name: &str) -> String {
        self.get(name).unwrap_or_default().to_owned()
    }

    pub fn required(&self, name: &str) -> Outcome<&str> {
        self.get(name).ok_or_else(|| missing(name))
    }

    /// Whether a filter lets `value` through.
    pub fn admits(&self, filter: &str, value: &str) -> bool {
        self.get(filter).is_none_or(|wanted| wanted == value)
    }

    pub fn number(&self, name: &str, range: RangeInclusive<i64>) -> Outcome<Option<i64>> {
        let problem = || invalid(name, format!("it must be from {} to {}", range.start(), range.end()));
        self.get(name).map(|text| text.parse().ok().filter(|n| range.contains(n)).ok_or_else(problem)).transpose()
    }

    pub fn required_number(&self, name: &str, range: RangeInclusive<i64>) -> Outcome<i64> {
        self.number(name, range)?.ok_or_else(|| missing(name))
    }

    pub fn switch(&self, name: &str) -> Outcome<Option<bool>> {
        self.get(name).map(|text| text.parse().map_err(|_| invalid(name, "it must be true or false"))).transpose()
    }

    /// `Name.1`, `Name.2` and so on.
    pub fn list(&self, name: &str, most: usize) -> Outcome<Vec<&str>> {
        let items = (1_usize..).map_while(|at| self.0.get(&format!("{name}.{at}")).map(String::as_str));
        at_most(name, most, items.collect())
    }

    pub fn required_list(&self, name: &str, most: usize) -> Outcome<Vec<&str>> {
        Some(self.list(name, most)?).filter(|list| !list.is_empty()).ok_or_else(|| missing(name))
    }

    pub fn comma_list(&self, name: &str, most: usize) -> Outcome<Vec<&str>> {
        at_most(name, most, self.get(name).into_iter().flat_map(|list| list.split(',')).collect())
    }

    /// A list that travels as JSON text.
    pub fn json_list(&self, name: &str, most: usize) -> Outcome<Vec<Value>> {
        let list = serde_json::from_str(self.get(name).unwrap_or("[]"));
        at_most(name, most, list.map_err(|_| invalid(name, "it must be a JSON list"))?)
    }

    /// The fields below `Name.`.
    pub fn object(&self, name: &str) -> Self {
        let prefix = format!("{name}.");
        let below = self.0.range(prefix.clone()..);
        Self(below.map_while(|(key, value)| Some((key.strip_prefix(&prefix)?.to_owned(), value.clone()))).collect())
    }

    pub fn objects(&self, name: &str, most: usize) -> Outcome<Vec<Self>> {
        let items = (1_usize..).map(|at| self.object(&format!("{name}.{at}")));
        at_most(name, most, items.take_while(|item| !item.0.is_empty()).collect())
    }

    pub fn required_objects(&self, name: &str, most: usize) -> Outcome<Vec<Self>> {
        Some(self.objects(name, most)?).filter(|list| !list.is_empty()).ok_or_else(|| missing(name))
    }
}

fn at_most<T>(name: &str, most: usize, items: Vec<T>) -> Outcome<Vec<T>> {
    if items.len() > most { Err(invalid(name, format!("it may hold at most {most} items"))) } else { Ok(items) }
}

/// Whether a filter that is a list lets `value` through.
pub fn among(filter: &[&str], value: &str) -> bool {
    filter.is_empty() || filter.contains(&value)
}
