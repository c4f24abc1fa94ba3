//! How a manifest is written over a live object, kind by kind. Nothing here touches the network.
//!
//! The work agent's `Update` strategy and the operator both follow these rules, as their Go counterparts do.

mod difference;
mod go_hash;
pub mod pace;

use anyhow::{Result, ensure};
use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use serde_json::{Map, Value, json};

pub use self::difference::{Difference, added_at, missing_from};

const RBAC: &str = "rbac.authorization.k8s.io";
const ADMISSION: &str = "admissionregistration.k8s.io";
const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";
/// The Go programs' note of the spec that they last wrote. It must not outlive that spec.
const GO_SPEC_HASH: &str = "operator.openshift.io/spec-hash";
const RESTARTED_AT: [&str; 5] = ["spec", "template", "metadata", "annotations", "kubectl.kubernetes.io/restartedAt"];

/// Whether the manifest's content, apart from labels and annotations, is known to have been written before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    New,
    Unchanged,
}

/// The API group and kind.
pub fn kind_of(object: &Value) -> (&str, &str) {
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    (api_version.split_once('/').map_or("", |(group, _)| group), object["kind"].as_str().unwrap_or_default())
}

/// The object to create.
pub fn created(manifest: &Value) -> Result<Value> {
    let mut object = without_removals(with_folded_strings(manifest)?);
    note_go_hash(&mut object, manifest);
    Ok(object)
}

/// Leaves out each `key-`, which means something only for an object that exists.
pub fn without_removals(mut object: Value) -> Value {
    for map in ["labels", "annotations"] {
        if let Some(Value::Object(entries)) = object["metadata"].get_mut(map) {
            entries.retain(|key, _| !key.ends_with('-'));
        }
    }
    object
}

/// The object to put in place of `live`.
pub fn updated(manifest: &Value, live: &Value, content: Content) -> Result<Value> {
    let manifest = with_folded_strings(manifest)?;
    let mut object = live.clone();
    merge_metadata(&mut object, &manifest);
    let take =
        |object: &mut Value, fields: &[&str]| fields.iter().for_each(|field| set(object, field, &manifest[*field]));
    match kind_of(&manifest) {
        ("", "Namespace" | "ServiceAccount" | "Pod") => {}
        ("", "ConfigMap") => {
            take(&mut object, &["data", "binaryData"]);
            keep_injected_bundles(&mut object, live);
        }
        ("", "Secret") => {
            object["type"] = or_default(&manifest["type"], "Opaque");
            if object["type"] == "kubernetes.io/service-account-token" {
                // The cluster fills these in.
                entries(&manifest["data"]).for_each(|(key, value)| object["data"][key] = value.clone());
            } else {
                take(&mut object, &["data"]);
            }
        }
        ("", "Service") => {
            let steering = |service: &Value| {
                let spec = &service["spec"];
                (or_default(&spec["type"], "ClusterIP"), entries(&spec["selector"]).map(owned).collect::<Map<_, _>>())
            };
            let is_noted = live["metadata"]["annotations"][GO_SPEC_HASH].as_str() == go_hash::of(&manifest).as_deref();
            let is_relabelled = object["metadata"] != live["metadata"];
            if (content == Content::New && !is_noted) || is_relabelled || steering(&manifest) != steering(live) {
                ensure!(manifest["spec"].is_object(), "spec must be a map");
                take(&mut object, &["spec"]);
                object["spec"]["type"] = steering(&manifest).0;
                note_go_hash(&mut object, &manifest);
            }
        }
        (RBAC, "ClusterRole") if manifest["aggregationRule"].is_object() => take(&mut object, &["aggregationRule"]),
        (RBAC, "ClusterRole" | "Role") => take(&mut object, &["rules", "aggregationRule"]),
        (RBAC, "ClusterRoleBinding" | "RoleBinding") => take(&mut object, &["subjects", "roleRef"]),
        kind => {
            let metadata = object["metadata"].take();
            object = manifest.clone();
            object["metadata"] = metadata;
            keep_what_the_cluster_added(kind, &mut object, live);
            if manifest["metadata"]["annotations"][GO_SPEC_HASH].is_null() {
                remove(&mut object["metadata"], "annotations", GO_SPEC_HASH);
            }
            note_go_hash(&mut object, &manifest);
        }
    }
    Ok(object)
}

/// Where `live` is not what [`updated`] makes of it. Fields that only `live` has count in the few maps and lists
/// that the cluster never adds to. Elsewhere they may be defaults: see [`added_at`].
pub fn drift(updated: &Value, live: &Value) -> Vec<Difference> {
    let closed: &[&str] = match kind_of(updated) {
        ("", "ConfigMap" | "Secret") => &["data", "binaryData"],
        ("", "Service") => &["spec/selector"],
        (RBAC, "ClusterRole" | "Role") => &["rules", "aggregationRule"],
        ("networking.k8s.io", "NetworkPolicy") => &["spec/podSelector"],
        _ => &[],
    };
    let lists: &[&str] = match kind_of(updated) {
        (RBAC, "ClusterRoleBinding" | "RoleBinding") => &["subjects"],
        ("networking.k8s.io", "NetworkPolicy") => &["spec/ingress", "spec/egress"],
        _ => &[],
    };
    let at = |object: &Value, path: &str| object.pointer(&format!("/{path}")).cloned().unwrap_or_default();
    let left_out = lists.iter().filter(|path| at(updated, path).is_null());
    let closed = ["metadata/labels", "metadata/annotations"].iter().chain(closed).chain(left_out);
    let extra = closed.flat_map(|path| difference::under(&path.replace('/', "."), &at(live, path), &at(updated, path)));
    missing_from(live, updated).into_iter().chain(extra).filter(|found| !found.path.ends_with(GO_SPEC_HASH)).collect()
}

/// Whether a change that the server refuses as an update is made by deleting and creating.
pub fn may_recreate(manifest: &Value) -> bool {
    matches!(kind_of(manifest), ("", "Secret") | ("storage.k8s.io", "StorageClass" | "CSIDriver"))
}

/// Whether the Go agent has a client of its own for this kind, and with it a rate limit.
pub fn is_typed(manifest: &Value) -> bool {
    matches!(
        kind_of(manifest),
        ("", "Namespace" | "ServiceAccount" | "Pod" | "ConfigMap" | "Secret" | "Service")
            | (RBAC | ADMISSION, _)
            | ("networking.k8s.io", "NetworkPolicy")
            | ("policy", "PodDisruptionBudget")
            | ("storage.k8s.io", "StorageClass" | "CSIDriver")
    )
}

/// A Secret as the server stores it: `stringData` is write-only.
pub fn with_folded_strings(manifest: &Value) -> Result<Value> {
    let mut object = manifest.clone();
    if kind_of(manifest) != ("", "Secret") {
        return Ok(object);
    }
    ensure!(manifest["data"].is_object() || manifest["data"].is_null(), "data must be a map");
    for (key, text) in entries(&manifest["stringData"]) {
        ensure!(text.is_string(), "stringData.{key} must be a string: put it in quotes");
        let encoded = json!(BASE64.encode(text.as_str().unwrap_or_default()));
        let other = &manifest["data"][key];
        ensure!(other.is_null() || *other == encoded, "data.{key} and stringData.{key} disagree: keep one of them");
        object["data"][key] = encoded;
    }
    if manifest["stringData"].is_object() {
        set(&mut object, "stringData", &Value::Null);
    }
    Ok(object)
}

/// A key that the manifest drops stays, and `key-` removes `key`.
fn merge_metadata(object: &mut Value, manifest: &Value) {
    for map in ["labels", "annotations"] {
        for (key, value) in entries(&manifest["metadata"][map]) {
            match key.strip_suffix('-').map(|rest| rest.trim_end_matches('-')) {
                Some(removed) => remove(&mut object["metadata"], map, removed),
                // A manifest that was exported from a cluster may have one, of a spec that has since changed.
                None if key == GO_SPEC_HASH && kind_of(manifest) == ("", "Service") => {}
                // Which class is the default is for the cluster's administrator to change.
                None if key == DEFAULT_CLASS
                    && manifest["kind"] == "StorageClass"
                    && !object["metadata"][map][key].is_null() => {}
                None => object["metadata"][map][key] = value.clone(),
            }
        }
    }
}

fn note_go_hash(object: &mut Value, manifest: &Value) {
    let Some(hash) = go_hash::of(manifest) else { return };
    remove(&mut object["metadata"], "annotations", GO_SPEC_HASH);
    let note = json!({ "metadata": { "annotations": { GO_SPEC_HASH: hash } } });
    carry(object, &note, &["metadata", "annotations", GO_SPEC_HASH]);
}

fn keep_injected_bundles(object: &mut Value, live: &Value) {
    for (map, marker, key) in [
        ("labels", "config.openshift.io/inject-trusted-cabundle", "ca-bundle.crt"),
        ("annotations", "service.beta.openshift.io/inject-cabundle", "service-ca.crt"),
    ] {
        if object["metadata"][map][marker] == "true" {
            carry(object, live, &["data", key]);
        }
    }
}

/// Fields that the manifest leaves out, and that a write without them would lose or be refused for.
fn keep_what_the_cluster_added(kind: (&str, &str), object: &mut Value, live: &Value) {
    carry(object, live, &["status"]);
    match kind {
        ("batch", "Job") if object["spec"]["selector"].is_null() => {
            carry(object, live, &["spec", "selector"]);
            for label in
                ["controller-uid", "job-name"].map(|name| [name.into(), format!("batch.kubernetes.io/{name}")]).concat()
            {
                carry(object, live, &["spec", "template", "metadata", "labels", &label]);
            }
        }
        // Taking it out would roll back a `kubectl rollout restart`.
        ("apps", _) => carry(object, live, &RESTARTED_AT),
        ("", "PersistentVolumeClaim") => {
            carry(object, live, &["spec", "volumeName"]);
            carry(object, live, &["spec", "storageClassName"]);
        }
        ("", "PersistentVolume") => carry(object, live, &["spec", "claimRef"]),
        ("apiregistration.k8s.io", "APIService") if object["spec"]["insecureSkipTLSVerify"] != true => {
            carry(object, live, &["spec", "caBundle"]);
        }
        ("apiextensions.k8s.io", _) if object["spec"]["conversion"]["strategy"] == "Webhook" => {
            carry(object, live, &["spec", "conversion", "webhook", "clientConfig", "caBundle"]);
        }
        (ADMISSION, _) => {
            for webhook in object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
                if let Some(before) =
                    live["webhooks"].as_array().into_iter().flatten().find(|w| w["name"] == webhook["name"])
                {
                    carry(webhook, before, &["clientConfig", "caBundle"]);
                }
            }
        }
        _ => {}
    }
}

/// Copies one field from `live`, unless `object` sets it or has something else in the way.
pub fn carry(object: &mut Value, live: &Value, path: &[&str]) {
    let value = path.iter().fold(live, |value, key| &value[*key]);
    if value.is_null() {
        return;
    }
    let mut place = object;
    for key in path {
        if !place.is_object() && !place.is_null() {
            return;
        }
        place = &mut place[*key];
    }
    if place.is_null() || *place == "" {
        place.clone_from(value);
    }
}

fn set(object: &mut Value, field: &str, value: &Value) {
    let Value::Object(fields) = object else { return };
    if value.is_null() {
        fields.remove(field);
    } else {
        fields.insert(field.into(), value.clone());
    }
}

fn remove(metadata: &mut Value, map: &str, key: &str) {
    if let Some(map) = metadata.get_mut(map) {
        set(map, key, &Value::Null);
    }
}

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

fn owned((key, value): (&String, &Value)) -> (String, Value) {
    (key.clone(), value.clone())
}

fn or_default(value: &Value, default: &str) -> Value {
    json!(value.as_str().filter(|text| !text.is_empty()).unwrap_or(default))
}

#[cfg(test)]
mod tests;
