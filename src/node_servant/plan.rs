//! The conversion, as a pure function from one manifest's text to another's.
//!
//! Each step is made twice, on the text and on the parsed data, and counts only if the two agree.

#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::Value;

use super::{
    pod::{Argument, Pod, with_dashes},
    splice::Source,
    yaml::Kind,
};

const FLAG: &str = "--kubelet-preferred-address-types";
const POLICY_KEY: &str = "dnsPolicy";
const POLICY: &str = "ClusterFirstWithHostNet";
const SIDE_EFFECT: &str = "cannot be done without changing something else, as when an anchor shares the value: \
                           write it out in full, or edit the file by hand";

/// Returns the same text when there is nothing to do.
pub fn convert(text: &str) -> Result<String> {
    set_dns_policy(&remove_flag(text)?)
}

fn remove_flag(text: &str) -> Result<String> {
    let pod = Pod::parse(text)?;
    let mut doomed = Vec::new();
    for command_line in pod.command_lines()? {
        doomed.extend(flag_items(text, &command_line)?);
    }
    let Some(first) = doomed.first() else { return Ok(text.to_owned()) };

    let (mut cuts, mut already_cut, mut expected) = (Vec::new(), BTreeSet::new(), pod.root.data());
    for items in doomed.chunk_by(|a, b| (a.container, a.field) == (b.container, b.field)) {
        let Argument { container, field, list, .. } = items[0];
        let indexes: BTreeSet<_> = items.iter().map(|item| item.index).collect();
        // Through aliases, any number of containers can share the text of one list.
        if already_cut.insert(items[0].node().span.start) {
            cuts.extend(Source(text).item_cuts(list, &indexes));
        }

        let kept = list.items.iter().enumerate().filter(|(index, _)| !indexes.contains(index));
        let kept: Vec<_> = kept.map(|(_, item)| item.data()).collect();
        // A block list without items reads as null, which Kubernetes takes for an empty list.
        let is_null = kept.is_empty() && list.bracket.is_none();
        expected["spec"]["containers"][container][field] = if is_null { Value::Null } else { kept.into() };
    }
    verified(Source(text).without(cuts), &expected)
        .with_context(|| format!("line {}: removing {FLAG} from {} {SIDE_EFFECT}", first.node().line, first.path()))
}

/// The items of one command line that make up the flag.
fn flag_items<'a>(text: &str, command_line: &[Argument<'a>]) -> Result<Vec<Argument<'a>>> {
    let mut items = Vec::new();
    let mut arguments = command_line.iter().copied();
    while let Some(argument) = arguments.next() {
        // A folded scalar ends in a line break.
        let item = with_dashes(argument.text().trim());
        let Some(start) = find_flag(&item) else { continue };
        let rest = &item[start + FLAG.len()..];
        let holds_more_flags = rest.split_whitespace().any(|word| word.starts_with('-'));

        if start == 0 && rest.is_empty() {
            // What looks like another flag is more likely a mistake than a value, and must not be lost.
            let Some(value) = arguments.next().filter(|value| !value.text().starts_with('-')) else {
                bail!(
                    "line {}: {FLAG} has no value in {}: add one or remove the flag",
                    argument.node().line,
                    argument.path()
                )
            };
            items.extend([argument, value]);
        } else if start == 0 && rest.starts_with('=') && !holds_more_flags {
            items.push(argument);
        } else {
            let span = argument.node().span.clone();
            let offset = find_flag(&with_dashes(&text[span.clone()])).unwrap_or(0);
            bail!(
                "line {}: {FLAG} is part of a longer item, {}, such as a shell script: \
                 remove the flag by hand, then run again",
                Source(text).line_number(span.start + offset),
                argument.path()
            );
        }
    }
    Ok(items)
}

/// Passes over flags whose names merely begin with this one's.
fn find_flag(text: &str) -> Option<usize> {
    let mut starts = text.match_indices(FLAG).map(|(start, _)| start);
    starts.find(|start| !text[start + FLAG.len()..].starts_with(|next: char| next.is_alphanumeric() || next == '-'))
}

fn set_dns_policy(text: &str) -> Result<String> {
    let pod = Pod::parse(text)?;
    let spec = pod.spec()?;
    if spec.str_at(POLICY_KEY) == Some(POLICY) {
        return Ok(text.to_owned());
    }
    let Kind::Map(map) = &spec.kind else { bail!("spec must be a mapping") };
    let is_collection = spec.get(POLICY_KEY).is_some_and(|value| value.as_str().is_none());
    ensure!(!is_collection, "spec.{POLICY_KEY} must be a string: set it to {POLICY}");

    let mut expected = pod.root.data();
    expected["spec"][POLICY_KEY] = POLICY.into();
    let edited = Source(text).with_entry(map, POLICY_KEY, POLICY);
    edited
        .and_then(|edited| verified(edited, &expected))
        .with_context(|| format!("setting spec.{POLICY_KEY} to {POLICY} {SIDE_EFFECT}"))
}

fn verified(edited: String, expected: &Value) -> Option<String> {
    Pod::parse(&edited).is_ok_and(|pod| pod.root.data() == *expected).then_some(edited)
}
