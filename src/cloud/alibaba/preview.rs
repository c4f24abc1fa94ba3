//! `deckhand plan alibaba`

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use tokio::task::JoinSet;

use super::{Flags, Manager, connect, flags::Settings};
use crate::{
    cloud::{Feed, node::NODES},
    plan::{Mode, Report},
    runtime::{
        cache::Cache,
        client::{Connection, Source},
        flags::given,
        shutdown::Shutdown,
        watch::Watch,
    },
};

pub async fn plan(Flags { controllers, process, election }: Flags, report: &Report) -> Result<()> {
    let settings = Settings { mode: Mode::DryRun, ..controllers.settle()? };
    let lease = election.place(super::LEASE);
    // What would keep the role from starting makes a swap unsafe.
    election.check(super::LEASE)?;
    let kubeconfig = given::<PathBuf>(process.kubeconfig.clone());
    let connection = Connection::open(Source::choose(kubeconfig.as_deref())).await?;
    let (account, refresh) =
        report.wait_for("the account", connect::connect_within(&settings, 2)).await.context("log in")?;
    let mut tasks = JoinSet::new();
    tasks.spawn(refresh);

    let brakes = super::brakes(&settings, &connection, lease);
    let manager =
        Manager { brakes, settings, account, connection, rate: process.rate(), shutdown: Shutdown::default() };
    let (client, nodes) = (manager.client(), Feed::new(Cache::default()));
    if report.read("Nodes", nodes.fill(&Watch::new(&client, NODES.collection("")))).await.is_none() {
        return Ok(());
    }
    // Each builds on what those before it would have done to the Nodes.
    let controller = manager.controller("plan", client.clone(), &client, &mut tasks);
    manager.run_nodes(&nodes, &controller).await;
    manager.run_routes(&nodes, &controller).await;
    manager.run_balancers(&nodes, &controller).await
}
