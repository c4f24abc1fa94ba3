//! What is written on a `ProviderConfig`: the finalizer, and the condition of a tenant in trouble.
//!
//! Both go by `update`, the one right to write that the Go program needs.

use anyhow::{Context as _, Result, ensure};
use serde::Deserialize as _;
use serde_json::{Value, json};

use super::object::{KIND, ProviderConfig};
use crate::{
    cloud::{Controller, Feed},
    plan::Change,
    runtime::conditions::{Condition, Conditions as _, Truth},
};

const FINALIZER: &str = "multiproject.networking.gke.io/ccm-cleanup";
const CONDITION: &str = "CloudControllersReady";
const INVALID: &str = "InvalidSpec";

pub struct Trouble {
    reason: &'static str,
    pub message: String,
}

impl Trouble {
    pub fn invalid(error: &anyhow::Error) -> Self {
        Self { reason: INVALID, message: format!("{error:#}") }
    }

    pub fn is_in_the_spec(&self) -> bool {
        self.reason == INVALID
    }

    pub fn cannot_connect(error: &anyhow::Error) -> Self {
        Self { reason: "ConnectionFailed", message: format!("{error:#}") }
    }

    pub fn no_token(failure: &str) -> Self {
        Self { reason: "TokenUnavailable", message: format!("spec.authSpec: {failure}") }
    }
}

/// The finalizer is on for as long as the object is not being deleted.
pub fn finalizer_change(config: &ProviderConfig) -> Option<Change> {
    let change = Change::update(KIND, &config.metadata.name);
    match (config.metadata.is_deleting(), config.metadata.has_finalizer(FINALIZER)) {
        (false, false) => Some(change.adding("finalizer", FINALIZER)),
        (true, true) => Some(change.removing("finalizer", FINALIZER)),
        _ => None,
    }
}

pub async fn write_finalizer(config: &ProviderConfig, controller: &Controller) -> Result<()> {
    if !finalizer_change(config).is_some_and(|change| controller.mode.admits(&change)) {
        return Ok(());
    }
    let Some((live, mut object)) = read(config, controller).await? else { return Ok(()) };
    let others = live.metadata.finalizers.iter().map(String::as_str).filter(|held| *held != FINALIZER);
    object["metadata"]["finalizers"] = others.chain((!live.metadata.is_deleting()).then_some(FINALIZER)).collect();
    controller.client.replace(&config.path(), &object).await.map(drop).context("write the finalizer")
}

fn held(config: &ProviderConfig) -> Option<Condition> {
    let ours = config.status["conditions"].as_array()?.iter().find(|condition| condition["type"] == CONDITION)?;
    Condition::deserialize(ours).ok()
}

pub fn shows_trouble(config: &ProviderConfig) -> bool {
    held(config).is_some_and(|condition| condition.status != Truth::True)
}

/// A tenant that has never been in trouble gets no condition, so that a takeover writes nothing.
pub fn condition_change(config: &ProviderConfig, trouble: Option<&Trouble>) -> Option<(Change, Condition)> {
    let old = held(config);
    let new = match trouble {
        Some(Trouble { reason, message }) => Condition::new(CONDITION, Truth::False, reason, message),
        None if old.is_some() => Condition::new(CONDITION, Truth::True, "Running", "The tenant's controllers run"),
        None => return None,
    };
    let mut conditions = Vec::from_iter(old.clone());
    conditions.set(new.observing(config.metadata.generation));
    let new = conditions.pop().filter(|new| Some(new) != old.as_ref())?;
    let describe = |condition: &Condition| format!("{:?} ({})", condition.status, condition.message);
    let change = Change::update(KIND, &config.metadata.name);
    Some((change.field(CONDITION, old.as_ref().map(describe), Some(describe(&new))), new))
}

pub async fn write_condition(
    config: &ProviderConfig,
    trouble: Option<&Trouble>,
    controller: &Controller,
    configs: &Feed<ProviderConfig>,
) -> Result<()> {
    if !condition_change(config, trouble).is_some_and(|(change, _)| controller.mode.admits(&change)) {
        return Ok(());
    }
    let Some((live, object)) = read(config, controller).await? else { return Ok(()) };
    let Some((_, condition)) = condition_change(&live, trouble) else { return Ok(()) };
    let with = |condition: Condition| {
        let others = live.status["conditions"].as_array().into_iter().flatten();
        let conditions: Vec<_> =
            others.filter(|it| it["type"] != CONDITION).cloned().chain([json!(condition)]).collect();
        let mut object = object.clone();
        crate::runtime::patch::apply(&mut object, &json!({ "status": { "conditions": conditions } }));
        object
    };
    let outcome = match controller.client.replace(&config.path().join("status"), &with(condition.clone())).await {
        // Upstream's type declares no status subresource. Without one, this write itself raises the generation.
        Err(error) if error.is_not_found() || error.is_forbidden() => {
            let object = with(condition.observing(live.metadata.generation.saturating_add(1)));
            controller.client.replace(&config.path(), &object).await
        }
        other => other,
    };
    let written = configs.written(&config.metadata.name, &outcome.context("write the condition")?)?;
    ensure!(written.status != live.status, "the server dropped it: grant update on providerconfigs/status");
    Ok(())
}

/// The live object, also whole, unless it is no longer what `config` was.
async fn read(config: &ProviderConfig, controller: &Controller) -> Result<Option<(ProviderConfig, Value)>> {
    let reply = controller.client.find(&config.path()).await.context("read the ProviderConfig")?;
    let Some(reply) = reply else { return Ok(None) };
    let (live, object): (ProviderConfig, Value) = (reply.parse()?, reply.parse()?);
    Ok(live.means_the_same(config).then_some((live, object)))
}
