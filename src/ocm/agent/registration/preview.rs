//! Registration's part of a plan: joining, renewing, the cluster sets' namespaces, and the add-ons' credentials.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use tokio::sync::watch;

use super::{
    Hub, Tasks, addon,
    credential::{Enrolment, Signing},
    flags::Options,
    join, prepare, status,
};
use crate::{
    ocm::{
        agent::{Joined, Settings, gates},
        process::Process,
    },
    plan::{Cause, Rehearsals},
    runtime::client::{Connection, DEFAULT_USER_AGENT, Source, rehearsal},
};

/// `None` if the agent would have to join first.
pub(in crate::ocm::agent) async fn plan(
    process: &Process,
    settings: &Settings,
    options: &Options,
    spoke: &Arc<Connection>,
    rehearsals: &Rehearsals<'_>,
) -> Result<Option<Joined>> {
    let mut tasks = Tasks::new();
    // Choosing among hubs asks for reviews, which a plan does not send.
    let (prepared, record) = rehearsal::run(prepare(process, settings, options, &mut tasks)).await;
    record.unread.into_iter().for_each(|(path, error)| rehearsals.report.unread(path, error));
    let (secret, credential, _) = prepared?;
    let cause = Cause::new("ManagedCluster", &credential.identity.cluster);
    if let Err(reason) = credential.check() {
        rehearsals.report.note(&cause, format!("the agent would ask to join the hub: {reason:#}"));
        rehearsals.run(&cause, join::begin(process, settings, options, spoke, &credential, &secret)).await;
        return Ok(None);
    }

    let connection =
        Connection::open(Source::file(&settings.hub_kubeconfig)).await.context("use the hub credential")?;
    let hub = Hub::watch(&connection, &credential.identity.cluster, &mut tasks);
    let signing = Signing::watch(process, settings, options, &hub, &mut tasks).await;
    rehearsals.report.read("CertificateSigningRequests", signing.listed()).await;
    let (mut enrolment, unheard) = (Enrolment::new(credential.request()), watch::channel(None).0);
    rehearsals
        .run(&cause, secret.renew_if_due(&credential, &signing, &mut enrolment, &options.standing, &unheard))
        .await;
    let client = spoke.client(DEFAULT_USER_AGENT, Some(process.rate));
    rehearsals.run(&cause, status::keep_namespaces(&client, &hub, &credential.endpoint.hash())).await;
    if settings.gates.is_on(gates::ADDON_MANAGEMENT) {
        addon::Controller::new(process, options, spoke, &hub, &signing, &credential.endpoint)
            .plan(&hub, rehearsals)
            .await;
    }
    Ok(Some(Joined { identity: credential.identity.clone(), hub: connection }))
}
