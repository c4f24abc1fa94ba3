//! An object read as Go reads it into a struct: keys match in any letter case, and unknown ones are ignored.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, bail};
use serde_json::Value;

/// Values may be secrets, so no error shows one.
#[derive(Default)]
pub struct Fields(BTreeMap<String, Value>);

impl Fields {
    /// Takes JSON or YAML.
    pub fn parse(text: &str) -> Result<Self> {
        // JSON goes first because YAML forbids some of it, such as indentation with tabs.
        match serde_json::from_str(text).or_else(|_| serde_yaml::from_str(text)) {
            Ok(value) => Self::of(value),
            Err(error) => match error.location() {
                Some(at) => bail!("it is neither JSON nor YAML: see line {}, column {}", at.line(), at.column()),
                None => bail!("it is not one JSON or YAML document"),
            },
        }
    }

    fn of(value: Value) -> Result<Self> {
        match value {
            Value::Object(fields) => {
                Ok(Self(fields.into_iter().map(|(key, value)| (key.to_lowercase(), value)).collect()))
            }
            Value::Null => Ok(Self::default()),
            _ => bail!("it must be an object"),
        }
    }

    fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(&key.to_lowercase()).filter(|value| !value.is_null())
    }

    pub fn object(&self, key: &str) -> Result<Self> {
        Self::of(self.get(key).cloned().unwrap_or_default()).with_context(|| key.to_owned())
    }

    /// Trimmed, and nothing if it is empty. An unquoted number counts as its digits.
    pub fn text(&self, key: &str) -> Result<Option<String>> {
        match self.get(key) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty())),
            Some(scalar @ (Value::Number(_) | Value::Bool(_))) => Ok(Some(scalar.to_string())),
            Some(_) => bail!("{key} must be text"),
        }
    }

    pub fn required(&self, key: &str) -> Result<String> {
        self.text(key)?.with_context(|| format!("{key} is missing"))
    }

    pub fn number(&self, key: &str) -> Result<Option<i64>> {
        self.text(key)?
            .map(|text| text.parse().ok().with_context(|| format!("{key} must be a whole number")))
            .transpose()
    }

    /// Go's YAML is version 1.1, in which `yes` and `on` are true.
    pub fn switch(&self, key: &str) -> Result<bool> {
        match self.text(key)?.map(|text| text.to_lowercase()).as_deref() {
            Some("true" | "yes" | "y" | "on") => Ok(true),
            None | Some("false" | "no" | "n" | "off") => Ok(false),
            Some(_) => bail!("{key} must be true or false"),
        }
    }
}
