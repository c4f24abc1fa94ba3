//! The dialect of git's config files that Go's gcfg reads. Errors never quote a value.

use anyhow::{Context as _, Result, bail, ensure};

/// Names are in lower case. A subsection stays part of its section's name.
#[derive(Debug, PartialEq)]
pub struct Entry {
    pub line: usize,
    pub section: String,
    pub key: String,
    /// `None` for a key with no `=`.
    pub value: Option<String>,
}

pub fn parse(text: &str) -> Result<Vec<Entry>> {
    let (mut entries, mut section) = (Vec::new(), None);
    let mut lines = text.lines().zip(1..);
    while let Some((text, line)) = lines.next() {
        let mut read = || {
            let text = text.trim_start();
            if let Some(header) = text.strip_prefix('[') {
                let (name, _) = header.split_once(']').filter(|(_, rest)| is_blank(rest)).context("write [global]")?;
                section = Some(name.trim().to_ascii_lowercase());
            } else if !is_blank(text) {
                let (key, value) = setting(text, || lines.next().map(|(text, _)| text))?;
                let section = section.clone().with_context(|| format!("put [global] above {key}"))?;
                entries.push(Entry { line, section, key, value });
            }
            anyhow::Ok(())
        };
        read().with_context(|| format!("line {line}"))?;
    }
    Ok(entries)
}

fn is_blank(text: &str) -> bool {
    text.trim_start().chars().next().is_none_or(|first| matches!(first, '#' | ';'))
}

fn setting<'a>(text: &'a str, next_line: impl FnMut() -> Option<&'a str>) -> Result<(String, Option<String>)> {
    let (key, rest) =
        text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '-' && c != '_').unwrap_or(text.len()));
    let assigned = rest.trim_start().strip_prefix('=');
    ensure!(key.starts_with(char::is_alphabetic) && (assigned.is_some() || is_blank(rest)), "write key = value");
    ensure!(!key.contains('_'), "write {key} as {}", key.replace('_', "-"));
    Ok((key.to_lowercase(), assigned.map(|text| value(text.trim_start(), next_line)).transpose()?))
}

fn value<'a>(text: &'a str, mut next_line: impl FnMut() -> Option<&'a str>) -> Result<String> {
    let (mut value, mut rest, mut is_quoted) = (String::new(), text.chars(), false);
    // Blanks after this are trailing ones.
    let mut end = 0;
    while let Some(c) = rest.next() {
        match c {
            '#' | ';' if !is_quoted => break,
            '"' => is_quoted = !is_quoted,
            '\\' => match (rest.next(), is_quoted) {
                (None, false) => rest = next_line().unwrap_or_default().chars(),
                (Some('"'), _) => value.push('"'),
                (Some('\\'), true) => value.push('\\'),
                (Some('n'), true) => value.push('\n'),
                (Some('t'), true) => value.push('\t'),
                _ => bail!(r#"a backslash must end the line, or stand in quotes before ", \, n or t"#),
            },
            _ => value.push(c),
        }
        if is_quoted || !c.is_whitespace() {
            end = value.len();
        }
    }
    ensure!(!is_quoted, "a quote is not closed");
    value.truncate(end);
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_follow_gcfg() {
        for (written, meant) in [
            ("a  b  # c", "a  b"),
            (r#"" a;b " c"#, " a;b  c"),
            (r#""{\"a\":\"\\\n\t\"}""#, "{\"a\":\"\\\n\t\"}"),
            (r#"{"a":1}"#, "{a:1}"),
            ("a\\\nb", "ab"),
            ("a\\\r\nb\r", "ab"),
            ("a=b", "a=b"),
            ("", ""),
        ] {
            assert_eq!(parse(&format!("[s]\nk = {written}\n")).unwrap()[0].value.as_deref(), Some(meant), "{written}");
        }
    }

    #[test]
    fn bad_syntax_is_refused() {
        for text in ["k = v", "[s", "[s] k", "[s]\nk: v", "[s]\n= v", "[s]\nk = a\\b", "[s]\nk = \"\\x\""] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
