//! What a Service asks for, parsed once. A mistake in it is found here, before anything in the cloud is touched.

use std::{collections::BTreeSet, net::Ipv4Addr};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use ipnet::Ipv4Net;

use super::{
    claim::{self, Scheme},
    names::Owner,
};
use crate::{
    cloud::{
        gce::api::{Link, Project, Subnetwork},
        service::Service,
    },
    runtime::object::is_dns_label,
};

pub const TIER: &str = "cloud.google.com/network-tier";
pub const SUBNET: &str = "networking.gke.io/internal-load-balancer-subnet";
const GLOBAL_ACCESS: &str = "networking.gke.io/internal-load-balancer-allow-global-access";
const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const SHARE: [&str; 2] =
    ["alpha.cloud.google.com/load-balancer-backend-share", "cloud.google.com/load-balancer-backend-share"];

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Protocol {
    Tcp,
    Udp,
}

impl Protocol {
    pub const ALL: [Self; 2] = [Self::Tcp, Self::Udp];

    pub fn of(service: &Service) -> Result<Self> {
        ensure!(!mixes_protocols(service), "spec.ports mixes protocols, and a load balancer carries only one");
        match service.spec.ports.first().map(|port| &*port.protocol) {
            Some("TCP") => Ok(Self::Tcp),
            Some("UDP") => Ok(Self::Udp),
            Some(other) => bail!("spec.ports has the protocol {other}: use TCP or UDP"),
            None => bail!("spec.ports is empty"),
        }
    }

    pub fn upper_case(self) -> &'static str {
        if self == Self::Tcp { "TCP" } else { "UDP" }
    }

    pub fn lower_case(self) -> &'static str {
        if self == Self::Tcp { "tcp" } else { "udp" }
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Affinity {
    None,
    ClientIp,
}

impl Affinity {
    pub const ALL: [Self; 2] = [Self::None, Self::ClientIp];

    pub fn of(service: &Service) -> Self {
        if *service.spec.session_affinity == *"ClientIP" { Self::ClientIp } else { Self::None }
    }

    pub fn in_kubernetes(self) -> &'static str {
        if self == Self::None { "None" } else { "ClientIP" }
    }

    pub fn in_compute(self) -> &'static str {
        if self == Self::None { "NONE" } else { "CLIENT_IP" }
    }
}

/// Where the address comes from. With `None`, whatever the load balancer has will do.
#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Tier(Option<&'static str>),
    Subnetwork(Option<Link>),
    /// An internal address here cannot be reserved.
    LegacyNetwork,
}

#[derive(Clone, Debug)]
pub struct Wanted {
    pub protocol: Protocol,
    /// Never empty.
    pub ports: BTreeSet<u16>,
    pub sources: BTreeSet<Ipv4Net>,
    pub affinity: Affinity,
    /// Under the `Local` policy.
    pub check_port: Option<u16>,
    pub place: Place,
    pub requested_ip: Option<String>,
    /// The address in the Service's status.
    pub published_ip: Option<String>,
    pub has_custom_subnet: bool,
    pub has_global_access: bool,
    pub shares_backend_service: bool,
}

impl Wanted {
    /// `subnetwork` is the cluster's for an internal load balancer, and `None` for an external one.
    pub fn of(service: &Service, project: &Project, subnetwork: Option<&Subnetwork>) -> Result<Self> {
        let has_options = subnetwork.is_some_and(|subnetwork| *subnetwork != Subnetwork::Legacy);
        let subnet = service.annotation(SUBNET).filter(|name| has_options && !name.is_empty());
        let place = match (subnetwork, subnet) {
            (None, _) => Place::Tier(service.annotation(TIER).map(tier).transpose()?),
            (Some(Subnetwork::Legacy), _) => Place::LegacyNetwork,
            (Some(subnetwork), None) => Place::Subnetwork(subnetwork.link().cloned()),
            (Some(_), Some(name)) => {
                ensure!(is_dns_label(name), "annotation {SUBNET} is {name:?}: write the bare name of a subnetwork");
                Place::Subnetwork(Some(project.subnetworks().named(name)))
            }
        };
        let requested = service.spec.load_balancer_ip.as_deref().map(str::trim).filter(|ip| !ip.is_empty());
        if let Some(ip) = requested {
            ip.parse::<Ipv4Addr>().map_err(|_| anyhow!("spec.loadBalancerIP is {ip:?}: write an IPv4 address"))?;
        }
        let check_port = service.is_local().then_some(service.spec.health_check_node_port);
        ensure!(check_port != Some(0), "spec.healthCheckNodePort is not set, and the Local policy needs it");
        Ok(Self {
            protocol: Protocol::of(service)?,
            ports: service.spec.ports.iter().map(|port| port.number).collect(),
            sources: sources(service)?,
            affinity: Affinity::of(service),
            check_port,
            place,
            requested_ip: requested.map(Into::into),
            published_ip: service.ingress.first().and_then(|ingress| ingress.ip.clone()),
            has_custom_subnet: subnet.is_some(),
            has_global_access: has_options && service.annotation(GLOBAL_ACCESS) == Some("true"),
            shares_backend_service: subnetwork.is_some() && shares_backend_service(service),
        })
    }

    pub fn check_owner(&self) -> Owner {
        if self.check_port.is_some() { Owner::Service } else { Owner::Cluster }
    }
}

pub fn mixes_protocols(service: &Service) -> bool {
    service.spec.ports.windows(2).any(|pair| pair[0].protocol != pair[1].protocol)
}

pub fn shares_backend_service(service: &Service) -> bool {
    !service.is_local() && SHARE.iter().any(|key| service.annotation(key) == Some("true"))
}

/// Reasons and notes for Warnings about annotations that have a meaning, but hardly the intended one.
pub fn cautions(service: &Service, subnetwork: Option<&Subnetwork>) -> Vec<(&'static str, String)> {
    let mut cautions = Vec::new();
    let mut unknown = |key: &str, value: &str, allowed: &str, taken: &str| {
        let note = format!("Annotation {key} is {value:?}, which counts as {taken}: write {allowed}");
        cautions.push(("UnknownAnnotationValue", note));
    };
    let (is_classed, is_internal) = (service.spec.load_balancer_class.is_some(), claim::is_annotated_internal(service));
    let kind = claim::type_annotation(service);
    if let Some((key, value)) = kind.filter(|_| !is_classed && !is_internal)
        && !value.is_empty()
        && !value.eq_ignore_ascii_case("external")
    {
        unknown(key, value, "Internal or External", "External");
    }
    for key in SHARE.into_iter().chain([GLOBAL_ACCESS]).filter(|_| subnetwork.is_some()) {
        if let Some(value) = service.annotation(key).filter(|value| !matches!(*value, "true" | "false" | "")) {
            unknown(key, value, "true or false", "false");
        }
    }
    if let Some((key, _)) = kind.filter(|_| is_internal && Scheme::of(service) == Scheme::External) {
        let note = format!("spec.loadBalancerClass overrides the annotation {key}: the load balancer is external");
        cautions.push(("ConflictingConfiguration", note));
    }
    if subnetwork == Some(&Subnetwork::Legacy) {
        let note = format!("On a legacy network, the annotations {SUBNET} and {GLOBAL_ACCESS} have no effect");
        cautions.push(("ILBOptionsIgnored", note));
    }
    cautions
}

fn tier(value: &str) -> Result<&'static str> {
    match value {
        "Premium" => Ok("PREMIUM"),
        "Standard" => Ok("STANDARD"),
        _ => bail!("annotation {TIER} is {value:?}: write Premium or Standard"),
    }
}

fn sources(service: &Service) -> Result<BTreeSet<Ipv4Net>> {
    let listed = &service.spec.load_balancer_source_ranges;
    if !listed.is_empty() {
        return listed.iter().map(|text| range(text)).collect::<Result<_>>().context("spec.loadBalancerSourceRanges");
    }
    let annotated = service.annotation(SOURCE_RANGES).filter(|text| !text.trim().is_empty()).unwrap_or("0.0.0.0/0");
    annotated.split(',').map(range).collect::<Result<_>>().with_context(|| format!("annotation {SOURCE_RANGES}"))
}

/// As Kubernetes reads it: with spaces around it, leading zeros and host bits.
fn range(text: &str) -> Result<Ipv4Net> {
    let parse = || {
        let (address, length) = text.trim().split_once('/')?;
        let octets: Vec<u8> = address.split('.').map(|octet| octet.parse().ok()).collect::<Option<_>>()?;
        Ipv4Net::new(<[u8; 4]>::try_from(octets).ok()?.into(), length.parse().ok()?).ok()
    };
    parse().map(|range| range.trunc()).with_context(|| format!("{text:?} is not an IPv4 range such as 192.0.2.0/24"))
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, json};

    use super::{super::names::tests::project, *};

    pub fn service(annotations: &Value, changes: &Value) -> Service {
        let metadata = json!({ "namespace": "ns", "name": "shop", "uid": "1".repeat(32), "annotations": annotations });
        let mut spec = json!({ "type": "LoadBalancer", "ports": [{ "protocol": "TCP", "port": 80 }] });
        json_patch::merge(&mut spec, changes);
        serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap()
    }

    #[test]
    fn the_specs_ranges_come_before_the_annotations() {
        let sources = |annotation: &str, listed: &[&str]| {
            let service =
                service(&json!({ SOURCE_RANGES: annotation }), &json!({ "loadBalancerSourceRanges": listed }));
            sources(&service).unwrap().iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(sources(" ", &[]), "0.0.0.0/0");
        assert_eq!(sources("10.1.2.3/8 , 192.168.001.0/24,10.0.0.0/8", &[]), "10.0.0.0/8 192.168.1.0/24");
        assert_eq!(sources("nonsense", &[" 192.0.2.0/24"]), "192.0.2.0/24");
    }

    #[test]
    fn fuzz_annotations_are_read_or_named() {
        crate::fuzz::texts(&["10.0.0.0/8, 192.168.001.0/24", "Standard", "my-subnet"], |text| {
            for (key, subnetwork) in [(SOURCE_RANGES, None), (TIER, None), (SUBNET, Some(&Subnetwork::Unknown))] {
                match Wanted::of(&service(&json!({ key: text }), &json!({})), &project(), subnetwork) {
                    Ok(wanted) => assert!(!wanted.sources.is_empty()),
                    Err(error) => assert!(format!("{error:#}").contains(key)),
                }
            }
        });
    }

    #[test]
    fn a_mistake_is_named() {
        let internal = Some(&Subnetwork::Unknown);
        for (annotations, spec, subnetwork, words) in [
            (json!({ TIER: "Gold" }), json!({}), None, TIER),
            (json!({ SOURCE_RANGES: "10.0.0.0/8," }), json!({}), None, SOURCE_RANGES),
            (json!({ SOURCE_RANGES: "10.0.0.1" }), json!({}), internal, SOURCE_RANGES),
            (json!({ SUBNET: "../x" }), json!({}), internal, SUBNET),
            (json!({}), json!({ "loadBalancerSourceRanges": ["2001:db8::/32"] }), None, "loadBalancerSourceRanges"),
            (json!({}), json!({ "loadBalancerIP": "shop-ip" }), None, "spec.loadBalancerIP"),
            (json!({}), json!({ "ports": [{ "protocol": "SCTP", "port": 1 }] }), None, "SCTP"),
            (json!({}), json!({ "ports": [{ "protocol": "TCP" }, { "protocol": "UDP" }] }), None, "mixes"),
        ] {
            let error = Wanted::of(&service(&annotations, &spec), &project(), subnetwork).unwrap_err();
            assert!(format!("{error:#}").contains(words), "{error:#}");
        }
    }

    #[test]
    fn an_odd_value_draws_a_warning() {
        let reasons = |annotations: Value, subnetwork| {
            let cautions = cautions(&service(&annotations, &json!({})), subnetwork);
            cautions.into_iter().map(|(reason, _)| reason).collect::<Vec<_>>()
        };
        let kind = claim::TYPE_ANNOTATIONS[0];
        assert_eq!(reasons(json!({ kind: "Intrenal" }), None), ["UnknownAnnotationValue"]);
        assert_eq!(reasons(json!({ GLOBAL_ACCESS: "yes" }), Some(&Subnetwork::Unknown)), ["UnknownAnnotationValue"]);
        assert!(reasons(json!({ kind: "External" }), None).is_empty());
    }
}
