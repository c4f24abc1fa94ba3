//! Which backends a Service should have, and how a server group is brought to them.

mod brake;
mod diff;
mod endpoints;
mod gates;
mod interfaces;
mod roster;
mod select;
mod workloads;

use std::{fmt, net::IpAddr, rc::Rc};

pub use self::{
    brake::spare_held,
    diff::{Diff, Edit, Member, SomeRefused, Verb},
    interfaces::{Interfaces, Known},
    roster::Roster,
    select::{Families, Host},
    workloads::{Gathered, Workloads},
};
use crate::cloud::service::Port;

/// A server group that a Service asks for.
#[derive(Clone, Debug)]
pub struct Slot {
    /// Also the description of each of its backends.
    pub name: String,
    pub port: Port,
    /// Backends are named by their addresses.
    pub is_by_address: bool,
    /// Pods are registered on port 0.
    pub is_any_port: bool,
}

#[derive(Clone, Debug, Default, Hash)]
pub struct Group {
    pub name: String,
    /// The id of the user's group that takes the backends, in place of one by that name.
    pub users: Option<String>,
    pub backends: Vec<Backend>,
    /// Some pod's interface is not to be found, so backends are only added.
    pub is_partial: bool,
    pub keeps_weights: bool,
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Backend {
    pub server: Server,
    pub port: u16,
    pub weight: u8,
}

#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Server {
    Instance(Rc<str>),
    /// One address of a network interface.
    Interface(Rc<str>, IpAddr),
    Address(IpAddr),
}

impl Server {
    /// From the cloud's type, id and address. `None` for what no Service could have registered.
    pub fn reported(kind: &str, id: &str, address: &str) -> Option<Self> {
        match kind.to_ascii_lowercase().as_str() {
            "ecs" | "" => Some(Self::Instance(id.into())),
            "eni" => Some(Self::Interface(id.into(), address.parse().ok()?)),
            "ip" => address.parse().or_else(|_| id.parse()).ok().map(Self::Address),
            _ => None,
        }
    }

    /// As an NLB spells it. A CLB takes it in lower case.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Instance(_) => "Ecs",
            Self::Interface(..) => "Eni",
            Self::Address(_) => "Ip",
        }
    }

    pub fn id(&self) -> String {
        match self {
            Self::Instance(id) | Self::Interface(id, _) => id.to_string(),
            Self::Address(address) => address.to_string(),
        }
    }

    pub fn address(&self) -> Option<IpAddr> {
        match self {
            Self::Instance(_) => None,
            Self::Interface(_, address) | Self::Address(address) => Some(*address),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let server = self.server.address().map_or_else(|| self.server.id(), |address| address.to_string());
        write!(f, "{server}:{}={}", self.port, self.weight)
    }
}
