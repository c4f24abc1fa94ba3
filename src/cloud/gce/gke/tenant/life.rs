//! One tenant from start to stop: the finalizer, the connection, the loops, and word of any trouble.

use std::{
    convert::Infallible,
    sync::{Arc, LazyLock},
    time::Duration,
};

use prometheus::IntGaugeVec;
use tracing::{info, warn};

use super::{
    Charter, Tenant, Tenants,
    object::ProviderConfig,
    record::{self, Trouble},
    settings,
};
use crate::{
    cloud::gce::api::TENANT_LABEL,
    runtime::{backoff::Backoff, client, metrics, metrics::Counted},
};

const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_mins(5));
/// For a write, which mostly fails because another controller was first.
const REWRITE: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(30));
const FAILED: &str = "ControllerFailedForTenant";

static TENANTS: LazyLock<IntGaugeVec> = LazyLock::new(|| metrics::GKE_TENANTS.register());

fn count(is_failing: bool) -> Counted {
    TENANTS.with_label_values(&["failing"]).add(0);
    Counted::new(&TENANTS, &[if is_failing { "failing" } else { "running" }])
}

impl Tenants<'_> {
    pub(super) async fn live(&self, charter: Charter, loops: &impl AsyncFn(&Tenant)) {
        let started = self.controller.shutdown.unless_requested(self.start(&charter)).await;
        let Some((tenant, lasting)) = started.flatten() else { return };
        info!(project = tenant.gce.project.id, "starting a tenant's controllers");
        tokio::select! {
            () = Box::pin(loops(&tenant)) => {}
            _ = Box::pin(self.watch_over(&charter.config, &tenant, lasting.as_ref())) => {}
        }
    }

    /// `None` for a tenant that is being deleted. Its loops have stopped, and its Nodes stay as they are.
    async fn start(&self, charter: &Charter) -> Option<(Tenant, Option<Trouble>)> {
        let (config, mut backoff) = (&charter.config, REWRITE);
        while let Err(error) = record::write_finalizer(config, self.controller).await {
            warn!(error = format!("{error:#}"), "cannot write the finalizer; retrying");
            let _counted = count(true);
            if !error.downcast_ref().is_some_and(client::Error::is_conflict) {
                self.controller.warn(config.reference(), FAILED, format!("Cannot {error:#}"));
            }
            backoff.wait().await;
        }
        if config.metadata.is_deleting() {
            info!("stopped a tenant's controllers");
            return None;
        }
        let mut backoff = RETRY;
        loop {
            let trouble = match self.connect(charter).await {
                Ok(started) => return Some(started),
                Err(trouble) => trouble,
            };
            let _counted = count(true);
            self.report(config, Some(&trouble)).await;
            backoff.wait().await;
        }
    }

    /// Wrong pod ranges keep only the allocator from running, so they come back beside the tenant.
    pub(super) async fn connect(&self, charter: &Charter) -> Result<(Tenant, Option<Trouble>), Trouble> {
        let Charter { config, takes_unlabelled } = charter;
        let tenancy = settings::tenancy(config).map_err(|error| Trouble::invalid(&error))?;
        let gce = if config.is_supervisor() {
            self.gce.fenced(tenancy.project_number.filter(|_| tenancy.project == self.gce.project.id))
        } else {
            self.gce.for_tenant(&tenancy).await.map_err(|error| Trouble::cannot_connect(&error))?
        };
        let part = |takes_unlabelled: bool| {
            let name = config.metadata.name.clone();
            self.nodes.part(move |node| node.labels.get(TENANT_LABEL).map_or(takes_unlabelled, |owner| owner == name))
        };
        let (ipam, trouble) = match settings::pod_ranges(&config.spec, self.ipam) {
            Ok(ipam) => (ipam, None),
            Err(error) => (None, Some(Trouble::invalid(&error))),
        };
        let (nodes, with_unlabelled) = (part(false), takes_unlabelled.then(|| part(true)));
        Ok((Tenant { name: config.metadata.name.clone(), gce, nodes, with_unlabelled, ipam }, trouble))
    }

    /// Keeps the condition true to the tenant's state while its loops run.
    async fn watch_over(&self, config: &Arc<ProviderConfig>, tenant: &Tenant, lasting: Option<&Trouble>) -> Infallible {
        let (compute, mut backoff) = (&tenant.gce.compute, RETRY);
        let mut failures = compute.token_failures();
        // The supervisor's token comes from gce.conf, and says nothing about its object.
        let has_own_token = !config.is_supervisor();
        let mut is_in_doubt = record::shows_trouble(config);
        loop {
            if is_in_doubt && has_own_token && lasting.is_none() {
                let _counted = count(true);
                // The outcome shows in `failures`.
                drop(compute.log_in().await);
            }
            let failure = failures.borrow_and_update().as_deref().filter(|_| has_own_token).map(Trouble::no_token);
            let trouble = lasting.or(failure.as_ref());
            let _counted = count(trouble.is_some());
            is_in_doubt = trouble.is_some();
            let is_settled = self.report(config, trouble).await && !is_in_doubt;
            if is_settled {
                backoff.reset();
            }
            tokio::select! {
                _ = failures.changed() => {}
                () = async { backoff.wait().await }, if !is_settled => {}
            }
        }
    }

    /// False if the condition could not be written.
    async fn report(&self, config: &Arc<ProviderConfig>, trouble: Option<&Trouble>) -> bool {
        if let Some(Trouble { message, .. }) = trouble {
            warn!(error = message, "a tenant's controllers cannot work; retrying");
            self.controller.warn(config.reference(), FAILED, message);
        }
        let latest = self.configs.get(&config.metadata.name).filter(|latest| latest.means_the_same(config));
        let outcome =
            record::write_condition(latest.as_ref().unwrap_or(config), trouble, self.controller, self.configs).await;
        outcome.inspect_err(|error| warn!(error = format!("{error:#}"), "cannot write the condition; retrying")).is_ok()
    }
}
