//! Carries out one change.

use anyhow::{Context as _, Result};
use http::StatusCode;
use serde_json::Value;
use tracing::info;

use super::{Change, Task, failure::FieldConflict};
use crate::{
    ocm::{
        agent::work::{
            Agent, USER_AGENT,
            live::{Live, Sight, Tracked},
            manifest,
        },
        api::work::StrategyKind,
        update,
    },
    runtime::client::{Client, Error, Reply},
};

impl Agent {
    /// Returns the object as written. Only a change that the work asked for may delete and recreate.
    pub(super) async fn write(
        &self,
        task: &Task<'_>,
        change: Change,
        before: &Sight,
        tracked: &Tracked,
        is_asked_for: bool,
    ) -> Result<Sight> {
        let (wanted, client, path) = (&task.wanted, self.client_for(task), tracked.path());
        let set_owner = async |sight: &Sight| -> Result<Reply> {
            let live = sight.object().context("the object is gone")?;
            Ok(wanted.owner.write(&self.clients.other, &path, live, wanted.is_owned).await?)
        };
        let doubt_discovery = |error: &Error| {
            if error.is_not_found() && !error.to_string().starts_with("namespaces ") {
                self.discovery.forget(&task.meta.group, &task.meta.version);
            }
        };
        let reply = match change {
            Change::Create(object) => {
                client.create(&tracked.collection(), &object).await.inspect_err(doubt_discovery)?
            }
            Change::Replace(object) => match client.replace(&path, &object).await {
                Err(error) if is_asked_for && update::may_recreate(&object) && is_immutable(&error) => {
                    recreate(client, task, tracked, object).await?
                }
                other => other?,
            },
            Change::SetOwner => set_owner(before).await?,
            Change::ServerSideApply(object) => {
                let options = wanted.server_side();
                let manager = options.map(|o| o.field_manager.as_str()).filter(|m| !m.is_empty()).unwrap_or(USER_AGENT);
                let force = if options.is_some_and(|options| options.force) { "true" } else { "false" };
                let path = path.clone().query("fieldManager", manager).query("force", force);
                let applied = match client.server_side_apply(&path, &object).await {
                    Err(error) if error.is_conflict() => return Err(FieldConflict(error).into()),
                    other => task.typed(tracked.put(&other.inspect_err(doubt_discovery)?)?),
                };
                if applied.object().is_some_and(|live| wanted.owner.owns(live) == wanted.is_owned) {
                    return Ok(applied);
                }
                set_owner(&applied).await?
            }
        };
        Ok(task.typed(tracked.put(&reply)?))
    }

    /// Whether a dry run shows that the change would leave the object as it is. The real write could still give it
    /// a new version, as it does a Job.
    pub(super) async fn is_needless(
        &self,
        task: &Task<'_>,
        change: &Change,
        before: &Sight,
        tracked: &Tracked,
    ) -> bool {
        let (Change::Replace(object), Some(live)) = (change, before.object()) else { return false };
        if object["metadata"] != live["metadata"] {
            return false;
        }
        let trial = self.client_for(task).replace(&tracked.path().query("dryRun", "All"), object).await;
        trial.and_then(|reply| Live::parse(&reply.0)).is_ok_and(|after| after.object == *live)
    }

    fn client_for(&self, task: &Task<'_>) -> &Client {
        match task.wanted.kind() {
            StrategyKind::Update if task.id.resource == "customresourcedefinitions" => &self.clients.definitions,
            StrategyKind::Update if update::is_typed(task.wanted.body()) => &self.clients.typed,
            _ => &self.clients.other,
        }
    }
}

fn is_immutable(error: &Error) -> bool {
    error.code() == Some(StatusCode::UNPROCESSABLE_ENTITY)
        && ["immutable", "are forbidden"].iter().any(|words| error.to_string().contains(words))
}

async fn recreate(client: &Client, task: &Task<'_>, tracked: &Tracked, updated: Value) -> Result<Reply> {
    let text = |field: &str| updated["metadata"][field].as_str().unwrap_or_default().to_owned();
    let (uid, version) = (text("uid"), text("resourceVersion"));
    let object = manifest::sendable(updated, task.id);
    // The server validates before it looks for a name, so "exists" means that the new one would be taken.
    match client.create(&tracked.collection().query("dryRun", "All"), &object).await {
        Err(error) if !error.is_conflict() => return Err(error.into()),
        _ => {}
    }
    client.delete(&tracked.path(), &uid, &version).await?;
    info!(object = %task.id, "deleted, to create it with a field that cannot be updated");
    Ok(client.create(&tracked.collection(), &object).await?)
}
