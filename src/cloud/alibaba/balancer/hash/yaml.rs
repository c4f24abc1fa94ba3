//! YAML laid out byte for byte as Go's `yaml.v2` lays it out, which no Rust library does.

use std::{cmp::Ordering, fmt::Write as _};

use k8s_openapi::jiff::civil::{Date, Time};

/// A line is folded at the first space past this column.
const WIDTH: usize = 80;
const LONGEST_SIMPLE_KEY: usize = 128;
const KEYWORDS: &str = "y Y yes Yes YES n N no No NO true True TRUE false False FALSE on On ON off Off OFF \
                        ~ null Null NULL .nan .NaN .NAN .inf .Inf .INF +.inf +.Inf +.INF -.inf -.Inf -.INF";

pub enum Node<'a> {
    Text(&'a str),
    Number(u16),
    List(Vec<Node<'a>>),
    Map(Vec<(&'a str, Node<'a>)>),
}

impl<'a> Node<'a> {
    /// Leaves out what is empty or zero.
    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::List(items.into_iter().filter(|item| !item.is_empty()).collect())
    }

    /// Leaves out what is empty or zero.
    pub fn map(entries: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        // By insertion: `sort_by` may panic on an order that is not total, and this one need not be.
        let mut sorted: Vec<(&str, Self)> = Vec::new();
        for entry in entries.into_iter().filter(|(_, value)| !value.is_empty()) {
            let place = sorted.iter().rposition(|(key, _)| natural_order(key, entry.0).is_lt());
            sorted.insert(place.map_or(0, |before| before + 1), entry);
        }
        Self::Map(sorted)
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::Text(text) => text.is_empty(),
            Self::Number(number) => *number == 0,
            Self::List(items) => items.is_empty(),
            Self::Map(entries) => entries.is_empty(),
        }
    }

    pub fn render(&self) -> String {
        let mut page = Page::default();
        page.node(self, 0);
        page.start_line(0);
        page.text
    }
}

#[derive(Default)]
struct Page {
    text: String,
    column: usize,
}

impl Page {
    fn put(&mut self, text: &str) {
        text.chars().for_each(|c| self.put_char(c));
    }

    fn put_char(&mut self, c: char) {
        self.text.push(c);
        self.column = if is_break(c) { 0 } else { self.column + 1 };
    }

    /// Stays on a line that has only got as far as `indent`, unless a closing quote stands on it.
    fn start_line(&mut self, indent: usize) {
        if self.column > indent || self.text.ends_with('\'') {
            self.put("\n");
        }
        self.put(&" ".repeat(indent - self.column));
    }

    fn node(&mut self, node: &Node<'_>, indent: usize) {
        match node {
            Node::Text(text) => self.scalar(text, indent),
            Node::Number(number) => self.put(&number.to_string()),
            Node::List(items) => items.iter().for_each(|item| {
                self.start_line(indent);
                self.put("- ");
                self.node(item, indent + 2);
            }),
            Node::Map(entries) => entries.iter().for_each(|(key, value)| {
                self.start_line(indent);
                let is_long = key.len() > LONGEST_SIMPLE_KEY;
                self.put(if is_long { "? " } else { "" });
                self.scalar(key, indent + 2);
                if is_long {
                    self.start_line(indent);
                }
                self.put(": ");
                self.node(value, indent + 2);
            }),
        }
    }

    fn scalar(&mut self, text: &str, indent: usize) {
        let chars: Vec<_> = text.chars().collect();
        let has_pair = |is_it: fn(char, char) -> bool| chars.windows(2).any(|pair| is_it(pair[0], pair[1]));
        let needs_escapes = !chars.iter().all(|c| is_printable(*c)) || has_pair(|a, b| a == ' ' && is_break(b));
        if text.contains('\n') && !needs_escapes && !text.ends_with(' ') {
            self.literal(&chars, indent);
        } else if text.contains('\n') || needs_escapes || has_pair(|a, b| is_break(a) && b == ' ') || looks_typed(text)
        {
            self.double_quoted(&chars, indent);
        } else {
            self.folded(&chars, if can_stand_bare(text) { "" } else { "'" }, indent);
        }
    }

    fn literal(&mut self, chars: &[char], indent: usize) {
        self.put(if chars[0] == ' ' || is_break(chars[0]) { "|2" } else { "|" });
        self.put(match chars.iter().rev().take_while(|c| is_break(**c)).count() {
            0 => "-\n",
            1 if chars.len() > 1 => "\n",
            _ => "+\n",
        });
        chars.iter().for_each(|c| self.put_indented(*c, indent));
    }

    fn put_indented(&mut self, c: char, indent: usize) {
        if self.column == 0 && !is_break(c) {
            self.start_line(indent);
        }
        self.put_char(c);
    }

    fn folds_at(&self, chars: &[char], at: usize) -> bool {
        chars[at] == ' ' && self.column > WIDTH && at > 0 && at + 1 < chars.len() && chars[at - 1] != ' '
    }

    fn folded(&mut self, chars: &[char], quote: &str, indent: usize) {
        self.put(quote);
        for (at, &c) in chars.iter().enumerate() {
            if self.folds_at(chars, at) && chars[at + 1] != ' ' {
                self.start_line(indent);
            } else {
                self.put_indented(c, indent);
                self.put(if c == '\'' { quote } else { "" });
            }
        }
        self.put(quote);
    }

    fn double_quoted(&mut self, chars: &[char], indent: usize) {
        self.put("\"");
        for (at, &c) in chars.iter().enumerate() {
            if self.folds_at(chars, at) {
                self.start_line(indent);
                self.put(if chars[at + 1] == ' ' { "\\" } else { "" });
            } else if is_printable(c) && !is_break(c) && !matches!(c, '"' | '\\') {
                self.put_char(c);
            } else {
                self.put(&escape(c));
            }
        }
        self.put("\"");
    }
}

fn escape(c: char) -> String {
    let short = "\0\x07\x08\t\n\x0b\x0c\r\x1b\"\\\u{85}\u{2028}\u{2029}".chars().zip("0abtnvfre\"\\NLP".chars());
    let mut escaped = String::from('\\');
    let _ = match (short.into_iter().find(|(named, _)| *named == c), u32::from(c)) {
        (Some((_, letter)), _) => write!(escaped, "{letter}"),
        (None, code @ ..=0xff) => write!(escaped, "x{code:02X}"),
        (None, code @ ..=0xffff) => write!(escaped, "u{code:04X}"),
        (None, code) => write!(escaped, "U{code:08X}"),
    };
    escaped
}

fn is_break(c: char) -> bool {
    matches!(c, '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

fn is_printable(c: char) -> bool {
    matches!(c, '\n' | ' '..='~' | '\u{a0}'..='\u{fffd}') && c != '\u{feff}'
}

fn can_stand_bare(text: &str) -> bool {
    let starts_badly = text.starts_with(|c| " #,[]{}&*!|>'\"%@`".contains(c))
        || ["---", "...", "- ", "? "].iter().any(|start| text.starts_with(start))
        || matches!(text, "-" | "?");
    !(starts_badly
        || text.ends_with([' ', ':'])
        || text.contains(": ")
        || text.contains(" #")
        || text.contains(is_break))
}

/// Whether YAML 1.1 would take it for something other than text.
fn looks_typed(text: &str) -> bool {
    let is_float = |text: &str| text.parse::<f64>().is_ok_and(f64::is_finite);
    match text.chars().next() {
        _ if KEYWORDS.split(' ').any(|word| word == text) => true,
        Some('.') => is_float(text),
        Some('0'..='9' | '+' | '-') => {
            let bare = text.replace('_', "");
            is_float(&bare) || has_radix(&bare) || is_base_60(text) || timestamp(text).is_some()
        }
        _ => false,
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|c| c.is_ascii_digit())
}

fn has_radix(text: &str) -> bool {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().any(|(prefix, radix)| {
        let digits = unsigned.strip_prefix(prefix).filter(|digits| !digits.starts_with('+'));
        digits.is_some_and(|digits| u64::from_str_radix(digits, radix).is_ok())
    })
}

fn is_base_60(text: &str) -> bool {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let is_spaced_digits = |text: &str| text.bytes().all(|c| c.is_ascii_digit() || c == b'_');
    whole.split_once(':').is_some_and(|(first, rest)| {
        first.starts_with(|c: char| c.is_ascii_digit())
            && is_spaced_digits(first)
            && is_spaced_digits(fraction)
            && rest.split(':').all(|part| short_number(part).is_some_and(|number| number < 60))
    })
}

fn short_number(text: &str) -> Option<i8> {
    text.parse().ok().filter(|_| text.len() <= 2 && is_digits(text))
}

/// A date; a date, a space and a time; or a date, a `T`, a time and a zone.
fn timestamp(text: &str) -> Option<Date> {
    let (date, clock) = text.split_once(['T', 't', ' ']).map_or((text, None), |(date, clock)| (date, Some(clock)));
    let (year, rest) = date.split_once('-').filter(|(year, _)| year.len() == 4 && is_digits(year))?;
    let (month, day) = rest.split_once('-')?;
    if let Some(mut clock) = clock {
        if !text.contains(' ') {
            let (time, zone) = clock.split_at(clock.find(['Z', '+', '-'])?);
            let is_offset = zone.len() == 6 && zone[1..].split(':').all(|part| part.len() == 2 && is_digits(part));
            clock = Some(time).filter(|_| zone == "Z" || is_offset)?;
        }
        let (whole, _) =
            Some(clock.split_once(['.', ',']).unwrap_or((clock, "0"))).filter(|(_, fraction)| is_digits(fraction))?;
        let [hour, minute, second] =
            whole.trim_start().split(':').map(short_number).collect::<Option<Vec<_>>>()?.try_into().ok()?;
        Time::new(hour, minute, second, 0).ok()?;
    }
    Date::new(year.parse().ok()?, short_number(month)?, short_number(day)?).ok()
}

/// Runs of digits compare as numbers, and letters come after all else. Keys are ASCII.
fn natural_order(a: &str, b: &str) -> Ordering {
    let (a, b) = (a.as_bytes(), b.as_bytes());
    let Some(at) = a.iter().zip(b).position(|(a, b)| a != b) else { return a.len().cmp(&b.len()) };
    if a[at].is_ascii_alphabetic() || b[at].is_ascii_alphabetic() {
        return (a[at].is_ascii_alphabetic(), a[at]).cmp(&(b[at].is_ascii_alphabetic(), b[at]));
    }
    // A zero in the middle of a number is no leading zero.
    let is_midway =
        (a[at] == b'0' || b[at] == b'0') && a[..at].iter().rev().take_while(|c| c.is_ascii_digit()).any(|c| *c != b'0');
    let rank = |key: &[u8]| {
        let digits = key[at..].iter().take_while(|c| c.is_ascii_digit());
        let value =
            digits.clone().fold(i64::from(is_midway), |sum, c| sum.wrapping_mul(10).wrapping_add((c - b'0').into()));
        (value, digits.count(), key[at])
    };
    rank(a).cmp(&rank(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_another_parser_reads_what_was_written() {
        let long =
            "a sentence that is long enough to be folded, which happens only past the eightieth column of its line";
        crate::fuzz::texts(&["plain", "0x1F", "two\n lines\n", "2001-01-01", long], |text| {
            let written = Node::map([("key", Node::list([Node::Text(text)]))]).render();
            let read: std::collections::BTreeMap<String, [String; 1]> = serde_yaml::from_str(&written).unwrap();
            assert!(text.is_empty() || read["key"] == [text], "{written}");
        });
    }
}
