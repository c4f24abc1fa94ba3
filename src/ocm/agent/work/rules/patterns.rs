//! Regular expressions for CEL and jq.

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use regex::Regex;

const MAX_CACHED: usize = 16;

thread_local! {
    /// A comprehension asks for the same pattern again for each item. The thread ends with the expression.
    static CACHE: RefCell<HashMap<String, Rc<Regex>>> = RefCell::default();
}

/// The error is left out, because it quotes the pattern, which may come from the object.
pub fn compile(pattern: &str) -> Option<Rc<Regex>> {
    CACHE.with_borrow_mut(|cache| {
        if let Some(known) = cache.get(pattern) {
            return Some(known.clone());
        }
        let compiled = Rc::new(Regex::new(&from_go(pattern)).ok()?);
        if cache.len() < MAX_CACHED {
            cache.insert(pattern.into(), compiled.clone());
        }
        Some(compiled)
    })
}

/// In Go the Perl classes are ASCII, a brace that starts no repetition is a plain character, and classes do not nest.
fn from_go(pattern: &str) -> String {
    let (mut ours, mut rest, mut in_class) = (String::new(), pattern, false);
    while let Some(next) = rest.chars().next() {
        let escaped = rest.strip_prefix('\\').and_then(|after| after.chars().next());
        let through = |end: &str| rest.find(end).map_or(rest.len(), |at| at + end.len());
        let mut length = next.len_utf8() + escaped.map_or(0, char::len_utf8);
        let replacement = match (next, escaped) {
            (_, Some('d')) => Some("[0-9]".into()),
            (_, Some('D')) => Some("[^0-9]".into()),
            (_, Some('w')) => Some("[[:word:]]".into()),
            (_, Some('W')) => Some("[[:^word:]]".into()),
            (_, Some('s')) => Some(r"[\t\n\f\r ]".into()),
            (_, Some('S')) => Some(r"[^\t\n\f\r ]".into()),
            (_, Some(boundary @ ('b' | 'B'))) => Some(format!(r"(?-u:\{boundary})")),
            (_, Some(plain @ ('<' | '>'))) => Some(plain.into()),
            (_, Some('Q')) => {
                length = through(r"\E");
                Some(regex::escape(rest[2..length].trim_end_matches(r"\E")))
            }
            (_, Some('p' | 'P' | 'x')) if rest[2..].starts_with('{') => {
                length = through("}");
                None
            }
            ('[', _) if in_class && rest.starts_with("[:") && rest.contains(":]") => {
                length = through(":]");
                None
            }
            ('[' | '&' | '~', _) if in_class => Some(format!(r"\{next}")),
            ('[', _) => {
                // A `]` that comes first is a member.
                (in_class, length) =
                    (true, ["[^]", "[]"].iter().find(|it| rest.starts_with(**it)).map_or(1, |it| it.len()));
                None
            }
            (']', _) => {
                in_class = false;
                None
            }
            ('{', _) if !is_repetition(&rest[1..]) => Some(r"\{".into()),
            _ => None,
        };
        ours += replacement.as_deref().unwrap_or(&rest[..length]);
        rest = &rest[length..];
    }
    ours
}

fn is_repetition(after_brace: &str) -> bool {
    after_brace.starts_with(|c: char| c.is_ascii_digit())
        && after_brace.trim_start_matches(|c: char| c.is_ascii_digit() || c == ',').starts_with('}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_go() {
        let cases = [
            (r"^\w\W\d\D\s\S$", "aé1a a", true),
            (r"\w", "é", false),
            (r"^[\w.-]{3}$", "a.1", true),
            (r"^[^\d]$", "1", false),
            (r"a\b", "aé", true),
            (r"^\\d$", r"\d", true),
            (r"^{{.*}}$", "{{a}}", true),
            (r"^\p{L}\x{41}$", "éA", true),
            (r"^\Qa.b\E$", "a.b", true),
            (r"^\Qa.b", "axb", false),
            (r"^[]a[&&~~[:digit:]]+$", "][&~1", true),
            (r"a\<b", "a<b", true),
            (r"a\Bé", "aé", false),
            (r"^a{1$", "a{1", true),
            (r"^a{,2}b{1,2}$", "a{,2}bb", true),
        ];
        for (pattern, text, expected) in cases {
            assert_eq!(compile(pattern).unwrap().is_match(text), expected, "{pattern}");
        }
    }

    proptest::proptest! {
        #[test]
        fn a_pattern_is_taken_or_refused_without_a_panic(pattern in r"[\\QEpx\[\]:^{}1é]{0,10}") {
            proptest::prop_assert!(compile(&pattern).is_some() || pattern.contains(['\\', '[', '{']), "refused");
        }
    }
}
