//! NLB listeners, and the additional certificates of those that speak TLS.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use serde_json::{Value, json};

use super::{CONFIGURING, DELETING, PAGING, Resources, find};
use crate::alibaba::account::attributes::Rule::{List, Number, OneOf, Switch, Text};
use crate::alibaba::account::attributes::{Attributes, Table, merged, without_empty};
use crate::alibaba::account::paging::Paging;
use crate::alibaba::account::slb::certificate_exists;
use crate::alibaba::account::{Account, unknown_action};
use crate::alibaba::params::{Outcome, Params, among, invalid, require};
use crate::object::{items, text};

const SETTINGS: Table = &[
    ("ListenerDescription", Text("", 256)),
    ("IdleTimeout", Number(900, 1, 900)),
    ("Cps", Number(0, 0, 1_000_000)),
    ("ProxyProtocolEnabled", Switch(false)),
    ("SecurityPolicyId", Text("", 64)),
    ("CertificateIds", List(&[], 1)),
    ("CaCertificateIds", List(&[], 1)),
    ("CaEnabled", Switch(false)),
    ("AlpnEnabled", Switch(false)),
    ("AlpnPolicy", OneOf(&["", "HTTP1Only", "HTTP2Only", "HTTP2Preferred", "HTTP2Optional"])),
];
const PROXY_PROTOCOL: Table = &[
    ("Ppv2PrivateLinkEpIdEnabled", Switch(false)),
    ("Ppv2PrivateLinkEpsIdEnabled", Switch(false)),
    ("Ppv2VpcIdEnabled", Switch(false)),
];

#[derive(Clone)]
pub struct Listener {
    pub balancer: String,
    pub group: String,
    protocol: String,
    ports: RangeInclusive<i64>,
    is_running: bool,
    settings: Attributes,
    proxy_protocol: Attributes,
    additional_certificates: BTreeSet<String>,
}

impl Listener {
    fn is_range(&self) -> bool {
        self.ports.start() != self.ports.end()
    }

    pub fn key(&self) -> String {
        let (protocol, first, last) = (&self.protocol, self.ports.start(), self.ports.end());
        if self.is_range() { format!("{protocol}:{first}-{last}") } else { format!("{protocol}:{first}") }
    }

    pub fn summary(&self, resources: &Resources) -> Value {
        let more = without_empty(json!({
            "ListenerStatus": if self.is_running { "" } else { "Stopped" },
            "ProxyProtocolV2Config": self.proxy_protocol.changed(),
            "group": resources.groups.get(&self.group).map(super::groups::Group::name),
            "additional_certificates": self.additional_certificates,
        }));
        merged(self.settings.changed(), more)
    }

    fn describe(&self, id: &str, resources: &Resources) -> Value {
        let (first, last) = (*self.ports.start(), *self.ports.end());
        let (port, first, last) = if self.is_range() { (0, first, last) } else { (first, 0, 0) };
        let more = json!({
            "ListenerId": id, "LoadBalancerId": self.balancer, "ServerGroupId": self.group,
            "ListenerStatus": resources.status_of(id, if self.is_running { "Running" } else { "Stopped" }),
            "ListenerProtocol": self.protocol, "ListenerPort": port,
            "StartPort": first.to_string(), "EndPort": last.to_string(),
            "ProxyProtocolV2Config": self.proxy_protocol.all(),
        });
        merged(self.settings.all(), more)
    }

    fn certificates(&self) -> impl Iterator<Item = &str> {
        items(self.settings.get("CertificateIds")).iter().map(text)
    }

    fn clashes_with(&self, other: &Self) -> bool {
        let overlaps = self.ports.start() <= other.ports.end() && other.ports.start() <= self.ports.end();
        self.balancer == other.balancer && (self.protocol == "UDP") == (other.protocol == "UDP") && overlaps
    }

    fn configure(&mut self, params: &Params, resources: &mut Resources) -> Outcome<()> {
        let config = serde_json::from_str(params.get("ProxyProtocolV2Config").unwrap_or("{}"));
        let config: Value = config.map_err(|_| invalid("ProxyProtocolV2Config", "it must be JSON"))?;
        self.proxy_protocol = self.proxy_protocol.with(&Params::flatten(&config))?;
        self.settings = self.settings.with(params)?;
        if let Some(group) = params.get("ServerGroupId") {
            group.clone_into(&mut self.group);
        }

        let has_certificate = self.certificates().next().is_some();
        require(
            self.protocol != "TCPSSL" || has_certificate,
            "MissingParam.CertificateIds",
            "TLS needs a certificate.",
        )?;
        require(self.certificates().all(certificate_exists), "ResourceNotFound.certificate", "No such certificate.")?;
        let group = find(&mut resources.groups, "serverGroup", &self.group)?;
        let fits = (group.fixed.text("Protocol") == "UDP") == (self.protocol == "UDP");
        require(fits, "Mismatch.Protocol", "The server group has another protocol.")?;
        require(group.takes_any_port() == self.is_range(), "Mismatch.AnyPortEnabled", "Only a range takes any port.")?;
        resources.ensure_usable("serverGroup", &self.group)
    }
}

fn given_ports(params: &Params) -> Outcome<RangeInclusive<i64>> {
    match params.required_number("ListenerPort", 0..=65535)? {
        0 => {
            let first = params.required_number("StartPort", 1..=65534)?;
            Ok(first..=params.required_number("EndPort", first + 1..=65535)?)
        }
        port => Ok(port..=port),
    }
}

impl Account {
    pub(super) fn nlb_listener_action(&mut self, action: &str, params: &Params) -> Outcome {
        match action {
            "CreateListener" => return self.create_nlb_listener(params),
            "ListListeners" => return self.list_nlb_listeners(params),
            _ => {}
        }
        let id = params.required("ListenerId")?;
        let mut listener = find(&mut self.nlb.listeners, "listener", id)?.clone();
        if action == "ListListenerCertificates" {
            return list_certificates(&listener, params);
        }
        self.nlb.ensure_usable("loadBalancer", &listener.balancer)?;
        self.nlb.ensure_idle(id)?;
        match action {
            "DeleteListener" => return Ok(self.start_job(id, DELETING)),
            "StartListener" => listener.is_running = true,
            "StopListener" => listener.is_running = false,
            "UpdateListenerAttribute" => listener.configure(params, &mut self.nlb)?,
            "AssociateAdditionalCertificatesWithListener" => {
                require(listener.protocol == "TCPSSL", "Mismatch.Protocol", "The listener does not speak TLS.")?;
                for certificate in params.required_list("AdditionalCertificateIds", 15)? {
                    require(certificate_exists(certificate), "ResourceNotFound.certificate", "No such certificate.")?;
                    let is_new = listener.additional_certificates.insert(certificate.to_owned());
                    require(is_new, "ResourceAlreadyAssociated.certificate", "The listener has the certificate.")?;
                }
            }
            "DisassociateAdditionalCertificatesWithListener" => {
                for certificate in params.required_list("AdditionalCertificateIds", 15)? {
                    let had_it = listener.additional_certificates.remove(certificate);
                    require(had_it, "ResourceNotAssociated.certificate", "The listener lacks the certificate.")?;
                }
            }
            _ => return Err(unknown_action()),
        }
        self.nlb.listeners.insert(id.to_owned(), listener);
        Ok(self.start_job(id, CONFIGURING))
    }

    fn create_nlb_listener(&mut self, params: &Params) -> Outcome {
        let (balancer, protocol) = (params.required("LoadBalancerId")?, params.required("ListenerProtocol")?);
        find(&mut self.nlb.balancers, "loadBalancer", balancer)?;
        self.nlb.ensure_usable("loadBalancer", balancer)?;
        require(matches!(protocol, "TCP" | "UDP" | "TCPSSL"), "IllegalParam.ListenerProtocol", "No such protocol.")?;
        let mut listener = Listener {
            balancer: balancer.to_owned(),
            group: params.required("ServerGroupId")?.to_owned(),
            protocol: protocol.to_owned(),
            ports: given_ports(params)?,
            is_running: true,
            settings: Attributes::new(&[SETTINGS], params)?,
            proxy_protocol: Attributes::new(&[PROXY_PROTOCOL], &Params::default())?,
            additional_certificates: BTreeSet::new(),
        };
        listener.configure(params, &mut self.nlb)?;
        let is_taken = self.nlb.listeners.values().any(|own| own.clashes_with(&listener));
        require(!is_taken, "ResourceAlreadyExist.listener", "The port has a listener already.")?;
        let count = self.nlb.listeners.values().filter(|own| own.balancer == balancer).count();
        require(count < self.quotas.listeners_per_balancer, "QuotaExceeded.ListenersNum", "Too many listeners.")?;
        let id = self.new_id("lsn");
        self.nlb.listeners.insert(id.clone(), listener);
        Ok(merged(self.start_job(&id, "Provisioning"), json!({"ListenerId": id})))
    }

    fn list_nlb_listeners(&self, params: &Params) -> Outcome {
        let (ids, balancers) = (params.list("ListenerIds", 20)?, params.list("LoadBalancerIds", 20)?);
        let found = self.nlb.listeners.iter().filter(|(id, own)| among(&ids, id) && among(&balancers, &own.balancer));
        let page = PAGING.by_token(params, found.map(|entry| (entry.0.clone(), entry)))?;
        Ok(page.reply(&["Listeners"], |(id, listener)| listener.describe(id, &self.nlb)))
    }
}

fn list_certificates(listener: &Listener, params: &Params) -> Outcome {
    let additional = listener.additional_certificates.iter().map(|id| (id.as_str(), false));
    let all = listener.certificates().map(|id| (id, true)).chain(additional);
    let page = Paging { most: 50, ..PAGING }.by_token(params, all.map(|entry| (entry.0.to_owned(), entry)))?;
    Ok(page.reply(&["Certificates"], |(id, is_default)| {
        json!({"CertificateId": id, "IsDefault": is_default, "Status": "Associated", "CertificateType": "Server"})
    }))
}
