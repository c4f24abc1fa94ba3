//! Listeners. Only the Service's own are deleted, and only for a replacement that the cloud should accept.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::{Lane, is_deletable, is_in_use, reference};
use crate::cloud::alibaba::{
    balancer::{
        Kind,
        annotations::{ACL_ID, ACL_TYPE, CERT_ID, COOKIE, COOKIE_TIMEOUT, FORWARD_PORT, STICKY_SESSION_TYPE},
    },
    clb::{
        live::{self, Domain, Live, Protocol, Socket, Validity, Values},
        step::{GroupRef, Step},
        wanted::{Listener, Wanted},
    },
};

/// A redirect needs its target: old redirects go first, and new ones come last.
pub fn plan(wanted: &Wanted<'_>, live: &Live) -> Result<[Vec<Lane>; 3]> {
    let is_ours = |listener: &live::Listener| wanted.request.owner.owns(Kind::Clb, listener.get("Description"));
    let [mut first, mut middle, mut last]: [Vec<Lane>; 3] = Default::default();
    for unwanted in live.listeners.iter().filter(|listener| is_ours(listener)) {
        if !wanted.listeners.iter().any(|asked| asked.socket.clashes_with(unwanted.socket)) {
            let stage = if unwanted.redirect.is_some() { &mut first } else { &mut middle };
            stage.push(vec![Step::DeleteListener(unwanted.socket)]);
        }
    }
    for asked in &wanted.listeners {
        check_redirect(asked, wanted, live)?;
        let found = live.listeners.iter().find(|found| found.socket.clashes_with(asked.socket));
        if let Some(found) = found.filter(|found| !is_ours(found)) {
            check_free_to_take(asked, found, live)?;
        }
        if let Some(found) = found.filter(|found| can_become(found, asked, wanted, live)) {
            middle.push(update(asked, found, wanted, live)?);
            continue;
        }
        check_complete(asked, found.is_some(), wanted, live)?;
        let mut lane = create(asked, live);
        match found {
            Some(old) if old.redirect.is_some() => first.push(vec![Step::DeleteListener(old.socket)]),
            Some(old) => lane.insert(0, Step::DeleteListener(old.socket)),
            None => {}
        }
        if asked.redirect.is_some() { &mut last } else { &mut middle }.push(lane);
    }
    Ok([first, middle, last])
}

fn check_free_to_take(asked: &Listener<'_>, found: &live::Listener, live: &Live) -> Result<()> {
    let (socket, id) = (found.socket, &live.balancer.id);
    if let Some(rival) = &found.rival {
        bail!("listener {socket} of load balancer {id} belongs to Service {rival}: use another port");
    }
    if socket != asked.socket {
        bail!("listener {socket} of load balancer {id} is somebody else's, and in the way of {}", asked.socket);
    }
    Ok(())
}

/// A redirect cannot be changed, not even to let go of a group that is about to be deleted.
fn can_become(found: &live::Listener, asked: &Listener<'_>, wanted: &Wanted<'_>, live: &Live) -> bool {
    let holds_a_doomed_group = || {
        let held = live.groups.iter().find(|group| group.named.id == found.group);
        held.is_some_and(|held| is_deletable(wanted.request.owner, held) && !is_in_use(wanted, live, &found.group))
    };
    (found.socket, found.redirect) == (asked.socket, asked.redirect)
        && !(found.redirect.is_some() && holds_a_doomed_group())
}

fn check_complete(asked: &Listener<'_>, replaces: bool, wanted: &Wanted<'_>, live: &Live) -> Result<()> {
    let (annotations, socket) = (wanted.request.annotations, asked.socket);
    let is = |name: &str, value: &str| asked.initial.get(name).is_some_and(|held| held == value);
    // Where no listener is at stake, the cloud has the last word.
    let (has_acl, is_sticky) = (replaces && is("AclStatus", "on"), replaces && is("StickySession", "on"));
    let needs = [
        (&CERT_ID, socket.protocol == Protocol::Https),
        (&ACL_ID, has_acl),
        (&ACL_TYPE, has_acl),
        (&STICKY_SESSION_TYPE, is_sticky),
        (&COOKIE_TIMEOUT, is_sticky && is("StickySessionType", "insert")),
        (&COOKIE, is_sticky && is("StickySessionType", "server")),
    ];
    for (annotation, _) in needs.into_iter().filter(|(_, is_needed)| *is_needed) {
        if annotations.value(annotation)?.is_none() {
            return Err(annotations.refuse(annotation, format_args!("listener {socket} needs it")));
        }
    }
    check_certificate(&asked.initial, "", wanted, live)
}

/// Also for a redirect that exists: its target must not be deleted from under it.
fn check_redirect(asked: &Listener<'_>, wanted: &Wanted<'_>, live: &Live) -> Result<()> {
    let Some(port) = asked.redirect else { return Ok(()) };
    let target = Socket { port, protocol: Protocol::Https };
    let is_the_users = |found: &live::Listener| !wanted.request.owner.owns(Kind::Clb, found.get("Description"));
    if wanted.listeners.iter().any(|other| other.socket == target)
        || live.listeners.iter().any(|found| found.socket == target && is_the_users(found))
    {
        return Ok(());
    }
    Err(wanted.request.annotations.refuse(&FORWARD_PORT, format_args!("there is no listener {target} to redirect to")))
}

/// Where the old certificate is not listed either, the account's are not visible to us.
fn check_certificate(new: &Values, old: &str, wanted: &Wanted<'_>, live: &Live) -> Result<()> {
    let validity = |id: &str| live.certificates.get(id).copied();
    let problem = match new.get("ServerCertificateId").and_then(|id| validity(id)) {
        Some(Validity::Expired) => "that certificate has expired",
        Some(Validity::Missing) if validity(old) != Some(Validity::Missing) => "there is no such certificate",
        _ => return Ok(()),
    };
    Err(wanted.request.annotations.refuse(&CERT_ID, problem))
}

fn create(asked: &Listener<'_>, live: &Live) -> Lane {
    let (socket, mut values) = (asked.socket, asked.initial.clone());
    if let Some(port) = asked.redirect {
        values.extend([("ListenerForward", "on".into()), ("ForwardPort", port.to_string())]);
    }
    // A redirect uses no group. The Go program gives it one only if that was there before.
    let group =
        Some(reference(live, asked.group)).filter(|group| asked.redirect.is_none() || matches!(group, GroupRef::Id(_)));
    let mut lane = vec![Step::CreateListener { socket, group, values }, Step::StartListener { socket, is_new: true }];
    lane.extend(domains(asked, &[]));
    lane
}

fn update(asked: &Listener<'_>, found: &live::Listener, wanted: &Wanted<'_>, live: &Live) -> Result<Lane> {
    let (socket, group) = (asked.socket, reference(live, asked.group));
    let (mut old, mut new) = (found.values.clone(), asked.values.clone());
    new.retain(|name, value| !is_same(name, value, found.get(name)));
    if group != GroupRef::Id(found.group.clone()) {
        let (GroupRef::Id(name) | GroupRef::New(name)) = &group;
        old.insert("VServerGroupId", found.group.clone());
        new.insert("VServerGroupId", name.clone());
    }
    check_certificate(&new, found.get("ServerCertificateId"), wanted, live)?;

    let mut lane = Vec::new();
    if !new.is_empty() && found.redirect.is_none() {
        lane.push(Step::UpdateListener { socket, group, old, new });
    }
    if found.is_stopped {
        lane.push(Step::StartListener { socket, is_new: false });
    }
    lane.extend(domains(asked, &found.domains));
    Ok(lane)
}

fn is_same(name: &str, asked: &str, found: &str) -> bool {
    match name {
        "AclId" | "HealthCheckHttpCode" => asked.split(',').collect::<BTreeSet<_>>() == found.split(',').collect(),
        _ => asked == found || (found.is_empty() && matches!(asked, "false" | "0")),
    }
}

fn domains(asked: &Listener<'_>, found: &[Domain]) -> Lane {
    let Some(domains) = &asked.domains else { return Vec::new() };
    let set = domains.iter().filter_map(|(name, certificate)| {
        let certificate = (*certificate).to_owned();
        match found.iter().find(|domain| domain.name == *name) {
            Some(domain) if domain.certificate == certificate => None,
            Some(domain) => Some(Step::UpdateDomain(Domain { certificate, ..domain.clone() })),
            None => Some(Step::CreateDomain { port: asked.socket.port, name: (*name).into(), certificate }),
        }
    });
    // They go first, since a listener may have only a few.
    let stale = found.iter().filter(|domain| !domains.contains_key(&*domain.name)).cloned().map(Step::DeleteDomain);
    stale.chain(set).collect()
}
