//! A CLB's listeners, and the domain extensions of those that speak HTTPS.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::groups::no_such_group;
use super::{Clb, certificate_exists};
use crate::alibaba::account::attributes::Rule::{Number, OneOf, Text};
use crate::alibaba::account::attributes::{Attributes, OFF_OR_ON, ON_OR_OFF, Table, merged, without_empty};
use crate::alibaba::account::paging::Paging;
use crate::alibaba::account::{Account, unknown_action};
use crate::alibaba::params::{Outcome, Params, among, missing, not_found, require};

const PAGING: Paging = Paging { size_parameter: "MaxResults", default: 20, most: 100, clamps: false };

/// Reported beside the protocol's own block, which holds the rest.
const GENERAL: Table = &[
    ("Description", Text("", 256)),
    ("Bandwidth", Number(-1, -1, 5120)),
    ("Scheduler", OneOf(&["wrr", "rr", "wlc", "sch", "tch", "qch"])),
    ("AclStatus", OFF_OR_ON),
    ("AclType", OneOf(&["", "white", "black"])),
    ("AclId", Text("", 256)),
];
const HEALTH: Table = &[
    ("HealthyThreshold", Number(3, 2, 10)),
    ("UnhealthyThreshold", Number(3, 2, 10)),
    ("HealthCheckInterval", Number(2, 1, 50)),
    ("HealthCheckConnectPort", Number(0, -520, 65535)),
];
const HTTP_HEALTH: Table = &[
    ("HealthCheckDomain", Text("", 80)),
    ("HealthCheckURI", Text("", 80)),
    ("HealthCheckHttpCode", Text("http_2xx", 40)),
];
const LAYER_4: Table = &[
    ("HealthCheckSwitch", ON_OR_OFF),
    ("HealthCheckConnectTimeout", Number(5, 1, 300)),
    ("ConnectionDrain", OFF_OR_ON),
    ("ConnectionDrainTimeout", Number(0, 10, 900)),
    ("ProxyProtocolV2Enabled", OneOf(&["false", "true"])),
];
const TCP: Table = &[
    ("HealthCheckType", OneOf(&["tcp", "http"])),
    ("PersistenceTimeout", Number(0, 0, 3600)),
    ("EstablishedTimeout", Number(900, 10, 900)),
];
const LAYER_7: Table = &[
    ("HealthCheck", ON_OR_OFF),
    ("HealthCheckTimeout", Number(5, 1, 300)),
    ("HealthCheckMethod", OneOf(&["head", "get"])),
    ("StickySession", OFF_OR_ON),
    ("StickySessionType", OneOf(&["", "insert", "server"])),
    ("Cookie", Text("", 200)),
    ("CookieTimeout", Number(0, 1, 86400)),
    ("IdleTimeout", Number(15, 1, 60)),
    ("RequestTimeout", Number(60, 1, 180)),
    ("XForwardedFor_proto", OFF_OR_ON),
    ("XForwardedFor_SLBPORT", OFF_OR_ON),
    ("XForwardedFor_ClientSrcPort", OFF_OR_ON),
];
const REDIRECT: Table = &[("ListenerForward", OFF_OR_ON), ("ForwardPort", Number(0, 1, 65535))];
const CIPHER_POLICIES: &[&str] = &[
    "tls_cipher_policy_1_0",
    "tls_cipher_policy_1_1",
    "tls_cipher_policy_1_2",
    "tls_cipher_policy_1_2_strict",
    "tls_cipher_policy_1_2_strict_with_1_3",
];
const TLS: Table =
    &[("ServerCertificateId", Text("", 128)), ("EnableHttp2", ON_OR_OFF), ("TLSCipherPolicy", OneOf(CIPHER_POLICIES))];

fn tables(protocol: &str) -> Outcome<&'static [Table]> {
    match protocol {
        "tcp" => Ok(&[HEALTH, HTTP_HEALTH, LAYER_4, TCP]),
        "udp" => Ok(&[HEALTH, LAYER_4]),
        "http" => Ok(&[HEALTH, HTTP_HEALTH, LAYER_7, REDIRECT]),
        "https" => Ok(&[HEALTH, HTTP_HEALTH, LAYER_7, TLS]),
        _ => Err(unknown_action()),
    }
}

#[derive(Clone)]
struct Domain {
    name: String,
    certificate: String,
}

#[derive(Clone)]
pub struct Listener {
    protocol: String,
    port: i64,
    status: &'static str,
    pub group: String,
    general: Attributes,
    config: Attributes,
    domains: BTreeMap<String, Domain>,
}

impl Listener {
    pub fn key(&self) -> String {
        format!("{}:{}", self.protocol, self.port)
    }

    pub fn summary(&self, clb: &Clb) -> Value {
        let domains: Value = self.domains.values().map(|domain| (&domain.name, &*domain.certificate)).collect();
        let group = clb.groups.get(&self.group).map(|group| &group.name);
        let more = without_empty(json!({"Status": self.status, "group": group, "domains": domains}));
        merged(merged(self.general.changed(), self.config.changed()), more)
    }

    fn describe(&self, clb: &str) -> Value {
        let acls: Vec<_> = self.general.text("AclId").split(',').filter(|id| !id.is_empty()).collect();
        let more = json!({
            "LoadBalancerId": clb, "ListenerProtocol": self.protocol, "ListenerPort": self.port, "Status": self.status,
            "VServerGroupId": self.group, "AclId": acls.first().unwrap_or(&""), "AclIds": acls,
            format!("{}ListenerConfig", self.protocol.to_uppercase()): self.config.all(),
        });
        merged(self.general.all(), more)
    }

    fn redirect(&self) -> Option<i64> {
        self.config.get("ForwardPort").as_i64().filter(|_| self.config.text("ListenerForward") == "on")
    }

    /// The rules that tie one parameter to another, or to the load balancer.
    fn check(&self, clb: &Clb) -> Outcome<()> {
        let (general, config) = (&self.general, &self.config);
        let is_sticky_by = |kind| config.text("StickySession") == "on" && config.text("StickySessionType") == kind;
        let has_acl = general.text("AclStatus") == "on";
        let lacking = [
            ("AclId", has_acl && general.text("AclId").is_empty()),
            ("AclType", has_acl && general.text("AclType").is_empty()),
            ("StickySessionType", is_sticky_by("")),
            ("CookieTimeout", is_sticky_by("insert") && *config.get("CookieTimeout") == 0),
            ("Cookie", is_sticky_by("server") && config.text("Cookie").is_empty()),
            ("ServerCertificateId", self.protocol == "https" && config.text("ServerCertificateId").is_empty()),
        ];
        if let Some((name, _)) = lacking.iter().find(|(_, lacks)| *lacks) {
            return Err(missing(name));
        }
        check_certificate(config.text("ServerCertificateId"))?;
        match self.redirect() {
            Some(port) => {
                let has_target = clb.listeners.iter().any(|own| own.protocol == "https" && own.port == port);
                require(has_target, "ForwardPortNotExist", "There is no HTTPS listener on the ForwardPort.")
            }
            None if clb.groups.contains_key(&self.group) => Ok(()),
            None => Err(no_such_group()),
        }
    }
}

fn check_certificate(id: &str) -> Outcome<()> {
    require(certificate_exists(id), "InvalidParameter.ServerCertificateId", "The certificate does not exist.")
}

impl Clb {
    /// The protocol may be left out unless two listeners share the port.
    fn listener_at(&self, params: &Params, protocol: Option<&str>) -> Outcome<usize> {
        let port = params.required_number("ListenerPort", 1..=65535)?;
        let is_it = |own: &Listener| own.port == port && protocol.is_none_or(|protocol| own.protocol == protocol);
        if self.listeners.iter().filter(|own| is_it(own)).count() > 1 {
            return Err(missing("ListenerProtocol"));
        }
        self.listeners.iter().position(is_it).ok_or_else(|| not_found("ListenerNotFound", "listener"))
    }

    fn https_listener(&mut self, params: &Params) -> Outcome<&mut Listener> {
        let at = self.listener_at(params, Some("https"))?;
        Ok(&mut self.listeners[at])
    }

    fn set_listener(&mut self, protocol: &str, params: &Params) -> Outcome<()> {
        let at = self.listener_at(params, Some(protocol))?;
        let mut listener = self.listeners[at].clone();
        require(listener.redirect().is_none(), "OperationNotAllowed.Forward", "A redirect cannot be changed.")?;
        let mut params = params.clone();
        params.0.retain(|name, _| !REDIRECT.iter().any(|(fixed, _)| fixed == name));
        (listener.general, listener.config) = (listener.general.with(&params)?, listener.config.with(&params)?);
        if params.get("VServerGroup") == Some("on") {
            params.required("VServerGroupId")?.clone_into(&mut listener.group);
        }
        listener.check(self)?;
        self.listeners[at] = listener;
        Ok(())
    }
}

impl Account {
    pub(super) fn clb_listener_action(&mut self, action: &str, params: &Params) -> Outcome {
        let between = |prefix, suffix| Some(action.strip_prefix(prefix)?.strip_suffix(suffix)?.to_lowercase());
        if action == "DescribeLoadBalancerListeners" {
            return self.describe_clb_listeners(params);
        } else if let Some(protocol) = between("CreateLoadBalancer", "Listener") {
            self.create_clb_listener(protocol, params)?;
        } else if let Some(protocol) = between("SetLoadBalancer", "ListenerAttribute") {
            self.clb(params)?.set_listener(&protocol, params)?;
        } else {
            let clb = self.clb(params)?;
            let at = clb.listener_at(params, params.get("ListenerProtocol"))?;
            match action {
                "StartLoadBalancerListener" => clb.listeners[at].status = "running",
                "StopLoadBalancerListener" => clb.listeners[at].status = "stopped",
                "DeleteLoadBalancerListener" => {
                    let Listener { protocol, port, .. } = &clb.listeners[at];
                    let is_target =
                        protocol == "https" && clb.listeners.iter().any(|own| own.redirect() == Some(*port));
                    require(!is_target, "OperationNotAllowed.ForwardTarget", "An HTTP listener redirects to it.")?;
                    clb.listeners.remove(at);
                }
                _ => return Err(unknown_action()),
            }
        }
        Ok(json!({}))
    }

    fn describe_clb_listeners(&self, params: &Params) -> Outcome {
        let ids = params.list("LoadBalancerId", 10)?;
        let clbs = self.clbs.values().filter(|clb| among(&ids, &clb.id));
        let all = clbs.flat_map(|clb| clb.listeners.iter().map(move |listener| (&clb.id, listener)));
        let found = all.filter(|(_, listener)| params.admits("ListenerProtocol", &listener.protocol));
        let page = PAGING.by_token(params, found.map(|entry| (format!("{} {}", entry.0, entry.1.key()), entry)))?;
        Ok(page.reply(&["Listeners"], |(clb, listener)| listener.describe(clb)))
    }

    fn create_clb_listener(&mut self, protocol: String, params: &Params) -> Outcome<()> {
        let mut params = params.clone();
        let is_layer_4 = matches!(protocol.as_str(), "tcp" | "udp");
        if is_layer_4 {
            // Only these two actions spell it with a small initial.
            params.0.insert("HealthCheckInterval".to_owned(), params.text("healthCheckInterval"));
        }
        if self.console.is_none() {
            params.required(if is_layer_4 { "Bandwidth" } else { "HealthCheck" })?;
        }
        let mut listener = Listener {
            port: params.required_number("ListenerPort", 1..=65535)?,
            status: "stopped",
            group: params.text("VServerGroupId"),
            general: Attributes::new(&[GENERAL], &params)?,
            config: Attributes::new(tables(&protocol)?, &params)?,
            domains: BTreeMap::new(),
            protocol,
        };
        if listener.redirect().is_some() {
            listener.group.clear();
        }
        let quota = self.quotas.listeners_per_balancer;
        let clb = self.clb(&params)?;
        let clashes =
            |own: &Listener| own.port == listener.port && (own.protocol == "udp") == (listener.protocol == "udp");
        require(!clb.listeners.iter().any(clashes), "ListenerAlreadyExists", "The port has a listener already.")?;
        require(clb.listeners.len() < quota, "VipTooManyListeners", "The load balancer has too many listeners.")?;
        listener.check(clb)?;
        clb.listeners.push(listener);
        Ok(())
    }

    pub(super) fn domain_action(&mut self, action: &str, params: &Params) -> Outcome {
        let certificate = params.text("ServerCertificateId");
        check_certificate(&certificate)?;
        match action {
            "DescribeDomainExtensions" => {
                let domains = self.clb(params)?.https_listener(params)?.domains.iter().map(|(id, domain)| {
                    json!({"DomainExtensionId": id, "Domain": domain.name, "ServerCertificateId": domain.certificate})
                });
                Ok(json!({"DomainExtensions": {"DomainExtension": domains.collect::<Value>()}}))
            }
            "CreateDomainExtension" => {
                params.required("ServerCertificateId")?;
                let (id, name) = (self.new_id("de"), params.required("Domain")?.to_owned());
                let domains = &mut self.clb(params)?.https_listener(params)?.domains;
                require(domains.values().all(|own| own.name != name), "DomainAlreadyExists", "The domain exists.")?;
                domains.insert(id.clone(), Domain { name, certificate });
                Ok(json!({"DomainExtensionId": id}))
            }
            "SetDomainExtensionAttribute" | "DeleteDomainExtension" => {
                let id = params.required("DomainExtensionId")?;
                let mut listeners = self.clbs.values_mut().flat_map(|clb| &mut clb.listeners);
                let listener = listeners.find(|listener| listener.domains.contains_key(id));
                let listener = listener.ok_or_else(|| not_found("InvalidParameter.DomainExtensionId", "domain"))?;
                if action == "DeleteDomainExtension" {
                    listener.domains.remove(id);
                } else {
                    params.required("ServerCertificateId")?;
                    listener.domains.entry(id.to_owned()).and_modify(|domain| domain.certificate = certificate);
                }
                Ok(json!({}))
            }
            _ => Err(unknown_action()),
        }
    }
}
