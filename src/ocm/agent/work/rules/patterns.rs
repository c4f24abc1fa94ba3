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

/// In Go the Perl classes are ASCII, and a brace that starts no repetition is a plain character.
fn from_go(pattern: &str) -> String {
    let (mut ours, mut chars) = (String::new(), pattern.chars().peekable());
    while let Some(next) = chars.next() {
        match (next, chars.next_if(|_| next == '\\')) {
            (_, Some('d')) => ours.push_str("[0-9]"),
            (_, Some('D')) => ours.push_str("[^0-9]"),
            (_, Some('w')) => ours.push_str("[[:word:]]"),
            (_, Some('W')) => ours.push_str("[[:^word:]]"),
            (_, Some('s')) => ours.push_str(r"[\t\n\f\r ]"),
            (_, Some('S')) => ours.push_str(r"[^\t\n\f\r ]"),
            (_, Some('b')) => ours.push_str(r"(?-u:\b)"),
            (_, Some(named @ ('p' | 'P' | 'x'))) => ours.extend([next, named].into_iter().chain(chars.next())),
            ('{', _) if !chars.peek().is_some_and(char::is_ascii_digit) => ours.push_str(r"\{"),
            (_, escaped) => ours.extend([next].into_iter().chain(escaped)),
        }
    }
    ours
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
        ];
        for (pattern, text, expected) in cases {
            assert_eq!(compile(pattern).unwrap().is_match(text), expected, "{pattern}");
        }
    }
}
