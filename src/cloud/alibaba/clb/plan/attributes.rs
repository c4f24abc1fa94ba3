//! The load balancer's own attributes and tags.

use anyhow::Result;

use super::Lane;
use crate::cloud::alibaba::{
    balancer::{
        Request,
        annotations::{NETWORK_TYPE, Place},
        tags,
    },
    clb::{
        live::{Balancer, Values},
        step::{Modification, Step},
        wanted::{DEFAULT_SPEC, Wanted},
    },
};

const FIXED: [&str; 7] =
    ["AddressType", "AddressIPVersion", "ResourceGroupId", "MasterZoneId", "SlaveZoneId", "Address", "NetworkType"];
/// A load balancer with this many is not given the tag that marks it.
const TAG_QUOTA: usize = 10;

pub fn plan(wanted: &Wanted<'_>, live: &Balancer) -> Lane {
    let asked = |name: &str| wanted.attributes.get(name).map(String::as_str);
    let changed = |name: &str| asked(name).filter(|value| *value != live.get(name));
    let mut steps = Vec::new();

    if let Some(charge) = changed("InstanceChargeType") {
        let spec =
            (charge == "PayBySpec").then(|| ("LoadBalancerSpec", asked("LoadBalancerSpec").unwrap_or(DEFAULT_SPEC)));
        steps.push(modify(Modification::InstanceChargeType, [("InstanceChargeType", charge)].into_iter().chain(spec)));
    } else if let Some(spec) = changed("LoadBalancerSpec").filter(|_| live.get("InstanceChargeType") == "PayBySpec") {
        steps.push(modify(Modification::Spec, [("LoadBalancerSpec", spec)]));
    }
    let (charge, bandwidth) = (changed("InternetChargeType"), changed("Bandwidth"));
    let bandwidth = bandwidth.filter(|_| asked("InternetChargeType") == Some("paybybandwidth"));
    if charge.or(bandwidth).is_some() && live.get("AddressType") == "internet" {
        let both = [("InternetChargeType", charge), ("Bandwidth", bandwidth)];
        steps.push(modify(
            Modification::InternetSpec,
            both.map(|(name, value)| (name, value.unwrap_or(live.get(name)))),
        ));
    }
    for (modification, name) in [
        (Modification::DeleteProtection, "DeleteProtection"),
        (Modification::ConsoleProtection, "ModificationProtectionStatus"),
        (Modification::Name, "LoadBalancerName"),
    ] {
        steps.extend(changed(name).map(|value| modify(modification, [(name, value)])));
    }

    let request = wanted.request;
    let (mut set, unset) = tags::diff(&request.additional_tags(), &live.tags);
    let (key, value) =
        if request.reused().is_some() { (tags::REUSED, "true") } else { (tags::OWNER, &*request.default_name) };
    if !live.tags.contains_key(key) && live.tags.len() - unset.len() < TAG_QUOTA {
        set.insert(key.into(), value.into());
    }
    // Those that go may be making room.
    steps.extend((!unset.is_empty()).then_some(Step::Untag(unset)));
    // The mark comes first, so that a new name never leaves the load balancer with neither.
    let at = if set.contains_key(tags::OWNER) { 0 } else { steps.len() };
    steps.splice(at..at, (!set.is_empty()).then_some(Step::Tag(set)));
    steps
}

pub fn release(request: &Request<'_>, live: &Balancer) -> Lane {
    let mut steps = Vec::new();
    if live.get("DeleteProtection") == "on" {
        steps.push(modify(Modification::DeleteProtection, [("DeleteProtection", "off")]));
    }
    if !request.is_preserved() {
        steps.push(Step::Delete);
        return steps;
    }
    if live.get("ModificationProtectionStatus") == "ConsoleProtection" {
        steps.push(modify(Modification::ConsoleProtection, [("ModificationProtectionStatus", "NonProtection")]));
    }
    // Last, since it is found by them.
    let marks: Vec<_> = request
        .own_tags()
        .into_iter()
        .filter(|(key, value)| live.tags.get(key) == Some(value))
        .map(|(key, _)| key)
        .collect();
    steps.extend((!marks.is_empty()).then_some(Step::Untag(marks)));
    steps
}

pub fn check_fixed_attributes(wanted: &Wanted<'_>, live: &Balancer) -> Result<()> {
    for name in FIXED {
        let is = Some(live.get(name)).filter(|is| !is.is_empty() || name != "AddressIPVersion").unwrap_or("ipv4");
        if wanted.attributes.get(name).is_some_and(|asked| asked != is) {
            let annotation = Place::Clb.annotation_for(name).unwrap_or(&NETWORK_TYPE);
            let problem = format_args!("load balancer {} has {is:?}, which cannot be changed once it is made", live.id);
            return Err(wanted.request.annotations.refuse(annotation, problem));
        }
    }
    Ok(())
}

fn modify<'a>(modification: Modification, values: impl IntoIterator<Item = (&'static str, &'a str)>) -> Step {
    let values: Values =
        values.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name, value.into())).collect();
    Step::Modify(modification, values)
}
