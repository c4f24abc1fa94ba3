//! One pass over one Service, around the product's part of it.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    Depth, Ensured, Job, Kind, Product, Shared,
    annotations::{self, ADDRESS_TYPE, Annotations, BACKEND_LABEL, REMOVE_UNSCHEDULED_BACKEND},
    backends::{Host, Known, Roster},
    claim, hash,
};
use crate::{
    cloud::{
        alibaba::metrics::{self, BALANCER_LATENCY, BALANCER_RESULTS},
        node::Node,
        service::{Balancers, Claim, Pass, Service, Task, Update},
    },
    plan::Report,
    runtime::{backoff::Backoff, digest::fingerprint},
};

const HASH_LABEL: &str = "service.beta.kubernetes.io/hash";
pub const ID_LABEL: &str = "service.k8s.alibaba/loadbalancer-id";
pub const SECURITY_GROUP_LABEL: &str = "service.k8s.alibaba/security-group-id";
const SYNC_FAILED: &str = "SyncLoadBalancerFailed";
const MISSING_INTERFACE_RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_mins(5));
/// In one Event.
const MOST_ADDRESSES: usize = 20;

pub struct Reconciler<'a, P: Product> {
    shared: &'a Shared<'a>,
    product: P,
    /// By the Service's key. A pass takes its own out, and puts it back.
    histories: RefCell<HashMap<String, History<P::Memory>>>,
}

struct History<M> {
    uid: String,
    /// A full pass began and did not end well. Even if the Service goes back to what the hash says, one is owed.
    is_half_changed: bool,
    is_sync_failing: bool,
    /// When the passes that have been failing began.
    since: Option<Instant>,
    interface_retry: Backoff,
    settled: Option<Settled<M>>,
}

/// What a good pass left in the cloud. A digest stands for the backends, so that no Service holds a list of nodes.
struct Settled<M> {
    /// `None` if the deletion brake has left more than is wanted.
    groups: Option<u64>,
    is_whole: bool,
    interfaces: Known,
    memory: M,
}

impl<'a, P: Product> Reconciler<'a, P> {
    pub fn new(shared: &'a Shared<'a>, product: P) -> Self {
        Self { shared, product, histories: RefCell::default() }
    }

    fn take_history(&self, service: &Service) -> History<P::Memory> {
        let held = self.histories.borrow_mut().remove(&service.key());
        held.filter(|history| history.uid == service.uid).unwrap_or_else(|| History {
            uid: service.uid.clone(),
            is_half_changed: false,
            is_sync_failing: false,
            since: None,
            interface_retry: MISSING_INTERFACE_RETRY,
            settled: None,
        })
    }

    async fn maintain(&self, pass: &Pass<'_, Host>, job: &Job<'_>, history: &mut History<P::Memory>) -> Result<()> {
        let (Shared { workloads, interfaces, .. }, service) = (self.shared, job.service);
        // Taken, so that a failure drops it. Only a change of backends may trust it.
        let settled = history.settled.take().filter(|_| pass.task == Task::Backends);
        let depth = history.depth(pass);
        if pass.task == Task::Sync {
            job.annotations.remarks().into_iter().for_each(|(reason, note)| pass.warn(reason, note));
        }
        pass.update(Update { hold: vec![P::KIND.finalizer()], ..Update::default() }).await?;
        if depth == Depth::Full {
            job.annotations.check_numbers()?;
        }

        let gathered = workloads.gather(service).await?;
        let unknown = Known::default();
        let known = settled.as_ref().map_or(&unknown, |settled| &settled.interfaces);
        let roster =
            Roster::draw_up(job, self.product.slots(job)?, &pass.backends(), &gathered, interfaces, known).await?;
        let (groups, is_whole) = (fingerprint(&roster.groups), roster.invalid.is_empty());
        let was_whole = settled.as_ref().map_or(pass.task == Task::Sweep, |settled| settled.is_whole);

        let (memory, published) = match settled.filter(|_| depth != Depth::Full) {
            Some(settled) if settled.groups == Some(groups) => (settled.memory, None),
            settled => {
                announce_gaps(pass, &roster);
                history.is_half_changed |= depth == Depth::Full;
                let Ensured { id, ingress, mut labels, memory } =
                    self.product.ensure(job, depth, &roster.groups, settled.map(|settled| settled.memory)).await?;
                labels.push((ID_LABEL, Some(id.clone())));
                labels.extend((depth == Depth::Full).then(|| (HASH_LABEL, Some(hash::of(service)))));
                (memory, Some((id, Update { labels, ingress, ..Update::default() })))
            }
        };
        // What is published on the Service and its Pods speaks for all that it asks.
        if depth != Depth::Existing {
            workloads.set_gates(service, &gathered, &roster.verdicts, pass.controller.mode).await?;
            if let Some((id, update)) = published {
                pass.update(update).await?;
                history.is_half_changed &= depth != Depth::Full;
                if job.is_preserved() {
                    pass.warn(
                        "PreservedOnDelete",
                        format!("Load balancer [{id}] will be kept when the Service is deleted"),
                    );
                }
                if is_whole && !was_whole {
                    pass.inform("EnsuredLoadBalancer", format!("Ensured load balancer [{id}]"));
                }
            }
        }
        if is_whole {
            history.interface_retry.reset();
        } else {
            pass.look_again(history.interface_retry.fail());
        }
        let groups = (!pass.is_braked()).then_some(groups);
        history.settled = Some(Settled { groups, is_whole, interfaces: roster.known, memory });
        Ok(())
    }

    async fn tear_down(&self, pass: &Pass<'_, Host>, job: &Job<'_>) -> Result<()> {
        if claim::has_given_up_its_balancer(job.service) {
            self.product.tear_down(job).await?;
        } else {
            let id = job.service.labels.get(ID_LABEL).map_or("", String::as_str);
            let note =
                format!("The Service no longer asks for a {}, and [{id}] is left as it is: delete it by hand", P::KIND);
            pass.warn("PreservedOnDelete", note);
        }
        let labels = [HASH_LABEL, ID_LABEL, SECURITY_GROUP_LABEL].map(|label| (label, None)).into();
        let release = vec![P::KIND.finalizer()];
        pass.update(Update { labels, ingress: Some(Vec::new()), release, ..Update::default() }).await?;
        pass.inform("CleanLoadBalancer", "Cleaned up the load balancer");
        Ok(())
    }
}

impl<M> History<M> {
    fn depth(&self, pass: &Pass<'_, Host>) -> Depth {
        let is_current = !self.is_half_changed && is_served(&pass.service);
        match pass.task {
            // The Go program's dry run compares everything. A plan shows what a start would do.
            _ if pass.is_dry_run() && Report::current().is_none() => Depth::Full,
            _ if is_current => Depth::Backends,
            Task::Sweep => Depth::Backends,
            Task::Backends if self.is_sync_failing => Depth::Existing,
            _ => Depth::Full,
        }
    }
}

impl<P: Product> Balancers for Reconciler<'_, P> {
    type Backend = Host;

    fn claim(&self, service: &Service) -> Claim {
        P::KIND.claim(service, self.shared.account.gates)
    }

    fn backend(&self, node: &Node) -> Option<Host> {
        Host::of(node)
    }

    fn follows_nodes(&self, service: &Service) -> bool {
        let (account, given) = (self.shared.account, Annotations::new(service, P::KIND));
        let picks_nodes = given.text(&BACKEND_LABEL).or(given.text(&REMOVE_UNSCHEDULED_BACKEND)).is_some();
        let is_filtered = account.gates.filters_node_changes && service.is_local() && !picks_nodes;
        !is_filtered && !annotations::is_eni(service, account.defaults_to_eni)
    }

    fn is_served(&self, service: &Service) -> bool {
        is_served(service)
    }

    async fn reconcile(&self, pass: &Pass<'_, Host>) -> Result<()> {
        let job = Job::new(P::KIND, pass, self.shared.account, &self.shared.precheck);
        let is_tear_down = pass.task == Task::TearDown;
        if !is_tear_down
            && P::KIND == Kind::Clb
            && job.account.forbids_public_clb
            && !job.annotations.is(&ADDRESS_TYPE, "intranet")
        {
            // No retry would help.
            let refusal =
                job.annotations.refuse(&ADDRESS_TYPE, "the cloud config's disablePublicSLB allows only `intranet`");
            pass.warn(SYNC_FAILED, refusal.to_string());
            return Ok(());
        }
        let mut history = self.take_history(job.service);
        let since = *history.since.get_or_insert_with(Instant::now);
        let outcome =
            if is_tear_down { self.tear_down(pass, &job).await } else { self.maintain(pass, &job, &mut history).await };
        measure(P::KIND, pass, since, outcome.is_ok());
        if pass.task == Task::Sync {
            history.is_sync_failing = outcome.is_err();
        }
        history.since.take_if(|_| outcome.is_ok());
        if !(is_tear_down && outcome.is_ok()) {
            self.histories.borrow_mut().insert(job.service.key(), history);
        }
        outcome
    }

    fn failure_reason(&self, task: Task) -> &'static str {
        if task == Task::TearDown { "CleanLoadBalancerFailed" } else { SYNC_FAILED }
    }

    async fn begin_sweep(&self) -> Result<()> {
        // A Service whose finalizer was taken off by hand has had no teardown.
        self.histories.borrow_mut().retain(|key, _| self.shared.services.get(key).is_some());
        Ok(())
    }
}

/// A Service that comes back from a backup has its labels, and neither a status nor a load balancer.
fn is_served(service: &Service) -> bool {
    !service.ingress.is_empty() && service.labels.get(HASH_LABEL).is_some_and(|label| hash::matches(service, label))
}

fn announce_gaps(pass: &Pass<'_, Host>, roster: &Roster<'_>) {
    let list = |addresses: &BTreeSet<IpAddr>| {
        addresses.iter().take(MOST_ADDRESSES).map(ToString::to_string).collect::<Vec<_>>().join(", ")
    };
    if roster.groups.iter().any(|group| group.backends.is_empty()) {
        pass.inform("UnAvailableLoadBalancer", "There are no available backends for the load balancer");
    }
    if !roster.outside.is_empty() {
        pass.inform(
            "SkipSyncBackends",
            format!("Leaving out pods that are outside the VPC: {}", list(&roster.outside)),
        );
    }
    if !roster.invalid.is_empty() {
        let note = format!(
            "No backend is removed or reweighed until these pods have a network interface: {}",
            list(&roster.invalid)
        );
        pass.warn("SkipSyncBackends", note);
    }
}

fn measure(kind: Kind, pass: &Pass<'_, Host>, since: Instant, has_succeeded: bool) {
    let verb = match pass.task {
        Task::TearDown => "Deletion",
        _ if pass.service.ingress.is_empty() => "Creation",
        _ => "Update",
    };
    let (kind, verb) = if kind == Kind::Clb { ("CLBType", verb) } else { ("NLBType", "reconcile") };
    BALANCER_RESULTS.with_label_values(&[kind, verb, if has_succeeded { "Success" } else { "Fail" }]).inc();
    if has_succeeded {
        metrics::observe(&BALANCER_LATENCY, &[kind, verb], since);
    }
}
