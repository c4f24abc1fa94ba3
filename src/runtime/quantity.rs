//! Kubernetes quantities, exactly: `1Gi` equals `1024Mi`, and a sum never passes through a float.

use std::{cmp::Ordering, fmt, ops::AddAssign, str::FromStr};

use anyhow::{Context as _, Error, Result};
use serde_json::Value;

const NANO: i128 = 1_000_000_000;
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    nanos: i128,
    /// Only decides how it prints.
    binary: bool,
}

impl Quantity {
    /// Reads a string or a number, as the API server does.
    pub fn from_json(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => text.parse().ok(),
            Value::Number(number) => number.to_string().parse().ok(),
            _ => None,
        }
    }
}

impl FromStr for Quantity {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text).with_context(|| format!("{text:?} is not a quantity such as 100m or 2Gi"))
    }
}

fn parse(text: &str) -> Option<Quantity> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;

    let place =
        |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix).and_then(|at| at.try_into().ok());
    let kibis: u32 = place(&BINARY).unwrap_or(0);
    let exponent = match place(&DECIMAL) {
        Some(thousands) => 3 * i64::from(thousands),
        None if kibis > 0 => 9,
        None => 9 + i64::from(suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?),
    } - i64::try_from(fraction.len()).ok()?;

    let scaled = digits.checked_mul(1024_u128.pow(kibis))?;
    let power = 10_u128.checked_pow(exponent.unsigned_abs().try_into().ok()?)?;
    // Anything finer than a nano rounds away from zero.
    let nanos: i128 = if exponent < 0 { scaled.div_ceil(power) } else { scaled.checked_mul(power)? }.try_into().ok()?;
    Some(Quantity { nanos: if text.starts_with('-') { -nanos } else { nanos }, binary: kibis > 0 })
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.nanos.partial_cmp(&other.nanos)
    }
}

impl AddAssign for Quantity {
    fn add_assign(&mut self, other: Self) {
        if self.nanos == 0 {
            self.binary = other.binary;
        }
        self.nanos = self.nanos.saturating_add(other.nanos);
    }
}

/// The canonical form: the largest suffix that leaves a whole number.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let binary = self.binary && self.nanos % NANO == 0 && self.nanos.unsigned_abs() >= 1024 * NANO.unsigned_abs();
        let (mut amount, base, suffixes) = match self.nanos {
            0 => return f.write_str("0"),
            nanos if binary => (nanos / NANO, 1024, &BINARY[..]),
            nanos => (nanos, 1000, &DECIMAL[..]),
        };
        let mut place = 0;
        while amount % base == 0 && place + 1 < suffixes.len() {
            (amount, place) = (amount / base, place + 1);
        }
        write!(f, "{amount}{}", suffixes[place])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn prints_the_canonical_form() {
        let cases = [
            ("1024Mi", "1Gi"),
            ("1.5Gi", "1536Mi"),
            ("0.5", "500m"),
            (".5Ki", "512"),
            ("1000m", "1"),
            ("+12000", "12k"),
            ("-1.5", "-1500m"),
            ("1e3", "1k"),
            ("1E", "1E"),
            ("0.1n", "1n"),
            ("0Gi", "0"),
            ("9007199254740993", "9007199254740993"),
        ];
        for (text, canonical) in cases {
            assert_eq!(quantity(text).to_string(), canonical);
            assert_eq!(quantity(text), quantity(canonical));
        }
    }

    #[test]
    fn sums_keep_the_first_notation() {
        for (parts, sum) in [(["1Gi", "512Mi"], "1536Mi"), (["3500m", "4"], "7500m"), (["0", "2Ki"], "2Ki")] {
            let mut total = Quantity::default();
            parts.into_iter().for_each(|part| total += quantity(part));
            assert_eq!(total.to_string(), sum);
        }
    }

    #[test]
    fn refuses_what_is_no_quantity() {
        for text in ["", "Gi", "1K", "1 Gi", "1.2.3", "--1", "1e", "1e999999999", "1é", &"9".repeat(60)] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn fuzz_a_quantity_reads_back_as_it_prints() {
        crate::fuzz::texts(&["1.5Gi", "-100m", "12e3", "+.5E", "7Ei"], |text| {
            if let Ok(read) = text.parse::<Quantity>() {
                assert_eq!(quantity(&read.to_string()), read);
            }
        });
    }
}
