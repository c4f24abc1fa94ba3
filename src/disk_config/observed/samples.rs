//! Objects for the planners' tests. All belong to the DiskConfig `data` in `default`.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{Claim, Config, Phase, Place, Pod};
use crate::{disk_config::names, runtime::quantity::Quantity};

pub const CONFIG_UID: &str = "0f8fad5b-d9cb-469f-a165-70867728950e";

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

pub fn size(text: &str) -> Quantity {
    text.parse().unwrap()
}

pub fn config(spec: &Value) -> Arc<Config> {
    let metadata = json!({ "namespace": "default", "name": "data", "uid": CONFIG_UID });
    serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap()
}

/// Bound, and as large as it asks to be.
pub fn claim(name: &str, request: &str) -> Claim {
    Claim {
        namespace: "default".into(),
        name: name.into(),
        uid: format!("uid-of-{name}"),
        config: "data".into(),
        has_finalizer: true,
        phase: "Bound".into(),
        request: size(request),
        capacity: Some(size(request)),
        ..Claim::default()
    }
}

pub fn extra(parent: &str, index: u32, request: &str) -> Claim {
    let place = Place { parent: parent.into(), index: Some(index), mount_point: Some(format!("/data-{index}")) };
    Claim { place: Some(place), ..claim(&format!("{parent}-extra-{index}"), request) }
}

/// Running since the epoch.
pub fn pod(name: &str, claim: &str) -> Pod {
    Pod {
        namespace: "default".into(),
        name: name.into(),
        uid: format!("uid-of-{name}"),
        phase: Phase::Running,
        configs: vec![(names::pod_label(CONFIG_UID), "data".into())],
        claims: vec![claim.into()],
        node: Some("node-a".into()),
        containers: vec![format!("{name}-main")],
        ..Pod::default()
    }
}
