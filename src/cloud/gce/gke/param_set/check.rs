//! Whether a set is valid, and whether it suits a Network. The first fault that is found is the one reported.

use std::sync::Arc;

use serde::Deserialize;

use crate::cloud::gce::gke::objects::{NetworkType, ParamSet, Params};

/// Every message of ours starts with the field at fault, and none of the Go program's does.
pub const OUR_WORDING: &str = "spec.";

#[derive(Debug, PartialEq)]
pub struct Fault {
    pub reason: &'static str,
    pub message: String,
}

/// What the cloud has of a set's VPC and subnetwork.
#[derive(Clone, Debug)]
pub enum Found {
    NoSubnet,
    NoVpc,
    Both(Subnet),
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Subnet {
    pub ip_cidr_range: String,
    pub secondary_ip_ranges: Vec<SecondaryRange>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SecondaryRange {
    pub range_name: String,
    pub ip_cidr_range: String,
}

impl Subnet {
    /// The ranges that pods of this set get their addresses from, in the subnetwork's order.
    pub fn pod_cidrs(&self, params: &Params) -> Vec<String> {
        if !params.has_ranges() {
            // An IPv6-only subnetwork has no primary range.
            return Some(self.ip_cidr_range.clone()).into_iter().filter(|range| !range.is_empty()).collect();
        }
        let named = self.secondary_ip_ranges.iter().filter(|range| params.pod_ranges.names.contains(&range.range_name));
        named.map(|range| range.ip_cidr_range.clone()).collect()
    }
}

pub fn fault<T>(reason: &'static str, message: impl Into<String>) -> Result<T, Fault> {
    Err(Fault { reason, message: message.into() })
}

/// All that can be told from the spec alone.
pub fn fields(params: &Params) -> Result<(), Fault> {
    let place = [("spec.vpc", !params.vpc.is_empty()), ("spec.vpcSubnet", !params.vpc_subnet.is_empty())];
    if params.is_attachment() {
        let usage = [("spec.deviceMode", params.is_device()), ("spec.podIPv4Ranges", params.has_ranges())];
        let extra: Vec<_> = place.iter().chain(&usage).filter(|(_, is_set)| *is_set).map(|(field, _)| *field).collect();
        if !extra.is_empty() {
            return fault(
                "GNPConfigInvalid",
                format!("spec.networkAttachment stands alone: remove {}", extra.join(", ")),
            );
        }
        return attachment(&params.network_attachment);
    }
    let missing: Vec<_> = place.iter().filter(|(_, is_set)| !is_set).map(|(field, _)| *field).collect();
    if !missing.is_empty() {
        let missing = missing.join(" and ");
        return fault("GNPConfigInvalid", format!("{missing} must be set, unless spec.networkAttachment is"));
    }
    match (params.has_ranges(), params.is_device()) {
        (false, false) => {
            fault("SecondaryRangeAndDeviceModeUnspecified", "spec.podIPv4Ranges or spec.deviceMode must be set")
        }
        (true, true) => fault(
            "DeviceModeCantBeUsedWithSecondaryRange",
            "spec.deviceMode and spec.podIPv4Ranges exclude each other: remove one",
        ),
        _ => Ok(()),
    }
}

fn attachment(path: &str) -> Result<(), Fault> {
    let parts: Vec<_> = path.split('/').collect();
    if matches!(parts[..], ["projects", _, "regions", _, "networkAttachments", _]) && !parts.contains(&"") {
        return Ok(());
    }
    let form = "projects/PROJECT/regions/REGION/networkAttachments/NAME";
    fault("NetworkAttachmentInvalid", format!("spec.networkAttachment is {path:?}: write it as {form}"))
}

pub fn place<'a>(params: &Params, found: &'a Found) -> Result<&'a Subnet, Fault> {
    let Params { vpc, vpc_subnet, .. } = params;
    match found {
        Found::Both(subnet) => Ok(subnet),
        Found::NoVpc => fault("VPCNotFound", format!("spec.vpc: the project has no network {vpc:?}")),
        Found::NoSubnet => {
            fault("SubnetNotFound", format!("spec.vpcSubnet: the cluster's region has no subnetwork {vpc_subnet:?}"))
        }
    }
}

pub fn ranges(params: &Params, subnet: &Subnet) -> Result<(), Fault> {
    let exists = |name: &str| subnet.secondary_ip_ranges.iter().any(|range| range.range_name == name);
    let Some(name) = params.pod_ranges.names.iter().find(|name| !exists(name)) else { return Ok(()) };
    let subnet = &params.vpc_subnet;
    let message = format!("spec.podIPv4Ranges.rangeNames: subnetwork {subnet:?} has no secondary range {name:?}");
    fault("SecondaryRangeNotFound", message)
}

/// A device takes a whole interface, so it needs a VPC and a subnetwork that nothing else uses.
pub fn device(set: &ParamSet, cluster_vpc: &str, all: &[Arc<ParamSet>]) -> Result<(), Fault> {
    let Params { vpc, vpc_subnet, .. } = &set.spec;
    if vpc == cluster_vpc {
        let message = format!("spec.vpc is the cluster's own network {vpc:?}, and spec.deviceMode needs another");
        return fault("DeviceModeCantUseDefaultVPC", message);
    }
    let older = all.iter().filter(|other| other.spec.vpc_subnet == *vpc_subnet && other.created() < set.created());
    let Some(owner) = older.min_by_key(|other| other.created()) else { return Ok(()) };
    let message = format!(
        "spec.vpcSubnet: the older set {:?} uses {vpc_subnet:?}, and spec.deviceMode needs a subnetwork of its own",
        owner.name()
    );
    fault("DeviceModeSubnetAlreadyInUse", message)
}

/// Whether a Network of this type can use the valid set `name`.
pub fn suits(kind: NetworkType, name: &str, params: &Params) -> Result<(), Fault> {
    match kind {
        NetworkType::L3 if !params.is_attachment() && !params.has_ranges() => {
            fault("L3SecondaryMissing", format!("spec.type L3 needs spec.podIPv4Ranges in the set {name:?}"))
        }
        NetworkType::Device | NetworkType::Other if params.is_attachment() => fault(
            "NetworkAttachmentUnsupported",
            format!("spec.type must be L3, because the set {name:?} has spec.networkAttachment"),
        ),
        NetworkType::Device if !params.is_device() => {
            fault("DeviceModeMissing", format!("spec.type Device needs spec.deviceMode in the set {name:?}"))
        }
        _ => Ok(()),
    }
}
