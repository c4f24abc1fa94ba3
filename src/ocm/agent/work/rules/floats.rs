//! Fractions as Go prints them: the shortest digits that identify the number.

use std::ops::Range;

/// As `%v` does.
pub fn general(number: f64) -> String {
    match exponential(number, -4..6) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None if number.is_infinite() => if number > 0.0 { "+Inf" } else { "-Inf" }.into(),
        None => plain(number),
    }
}

/// As `encoding/json` does.
pub fn json(number: f64) -> String {
    exponential(number, -6..21).map_or_else(|| plain(number), |(digits, exponent)| format!("{digits}e{exponent:+}"))
}

/// Without an exponent.
pub fn plain(number: f64) -> String {
    ties_to_even(number, number.to_string(), |decimals| format!("{number:.decimals$}"))
}

fn exponential(number: f64, plain_exponents: Range<i32>) -> Option<(String, i32)> {
    let text = ties_to_even(number, format!("{number:e}"), |decimals| format!("{number:.decimals$e}"));
    let (digits, exponent) = text.split_once('e')?;
    Some((digits.into(), exponent.parse().ok().filter(|exponent| !plain_exponents.contains(exponent))?))
}

/// Halfway between two shortest forms Go takes the even one. Rust does so only when it is given the precision.
fn ties_to_even(number: f64, shortest: String, print: impl Fn(usize) -> String) -> String {
    let decimals = shortest.chars().skip_while(|c| *c != '.').skip(1).take_while(char::is_ascii_digit).count();
    Some(print(decimals)).filter(|even| decimals > 0 && even.parse() == Ok(number)).unwrap_or(shortest)
}
