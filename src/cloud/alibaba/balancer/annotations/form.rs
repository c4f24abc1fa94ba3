//! The kinds of value that an annotation can have.

use std::fmt;

use serde_json::Value;

#[derive(Debug)]
pub enum Form {
    /// Described for people. The cloud judges it, or the code that takes it apart.
    Text(&'static str),
    /// Texts with commas between them.
    List(&'static str),
    /// In any letter case.
    OneOf(&'static [&'static str]),
    /// Zero counts as no value, unless it is in the range.
    Number { least: i64, most: i64, or: Option<i64> },
    /// `on` in any letter case. As in the Go program, all else is off.
    Switch,
    /// Exactly the first word is on, and all else is off. The second is how to say so.
    Exactly(&'static str, &'static str),
}

pub struct Malformed;

pub fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|entry| !entry.is_empty())
}

impl Form {
    pub fn read(&self, text: &str) -> Result<Option<Value>, Malformed> {
        Ok(Some(match *self {
            Self::Text(_) => text.into(),
            Self::List(_) => entries(text).collect(),
            Self::OneOf(words) => (*words.iter().find(|word| word.eq_ignore_ascii_case(text)).ok_or(Malformed)?).into(),
            Self::Number { least, most, or } => match text.parse::<i64>() {
                Ok(number) if (least..=most).contains(&number) || Some(number) == or => number.into(),
                Ok(0) => return Ok(None),
                _ => return Err(Malformed),
            },
            Self::Switch => text.eq_ignore_ascii_case("on").into(),
            Self::Exactly(on, _) => (text == on).into(),
        }))
    }

    /// Whether `text` is a documented value, and not merely one that reads as off.
    pub fn is_meant(&self, text: &str) -> bool {
        match *self {
            Self::Switch => text.eq_ignore_ascii_case("on") || text.eq_ignore_ascii_case("off"),
            Self::Exactly(on, off) => text == on || text.eq_ignore_ascii_case(off),
            _ => self.read(text).is_ok(),
        }
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Text(what) => f.write_str(what),
            Self::List(what) => write!(f, "{what}, with commas between"),
            Self::OneOf(words) => {
                let (last, others) = words.split_last().unwrap_or((&"", &[]));
                write!(f, "`{}` or `{last}`", others.join("`, `"))
            }
            Self::Number { least, most, or: None } => write!(f, "an integer from {least} to {most}"),
            Self::Number { least, most, or: Some(other) } => write!(f, "an integer from {least} to {most}, or {other}"),
            Self::Switch => f.write_str("`on` or `off`"),
            Self::Exactly(on, off) => write!(f, "`{on}` or `{off}`"),
        }
    }
}
