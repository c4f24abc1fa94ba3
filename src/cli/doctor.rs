//! `deckhand doctor ROLE FLAGS…`

use std::{
    env,
    io::{self, Write as _},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context as _, Result};
use futures::FutureExt as _;

use super::{
    Half, Role, block_on,
    inspect::{self, Output},
};
use crate::{
    cloud::{alibaba, gce},
    disk_config,
    doctor::{Doctor, print},
    node_servant,
    ocm::{
        agent::{self, doctor::Patient},
        klusterlet,
    },
    plan::Palette,
    runtime::{flags, read_only},
};

#[derive(clap::Args)]
#[command(after_help = "Exits with 0 if no check failed, and with 1 otherwise.")]
#[group(id = "doctor")]
pub struct Flags {
    #[command(flatten)]
    common: inspect::Flags,
    /// How long one check may take
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = flags::positive_duration, global = true)]
    timeout: Duration,
    #[command(subcommand)]
    role: Role,
}

pub fn run(Flags { common, timeout, role }: Flags) -> Result<ExitCode> {
    read_only::enter();
    let (output, palette) = (common.output, Palette::for_stdout());
    let account = flags::given(env::var(super::workload::ACCOUNT_VARIABLE).ok());
    let examine = |doctor: &Doctor| block_on(examine(role, doctor).map(Ok));
    let checks = Doctor::run(timeout, account, examine, |check| {
        if matches!(output, Output::Text) {
            // An output that is closed fails the last line too.
            let _ = writeln!(io::stdout(), "{}", print::line(check, palette));
        }
    })?;
    let end = match output {
        Output::Text => format!("\n{}", print::summary(&checks)),
        Output::Json => format!("{:#}", print::json(&checks)),
    };
    writeln!(io::stdout(), "{end}").context("print the checks")?;
    Ok(if print::is_healthy(&checks) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn examine(role: Role, doctor: &Doctor) {
    let agent = |patient| Box::pin(agent::doctor::examine(patient, klusterlet::agent_access, doctor));
    match role {
        Role::Klusterlet(flags) => Box::pin(klusterlet::doctor::examine(*flags, doctor)).await,
        Role::Agent(flags) => agent(Patient::whole(*flags)).await,
        Role::Registration(Half::Agent(flags)) => agent(Patient::registration(*flags)).await,
        Role::Work(Half::Agent(flags)) => agent(Patient::work(*flags)).await,
        Role::Gce(flags) => Box::pin(gce::doctor::examine(*flags, doctor)).await,
        Role::Alibaba(flags) => Box::pin(alibaba::doctor::examine(*flags, doctor)).await,
        Role::NodeServant(flags) => node_servant::doctor::examine(flags, doctor).await,
        Role::DiskConfig(flags) => Box::pin(disk_config::doctor::examine(*flags, doctor)).await,
    }
}
