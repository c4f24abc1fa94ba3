//! What a Service asks of its NLB.

use std::{collections::BTreeSet, fmt};

use anyhow::{Context as _, Result, bail};
use ipnet::IpNet;
use serde_json::Value;

use crate::cloud::{
    alibaba::{
        balancer::{
            Job,
            annotations::{self as known, Annotation, Annotations, Parameters, Place},
            backends::{Families, Slot},
            tags::Tags,
        },
        config::UNNAMED_CLUSTER,
    },
    service::{Port, Service, Target},
};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Protocol {
    Tcp,
    Udp,
    TcpSsl,
}

impl Protocol {
    pub fn parse(text: &str) -> Option<Self> {
        [Self::Tcp, Self::Udp, Self::TcpSsl]
            .into_iter()
            .find(|protocol| protocol.to_string().eq_ignore_ascii_case(text))
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::TcpSsl => "TCPSSL",
        })
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Ports {
    pub first: u16,
    pub last: u16,
}

impl Ports {
    pub fn only(port: u16) -> Self {
        Self { first: port, last: port }
    }

    pub fn is_range(self) -> bool {
        self.first != self.last
    }
}

/// As in names and descriptions.
impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_range() { write!(f, "{}_{}", self.first, self.last) } else { write!(f, "{}", self.first) }
    }
}

/// Where a listener listens.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Socket {
    pub protocol: Protocol,
    pub ports: Ports,
}

impl Socket {
    /// One for each of the Service's ports, in their order.
    pub fn all(service: &Service, annotations: Annotations<'_>) -> Result<Vec<Self>> {
        let mut sockets: Vec<Self> = Vec::new();
        for port in &service.spec.ports {
            let socket = Self { protocol: protocol(annotations, port)?, ports: ports(annotations, port)? };
            if let Some(other) = sockets.iter().find(|other| other.clashes_with(socket)) {
                let is_range = socket.ports.is_range() || other.ports.is_range();
                let blamed = if is_range { &known::LISTENER_PORT_RANGE } else { &known::PROTOCOL_PORT };
                return Err(
                    annotations.refuse(blamed, format_args!("the listeners {other} and {socket} would overlap"))
                );
            }
            sockets.push(socket);
        }
        Ok(sockets)
    }

    pub fn clashes_with(self, other: Self) -> bool {
        let overlaps = self.ports.first <= other.ports.last && other.ports.first <= self.ports.last;
        overlaps && (self.protocol == Protocol::Udp) == (other.protocol == Protocol::Udp)
    }

    fn group_name(self, job: &Job<'_>, port: &Port) -> String {
        let part = if self.ports.is_range() { self.ports.to_string() } else { job.group_port(port) };
        job.owner.nlb_mark(part, self.protocol)
    }
}

impl fmt::Display for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.protocol, self.ports)
    }
}

fn protocol(annotations: Annotations<'_>, port: &Port) -> Result<Protocol> {
    match annotations.for_port(&known::PROTOCOL_PORT, port.number)? {
        Some(named) => Protocol::parse(named).ok_or_else(|| annotations.malformed(&known::PROTOCOL_PORT)),
        None => Protocol::parse(&port.protocol).with_context(|| {
            format!("port {} has the protocol {}: an NLB takes TCP or UDP", port.number, port.protocol)
        }),
    }
}

fn ports(annotations: Annotations<'_>, port: &Port) -> Result<Ports> {
    let Some(range) = annotations.for_port(&known::LISTENER_PORT_RANGE, port.number)? else {
        return Ok(Ports::only(port.number));
    };
    match range.split_once('-').map(|(first, last)| (first.parse(), last.parse())) {
        Some((Ok(first @ 1..), Ok(last))) if first < last => Ok(Ports { first, last }),
        _ => {
            Err(annotations.refuse(&known::LISTENER_PORT_RANGE, "write start-end:port, with 1 <= start < end <= 65535"))
        }
    }
}

fn sockets<'a>(job: &Job<'a>) -> Result<impl Iterator<Item = (&'a Port, Socket)> + use<'a>> {
    if job.annotations.text(&known::LISTENER_PORT_RANGE).is_some() && !job.is_eni() {
        let fix = format!("a range needs {}: eni", known::BACKEND_TYPE.key());
        return Err(job.annotations.refuse(&known::LISTENER_PORT_RANGE, fix));
    }
    Ok(job.service.spec.ports.iter().zip(Socket::all(job.service, job.annotations)?))
}

pub fn slots(job: &Job<'_>) -> Result<Vec<Slot>> {
    let is_by_address = is_by_address(job)?;
    let slot = |(port, socket): (&Port, Socket)| Slot {
        name: socket.group_name(job, port),
        port: port.clone(),
        is_by_address,
        is_any_port: socket.ports.is_range(),
    };
    Ok(sockets(job)?.map(slot).collect())
}

pub fn is_by_address(job: &Job<'_>) -> Result<bool> {
    Ok(job.annotations.value(&known::SERVER_GROUP_TYPE)?.is_some_and(|kind| kind == "Ip"))
}

/// `None` for an annotation that is absent, which is not the same as one that is empty.
fn id_set(annotations: Annotations<'_>, annotation: &Annotation) -> Option<BTreeSet<String>> {
    let ids = annotations.text(annotation).unwrap_or_default().split(',').map(str::trim).filter(|id| !id.is_empty());
    annotations.is_present(annotation).then(|| ids.map(Into::into).collect())
}

fn resource_group(job: &Job<'_>) -> Option<String> {
    job.annotations.text(&known::RESOURCE_GROUP_ID).map(Into::into).or_else(|| job.account.resource_group.clone())
}

/// What every new resource of the Service is made with.
#[derive(Clone, Debug, Default)]
pub struct Home {
    pub vpc: String,
    pub resource_group: Option<String>,
    pub tags: Tags,
}

impl Home {
    /// `vpc` is that of the load balancer, if there is one.
    pub fn of(job: &Job<'_>, vpc: Option<&str>) -> Self {
        let vpc = vpc.filter(|vpc| !vpc.is_empty()).unwrap_or(&job.account.vpc).into();
        Self { vpc, resource_group: resource_group(job), tags: job.own_tags() }
    }
}

/// An empty address or EIP leaves the choice to the cloud.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Zone {
    pub id: String,
    pub vswitch: String,
    pub private_ip: String,
    pub eip: String,
}

/// `None` leaves a setting as it is.
#[derive(Clone, Debug, Default)]
pub struct Balancer {
    pub name: Option<String>,
    pub address_type: Option<String>,
    pub ip_version: Option<String>,
    pub ipv6_address_type: Option<String>,
    pub resource_group: Option<String>,
    pub crosses_zones: Option<bool>,
    /// Empty detaches it.
    pub bandwidth_package: Option<String>,
    pub security_groups: Option<BTreeSet<String>>,
    pub zones: Vec<Zone>,
    pub additional_tags: Tags,
}

impl Balancer {
    pub fn of(job: &Job<'_>) -> Result<Self> {
        let annotations = job.annotations;
        let text =
            |annotation| anyhow::Ok(annotations.value(annotation)?.as_ref().and_then(Value::as_str).map(String::from));
        let package = &known::BANDWIDTH_PACKAGE_ID;
        Ok(Self {
            name: text(&known::NAME)?,
            address_type: text(&known::ADDRESS_TYPE)?,
            ip_version: text(&known::IP_VERSION)?,
            ipv6_address_type: text(&known::IPV6_ADDRESS_TYPE)?,
            resource_group: text(&known::RESOURCE_GROUP_ID)?,
            crosses_zones: text(&known::CROSS_ZONE_ENABLED)?.map(|switch| switch == "on"),
            bandwidth_package: annotations
                .is_present(package)
                .then(|| annotations.text(package).unwrap_or_default().trim().into()),
            security_groups: id_set(annotations, &known::SECURITY_GROUP_IDS),
            zones: zones(job)?,
            additional_tags: job.additional_tags(),
        })
    }
}

fn zones(job: &Job<'_>) -> Result<Vec<Zone>> {
    let malformed = || job.annotations.malformed(&known::ZONE_MAPS);
    let zone = |entry: &str| {
        let mut fields = entry.split(':').map(|field| field.trim().to_owned());
        let [id, vswitch, private_ip, eip] = std::array::from_fn(|_| fields.next().unwrap_or_default());
        if id.is_empty() || vswitch.is_empty() { Err(malformed()) } else { Ok(Zone { id, vswitch, private_ip, eip }) }
    };
    let entries = job.annotations.text(&known::ZONE_MAPS).unwrap_or_default().split(',');
    let zones = entries.filter(|entry| !entry.trim().is_empty()).map(zone).collect::<Result<Vec<_>>>()?;
    if zones.is_empty() && job.reused().is_none() { Err(malformed()) } else { Ok(zones) }
}

#[derive(Clone, Debug)]
pub struct Listener {
    pub socket: Socket,
    pub description: String,
    /// The name of the Service's own group for it, and the id of the user's group that stands in for that.
    pub group: (String, Option<String>),
    pub parameters: Parameters,
    pub proxy_protocol: Parameters,
    pub additional_certificates: Option<BTreeSet<String>>,
}

impl Listener {
    pub fn all(job: &Job<'_>) -> Result<Vec<Self>> {
        let annotations = job.annotations;
        let listener = |(port, socket): (&Port, Socket)| {
            let is_tls = socket.protocol == Protocol::TcpSsl;
            let mut parameters = annotations.parameters(Place::NlbListener)?;
            if is_tls {
                parameters.extend(annotations.parameters(Place::TcpSslListener)?);
            }
            if !annotations.is_on(&known::ALPN) {
                parameters.remove("AlpnPolicy");
            }
            let users = job.users_group(port)?;
            Ok(Self {
                socket,
                description: job.owner.nlb_mark(socket.ports, socket.protocol),
                group: (socket.group_name(job, port), users.map(Into::into)),
                parameters,
                proxy_protocol: annotations.parameters(Place::NlbProxyProtocol)?,
                additional_certificates: id_set(annotations, &known::ADDITIONAL_CERT_IDS).filter(|_| is_tls),
            })
        };
        sockets(job)?.map(listener).collect()
    }
}

/// A group of the Service's own, without its backends.
#[derive(Clone, Debug)]
pub struct Group {
    pub name: String,
    pub socket: Socket,
    pub is_by_address: bool,
    pub has_ipv6: bool,
    pub parameters: Parameters,
    pub health_check: Parameters,
}

impl Group {
    pub fn all(job: &Job<'_>) -> Result<Vec<Self>> {
        let affinity = match Families::of(job) {
            Families::V4 => None,
            Families::V6 => Some("NonAffinity"),
            Families::Both => Some("Affinity"),
        };
        let group = |(port, socket): (&Port, Socket)| {
            let mut parameters = job.annotations.parameters(Place::NlbGroup)?;
            parameters.extend(affinity.map(|mode| ("IpVersionAffinityMode", mode.into())));
            let mut health_check = job.annotations.parameters(Place::NlbHealthCheck)?;
            if socket.ports.is_range() {
                // Its backends have no port that a check could default to.
                health_check.entry("HealthCheckEnabled").or_insert(true.into());
                if let Target::Number(target @ 1..) = port.target_port {
                    health_check.entry("HealthCheckConnectPort").or_insert(target.into());
                }
            }
            let (name, is_by_address) = (socket.group_name(job, port), is_by_address(job)?);
            Ok(Self { name, socket, is_by_address, has_ipv6: affinity.is_some(), parameters, health_check })
        };
        sockets(job)?.map(group).collect()
    }
}

/// The security group that stands for `loadBalancerSourceRanges`.
#[derive(Clone, Debug)]
pub struct Firewall {
    pub name: String,
    /// Of the group, and of each rule that is ours.
    pub description: String,
    pub ranges: BTreeSet<IpNet>,
}

impl Firewall {
    pub fn of(job: &Job<'_>) -> Result<Option<Self>> {
        let texts = &job.service.spec.load_balancer_source_ranges;
        if texts.is_empty() || job.reused().is_some() {
            return Ok(None);
        }
        let range = |text: &String| match text.trim().parse::<IpNet>() {
            Ok(range) => Ok(range.trunc()),
            Err(_) => bail!("loadBalancerSourceRanges has {text:?}: write a range such as 192.0.2.0/24"),
        };
        // Here alone, the Go program leaves out a cluster ID that was not configured.
        let cluster = Some(job.owner.cluster).filter(|id| *id != UNNAMED_CLUSTER).unwrap_or_default();
        Ok(Some(Self {
            name: format!("k8s-nlb-{}", job.default_name),
            description: format!("k8s.{}.{}.{cluster}", job.owner.namespace, job.owner.name),
            ranges: texts.iter().map(range).collect::<Result<_>>()?,
        }))
    }
}
