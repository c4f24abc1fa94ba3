//! One project's view of Google Compute Engine: its settings, its project, a client, and its instances.

mod compute;
mod config;
mod credentials;
mod error;
mod instance;
mod inventory;
mod link;
mod metadata;
mod meters;
mod operation;
mod project;
mod quota;
mod roots;
mod tenancy;
mod transport;

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use serde::Deserialize;
use tokio::{
    sync::{Mutex, OnceCell},
    time::Instant,
};

pub use self::{
    compute::Compute,
    config::{Config, TokenSource},
    credentials::default_file,
    error::{Error, ErrorKind},
    instance::{Alias, Instance, Interface, Locator},
    link::{Collection, Filter, Link},
    project::{POOL_SUBNET_LABEL, Project, Subnetwork, region_of},
    tenancy::{TENANT_LABEL, Tenancy},
};
use self::{
    credentials::{Credentials, InstanceAccount},
    inventory::Inventory,
    metadata::Metadata,
    tenancy::Fence,
    transport::Transports,
};
use crate::plan::Mode;

/// A region gains a zone once in years, so this only has to be short enough for the first Node there.
const ZONES_GOOD_FOR: Duration = Duration::from_mins(10);

#[derive(Clone, Copy)]
pub struct Options {
    /// Whether an instance is read in the project that its provider ID names.
    pub multi_project: bool,
    /// For each group of methods that Google counts apart. Zero lifts the limit.
    pub requests_per_minute: u32,
    pub mode: Mode,
}

pub struct Gce {
    pub config: Config,
    pub project: Project,
    pub compute: Arc<Compute>,
    access: Arc<Access>,
    fence: Option<Fence>,
    inventory: Inventory,
    subnetwork: OnceCell<Subnetwork>,
    zones: Mutex<Option<(Instant, Zones)>>,
}

/// What every project of the process is reached through.
struct Access {
    transports: Transports,
    account: Arc<InstanceAccount>,
    endpoint: reqwest::Url,
    options: Options,
}

pub type Zones = Arc<[Box<str>]>;

impl Gce {
    /// Fills in from the metadata server whatever `config` leaves out.
    pub async fn connect(config: Config, options: Options) -> Result<Self> {
        let transports = Transports::new()?;
        let metadata = Metadata::new(transports.direct())?;
        let account = InstanceAccount::new(metadata.clone());
        let credentials = Credentials::new(&config, account.clone(), &transports)?;
        let endpoint = match &config.api_endpoint {
            Some(endpoint) => endpoint.clone(),
            None => format!("https://compute.{}/compute/v1/", credentials.universe().await).parse()?,
        };
        let compute = Compute::new(transports.to(&endpoint)?, &endpoint, credentials, options);
        let project = Project::resolve(&config, &metadata, &compute).await?;
        Ok(Self::new(config, project, compute.into(), Arc::new(Access { transports, account, endpoint, options })))
    }

    fn new(config: Config, project: Project, compute: Arc<Compute>, access: Arc<Access>) -> Self {
        let (inventory, subnetwork, zones) = (Inventory::default(), OnceCell::new(), Mutex::default());
        Self { config, project, compute, access, fence: None, inventory, subnetwork, zones }
    }

    /// The cluster's subnetwork: the one in gce.conf, or else the one that its network implies.
    pub async fn subnetwork(&self) -> Result<&Subnetwork> {
        self.subnetwork.get_or_try_init(|| self.project.subnetwork(&self.config, &self.compute)).await
    }

    /// Every zone of the region, in the order of their names.
    pub async fn region_zones(&self) -> Result<Zones> {
        self.zones_within(ZONES_GOOD_FOR).await
    }

    async fn zones_within(&self, max_age: Duration) -> Result<Zones> {
        #[derive(Deserialize)]
        struct Zone {
            name: Box<str>,
        }

        let mut held = self.zones.lock().await;
        if let Some((_, zones)) = held.as_ref().filter(|(listed, _)| listed.elapsed() < max_age) {
            return Ok(zones.clone());
        }
        let region = &self.project.region;
        let zones: Vec<Zone> = self.compute.list(&self.project.zones(), None).await.context("list the zones")?;
        let mut names: Vec<_> = zones.into_iter().map(|zone| zone.name).collect();
        names.retain(|name| region_of(name) == Some(region));
        anyhow::ensure!(!names.is_empty(), "region {region} has no zones: check local-zone in gce.conf");
        names.sort();
        Ok(held.insert((Instant::now(), names.into())).1.clone())
    }
}
