//! Which of the role's rights the flags call for, and of which account.

use std::collections::BTreeMap;

use crate::{
    cloud::gce::{access, controllers::Name},
    doctor::{
        lease::Lease,
        rights::{self, Right},
    },
    plan::Mode,
    runtime::client::Resource,
};

const NODE_CONTROLLER: &str = "node-controller";
const PROVIDER: &str = "cloud-provider";

pub struct Needs<'a> {
    pub names: &'a [Name],
    /// The custom resources that they read.
    pub kinds: &'a [Resource],
    pub leases: &'a [Lease],
    pub mode: Mode,
    /// Whether each controller acts as an account of its own.
    pub has_accounts: bool,
    /// Whether the port is on.
    pub serves: bool,
    pub makes_id: bool,
}

impl Needs<'_> {
    /// `None` is the process itself.
    pub fn by_account(&self) -> BTreeMap<Option<&'static str>, Vec<Right>> {
        let mut needed = BTreeMap::from([(None, Vec::new())]);
        for (_, right) in rights::granted_by(&access("", "")) {
            let reads = right.verb == "get" || right.is_to_follow();
            let Some(accounts) = self.controllers_that_use(&right) else {
                needed.entry(None).or_default().extend(self.of_the_process(right));
                continue;
            };
            let right = if right.resource == "events" { right.only_for("Events") } else { right };
            for account in accounts.into_iter().filter(|_| reads || self.mode == Mode::Apply) {
                needed.entry(self.has_accounts.then_some(account)).or_default().push(right.clone());
            }
        }
        needed
    }

    /// Their accounts. `None` for a right that the process uses in its own name.
    fn controllers_that_use(&self, right: &Right) -> Option<Vec<&'static str>> {
        use Name::{GkeService, Ipam, Lifecycle, Node, Route, Service, Tenants};
        let users: &[Name] = match (&*right.resource, &*right.verb) {
            ("nodes", "get") => &[Node, Tenants],
            ("nodes", "patch") => &[Node, Lifecycle, Ipam, Tenants],
            ("nodes", "delete") => &[Lifecycle, Tenants],
            ("nodes/status", _) => &[Node, Ipam, Route, Tenants],
            ("services/status", _) => &[Service, GkeService],
            ("events", _) => self.names,
            ("configmaps", verb) if matches!(&*right.name, "" | "ingress-uid") => {
                let is_used = self.balances() && (verb == "list" || (verb == "create" && self.makes_id));
                return Some(is_used.then_some(PROVIDER).into_iter().collect());
            }
            _ => return None,
        };
        Some(users.iter().filter(|name| self.names.contains(name)).filter_map(|name| Self::account(*name)).collect())
    }

    fn of_the_process(&self, right: Right) -> Vec<Right> {
        let is_needed = match &*right.resource {
            "leases" => return self.leases.iter().filter_map(|lease| lease.narrow(right.clone())).collect(),
            "tokenreviews" | "subjectaccessreviews" | "configmaps" if self.serves => {
                return vec![right.only_for("/metrics")];
            }
            "serviceaccounts" if self.has_accounts => return vec![right.only_for("accounts that do not exist yet")],
            "tokenreviews" | "subjectaccessreviews" | "configmaps" | "serviceaccounts" => false,
            "serviceaccounts/token" => {
                let mut accounts = self.names.iter().filter_map(|name| Self::account(*name));
                self.has_accounts
                    && (accounts.any(|it| it == right.name) || (right.name == PROVIDER && self.balances()))
            }
            resource if right.group == "networking.gke.io" => {
                let plural = resource.trim_end_matches("/status");
                let may_write = plural == "nodetopologies" || self.names.contains(&Name::ParamSets);
                self.kinds.iter().any(|kind| kind.plural == plural)
                    && match &*right.verb {
                        "update" => may_write && self.mode == Mode::Apply,
                        "get" => plural == "networks" && may_write,
                        _ => true,
                    }
            }
            "providerconfigs" => {
                self.names.contains(&Name::Tenants) && (right.verb != "update" || self.mode == Mode::Apply)
            }
            "providerconfigs/status" if self.names.contains(&Name::Tenants) && self.mode == Mode::Apply => {
                return vec![right.only_for("the condition of a tenant in trouble")];
            }
            "providerconfigs/status" => false,
            "services" => self.balances() && right.is_to_follow(),
            _ => !self.names.is_empty(),
        };
        is_needed.then_some(right).into_iter().collect()
    }

    fn balances(&self) -> bool {
        self.names.iter().any(|name| matches!(name, Name::Service | Name::GkeService))
    }

    fn account(name: Name) -> Option<&'static str> {
        match name {
            Name::Node | Name::Lifecycle | Name::Ipam => Some(NODE_CONTROLLER),
            Name::ParamSets => None,
            Name::Tenants => Some("gke-tenant-controller-manager"),
            Name::Route => Some("route-controller"),
            Name::Service => Some("service-controller"),
            Name::GkeService => Some("gke-service-controller"),
        }
    }
}
