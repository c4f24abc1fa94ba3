//! A cloud controller manager under test: its command line, its files and its process.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Output};

use anyhow::Result;

use crate::control_plane::must;
use crate::process::{output_of, read_log};
use crate::{Kubeconfig, Process, Sandbox};

const LOG: &str = "manager";

/// Changes to its flags, files and environment count from the next start.
pub struct Manager {
    process: Option<Process>,
    binary: PathBuf,
    subcommand: Option<String>,
    flags: Vec<String>,
    env: BTreeMap<String, String>,
    sandbox: Sandbox,
}

impl Manager {
    /// `subcommand` is deckhand's role. The Go programs have none.
    pub fn new(binary: impl AsRef<Path>, subcommand: Option<&str>, kubeconfig: &Kubeconfig) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let flags = vec![format!("--kubeconfig={}", sandbox.write("kubeconfig", kubeconfig.to_yaml())?.display())];
        // Keeps it from finding the credentials of a pod that the tests may be running in.
        let env = BTreeMap::from([("DECKHAND_SERVICE_ACCOUNT_DIR".to_owned(), sandbox.dir().display().to_string())]);
        let (binary, subcommand) = (binary.as_ref().to_owned(), subcommand.map(String::from));
        Ok(Self { process: None, binary, subcommand, flags, env, sandbox })
    }

    pub fn program(&mut self, binary: impl AsRef<Path>, subcommand: Option<&str>) -> &mut Self {
        (self.binary, self.subcommand) = (binary.as_ref().to_owned(), subcommand.map(String::from));
        self
    }

    #[track_caller]
    pub fn log_in(&mut self, kubeconfig: &Kubeconfig) -> &mut Self {
        self.write("kubeconfig", kubeconfig.to_yaml());
        self
    }

    /// Sets `--name=value`, in place of an earlier flag of that name.
    pub fn flag(&mut self, flag: impl Into<String>) -> &mut Self {
        let flag = flag.into();
        self.without(flag_name(&flag)).flags.push(flag);
        self
    }

    pub fn flags(&mut self, flags: &[impl ToString]) -> &mut Self {
        flags.iter().fold(self, |manager, flag| manager.flag(flag.to_string()))
    }

    /// Appends words as they are, repeats included.
    pub fn args(&mut self, words: &[impl ToString]) -> &mut Self {
        self.flags.extend(words.iter().map(ToString::to_string));
        self
    }

    /// Drops the flag `--name`.
    pub fn without(&mut self, name: &str) -> &mut Self {
        self.flags.retain(|flag| flag_name(flag) != name);
        self
    }

    pub fn env(&mut self, name: &str, value: impl Into<String>) -> &mut Self {
        self.env.insert(name.to_owned(), value.into());
        self
    }

    pub fn without_env(&mut self, name: &str) -> &mut Self {
        self.env.remove(name);
        self
    }

    /// Its working directory and home.
    pub fn dir(&self) -> &Path {
        self.sandbox.dir()
    }

    /// Writes a file into [`dir`](Self::dir) and returns its path.
    #[track_caller]
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        must(self.sandbox.write(name, contents))
    }

    /// Its role and flags.
    pub fn arguments(&self) -> Vec<String> {
        self.subcommand.iter().chain(&self.flags).cloned().collect()
    }

    /// The program in its folder and environment, with no arguments.
    #[track_caller]
    pub fn bare_command(&self) -> Command {
        let mut command = must(self.sandbox.command(&self.binary));
        command.envs(&self.env);
        command
    }

    #[track_caller]
    fn command(&self) -> Command {
        let mut command = self.bare_command();
        command.args(self.arguments());
        command
    }

    /// Kills the process of an earlier start, if it still runs.
    #[track_caller]
    pub fn start(&mut self) -> &mut Self {
        self.kill();
        self.process = Some(must(self.sandbox.spawn(LOG, &mut self.command())));
        self
    }

    /// A second process with a log of its own, and these flags after the others.
    #[track_caller]
    pub fn replica(&self, name: &str, flags: &[&str]) -> Process {
        must(self.sandbox.spawn(name, self.command().args(flags)))
    }

    /// Runs it to its end, for a command line or a configuration that it must refuse.
    #[track_caller]
    pub fn run(&self) -> Output {
        must(output_of(self.command()))
    }

    /// Runs it to its end under a command such as `["doctor", "-o", "json"]`, which goes before the role.
    #[track_caller]
    pub fn run_under(&self, words: &[&str]) -> Output {
        let mut command = must(self.sandbox.command(&self.binary));
        command.envs(&self.env).args(words).args(&self.subcommand).args(&self.flags);
        must(output_of(command))
    }

    #[track_caller]
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the manager has been started")
    }

    /// Sends SIGTERM and waits.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.process().terminate()
    }

    pub fn kill(&mut self) {
        self.process.iter_mut().for_each(Process::kill);
    }

    #[track_caller]
    pub fn restart(&mut self) -> &mut Self {
        self.terminate();
        self.start()
    }

    /// The output of every start so far.
    pub fn log(&self) -> String {
        read_log(&self.log_path())
    }

    pub fn log_path(&self) -> PathBuf {
        self.sandbox.log_path(LOG)
    }

    /// Waits for a line of the log that contains `words`, and returns it.
    #[track_caller]
    pub fn wait_log(&self, words: &str) -> String {
        let find = || self.log().lines().find(|line| line.contains(words)).map(String::from);
        crate::eventually(&format!("the log says {words:?}"), find)
    }
}

fn flag_name(flag: &str) -> &str {
    flag.split_once('=').map_or(flag, |(name, _)| name)
}
