//! The CLB that a Service asks for.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};

use super::live::{self, Protocol, Socket, Values};
use crate::cloud::{
    alibaba::balancer::{
        Request,
        annotations::{Annotations, DOMAIN_EXTENSIONS, FORWARD_PORT, NETWORK_TYPE, PROTOCOL_PORT, Place},
        backends::{Group, Slot},
    },
    service::Port,
};

pub const DEFAULT_SPEC: &str = "slb.s1.small";

pub struct Wanted<'a> {
    pub request: &'a Request<'a>,
    pub attributes: Values,
    pub groups: &'a [Group],
    /// None where the user manages them.
    pub listeners: Vec<Listener<'a>>,
}

pub struct Listener<'a> {
    pub socket: Socket,
    pub group: &'a Group,
    pub redirect: Option<u16>,
    /// What it should have, and what it is made with.
    pub values: Values,
    pub initial: Values,
    /// Certificates by domain. `None` leaves them alone.
    pub domains: Option<BTreeMap<&'a str, &'a str>>,
}

pub fn slots(request: &Request<'_>) -> Vec<Slot> {
    let slot = |port: &Port| Slot {
        name: group_name(request, port),
        port: port.clone(),
        is_by_address: false,
        is_any_port: false,
    };
    request.service.spec.ports.iter().map(slot).collect()
}

fn group_name(request: &Request<'_>, port: &Port) -> String {
    request.owner.clb_mark(request.group_port(port))
}

pub fn socket(annotations: Annotations<'_>, port: &Port) -> Result<Socket> {
    // As in the Go program, a mistake after the port's own entry does not count.
    for pair in annotations.pairs(&PROTOCOL_PORT, ':') {
        let (name, number) = pair?;
        let protocol = Protocol::parse(name).ok_or_else(|| annotations.malformed(&PROTOCOL_PORT))?;
        if number.parse() == Ok(port.number) {
            return Ok(Socket { port: port.number, protocol });
        }
    }
    let protocol = Protocol::parse(&port.protocol)
        .with_context(|| format!("port {} is {}, and a CLB has only TCP and UDP", port.number, port.protocol))?;
    Ok(Socket { port: port.number, protocol })
}

fn redirect(annotations: Annotations<'_>, port: u16) -> Result<Option<u16>> {
    for pair in annotations.pairs(&FORWARD_PORT, ':') {
        let (from, to) = pair?;
        if from.parse() == Ok(port) {
            let to = to.parse().map_err(|_| annotations.malformed(&FORWARD_PORT))?;
            return Ok(Some(to).filter(|to| *to != 0));
        }
    }
    Ok(None)
}

impl<'a> Wanted<'a> {
    pub fn nothing(request: &'a Request<'a>) -> Self {
        Self { request, attributes: Values::new(), groups: &[], listeners: Vec::new() }
    }

    pub fn read(request: &'a Request<'a>, groups: &'a [Group]) -> Result<Self> {
        let annotations = request.annotations;
        let mut attributes = annotations.parameters(Place::Clb)?;
        // The Go program's manual gives `alibaba`, which is no type of the cloud's.
        let network = annotations.value(&NETWORK_TYPE)?.filter(|network| network != "alibaba");
        attributes.extend(network.map(|network| ("NetworkType", network)));
        let mut listeners: Vec<Listener<'_>> = Vec::new();
        for port in request.service.spec.ports.iter().filter(|_| request.manages_listeners()) {
            let listener = Listener::read(request, port, groups)?;
            // `protocol-port` goes by the number alone, so TCP and UDP on one port can ask for the same listener.
            if listeners.iter().any(|other| other.socket == listener.socket && other.group.name == listener.group.name)
            {
                continue;
            }
            if listeners.iter().any(|other| other.socket.clashes_with(listener.socket)) {
                return Err(annotations
                    .refuse(&PROTOCOL_PORT, format_args!("it gives two ports the listener {}", listener.socket)));
            }
            listeners.push(listener);
        }
        Ok(Self { request, attributes: live::values(attributes), groups, listeners })
    }
}

impl<'a> Listener<'a> {
    fn read(request: &Request<'a>, port: &Port, groups: &'a [Group]) -> Result<Self> {
        let annotations = request.annotations;
        let socket = socket(annotations, port)?;
        let (name, users) = (group_name(request, port), request.users_group(port)?);
        let group =
            groups.iter().find(|group| group.users.as_deref() == users && (users.is_some() || group.name == name));

        let description = ("Description", request.owner.clb_mark(port.number));
        let mut values = live::values(annotations.parameters(socket.protocol.place())?);
        let mut initial = live::values(annotations.initial_parameters(socket.protocol.place())?);
        values.extend([description.clone()]);
        initial.extend([description]);
        if socket.protocol != Protocol::Http {
            initial.insert("Bandwidth", "-1".into());
        }

        let redirect = if socket.protocol == Protocol::Http { redirect(annotations, port.number)? } else { None };
        let domains: BTreeMap<_, _> = annotations.pairs(&DOMAIN_EXTENSIONS, ':').collect::<Result<_>>()?;
        let domains = (socket.protocol == Protocol::Https && !domains.is_empty()).then_some(domains);
        let group = group.with_context(|| format!("port {} has no server group", port.number))?;
        Ok(Self { socket, group, redirect, values, initial, domains })
    }
}
