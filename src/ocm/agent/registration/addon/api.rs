//! The parts of a `ManagedClusterAddOn` that the agent reads and writes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Driver;
use crate::runtime::{client::Resource, conditions::Condition, object::Meta, patch};

pub const ADDONS: Resource = Resource::new("addon.open-cluster-management.io", "v1beta1", "managedclusteraddons");

const INSTALL_NAMESPACE: &str = "addon.open-cluster-management.io/v1alpha1-install-namespace";
const HOSTING_CLUSTER: &str = "addon.open-cluster-management.io/hosting-cluster-name";
const DEFAULT_NAMESPACE: &str = "open-cluster-management-agent-addon";

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct AddOn {
    pub metadata: AddOnMeta,
    pub status: AddOnStatus,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct AddOnMeta {
    #[serde(flatten)]
    pub common: Meta,
    annotations: BTreeMap<String, String>,
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AddOnStatus {
    pub conditions: Vec<Condition>,
    /// Kept whole: a patch replaces the list, and fields that we do not know must survive it.
    registrations: Vec<Value>,
    namespace: String,
    health_check: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Registration {
    #[serde(rename = "type")]
    pub kind: String,
    pub kube_client: Applicant,
    pub custom_signer: Applicant,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Applicant {
    pub signer_name: String,
    pub subject: ApplicantSubject,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ApplicantSubject {
    pub user: String,
    pub groups: BTreeSet<String>,
    pub organization_units: BTreeSet<String>,
}

/// Where an add-on's agent runs.
#[derive(Clone, PartialEq)]
pub struct Site {
    /// On the cluster that this agent runs in, and not on the managed one.
    pub is_hosted: bool,
    pub namespace: String,
}

impl AddOn {
    pub fn site(&self) -> Site {
        let annotation = |key| self.metadata.annotations.get(key).map_or("", String::as_str);
        let namespace =
            [&self.status.namespace, annotation(INSTALL_NAMESPACE)].into_iter().find(|name| !name.is_empty());
        Site {
            is_hosted: !annotation(HOSTING_CLUSTER).is_empty(),
            namespace: namespace.unwrap_or(DEFAULT_NAMESPACE).into(),
        }
    }
}

impl AddOnStatus {
    pub fn has_own_health_check(&self) -> bool {
        self.health_check["mode"] == "Customized"
    }

    pub fn registrations(&self) -> impl Iterator<Item = Registration> {
        self.registrations.iter().filter_map(|registration| Registration::deserialize(registration).ok())
    }

    /// Tells the hub how this add-on will authenticate, and as whom if that is by token.
    pub fn declare(&mut self, driver: Driver, cluster: &str, addon: &str) {
        let Some(registration) = self.registrations.iter_mut().find(|entry| entry["type"] == "kubeClient") else {
            return;
        };
        let client = match driver {
            Driver::Csr => json!({ "driver": "csr" }),
            Driver::Token { .. } => {
                let user = format!("system:serviceaccount:{cluster}:{addon}-agent");
                json!({ "driver": "token", "subject": { "user": user, "groups": null } })
            }
        };
        patch::apply(registration, &json!({ "kubeClient": client }));
    }
}
