//! Lists each DiskConfig's claims in its status, and lets go of the claims of one that is gone. It deletes nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::info;

use super::{
    api::{API_VERSION, DISK_CONFIGS},
    cluster::{Cluster, list_at},
    meters, names,
    observed::{Claim, Config},
};
use crate::runtime::conditions::{Condition, Truth};

const REASON: &str = "PvcPhaseHasChanged";

#[derive(Debug, PartialEq)]
enum Change {
    Report(Arc<Config>, Vec<Condition>),
    Release { config: String, claims: Vec<Arc<Claim>> },
}

/// Takes the objects of one namespace.
fn plan(configs: &[Arc<Config>], claims: &[Arc<Claim>]) -> Vec<Change> {
    let mut by_config = BTreeMap::<&str, Vec<&Arc<Claim>>>::new();
    claims.iter().for_each(|claim| by_config.entry(&claim.config).or_default().push(claim));
    let mut changes = Vec::new();
    for config in configs.iter().filter(|config| !config.is_deleting) {
        let wanted = conditions(&config.conditions, &by_config.remove(config.name.as_str()).unwrap_or_default());
        if wanted != config.conditions {
            changes.push(Change::Report(config.clone(), wanted));
        }
    }
    for (config, claims) in by_config {
        let claims: Vec<_> = claims.into_iter().filter(|claim| claim.has_finalizer).cloned().collect();
        if !claims.is_empty() {
            changes.push(Change::Release { config: config.into(), claims });
        }
    }
    changes
}

/// Keeps the order, and every condition that is still true as it stands.
fn conditions(old: &[Condition], claims: &[&Arc<Claim>]) -> Vec<Condition> {
    let describe = |claim: &Claim| {
        let truth = if claim.is_bound() { Truth::True } else { Truth::False };
        Condition { observed_generation: claim.generation, ..Condition::new(&claim.phase, truth, REASON, &claim.name) }
    };
    let live = claims.iter().filter(|claim| !claim.is_deleting && !claim.phase.is_empty());
    let live: BTreeMap<&str, &Claim> = live.map(|claim| (claim.name.as_str(), &***claim)).collect();
    let updated = old.iter().filter_map(|condition| {
        if condition.reason != REASON {
            return Some(condition.clone());
        }
        let claim = live.get(condition.message.as_str())?;
        Some(if claim.phase == condition.kind { condition.clone() } else { describe(claim) })
    });
    let listed: BTreeSet<_> = old.iter().filter(|old| old.reason == REASON).map(|old| old.message.as_str()).collect();
    // A claim without the finalizer was left by an earlier DiskConfig of this name.
    let new = live.values().filter(|claim| claim.has_finalizer && !listed.contains(claim.name.as_str()));
    updated.chain(new.map(|claim| describe(claim))).collect()
}

pub async fn reconcile(cluster: &Cluster, namespace: &str) -> Result<Option<Duration>> {
    let configs = cluster.configs.in_namespace(namespace, |config| Some(config.clone()));
    let claims = cluster.claims.in_namespace(namespace, |claim| Some(claim.clone()));
    let (configs, claims) = configs.zip(claims).context("DiskConfigs and claims are not listed")?;
    let mut outcome = Ok(None);
    for change in plan(&configs, &claims) {
        let applied = match change {
            Change::Report(config, conditions) => write_status(cluster, &config, &conditions).await,
            Change::Release { config, claims } => release(cluster, namespace, &config, &claims).await,
        };
        outcome = outcome.and(applied.map(|()| None));
    }
    outcome
}

async fn write_status(cluster: &Cluster, config: &Config, conditions: &[Condition]) -> Result<()> {
    /// A status can be large, and the server takes nothing else from this write.
    #[derive(Deserialize)]
    struct Head {
        metadata: Value,
    }
    let Config { namespace, name, version, .. } = config;
    let path = DISK_CONFIGS.object(namespace, name);
    let Some(live) = cluster.client.find(&path).await? else { return Ok(()) };
    let mut object =
        json!({ "apiVersion": API_VERSION, "kind": "DiskConfig", "metadata": live.parse::<Head>()?.metadata });
    object["metadata"]["resourceVersion"] = json!(version);
    object["status"]["conditions"] = json!(conditions);
    let written = cluster.client.replace(&path.join("status"), &object).await;
    drop((live, object));
    cluster.configs.put(&written.inspect_err(meters::count_error("DiskConfig", namespace, name, "update"))?)?;
    Ok(())
}

/// The finalizer may be all that keeps a deleted claim's data, so the server is asked, and not just the cache.
async fn release(cluster: &Cluster, namespace: &str, config: &str, claims: &[Arc<Claim>]) -> Result<()> {
    if let Some(found) = cluster.client.find(&DISK_CONFIGS.object(namespace, config)).await?
        && !found.parse::<Config>()?.is_deleting
    {
        return Ok(());
    }
    let finalizer = names::claim_finalizer(config);
    let mut outcome = Ok(());
    for claim in claims {
        let edit = |claim: &mut Value| list_at(&mut claim["metadata"]["finalizers"]).retain(|held| *held != finalizer);
        let released = cluster.update_claim(claim, edit).await;
        outcome = outcome.and(released.inspect(|()| info!(claim = claim.name, config, "let go of a claim")));
    }
    Ok(outcome?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::disk_config::observed::samples::{claim, config};

    fn with_conditions(conditions: Vec<Condition>) -> Arc<Config> {
        Arc::new(Config { conditions, ..Config::clone(&config(&json!({}))) })
    }

    #[test]
    fn a_condition_follows_its_claims_phase_and_others_are_kept() {
        let old = vec![
            Condition::new("Pending", Truth::False, REASON, "b"),
            Condition::new("Audited", Truth::True, "Other", "by someone else"),
            Condition::new("Bound", Truth::True, REASON, "going"),
            Condition::new("Bound", Truth::True, REASON, "gone"),
        ];
        let claims = [
            Claim { phase: "Pending".into(), ..claim("a", "1Gi") },
            claim("b", "1Gi"),
            Claim { is_deleting: true, ..claim("going", "1Gi") },
        ];
        let planned = plan(&[with_conditions(old)], &claims.map(Arc::new));
        let [Change::Report(_, new)] = &planned[..] else { panic!("{planned:?}") };
        let new: Vec<_> = new.iter().map(|new| (new.kind.as_str(), new.status, new.message.as_str())).collect();
        let expected =
            [("Bound", Truth::True, "b"), ("Audited", Truth::True, "by someone else"), ("Pending", Truth::False, "a")];
        assert_eq!(new, expected);
    }

    proptest! {
        #[test]
        fn an_applied_plan_leaves_nothing_to_do(shapes in prop::collection::vec(any::<[bool; 4]>(), 0..8)) {
            let shaped = |(at, [is_ours, has_finalizer, is_deleting, is_bound]): (usize, [bool; 4])| Arc::new(Claim {
                config: if is_ours { "data" } else { "gone" }.into(),
                phase: if is_bound { "Bound" } else { "Pending" }.into(),
                has_finalizer,
                is_deleting,
                ..claim(&at.to_string(), "1Gi")
            });
            let mut claims: Vec<_> = shapes.into_iter().enumerate().map(shaped).collect();
            let mut configs = [with_conditions(vec![Condition::new("Lost", Truth::False, REASON, "1")])];
            for change in plan(&configs, &claims) {
                match change {
                    Change::Report(_, conditions) => configs = [with_conditions(conditions)],
                    Change::Release { config, claims: released } => {
                        prop_assert_eq!(config, "gone");
                        for claim in claims.iter_mut().filter(|claim| released.contains(claim)) {
                            Arc::make_mut(claim).has_finalizer = false;
                        }
                    }
                }
            }
            prop_assert_eq!(plan(&configs, &claims), []);
        }
    }
}
