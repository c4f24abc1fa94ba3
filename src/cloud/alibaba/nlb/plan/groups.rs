//! Server groups, and the calls that change their backends.

use super::{
    Write,
    attributes::{carried, compare, flat},
};
use crate::{
    cloud::alibaba::{
        api::{Params, Product::Nlb},
        balancer::{
            annotations::{Parameters, Place},
            backends::{Backend, Diff, Edit, Verb},
        },
        nlb::{
            live,
            wanted::{Group, Home},
        },
    },
    plan::Change,
};

const KIND: &str = "server group";

/// The one among the Service's own that can serve. Type and IP version are fixed, so a change to either makes another
/// of the same name. Of several, the one that a listener uses goes first.
pub fn serving<'a>(name: &str, is_by_address: bool, has_ipv6: bool, own: &'a [live::Group]) -> Option<&'a live::Group> {
    let fitting = own.iter().filter(|live| {
        live.name == name
            && live.is_by_address() == is_by_address
            && (!has_ipv6 || live.ip_version.eq_ignore_ascii_case("DualStack"))
    });
    fitting.min_by_key(|live| (live.related_load_balancer_ids.is_empty(), &live.id))
}

pub fn create(wanted: &Group, home: &Home) -> Write {
    let call = (Nlb.call("CreateServerGroup").set("ServerGroupName", &wanted.name).set("VpcId", &home.vpc))
        .set("Protocol", wanted.socket.protocol)
        .set("AnyPortEnabled", wanted.socket.ports.is_range())
        .maybe("ServerGroupType", wanted.is_by_address.then_some("Ip"))
        .maybe("AddressIPVersion", wanted.has_ipv6.then_some("dualstack"))
        .maybe("ResourceGroupId", home.resource_group.as_ref())
        .and(settings(wanted.parameters.clone()).object("HealthCheckConfig", flat(&wanted.health_check)))
        .tags(&home.tags);
    Write { call, change: Change::create(KIND, &wanted.name) }
}

pub fn update(wanted: &Group, live: &live::Group) -> Option<Write> {
    let change = compare(Change::update(KIND, &wanted.name), &wanted.parameters, &live.attributes);
    let change = compare(change, &wanted.health_check, &live.health_check);
    let settings = settings(carried(&[Place::NlbGroup], &wanted.parameters, &live.attributes));
    let health_check = flat(&carried(&[Place::NlbHealthCheck], &wanted.health_check, &live.health_check));
    let call = Nlb.call("UpdateServerGroupAttribute").set("ServerGroupId", &live.id);
    Write::if_changed(call.and(settings.object("HealthCheckConfig", health_check)), change)
}

/// The drain time has no documented default, and the Go program sends zero.
fn settings(mut parameters: Parameters) -> Params {
    if parameters.get("ConnectionDrainEnabled").is_some_and(|is_on| *is_on == true) {
        parameters.entry("ConnectionDrainTimeout").or_insert(0.into());
    }
    flat(&parameters)
}

pub fn delete(live: &live::Group) -> Write {
    Write {
        call: Nlb.call("DeleteServerGroup").set("ServerGroupId", &live.id),
        change: Change::delete(KIND, &live.name),
    }
}

/// `mark` becomes the description of each backend.
pub fn backends(id: &str, mark: &str, edit @ (verb, backends): Edit<'_>) -> Write {
    let action = match verb {
        Verb::Add => "AddServersToServerGroup",
        Verb::Remove => "RemoveServersFromServerGroup",
        Verb::Update => "UpdateServerGroupServersAttribute",
    };
    let entry = |Backend { server, port, weight }: &Backend| {
        let entry = (Params::default().set("ServerType", server.kind()).set("ServerId", server.id()))
            .maybe("ServerIp", server.address())
            .set("Port", port);
        if verb == Verb::Remove { entry } else { entry.set("Weight", weight).set("Description", mark) }
    };
    let call = Nlb.call(action).set("ServerGroupId", id).objects("Servers", backends.iter().map(entry));
    Write { call, change: Diff::describe(mark, edit) }
}
