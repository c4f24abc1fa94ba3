//! A scratch folder and a process group that cannot outlive this process.
//!
//! Destructors do not run for a static or after SIGKILL, but the kernel always closes a dead process's pipes. Two small
//! shells wait on such a chain of pipes:
//!
//! ```text
//! this process ─pipe─▶ reaper: kills its own process group ─pipe─▶ sweeper: removes the folder
//! ```
//!
//! Daemons join the reaper's group, so no process id is ever remembered, and none can have been reused.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

use crate::Process;

const REAPER: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";
/// Retries, because a daemon that is being killed can still finish creating a file.
const SWEEPER: &str = r#"trap '' HUP INT TERM; read -r _; for _ in 1 2 3 4 5; do rm -rf "$1" && break; sleep 1; done"#;

/// What a daemon inherits. Anything else, such as `KUBECONFIG` or a proxy, could lead it away from loopback.
const INHERITED_ENV: [&str; 3] = ["PATH", "RUST_BACKTRACE", "LLVM_PROFILE_FILE"];

pub struct Sandbox {
    dir: PathBuf,
    reaper: Child,
    sweeper: Child,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        let dir = tempfile::Builder::new()
            .prefix("deckhand-lab-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir()
            .context("create a scratch folder")?;
        let mut reaper = shell(REAPER).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("start sh")?;
        let reaper_alive = reaper.stdout.take().context("the reaper has a pipe")?;
        let sweeper = shell(SWEEPER).arg(dir.path()).stdin(reaper_alive).spawn().context("start sh")?;
        Ok(Self { dir: dir.keep(), reaper, sweeper })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Writes a file into the folder and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.dir.join(name);
        fs::write(&path, contents).with_context(|| format!("write {}", path.display()))?;
        Ok(path)
    }

    /// A command that runs in the folder, with a clean environment, and dies with the sandbox.
    pub fn command(&self, program: &Path) -> Result<Command> {
        let mut command = Command::new(std::path::absolute(program)?);
        command
            .current_dir(&self.dir)
            .env_clear()
            .envs(INHERITED_ENV.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
            .envs([("HOME", &self.dir), ("TMPDIR", &self.dir)])
            .stdin(Stdio::null())
            .process_group(self.reaper.id().try_into()?);
        Ok(command)
    }

    /// Starts a [`command`](Self::command), appending its output to [`log_path`](Self::log_path).
    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Process> {
        let path = self.log_path(name);
        let log = File::options().create(true).append(true).open(&path).context("open a log file")?;
        let child = command.stdout(log.try_clone()?).stderr(log).spawn();
        Ok(Process::new(name, child.with_context(|| format!("start {}", command.get_program().display()))?, path))
    }

    pub fn log_path(&self, name: &str) -> PathBuf {
        self.dir.join(format!("{name}.log"))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // `wait` closes the reaper's input first, which is the signal to clean up.
        self.reaper.wait().ok();
        self.sweeper.wait().ok();
    }
}

/// Each shell leads a process group of its own, out of reach of the terminal's Ctrl-C.
fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script, "sh"]).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    command
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;
    use crate::eventually;

    #[test]
    fn losing_the_owner_kills_the_daemons_and_removes_the_folder() {
        let mut sandbox = Sandbox::new().unwrap();
        let mut command = sandbox.command(Path::new("/bin/sh")).unwrap();
        let mut daemon = sandbox.spawn("daemon", command.args(["-c", "trap '' TERM; sleep 600"])).unwrap();
        assert_eq!(daemon.exit_status(), None);

        // All that the death of the owner does, with no destructor.
        drop(sandbox.reaper.stdin.take());
        assert_eq!(daemon.wait_exit().signal(), Some(9));
        eventually("the folder is gone", || !sandbox.dir().exists());
    }
}
