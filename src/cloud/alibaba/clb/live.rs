//! A CLB as the cloud reports it.

use std::{collections::BTreeMap, fmt};

use serde::Deserialize;
use serde_json::Value;

use crate::cloud::alibaba::balancer::{
    annotations::{Parameters, Place},
    backends::{Group, Member},
    tags::Tags,
};

/// Parameters as SLB takes them: all text, with commas in a list.
pub type Values = BTreeMap<&'static str, String>;

pub fn values(parameters: Parameters) -> Values {
    parameters.into_iter().map(|(name, value)| (name, text(&value))).collect()
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// Leaves out what is not set.
fn pick(names: impl Iterator<Item = &'static str>, field: impl Fn(&str) -> String) -> Values {
    let is_set = |name: &str, value: &str| !value.is_empty() && (value != "0" || name == "PersistenceTimeout");
    names.map(|name| (name, field(name))).filter(|(name, value)| is_set(name, value)).collect()
}

#[derive(Clone, Debug, Default)]
pub struct Live {
    pub balancer: Balancer,
    /// Only those that concern the Service.
    pub groups: Vec<LiveGroup>,
    pub listeners: Vec<Listener>,
    /// Those that a change of certificate is from or to.
    pub certificates: BTreeMap<String, Validity>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Balancer {
    pub id: String,
    pub tags: Tags,
    pub attributes: Values,
}

impl Balancer {
    pub fn get(&self, attribute: &str) -> &str {
        self.attributes.get(attribute).map_or("", String::as_str)
    }
}

impl TryFrom<Value> for Balancer {
    type Error = &'static str;

    fn try_from(wire: Value) -> Result<Self, Self::Error> {
        let id = wire["LoadBalancerId"].as_str().filter(|id| !id.is_empty()).ok_or("no LoadBalancerId")?.to_owned();
        let tags = wire["Tags"]["Tag"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|tag| (text(&tag["TagKey"]), text(&tag["TagValue"])));
        let mut attributes = pick(Place::Clb.parameters().chain(["NetworkType"]), |name| text(&wire[name]));
        // A listing has a number there, and the name in a field of its own.
        attributes.extend(pick(["InternetChargeType"].into_iter(), |_| text(&wire["InternetChargeTypeAlias"])));
        Ok(Self { id, tags: tags.collect(), attributes })
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
pub struct GroupName {
    #[serde(rename = "VServerGroupId")]
    pub id: String,
    #[serde(default, rename = "VServerGroupName")]
    pub name: String,
}

impl GroupName {
    pub fn is(&self, wanted: &Group) -> bool {
        wanted.users.as_ref().map_or(self.name == wanted.name, |id| self.id == *id)
    }
}

#[derive(Clone, Debug)]
pub struct LiveGroup {
    pub named: GroupName,
    pub members: Vec<Member>,
    /// It holds a backend that is not the Service's.
    pub has_strangers: bool,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Protocol {
    Tcp,
    Udp,
    Http,
    Https,
}

impl Protocol {
    pub fn parse(name: &str) -> Option<Self> {
        [Self::Tcp, Self::Udp, Self::Http, Self::Https]
            .into_iter()
            .find(|protocol| protocol.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Http => "http",
            Self::Https => "https",
        }
    }

    pub fn place(self) -> Place {
        match self {
            Self::Tcp => Place::TcpListener,
            Self::Udp => Place::UdpListener,
            Self::Http => Place::HttpListener,
            Self::Https => Place::HttpsListener,
        }
    }
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Socket {
    pub port: u16,
    pub protocol: Protocol,
}

impl Socket {
    /// Only UDP can share a port number with another protocol.
    pub fn clashes_with(self, other: Self) -> bool {
        self.port == other.port && (self.protocol == Protocol::Udp) == (other.protocol == Protocol::Udp)
    }
}

impl fmt::Display for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.protocol.name(), self.port)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub struct Listener {
    pub socket: Socket,
    pub is_stopped: bool,
    pub group: String,
    pub redirect: Option<u16>,
    /// With its description.
    pub values: Values,
    /// Read only if the Service names some.
    pub domains: Vec<Domain>,
    /// The key of another Service that made it, and still wants it.
    pub rival: Option<String>,
}

impl Listener {
    pub fn get(&self, parameter: &str) -> &str {
        self.values.get(parameter).map_or("", String::as_str)
    }
}

impl TryFrom<Value> for Listener {
    type Error = &'static str;

    fn try_from(wire: Value) -> Result<Self, Self::Error> {
        let protocol = Protocol::parse(&text(&wire["ListenerProtocol"])).ok_or("an unknown ListenerProtocol")?;
        let port = text(&wire["ListenerPort"]).parse().map_err(|_| "no ListenerPort")?;
        let own = &wire[format!("{}ListenerConfig", protocol.name().to_uppercase())];
        let field = |name: &str| text(own.get(name).unwrap_or(&wire[name]));
        let mut values = pick(protocol.place().parameters().chain(["Description", "Bandwidth"]), field);
        // `AclId` has only the first.
        values.extend(pick(["AclId"].into_iter(), |_| field("AclIds")));
        Ok(Self {
            socket: Socket { port, protocol },
            is_stopped: field("Status") == "stopped",
            group: field("VServerGroupId"),
            redirect: field("ForwardPort").parse().ok().filter(|_| field("ListenerForward") == "on"),
            values,
            domains: Vec::new(),
            rival: None,
        })
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
pub struct Domain {
    #[serde(rename = "DomainExtensionId")]
    pub id: String,
    #[serde(rename = "Domain")]
    pub name: String,
    #[serde(default, rename = "ServerCertificateId")]
    pub certificate: String,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Validity {
    Valid,
    Expired,
    Missing,
}
