//! `deckhand plan gce`

use std::path::PathBuf;

use anyhow::{Context as _, Result};

use super::{
    Flags,
    api::{Config, Gce, Options},
    controllers::{Controllers, Lineup},
    own_credentials,
    process::{Accounts, Leadership},
};
use crate::{
    plan::{Mode, Report},
    runtime::{flags::given, shutdown::Shutdown},
};

pub async fn plan(flags: Flags, report: &Report) -> Result<()> {
    let Flags { cloud_config, multi_project, requests_per_minute, controllers, cluster, election, port, .. } = flags;
    let (mode, lineup) = (Mode::DryRun, Lineup::new(controllers, election.place())?);
    // What would keep the role from starting makes a swap unsafe.
    Leadership::new(election, mode)?;
    if port.is_on() {
        port.tls.profile()?;
        port.certificate_files()?;
    }
    let multi_project = multi_project && !lineup.expects_tenants();
    let path: Option<PathBuf> = given(cloud_config);
    let mut config = path.as_deref().map(Config::read).transpose()?.unwrap_or_default();
    own_credentials::prefer(&mut config);
    own_credentials::guard(&config, path.as_deref())?;

    let accounts = Accounts::connect(cluster, mode).await?;
    let connecting = Gce::connect(config, Options { multi_project, requests_per_minute, mode });
    let gce = report.wait_for("the project", connecting).await.context("find the cloud")?;
    Controllers::new(&gce, &accounts, &lineup, mode, &Shutdown::default()).once(report).await;
    Ok(())
}
