//! Keeps projects apart in a cluster whose Nodes live in several.

use anyhow::{Context as _, Result, ensure};
use reqwest::Url;

use super::{
    Compute, Config, Gce, Link, Project,
    config::TokenSource,
    credentials::Credentials,
    instance::split,
    project::{is_number, name_of},
};
use crate::cloud::node::Node;

/// Names the `ProviderConfig` that a Node belongs to.
pub const TENANT_LABEL: &str = "tenancy.gke.io/provider-config";

/// What a tenant has in place of gce.conf's settings. It has no `Debug`, like [`Config`].
pub struct Tenancy {
    pub project: String,
    pub project_number: Option<u64>,
    pub network: Option<Link>,
    pub subnetwork: Option<Link>,
    pub token_url: Url,
    pub token_body: String,
}

/// Behind it, a Node whose provider ID names another project is not looked up at all: an instance of the same name
/// here would not be its own.
pub(super) struct Fence {
    /// As a `ProviderConfig` states it. Nothing ties it to the project, so it serves to find and never to delete.
    project_number: Option<u64>,
}

impl Gce {
    /// The same project and client, for the Nodes that are no tenant's.
    pub fn fenced(&self, project_number: Option<u64>) -> Self {
        let fence = Some(Fence { project_number });
        Self {
            fence,
            ..Self::new(self.config.clone(), self.project.clone(), self.compute.clone(), self.access.clone())
        }
    }

    /// Its token, connections, rate limit and memory of instances are its own. The instance's token is shared.
    pub async fn for_tenant(&self, tenancy: &Tenancy) -> Result<Self> {
        let access = &self.access;
        let config = Config {
            project_id: Some(tenancy.project.clone()),
            subnetwork_name: tenancy.subnetwork.as_ref().map(Link::to_string),
            token_source: TokenSource::Url(tenancy.token_url.clone()),
            token_body: tenancy.token_body.clone(),
            ..self.config.clone()
        };
        let source = if self.config.is_operators { &self.config } else { &config };
        let transports = access.transports.apart();
        let credentials = Credentials::new(source, access.account.clone(), &transports)?;
        let http = transports.to(&access.endpoint)?;
        let compute = Compute::new(http, &access.endpoint, credentials, access.options).confined_to(&tenancy.project);
        if is_number(&tenancy.project) {
            compute.log_in().await.context("spec.authSpec")?;
        }
        let id = name_of(tenancy.project.clone(), &compute).await?;
        // Provider IDs are for good, so none is made from a number.
        ensure!(!is_number(&id), "spec.projectID: cannot read the ID of project {id}: write that in its place");
        let compute = compute.confined_to(&id);

        let network = tenancy.network.as_ref().unwrap_or(&self.project.network).clone();
        let project = Project { id, network_project: network.project_id().into(), network, ..self.project.clone() };
        let fence = Some(Fence { project_number: tenancy.project_number });
        Ok(Self { fence, ..Self::new(config, project, compute.into(), access.clone()) })
    }

    pub(super) fn is_own(&self, project: &str) -> bool {
        let number = self.fence.as_ref().and_then(|fence| fence.project_number);
        self.is_certainly_own(project) || number.is_some_and(|number| project == number.to_string())
    }

    /// By its ID, or by the number that the ID was read from.
    fn is_certainly_own(&self, project: &str) -> bool {
        project == self.project.id || self.config.project_id.as_deref() == Some(project)
    }

    /// A tenant's Node that is not known to be in this project, whose routes and load balancers cannot reach it.
    pub fn is_elsewhere(&self, node: &Node) -> bool {
        node.labels.has(TENANT_LABEL) && (node.provider_id.is_none() || self.ignored_project(node).is_some())
    }

    /// Among tenants, an instance that was not found is gone only if its provider ID names the project that was asked.
    /// A label or a `ProviderConfig` can be wrong, or late.
    pub fn check_tenancy(&self, node: &Node) -> Result<()> {
        if self.fence.is_none() && !node.labels.has(TENANT_LABEL) {
            return Ok(());
        }
        let own = &self.project.id;
        let unplaced = || format!("project {own} has no such instance, and the Node has no spec.providerID");
        let [project, ..] = split(node.provider_id.as_deref().with_context(unplaced)?)?;
        let was_asked = self.access.options.multi_project || self.is_certainly_own(project);
        ensure!(was_asked, "spec.providerID names project {project}, not {own}");
        Ok(())
    }
}
