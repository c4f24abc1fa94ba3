//! Makes clap read a command line as Go's `flag` and `pflag` do, so that each role declares plain flags.

use std::{collections::BTreeSet, ffi::OsString};

use clap::{Arg, ArgAction, ArgMatches, Command, parser::ValueSource};
use tracing::info;

use crate::runtime::flags;

/// Switches take `=false`, and the last of a repeated flag counts.
pub fn adopt(command: Command) -> Command {
    let mut command = with_go_flags(command);
    command.build();
    command
}

fn with_go_flags(command: Command) -> Command {
    let go_switch = |flag: Arg| {
        if !matches!(flag.get_action(), ArgAction::SetTrue) {
            return flag;
        }
        let flag = if flag.get_default_values().is_empty() { flag.default_value("false") } else { flag };
        let is_off = flag.get_default_values() == ["false"];
        (flag.action(ArgAction::Set).num_args(0..=1).require_equals(true).default_missing_value("true"))
            .value_parser(flags::boolean)
            .value_name("BOOL")
            .hide_default_value(is_off)
    };
    command.args_override_self(true).mut_args(go_switch).mut_subcommands(with_go_flags)
}

/// Writes each known flag as `--name` or `--name=value`, whether it came with `_`, one dash or a space.
pub fn respell(tree: &Command, arguments: Vec<OsString>) -> Vec<OsString> {
    let mut command = tree;
    let mut arguments = arguments.into_iter().peekable();
    let mut respelled: Vec<_> = arguments.next().into_iter().collect();
    while let Some(argument) = arguments.next() {
        let text = argument.to_str().unwrap_or_default();
        if text == "--" {
            respelled.push(argument);
            break;
        }
        if argument.is_empty() {
            // What a template leaves of an argument that it does not need.
            continue;
        }
        let Some((flag, name, value)) = known_flag(command, text) else {
            command = command.find_subcommand(text).unwrap_or(command);
            respelled.push(argument);
            continue;
        };
        // In Go the next word is the value, even if it starts with a dash.
        let takes_next = flag.get_num_args().is_some_and(|count| count.min_values() > 0);
        let value = value.map(OsString::from).or_else(|| takes_next.then(|| arguments.next()).flatten());
        // A switch never takes the next word in Go, so `--switch true` is on. `--switch false` is on too: refuse that.
        if value.is_none() && flag.is_require_equals_set() {
            arguments.next_if(|word| word == "true");
        }
        let parts: Vec<_> = [OsString::from(format!("--{name}"))].into_iter().chain(value).collect();
        respelled.push(parts.join(&OsString::from("=")));
    }
    respelled.extend(arguments);
    respelled
}

pub fn known_flag<'a>(command: &'a Command, text: &'a str) -> Option<(&'a Arg, String, Option<&'a str>)> {
    let text = text.strip_prefix("--").or_else(|| text.strip_prefix('-'))?;
    let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
    let name = name.replace('_', "-");
    let answers = |flag: &&Arg| {
        flag.get_long().into_iter().chain(flag.get_all_aliases().into_iter().flatten()).any(|n| n == name)
    };
    Some((command.get_arguments().find(answers)?, name, value))
}

/// Logs each flag that was given and changes nothing, once.
pub fn report_idle_flags(tree: &Command, matches: &ArgMatches) {
    let levels = std::iter::successors(Some((tree, matches)), |(command, matches)| {
        matches.subcommand().and_then(|(name, matches)| Some((command.find_subcommand(name)?, matches)))
    });
    let idle = levels.flat_map(|(command, matches)| {
        let idle = command.get_arguments().filter(|flag| flag.get_help_heading() == Some(flags::NO_EFFECT));
        idle.filter(|flag| matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine))
    });
    for name in idle.filter_map(Arg::get_long).collect::<BTreeSet<_>>() {
        info!(flag = format!("--{name}"), "flag has no effect");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<(bool, String), clap::Error> {
        let role = Command::new("role")
            .arg(Arg::new("dry").long("dry-run").action(ArgAction::SetTrue))
            .arg(Arg::new("name").long("the-name").alias("old-name").default_value(""));
        let tree = adopt(Command::new("program").subcommand(role));
        let arguments = respell(&tree, format!("program role {line}").split(' ').map(OsString::from).collect());
        let (_, role) = tree.try_get_matches_from(arguments)?.remove_subcommand().unwrap();
        Ok((role.get_flag("dry"), role.get_one::<String>("name").unwrap().clone()))
    }

    #[test]
    fn go_spellings_are_read() {
        for (line, dry_run, name) in [
            ("--dry-run", true, ""),
            ("--dry-run true  --the-name=a", true, "a"),
            ("-dry_run=T --the_name a_b", true, "a_b"),
            ("--dry-run --dry-run=false", false, ""),
            ("--the-name --dry_run", false, "--dry_run"),
            ("--the-name=a -old-name=b=c", false, "b=c"),
        ] {
            assert_eq!(parse(line).unwrap(), (dry_run, name.into()), "{line}");
        }
    }

    #[test]
    fn what_go_refuses_or_misreads_is_refused() {
        for line in ["--dry-run=yes", "--the-name", "--dry", "--dry-run false"] {
            assert!(parse(line).is_err(), "{line}");
        }
    }

    #[test]
    fn fuzz_a_command_line_is_read_or_refused() {
        crate::fuzz::texts(&["-dry_run=false --the_name x", "--dry-run -old-name=a=b -- -x"], |line| drop(parse(line)));
    }
}
