//! GKE's tenants: a set of Node loops for each `ProviderConfig`, in its project and with its credentials.
//!
//! All tenants share one watch on Nodes and one on `ProviderConfigs`. A tenant is one future, which is dropped and made
//! anew when its object changes, so nothing that it knew or held outlives the settings that it came from.

mod life;
mod object;
mod once;
mod record;
mod settings;

use std::{collections::HashMap, sync::Arc};

use futures::{
    StreamExt as _,
    future::{AbortHandle, abortable},
    stream::FuturesUnordered,
};
use tracing::{Instrument as _, info_span};

pub use self::object::{PROVIDER_CONFIGS, ProviderConfig, definition};
use crate::cloud::{
    Controller, Feed,
    gce::{
        api::{Gce, TENANT_LABEL},
        ipam,
    },
    node::Nodes,
};

pub struct Tenants<'a> {
    /// The project of gce.conf.
    pub gce: &'a Gce,
    pub nodes: &'a Nodes,
    pub configs: &'a Feed<ProviderConfig>,
    /// Writes the `ProviderConfigs`, and the Events about them.
    pub controller: &'a Controller,
    pub ipam: &'a ipam::Flags,
}

/// What a tenant's loops work with.
pub struct Tenant {
    pub name: String,
    pub gce: Gce,
    /// Those that carry its label.
    pub nodes: Nodes,
    /// For the first supervisor: its own, and those that carry no tenant's label.
    pub with_unlabelled: Option<Nodes>,
    pub ipam: Option<ipam::Settings>,
}

/// What a tenant is started from.
#[derive(Clone)]
struct Charter {
    config: Arc<ProviderConfig>,
    takes_unlabelled: bool,
}

/// The Nodes that are no tenant's.
pub fn unlabelled(nodes: &Nodes) -> Nodes {
    nodes.part(|node| !node.labels.has(TENANT_LABEL))
}

impl Tenants<'_> {
    /// Calls `loops` for each valid tenant. Ends at shutdown, once they have.
    pub async fn run(&self, loops: impl AsyncFn(&Tenant)) {
        let (changes, mut lives) = (self.configs.changes(), FuturesUnordered::new());
        let mut running = HashMap::<String, (Charter, AbortHandle)>::new();
        while let Some(mut wanted) = self.controller.shutdown.unless_requested(self.charters()).await {
            running.retain(|name, (old, life)| {
                let is_same = |new: &Charter| {
                    new.config.means_the_same(&old.config) && new.takes_unlabelled == old.takes_unlabelled
                };
                wanted.get(name).is_some_and(is_same) || {
                    life.abort();
                    false
                }
            });
            wanted.retain(|name, _| !running.contains_key(name));
            for (name, charter) in wanted {
                let span = info_span!("tenant", tenant = name);
                let (life, handle) = abortable(Box::pin(self.live(charter.clone(), &loops)).instrument(span));
                lives.push(life);
                running.insert(name, (charter, handle));
            }
            tokio::select! {
                biased;
                () = self.controller.shutdown.requested() => break,
                _ = changes.take() => {}
                () = async { while lives.next().await.is_some() {} std::future::pending().await } => {}
            }
        }
        while lives.next().await.is_some() {}
    }

    /// By name. Only one supervisor gets the unlabelled Nodes: two allocators could give out one range twice.
    async fn charters(&self) -> HashMap<String, Charter> {
        let configs = self.configs.snapshot().await;
        let heir = configs.iter().position(|config| {
            config.is_supervisor() && !config.metadata.is_deleting() && settings::tenancy(config).is_ok()
        });
        let charter = |(index, config): (usize, Arc<ProviderConfig>)| {
            (config.metadata.name.clone(), Charter { config, takes_unlabelled: heir == Some(index) })
        };
        configs.into_iter().enumerate().map(charter).collect()
    }
}
