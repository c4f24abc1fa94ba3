//! The recordings that are a series of steps: each is played, compared, and then taken over.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use lab::cloud::merge;
use lab::gce::{Gce, gke};
use lab::object::{assert_same, conditions, items, text};
use lab::{PATIENCE, eventually, poll, yaml};
use serde_json::{Value, json};

use super::{read, recording::Recording};
use crate::{BINARY, reference};

const NODES: &str = "/api/v1/nodes/";

#[test]
fn param_sets_and_then_multi_networking_give_the_same_results_and_are_taken_over_at_each_step() {
    let mut gce = Gce::new(BINARY);
    gce.install_gke_from(|_, plural| {
        let crd = fs::read_to_string(reference(&format!("crds/gce/networking.gke.io_{plural}.yaml"))).unwrap();
        yaml::documents(&crd).unwrap().remove(0)
    });
    let mut state = BTreeMap::new();
    play(&mut gce, "gke-paramsets", &mut state);
    play(&mut gce, "gke-multi-networking", &mut state);
}

#[test]
fn gke_service_gives_the_same_results_and_is_taken_over_at_each_step() {
    play(&mut Gce::new(BINARY), "gke-service", &mut BTreeMap::new());
}

/// `state` holds each recorded object by its path.
fn play(gce: &mut Gce, file: &str, state: &mut BTreeMap<String, Value>) {
    let run = read(file);
    let mut recording = Recording::new(run.clone());
    recording.set_scene(gce);
    gce.start();
    for step in items(&run["steps"]) {
        for request in items(&step["requests"]) {
            let (path, body) = (text(&request["path"]), &request["body"]);
            match text(&request["method"]) {
                "POST" if !path.starts_with(gke::ROOT) => recording.create(&gce.cluster, body),
                "POST" => drop(gce.cluster.create(body)),
                "PATCH" => drop(gce.cluster.patch(path, body)),
                _ => gce.cluster.delete(path),
            }
        }
        state.extend(step["changed"].as_object().unwrap().clone());
        let under = |root: &'static str| state.iter().filter(move |(path, it)| path.starts_with(root) && !it.is_null());
        let list = |root| under(root).map(|(_, object)| object.clone()).collect::<Value>();
        let cloud: Value = under("projects/").map(|(path, resource)| (path.clone(), resource.clone())).collect();
        recording.expect(json!({"nodes": list(NODES), "services": list("/api/v1/namespaces/"), "cloud": cloud}));
        recording.wait_for(gce, &["nodes", "services", "cloud"]);

        let ours = || state.iter().filter(|(path, _)| path.starts_with(gke::ROOT) || path.starts_with(NODES));
        let expected: Value = ours().map(|(path, object)| (path.clone(), essentials(object))).collect();
        let now = |path: &String| (path.clone(), essentials(&gce.cluster.get(path).unwrap_or_default()));
        let found = || ours().map(|(path, _)| now(path)).collect::<Value>();
        poll(PATIENCE, || found() == expected);
        assert_same(text(&step["step"]), &found(), &expected);
        take_over(gce, &recording, state);
    }
}

/// Puts the Go program's own words and resources in place of deckhand's, and checks that a start writes nothing.
fn take_over(gce: &mut Gce, recording: &Recording, state: &BTreeMap<String, Value>) {
    gce.manager.terminate();
    for (path, object) in state.iter().filter(|(path, it)| path.starts_with(gke::ROOT) && !it["status"].is_null()) {
        let mut status = object["status"].clone();
        for condition in status.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten() {
            condition["lastTransitionTime"] = "2026-01-01T00:00:00Z".into();
        }
        gce.cluster.patch(&format!("{path}/status"), &json!({"status": status}));
    }
    recording.result()["cloud"].as_object().unwrap().iter().for_each(|(path, resource)| gce.cloud.put(path, resource));
    gce.cloud.calls.forget();
    gce.cluster.forget_requests();
    gce.start();
    eventually("it has read the cloud", || {
        gce.cloud.calls.count("subnetworks.*") + gce.cloud.calls.count("instances.*") > 0
    });
    // This is also the second that must pass before a set counts as younger than another.
    gce.cloud.calls.wait_quiet(Duration::from_secs(1));
    assert_eq!((gce.cloud.calls.writes(), gce.gke_writes()), (Vec::new(), Vec::new()));
}

/// Of a Node, only what `Recording` does not compare.
fn essentials(object: &Value) -> Value {
    let (metadata, mut status) = (&object["metadata"], object["status"].clone());
    if status.get("addresses").is_some() {
        return json!({"capacity": status["capacity"]});
    }
    // deckhand words a fault itself, to name the field.
    let verdict = |it: &Value| json!([it["status"], it["reason"], (it["status"] == "True").then_some(&it["message"])]);
    let verdicts: Value = conditions(object).iter().map(|it| (text(&it["type"]), verdict(it))).collect();
    merge(&mut status, &json!({"conditions": null}));
    json!({
        "labels": metadata["labels"], "annotations": metadata["annotations"], "finalizers": metadata["finalizers"],
        "generation": metadata["generation"], "deleting": !metadata["deletionTimestamp"].is_null(),
        "spec": object["spec"], "status": status, "conditions": verdicts,
    })
}
