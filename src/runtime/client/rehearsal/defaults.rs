//! What the API server makes of an update: it puts defaults back, drops empty fields and respells quantities.
//!
//! Only a dry run could tell for sure, and that takes the right to write. A default that is missing here shows in a
//! plan as a field that would be removed, so a gap errs on the side of a change.

use serde_json::{Map, Value, json};

use crate::runtime::{object::SERVER_METADATA, patch::is_zero, quantity::Quantity};

/// What the server keeps whatever an update says.
const KEPT: [&str; 3] = ["apiVersion", "kind", "status"];
/// Their keys are the user's, and mean nothing to the server.
const FREE_FORM: [&str; 9] = [
    "data",
    "binaryData",
    "labels",
    "annotations",
    "matchLabels",
    "nodeSelector",
    "parameters",
    "volumeAttributes",
    "openAPIV3Schema",
];
/// Fields whose `false`, `0` or `{}` is not stored. In others, such as `emptyDir`, it has a meaning.
const OMITTED_IF_ZERO: [&str; 15] = [
    "hostNetwork",
    "hostPID",
    "hostIPC",
    "readOnly",
    "stdin",
    "tty",
    "paused",
    "publishNotReadyAddresses",
    "preserveUnknownFields",
    "minReadySeconds",
    "initialDelaySeconds",
    "hostPort",
    "nodePort",
    "limits",
    "requests",
];

/// Makes `sent` what the server would store in place of `held`.
pub fn fill(sent: &mut Value, held: &Value) {
    let Value::Object(fields) = sent else { return };
    keep(fields, held, &KEPT);
    if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
        keep(metadata, &held["metadata"], &SERVER_METADATA);
        metadata.retain(|key, value| !is_omitted(key, value) || held["metadata"].get(key) == Some(value));
    }
    let group = held["apiVersion"].as_str().and_then(|text| text.split_once('/')).map_or("", |(group, _)| group);
    if !group.contains('.') || group.ends_with(".k8s.io") {
        descend("", sent, held);
    }
}

fn keep(sent: &mut Map<String, Value>, held: &Value, keys: &[&str]) {
    for key in keys {
        sent.remove(*key);
        sent.extend(held.get(key).map(|value| ((*key).to_owned(), value.clone())));
    }
}

/// `place` is the name of the field that holds these values, or the list that they are in.
fn descend(place: &str, sent: &mut Value, held: &Value) {
    if sent == held || FREE_FORM.contains(&place) {
        return;
    }
    match sent {
        Value::Object(fields) => {
            fields.retain(|key, value| !is_omitted(key, value) || held.get(key) == Some(value));
            for (key, old) in held.as_object().into_iter().flatten() {
                if !fields.contains_key(key) {
                    fields.extend(default(place, key, fields, old).map(|value| (key.clone(), value)));
                }
            }
            fields.iter_mut().for_each(|(key, value)| descend(step(place, key), value, &held[key]));
        }
        Value::Array(items) => {
            for (at, item) in items.iter_mut().enumerate() {
                let is_namesake = |old: &&Value| item["name"].is_string() && old["name"] == item["name"];
                let by_name = held.as_array().into_iter().flatten().find(is_namesake);
                // Several mounts may share a name.
                let old = Some(&held[at]).filter(is_namesake).or(by_name).unwrap_or(&held[at]);
                descend(place, item, old);
            }
        }
        _ if place == "quantity"
            && Quantity::from_json(sent).is_some_and(|it| Some(it) == Quantity::from_json(held)) =>
        {
            sent.clone_from(held);
        }
        _ => {}
    }
}

/// Gives one name to places that have the same type.
fn step<'a>(place: &str, key: &'a str) -> &'a str {
    match (place, key) {
        ("limits" | "requests" | "hard" | "capacity" | "overhead", _) | (_, "sizeLimit") => "quantity",
        (_, "initContainers") => "containers",
        (_, "livenessProbe" | "readinessProbe" | "startupProbe") => "probe",
        (_, "updateStrategy") => "strategy",
        _ => key,
    }
}

fn is_omitted(key: &str, value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::String(text) => text.is_empty() && key != "storageClassName",
        Value::Object(fields) => fields.is_empty() && (FREE_FORM.contains(&key) || OMITTED_IF_ZERO.contains(&key)),
        _ => is_zero(value) && OMITTED_IF_ZERO.contains(&key),
    }
}

/// For a field that the object has as `old`, and that the update leaves out from among `beside`.
fn default(place: &str, key: &str, beside: &Map<String, Value>, old: &Value) -> Option<Value> {
    let text = |key: &str| beside.get(key).and_then(Value::as_str);
    Some(match (place, key) {
        // Allocated once, and kept.
        ("spec", "clusterIP" | "clusterIPs" | "ipFamilies" | "ipFamilyPolicy" | "healthCheckNodePort")
        | ("ports", "nodePort")
        | ("names", "listKind" | "singular")
        | ("volumeClaimTemplates", "apiVersion" | "kind" | "status") => old.clone(),
        ("spec", "serviceAccount") => beside.get("serviceAccountName")?.clone(),
        ("spec", "policyTypes") if beside.contains_key("egress") => json!(["Ingress", "Egress"]),
        ("ports", "targetPort") => beside.get("port")?.clone(),
        ("containers", "imagePullPolicy") => json!(pull_policy(text("image")?)),
        ("strategy", "rollingUpdate") if text("type").is_none_or(|kind| kind == "RollingUpdate") => json!({}),
        // A Deployment's, then a DaemonSet's. Only the first is a string.
        ("rollingUpdate", "maxSurge" | "maxUnavailable") if old.is_string() => json!("25%"),
        ("subjects", "apiGroup") if text("kind") != Some("ServiceAccount") => json!("rbac.authorization.k8s.io"),
        _ => return constant(place, key),
    })
}

fn constant(place: &str, key: &str) -> Option<Value> {
    Some(match (place, key) {
        ("spec", "strategy" | "updateStrategy" | "securityContext" | "persistentVolumeClaimRetentionPolicy")
        | ("template" | "jobTemplate", "metadata")
        | ("containers", "resources")
        | ("webhooks", "namespaceSelector" | "objectSelector") => json!({}),
        ("metadata", "creationTimestamp") => Value::Null,
        (
            "spec",
            "suspend" | "manualSelector" | "podInfoOnMount" | "requiresRepublish" | "storageCapacity" | "seLinuxMount",
        ) => json!(false),
        ("spec", "allocateLoadBalancerNodePorts" | "attachRequired") => json!(true),
        ("rollingUpdate", "maxSurge" | "partition") => json!(0),
        ("spec", "replicas" | "minReplicas" | "completions" | "parallelism" | "failedJobsHistoryLimit")
        | ("rollingUpdate", "maxUnavailable")
        | ("probe", "timeoutSeconds" | "successThreshold") => json!(1),
        ("spec", "successfulJobsHistoryLimit") | ("probe", "failureThreshold") => json!(3),
        ("spec", "backoffLimit") => json!(6),
        ("spec", "revisionHistoryLimit") | ("probe", "periodSeconds") | ("webhooks", "timeoutSeconds") => json!(10),
        ("spec", "terminationGracePeriodSeconds") => json!(30),
        ("configMap" | "secret" | "projected" | "downwardAPI", "defaultMode") => json!(0o644),
        ("service", "port") => json!(443),
        ("spec", "progressDeadlineSeconds") => json!(600),
        ("serviceAccountToken", "expirationSeconds") => json!(3600),
        ("spec", "conversion") => json!({ "strategy": "None" }),
        ("spec", "policyTypes") => json!(["Ingress"]),
        ("spec", "volumeLifecycleModes") => json!(["Persistent"]),
        _ => json!(word(place, key)?),
    })
}

fn word(place: &str, key: &str) -> Option<&'static str> {
    Some(match (place, key) {
        ("", "reclaimPolicy") => "Delete",
        ("", "volumeBindingMode") => "Immediate",
        ("spec", "restartPolicy") => "Always",
        ("spec", "dnsPolicy") => "ClusterFirst",
        ("spec", "schedulerName") => "default-scheduler",
        ("spec", "podManagementPolicy") => "OrderedReady",
        ("spec", "completionMode") => "NonIndexed",
        ("spec", "podReplacementPolicy") => "TerminatingOrFailed",
        ("spec", "concurrencyPolicy") => "Allow",
        ("spec", "sessionAffinity") => "None",
        ("spec", "internalTrafficPolicy" | "externalTrafficPolicy") => "Cluster",
        ("spec", "volumeMode") => "Filesystem",
        ("spec", "fsGroupPolicy") => "ReadWriteOnceWithFSType",
        ("strategy", "type") => "RollingUpdate",
        ("persistentVolumeClaimRetentionPolicy", "whenDeleted" | "whenScaled") => "Retain",
        ("containers", "terminationMessagePath") => "/dev/termination-log",
        ("containers", "terminationMessagePolicy") => "File",
        ("ports", "protocol") => "TCP",
        ("httpGet", "scheme") => "HTTP",
        ("httpGet", "path") => "/",
        ("fieldRef", "apiVersion") => "v1",
        ("resourceFieldRef", "divisor") => "0",
        ("hostPath", "type") => "",
        ("roleRef", "apiGroup") => "rbac.authorization.k8s.io",
        ("webhooks", "failurePolicy") => "Fail",
        ("webhooks", "matchPolicy") => "Equivalent",
        ("webhooks", "reinvocationPolicy") => "Never",
        ("rules", "scope") => "*",
        _ => return None,
    })
}

fn pull_policy(image: &str) -> &'static str {
    let (name, digest) = image.split_once('@').unwrap_or((image, ""));
    let tag = name.rsplit('/').next().and_then(|last| last.split_once(':')).map(|(_, tag)| tag);
    if tag == Some("latest") || (tag.is_none() && digest.is_empty()) { "Always" } else { "IfNotPresent" }
}

/// Covers the kinds that a controller deletes and creates again when the server refuses the update.
pub fn immutable_field(held: &Value, sent: &Value) -> Option<&'static str> {
    let fields: &[&str] = match held["kind"].as_str()? {
        "Secret" if held["immutable"] == true => &["/type", "/data"],
        "Secret" => &["/type"],
        "StorageClass" => &["/provisioner", "/parameters", "/reclaimPolicy", "/volumeBindingMode"],
        "CSIDriver" => &["/spec/attachRequired", "/spec/volumeLifecycleModes"],
        _ => &[],
    };
    fields.iter().copied().find(|field| held.pointer(field) != sent.pointer(field))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(api_version: &str, held: &Value, sent: &Value) -> Value {
        let object = |spec| json!({ "apiVersion": api_version, "kind": "Any", "metadata": {}, "spec": spec });
        let mut sent = object(sent);
        fill(&mut sent, &object(held));
        sent["spec"].take()
    }

    #[test]
    fn a_field_that_is_left_out_goes_back_to_its_default_or_away() {
        let held = json!({ "replicas": 3, "dnsPolicy": "ClusterFirst", "hostname": "a" });
        assert_eq!(stored("apps/v1", &held, &json!({})), json!({ "replicas": 1, "dnsPolicy": "ClusterFirst" }));
        assert_eq!(stored("example.com/v1", &held, &json!({})), json!({}));
    }

    #[test]
    fn a_zero_with_a_meaning_and_a_users_own_key_are_left_as_sent() {
        let sent = json!({ "automountServiceAccountToken": false, "emptyDir": {}, "data": { "empty": "" } });
        let mut padded = sent.clone();
        (padded["hostNetwork"], padded["volumes"]) = (json!(false), json!([]));
        assert_eq!(stored("v1", &json!({ "data": { "limits": { "a": "1" } } }), &padded), sent);
    }

    #[test]
    fn the_pull_policy_follows_the_tag() {
        let policies = ["a", "host:5000/a", "a:latest", "a:1", "a@sha256:0"].map(pull_policy);
        assert_eq!(policies, ["Always", "Always", "Always", "IfNotPresent", "IfNotPresent"]);
    }
}
