//! Keeps a finalizer on each StorageClass that a DiskConfig names, for as long as that DiskConfig exists.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use serde_json::json;
use tracing::info;

use super::{
    cluster::Cluster,
    meters, names,
    observed::{CLASSES, Class, Config},
};

/// A finalizer does not tell `a-b` in `c` from `a` in `b-c`, so it stays while any DiskConfig would give that text.
fn wanted_finalizers(class: &Class, users: &[(String, Arc<Config>)], in_use: &BTreeSet<&String>) -> Vec<String> {
    let held = &class.metadata.finalizers;
    let kept =
        held.iter().filter(|finalizer| !finalizer.starts_with(names::FINALIZER_PREFIX) || in_use.contains(finalizer));
    // The API server adds none to an object that is being deleted.
    let needed =
        users.iter().filter(|(_, config)| config.class == class.metadata.name && !class.metadata.is_deleting());
    let held: BTreeSet<_> = held.iter().collect();
    let missing: BTreeSet<_> =
        needed.map(|(finalizer, _)| finalizer).filter(|finalizer| !held.contains(finalizer)).collect();
    kept.chain(missing).cloned().collect()
}

fn plan(classes: &[Arc<Class>], configs: &[Arc<Config>]) -> Vec<(Arc<Class>, Vec<String>)> {
    let live = configs.iter().filter(|config| !config.is_deleting);
    let users: Vec<_> = live
        .filter_map(|config| Some((names::class_finalizer(&config.name, &config.namespace)?, config.clone())))
        .collect();
    let in_use = users.iter().map(|(finalizer, _)| finalizer).collect();
    let wanted = classes.iter().map(|class| (class.clone(), wanted_finalizers(class, &users, &in_use)));
    wanted.filter(|(class, finalizers)| class.metadata.finalizers != *finalizers).collect()
}

pub async fn reconcile(cluster: &Cluster) -> Result<Option<Duration>> {
    let classes = cluster.classes.select(|class| Some(class.clone())).context("classes are not listed")?;
    let configs = cluster.configs.select(|config| Some(config.clone())).context("DiskConfigs are not listed")?;
    let mut outcome = Ok(None);
    for (class, finalizers) in plan(&classes, &configs) {
        outcome = outcome.and(set_finalizers(cluster, &class, &finalizers).await.map(|()| None));
    }
    outcome
}

async fn set_finalizers(cluster: &Cluster, class: &Class, finalizers: &[String]) -> Result<()> {
    let (name, version) = (&class.metadata.name, &class.metadata.resource_version);
    let path = CLASSES.object("", name);
    let written = cluster.update(&path, version, |class| class["metadata"]["finalizers"] = json!(finalizers)).await;
    cluster.classes.put(&written.inspect_err(meters::count_error("StorageClass", "", name, "update"))?)?;
    info!(class = name, "set the finalizers of a StorageClass");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk_config::observed::samples::config;

    fn class(name: &str, finalizers: &[&str]) -> Arc<Class> {
        serde_json::from_value(json!({ "metadata": { "name": name, "finalizers": finalizers } })).unwrap()
    }

    #[test]
    fn finalizers_follow_the_configs_and_those_of_others_stay() {
        let configs = [config(&json!({ "storageClassName": "fast" }))];
        let ours = "discoblocks.io/data-default";
        let fast = class("fast", &["discoblocks.io/gone-default", "example.com/keep"]);
        let planned = plan(&[fast.clone(), class("zonal-copy", &[ours]), class("other", &[])], &configs);
        assert_eq!(planned, [(fast, vec!["example.com/keep".into(), ours.into()])]);
        assert_eq!(plan(&[class("fast", &["example.com/keep", ours])], &configs), []);
    }
}
