//! Classic load balancers, which the API calls SLB. Every action is done when it returns.

mod groups;
mod listeners;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};

use serde_json::{Value, json};

use self::groups::Group;
use self::listeners::Listener;
use super::attributes::Rule::{Number, OneOf, Text};
use super::attributes::{Attributes, OFF_OR_ON, Table, by_name, merged, sorted};
use super::backend::Backend;
use super::paging::Paging;
use super::tags::Tags;
use super::{Account, VPC, unknown_action};
use crate::alibaba::params::{Outcome, Params, among, not_found, require};

const PAGING: Paging = Paging { size_parameter: "PageSize", default: 10, most: 100, clamps: false };

const SPECS: &[&str] =
    &["", "slb.s1.small", "slb.s2.small", "slb.s2.medium", "slb.s3.small", "slb.s3.medium", "slb.s3.large"];

const BALANCER: Table = &[
    ("LoadBalancerName", Text("", 80)),
    ("AddressType", OneOf(&["internet", "intranet"])),
    ("AddressIPVersion", OneOf(&["ipv4", "ipv6"])),
    ("NetworkType", OneOf(&["classic", "vpc"])),
    ("VpcId", OneOf(&["", VPC])),
    ("VSwitchId", Text("", 64)),
    ("Bandwidth", Number(5120, 1, 5120)),
    ("MasterZoneId", Text("cn-hangzhou-a", 64)),
    ("SlaveZoneId", Text("cn-hangzhou-b", 64)),
    ("DeleteProtection", OFF_OR_ON),
    ("LoadBalancerSpec", OneOf(SPECS)),
    ("ModificationProtectionStatus", OneOf(&["NonProtection", "ConsoleProtection"])),
    ("ModificationProtectionReason", Text("", 80)),
    ("ResourceGroupId", Text("rg-default", 64)),
    ("InstanceChargeType", OneOf(&["PayBySpec", "PayByCLCU"])),
    ("InternetChargeType", OneOf(&["paybytraffic", "paybybandwidth"])),
];

pub struct Clb {
    id: String,
    address: String,
    attributes: Attributes,
    pub tags: Tags,
    groups: BTreeMap<String, Group>,
    listeners: Vec<Listener>,
}

impl Clb {
    pub fn name(&self) -> &str {
        self.attributes.text("LoadBalancerName")
    }

    pub fn backends_of<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a Backend> {
        self.groups.values().filter(move |own| own.name == group).flat_map(|own| &own.backends)
    }

    pub fn group_sizes(&self) -> impl Iterator<Item = (&str, usize)> {
        self.groups.values().map(|group| (group.name.as_str(), group.backends.len()))
    }

    pub fn summary(&self) -> Value {
        let groups =
            self.groups.values().map(|group| (&group.name, sorted(group.backends.iter().map(Backend::summary))));
        let listeners = by_name(self.listeners.iter().map(|listener| (listener.key(), listener.summary(self))));
        merged(
            self.attributes.changed(),
            json!({"tags": self.tags.0, "listeners": listeners, "groups": by_name(groups)}),
        )
    }

    fn describe(&self) -> Value {
        let tags = json!({"Tag": self.tags.describe("Tag")});
        let more =
            json!({"LoadBalancerId": self.id, "LoadBalancerStatus": "active", "Address": self.address, "Tags": tags});
        merged(self.attributes.all(), more)
    }

    /// A list gives the charge type as a number, and its name in another field.
    fn describe_in_list(&self) -> Value {
        let name = self.attributes.text("InternetChargeType");
        let number = if name == "paybybandwidth" { "3" } else { "4" };
        merged(self.describe(), json!({"InternetChargeType": number, "InternetChargeTypeAlias": name}))
    }

    /// Sets the parameters that an action takes. The first is mandatory.
    fn set(&mut self, names: &[&str], params: &Params) -> Outcome {
        params.required(names[0])?;
        self.attributes = self.attributes.with_only(names, params)?;
        if self.attributes.text("ModificationProtectionStatus") == "NonProtection" {
            self.attributes.set("ModificationProtectionReason", "");
        }
        if self.attributes.text("InstanceChargeType") == "PayByCLCU" {
            self.attributes.set("LoadBalancerSpec", "");
        }
        Ok(json!({}))
    }
}

impl Account {
    pub(super) fn slb_action(&mut self, action: &str, params: &Params) -> Outcome {
        match action {
            "CreateLoadBalancer" => self.create_clb(params),
            "DescribeLoadBalancers" => self.describe_clbs(params),
            "DescribeLoadBalancerAttribute" => Ok(self.clb(params)?.describe()),
            "DeleteLoadBalancer" => {
                let is_protected = self.clb(params)?.attributes.text("DeleteProtection") == "on";
                require(!is_protected, "OperationDenied.DeleteProtectionIsOn", "Deletion protection is on.")?;
                self.clbs.remove(&params.text("LoadBalancerId"));
                Ok(json!({}))
            }
            "SetLoadBalancerName" => self.clb(params)?.set(&["LoadBalancerName"], params),
            "SetLoadBalancerDeleteProtection" => self.clb(params)?.set(&["DeleteProtection"], params),
            "SetLoadBalancerModificationProtection" => {
                self.clb(params)?.set(&["ModificationProtectionStatus", "ModificationProtectionReason"], params)
            }
            "ModifyLoadBalancerInstanceSpec" => {
                let clb = self.clb(params)?;
                let has_spec = clb.attributes.text("InstanceChargeType") == "PayBySpec";
                require(has_spec, "OperationNotAllowed.PayByCLCU", "This charge type has no specification.")?;
                clb.set(&["LoadBalancerSpec"], params)
            }
            "ModifyLoadBalancerInstanceChargeType" => {
                let names = ["InstanceChargeType", "LoadBalancerSpec", "InternetChargeType", "Bandwidth"];
                self.clb(params)?.set(&names, params)
            }
            "ModifyLoadBalancerInternetSpec" => {
                let clb = self.clb(params)?;
                let is_public = clb.attributes.text("AddressType") == "internet";
                require(is_public, "OperationNotAllowed.Intranet", "Only an internet load balancer has this.")?;
                clb.set(&["LoadBalancerId", "InternetChargeType", "Bandwidth"], params)
            }
            "DescribeServerCertificates" => {
                let found = params.get("ServerCertificateId").filter(|id| certificate_exists(id)).map(|id| {
                    let expiry: u64 = if id.contains("expired") { 1_600_000_000_000 } else { 4_100_000_000_000 };
                    json!({"ServerCertificateId": id, "ExpireTimeStamp": expiry})
                });
                Ok(json!({"ServerCertificates": {"ServerCertificate": found.as_slice()}}))
            }
            _ if action.contains("VServerGroup") => self.clb_group_action(action, params),
            _ if action.contains("DomainExtension") => self.domain_action(action, params),
            _ if action.contains("Listener") => self.clb_listener_action(action, params),
            _ => Err(unknown_action()),
        }
    }

    fn clb(&mut self, params: &Params) -> Outcome<&mut Clb> {
        let clb = self.clbs.get_mut(params.required("LoadBalancerId")?);
        clb.ok_or_else(|| not_found("InvalidLoadBalancerId.NotFound", "LoadBalancerId"))
    }

    fn create_clb(&mut self, params: &Params) -> Outcome {
        let (mut attributes, tags) = (Attributes::new(&[BALANCER], params)?, Tags::given(params)?);
        require(self.clbs.len() < self.quotas.load_balancers, "OverQuota", "The account has too many load balancers.")?;
        attributes.set("NetworkType", "classic");
        if let Some(id) = params.get("VSwitchId") {
            let vswitch = self.vswitches.get(id).ok_or_else(|| not_found("InvalidVSwitchId.NotFound", "VSwitchId"))?;
            require(vswitch.free_addresses > 0, "VSwitchAvailableIpNotExist", "The vSwitch has no free address.")?;
            for (name, value) in [("AddressType", "intranet"), ("NetworkType", "vpc"), ("VpcId", VPC)] {
                attributes.set(name, value);
            }
        }
        if attributes.text("InstanceChargeType") == "PayByCLCU" {
            attributes.set("LoadBalancerSpec", "");
        }
        let is_taken =
            params.get("Address").is_some_and(|address| self.clbs.values().any(|clb| clb.address == address));
        require(!is_taken, "InvalidAddress.AlreadyUsed", "The address is in use.")?;

        let id = self.new_id("lb");
        let address = match (params.get("Address"), attributes.text("AddressIPVersion"), attributes.text("AddressType"))
        {
            (Some(address), ..) => address.to_owned(),
            (None, "ipv6", _) => Ipv6Addr::from_bits((0x2001_0db8 << 96) + u128::from(self.serial)).to_string(),
            (None, _, "intranet") => Ipv4Addr::from_bits(0x0a0e_0000 + self.serial).to_string(),
            (None, ..) => Ipv4Addr::from_bits(0xc612_0000 + self.serial).to_string(),
        };
        let clb = Clb { id: id.clone(), address, attributes, tags, groups: BTreeMap::new(), listeners: Vec::new() };
        let described = clb.describe();
        self.clbs.insert(id, clb);
        let fields = ["LoadBalancerId", "LoadBalancerName", "Address", "NetworkType", "VpcId", "VSwitchId"];
        Ok(fields.into_iter().map(|field| (field, described[field].clone())).collect())
    }

    fn describe_clbs(&self, params: &Params) -> Outcome {
        let (ids, names) = (params.comma_list("LoadBalancerId", 10)?, params.comma_list("LoadBalancerName", 10)?);
        let tags = Tags::given(params)?;
        let found = self.clbs.values().filter(|clb| {
            let admits = |filter| params.admits(filter, clb.attributes.text(filter));
            among(&ids, &clb.id)
                && among(&names, clb.name())
                && clb.tags.has_any(&tags)
                && params.admits("Address", &clb.address)
                && ["VpcId", "AddressType", "ResourceGroupId"].into_iter().all(admits)
        });
        Ok(PAGING.by_number(params, found)?.reply(&["LoadBalancers", "LoadBalancer"], Clb::describe_in_list))
    }
}

/// Every certificate exists and is valid, unless its id says `missing` or `expired`.
pub fn certificate_exists(id: &str) -> bool {
    !id.contains("missing")
}
