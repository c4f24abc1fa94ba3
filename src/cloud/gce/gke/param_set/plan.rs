//! The writes that one `GKENetworkParamSet` and the Networks that name it need.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use anyhow::{Context as _, Result, bail};
use ipnet::IpNet;
use serde_json::{Value, json};

use super::check::{self, Fault, Found, OUR_WORDING};
use crate::{
    cloud::gce::gke::{
        objects::{NETWORKS, Network, ParamSet, Params, RangeNames, SETS},
        write::Write,
    },
    runtime::{
        conditions::{Condition, Conditions as _, Truth},
        object::Meta,
        patch,
    },
};

pub const FINALIZER: &str = "networking.gke.io/gnp-controller";
pub const DEFAULT: &str = "default";
pub const READY: &str = "Ready";
const PARAMS_READY: &str = "ParamsReady";
const ADDON_MODE: &str = "addonmanager.kubernetes.io/mode";

/// What a set is judged against, apart from the cloud.
pub struct Scene<'a> {
    pub cluster_vpc: &'a str,
    pub sets: &'a [Arc<ParamSet>],
    /// Those that name the set.
    pub networks: &'a [Arc<Network>],
    /// The generation of each object that was there at the start, by UID.
    pub inherited: &'a HashMap<String, i64>,
}

/// Whether its spec is ours to write. In the mode `Reconcile`, the add-on manager would write it back.
pub fn describes_the_cluster(set: &ParamSet) -> bool {
    set.name() == DEFAULT && set.metadata.labels.get(ADDON_MODE).is_none_or(|mode| mode != "Reconcile")
}

/// Completes the spec of the default set, whose VPC and subnetwork `place` holds.
pub fn default_params(place: Params, found: &Found, cluster_cidr: IpNet, pools: &BTreeSet<String>) -> Result<Params> {
    let name = &place.vpc_subnet;
    let Found::Both(subnet) = found else {
        bail!("the cloud lacks the cluster's network {} or its subnetwork {name}: check gce.conf", place.vpc);
    };
    let own = subnet.secondary_ip_ranges.iter().find(|range| range.ip_cidr_range.parse() == Ok(cluster_cidr));
    let own =
        own.with_context(|| format!("no secondary range of subnetwork {name} is --cluster-cidr {cluster_cidr}"))?;
    let others = pools.iter().filter(|name| **name != own.range_name);
    let names = [&own.range_name].into_iter().chain(others).cloned().collect();
    Ok(Params { pod_ranges: RangeNames { names }, ..place })
}

pub fn hold(set: &ParamSet) -> Option<Write> {
    let add = || Write::new(SETS, set, with_finalizer(&set.metadata));
    (!set.metadata.has_finalizer(FINALIZER)).then(add)
}

/// For a set that is being deleted. `user` is the Network in its status, if that exists, and `naming` are all
/// that name it.
pub fn release(set: &ParamSet, user: Option<&Network>, naming: &[Arc<Network>]) -> Option<Write> {
    let is_served = |network: &Arc<Network>| {
        network.status.conditions.is(PARAMS_READY, Truth::True)
            && check::suits(network.spec.kind, set.name(), &set.spec).is_ok()
    };
    // If the set has never served one, a Network's condition is about the set that it named before.
    let is_used = user.is_some_and(|network| network.set_name() == Some(set.name()))
        || (!set.status.network_name.is_empty() && naming.iter().any(is_served));
    let remove = || Write::new(SETS, set, patch::remove_finalizer(&set.metadata, FINALIZER));
    (set.metadata.has_finalizer(FINALIZER) && !is_used).then(remove)
}

fn with_finalizer(meta: &Meta) -> Value {
    if meta.has_finalizer(FINALIZER) { json!({}) } else { patch::add_finalizer(meta, FINALIZER) }
}

impl Scene<'_> {
    pub fn missing(&self, name: &str) -> Vec<Write> {
        let gone = check::fault("GNPDeleted", format!("spec.parametersRef.name: there is no {} {name:?}", SETS.name));
        self.networks.iter().filter_map(|network| self.tell(network, &gone)).collect()
    }

    /// `found` is `None` for a set that its fields alone decide.
    pub fn users(&self, set: &ParamSet, found: Option<&Found>) -> Vec<Write> {
        let verdict = check::fields(&set.spec).and_then(|()| {
            let Some(found) = found else { return Ok(Vec::new()) };
            let subnet = check::place(&set.spec, found)?;
            check::ranges(&set.spec, subnet)?;
            if set.spec.is_device() {
                check::device(set, self.cluster_vpc, self.sets)?;
            }
            Ok(subnet.pod_cidrs(&set.spec))
        });
        hold(set).into_iter().chain(self.report(set, &set.spec, verdict)).collect()
    }

    /// A node pool's range may be in another subnetwork, so one that the cluster's lacks is no fault.
    pub fn clusters(&self, set: &ParamSet, mut params: Params, found: &Found) -> Vec<Write> {
        let sorted = |params: &Params| params.pod_ranges.names.iter().cloned().collect::<BTreeSet<_>>();
        let (mut writes, mut networks) = (Vec::new(), self.networks.to_vec());
        if sorted(&params) == sorted(&set.spec) {
            params.pod_ranges.clone_from(&set.spec.pod_ranges);
        } else {
            // This is how GKE's network controller learns to route other ranges. It comes before the spec, so that a
            // crash between the two cannot lose it.
            let changing = check::fault("GNPParamsNotReady", "spec.podIPv4Ranges of the default set is changing");
            for network in &mut networks {
                if let Some(write) = self.tell(network, &changing) {
                    *network = Arc::new(network.patched(&write.patch));
                    writes.push(write);
                }
            }
        }
        let mut edit = with_finalizer(&set.metadata);
        patch::apply(&mut edit, &addon_marks());
        edit["spec"] = json!({
            "vpc": params.vpc,
            "vpcSubnet": params.vpc_subnet,
            "podIPv4Ranges": { "rangeNames": params.pod_ranges.names },
            "deviceMode": null,
            "networkAttachment": null,
        });
        if set.patched(&edit) != *set {
            writes.push(Write::new(SETS, set, edit));
        }
        let verdict = check::place(&params, found).map(|subnet| subnet.pod_cidrs(&params));
        writes.extend(Scene { networks: &networks, ..*self }.report(set, &params, verdict));
        writes
    }

    /// The set comes first: its `networkName` keeps it from going once a Network relies on it.
    fn report(&self, set: &ParamSet, params: &Params, verdict: Result<Vec<String>, Fault>) -> Vec<Write> {
        let (mut status, mut writes) = (set.status.clone(), Vec::new());
        let verdict = verdict.map(|blocks| status.pod_cidrs.blocks = blocks);
        self.note(&mut status.conditions, &set.metadata, (READY, "GNPReady"), &verdict);
        // An invalid set leaves its Networks as they are: their pods go on running.
        if verdict.is_ok() {
            let fit = |network: &Network| check::suits(network.spec.kind, set.name(), params);
            let users = self.networks.iter().filter(|network| fit(network).is_ok());
            if let Some(user) = users.min_by_key(|network| network.name() != set.status.network_name) {
                status.network_name = user.name().into();
            }
            writes.extend(self.networks.iter().filter_map(|network| self.tell(network, &fit(network))));
        }
        if status != set.status {
            let blocks = &status.pod_cidrs.blocks;
            let status = json!({
                "conditions": status.conditions,
                "networkName": status.network_name,
                "podCIDRs": (!blocks.is_empty()).then(|| json!({ "cidrBlocks": blocks })),
            });
            writes.insert(0, Write::new(SETS, set, json!({ "status": status })));
        }
        writes
    }

    fn tell(&self, network: &Network, verdict: &Result<(), Fault>) -> Option<Write> {
        let mut conditions = network.status.conditions.clone();
        self.note(&mut conditions, &network.metadata, (PARAMS_READY, "GNPParamsReady"), verdict);
        let write = || Write::new(NETWORKS, network, json!({ "status": { "conditions": conditions } }));
        (conditions != network.status.conditions).then(write)
    }

    /// The Go program's words for the same fault stay until the object is edited, so that a takeover writes nothing.
    fn note(&self, held: &mut Vec<Condition>, meta: &Meta, (kind, success): (&str, &str), verdict: &Result<(), Fault>) {
        let Err(Fault { reason, message }) = verdict else {
            return held.set(Condition::new(kind, Truth::True, success, ""));
        };
        let is_said = held.find(kind).is_some_and(|old| {
            old.status == Truth::False && old.reason == *reason && !old.message.starts_with(OUR_WORDING)
        });
        if !is_said || self.inherited.get(&meta.uid) != Some(&meta.generation) {
            held.set(Condition::new(kind, Truth::False, reason, message));
        }
    }
}

fn addon_marks() -> Value {
    let annotations =
        json!({ "components.gke.io/layer": "addon", "components.gke.io/component-name": "cloud-controller-manager" });
    json!({ "metadata": { "labels": { ADDON_MODE: "EnsureExists" }, "annotations": annotations } })
}
