//! Flag values as the Go programs read them.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use clap::Arg;

/// Heads the flags that are accepted so that existing manifests start, and that change nothing.
/// They are hidden from `--help`, and each is logged once if it is given.
pub const NO_EFFECT: &str = "Accepted, with no effect";
/// Heads the flags whose behaviour is not built. They are hidden, and refused unless left at their default.
pub const NOT_BUILT: &str = "Not built";

pub fn no_effect(name: &'static str) -> Arg {
    Arg::new(name).long(name).help_heading(NO_EFFECT).hide(true)
}

pub fn no_effect_switch(name: &'static str) -> Arg {
    no_effect(name).action(clap::ArgAction::SetTrue)
}

pub fn not_built(name: &'static str, default: &'static str, missing: &'static str) -> Arg {
    let refuse = move |value: &str| {
        if value == default { Ok(String::new()) } else { Err(format!("deckhand does not support {missing} yet")) }
    };
    Arg::new(name).long(name).help_heading(NOT_BUILT).hide(true).value_parser(refuse)
}

pub fn duration(text: &str) -> Result<Duration> {
    let hint = || anyhow!("write a Go duration, such as 90s or 1h30m");
    // kube reads nothing, and a lone sign, as zero.
    ensure!(text.contains(|c: char| c.is_ascii_digit()), hint());
    let duration: kube::core::Duration = text.parse().map_err(|_| hint())?;
    ensure!(!duration.is_negative(), "it must not be negative");
    let duration = Duration::from(duration);
    ensure!(i64::try_from(duration.as_nanos()).is_ok(), "it must be below 2562047h, as in Go");
    Ok(duration)
}

pub fn positive_duration(text: &str) -> Result<Duration> {
    Some(duration(text)?).filter(|duration| !duration.is_zero()).ok_or_else(|| anyhow!("it must be above zero"))
}

/// The spellings of Go's `strconv.ParseBool`.
pub fn boolean(text: &str) -> Result<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => bail!("write true or false"),
    }
}

/// pflag's `k=v,k=v`. A pair that holds a comma is quoted as in CSV, unless it is the only one.
pub fn pairs(text: &str) -> Result<Vec<(String, String)>> {
    let fields = match text.matches('=').count() {
        0 if text.is_empty() => Vec::new(),
        1 => vec![text.trim_matches('"').to_owned()],
        _ => {
            let record =
                csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes()).into_records().next();
            record.transpose()?.iter().flatten().map(str::to_owned).collect()
        }
    };
    let split = |field: &String| {
        let (key, value) = field.split_once('=').ok_or_else(|| anyhow!("write {field:?} as key=value"))?;
        Ok((key.to_owned(), value.to_owned()))
    };
    fields.iter().map(split).collect()
}

/// Go programs take an empty value as no value, and their manifests rely on it.
pub fn given<T: From<String>>(value: Option<String>) -> Option<T> {
    value.filter(|value| !value.is_empty()).map(T::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        for (text, millis) in [("0", 0), ("1h30m", 5_400_000), ("2h0m0s", 7_200_000), ("1.5s", 1500), ("300ms", 300)] {
            assert_eq!(duration(text).unwrap(), Duration::from_millis(millis), "{text}");
        }
        for text in ["", "+", "-", "5", "1d", "-1s", "s", "1 s", "9999999999999999999999999h"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn pairs_follow_pflag() {
        let pair = |key: &str, value: &str| (key.to_owned(), value.to_owned());
        assert_eq!(pairs("a=1,b=x=y").unwrap(), [pair("a", "1"), pair("b", "x=y")]);
        assert_eq!(pairs("a=1,2").unwrap(), [pair("a", "1,2")]);
        assert_eq!(pairs(r#""a=1,2",b=3"#).unwrap(), [pair("a", "1,2"), pair("b", "3")]);
        assert!(pairs("a").is_err());
    }

    #[test]
    fn fuzz_durations_and_pairs() {
        crate::fuzz::texts(&["1h30m0.5s", "-300ms", "2µs", r#""a=1,2",b=3"#], |text| {
            assert!(duration(text).is_err() || text.contains(|c: char| c.is_ascii_digit()));
            assert!(pairs(text).into_iter().flatten().all(|(key, _)| !key.contains('=')));
        });
    }
}
