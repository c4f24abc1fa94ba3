//! Answers to the names of the programs that deckhand stands in for.

use std::{
    ffi::{OsStr, OsString},
    path::Path,
};

/// Each executable's name, and the subcommand that it implies.
const NAMES: [(&str, Option<&str>); 7] = [
    ("deckhand", None),
    ("registration-operator", None),
    ("registration", Some("registration")),
    ("work", Some("work")),
    ("node-servant", Some("node-servant")),
    (CLOUD_MANAGER, Some("alibaba")),
    ("manager", Some("disk-config")),
];

/// Two programs have this name. Only Google's is told `--cloud-provider=gce`.
const CLOUD_MANAGER: &str = "cloud-controller-manager";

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
    let arguments: Vec<_> = arguments.collect();
    // Google's stock pod passes nothing but flags to the image's entrypoint.
    let is_cloud_manager = role.map_or_else(|| names_no_command(&arguments), |role| role == "alibaba");
    if is_cloud_manager && asks_for_gce(&arguments) {
        role = Some("gce");
    }
    ["deckhand"].into_iter().chain(role).map(OsString::from).chain(arguments).collect()
}

pub fn is_known(executable: &str) -> bool {
    !executable.starts_with('-') && NAMES.iter().any(|(name, _)| Path::new(executable).ends_with(name))
}

/// Whether each word is a flag, or may be the value of the flag before it.
fn names_no_command(arguments: &[OsString]) -> bool {
    let awaits_value = |word: &OsStr| is_flag(word) && !word.as_encoded_bytes().contains(&b'=');
    arguments.first().is_some_and(|first| is_flag(first))
        && arguments.windows(2).all(|pair| is_flag(&pair[1]) || pair[1].is_empty() || awaits_value(&pair[0]))
}

fn asks_for_gce(arguments: &[OsString]) -> bool {
    let (mut words, mut provider) = (arguments.iter().filter_map(|word| word.to_str()), None);
    while let Some(word) = words.next() {
        let (name, value) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
        if name.starts_with('-') && matches!(name.trim_start_matches('-'), "cloud-provider" | "cloud_provider") {
            provider = value.or_else(|| words.next());
        }
    }
    provider == Some("gce")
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
            ("/manager --leader-elect", "deckhand disk-config --leader-elect"),
            ("renamed node-servant config", "deckhand node-servant config"),
            ("deckhand --kubeconfig=/etc/work", "deckhand --kubeconfig=/etc/work"),
            ("/cloud-controller-manager --cloud-provider gce", "deckhand gce --cloud-provider gce"),
            ("/deckhand /ko-app/cloud-controller-manager --cloud-provider=gce", "deckhand gce --cloud-provider=gce"),
            ("/deckhand -v=2 --cloud_provider=gce", "deckhand gce -v=2 --cloud_provider=gce"),
            ("/deckhand -v=2 gce --cloud-provider=gce", "deckhand -v=2 gce --cloud-provider=gce"),
            ("/cloud-controller-manager -v=2", "deckhand alibaba -v=2"),
            ("", "deckhand"),
        ] {
            let expanded = expand(typed.split_whitespace().map(OsString::from).collect());
            assert_eq!(expanded.join(OsStr::new(" ")), meant);
        }
    }
}
