//! The kubelet restarts the static pod that node-servant rewrote.

use std::fs;

use lab::object::{is_true, name};
use serde_json::Value;

use crate::node::{BUSYBOX, MANIFESTS, NAME, NODE, SLEEP};

const FLAG: &str = "--kubelet-preferred-address-types=InternalIP";

/// The mirror pod, once it runs with or without the flag.
#[track_caller]
fn running(has_flag: bool) -> Value {
    NODE.until(&format!("the static pod runs, with the flag: {has_flag}"), || {
        let pod = NODE.pods("kube-system").into_iter().find(|pod| name(pod).starts_with("kube-apiserver"))?;
        (is_true(&pod, "Ready") && pod["spec"].to_string().contains(FLAG) == has_flag).then_some(pod)
    })
}

#[test]
fn the_charts_job_converts_and_restores_a_running_static_pod() {
    std::sync::LazyLock::force(&NODE);
    let path = format!("{MANIFESTS}/kube-apiserver.yaml");
    let original = format!(
        "apiVersion: v1
kind: Pod
metadata: {{name: kube-apiserver, namespace: kube-system}}
spec:
  hostNetwork: true
  containers:
  - name: kube-apiserver
    image: {BUSYBOX}
    command:
    - /bin/sh
    - -c
    - {SLEEP}
    - kube-apiserver # the shell takes what follows as arguments
    - {FLAG}
"
    );
    fs::write(&path, &original).unwrap();
    let container = |pod: &Value| pod["status"]["containerStatuses"][0]["containerID"].clone();
    let before = running(true);

    let values = ["role=node-servant", &format!("nodeServant.nodeName={NAME}")];
    NODE.helm("servant", &values);
    let after = running(false);
    assert_eq!(after["spec"]["dnsPolicy"], "ClusterFirstWithHostNet");
    assert_ne!(container(&after), container(&before));

    NODE.helm("servant", &[&values[..], &["args={--restore}"]].concat());
    assert_eq!(running(true)["spec"]["dnsPolicy"], "ClusterFirst");
    assert_eq!(fs::read_to_string(&path).unwrap(), original);
}
