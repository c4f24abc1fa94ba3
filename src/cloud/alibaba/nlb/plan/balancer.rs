//! The load balancer itself.

use std::collections::BTreeSet;

use super::{Swap, Write, listed};
use crate::{
    cloud::alibaba::{
        api::{Call, Params, Product::Nlb},
        balancer::{
            annotations::{Annotation, IP_VERSION, RESOURCE_GROUP_ID},
            tags::{self, Tags},
        },
        nlb::{
            live,
            wanted::{Balancer, Home, Zone},
        },
    },
    plan::{Change, UNKNOWN},
};

const KIND: &str = "NLB";

/// What creation does not take is left to [`update`].
pub fn create(wanted: &Balancer, default_name: &str, home: &Home) -> Write {
    let name = wanted.name.as_deref().unwrap_or(default_name);
    let (additional, _) = tags::diff(&wanted.additional_tags, &Tags::new());
    let call = (Nlb.call("CreateLoadBalancer").set("LoadBalancerName", name).set("VpcId", &home.vpc))
        .set("AddressType", wanted.address_type.as_deref().unwrap_or("Internet"))
        .maybe("AddressIpVersion", wanted.ip_version.as_ref())
        .maybe("ResourceGroupId", home.resource_group.as_ref())
        .maybe("BandwidthPackageId", wanted.bandwidth_package.as_deref().and_then(given))
        .set("DeletionProtectionConfig.Enabled", true)
        .set("ModificationProtectionConfig.Status", "ConsoleProtection")
        .set("ModificationProtectionConfig.Reason", "managed.by.ack")
        .objects("ZoneMappings", wanted.zones.iter().map(mapping))
        .tags(home.tags.iter().chain(&additional).take(tags::MOST));
    Write { call, change: Change::create(KIND, name) }
}

/// What [`create`] would leave, for a plan to go on with.
pub fn as_created(wanted: &Balancer, home: &Home) -> live::Balancer {
    let chosen = |setting: &Option<String>| setting.clone().unwrap_or_default();
    live::Balancer {
        id: UNKNOWN.into(),
        dns_name: UNKNOWN.into(),
        name: chosen(&wanted.name),
        address_type: chosen(&wanted.address_type),
        address_ip_version: chosen(&wanted.ip_version),
        resource_group_id: chosen(&wanted.resource_group),
        bandwidth_package_id: chosen(&wanted.bandwidth_package),
        cross_zone_enabled: true,
        zone_mappings: wanted.zones.clone(),
        tags: home
            .tags
            .iter()
            .chain(&wanted.additional_tags)
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect(),
        ..live::Balancer::default()
    }
}

/// In order. The cloud takes one change to a load balancer at a time.
pub fn update(wanted: &Balancer, live: &live::Balancer) -> Vec<Write> {
    let change =
        |field, old: &str, new: &str| Change::update(KIND, &live.id).field(field, Some(old.into()), Some(new.into()));
    let mut writes = Vec::new();
    if let Some(kind) = other_than(wanted.address_type.as_deref(), &live.address_type) {
        let call = about(live, "UpdateLoadBalancerAddressTypeConfig").set("AddressType", kind);
        writes.push(Write { call, change: change("AddressType", &live.address_type, kind).interrupting() });
    }
    // As in the Go program, a zone too many is no reason for an update, which would take its address away.
    if !wanted.zones.iter().all(|zone| live.zone_mappings.iter().any(|held| satisfies(held, zone))) {
        let call = about(live, "UpdateLoadBalancerZones").objects("ZoneMappings", wanted.zones.iter().map(mapping));
        let change = change("zones", &zone_list(&live.zone_mappings), &zone_list(&wanted.zones));
        writes.push(Write { call, change: change.interrupting() });
    }
    writes.extend(attributes(wanted, live));
    writes.extend(bandwidth_package(wanted, live));
    let (set, unset) = tags::diff(&wanted.additional_tags, &live.tags);
    writes.extend(untag(Resource::Balancer, &live.id, &unset));
    writes.extend(Vec::from_iter(set).chunks(tags::MOST).map(|batch| Write {
        call: Resource::Balancer.call("TagResources", &live.id).tags(batch.iter().cloned()),
        change: batch.iter().fold(Change::update(KIND, &live.id), |change, (key, value)| {
            change.adding("tag", format!("{key}={value}"))
        }),
    }));
    // Last, because it names no job to wait for.
    if let Some(kind) = other_than(wanted.ipv6_address_type.as_deref(), &live.ipv6_address_type) {
        let is_public = kind == "Internet";
        let action = if is_public { "EnableLoadBalancerIpv6Internet" } else { "DisableLoadBalancerIpv6Internet" };
        if is_public || !live.ipv6_address_type.is_empty() {
            writes.push(Write {
                call: about(live, action),
                change: change("Ipv6AddressType", &live.ipv6_address_type, kind),
            });
        }
    }
    writes
}

/// An annotation that asks to change what is fixed, and the value that it is fixed at.
pub fn impossible<'a>(wanted: &Balancer, live: &'a live::Balancer) -> Option<(&'static Annotation, &'a str)> {
    let fixed = [
        (&IP_VERSION, &wanted.ip_version, &live.address_ip_version),
        (&RESOURCE_GROUP_ID, &wanted.resource_group, &live.resource_group_id),
    ];
    let changed = fixed.into_iter().find(|(_, wanted, live)| other_than(wanted.as_deref(), live).is_some());
    changed.map(|(annotation, _, live)| (annotation, live.as_str()))
}

/// `firewall` is the id of the Service's own security group, and whether it is still wanted. While there is one, any
/// group that the Service does not list would open a way around its source ranges.
pub fn security_groups(wanted: &Balancer, firewall: Option<(&str, bool)>, live: &live::Balancer) -> Swap {
    let Some(mut ids) = wanted.security_groups.clone().or_else(|| firewall.map(|_| BTreeSet::new())) else {
        return Swap::default();
    };
    ids.extend(firewall.filter(|(_, is_wanted)| *is_wanted).map(|(id, _)| id.to_owned()));
    let write = |action, ids: Vec<&String>, note: fn(Change, String) -> Change| {
        let change = note(Change::update(KIND, &live.id), listed(&ids));
        Vec::from_iter(
            (!ids.is_empty()).then(|| Write { call: about(live, action).list("SecurityGroupIds", ids), change }),
        )
    };
    let (join, leave) = (ids.difference(&live.security_group_ids), live.security_group_ids.difference(&ids));
    Swap {
        add: write("LoadBalancerJoinSecurityGroup", join.collect(), |change, ids| {
            change.adding("security groups", ids)
        }),
        remove: write("LoadBalancerLeaveSecurityGroup", leave.collect(), |change, ids| {
            change.removing("security groups", ids)
        }),
    }
}

pub fn delete(live: &live::Balancer) -> Vec<Write> {
    let unprotect = is_delete_protected(live).then(|| Write {
        call: about(live, "UpdateLoadBalancerProtection").set("DeletionProtectionEnabled", false),
        change: Change::update(KIND, &live.id).removing("protection", "deletion"),
    });
    let delete =
        Write { call: about(live, "DeleteLoadBalancer"), change: Change::delete(KIND, &live.id).interrupting() };
    unprotect.into_iter().chain([delete]).collect()
}

/// Hands it over to its owner. The tags go last, since a renamed one cannot be found without them.
pub fn release(live: &live::Balancer, own_tags: &Tags) -> Vec<Write> {
    let is_locked = live.modification_protection_config.get("Status").is_none_or(|status| status != "NonProtection");
    let unprotect = (is_locked || is_delete_protected(live)).then(|| Write {
        call: (about(live, "UpdateLoadBalancerProtection").set("DeletionProtectionEnabled", false))
            .set("ModificationProtectionStatus", "NonProtection"),
        change: Change::update(KIND, &live.id).removing("protection", "deletion and modification"),
    });
    unprotect.into_iter().chain(disown(Resource::Balancer, &live.id, &live.tags, own_tags)).collect()
}

#[derive(Clone, Copy)]
pub enum Resource {
    Balancer,
    Group,
}

impl Resource {
    fn call(self, action: &'static str, id: &str) -> Call {
        let kind = match self {
            Self::Balancer => "loadbalancer",
            Self::Group => "servergroup",
        };
        Nlb.call(action).set("ResourceType", kind).list("ResourceId", [id])
    }
}

pub fn disown(resource: Resource, id: &str, live: &Tags, own_tags: &Tags) -> Vec<Write> {
    let ours = own_tags.iter().filter(|(key, value)| live.get(*key) == Some(value));
    untag(resource, id, &ours.map(|(key, _)| key.clone()).collect::<Vec<_>>())
}

fn untag(resource: Resource, id: &str, keys: &[String]) -> Vec<Write> {
    let write = |keys: &[String]| Write {
        call: resource.call("UntagResources", id).list("TagKey", keys),
        change: Change::update("tags of", id).removing("keys", keys.join(",")),
    };
    keys.chunks(tags::MOST).map(write).collect()
}

fn attributes(wanted: &Balancer, live: &live::Balancer) -> Option<Write> {
    let (mut call, mut change) = (about(live, "UpdateLoadBalancerAttribute"), Change::update(KIND, &live.id));
    if let Some(name) = wanted.name.as_ref().filter(|name| **name != live.name) {
        call = call.set("LoadBalancerName", name);
        change = change.field("name", Some(live.name.clone()), Some(name.clone()));
    }
    if let Some(crosses) = wanted.crosses_zones.filter(|crosses| *crosses != live.cross_zone_enabled) {
        call = call.set("CrossZoneEnabled", crosses);
        change = change.field("CrossZoneEnabled", Some((!crosses).to_string()), Some(crosses.to_string()));
    }
    Write::if_changed(call, change)
}

fn bandwidth_package(wanted: &Balancer, live: &live::Balancer) -> Vec<Write> {
    let Some(package) = wanted.bandwidth_package.as_deref().filter(|id| *id != live.bandwidth_package_id) else {
        return Vec::new();
    };
    let detach = given(&live.bandwidth_package_id).map(|id| Write {
        call: about(live, "DetachCommonBandwidthPackageFromLoadBalancer").set("BandwidthPackageId", id),
        change: Change::update(KIND, &live.id).removing("bandwidth package", id),
    });
    let attach = given(package).map(|id| Write {
        call: about(live, "AttachCommonBandwidthPackageToLoadBalancer").set("BandwidthPackageId", id),
        change: Change::update(KIND, &live.id).adding("bandwidth package", id),
    });
    detach.into_iter().chain(attach).collect()
}

fn about(live: &live::Balancer, action: &'static str) -> Call {
    Nlb.call(action).set("LoadBalancerId", &live.id)
}

fn is_delete_protected(live: &live::Balancer) -> bool {
    live.deletion_protection_config.get("Enabled").is_none_or(|is_on| *is_on != false)
}

fn other_than<'a>(wanted: Option<&'a str>, live: &str) -> Option<&'a str> {
    wanted.filter(|wanted| !wanted.eq_ignore_ascii_case(live))
}

fn given(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn satisfies(held: &Zone, wanted: &Zone) -> bool {
    let fits = |held: &str, wanted: &str| wanted.is_empty() || held == wanted;
    (&held.id, &held.vswitch) == (&wanted.id, &wanted.vswitch)
        && fits(&held.private_ip, &wanted.private_ip)
        && fits(&held.eip, &wanted.eip)
}

fn mapping(zone: &Zone) -> Params {
    (Params::default().set("ZoneId", &zone.id).set("VSwitchId", &zone.vswitch))
        .maybe("PrivateIPv4Address", given(&zone.private_ip))
        .maybe("AllocationId", given(&zone.eip))
}

fn zone_list(zones: &[Zone]) -> String {
    zones.iter().map(|zone| format!("{}:{}", zone.id, zone.vswitch)).collect::<Vec<_>>().join(",")
}
