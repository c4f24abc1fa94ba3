//! The fixture for `gke-tenant`. The tenant `NAME` has the project `NAME-project`, and its token opens no other.

use std::ops::{Deref, DerefMut};
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::front::Front;
use super::{Gce, Instance, NETWORK, PROJECT, PROJECT_NUMBER, REGION, SUBNETWORK, ZONES, gkeauth};
use crate::cloud::{Cluster, Node, merge};
use crate::control_plane::must;
use crate::object::{is_true, name};
use crate::{Observation, Proxy, eventually, yaml};

pub const LABEL: &str = "tenancy.gke.io/provider-config";
const CONFIGS: &str = "/apis/cloud.gke.io/v1/providerconfigs";

/// By default it runs `gke-tenant` alone, and reaches Google's own host names through `HTTPS_PROXY` and
/// `SSL_CERT_FILE`.
pub struct Tenants {
    gce: Gce,
    front: Front,
}

impl Tenants {
    #[track_caller]
    pub fn new(binary: impl AsRef<Path>) -> Self {
        let tenants = must(Self::on(Cluster::lease(), binary));
        tenants.install(&Self::definition());
        for config in tenants.cluster.list(CONFIGS) {
            tenants.edit(name(&config), &json!({"metadata": {"finalizers": null}}));
            tenants.cluster.delete(&Self::path(name(&config)));
        }
        tenants
    }

    /// Without the CRD.
    pub fn on(cluster: Cluster, binary: impl AsRef<Path>) -> Result<Self> {
        let mut gce = Gce::on(cluster, binary)?;
        let front = Front::start(gce.cloud.address())?;
        let authority = gce.manager.write("authority.pem", &front.authority);
        gce.manager.env("SSL_CERT_FILE", authority.display().to_string());
        gce.manager.env("HTTPS_PROXY", format!("http://{}", front.proxy.address()));
        gce.without_conf("api-endpoint").flag("--controllers=gke-tenant").flag("--enable-gke-tenant-controller");
        Ok(Self { gce, front })
    }

    /// The generated CRD.
    #[track_caller]
    pub fn definition() -> Value {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../config/gke-tenant/crd.yaml");
        must(std::fs::read_to_string(path).map_err(Into::into).and_then(|text| yaml::documents(&text))).remove(0)
    }

    #[track_caller]
    pub fn install(&self, definition: &Value) {
        let path = self.cluster.path_of(&self.cluster.apply(definition));
        eventually("ProviderConfigs are served", || {
            self.cluster.get(&path).is_some_and(|it| is_true(&it, "Established"))
                && self.cluster.api().list(CONFIGS).is_ok()
                && self.cluster.api().path_of(&Self::config("any")).is_ok()
        });
    }

    pub fn proxy(&self) -> &Proxy {
        &self.front.proxy
    }

    pub fn path(tenant: &str) -> String {
        format!("{CONFIGS}/{tenant}")
    }

    pub fn project(tenant: &str) -> String {
        format!("{tenant}-project")
    }

    /// A valid `ProviderConfig`, whose pod range is 10.128.0.0/16.
    pub fn config(tenant: &str) -> Value {
        let place = format!("projects/{PROJECT_NUMBER}/locations/{REGION}");
        json!({
            "apiVersion": "cloud.gke.io/v1",
            "kind": "ProviderConfig",
            "metadata": {"name": tenant},
            "spec": {
                "projectID": Self::project(tenant),
                "projectNumber": 4242,
                "networkConfig": {
                    "network": format!("projects/{PROJECT}/global/networks/{NETWORK}"),
                    "subnetInfo": {
                        "subnetwork": format!("projects/{PROJECT}/regions/{REGION}/subnetworks/{SUBNETWORK}"),
                        "cidr": "10.0.0.0/20",
                        "podRanges": [{"name": "pods", "cidr": "10.128.0.0/16"}],
                    },
                },
                "authSpec": {
                    "tokenURL": format!("https://gkeauth.googleapis.com/v1/{place}/tenants/{tenant}:generateTenantToken"),
                    "tokenBody": gkeauth::body(tenant),
                },
            },
        })
    }

    /// Makes the cloud issue tokens to `tenant` that open `project`.
    pub fn enrol(&self, tenant: &str, project: &str) {
        self.cloud.add_project(project);
        self.cloud.shared.state().gkeauth.projects.insert(tenant.to_owned(), project.to_owned());
    }

    #[track_caller]
    pub fn add(&self, tenant: &str) {
        self.add_with(tenant, &json!({}));
    }

    /// Enrols the tenant, and creates its `ProviderConfig` with a JSON merge patch applied.
    #[track_caller]
    pub fn add_with(&self, tenant: &str, changes: &Value) {
        self.enrol(tenant, &Self::project(tenant));
        let mut config = Self::config(tenant);
        merge(&mut config, changes);
        self.cluster.create(&config);
    }

    #[track_caller]
    pub fn add_supervisor(&self, name: &str) {
        let place = format!("projects/{PROJECT_NUMBER}/locations/{REGION}");
        let url = format!("https://gkeauth.googleapis.com/v1/{place}/clusters/demo:generateToken");
        let spec = json!({"projectID": PROJECT, "authSpec": {"tokenURL": url}});
        self.add_with(
            name,
            &json!({"metadata": {"labels": {"tenancy.gke.io/access-level": "supervisor"}}, "spec": spec}),
        );
    }

    #[track_caller]
    pub fn edit(&self, tenant: &str, changes: &Value) {
        self.cluster.patch(&Self::path(tenant), changes);
    }

    /// Waits until `check` holds for the `ProviderConfig`, and returns it.
    #[track_caller]
    pub fn wait<O: Observation>(&self, tenant: &str, what: &str, check: impl Fn(&Value) -> O) -> Value {
        let find = || self.cluster.get(&Self::path(tenant)).filter(|config| check(config).found().is_some());
        eventually(&format!("ProviderConfig {tenant}: {what}"), find)
    }

    /// Deletes the `ProviderConfig`, and waits until it is gone.
    #[track_caller]
    pub fn remove(&self, tenant: &str) {
        self.cluster.delete(&Self::path(tenant));
        eventually(&format!("ProviderConfig {tenant} is gone"), || self.cluster.get(&Self::path(tenant)).is_none());
    }

    pub fn instance(tenant: &str, name: &str) -> Instance {
        Instance::new(name, ZONES[0]).project(&Self::project(tenant))
    }

    /// A running instance in the tenant's project, and the Node that its kubelet registers.
    #[track_caller]
    pub fn join(&self, tenant: &str, name: &str) {
        self.cloud.add_instance(&Self::instance(tenant, name));
        self.cluster.create(&Node::new(name).label(LABEL, tenant));
    }

    /// Whose tokens Compute has been shown for which projects, as sorted `HOLDER -> PROJECT`. The holder of a token
    /// that is no tenant's is `cluster`.
    pub fn tokens_shown(&self) -> Vec<String> {
        let state = self.cloud.shared.state();
        state.gkeauth.shown.iter().map(|(holder, project)| format!("{holder} -> {project}")).collect()
    }
}

impl Deref for Tenants {
    type Target = Gce;

    fn deref(&self) -> &Gce {
        &self.gce
    }
}

impl DerefMut for Tenants {
    fn deref_mut(&mut self) -> &mut Gce {
        &mut self.gce
    }
}
