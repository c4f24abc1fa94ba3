//! The pod as it should be stored. It is edited as JSON, so that fields of any Kubernetes version pass through.

use std::sync::Arc;

use serde_json::{Value, json};

use super::placement;
use crate::{
    disk_config::{
        api::Mode,
        cluster::list_at,
        driver::{Driver, ZONE_LABEL},
        names,
        observed::{Claim, Config},
    },
    runtime::object::items,
};

pub struct Observed {
    pub matches: Vec<Match>,
    /// Those of the matching DiskConfigs.
    pub claims: Vec<Arc<Claim>>,
    /// The node that the pod names.
    pub node: Option<String>,
    pub has_zone: bool,
    /// Makes a new claim's name.
    pub nonce: u64,
}

pub struct Match {
    pub config: Arc<Config>,
    pub provisioner: String,
    pub driver: Option<&'static Driver>,
}

/// The pod with its disks, and the existing claims that it newly uses. Planning the result again changes nothing.
pub fn with_disks(pod: &Value, observed: &Observed, requires_driver: bool) -> Result<(Value, Vec<Arc<Claim>>), String> {
    let (mut pod, mut reused) = (pod.clone(), Vec::new());
    for found in &observed.matches {
        let added = add_config(&mut pod, found, observed, requires_driver);
        reused.extend(added.map_err(|problem| format!("DiskConfig {}: {problem}", found.config.name))?);
    }
    Ok((pod, reused))
}

fn add_config(
    pod: &mut Value,
    Match { config, provisioner, driver }: &Match,
    observed: &Observed,
    requires_driver: bool,
) -> Result<Vec<Arc<Claim>>, String> {
    let (settings, node_requirements) = config.for_new_pods()?;
    let first = first_claim(pod, config, settings.mode, observed)?;
    let driver =
        driver.ok_or_else(|| format!("there is no driver for {provisioner}: add it to SUPPORTED_CSI_DRIVERS"))?;
    if let Some(node) = observed.node.as_ref().filter(|_| driver.is_zonal && !observed.has_zone) {
        return Err(format!("node {node} has no label {ZONE_LABEL}"));
    }

    let existing = observed.claims.iter().find(|claim| claim.name == first);
    let mut disks = vec![(0, &first, existing)];
    for extra in observed.claims.iter().filter(|claim| existing.is_some() && claim.is_extra_of(&first)) {
        if !extra.is_deleting {
            disks.push((extra.index()?, &extra.name, Some(extra)));
        }
    }
    disks.sort_by_key(|(index, ..)| *index);
    let mut reused = Vec::new();
    for (index, name, claim) in disks {
        let volume = json!({ "name": name, "persistentVolumeClaim": { "claimName": name } });
        let volumes = list_at(&mut pod["spec"]["volumes"]);
        if !volumes.iter().any(|volume| volume["name"] == *name) {
            volumes.push(volume);
            reused.extend(claim.cloned());
        }
        mount(pod, name, &config.mount_point(index))?;
    }

    pod["metadata"]["labels"][names::pod_label(&config.uid)] = json!(config.name);
    placement::require_nodes(&mut pod["spec"], node_requirements);
    if let Some(plugin) = &driver.node_plugin {
        placement::follow_plugin(&mut pod["spec"], plugin, requires_driver);
    }
    Ok(reused)
}

fn first_claim(pod: &Value, config: &Config, mode: Mode, observed: &Observed) -> Result<String, String> {
    let named = |prefix: &str| names::hashed(prefix, &config.name, &config.namespace);
    match mode {
        Mode::Shared => Ok(named(&config.uid)),
        Mode::PerNode => {
            let is_daemon_set = |owner: &Value| owner["apiVersion"] == "apps/v1" && owner["kind"] == "DaemonSet";
            if !items(&pod["metadata"]["ownerReferences"]).any(is_daemon_set) {
                return Err("ReadWriteDaemon is only for pods of an apps/v1 DaemonSet".into());
            }
            let node =
                observed.node.as_ref().ok_or("ReadWriteDaemon needs a pod whose node affinity names its node")?;
            Ok(named(node))
        }
        Mode::PerPod => {
            // The API server calls again after another webhook has changed the pod.
            let mut volumes = items(&pod["spec"]["volumes"]).filter_map(|volume| volume["name"].as_str());
            let given = volumes.find(|name| names::is_claim_of(name, &config.name, &config.namespace));
            // A name has only 32 bits of its own, which thousands of claims would come to share.
            let mut fresh = (0..).map(|attempt: u64| named(&format!("{} {attempt}", observed.nonce)));
            let is_free = |name: &String| observed.claims.iter().all(|claim| claim.name != *name);
            given.map(Into::into).or_else(|| fresh.find(is_free)).ok_or_else(|| "no claim name is free".into())
        }
    }
}

fn mount(pod: &mut Value, volume: &str, path: &str) -> Result<(), String> {
    let containers = pod["spec"].get_mut("containers").and_then(Value::as_array_mut).into_iter().flatten();
    for container in containers.filter(|container| container.is_object()) {
        let is_there = |mount: &&Value| {
            mount["mountPath"].as_str().is_some_and(|taken| taken.trim_end_matches('/') == path.trim_end_matches('/'))
        };
        let taken = items(&container["volumeMounts"]).find(is_there);
        match taken {
            Some(taken) if taken["name"] == volume => {}
            Some(taken) => {
                let (container, other) = (&container["name"], &taken["name"]);
                return Err(format!("container {container} has volume {other} on the mount point {path} already"));
            }
            None => list_at(&mut container["volumeMounts"]).push(json!({ "name": volume, "mountPath": path })),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::disk_config::observed::{
        Place,
        samples::{claim, config, extra},
    };

    const SHARED: &str = "discoblocks-572823233-3631407781-2470140894";

    fn observed(mode: &str, claims: Vec<Claim>) -> Observed {
        let selector = json!({ "matchLabels": { "disk": "ssd" } });
        let config =
            config(&json!({ "availabilityMode": mode, "mountPointPattern": "/data", "nodeSelector": selector }));
        let provisioner = "ebs.csi.aws.com";
        let matches = vec![Match { config, provisioner: provisioner.into(), driver: Some(Driver::of(provisioner)) }];
        let claims = claims.into_iter().map(Arc::new).collect();
        Observed { matches, claims, node: Some("node-a".into()), has_zone: true, nonce: 7 }
    }

    fn pod() -> Value {
        let metadata = json!({ "ownerReferences": [{ "apiVersion": "apps/v1", "kind": "DaemonSet" }] });
        json!({ "metadata": metadata, "spec": { "containers": [{ "name": "app" }], "ofTomorrow": true } })
    }

    fn mounts(observed: &Observed) -> Result<Value, String> {
        with_disks(&pod(), observed, true).map(|(mut pod, _)| pod["spec"]["containers"][0]["volumeMounts"].take())
    }

    #[test]
    fn extra_claims_are_mounted_by_index_unless_they_are_going() {
        let going = Claim { is_deleting: true, ..extra(SHARED, 1, "1Gi") };
        let claims = vec![extra(SHARED, 10, "1Gi"), going, extra(SHARED, 2, "1Gi"), claim(SHARED, "1Gi")];
        let expected = json!([
            { "name": SHARED, "mountPath": "/data" },
            { "name": format!("{SHARED}-extra-2"), "mountPath": "/data-2" },
            { "name": format!("{SHARED}-extra-10"), "mountPath": "/data-10" },
        ]);
        assert_eq!(mounts(&observed("ReadWriteSame", claims)), Ok(expected));
    }

    #[test]
    fn a_new_claim_never_takes_the_name_of_an_old_one() {
        let taken = mounts(&observed("ReadWriteOnce", Vec::new())).unwrap()[0]["name"].take();
        let again = mounts(&observed("ReadWriteOnce", vec![claim(taken.as_str().unwrap(), "1Gi")])).unwrap();
        assert_ne!(again[0]["name"], taken);
    }

    #[test]
    fn each_problem_is_named() {
        let unnumbered = Place { parent: SHARED.into(), index: None, mount_point: None };
        let with_extra = |extra| observed("ReadWriteSame", vec![claim(SHARED, "1Gi"), extra]);
        let mut unknown = observed("ReadWriteOnce", Vec::new());
        unknown.matches[0].driver = None;
        for (observed, named) in [
            (Observed { node: None, ..observed("ReadWriteDaemon", Vec::new()) }, "ReadWriteDaemon"),
            (Observed { has_zone: false, ..observed("ReadWriteDaemon", Vec::new()) }, ZONE_LABEL),
            (with_extra(Claim { place: Some(unnumbered), ..claim("odd", "1Gi") }), "discoblocks-index"),
            (with_extra(extra(SHARED, 0, "1Gi")), "mount point /data"),
            (unknown, "SUPPORTED_CSI_DRIVERS"),
        ] {
            assert!(mounts(&observed).unwrap_err().contains(named), "{named}");
        }
    }

    proptest! {
        #[test]
        fn the_patch_only_adds_and_a_second_call_adds_nothing(
            mode in prop::sample::select(&["ReadWriteOnce", "ReadWriteSame", "ReadWriteDaemon"][..]),
            extras in 0..3_u32,
            strict: bool,
        ) {
            let claims = (1..=extras).map(|index| extra(SHARED, index, "1Gi")).chain([claim(SHARED, "1Gi")]);
            let observed = observed(mode, claims.collect());
            let (once, _) = with_disks(&pod(), &observed, strict).unwrap();
            let patch = json_patch::diff(&pod(), &once);
            prop_assert!(patch.iter().all(|step| matches!(step, json_patch::PatchOperation::Add(_))));
            let twice = with_disks(&once, &Observed { nonce: 8, ..observed }, strict);
            prop_assert_eq!(twice, Ok((once, Vec::new())));
        }
    }
}
