//! Stands in for a CSI driver's provisioner and resizer, for every class. The real binder does the rest.

use std::collections::HashSet;
use std::sync::Mutex;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::object::{name, text};
use crate::runtime::lock;
use crate::{Api, Mirror};

/// A provisioner that deckhand knows nothing about.
pub const DRIVER: &str = "csi.lab.example";

pub struct Csi {
    api: Api,
    pub claims: Mirror,
    provisioned: Mutex<HashSet<String>>,
    /// Namespaces whose resizes never end.
    pub stalled: Mutex<HashSet<String>>,
}

impl Csi {
    pub fn new(api: &Api) -> Self {
        let claims = Mirror::projected(api, "/api/v1/persistentvolumeclaims", without_managed_fields);
        Self { api: api.clone(), claims, provisioned: Mutex::default(), stalled: Mutex::default() }
    }

    /// What fails is met again at the next tick.
    pub fn tick(&self) {
        let is_new = |claim: &Value| {
            // The binder sets this once the claim may be provisioned: at once, or when it has its node.
            claim["status"]["phase"] == "Pending"
                && claim["metadata"]["annotations"]["volume.kubernetes.io/storage-provisioner"].is_string()
                && !lock(&self.provisioned).contains(text(&claim["metadata"]["uid"]))
        };
        for claim in self.claims.select(is_new) {
            self.provision(&claim).ok();
        }
        let is_short = |claim: &Value| {
            claim["status"]["phase"] == "Bound"
                && claim["status"]["capacity"] != claim["spec"]["resources"]["requests"]
                && !lock(&self.stalled).contains(text(&claim["metadata"]["namespace"]))
        };
        for claim in self.claims.select(is_short) {
            self.resize(&claim).ok();
        }
    }

    fn provision(&self, claim: &Value) -> Result<()> {
        let (metadata, spec) = (&claim["metadata"], &claim["spec"]);
        let uid = text(&metadata["uid"]);
        let driver = &metadata["annotations"]["volume.kubernetes.io/storage-provisioner"];
        let volume = json!({"metadata": {"name": format!("pvc-{uid}")}, "spec": {
            "storageClassName": spec["storageClassName"],
            "accessModes": spec["accessModes"],
            "capacity": spec["resources"]["requests"],
            "claimRef": {"namespace": metadata["namespace"], "name": name(claim), "uid": uid},
            "csi": {"driver": driver, "volumeHandle": uid},
        }});
        self.api.post("/api/v1/persistentvolumes", &volume)?;
        lock(&self.provisioned).insert(uid.to_owned());
        Ok(())
    }

    fn resize(&self, claim: &Value) -> Result<()> {
        let (metadata, size) = (&claim["metadata"], &claim["spec"]["resources"]["requests"]);
        let volume = claim["spec"]["volumeName"].as_str().context("a bound claim has a volume")?;
        self.api.patch(&format!("/api/v1/persistentvolumes/{volume}"), &json!({"spec": {"capacity": size}}))?;
        let path = format!(
            "/api/v1/namespaces/{}/persistentvolumeclaims/{}/status",
            text(&metadata["namespace"]),
            name(claim)
        );
        let done = json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": {"capacity": size}});
        self.api.patch(&path, &done).map(drop)
    }
}

pub fn without_managed_fields(mut object: Value) -> Value {
    object["metadata"]["managedFields"].take();
    object
}

/// Of a size in `Mi` or `Gi`, which are all that the lab uses. Zero for anything else.
pub fn bytes(size: &Value) -> u64 {
    let in_units = |(suffix, shift): (&str, u8)| Some(text(size).strip_suffix(suffix)?.parse::<u64>().ok()? << shift);
    [("Mi", 20), ("Gi", 30)].into_iter().find_map(in_units).unwrap_or(0)
}
