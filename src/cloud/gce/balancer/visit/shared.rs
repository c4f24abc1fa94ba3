//! What Services share: the Nodes' health check with its firewall, the instance groups, and shared backend services.
//!
//! Each is read, made and deleted under a lock of its own. A Service has its scheme's finalizer before it asks for
//! one, and nothing is deleted while such a Service wants it. So a teardown cannot take away what another pass has
//! just provided but does not use yet, which is the one case that Compute's "in use" does not cover.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    rc::Rc,
};

use anyhow::{Context as _, Result};
use futures::future::join_all;
use tokio::{
    sync::{Mutex, MutexGuard},
    time::Instant,
};

use super::{Visit, apply::is_in_use};
use crate::cloud::{
    gce::{
        api::{Filter, Link},
        balancer::{
            claim::{Scheme, wants_balancer},
            fleet::Fleet,
            names::{Names, Owner},
            observe::{self, Purpose},
            plan::{Goal, Groups, Stages, Step, backend_service, check, firewall, members},
            resources::Named,
            wanted::{self, Affinity, Protocol},
        },
    },
    service::Service,
};

/// When each was last read and found, or put, in order.
type BackendServices = HashMap<Link, (Instant, Groups)>;

#[derive(Default)]
pub struct Shared {
    /// By scheme: when the check and its firewall were last read and found, or put, in order.
    probing: [Mutex<Option<Instant>>; 2],
    backend_services: Mutex<BackendServices>,
    groups: Mutex<Grouping>,
    doubted: Cell<Option<Instant>>,
    /// The UIDs of Services that still have the scheme's finalizer, but nothing of their own any more.
    left: RefCell<HashSet<(Scheme, String)>>,
    /// By scheme: whether what no Service wants has been looked for since the start.
    is_tidy: [Cell<bool>; 2],
    /// For a plan, in which Compute has no chance to refuse a delete: what is used by resources that will stay.
    pub pinned: RefCell<HashSet<Link>>,
    /// The count of the deletion brake's releases when it was last shown the groups of zones without Nodes.
    pub(super) read_all_zones: Cell<Option<u64>>,
    /// Zones whose group we have emptied.
    emptied: RefCell<BTreeSet<String>>,
}

#[derive(Default)]
struct Grouping {
    /// When all groups were last read, and what they have been brought to since.
    provided: Option<(Instant, Rc<Fleet>, Groups)>,
    /// Zones whose group we have filled. One that loses its last Node is emptied.
    zones: BTreeSet<String>,
    /// If the deletion brake has kept instances in a group: the count of its releases before that.
    braked: Option<u64>,
}

impl Shared {
    /// Voids all that was read so far.
    pub fn doubt(&self) {
        self.doubted.set(Some(Instant::now()));
    }

    fn is_fresh(&self, read: Instant, since: Instant) -> bool {
        since <= read && self.doubted.get().is_none_or(|doubted| doubted < read)
    }

    pub(super) fn has_emptied(&self, zone: &str) -> bool {
        self.emptied.borrow().contains(zone)
    }

    pub(super) fn leave(&self, scheme: Scheme, service: &Service) {
        self.left.borrow_mut().insert((scheme, service.uid.clone()));
    }

    /// For a Service that is wanted again before its teardown has ended.
    pub(super) fn rejoin(&self, scheme: Scheme, service: &Service) {
        self.left.borrow_mut().remove(&(scheme, service.uid.clone()));
    }

    pub(super) async fn backend_services_turn(&self) -> MutexGuard<'_, BackendServices> {
        self.backend_services.lock().await
    }
}

impl Visit<'_> {
    /// Puts in place what the Service shares, unless another pass has seen to that after `since`.
    pub(super) async fn provide_shared(&self, goal: Goal<'_>, since: Instant) -> Result<Groups> {
        let groups = async {
            match goal.names.scheme {
                Scheme::External => Ok(Groups::default()),
                Scheme::Internal => self.provide_groups(goal.names, since).await,
            }
        };
        let (probing, groups) = Box::pin(async { tokio::join!(self.provide_probing(goal, since), groups) }).await;
        let groups = probing.and(groups)?;
        if goal.wanted.shares_backend_service {
            Box::pin(self.provide_backend_service(goal, since)).await
        } else {
            Ok(groups)
        }
    }

    async fn provide_probing(&self, goal: Goal<'_>, since: Instant) -> Result<()> {
        if goal.wanted.check_owner() == Owner::Service {
            return Ok(());
        }
        let shared = &self.provider.shared;
        let mut provided = shared.probing[goal.names.scheme as usize].lock().await;
        if provided.is_some_and(|read| shared.is_fresh(read, since)) {
            return Ok(());
        }
        let links = (goal.names.check(Owner::Cluster), goal.names.probe_firewall(Owner::Cluster));
        let (read, (check, firewall)) = (Instant::now(), tokio::try_join!(self.get(&links.0), self.get(&links.1))?);
        let check = check::plan(goal, Owner::Cluster, check.as_ref());
        let firewall = firewall::plan(goal, firewall::Role::SharedProbe, firewall.as_ref())?;
        self.apply(&Stages::of(check.into_iter().chain(firewall))).await?;
        // Each Service that needs a refused rule is told so.
        *provided = (!self.was_refused.get()).then_some(read);
        Ok(())
    }

    async fn provide_backend_service(&self, goal: Goal<'_>, since: Instant) -> Result<Groups> {
        let (shared, link) = (&self.provider.shared, goal.backend_service());
        let mut provided = shared.backend_services.lock().await;
        let groups = self.provide_groups(goal.names, since).await?;
        if !provided.get(&link).is_some_and(|(read, had)| shared.is_fresh(*read, since) && *had == groups) {
            let (read, observed) = (Instant::now(), self.get(&link).await?);
            let kept = self.with_held_groups(goal.names, &groups, observed.as_ref()).await?;
            self.apply(&Stages::of(backend_service::plan(goal, &kept, observed.as_ref()))).await?;
            provided.insert(link, (read, groups.clone()));
        }
        Ok(groups)
    }

    /// Brings the groups to the newest Nodes. While the last reading is fresh, only zones that changed are read.
    pub(super) async fn provide_groups(&self, names: &Names<'_>, since: Instant) -> Result<Groups> {
        let (gce, shared) = (self.provider.gce, &self.provider.shared);
        let mut grouping = shared.groups.lock().await;
        let (fleet, now) = (self.fleet().await?, Instant::now());
        let releases = *self.pass.controller.brakes.backends.releases().borrow();
        let is_released = grouping.braked.take_if(|before| *before != releases).is_some();
        let provided = grouping.provided.take().filter(|(read, ..)| shared.is_fresh(*read, since) && !is_released);
        if let Some((_, _, groups)) = provided.as_ref().filter(|(_, had, _)| Rc::ptr_eq(had, &fleet)) {
            let groups = groups.clone();
            grouping.provided = provided;
            return Ok(groups);
        }

        let subnetwork = gce.subnetwork().await?.link();
        let zones = fleet.zones(subnetwork);
        let provided = provided.filter(|(_, had, _)| !fleet.has_reborn_since(had));
        let groups = if self.manages_groups() {
            let had = provided.as_ref().map(|(_, had, _)| had.zones(subnetwork)).unwrap_or_default();
            grouping.zones.extend(zones.keys().map(|zone| (*zone).to_owned()));
            let none = BTreeSet::new();
            let wanted = grouping.zones.iter().map(|zone| (zone.as_str(), zones.get(zone.as_str()).unwrap_or(&none)));
            let changed = wanted.filter(|(zone, members)| had.get(zone) != Some(*members));
            let braked = self.fill_groups_of(names, changed.collect()).await?;
            if !braked.is_empty() {
                grouping.braked = Some(releases);
            }
            let mut emptied = shared.emptied.borrow_mut();
            emptied
                .extend(grouping.zones.extract_if(.., |zone| !zones.contains_key(&**zone) && !braked.contains(zone)));
            emptied.retain(|zone| !grouping.zones.contains(zone));
            grouping.zones.iter().map(|zone| names.group(zone)).collect()
        } else {
            self.find_groups(names, &zones).await?
        };
        let groups = Rc::new(groups);
        grouping.provided = Some((provided.map_or(now, |(read, ..)| read), fleet.clone(), groups.clone()));
        Ok(groups)
    }

    pub(super) fn manages_groups(&self) -> bool {
        !self.provider.gce.config.has_alpha_feature("SkipIGsManagement")
    }

    /// Reads all groups before it changes one, for the deletion brake. Gives the zones in which that holds instances.
    async fn fill_groups_of(&self, names: &Names<'_>, zones: Vec<(&str, &BTreeSet<Link>)>) -> Result<Vec<String>> {
        let plan = async |&(zone, wanted): &(&str, &BTreeSet<Link>)| {
            let (compute, group) = (&self.provider.gce.compute, names.group(zone));
            let listed = compute.list_members(&group).await.with_context(|| format!("read {group}"))?;
            anyhow::Ok(members::of_group(&group, listed.map(BTreeSet::from_iter).as_ref(), wanted))
        };
        let plans = join_all(zones.iter().map(plan)).await;
        Box::pin(self.review_groups(names, plans.iter().flatten().collect())).await;
        let fill = async |(plan, (zone, _)): (Result<Stages>, &(&str, _))| {
            let plan = plan?;
            let is_braked = !self.held_in([&plan]).is_empty();
            self.apply(&plan).await.map(|()| is_braked.then(|| (*zone).to_owned()))
        };
        join_all(plans.into_iter().zip(&zones).map(fill)).await.into_iter().filter_map(Result::transpose).collect()
    }

    /// The groups that another controller keeps for the cluster.
    async fn find_groups(&self, names: &Names<'_>, zones: &BTreeMap<&str, BTreeSet<Link>>) -> Result<BTreeSet<Link>> {
        let (prefix, mut groups) = (names.group_name(), BTreeSet::new());
        for zone in zones.keys() {
            let collection = names.group(zone).siblings();
            let listed =
                self.provider.gce.compute.list::<Named>(&collection, Some(&Filter::name_starts_with(&prefix))).await;
            let listed = listed.with_context(|| format!("list the instance groups of {zone}"))?;
            groups.extend(
                listed
                    .iter()
                    .filter(|group| group.name.starts_with(&prefix))
                    .map(|group| collection.named(&group.name)),
            );
        }
        Ok(groups)
    }

    /// After an edit, deletes what the Service may have been the last to want. A crash can come between the two,
    /// so the first sync after a start looks too.
    pub(super) async fn tidy(&self, names: &Names<'_>) -> Result<()> {
        let is_tidy = &self.provider.shared.is_tidy[names.scheme as usize];
        let may_have_moved = self.has_written.get() && !self.service.ingress.is_empty();
        if is_tidy.replace(true) && !may_have_moved {
            return Ok(());
        }
        Box::pin(self.collect(names)).await.inspect_err(|_| is_tidy.set(false))
    }

    /// Deletes all that no Service wants and nothing else uses.
    pub(super) async fn collect(&self, names: &Names<'_>) -> Result<()> {
        if names.scheme == Scheme::External {
            return self.collect_probing(names).await;
        }
        self.collect_backend_services(names).await?;
        let (probing, groups) = tokio::join!(self.collect_probing(names), self.collect_groups(names));
        probing.and(groups)
    }

    async fn collect_probing(&self, names: &Names<'_>) -> Result<()> {
        let mut provided = self.provider.shared.probing[names.scheme as usize].lock().await;
        if self.is_wanted(names.scheme, |service| !service.is_local()).await {
            return Ok(());
        }
        *provided = None;
        let link = names.probe_firewall(Owner::Cluster);
        if self.delete_unless_in_use(names.check(Owner::Cluster)).await? {
            let firewall = observe::firewall(&self.provider.gce.compute, names, link.clone(), Purpose::Removal).await?;
            self.apply(&Stages::of(firewall.map(|_| Step::delete(link)))).await?;
        }
        Ok(())
    }

    async fn collect_backend_services(&self, names: &Names<'_>) -> Result<()> {
        let mut provided = self.provider.shared.backend_services.lock().await;
        for (protocol, affinity) in
            Protocol::ALL.into_iter().flat_map(|protocol| Affinity::ALL.map(|affinity| (protocol, affinity)))
        {
            let wants = |service: &Service| {
                wanted::shares_backend_service(service)
                    && (Protocol::of(service).ok(), Affinity::of(service)) == (Some(protocol), affinity)
            };
            if !self.is_wanted(Scheme::Internal, wants).await {
                let link = names.shared_backend_service(protocol, affinity);
                provided.remove(&link);
                self.delete_unless_in_use(link).await?;
            }
        }
        Ok(())
    }

    async fn collect_groups(&self, names: &Names<'_>) -> Result<()> {
        let mut grouping = self.provider.shared.groups.lock().await;
        if !self.manages_groups() || self.is_wanted(Scheme::Internal, |_| true).await {
            return Ok(());
        }
        *grouping = Grouping::default();
        let zones = self.provider.gce.region_zones().await?;
        let deleted = join_all(zones.iter().map(|zone| self.delete_unless_in_use(names.group(zone)))).await;
        deleted.into_iter().try_for_each(|outcome| outcome.map(drop))
    }

    /// A Service that is on its way out counts too: it will come here itself, and until then a delete is refused.
    async fn is_wanted(&self, scheme: Scheme, wants: impl Fn(&Service) -> bool) -> bool {
        let services = self.provider.services.snapshot().await;
        let mut left = self.provider.shared.left.borrow_mut();
        // Not at the end of a teardown: the cache shows the finalizer until the watch reports the deletion.
        left.retain(|(scheme, uid)| services.iter().any(|service| service.uid == *uid && scheme.marks(service)));
        // A dry run has set no finalizer.
        let is_marked = |service: &Service| {
            scheme.marks(service)
                || (self.pass.is_dry_run() && wants_balancer(service) && Scheme::of(service) == scheme)
        };
        let mut users =
            services.iter().filter(|service| is_marked(service) && !left.contains(&(scheme, service.uid.clone())));
        users.any(|service| !wants_balancer(service) || Scheme::of(service) != scheme || wants(service))
    }

    /// Whether it is gone. Ingresses, and load balancers that have lost their Service, may still use it.
    async fn delete_unless_in_use(&self, link: Link) -> Result<bool> {
        if self.provider.shared.pinned.borrow().contains(&link) {
            return Ok(false);
        }
        let found: Option<Named> = self.get(&link).await?;
        match self.apply(&Stages::of(found.map(|_| Step::delete(link)))).await {
            Err(error) if is_in_use(&error) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }
}
