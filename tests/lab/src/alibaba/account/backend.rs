//! A member of a server group, which CLB and NLB describe alike.

use std::net::IpAddr;

use super::{Account, Instance};
use crate::alibaba::params::{Outcome, Params, invalid, not_found};

#[derive(Clone, Debug)]
pub struct Backend {
    /// `ecs`, `eni` or `ip`, in the product's letter case.
    pub kind: String,
    pub id: String,
    pub ip: String,
    pub port: i64,
    pub weight: i64,
    pub description: String,
    /// Only an NLB's backends are ever anything but `Available`.
    pub status: &'static str,
}

impl Backend {
    pub fn given(kind: &str, entry: &Params) -> Outcome<Self> {
        Ok(Self {
            kind: kind.to_owned(),
            id: entry.required("ServerId")?.to_owned(),
            ip: entry.text("ServerIp"),
            port: entry.required_number("Port", 0..=65535)?,
            weight: entry.number("Weight", 0..=100)?.unwrap_or(100),
            description: entry.text("Description"),
            status: "Available",
        })
    }

    /// An interface can be in a group once for each of its addresses; an instance goes by its id alone.
    pub fn is(&self, other: &Self) -> bool {
        self.id == other.id
            && self.port == other.port
            && (!self.kind.eq_ignore_ascii_case("eni") || self.ip == other.ip)
    }

    pub fn update(&mut self, entry: &Params, given: &Self) {
        if entry.get("Weight").is_some() {
            self.weight = given.weight;
        }
        if entry.get("Description").is_some() {
            self.description.clone_from(&given.description);
        }
    }

    pub fn summary(&self) -> String {
        let Self { kind, id, ip, port, weight, description, .. } = self;
        let ip = if kind.eq_ignore_ascii_case("ecs") { String::new() } else { format!(" {ip}") };
        format!("{kind} {id}{ip} port={port} weight={weight} {description}").trim_end().to_owned()
    }
}

impl Account {
    /// Checks that the server exists and has the address, and fills in its primary one if none was given.
    pub(super) fn resolve(&self, mut backend: Backend) -> Outcome<Backend> {
        let addresses = match backend.kind.to_lowercase().as_str() {
            "ecs" => self.instances.get(&backend.id).map(Instance::addresses),
            "eni" => self.interfaces.get(&backend.id).map(|interface| interface.addresses.clone()),
            _ => backend.id.parse::<IpAddr>().ok().map(|_| vec![backend.id.clone()]),
        };
        let addresses = addresses.ok_or_else(|| not_found("InvalidServerId.NotFound", "ServerId"))?;
        if backend.ip.is_empty() {
            backend.ip = addresses.first().cloned().unwrap_or_default();
        }
        if !addresses.contains(&backend.ip) {
            return Err(invalid("ServerIp", format!("{} does not have {}", backend.id, backend.ip)));
        }
        Ok(backend)
    }
}
