//! Rewrites what the crate's parser misreads: it takes `!!x` for `!x` and `--x` for `-x`, and stumbles over a quote
//! of either kind inside a string.

pub fn simplify(expression: &str) -> String {
    let (mut plain, mut rest) = (String::new(), expression);
    while let Some(next) = rest.chars().next() {
        let after_operand = || plain.trim_end().ends_with(|c: char| c.is_alphanumeric() || "_)]}'\"`".contains(c));
        if rest.starts_with("//") {
            rest = rest.trim_start_matches(|c| c != '\n');
        } else if (next == '!' || (next == '-' && !after_operand()))
            && let Some(after) = rest[1..].trim_start().strip_prefix(next)
        {
            // Blanks keep the line and column of a later error.
            plain += &rest[..rest.len() - after.len()].replace(next, " ");
            rest = after;
        } else if matches!(next, '\'' | '"') {
            rest = string(rest, &mut plain);
        } else {
            plain.push(next);
            rest = &rest[next.len_utf8()..];
        }
    }
    plain
}

/// Copies one literal in single quotes, with escapes for whatever is special, and returns what follows it.
fn string<'a>(text: &'a str, plain: &mut String) -> &'a str {
    let is_raw = plain.ends_with(['r', 'R']);
    if is_raw {
        plain.pop();
    }
    let (quote, mut rest) = text.split_at(if text.starts_with("'''") || text.starts_with(r#"""""#) { 3 } else { 1 });
    plain.push('\'');
    loop {
        if let Some(after) = rest.strip_prefix(quote) {
            plain.push('\'');
            return after;
        }
        let mut chars = rest.chars();
        let Some(next) = chars.next() else { return rest };
        let escaped = if next == '\\' && !is_raw { chars.next() } else { None };
        match escaped.unwrap_or(next) {
            '\'' => plain.push_str(r"\x27"),
            '"' => plain.push_str(r"\x22"),
            '\\' => plain.push_str(r"\x5c"),
            '\n' if quote.len() == 3 => plain.push_str(r"\n"),
            _ => plain.extend([next].into_iter().chain(escaped)),
        }
        rest = chars.as_str();
    }
}
