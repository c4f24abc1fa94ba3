//! The role `gce`: a cloud controller manager for Google Compute Engine.

mod api;
mod balancer;
mod controllers;
pub mod doctor;
mod flags;
mod gke;
mod ipam;
mod nodes;
mod own_credentials;
mod permissions;
mod preview;
mod process;
mod routes;

use std::path::PathBuf;

use anyhow::Result;
use tokio::task::JoinSet;
use tracing::info;

use self::{
    api::{Config, Gce, Options},
    controllers::{Controllers, Lineup},
    process::{Accounts, Leadership},
};
pub use self::{
    flags::Flags, gke::tenant::definition as provider_config_definition, permissions::access, preview::plan,
};
use crate::{
    plan::Mode,
    runtime::{flags::given, shutdown::Shutdown},
};

pub async fn run(flags: Flags) -> Result<()> {
    Shutdown::by_signal(async |shutdown| start(flags, shutdown).await).await
}

async fn start(flags: Flags, shutdown: &Shutdown) -> Result<()> {
    let Flags { cloud_config, multi_project, requests_per_minute, dry_run, controllers, cluster, election, port } =
        flags;
    let mode = Mode::of(dry_run);
    let lineup = Lineup::new(controllers, election.place())?;
    let multi_project = multi_project && !lineup.expects_tenants();
    let leadership = Leadership::new(election, mode)?;
    let config = given::<PathBuf>(cloud_config).as_deref().map(Config::read).transpose()?.unwrap_or_default();
    info!(program = "gce", version = env!("CARGO_PKG_VERSION"), dry_run, "starting");

    let mut tasks = JoinSet::new();
    let connect = async {
        let accounts = Accounts::connect(cluster, mode).await?;
        port.serve(accounts.own(), shutdown, &mut tasks).await?;
        anyhow::Ok((accounts, Gce::connect(config, Options { multi_project, requests_per_minute, mode }).await?))
    };
    let Some((accounts, gce)) = shutdown.unless_requested(connect).await.transpose()? else { return Ok(()) };
    info!(project = gce.project.id, zone = gce.project.zone, network = %gce.project.network, "found the cloud");

    let controllers = Controllers::new(&gce, &accounts, &lineup, mode, shutdown);
    leadership.lead(&accounts, shutdown, &lineup.names, |names| controllers.run(names)).await
}
