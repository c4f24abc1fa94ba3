//! A child process and its log.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

use crate::runtime::block_on;
use crate::{PATIENCE, poll};

/// Enough to explain a failure without burying the assertion that reported it.
const TAIL_LINES: usize = 80;

/// Killed when dropped. If a panic drops it, the end of its log is printed.
pub struct Process {
    name: String,
    child: Child,
    log: PathBuf,
}

impl Process {
    pub(crate) fn new(name: &str, child: Child, log: PathBuf) -> Self {
        Self { name: name.to_owned(), child, log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("a process can wait for its own child")
    }

    /// Fails, with the end of the log, once the process has exited.
    pub fn ensure_running(&mut self) -> Result<()> {
        match self.exit_status() {
            None => Ok(()),
            Some(status) => bail!("{} ended ({status}):\n{}", self.name, self.log_tail()),
        }
    }

    /// Repeats `check` until it finds something. Gives up as soon as the process exits.
    pub fn wait_until<T>(&mut self, what: &str, mut check: impl FnMut() -> Option<T>) -> Result<T> {
        let outcome = poll(PATIENCE, || check().map(Ok).or_else(|| self.ensure_running().err().map(Err)));
        outcome.unwrap_or_else(|| bail!("still not true after {PATIENCE:?}: {what}\n{}", self.log_tail()))
    }

    /// Waits for the process to end by itself.
    #[track_caller]
    pub fn wait_exit(&mut self) -> ExitStatus {
        crate::eventually(&format!("{} exits", self.name), || self.exit_status())
    }

    /// Sends SIGTERM and waits.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait_exit()
    }

    /// Sends SIGKILL and waits.
    pub fn kill(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }

    /// Does nothing once the process has been reaped: its id may be another's by then.
    pub fn signal(&mut self, signal: Signal) {
        if self.exit_status().is_none() {
            kill_process(Pid::from_child(&self.child), signal).expect("a process can signal its own child");
        }
    }

    /// Standard output and error, interleaved.
    pub fn log(&self) -> String {
        read_log(&self.log)
    }

    fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("---- end of the log of {} ----\n{}\n", self.name, self.log_tail());
        }
    }
}

pub(crate) fn read_log(path: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}

/// [`Command::output`] with a deadline, after which the process is killed.
pub(crate) fn output_of(command: Command) -> Result<Output> {
    let action = format!("run {}", command.get_program().display());
    let mut command = tokio::process::Command::from(command);
    command.kill_on_drop(true);
    block_on(async { anyhow::Ok(tokio::time::timeout(PATIENCE, command.output()).await??) }).context(action)
}
