//! Makes one command line of a container's and the user's.

use std::ffi::OsString;

use anyhow::{Context as _, Result, ensure};
use clap::{Arg, Command};
use serde_json::Value;

use super::{environment::Variables, mounts::Mounts, pod::text};
use crate::{
    cli::{go_habits, multi_call},
    runtime::{flags::NO_EFFECT, object::items},
};

/// How the pod reaches the API server. This machine has its own way.
const THE_PODS_OWN: [&str; 4] = ["kubeconfig", "master", "authentication-kubeconfig", "authorization-kubeconfig"];
/// Files that only a running controller needs.
const DISPENSABLE: [&str; 7] = [
    "cert-dir",
    "client-ca-file",
    "leader-migration-config",
    "terminate-on-files",
    "tls-cert-file",
    "tls-private-key-file",
    "webhook-cert-dir",
];
/// Files that an agent writes itself, or has no more use for once it has joined.
const MAY_BE_MISSING: [&str; 5] =
    ["bootstrap-kubeconfig", "bootstrap-kubeconfigs", "hub-kubeconfig", "hub-kubeconfig-dir", "workload-source-config"];

/// What follows `plan` or `doctor`.
#[derive(Clone)]
pub struct Line<'a> {
    verb: &'a Command,
    /// Such as `work`, `agent`. Empty if none is named.
    role: Vec<&'a Command>,
    flags: Vec<String>,
}

/// Such a word would end the command with 0.
pub fn asks_for_text(word: &str) -> bool {
    matches!(word.split('=').next(), Some("-h" | "--help" | "help" | "-V" | "--version"))
}

impl<'a> Line<'a> {
    pub fn new(verb: &'a Command, words: Vec<String>) -> Self {
        let mut line = Self { verb, role: Vec::new(), flags: Vec::new() };
        for word in words {
            let is_a_value = line.flags.last().is_some_and(|last| match go_habits::known_flag(line.command(), last) {
                Some((flag, _, value)) => {
                    value.is_none() && flag.get_num_args().is_some_and(|count| count.min_values() > 0)
                }
                None => last.starts_with("--") && !last.contains('='),
            });
            match line.command().find_subcommand(&word).filter(|_| !is_a_value) {
                Some(inner) => line.role.push(inner),
                None => line.flags.push(word),
            }
        }
        line
    }

    /// Also says whether the container names its role. If not, it is taken to run the one in `typed`.
    pub fn of_container(
        tree: &Command,
        verb: &'a Command,
        typed: &Self,
        container: &Value,
        expand: impl Fn(&str) -> String,
    ) -> Result<(Self, bool)> {
        let words = |field| items(&container[field]).map(|word| expand(text(word))).collect::<Vec<_>>();
        let command = Some(words("command")).filter(|command| !command.is_empty());
        let words = unwrapped([command.unwrap_or_else(|| vec!["entrypoint".into()]), words("args")].concat())?;
        let words = multi_call::expand(words.into_iter().map(OsString::from).collect()).into_iter().skip(1);
        let words = words.map(|word| word.to_string_lossy().into_owned()).take_while(|word| word != "--");

        let mut line = Self::new(verb, words.collect());
        let is_named = !line.role.is_empty();
        if !is_named {
            ensure!(!typed.role.is_empty(), "its command does not tell its role: name the role");
            line = Self::new(verb, typed.names().take(1).chain(line.flags).collect());
        }
        let (runs, asked) = (line.names().collect::<Vec<_>>(), typed.names().collect::<Vec<_>>());
        ensure!(
            runs.starts_with(&asked) || asked.starts_with(&runs),
            "it runs {}, not {}",
            runs.join(" "),
            asked.join(" ")
        );
        if asked.len() > runs.len() {
            line.role.clone_from(&typed.role);
        }
        line.flags = line.respelled(tree, &line.flags);
        Ok((line, is_named))
    }

    /// Only what is known to be a flag of the role is passed on: anything else could be a path that is not confined.
    fn flag_in<'w>(&'w self, word: &'w str) -> Result<Option<(&'w Arg, Option<&'w str>)>> {
        let command = self.command();
        ensure!(!command.has_subcommands(), "its command ends at {}, which is no whole role", command.get_name());
        ensure!(!asks_for_text(word), "it only prints its help or its version");
        if let Some((flag, _, value)) = go_habits::known_flag(command, word) {
            return Ok(Some((flag, value)));
        }
        if !word.starts_with('-') {
            // A role that takes such words ignores them.
            ensure!(command.get_positionals().next().is_some(), "it has an argument that is no flag");
            return Ok(None);
        }
        let is_verbosity = word.strip_prefix("-v").is_some_and(|level| level.parse::<u32>().is_ok());
        ensure!(is_verbosity, "deckhand does not know its flag {}", word.split('=').next().unwrap_or(word));
        Ok(None)
    }

    /// Removes each `--name=value`, and gives the values.
    pub fn take(&mut self, name: &str) -> Vec<String> {
        let prefix = format!("--{name}=");
        self.flags.extract_if(.., |word| word.starts_with(&prefix)).map(|word| word[prefix.len()..].into()).collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.command().get_arguments().any(|flag| flag.get_long() == Some(name))
    }

    /// The role and all its flags, with each of the pod's paths turned into that of the copy.
    pub fn overridden_by(
        &self,
        tree: &Command,
        typed: &Self,
        variables: &Variables,
        mounts: &Mounts<'_>,
    ) -> Result<Vec<String>> {
        let (command, typed) = (self.command(), self.respelled(tree, &typed.flags));
        let is_in = |words: &[String], flag: &Arg| {
            words.iter().any(|word| go_habits::known_flag(command, word).is_some_and(|(other, ..)| other == flag))
        };
        let defaults = command.get_arguments().filter(|flag| is_a_path(flag) && !is_in(&self.flags, flag));
        let defaults: Vec<_> = defaults
            .filter_map(|flag| Some(format!("--{}={}", flag.get_long()?, flag.get_default_values().first()?.display())))
            .collect();

        let mut words: Vec<_> = self.names().collect();
        for word in self.flags.iter().chain(&defaults) {
            let Some((flag, value)) = self.flag_in(word)? else { continue };
            let name = flag.get_long().unwrap_or_default();
            if is_in(&typed, flag) || THE_PODS_OWN.contains(&name) || name == "from" || name == "output" {
                continue;
            }
            let adapted =
                variables.check(word).and_then(|()| match value.filter(|path| is_a_path(flag) && !path.is_empty()) {
                    Some(path) if MAY_BE_MISSING.contains(&name) => {
                        Ok(format!("--{name}={}", mounts.place(path)?.display()))
                    }
                    Some(path) => Ok(format!("--{name}={}", mounts.find(path)?.display())),
                    None => Ok(word.clone()),
                });
            match adapted {
                Err(_)
                    if DISPENSABLE.contains(&name)
                        || name.contains("bind-addr")
                        || flag.get_help_heading() == Some(NO_EFFECT) => {}
                adapted => words.push(adapted.with_context(|| format!("pass --{name} yourself"))?),
            }
        }
        Ok([words, typed].concat())
    }

    fn command(&self) -> &'a Command {
        self.role.last().unwrap_or(&self.verb)
    }

    fn names(&self) -> impl Iterator<Item = String> {
        self.role.iter().map(|command| command.get_name().to_owned())
    }

    /// `flags`, as this line's role reads them.
    fn respelled(&self, tree: &Command, flags: &[String]) -> Vec<String> {
        let start = ["deckhand".to_owned(), self.verb.get_name().to_owned()];
        let words = start.into_iter().chain(self.names()).chain(flags.iter().cloned()).map(OsString::from);
        let respelled = go_habits::respell(tree, words.collect()).into_iter().skip(2 + self.role.len());
        respelled.map(|word| word.to_string_lossy().into_owned()).collect()
    }
}

fn is_a_path(flag: &Arg) -> bool {
    flag.get_value_names().into_iter().flatten().any(|name| matches!(name.as_str(), "FILE" | "FOLDER" | "DIR"))
}

/// Without a wrapper such as `go-runner`, or a shell that only starts one program.
fn unwrapped(mut words: Vec<String>) -> Result<Vec<String>> {
    if let [shell, option, script, ..] = &words[..]
        && shell.ends_with("sh")
        && option.starts_with('-')
        && option.ends_with('c')
    {
        let script = script.replace("\\\n", " ");
        let is_plain = |c: char| c.is_alphanumeric() || " \t-_=/.,:*@+".contains(c);
        ensure!(
            script.trim().chars().all(is_plain),
            "it starts its program with a shell script: pass the role's flags in place of --from"
        );
        words = script.split_whitespace().skip_while(|word| *word == "exec").map(Into::into).collect();
    }
    let is_a_value = |at: usize| {
        at > 0 && words[at - 1].starts_with("--") && words[at - 1].len() > 2 && !words[at - 1].contains('=')
    };
    let start = (0..words.len()).find(|at| multi_call::is_known(&words[*at]) && !is_a_value(*at));
    Ok(words.split_off(start.unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory as _;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_containers_role_is_found_behind_each_name_and_wrapper() {
        let tree = go_habits::adopt(crate::cli::Cli::command());
        let verb = tree.find_subcommand("plan").unwrap();
        let read = |asked: &str, command: &[&str], args: &[&str]| {
            let typed = Line::new(verb, asked.split_whitespace().map(Into::into).collect());
            match Line::of_container(&tree, verb, &typed, &json!({ "command": command, "args": args }), str::to_owned) {
                Ok((line, _)) => line.names().chain(line.flags.clone()).collect::<Vec<_>>().join(" "),
                Err(error) => error.to_string(),
            }
        };
        let gce = ["--cloud-provider", "gce", "--cluster-name", "work"];
        let as_gce = "gce --cloud-provider=gce --cluster-name=work";
        assert_eq!(read("", &[], &gce), as_gce);
        assert_eq!(read("gce", &["/go-runner", "--log-file=/x", "/bin/cloud-controller-manager"], &gce), as_gce);
        assert_eq!(read("gce", &["/renamed"], &gce[2..]), "gce --cluster-name=work");
        assert_eq!(read("", &[], &["/work", "agent", "-v", "2"]), "work agent --v=2");
        assert_eq!(
            read("", &["/bin/sh", "-c", "exec /manager \\\n --leader-elect\n"], &[]),
            "disk-config --leader-elect"
        );
        assert_eq!(read("alibaba", &[], &gce), "it runs gce, not alibaba");
        assert!(read("", &["/renamed"], &["-v=2"]).contains("name the role"));
        assert!(read("", &["sh", "-ec", "/manager --x=$(id)"], &[]).contains("shell script"));
        assert_eq!(read("", &["/work", "--logtostderr", "agent"], &[]), "work agent --logtostderr");
    }

    #[test]
    fn fuzz_no_word_of_a_container_ends_the_command_with_its_help() {
        let tree = go_habits::adopt(crate::cli::Cli::command());
        let verb = tree.find_subcommand("plan").unwrap();
        let typed = Line::new(verb, Vec::new());
        let samples = [
            "/go-runner,--log-file=/x,/cloud-controller-manager,--cloud-provider,gce,-v,2",
            "/bin/sh,-c,exec /manager --leader-elect -h",
            "/work,agent,--spoke_cluster_name=a,--help",
        ];
        crate::fuzz::texts(&samples, |text| {
            let container = json!({ "command": text.split(',').collect::<Vec<_>>() });
            let Ok((line, _)) = Line::of_container(&tree, verb, &typed, &container, str::to_owned) else { return };
            let mut passed_on = line.flags.iter().filter(|word| matches!(line.flag_in(word), Ok(Some(_))));
            assert!(passed_on.all(|word| word.starts_with('-') && !asks_for_text(word)));
        });
    }
}
