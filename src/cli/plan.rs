//! `deckhand plan ROLE FLAGS…`

use std::{
    io::{self, Write as _},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context as _, Result};

use super::{
    Half, Role, block_on,
    inspect::{self, Output},
};
use crate::{
    cloud::{alibaba, gce},
    disk_config, node_servant,
    ocm::{agent, klusterlet},
    plan::{Palette, Report},
    runtime::flags,
};

#[derive(clap::Args)]
#[command(after_help = "Exits with 0 if nothing would change, 3 if something would, and 1 if anything was unreadable.")]
#[group(id = "plan")]
pub struct Flags {
    #[command(flatten)]
    common: inspect::Flags,
    /// How long to read before giving up with an incomplete plan
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = flags::positive_duration, global = true)]
    timeout: Duration,
    #[command(subcommand)]
    role: Role,
}

pub fn run(Flags { common, timeout, role }: Flags) -> Result<ExitCode> {
    let plan =
        block_on(async { Ok(Report::gather(role.name(), timeout, async |report| plan(role, report).await).await) })?;
    let text = match common.output {
        Output::Text => plan.text(Palette::for_stdout()),
        Output::Json => serde_json::to_string_pretty(&plan)? + "\n",
    };
    io::stdout().write_all(text.as_bytes()).context("print the plan")?;
    Ok(plan.exit_code().into())
}

async fn plan(role: Role, report: &Report) -> Result<()> {
    match role {
        Role::Gce(flags) => gce::plan(*flags, report).await,
        Role::Alibaba(flags) => alibaba::plan(*flags, report).await,
        Role::Klusterlet(flags) => Box::pin(klusterlet::plan(*flags, report)).await,
        Role::Agent(flags) => Box::pin(agent::plan(*flags, report)).await,
        Role::Registration(Half::Agent(flags)) => Box::pin(agent::plan_registration(*flags, report)).await,
        Role::Work(Half::Agent(flags)) => Box::pin(agent::plan_work(*flags, report)).await,
        Role::NodeServant(flags) => node_servant::plan(flags, report),
        Role::DiskConfig(flags) => Box::pin(disk_config::plan(*flags, report)).await,
    }
}
