//! `--from`: runs a command again, with the flags, variables and files of a workload in the cluster.
//!
//! Whoever can edit the workload has no say over this machine. No program of theirs is run, only the variables that
//! roles read are passed on, and each path is taken to be inside a private folder.

mod command_line;
mod environment;
mod mounts;
mod pod;

use std::{
    env,
    ffi::OsString,
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt as _, symlink},
    path::Path,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context as _, Result, anyhow, bail};
use clap::{Args as _, Command, FromArgMatches as _};
use tokio::{process, time::timeout};

use self::{
    command_line::Line,
    environment::Variables,
    mounts::Mounts,
    pod::{Pod, Reference},
};
use super::block_on;
use crate::runtime::{
    self,
    client::{Connection, DEFAULT_USER_AGENT, Source},
    flags, logging, read_only, shutdown,
};

const READ_TIMEOUT: Duration = Duration::from_mins(2);
/// Tells the second process whose permissions matter.
pub const ACCOUNT_VARIABLE: &str = "DECKHAND_WORKLOAD_ACCOUNT";

pub struct Request<'a> {
    tree: &'a Command,
    /// `plan` or `doctor`.
    verb: &'a Command,
    from: String,
    container: Option<String>,
    /// The first reads the workload, and the last is the role's.
    kubeconfigs: Vec<String>,
    typed: Line<'a>,
}

impl<'a> Request<'a> {
    /// Comes before clap, which would ask for the role and its required flags. `arguments` have been respelled.
    pub fn find(tree: &'a Command, arguments: &[OsString]) -> Option<Self> {
        let mut words: Vec<_> = arguments.iter().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
        let (index, verb) = words.iter().enumerate().find_map(|(at, word)| Some((at, tree.find_subcommand(word)?)))?;
        let takes_it = verb.get_arguments().any(|flag| flag.get_id() == "from");
        if !takes_it || runtime::pod::copy().is_some() || words.iter().any(|word| command_line::asks_for_text(word)) {
            return None;
        }
        words.remove(index);
        let mut typed = Line::new(verb, words);
        let (from, container) = (typed.take("from").pop()?, typed.take("container").pop());
        Some(Self { tree, verb, from, container, kubeconfigs: typed.take("kubeconfig"), typed })
    }

    pub fn run(self) -> Result<ExitCode> {
        let defaults = logging::Flags::augment_args(Command::new("")).get_matches_from([""]);
        logging::init(logging::Flags::from_arg_matches(&defaults)?.quiet());
        read_only::enter();
        let reference = self.from.parse().unwrap_or_else(|error| {
            clap::Error::raw(clap::error::ErrorKind::InvalidValue, format!("--from: {error}\n")).exit()
        });
        block_on(async {
            let interrupted = shutdown::interruption()?;
            let private = Permissions::from_mode(0o700);
            let folder = tempfile::Builder::new().prefix("deckhand-").permissions(private).tempdir();
            let folder = folder.context("make a folder for the workload's files")?;
            tokio::select! {
                outcome = self.run_in(folder.path(), &reference) => outcome,
                error = interrupted => Err(error),
            }
        })
    }

    async fn run_in(&self, folder: &Path, reference: &Reference) -> Result<ExitCode> {
        let limit = self.typed.clone().take("timeout").pop().and_then(|text| flags::positive_duration(&text).ok());
        let prepared = timeout(limit.unwrap_or(READ_TIMEOUT), self.prepare(folder, reference)).await;
        let mut command =
            prepared.context("it took too long").flatten().with_context(|| format!("--from {}", self.from))?;
        let status = command.kill_on_drop(true).status().await.context("run deckhand again")?;
        Ok(status.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(1).into())
    }

    async fn prepare(&self, folder: &Path, reference: &Reference) -> Result<process::Command> {
        let connection = Connection::open(Source::choose(self.kubeconfigs.first().map(Path::new))).await?;
        let pod = Pod::read(connection.client(DEFAULT_USER_AGENT, None), reference).await?;
        let role_of = |container: &_| Line::of_container(self.tree, self.verb, &self.typed, container, str::to_owned);
        let container = pod
            .container(self.container.as_deref(), |container| role_of(container).is_ok_and(|(_, is_named)| is_named))?;
        let variables = Variables::of(&pod, container).await?;
        let root = folder.join("root");
        let mounts = Mounts::copy(&pod, container, &variables, &root).await?;

        let (line, _) =
            Line::of_container(self.tree, self.verb, &self.typed, container, |word| variables.expand(word))?;
        let words = line.overridden_by(self.tree, &self.typed, &variables, &mounts);
        let mut words = words.map_err(|error| anyhow!(variables.hide_secrets(format!("{error:#}"))))?;
        words.extend(
            self.kubeconfigs.last().filter(|_| line.has("kubeconfig")).map(|path| format!("--kubeconfig={path}")),
        );

        let whole = ["deckhand", self.verb.get_name()].into_iter().chain(words.iter().map(String::as_str));
        if let Err(error) = self.tree.clone().try_get_matches_from(whole) {
            // It quotes the value, which the second process would not know to hide.
            let complaint = variables.hide_secrets(error.to_string());
            bail!("{}", complaint.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default());
        }

        let mut command = process::Command::new(env::current_exe().context("find this program")?);
        command.arg0("deckhand").arg(self.verb.get_name()).args(words).envs(variables.for_roles(&mounts)?);
        command.env(runtime::pod::COPY_VARIABLE, root).env(ACCOUNT_VARIABLE, pod.account());
        command.env(runtime::pod::ACCOUNT_DIR_VARIABLE, account_folder(folder, &reference.namespace)?);
        // What it writes for itself goes with the folder too, however it ends.
        command.env("TMPDIR", folder);
        Ok(command)
    }
}

/// The workload's namespace, beside our own token if this is a pod too.
fn account_folder(folder: &Path, namespace: &str) -> Result<std::path::PathBuf> {
    let account = folder.join("account");
    fs::create_dir(&account)?;
    fs::write(account.join("namespace"), namespace)?;
    for name in ["token", "ca.crt"] {
        symlink(std::path::absolute(runtime::pod::service_account_dir().join(name))?, account.join(name))?;
    }
    Ok(account)
}
