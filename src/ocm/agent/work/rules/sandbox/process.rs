//! The agent's handle on the child.

use std::{env, ffi::OsString, os::unix::process::ExitStatusExt as _, path::Path, process::Stdio, time::Duration};

use anyhow::{Context as _, Result, anyhow};
use rustix::process::Signal;
use tokio::{
    io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
    time::{Instant, timeout},
};

use super::{OUT_OF_TIME, Reply};

/// Only for a child that is stuck: a busy one stops itself long before.
const DEADLINE: Duration = Duration::from_mins(2);

pub struct Process {
    child: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
    last_used: Instant,
}

/// Why there is no reply.
pub enum Ending {
    OutOfTime,
    /// By a panic, a stack overflow or a failed allocation.
    Crashed,
    Lost(anyhow::Error),
}

impl Process {
    pub fn start() -> Result<Self> {
        let mut child = Command::new(own_executable()?)
            .arg0("deckhand")
            .arg("evaluate")
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        // A library's panic message may quote the object. A closed pipe discards it, and needs no `/dev/null`.
        drop(child.stderr.take());
        let (requests, replies) = child.stdin.take().zip(child.stdout.take()).context("it has no pipes")?;
        Ok(Self { child, requests, replies: BufReader::new(replies), last_used: Instant::now() })
    }

    pub fn id(&self) -> Option<u32> {
        self.child.id()
    }

    pub fn idle_for(&self) -> Duration {
        self.last_used.elapsed()
    }

    pub async fn stop(mut self) {
        let _ = self.child.kill().await;
    }

    pub async fn exchange(&mut self, request: &str) -> Result<Reply, Ending> {
        let talk = async {
            let mut line = String::new();
            if self.requests.write_all(request.as_bytes()).await.is_err()
                || self.replies.read_line(&mut line).await.is_err()
                || !line.ends_with('\n')
            {
                return Err(self.ending().await);
            }
            self.last_used = Instant::now();
            serde_json::from_str(&line).map_err(|_| Ending::Lost(anyhow!("its reply is malformed")))
        };
        let stuck = |_| Err(Ending::Lost(anyhow!("it gave no reply within {DEADLINE:?}")));
        timeout(DEADLINE, talk).await.unwrap_or_else(stuck)
    }

    async fn ending(&mut self) -> Ending {
        match self.child.wait().await {
            Ok(status) if status.code() == Some(OUT_OF_TIME) => Ending::OutOfTime,
            Ok(status) => match status.signal().and_then(Signal::from_named_raw) {
                Some(Signal::ABORT | Signal::SEGV) => Ending::Crashed,
                _ => Ending::Lost(anyhow!("it ended with {status}")),
            },
            Err(error) => Ending::Lost(error.into()),
        }
    }
}

/// `/proc` still leads to the running version after the file has been replaced, but a chroot may lack it.
fn own_executable() -> Result<OsString> {
    let link = Path::new("/proc/self/exe");
    if link.exists() { Ok(link.into()) } else { env::args_os().next().context("the agent has no argv[0]") }
}
