//! Instances and their network interfaces.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::paging::{Page, Paging};
use super::tags::Tags;
use super::{Account, REGION, VPC, unknown_action};
use crate::alibaba::params::{Outcome, Params, among, invalid, not_found};
use crate::object::text;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Instance {
    /// `i-x` has the primary interface `eni-x`.
    pub id: String,
    pub ip: String,
    pub ipv6: Option<String>,
    pub public_ip: Option<String>,
    pub eip: Option<String>,
    pub region: String,
    pub zone: String,
    pub instance_type: String,
    pub charge_type: String,
    pub spot_strategy: String,
    pub status: String,
    pub tags: BTreeMap<String, String>,
    /// How its primary interface starts out.
    pub source_dest_check: bool,
}

impl Default for Instance {
    fn default() -> Self {
        Self {
            id: String::new(),
            ip: String::new(),
            ipv6: None,
            public_ip: None,
            eip: None,
            region: REGION.to_owned(),
            zone: format!("{REGION}-a"),
            instance_type: "ecs.g7.xlarge".to_owned(),
            charge_type: "PostPaid".to_owned(),
            spot_strategy: "NoSpot".to_owned(),
            status: "Running".to_owned(),
            tags: BTreeMap::new(),
            source_dest_check: false,
        }
    }
}

impl Instance {
    pub fn new(id: &str, ip: &str) -> Self {
        Self { id: id.to_owned(), ip: ip.to_owned(), ..Self::default() }
    }

    pub fn provider_id(&self) -> String {
        format!("{}.{}", self.region, self.id)
    }

    pub fn primary_interface(&self) -> String {
        format!("eni-{}", self.id.trim_start_matches("i-"))
    }

    pub(super) fn addresses(&self) -> Vec<String> {
        [self.ip.clone()].into_iter().chain(self.ipv6.clone()).collect()
    }

    fn describe(&self, with_primary_interface: bool) -> Value {
        let mut interface = json!({"NetworkInterfaceId": self.primary_interface(), "PrimaryIpAddress": self.ip});
        if with_primary_interface {
            interface["Type"] = json!("Primary");
            interface["Ipv6Sets"] = json!({"Ipv6Set": address_sets("Ipv6Address", &self.ipv6)});
        }
        json!({
            "InstanceId": self.id, "InstanceType": self.instance_type, "RegionId": self.region, "ZoneId": self.zone,
            "Status": self.status, "InstanceChargeType": self.charge_type, "SpotStrategy": self.spot_strategy,
            "PublicIpAddress": {"IpAddress": self.public_ip.as_slice()},
            "InnerIpAddress": {"IpAddress": []},
            "EipAddress": {"IpAddress": self.eip.as_deref().unwrap_or_default()},
            "VpcAttributes": {"VpcId": VPC, "VSwitchId": "vsw-a", "PrivateIpAddress": {"IpAddress": [self.ip]}},
            "Tags": {"Tag": Tags(self.tags.clone()).describe("Tag")},
            "NetworkInterfaces": {"NetworkInterface": [interface]},
        })
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Interface {
    pub id: String,
    /// Of either family. The first is the primary one.
    #[serde(rename = "ips")]
    pub addresses: Vec<String>,
    #[serde(default)]
    pub source_dest_check: bool,
}

impl Interface {
    pub fn new(id: &str, addresses: &[impl AsRef<str>]) -> Self {
        let addresses = addresses.iter().map(|address| address.as_ref().to_owned()).collect();
        Self { id: id.to_owned(), addresses, source_dest_check: false }
    }

    fn describe(&self) -> Value {
        let (v6, v4): (Vec<_>, Vec<_>) = self.addresses.iter().partition(|address| address.contains(':'));
        json!({
            "NetworkInterfaceId": self.id, "Status": "InUse", "VpcId": VPC, "SourceDestCheck": self.source_dest_check,
            "PrivateIpAddress": v4.first().map_or("", |address| address.as_str()),
            "PrivateIpSets": {"PrivateIpSet": address_sets("PrivateIpAddress", v4)},
            "Ipv6Sets": {"Ipv6Set": address_sets("Ipv6Address", v6)},
        })
    }
}

fn address_sets<'a>(field: &str, addresses: impl IntoIterator<Item = &'a String>) -> Value {
    addresses.into_iter().map(|address| json!({field: address})).collect()
}

/// ECS pages by token only when asked to.
pub fn page<'a, T>(params: &Params, items: impl Iterator<Item = (&'a String, T)>) -> Outcome<Page<T>> {
    let paging = Paging { size_parameter: "MaxResults", default: 10, most: 100, clamps: true };
    if params.get("MaxResults").or(params.get("NextToken")).is_some() {
        paging.by_token(params, items.map(|(id, item)| (id.clone(), item)))
    } else {
        Paging { size_parameter: "PageSize", clamps: false, ..paging }.by_number(params, items.map(|(_, item)| item))
    }
}

impl Account {
    /// Adds the instance with its primary interface, or replaces both.
    pub fn add_instance(&mut self, instance: Instance) {
        let (id, addresses) = (instance.primary_interface(), instance.addresses());
        self.add_interface(Interface { id, addresses, source_dest_check: instance.source_dest_check });
        self.instances.insert(instance.id.clone(), instance);
    }

    /// Routes and backends that name it stay behind.
    pub fn remove_instance(&mut self, id: &str) {
        if let Some(instance) = self.instances.remove(id) {
            self.remove_interface(&instance.primary_interface());
        }
    }

    pub fn add_interface(&mut self, interface: Interface) {
        self.interfaces.insert(interface.id.clone(), interface);
    }

    pub fn remove_interface(&mut self, id: &str) {
        self.interfaces.remove(id);
    }

    pub(super) fn ecs_action(&mut self, action: &str, params: &Params) -> Outcome {
        match action {
            "DescribeInstances" => self.describe_instances(params),
            "DescribeNetworkInterfaces" => self.describe_interfaces(params),
            "ModifyNetworkInterfaceAttribute" => {
                let interface = self.interfaces.get_mut(params.required("NetworkInterfaceId")?);
                let interface = interface.ok_or_else(|| not_found("InvalidEniId.NotFound", "EniId"))?;
                interface.source_dest_check = params.switch("SourceDestCheck")?.unwrap_or(interface.source_dest_check);
                Ok(json!({}))
            }
            _ => Err(unknown_action()),
        }
    }

    fn describe_instances(&self, params: &Params) -> Outcome {
        let ids = params.json_list("InstanceIds", 100)?;
        let ids: Vec<_> = ids.iter().map(text).collect();
        let with_primary = params.list("AdditionalAttributes", 10)?.contains(&"NETWORK_PRIMARY_ENI_IP");
        let found = self.instances.iter().filter(|(id, own)| among(&ids, id) && params.admits("RegionId", &own.region));
        Ok(page(params, found)?.reply(&["Instances", "Instance"], |instance| instance.describe(with_primary)))
    }

    fn describe_interfaces(&self, params: &Params) -> Outcome {
        let ids = params.list("NetworkInterfaceId", 100)?;
        let (v4, v6) = (params.list("PrivateIpAddress", 100)?, params.list("Ipv6Address", 100)?);
        if v4.iter().any(|address| address.contains(':')) || v6.iter().any(|address| !address.contains(':')) {
            return Err(invalid("PrivateIpAddress or Ipv6Address", "it has an address of the other family"));
        }
        let has = |filter: &[&str], interface: &Interface| interface.addresses.iter().any(|own| among(filter, own));
        let is_here = params.admits("VpcId", VPC) && params.admits("Status", "InUse");
        let found =
            self.interfaces.iter().filter(|(id, own)| is_here && among(&ids, id) && has(&v4, own) && has(&v6, own));
        Ok(page(params, found)?.reply(&["NetworkInterfaceSets", "NetworkInterfaceSet"], Interface::describe))
    }
}
