//! The resources of all projects.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::Ipv4Addr;
use std::ops::Bound;
use std::sync::Arc;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::Ipv4Net;
use serde_json::{Value, json};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::errors::{Outcome, not_found, not_ready};
use super::link::{Path, link, path_of, region_of, resolve};
use super::{FAR_ZONE, ZONES, schema};
use crate::object::{items, text};

/// Above 2^53, so that a client that reads an id as a float goes wrong.
const FIRST_ID: u64 = 7_000_000_000_000_000_000;

/// Reserved for documentation and for benchmarks.
const EXTERNAL_RANGES: [Ipv4Net; 2] =
    [Ipv4Net::new_assert(Ipv4Addr::new(203, 0, 113, 0), 24), Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15)];

pub struct Resource {
    pub fields: Value,
    /// The paths of a pool's or a group's instances. They are shared, since 1,000 pools may hold 5,000 each.
    pub members: BTreeSet<Arc<str>>,
}

/// Why a resource takes no further write for now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Busy {
    Inserting,
    Updating,
    Deleting,
}

#[derive(Default)]
pub struct Store {
    by_kind: BTreeMap<String, BTreeMap<Arc<str>, Resource>>,
    projects: BTreeSet<String>,
    pub busy: HashMap<String, Busy>,
    pub quotas: HashMap<String, usize>,
    /// The addresses of instances, past and present.
    instance_addresses: HashSet<String>,
    /// How many addresses each range has handed out.
    handed_out: HashMap<Ipv4Net, usize>,
    serial: u64,
}

impl Store {
    pub fn add_project(&mut self, project: &str) {
        if self.projects.insert(project.to_owned()) {
            for zone in ZONES.into_iter().chain([FAR_ZONE]) {
                let region = Path::new(project, "", "regions", region_of(zone));
                let fields = json!({"status": "UP", "region": link(&region.to_string())});
                self.put(&Path::new(project, "", "zones", zone), fields);
                self.put(&region, json!({"status": "UP"}));
            }
        }
    }

    pub fn has_project(&self, project: &str) -> bool {
        self.projects.contains(project)
    }

    pub fn kinds(&self) -> impl Iterator<Item = &str> {
        self.by_kind.keys().map(String::as_str)
    }

    pub fn of_kind<'a>(&'a self, kind: &str) -> impl Iterator<Item = (&'a str, &'a Resource)> + use<'a> {
        self.after(kind, "")
    }

    /// In the order of their paths.
    pub fn after<'a>(&'a self, kind: &str, path: &str) -> impl Iterator<Item = (&'a str, &'a Resource)> + use<'a> {
        let range = self.by_kind.get(kind).map(|all| all.range::<str, _>((Bound::Excluded(path), Bound::Unbounded)));
        range.into_iter().flatten().map(|(path, resource)| (&**path, resource))
    }

    /// The resources of a kind in the project and region of `near`.
    pub fn beside<'a>(&'a self, near: &Path, kind: &str) -> impl Iterator<Item = (&'a str, &'a Value)> + use<'a> {
        let start = Path::new(&near.project, &near.scope, kind, "").to_string();
        let resources = self.after(kind, &start);
        resources.take_while(move |(path, _)| path.starts_with(&start)).map(|(path, it)| (path, &it.fields))
    }

    pub fn get(&self, path: &str) -> Option<&Resource> {
        self.by_kind.get(kind_of(path))?.get(path)
    }

    /// The resource that a link names, if another may refer to it now.
    pub fn usable(&self, link: &Value) -> Outcome<&Resource> {
        let path = path_of(link);
        match self.busy.get(path) {
            Some(Busy::Inserting | Busy::Deleting) => Err(not_ready(path)),
            _ => self.get(path).ok_or_else(|| not_found(path)),
        }
    }

    /// Keeps the identity of a resource that is there already.
    pub fn put(&mut self, path: &Path, mut fields: Value) {
        let key = path.to_string();
        let listed = fields.as_object_mut().and_then(|fields| fields.remove("instances")).unwrap_or_default();
        let members = items(&listed).iter().map(|link| self.share(&resolve(&path.project, text(link)))).collect();
        let id = self.next_id();
        let identity = |field| self.get(&key).map(|old| old.fields[field].clone());
        fields["id"] = identity("id").unwrap_or_else(|| id.into());
        fields["creationTimestamp"] =
            identity("creationTimestamp").unwrap_or_else(|| timestamp(SystemTime::now()).into());
        fields["kind"] = schema::kind_field(&path.kind).into();
        fields["name"] = path.name.as_str().into();
        fields["selfLink"] = link(&key).into();
        if let Some((field, location)) = path.location_field() {
            fields[field] = location.into();
        }
        let fingerprint = Value::from(BASE64_STANDARD.encode(self.serial.to_be_bytes()));
        if matches!(path.kind.as_str(), "backendServices" | "forwardingRules" | "instanceGroups" | "instances") {
            fields["fingerprint"] = fingerprint.clone();
        }
        for interface in fields.get_mut("networkInterfaces").and_then(Value::as_array_mut).into_iter().flatten() {
            interface["fingerprint"] = fingerprint.clone();
            let addresses = [&interface["networkIP"], &interface["accessConfigs"][0]["natIP"]];
            self.instance_addresses.extend(addresses.into_iter().filter_map(Value::as_str).map(String::from));
        }
        prune(&mut fields);
        self.by_kind.entry(path.kind.clone()).or_default().insert(key.into(), Resource { fields, members });
    }

    /// An instance leaves its groups. Pools and routes go on naming it.
    pub fn remove(&mut self, path: &str) {
        self.by_kind.get_mut(kind_of(path)).and_then(|all| all.remove(path));
        for group in self.by_kind.get_mut("instanceGroups").into_iter().flat_map(BTreeMap::values_mut) {
            group.members.remove(path);
        }
    }

    pub fn members_mut(&mut self, path: &str) -> Option<&mut BTreeSet<Arc<str>>> {
        Some(&mut self.by_kind.get_mut(kind_of(path))?.get_mut(path)?.members)
    }

    /// The store's own copy of an instance's path.
    pub fn share(&self, path: &str) -> Arc<str> {
        let known = self.by_kind.get("instances").and_then(|all| all.get_key_value(path));
        known.map_or_else(|| path.into(), |(path, _)| Arc::clone(path))
    }

    /// A resource as the API shows it.
    pub fn show(&self, path: &str) -> Option<Value> {
        let resource = self.get(path)?;
        let mut shown = resource.fields.clone();
        match kind_of(path) {
            "targetPools" if !resource.members.is_empty() => shown["instances"] = member_links(resource),
            "instanceGroups" => {
                shown["size"] = resource.members.len().into();
                if let Some(member) = resource.members.first().and_then(|path| self.get(path)) {
                    for field in ["network", "subnetwork"] {
                        shown[field] = member.fields["networkInterfaces"][0][field].clone();
                    }
                }
            }
            "addresses" if self.busy.get(path) == Some(&Busy::Inserting) => {
                (shown["status"], shown["address"]) = ("RESERVING".into(), Value::Null);
            }
            "addresses" => {
                let rules = self.beside(&Path::parse(path)?, "forwardingRules");
                let users = rules.filter(|(_, rule)| rule["IPAddress"] == resource.fields["address"]);
                shown["users"] = users.map(|(path, _)| link(path)).collect();
                shown["status"] = if items(&shown["users"]).is_empty() { "RESERVED" } else { "IN_USE" }.into();
            }
            "routes" if shown.get("nextHopInstance").is_some_and(|hop| self.get(path_of(hop)).is_none()) => {
                shown["warnings"] =
                    json!([{"code": "NEXT_HOP_INSTANCE_NOT_FOUND", "message": "The next hop is gone."}]);
            }
            _ => return Some(shown),
        }
        prune(&mut shown);
        Some(shown)
    }

    /// [`show`](Self::show), with a group's members too: what [`put`](Self::put) takes.
    pub fn dump(&self, path: &str) -> Option<Value> {
        let (resource, mut shown) = (self.get(path)?, self.show(path)?);
        if kind_of(path) == "instanceGroups" && !resource.members.is_empty() {
            shown["instances"] = member_links(resource);
        }
        Some(shown)
    }

    pub fn next_id(&mut self) -> String {
        self.serial += 1;
        (FIRST_ID + self.serial).to_string()
    }

    pub fn is_instance_address(&self, address: &str) -> bool {
        self.instance_addresses.contains(address)
    }

    pub fn next_external(&mut self) -> Option<String> {
        EXTERNAL_RANGES.into_iter().find_map(|range| self.next_address(range))
    }

    /// Never hands out an address twice, so that a test notices when one was lost and another taken.
    pub fn next_address(&mut self, range: Ipv4Net) -> Option<String> {
        loop {
            let count = self.handed_out.entry(range).or_default();
            *count += 1;
            // The first host is the gateway.
            let address = range.hosts().nth(*count)?.to_string();
            let is_in = |kind, field| self.of_kind(kind).any(|(_, resource)| resource.fields[field] == address);
            if !(self.is_instance_address(&address)
                || is_in("addresses", "address")
                || is_in("forwardingRules", "IPAddress"))
            {
                return Some(address);
            }
        }
    }
}

fn kind_of(path: &str) -> &str {
    path.rsplit('/').nth(1).unwrap_or_default()
}

fn member_links(resource: &Resource) -> Value {
    resource.members.iter().map(|path| link(path)).collect()
}

pub fn timestamp(time: SystemTime) -> String {
    let time = OffsetDateTime::from(time);
    time.replace_millisecond(time.millisecond()).unwrap_or(time).format(&Rfc3339).unwrap_or_default()
}

/// Google's JSON has no nulls and no empty lists.
pub fn prune(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null() && field.as_array().is_none_or(|items| !items.is_empty()));
            fields.values_mut().for_each(prune);
        }
        Value::Array(items) => items.iter_mut().for_each(prune),
        _ => {}
    }
}
