//! Stands in for the kubelets: starts and ends pods on paper, and reports how full their volumes are.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use http::Response;
use serde_json::{Value, json};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::csi::{Csi, bytes, without_managed_fields};
use super::tenant::claims_of;
use crate::cloud::{json_reply, merge, text_reply};
use crate::object::{items, name, text};
use crate::runtime::lock;
use crate::{Api, Mirror};

/// How a node answers when it is asked for statistics.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Good,
    Unavailable,
    Silent,
}

/// A namespace, and a claim in it.
type ClaimKey = (String, String);

#[derive(Clone, Default)]
pub struct Contents {
    pub used: u64,
    /// A merge patch on the volume's figures.
    pub distortion: Option<Value>,
}

pub struct Kubelets {
    api: Api,
    csi: Arc<Csi>,
    pub pods: Mirror,
    pub contents: Mutex<HashMap<ClaimKey, Contents>>,
    /// Nodes on which a pod that runs to its end fails.
    pub failing: Mutex<HashSet<String>>,
}

impl Kubelets {
    pub fn new(api: &Api, csi: Arc<Csi>) -> Self {
        let pods = Mirror::projected(api, "/api/v1/pods", without_managed_fields);
        Self { api: api.clone(), csi, pods, contents: Mutex::default(), failing: Mutex::default() }
    }

    /// What fails is met again at the next tick.
    pub fn tick(&self) {
        let is_stopping = |pod: &Value| pod["metadata"]["deletionGracePeriodSeconds"].as_u64() > Some(0);
        for pod in self.pods.select(is_stopping) {
            self.api.delete(&format!("{}?gracePeriodSeconds=0", path_of(&pod))).ok();
        }
        let sizes = self.sizes();
        let can_start = |pod: &Value| {
            pod["status"]["phase"] == "Pending"
                && pod["spec"]["nodeName"].is_string()
                && claims_of(pod).into_iter().all(|claim| sizes.contains_key(&key(pod, &claim)))
        };
        for pod in self.pods.select(can_start) {
            let status = match text(&pod["spec"]["restartPolicy"]) {
                "Never" if lock(&self.failing).contains(text(&pod["spec"]["nodeName"])) => json!({"phase": "Failed"}),
                "Never" => json!({"phase": "Succeeded"}),
                _ => running(&pod),
            };
            let patch = json!({"metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]}, "status": status});
            self.api.patch(&format!("{}/status", path_of(&pod)), &patch).ok();
        }
    }

    /// Of every bound claim.
    fn sizes(&self) -> HashMap<ClaimKey, u64> {
        let sized = |claim: &Value| {
            let size = bytes(&claim["status"]["capacity"]["storage"]);
            (claim["status"]["phase"] == "Bound").then(|| (key(claim, name(claim)), size))
        };
        self.csi.claims.pick(sized).into_iter().collect()
    }

    /// As a real kubelet does, it reports only the claims in a pod's spec.
    pub fn answer(&self, node: &str, health: Health, path: &str) -> Response<String> {
        if health != Health::Good {
            return text_reply(503, "unavailable");
        } else if path != "/stats/summary" {
            return text_reply(404, "404 page not found");
        }
        let (sizes, contents) = (self.sizes(), lock(&self.contents).clone());
        let figures = |pod: &Value, claim: String| {
            let (key, size) = sizes.get_key_value(&key(pod, &claim))?;
            let Contents { used, distortion } = contents.get(key).cloned().unwrap_or_default();
            let mut figures = json!({
                "name": claim,
                "pvcRef": {"namespace": key.0, "name": claim},
                "time": now(),
                "capacityBytes": size,
                "usedBytes": used,
                "availableBytes": size.saturating_sub(used),
            });
            distortion.inspect(|distortion| merge(&mut figures, distortion));
            Some(figures)
        };
        let pods = self.pods.pick(|pod| {
            (pod["spec"]["nodeName"] == node && pod["status"]["phase"] == "Running").then(|| {
                let volumes: Vec<_> = claims_of(pod).into_iter().filter_map(|claim| figures(pod, claim)).collect();
                let metadata = &pod["metadata"];
                let reference = json!({"namespace": metadata["namespace"], "name": name(pod), "uid": metadata["uid"]});
                json!({"podRef": reference, "volume": volumes})
            })
        });
        json_reply(200, &json!({"node": {"nodeName": node}, "pods": pods}))
    }
}

/// The status of a pod whose containers have just started, each with a new ID.
pub fn running(pod: &Value) -> Value {
    let started = |container: &Value| {
        json!({
            "name": container["name"],
            "image": container["image"],
            "imageID": "",
            "containerID": format!("containerd://{:032x}{:032x}", fastrand::u128(..), fastrand::u128(..)),
            "ready": true,
            "restartCount": 0,
            "state": {"running": {"startedAt": now()}},
        })
    };
    let containers: Vec<_> = items(&pod["spec"]["containers"]).iter().map(started).collect();
    json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": containers})
}

fn key(object: &Value, claim: &str) -> ClaimKey {
    (text(&object["metadata"]["namespace"]).to_owned(), claim.to_owned())
}

fn path_of(pod: &Value) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", text(&pod["metadata"]["namespace"]), name(pod))
}

/// In whole seconds, as Kubernetes writes times.
fn now() -> Option<String> {
    OffsetDateTime::now_utc().replace_nanosecond(0).ok()?.format(&Rfc3339).ok()
}
