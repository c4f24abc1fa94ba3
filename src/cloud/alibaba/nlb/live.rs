//! NLB resources as the cloud reports them.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::wanted::{Ports, Protocol, Zone};
use crate::cloud::alibaba::balancer::{
    backends::{Backend, Member, Server},
    tags::Tags,
};

/// The fields that annotations can set, and any others, under the API's names.
pub type Attributes = Map<String, Value>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Balancer {
    #[serde(rename = "LoadBalancerId")]
    pub id: String,
    #[serde(rename = "LoadBalancerName")]
    pub name: String,
    #[serde(rename = "LoadBalancerStatus")]
    pub status: String,
    #[serde(rename = "DNSName")]
    pub dns_name: String,
    pub vpc_id: String,
    pub address_type: String,
    pub address_ip_version: String,
    pub ipv6_address_type: String,
    pub resource_group_id: String,
    pub cross_zone_enabled: bool,
    pub bandwidth_package_id: String,
    pub security_group_ids: BTreeSet<String>,
    pub deletion_protection_config: Attributes,
    pub modification_protection_config: Attributes,
    #[serde(deserialize_with = "zones")]
    pub zone_mappings: Vec<Zone>,
    #[serde(deserialize_with = "tags")]
    pub tags: Tags,
}

impl Balancer {
    /// Whether it would refuse a change just now.
    pub fn is_busy(&self) -> bool {
        matches!(&*self.status, "Provisioning" | "Configuring")
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
#[expect(clippy::struct_field_names, reason = "the API's names")]
pub struct Listener {
    #[serde(rename = "ListenerId")]
    pub id: String,
    #[serde(rename = "ListenerStatus")]
    pub status: String,
    #[serde(rename = "ListenerDescription")]
    pub description: String,
    pub load_balancer_id: String,
    pub listener_protocol: String,
    pub server_group_id: String,
    pub proxy_protocol_v2_config: Attributes,
    /// Read only for a Service that lists some.
    #[serde(skip)]
    pub additional_certificates: BTreeSet<String>,
    #[serde(flatten)]
    pub attributes: Attributes,
}

impl Listener {
    pub fn protocol(&self) -> Option<Protocol> {
        Protocol::parse(&self.listener_protocol)
    }

    /// The ends of a range come as text.
    pub fn ports(&self) -> Ports {
        let port = |name| self.attributes.get(name).and_then(|port| port.to_string().trim_matches('"').parse().ok());
        match port("ListenerPort").unwrap_or(0) {
            0 => Ports { first: port("StartPort").unwrap_or(0), last: port("EndPort").unwrap_or(0) },
            only => Ports::only(only),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
#[expect(clippy::struct_field_names, reason = "the API's names")]
pub struct Certificate {
    pub certificate_id: String,
    pub certificate_type: String,
    pub is_default: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Group {
    #[serde(rename = "ServerGroupId")]
    pub id: String,
    #[serde(rename = "ServerGroupName")]
    pub name: String,
    #[serde(rename = "ServerGroupStatus")]
    pub status: String,
    pub server_group_type: String,
    #[serde(rename = "AddressIPVersion")]
    pub ip_version: String,
    pub server_count: Option<usize>,
    pub related_load_balancer_ids: Vec<String>,
    pub health_check: Attributes,
    #[serde(deserialize_with = "tags")]
    pub tags: Tags,
    #[serde(flatten)]
    pub attributes: Attributes,
}

impl Group {
    pub fn is_by_address(&self) -> bool {
        self.server_group_type.eq_ignore_ascii_case("Ip")
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct GroupServer {
    server_type: String,
    server_id: String,
    server_ip: String,
    port: u16,
    weight: u8,
    pub description: String,
    pub status: String,
}

impl GroupServer {
    pub fn member(&self) -> Option<Member> {
        let server = Server::reported(&self.server_type, &self.server_id, &self.server_ip)?;
        Some(Member {
            backend: Backend { server, port: self.port, weight: self.weight },
            description: self.description.clone(),
        })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SecurityGroup {
    #[serde(rename = "SecurityGroupId")]
    pub id: String,
    #[serde(rename = "SecurityGroupName")]
    pub name: String,
    pub description: String,
    pub permissions: Permissions,
    pub tags: WrappedTags,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Permissions {
    pub permission: Vec<Rule>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct WrappedTags {
    #[serde(deserialize_with = "tags")]
    pub tag: Tags,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Rule {
    pub direction: String,
    pub policy: String,
    pub priority: Value,
    pub ip_protocol: String,
    pub port_range: String,
    pub source_cidr_ip: String,
    pub ipv6_source_cidr_ip: String,
    pub description: String,
}

impl Rule {
    pub fn priority(&self) -> String {
        self.priority.to_string().trim_matches('"').into()
    }

    /// The cloud may leave out the length of a single address.
    pub fn source(&self) -> Option<IpNet> {
        let text = if self.source_cidr_ip.is_empty() { &self.ipv6_source_cidr_ip } else { &self.source_cidr_ip };
        text.parse().ok().or_else(|| text.parse::<std::net::IpAddr>().ok().map(IpNet::from)).as_ref().map(IpNet::trunc)
    }
}

fn tags<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Tags, D::Error> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "PascalCase")]
    #[expect(clippy::struct_field_names, reason = "the API's names")]
    struct Tag {
        key: Option<String>,
        value: Option<String>,
        tag_key: String,
        tag_value: String,
    }
    // Each action has one of the two spellings.
    let pair = |tag: Tag| match tag.key.filter(|key| !key.is_empty()) {
        Some(key) => (key, tag.value.unwrap_or_default()),
        None => (tag.tag_key, tag.tag_value),
    };
    Ok(Vec::deserialize(deserializer)?.into_iter().map(pair).collect())
}

fn zones<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Zone>, D::Error> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let zone = |mapping: Value| Zone {
        id: text(&mapping["ZoneId"]),
        vswitch: text(&mapping["VSwitchId"]),
        private_ip: text(&mapping["LoadBalancerAddresses"][0]["PrivateIPv4Address"]),
        eip: text(&mapping["LoadBalancerAddresses"][0]["AllocationId"]),
    };
    Ok(Vec::deserialize(deserializer)?.into_iter().map(zone).collect())
}
