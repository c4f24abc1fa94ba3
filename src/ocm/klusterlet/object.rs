//! The objects that the operator handles: their kinds, their names, and what it wants of them.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::{
    api::{apps::v1 as apps, core::v1 as core, networking::v1 as networking, rbac::v1 as rbac},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::{Value, json};

use crate::{
    ocm::api::klusterlet::Related,
    runtime::client::{Path, Resource},
};

/// Names the Klusterlet that an object was made for.
pub const OWNER_LABEL: &str = "open-cluster-management.io/created-by-klusterlet";

pub const ACCOUNT: Kind = Kind::of::<core::ServiceAccount>();
pub const CLUSTER_ROLE: Kind = Kind::of::<rbac::ClusterRole>();
pub const CLUSTER_ROLE_BINDING: Kind = Kind::of::<rbac::ClusterRoleBinding>();
pub const CONFIG_MAP: Kind = Kind::of::<core::ConfigMap>();
pub const DEFINITION: Kind = Kind::of::<CustomResourceDefinition>();
pub const DEPLOYMENT: Kind = Kind::of::<apps::Deployment>();
pub const NAMESPACE: Kind = Kind::of::<core::Namespace>();
pub const NETWORK_POLICY: Kind = Kind::of::<networking::NetworkPolicy>();
pub const ROLE: Kind = Kind::of::<rbac::Role>();
pub const ROLE_BINDING: Kind = Kind::of::<rbac::RoleBinding>();
pub const SECRET: Kind = Kind::of::<core::Secret>();

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Kind {
    pub name: &'static str,
    api_version: &'static str,
    group: &'static str,
    version: &'static str,
    plural: &'static str,
}

impl Kind {
    const fn of<K: k8s_openapi::Resource>() -> Self {
        Self {
            name: K::KIND,
            api_version: K::API_VERSION,
            group: K::GROUP,
            version: K::VERSION,
            plural: K::URL_PATH_SEGMENT,
        }
    }

    pub const fn resource(self) -> Resource {
        Resource::new(self.group, self.version, self.plural)
    }

    /// `namespace` is empty for a kind that has none.
    pub fn named(self, namespace: &str, name: impl Into<String>) -> Id {
        Id { kind: self, namespace: namespace.into(), name: name.into() }
    }

    pub fn id_of(self, object: &Value) -> Id {
        let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
        self.named(text("namespace"), text("name"))
    }
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Id {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl Id {
    pub fn path(&self) -> Path {
        self.kind.resource().object(&self.namespace, &self.name)
    }

    pub fn related(&self) -> Related {
        Related {
            group: self.kind.group.into(),
            version: self.kind.version.into(),
            resource: self.kind.plural.into(),
            namespace: self.namespace.clone(),
            name: self.name.clone(),
        }
    }

    /// The object with these labels, and the fields of `body`.
    pub fn wanted(self, labels: &Labels, body: Value) -> Wanted {
        let mut manifest = self.typed(body);
        manifest["metadata"]["name"] = json!(self.name);
        if !self.namespace.is_empty() {
            manifest["metadata"]["namespace"] = json!(self.namespace);
        }
        for (key, value) in labels {
            manifest["metadata"]["labels"][key] = json!(value);
        }
        Wanted { id: self, manifest }
    }

    /// Fills in the two fields that the items of a list come without.
    pub fn typed(&self, mut object: Value) -> Value {
        object["apiVersion"] = json!(self.kind.api_version);
        object["kind"] = json!(self.kind.name);
        object
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{separator}{}", self.kind.name, self.namespace, self.name)
    }
}

/// There is no `Debug`, because it may be a Secret.
#[derive(Clone)]
pub struct Wanted {
    pub id: Id,
    pub manifest: Value,
}

pub fn label<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["labels"][key].as_str()
}

pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}
