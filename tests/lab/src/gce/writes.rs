//! What a mutating call would change, or why it is refused.

use std::sync::Arc;

use serde_json::{Value, json};

use super::errors::{Outcome, already_exists, in_use, invalid, not_found, not_ready, require};
use super::link::{Path, path_of};
use super::store::{Busy, Store, prune};
use super::{rules, schema};
use crate::cloud::{Refusal, merge};
use crate::object::{items, text};

const MOST_INSTANCES_IN_A_CALL: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Client,
    /// A test setting the scene. It waits for no operation, and may pick external addresses.
    Administrator,
}

pub enum Change {
    Put(Path, Value),
    Delete(String),
    Join(String, Vec<Arc<str>>),
    Leave(String, Vec<Arc<str>>),
}

impl Change {
    pub fn apply(self, store: &mut Store) {
        match self {
            Self::Put(path, fields) => store.put(&path, fields),
            Self::Delete(path) => store.remove(&path),
            Self::Join(path, instances) => {
                if let Some(members) = store.members_mut(&path) {
                    members.extend(instances);
                }
            }
            Self::Leave(path, instances) => {
                if let Some(members) = store.members_mut(&path) {
                    members.retain(|member| !instances.contains(member));
                }
            }
        }
    }
}

/// Changes nothing in the store but its count of addresses. `interface` is the parameter `networkInterface`.
pub fn plan(
    store: &mut Store,
    caller: Caller,
    path: &Path,
    method: &str,
    body: Value,
    interface: Option<&str>,
) -> Outcome<Change> {
    let key = path.to_string();
    if method == "insert" {
        return insert(store, caller, path, body);
    }
    let stored = store.get(&key).ok_or_else(|| not_found(&key))?.fields.clone();
    if caller == Caller::Client && store.busy.contains_key(&key) {
        return Err(not_ready(&key));
    }
    let body = read(path, method, body, &stored)?;
    match method {
        "delete" => match user_of(store, path) {
            Some(user) => Err(in_use(&key, user)),
            None => Ok(Change::Delete(key)),
        },
        "update" | "patch" => update(store, path, &stored, method, &body),
        "addInstance" | "addInstances" => join(store, path, &body),
        "removeInstance" | "removeInstances" => leave(store, key, &body),
        _ => {
            let mut changed = store.dump(&key).unwrap_or_default();
            match method {
                "updateNetworkInterface" => update_interface(store, &mut changed, interface, &body)?,
                "setNamedPorts" => {
                    body.get("fingerprint").map_or(Ok(()), |given| check_fingerprint(given, &stored))?;
                    changed["namedPorts"] = body["namedPorts"].clone();
                }
                _ => changed["healthChecks"] = pool_checks(store, &stored, method, &body)?,
            }
            Ok(Change::Put(path.clone(), changed))
        }
    }
}

fn read(path: &Path, method: &str, body: Value, stored: &Value) -> Outcome<Value> {
    let request = schema::of_kind(&path.kind).and_then(|collection| schema::request(collection, method));
    // Only the administrator writes the kinds that have no fields listed.
    match request.filter(|request| schema::fields(request).next().is_some()) {
        Some(request) => schema::read(&request, body, &path.project, stored),
        None => Ok(body),
    }
}

fn insert(store: &mut Store, caller: Caller, path: &Path, body: Value) -> Outcome<Change> {
    let (key, mut resource) = (path.to_string(), read(path, "insert", body, &Value::Null)?);
    require(rules::is_name(&path.name), &resource, "name", "It must match '[a-z]([-a-z0-9]{0,61}[a-z0-9])?'.")?;
    if store.get(&key).is_some() {
        return Err(if store.busy.get(&key) == Some(&Busy::Deleting) { not_ready(&key) } else { already_exists(&key) });
    }
    if store.quotas.get(&path.kind).is_some_and(|limit| store.beside(path, &path.kind).count() >= *limit) {
        return Err(Refusal::new(403, "quotaExceeded", format!("Quota '{}' exceeded.", path.kind.to_uppercase())));
    }
    prune(&mut resource);
    rules::complete(store, caller, path, &mut resource)?;
    Ok(Change::Put(path.clone(), resource))
}

fn update(store: &mut Store, path: &Path, stored: &Value, method: &str, body: &Value) -> Outcome<Change> {
    if path.kind == "backendServices" {
        check_fingerprint(&body["fingerprint"], stored)?;
    }
    let mut resource = if method == "patch" { stored.clone() } else { json!({"name": path.name}) };
    merge(&mut resource, body);
    prune(&mut resource);
    rules::complete(store, Caller::Client, path, &mut resource)?;
    for field in ["name", "direction", "loadBalancingScheme", "network"] {
        require(resource[field] == stored[field], &resource, field, "It cannot be changed.")?;
    }
    let keeps_action = resource.get("denied").is_some() == stored.get("denied").is_some();
    require(keeps_action, &resource, "denied", "A rule's action cannot be changed.")?;
    Ok(Change::Put(path.clone(), resource))
}

fn check_fingerprint(given: &Value, stored: &Value) -> Outcome<()> {
    if *given == stored["fingerprint"] {
        Ok(())
    } else {
        Err(Refusal::new(412, "conditionNotMet", "Invalid fingerprint."))
    }
}

/// An address may go while a rule uses it, which leaves it ephemeral.
fn user_of<'a>(store: &'a Store, path: &Path) -> Option<&'a str> {
    let key = path.to_string();
    let (kind, field) = match path.kind.as_str() {
        "targetPools" => ("forwardingRules", "target"),
        "backendServices" => ("forwardingRules", "backendService"),
        "httpHealthChecks" => ("targetPools", "healthChecks"),
        "healthChecks" => ("backendServices", "healthChecks"),
        "instanceGroups" => ("backendServices", "backends"),
        _ => return None,
    };
    let names_it = |link: &Value| path_of(link.get("group").unwrap_or(link)) == key;
    let uses_it = |links: &Value| names_it(links) || items(links).iter().any(names_it);
    store.of_kind(kind).find(|(_, user)| uses_it(&user.fields[field])).map(|(path, _)| path)
}

fn listed_instances(store: &Store, body: &Value) -> Outcome<Vec<Arc<str>>> {
    let listed = items(&body["instances"]);
    if !(1..=MOST_INSTANCES_IN_A_CALL).contains(&listed.len()) {
        return Err(invalid("resource.instances", listed.len(), "A call takes 1 to 1000 instances."));
    }
    Ok(listed.iter().map(|reference| store.share(path_of(&reference["instance"]))).collect())
}

fn is_member(store: &Store, holder: &str, instance: &str) -> bool {
    store.get(holder).is_some_and(|holder| holder.members.contains(instance))
}

fn join(store: &Store, path: &Path, body: &Value) -> Outcome<Change> {
    let (key, instances) = (path.to_string(), listed_instances(store, body)?);
    if let Some(member) = instances.iter().find(|instance| is_member(store, &key, instance)) {
        return Err(Refusal::new(
            400,
            "memberAlreadyExists",
            format!("The resource '{member}' is already a member of '{key}'."),
        ));
    }
    rules::admit(store, path, instances.iter().map(|instance| &**instance))?;
    Ok(Change::Join(key, instances))
}

fn leave(store: &Store, key: String, body: &Value) -> Outcome<Change> {
    let instances = listed_instances(store, body)?;
    if let Some(other) = instances.iter().find(|instance| !is_member(store, &key, instance)) {
        return Err(Refusal::new(400, "memberNotFound", format!("The resource '{other}' is not a member of '{key}'.")));
    }
    Ok(Change::Leave(key, instances))
}

fn pool_checks(store: &Store, pool: &Value, method: &str, body: &Value) -> Outcome<Value> {
    let mut checks = items(&pool["healthChecks"]).to_vec();
    for check in items(&body["healthChecks"]).iter().map(|reference| &reference["healthCheck"]) {
        checks.retain(|other| other != check);
        if method == "addHealthCheck" {
            store.usable(check)?;
            checks.push(check.clone());
        }
    }
    require(checks.len() <= 1, body, "healthChecks", "A target pool takes at most one health check.")?;
    Ok(checks.into())
}

fn update_interface(store: &Store, instance: &mut Value, name: Option<&str>, body: &Value) -> Outcome<()> {
    let mut interfaces = instance["networkInterfaces"].as_array_mut().into_iter().flatten();
    let interface = interfaces.find(|interface| interface["name"].as_str() == name);
    let interface = interface.ok_or_else(|| invalid("networkInterface", name.unwrap_or_default(), "There is none."))?;
    check_fingerprint(&body["fingerprint"], interface)?;
    let subnetwork = &store.usable(&interface["subnetwork"])?.fields;
    for alias in items(&body["aliasIpRanges"]) {
        let parent = match text(&alias["subnetworkRangeName"]) {
            "" => Some(subnetwork),
            name => items(&subnetwork["secondaryIpRanges"]).iter().find(|range| range["rangeName"] == name),
        };
        let ranges =
            parent.and_then(|parent| rules::range(&parent["ipCidrRange"])).zip(rules::range(&alias["ipCidrRange"]));
        let fits = ranges.is_some_and(|(parent, alias)| parent.contains(&alias));
        require(fits, body, "aliasIpRanges", "An alias must lie in the subnetwork's range that it names.")?;
    }
    merge(interface, body);
    Ok(())
}
