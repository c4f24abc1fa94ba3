//! The holder, its budget and the mount Job. Both pods run this binary, with no shell.

use serde_json::{Value, json};

use crate::disk_config::{
    helpers::DISK_PATH,
    names,
    observed::{Claim, Holder, Pod},
};

pub const JOB_LABEL: (&str, &str) = ("app", "discoblocks");
const BINARY: &str = "/deckhand";
const DAY_SECONDS: u32 = 86_400;
/// Ends a Job whose pod is never admitted, or whose node has gone.
const DEADLINE_SECONDS: u32 = 300;

pub struct Image {
    pub name: String,
    /// In deckhand's namespace.
    pub pull_secrets: Value,
}

fn own_labels(component: &str) -> Value {
    json!({ names::OWN_LABEL.0: names::OWN_LABEL.1, "app.kubernetes.io/component": component })
}

/// kubelet can refuse even a pod that has its node, so these ask for next to nothing. A quota may insist on limits.
fn resources(memory: &str) -> Value {
    json!({ "requests": { "cpu": "0", "memory": memory }, "limits": { "cpu": "200m", "memory": "64Mi" } })
}

fn holder_metadata(pod: &Pod, claim: &Claim) -> Value {
    json!({
        "namespace": pod.namespace,
        "name": names::holder(&claim.name, &pod.uid),
        "labels": own_labels("disk-holder"),
        "ownerReferences": [{ "apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": true }],
    })
}

/// `spec` is the pod's own. The holder shares what decides who may use the disk, and how soon a pod is evicted.
pub fn holder(pod: &Pod, spec: &Value, claim: &Claim, image: &Image) -> Value {
    let mut metadata = holder_metadata(pod, claim);
    metadata["labels"][names::HOLDER_OF] = json!(pod.uid);
    metadata["labels"][names::CLAIM] = json!(claim.name);
    let mount_point = claim.place.as_ref().map(|place| &place.mount_point);
    metadata["annotations"] = json!({ names::POD: pod.name, names::MOUNT_POINT: mount_point });
    let security = &spec["securityContext"];
    json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {
        "nodeName": pod.node,
        "tolerations": [{ "operator": "Exists" }],
        "priorityClassName": spec["priorityClassName"],
        "imagePullSecrets": spec["imagePullSecrets"],
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "securityContext": {
            "runAsNonRoot": true,
            "seccompProfile": { "type": "RuntimeDefault" },
            "fsGroup": security["fsGroup"],
            "fsGroupChangePolicy": security["fsGroupChangePolicy"],
            "seLinuxOptions": security["seLinuxOptions"],
        },
        "volumes": [{ "name": "disk", "persistentVolumeClaim": { "claimName": claim.name } }],
        "containers": [{
            "name": names::HOLDER_CONTAINER,
            "image": image.name,
            "command": [BINARY, "disk-hold"],
            "volumeMounts": [{ "name": "disk", "mountPath": DISK_PATH }],
            // Under memory pressure kubelet ignores the budget, and first evicts pods that are above their request.
            "resources": resources("24Mi"),
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": { "drop": ["ALL"] },
            },
        }],
    }})
}

/// Makes a drain wait for the pod to go first. Without the holder, the disk would be detached under it.
pub fn budget(pod: &Pod, claim: &Claim) -> Value {
    let selector = json!({ "matchLabels": { names::HOLDER_OF: pod.uid, names::CLAIM: claim.name } });
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": holder_metadata(pod, claim),
        "spec": { "minAvailable": 1, "selector": selector },
    })
}

/// It runs in deckhand's namespace, so that no user's has to admit privileged pods. An owner in another namespace
/// would count as gone, so it has none.
pub fn job(name: &str, home: &str, pod: &Pod, holder: &Holder, image: &Image) -> Value {
    let source = holder.container.as_deref().unwrap_or_default();
    let flags = [("source", source), ("path", &holder.mount_point)].into_iter();
    let flags = flags.chain(pod.containers.iter().map(|container| ("container", container.as_str())));
    // kubelet would expand `$(NAME)`.
    let arguments: Vec<_> = flags.map(|(flag, value)| format!("--{flag}={}", value.replace('$', "$$"))).collect();
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "namespace": home,
            "name": name,
            "labels": { JOB_LABEL.0: JOB_LABEL.1 },
            "annotations": {
                names::OPERATION: "mount",
                names::NAMESPACE: pod.namespace,
                names::POD: pod.name,
                names::CLAIM: holder.claim,
                names::SOURCE: source,
                names::CONTAINERS: pod.containers.join(" "),
            },
        },
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": DEADLINE_SECONDS,
            "ttlSecondsAfterFinished": DAY_SECONDS,
            "template": { "metadata": { "labels": own_labels("disk-mount") }, "spec": {
                "nodeName": pod.node,
                "hostPID": true,
                "restartPolicy": "Never",
                "tolerations": [{ "operator": "Exists" }],
                "imagePullSecrets": image.pull_secrets,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "containers": [{
                    "name": "mount",
                    "image": image.name,
                    "command": [BINARY, "disk-mount"],
                    "args": arguments,
                    "resources": resources("0"),
                    "securityContext": { "privileged": true, "runAsUser": 0 },
                    "terminationMessagePolicy": "FallbackToLogsOnError",
                }],
            }},
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk_config::observed::samples::pod;

    #[test]
    fn a_path_stays_one_argument_that_kubelet_does_not_expand() {
        let holder = Holder { mount_point: "/a b;$(HOME)".into(), container: Some("held".into()), ..Holder::default() };
        let job =
            job("job", "home", &pod("db", "first"), &holder, &Image { name: "i".into(), pull_secrets: Value::Null });
        let expected = json!(["--source=held", "--path=/a b;$$(HOME)", "--container=db-main"]);
        assert_eq!(job["spec"]["template"]["spec"]["containers"][0]["args"], expected);
    }
}
