//! Listeners, and their additional certificates.

use std::collections::BTreeSet;

use serde_json::json;

use super::{
    Swap, Write,
    attributes::{carried, compare, flat},
    listed,
};
use crate::{
    cloud::alibaba::{
        api::{Call, Product::Nlb},
        balancer::annotations::{Parameters, Place},
        nlb::{
            live,
            wanted::{Listener, Protocol, Socket},
        },
    },
    plan::Change,
};

const KIND: &str = "listener";
const CERTIFICATES_IN_A_CALL: usize = 15;

pub struct Plan<'a> {
    /// Each wanted listener, with the one that is on its socket now.
    pub pairs: Vec<(&'a Listener, Option<&'a live::Listener>)>,
    /// Unwanted, and on a port that a wanted one needs.
    pub in_the_way: Vec<&'a live::Listener>,
    pub left_over: Vec<&'a live::Listener>,
}

pub fn socket(live: &live::Listener) -> Option<Socket> {
    Some(Socket { protocol: live.protocol()?, ports: live.ports() })
}

/// A listener that is not wanted goes only if it `is_ours`.
pub fn plan<'a>(
    wanted: &'a [Listener],
    live: &'a [live::Listener],
    is_ours: impl Fn(&live::Listener) -> bool,
) -> Plan<'a> {
    let pairs = wanted.iter().map(|wanted| (wanted, live.iter().find(|live| socket(live) == Some(wanted.socket))));
    let unwanted =
        live.iter().filter(|live| is_ours(live) && !wanted.iter().any(|wanted| socket(live) == Some(wanted.socket)));
    let (in_the_way, left_over) = unwanted.partition(|live| wanted.iter().any(|wanted| blocks(live, wanted.socket)));
    Plan { pairs: pairs.collect(), in_the_way, left_over }
}

pub fn blocks(live: &live::Listener, wanted: Socket) -> bool {
    socket(live).is_some_and(|held| held.clashes_with(wanted))
}

pub fn create(wanted: &Listener, balancer: &str, group: &str) -> Write {
    let Socket { protocol, ports } = wanted.socket;
    let call = Nlb.call("CreateListener").set("LoadBalancerId", balancer).set("ListenerProtocol", protocol);
    let call = if ports.is_range() {
        call.set("ListenerPort", 0).set("StartPort", ports.first).set("EndPort", ports.last)
    } else {
        call.set("ListenerPort", ports.first)
    };
    let call = configure(call, wanted, group, &wanted.parameters, &wanted.proxy_protocol);
    Write { call, change: Change::create(KIND, &wanted.description) }
}

/// A stopped listener is started too.
pub fn update(wanted: &Listener, live: &live::Listener, group: &str) -> Vec<Write> {
    let mut change = compare(Change::update(KIND, &wanted.description), &wanted.parameters, &live.attributes);
    change = compare(change, &wanted.proxy_protocol, &live.proxy_protocol_v2_config);
    for (field, old, new) in
        [("description", &live.description, &*wanted.description), ("group", &live.server_group_id, group)]
    {
        if old != new {
            change = change.field(field, Some(old.clone()), Some(new.into()));
        }
    }
    let is_tls = wanted.socket.protocol == Protocol::TcpSsl;
    let places: &[_] = if is_tls { &[Place::NlbListener, Place::TcpSslListener] } else { &[Place::NlbListener] };
    let mut parameters = carried(places, &wanted.parameters, &live.attributes);
    if parameters.get("AlpnEnabled").is_none_or(|is_on| *is_on != true) {
        parameters.remove("AlpnPolicy");
    }
    let proxy_protocol = carried(&[Place::NlbProxyProtocol], &wanted.proxy_protocol, &live.proxy_protocol_v2_config);
    let call = configure(about(&live.id, "UpdateListenerAttribute"), wanted, group, &parameters, &proxy_protocol);
    let start = (live.status == "Stopped").then(|| Write {
        call: about(&live.id, "StartListener"),
        change: Change::update(KIND, &wanted.description).adding("status", "running"),
    });
    Write::if_changed(call, change).into_iter().chain(start).collect()
}

pub fn certificates(wanted: &Listener, id: &str, held: &BTreeSet<String>) -> Swap {
    let Some(certificates) = &wanted.additional_certificates else { return Swap::default() };
    let writes = |action, ids: Vec<&String>, note: fn(Change, String) -> Change| {
        let write = |batch: &[&String]| Write {
            call: about(id, action).list("AdditionalCertificateIds", batch),
            change: note(Change::update(KIND, &wanted.description), listed(batch)),
        };
        ids.chunks(CERTIFICATES_IN_A_CALL).map(write).collect()
    };
    let (new, old) = (certificates.difference(held).collect(), held.difference(certificates).collect());
    Swap {
        add: writes("AssociateAdditionalCertificatesWithListener", new, |change, ids| {
            change.adding("certificates", ids)
        }),
        remove: writes("DisassociateAdditionalCertificatesWithListener", old, |change, ids| {
            change.removing("certificates", ids)
        }),
    }
}

pub fn delete(live: &live::Listener) -> Write {
    let name = format!("{}:{} ({})", live.listener_protocol, live.ports(), live.id);
    Write { call: about(&live.id, "DeleteListener"), change: Change::delete(KIND, name).interrupting() }
}

fn about(id: &str, action: &'static str) -> Call {
    Nlb.call(action).set("ListenerId", id)
}

fn configure(call: Call, wanted: &Listener, group: &str, parameters: &Parameters, proxy_protocol: &Parameters) -> Call {
    (call.set("ListenerDescription", &wanted.description).set("ServerGroupId", group).and(flat(parameters)))
        .maybe("ProxyProtocolV2Config", (!proxy_protocol.is_empty()).then(|| json!(proxy_protocol)))
}
