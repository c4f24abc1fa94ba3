//! Finds what this cluster made for Services that no longer want it.
//!
//! A name says which Service a resource was for, but not of which cluster. That shows only in what a load balancer
//! leads to: something that is named after the cluster's ID, or an instance of one of its Nodes.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use anyhow::{Context as _, Result};
use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Provider,
    claim::{CLEANUP, Scheme},
    names::{self, Names, Owner},
    plan::noun,
    wanted::{Affinity, Protocol},
};
use crate::{
    cloud::{
        gce::api::{Collection, Link, Locator},
        node::Nodes,
        service::{Service, is_balancer_name},
    },
    plan::Report,
};

pub struct Inventory {
    resources: Vec<Resource>,
    /// What is named after the cluster's ID.
    shared: HashMap<Link, Scheme>,
    group_name: Option<String>,
}

struct Resource {
    link: Link,
    /// As its description has it.
    service: Option<String>,
    uses: Vec<Link>,
    serves_a_node: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Listed {
    name: String,
    description: String,
    health_checks: Vec<Link>,
    instances: Vec<Link>,
    backends: Vec<Backend>,
    backend_service: Option<Link>,
}

#[derive(Deserialize)]
struct Backend {
    group: Option<Link>,
}

impl Inventory {
    pub async fn take(provider: &Provider<'_>, nodes: &Nodes) -> Result<Self> {
        let (gce, project) = (provider.gce, &provider.gce.project);
        let nodes = nodes.snapshot().await;
        let placed = nodes.iter().filter_map(|node| match gce.locate(node) {
            Ok(Locator::At(link)) => Some(link),
            _ => None,
        });
        let instances: HashSet<_> = placed.collect();
        let list = async |collection: Collection| {
            let (mut found, kind) = (Vec::new(), noun(&collection.named("")));
            let page = if kind == "target pool" { super::survey::pools_per_page(nodes.len()) } else { 500 };
            let each = |listed| found.push(Resource::new(&collection, listed, &instances));
            gce.compute.scan_in_pages_of(page, &collection, each).await.with_context(|| format!("list each {kind}"))?;
            anyhow::Ok(found)
        };
        let regional =
            ["forwardingRules", "addresses", "targetPools", "backendServices"].map(|kind| project.regional(kind));
        let global = [project.global("httpHealthChecks"), project.global("healthChecks"), project.shared("firewalls")];
        let resources = try_join_all(regional.into_iter().chain(global).map(list)).await?;

        let mut inventory =
            Self { resources: resources.into_iter().flatten().collect(), shared: HashMap::new(), group_name: None };
        let Some(id) = provider.cluster_id.read().await.context("read the cluster's ID")? else { return Ok(inventory) };
        for scheme in Scheme::ALL {
            let names = Names::new(project, &id, scheme, &Service::default());
            let probing = [names.check(Owner::Cluster), names.probe_firewall(Owner::Cluster)];
            inventory.shared.extend(probing.map(|link| (link, scheme)));
            for (protocol, affinity) in
                Protocol::ALL.into_iter().flat_map(|one| Affinity::ALL.map(|other| (one, other)))
            {
                inventory.shared.insert(names.shared_backend_service(protocol, affinity), Scheme::Internal);
            }
            inventory.group_name = Some(names.group_name());
        }
        Ok(inventory)
    }

    /// Gives what Compute would refuse to delete, because something that is no Service's uses it.
    pub fn report_orphans(&self, services: &[Arc<Service>], report: &Report) -> HashSet<Link> {
        // Whichever controller serves it: ingress-gce takes over the same names.
        let is_served = |service: &&Arc<Service>| {
            service.is_load_balancer()
                || service.has_finalizer(CLEANUP)
                || Scheme::ALL.iter().any(|scheme| scheme.marks(service))
        };
        let served: Vec<_> = services.iter().filter(is_served).collect();
        let wanted: HashSet<_> = served.iter().map(|service| service.balancer_name()).collect();
        let is_unwanted = |resource: &&Resource| resource.balancer().is_none_or(|name| !wanted.contains(name));
        let unwanted: Vec<_> = self.resources.iter().filter(is_unwanted).collect();

        let ours = unwanted.iter().filter(|resource| self.leads_to_the_cluster(resource));
        let lost: HashMap<_, _> = ours.filter_map(|resource| Some((resource.balancer()?, &resource.service))).collect();
        let is_needed =
            |scheme: Scheme| served.iter().any(|service| Scheme::of(service) == scheme || scheme.marks(service));
        for resource in &unwanted {
            let reason = match (resource.balancer().and_then(|name| lost.get(name)), self.shared.get(&resource.link)) {
                (Some(Some(service)), _) => format!("it was made for Service {service}, which is gone or was replaced"),
                (Some(None), _) => "it was made for a Service that is gone".into(),
                (None, Some(scheme)) if !is_needed(*scheme) => {
                    "it is shared, and no Service is left to share it".into()
                }
                (None, _) => continue,
            };
            report.orphan(noun(&resource.link), resource.link.name(), reason);
        }

        let mut pinned = HashSet::new();
        // What is shared stays only if it is pinned itself.
        let (shared, others): (Vec<&Resource>, Vec<_>) =
            unwanted.into_iter().partition(|resource| self.shared.contains_key(&resource.link));
        pinned.extend(others.iter().flat_map(|resource| resource.uses.clone()));
        for resource in shared {
            if pinned.contains(&resource.link) {
                pinned.extend(resource.uses.clone());
            }
        }
        pinned
    }

    fn leads_to_the_cluster(&self, resource: &Resource) -> bool {
        let is_ours = |link: &Link| {
            self.shared.contains_key(link)
                || (link.kind() == "instanceGroups" && Some(link.name()) == self.group_name.as_deref())
        };
        resource.serves_a_node || resource.uses.iter().any(is_ours)
    }
}

impl Resource {
    fn new(collection: &Collection, listed: Listed, nodes: &HashSet<Link>) -> Self {
        let Listed { name, description, health_checks, instances, backends, backend_service } = listed;
        let description: Value = serde_json::from_str(&description).unwrap_or_default();
        let groups = backends.into_iter().filter_map(|backend| backend.group);
        Self {
            link: collection.named(&name),
            service: description["kubernetes.io/service-name"].as_str().map(Into::into),
            uses: health_checks.into_iter().chain(groups).chain(backend_service).collect(),
            serves_a_node: instances.iter().any(|instance| nodes.contains(instance)),
        }
    }

    fn balancer(&self) -> Option<&str> {
        names::balancer_in(self.link.name()).filter(|name| is_balancer_name(name))
    }
}
