//! A resource's settable attributes, as tables of their names, defaults and allowed values.

use serde_json::{Map, Value, json};

use crate::alibaba::params::{Outcome, Params, invalid};

#[derive(Clone, Copy, Debug)]
pub enum Rule {
    /// The default, and the most characters.
    Text(&'static str, usize),
    /// The first is the default.
    OneOf(&'static [&'static str]),
    /// Like `OneOf`, but taken in any letter case and reported in this one.
    AnyCase(&'static [&'static str]),
    /// The default, the least and the most.
    Number(i64, i64, i64),
    Switch(bool),
    /// The default, and the most items.
    List(&'static [&'static str], usize),
}

pub type Table = &'static [(&'static str, Rule)];

pub const OFF_OR_ON: Rule = Rule::OneOf(&["off", "on"]);
pub const ON_OR_OFF: Rule = Rule::OneOf(&["on", "off"]);

impl Rule {
    fn default(self) -> Value {
        match self {
            Self::Text(text, _) => json!(text),
            Self::OneOf(choices) | Self::AnyCase(choices) => json!(choices[0]),
            Self::Number(number, ..) => json!(number),
            Self::Switch(on) => json!(on),
            Self::List(items, _) => json!(items),
        }
    }

    fn read(self, name: &str, params: &Params) -> Outcome<Option<Value>> {
        let choose = |choices: &[&str], same: fn(&str, &str) -> bool| {
            let Some(given) = params.get(name) else { return Ok(None) };
            let chosen = choices.iter().find(|choice| same(choice, given)).map(|choice| json!(choice));
            chosen.map(Some).ok_or_else(|| invalid(name, format!("it must be one of {choices:?}")))
        };
        match self {
            Self::Text(_, most) if params.text(name).chars().count() > most => {
                Err(invalid(name, format!("it may have at most {most} characters")))
            }
            Self::Text(..) => Ok(params.get(name).map(Value::from)),
            Self::OneOf(choices) => choose(choices, |a, b| a == b),
            Self::AnyCase(choices) => choose(choices, str::eq_ignore_ascii_case),
            Self::Number(_, least, most) => Ok(params.number(name, least..=most)?.map(Value::from)),
            Self::Switch(_) => Ok(params.switch(name)?.map(Value::from)),
            Self::List(_, most) => Ok(Some(params.list(name, most)?).filter(|list| !list.is_empty()).map(Value::from)),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Attributes {
    tables: &'static [Table],
    values: Map<String, Value>,
}

impl Attributes {
    pub fn new(tables: &'static [Table], params: &Params) -> Outcome<Self> {
        let values = rules(tables).map(|(name, rule)| (name.to_owned(), rule.default())).collect();
        Self { tables, values }.with(params)
    }

    /// A copy with what `params` gives, so that a refused call changes nothing.
    pub fn with(&self, params: &Params) -> Outcome<Self> {
        let mut changed = self.clone();
        for (name, rule) in rules(self.tables) {
            if let Some(value) = rule.read(name, params)? {
                changed.set(name, value);
            }
        }
        Ok(changed)
    }

    /// Like [`with`](Self::with), for an action that takes only these parameters.
    pub fn with_only(&self, names: &[&str], params: &Params) -> Outcome<Self> {
        let is_taken = |key: &str| names.iter().any(|name| key.split('.').next() == Some(name));
        self.with(&Params(params.0.clone().into_iter().filter(|(key, _)| is_taken(key)).collect()))
    }

    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.values.insert(name.to_owned(), value.into());
    }

    pub fn get(&self, name: &str) -> &Value {
        self.values.get(name).unwrap_or(&Value::Null)
    }

    pub fn text(&self, name: &str) -> &str {
        self.get(name).as_str().unwrap_or_default()
    }

    pub fn all(&self) -> Value {
        Value::Object(self.values.clone())
    }

    /// Those that are not at their default.
    pub fn changed(&self) -> Value {
        let changed = rules(self.tables).filter(|(name, rule)| *self.get(name) != rule.default());
        changed.map(|(name, _)| (name, self.get(name).clone())).collect()
    }
}

fn rules(tables: &'static [Table]) -> impl Iterator<Item = (&'static str, Rule)> {
    tables.iter().copied().flatten().copied()
}

/// The fields of both objects.
pub fn merged(mut base: Value, more: Value) -> Value {
    if let (Some(base), Value::Object(more)) = (base.as_object_mut(), more) {
        base.extend(more);
    }
    base
}

/// Drops the fields that are `null` or empty.
pub fn without_empty(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, field| ![Value::Null, json!(""), json!([]), json!({})].contains(field));
    }
    object
}

/// An object by name. The cloud lets names repeat, so a second one shows as `name (2)`.
pub fn by_name<N: ToString>(entries: impl IntoIterator<Item = (N, Value)>) -> Value {
    let mut object = Map::new();
    for (name, entry) in entries {
        let (name, mut copy) = (name.to_string(), 1);
        let mut key = name.clone();
        while object.contains_key(&key) {
            copy += 1;
            key = format!("{name} ({copy})");
        }
        object.insert(key, entry);
    }
    Value::Object(object)
}

pub fn sorted(lines: impl IntoIterator<Item = String>) -> Value {
    let mut lines: Vec<_> = lines.into_iter().collect();
    lines.sort();
    lines.into()
}
