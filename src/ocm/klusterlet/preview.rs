//! `deckhand plan klusterlet`: one rehearsed pass over each Klusterlet, and over each add-on namespace.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use http::StatusCode;
use tokio::task::JoinSet;

use super::{Flags, Operator, PROGRAM, addons, hub, object::DEPLOYMENT, pass, writer::Writer};
use crate::{
    ocm::{preview::rehearsals, process},
    plan::{Cause, Report},
    runtime::{cache::Cache, queue::Key},
};

pub async fn plan(Flags { options, process, .. }: Flags, report: &Report) -> Result<()> {
    let (process, mut tasks) = (process::look_on(process, PROGRAM.home).await?, JoinSet::new());
    let rehearsals = rehearsals(report, &process.management);
    let Some(operator) = report.read("Klusterlets", Operator::start(options, process, &mut tasks)).await else {
        return Ok(());
    };
    // The operator guesses where it may not list nodes, and finds the agents that a move left only by this listing.
    if let Some(error) = operator.control_plane_nodes.stall().filter(|it| it.code() != Some(StatusCode::BAD_REQUEST)) {
        report.unread("Nodes", error);
        return Ok(());
    }
    report.read("Deployments", operator.mirror.whole(DEPLOYMENT)).await;

    for (name, _) in operator.klusterlets.all().context("Klusterlets are not listed")? {
        let key = Key::from(&*name);
        let passes = async {
            // Its verdict decides whether the work half runs.
            Box::pin(hub::check(&operator, key.clone())).await?;
            Box::pin(pass::run(&operator, key)).await
        };
        rehearsals.run(&Cause::new("Klusterlet", name), passes).await;
    }

    let namespaces = Arc::<Cache<addons::Namespace>>::default();
    report.read("add-on namespaces", namespaces.fill(&addons::watch(&operator))).await;
    let staying = namespaces.all().into_iter().flatten().filter(|(_, namespace)| !namespace.metadata.is_deleting());
    for (name, _) in staying {
        let (own, mut writer) = (operator.own_cluster(&operator.passes, &Key::from(&*name)), Writer::default());
        rehearsals.run(&Cause::new("Namespace", &name), addons::supply(&operator, &own, &mut writer, &name)).await;
    }
    Ok(())
}
