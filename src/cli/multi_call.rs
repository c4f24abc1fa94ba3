//! Answers to the names of the programs that deckhand stands in for.

use std::{
    ffi::{OsStr, OsString},
    path::Path,
};

/// Each executable's name, and the subcommand that it implies.
const NAMES: [(&str, Option<&str>); 5] = [
    ("deckhand", None),
    ("registration-operator", None),
    ("registration", Some("registration")),
    ("work", Some("work")),
    ("node-servant", Some("node-servant")),
];

/// Rewrites a command line as `deckhand …`. The name may also be the first argument: pods written for an image
/// without an entrypoint put the executable there.
pub fn expand(arguments: Vec<OsString>) -> Vec<OsString> {
    let implied = |path: &OsStr| NAMES.iter().find(|(name, _)| Path::new(path).ends_with(name)).map(|(_, role)| *role);
    let mut arguments = arguments.into_iter().peekable();
    let mut role = arguments.next().and_then(|program| implied(&program)).flatten();
    if role.is_none()
        && let Some(first) = arguments.peek().filter(|first| !is_flag(first)).and_then(|first| implied(first))
    {
        role = first;
        arguments.next();
    }
    ["deckhand"].into_iter().chain(role).map(OsString::from).chain(arguments).collect()
}

fn is_flag(argument: &OsStr) -> bool {
    argument.as_encoded_bytes().starts_with(b"-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_counts_as_the_program_or_as_the_first_argument() {
        for (typed, meant) in [
            ("/registration-operator agent -v=2", "deckhand agent -v=2"),
            ("/usr/bin/deckhand /registration-operator agent", "deckhand agent"),
            ("/deckhand /registration-operator klusterlet", "deckhand klusterlet"),
            ("/deckhand /work agent", "deckhand work agent"),
            ("./registration agent", "deckhand registration agent"),
            ("renamed node-servant config", "deckhand node-servant config"),
            ("deckhand --kubeconfig=/etc/work", "deckhand --kubeconfig=/etc/work"),
            ("", "deckhand"),
        ] {
            let expanded = expand(typed.split_whitespace().map(OsString::from).collect());
            assert_eq!(expanded.join(OsStr::new(" ")), meant);
        }
    }
}
