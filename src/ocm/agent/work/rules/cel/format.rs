//! `'…'.format([…])`. The crate's prints a map in random order, which would change a message on every pass, and
//! several types in Rust's debug form.

use cel::Value;

use super::{super::floats, values::type_denoted};

/// The same as cel-go's.
const MAX_PRECISION: usize = 100;

pub fn format(template: &str, values: &[Value]) -> Option<String> {
    let (mut text, mut rest, mut values) = (String::new(), template, values.iter());
    while let Some((before, clause)) = rest.split_once('%') {
        text += before;
        let (precision, clause) = match clause.strip_prefix('.') {
            Some(digits) => {
                let (digits, after) = digits.split_at(digits.find(|c: char| !c.is_ascii_digit())?);
                (digits.parse().ok().filter(|precision| *precision <= MAX_PRECISION)?, after)
            }
            None => (6, clause),
        };
        let mut chars = clause.chars();
        match chars.next()? {
            '%' => text.push('%'),
            verb => text += &convert(verb, precision, values.next()?)?,
        }
        rest = chars.as_str();
    }
    Some(text + rest)
}

#[expect(clippy::cast_precision_loss, reason = "Go converts the same way")]
fn convert(verb: char, precision: usize, value: &Value) -> Option<String> {
    use Value::{Bool, Bytes, Float, Int, String, UInt};
    Some(match (verb, value) {
        ('s', _) | ('d', Int(_) | UInt(_) | Float(_)) => print(value)?,
        ('f' | 'e', Int(number)) => convert(verb, precision, &Float(*number as f64))?,
        ('f' | 'e', UInt(number)) => convert(verb, precision, &Float(*number as f64))?,
        ('f' | 'e', Float(number)) if !number.is_finite() => print(value)?,
        ('f', Float(number)) => format!("{number:.precision$}"),
        ('e', Float(number)) => {
            let text = format!("{number:.precision$e}");
            let (digits, exponent) = text.split_once('e')?;
            format!("{digits}e{:+03}", exponent.parse::<i32>().ok()?)
        }
        ('X', _) => convert('x', precision, value)?.to_ascii_uppercase(),
        ('b' | 'o' | 'x', Int(number)) => {
            let sign = if *number < 0 { "-" } else { "" };
            format!("{sign}{}", convert(verb, precision, &UInt(number.unsigned_abs()))?)
        }
        ('b', Bool(truth)) => u8::from(*truth).to_string(),
        ('b', UInt(number)) => format!("{number:b}"),
        ('o', UInt(number)) => format!("{number:o}"),
        ('x', UInt(number)) => format!("{number:x}"),
        ('x', String(text)) => hex::encode(text.as_bytes()),
        ('x', Bytes(bytes)) => hex::encode(bytes.as_slice()),
        _ => return None,
    })
}

/// As `%s` does.
pub fn print(value: &Value) -> Option<String> {
    Some(match value {
        Value::Null => "null".into(),
        Value::Bool(truth) => truth.to_string(),
        Value::Int(number) => number.to_string(),
        Value::UInt(number) => number.to_string(),
        Value::Float(number) => floats::plain(*number).replace("inf", "Infinity"),
        Value::String(text) => text.to_string(),
        Value::Bytes(bytes) => String::from_utf8_lossy(bytes).into(),
        Value::Duration(span) => format!("{}s", span.as_seconds_f64()),
        Value::Timestamp(time) => shorten_time(&time.to_utc().to_rfc3339())?,
        Value::List(items) => format!("[{}]", items.iter().map(print).collect::<Option<Vec<_>>>()?.join(", ")),
        Value::Map(fields) => {
            let fields = fields.map.iter().map(|(key, value)| Some((key.to_string(), print(value)?)));
            let mut fields = fields.collect::<Option<Vec<_>>>()?;
            fields.sort_unstable();
            let fields: Vec<_> = fields.iter().map(|(key, value)| format!("{key}: {value}")).collect();
            format!("{{{}}}", fields.join(", "))
        }
        Value::Function(..) | Value::Opaque(_) => type_denoted(value)?.into(),
    })
}

/// Go's RFC 3339 has no trailing zeros, and `Z` for UTC.
pub fn shorten_time(text: &str) -> Option<String> {
    let (time, offset) = text.split_at(text.rfind(['+', '-'])?);
    let time = if time.contains('.') { time.trim_end_matches('0') } else { time };
    Some(format!("{time}{}", if offset == "+00:00" { "Z" } else { offset }))
}
