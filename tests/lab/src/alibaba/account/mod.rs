//! Everything in one account and region, and the actions on it. Nothing here knows of HTTP.

mod attributes;
mod backend;
mod ecs;
mod nlb;
mod paging;
mod security_groups;
mod slb;
mod tags;
#[cfg(test)]
mod tests;
mod vpc;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use serde_json::{Value, json};

use self::attributes::{by_name, without_empty};
pub use self::ecs::{Instance, Interface};
pub use self::vpc::VSwitch;
use super::params::{Outcome, Params, not_found, require};
use crate::cloud::Refusal;

pub const REGION: &str = "cn-hangzhou";
pub const VPC: &str = "vpc-test";

/// The limits of an account. Those that an owner can have raised start out of reach.
#[derive(Clone, Debug)]
pub struct Quotas {
    pub load_balancers: usize,
    pub listeners_per_balancer: usize,
    pub backends_per_clb: usize,
    pub servers_per_group: usize,
    pub routes_per_table: usize,
    pub security_groups_per_nlb: usize,
    pub rules_per_security_group: usize,
}

#[derive(Clone, Debug)]
pub struct Timing {
    /// How long an NLB job runs, and a new route stays `Pending`.
    pub job: Duration,
    /// How long a new NLB stays `Provisioning`.
    pub provisioning: Duration,
    /// How long a route change keeps others out of the VPC.
    pub route_lock: Duration,
}

/// A call by the account's owner, which is done when it returns.
struct Console {
    /// The id that the new resource is to have.
    id: Option<String>,
}

pub struct Account {
    pub quotas: Quotas,
    pub timing: Timing,
    pub vswitches: BTreeMap<String, VSwitch>,
    /// Beside the VPC's own `10.0.0.0/12`.
    pub secondary_ranges: Vec<String>,
    /// Elastic addresses, each with the id of the CLB that it is bound to.
    pub eips: BTreeMap<String, String>,
    /// The ids of the nodes that EFLO knows.
    pub lingjun_nodes: BTreeSet<String>,
    instances: BTreeMap<String, Instance>,
    interfaces: BTreeMap<String, Interface>,
    security_groups: BTreeMap<String, security_groups::SecurityGroup>,
    routes: vpc::Routes,
    clbs: BTreeMap<String, slb::Clb>,
    nlb: nlb::Resources,
    jobs: nlb::Jobs,
    /// The first reply to each action and `ClientToken`. It outlives the resource.
    replies: HashMap<(String, String), Value>,
    console: Option<Console>,
    serial: u32,
}

impl Default for Account {
    fn default() -> Self {
        let vswitch =
            |zone| (format!("vsw-{zone}"), VSwitch { zone: format!("{REGION}-{zone}"), free_addresses: 4000 });
        let mut account = Self {
            quotas: Quotas {
                load_balancers: usize::MAX,
                listeners_per_balancer: 50,
                backends_per_clb: usize::MAX,
                servers_per_group: usize::MAX,
                routes_per_table: usize::MAX,
                security_groups_per_nlb: 4,
                rules_per_security_group: 200,
            },
            timing: Timing {
                job: Duration::from_millis(200),
                provisioning: Duration::from_millis(300),
                route_lock: Duration::ZERO,
            },
            vswitches: ["a", "b", "c"].map(vswitch).into(),
            secondary_ranges: Vec::new(),
            eips: BTreeMap::new(),
            lingjun_nodes: BTreeSet::new(),
            instances: BTreeMap::new(),
            interfaces: BTreeMap::new(),
            security_groups: BTreeMap::new(),
            routes: vpc::Routes::default(),
            clbs: BTreeMap::new(),
            nlb: nlb::Resources::default(),
            jobs: nlb::Jobs::default(),
            replies: HashMap::new(),
            console: None,
            serial: 0,
        };
        account.add_route_table("vtb-a");
        account
    }
}

impl Account {
    /// Like [`call`](Self::call), but if the action starts a job, that fails and nothing changes.
    pub(super) fn call_with_failing_job(&mut self, action: &str, params: &Params) -> Outcome {
        self.finish_jobs();
        let before = self.nlb.clone();
        let reply = self.dispatch(action, params)?;
        if let Some(job) = reply["JobId"].as_str() {
            self.jobs.fail(job);
            self.nlb = before;
        }
        Ok(reply)
    }

    /// Carries out an action such as `slb:CreateLoadBalancer`.
    pub(super) fn call(&mut self, action: &str, params: &Params) -> Outcome {
        self.finish_jobs();
        let token = params.get("ClientToken").map(|token| (action.to_owned(), token.to_owned()));
        if let Some(token) = &token {
            require(token.1.len() <= 64 && token.1.is_ascii(), "InvalidParameter", "The ClientToken is malformed.")?;
            if let Some(reply) = self.replies.get(token) {
                return Ok(reply.clone());
            }
        }
        let reply = self.dispatch(action, params)?;
        self.replies.extend(token.map(|token| (token, reply.clone())));
        Ok(reply)
    }

    fn dispatch(&mut self, action: &str, params: &Params) -> Outcome {
        match action.split_once(':').unwrap_or_default() {
            (product @ ("slb" | "nlb"), "TagResources") => self.tag_resources(product, params),
            (product @ ("slb" | "nlb"), "UntagResources") => self.untag_resources(product, params),
            (product @ ("slb" | "nlb"), "ListTagResources") => self.list_tag_resources(product, params),
            ("ecs", action) if action.contains("SecurityGroup") => self.security_group_action(action, params),
            ("ecs", action) => self.ecs_action(action, params),
            ("vpc", action) => self.vpc_action(action, params),
            ("slb", action) => self.slb_action(action, params),
            ("nlb", action) => self.nlb_action(action, params),
            ("eflo", "DescribeNode") => {
                let id = params.required("NodeId")?;
                require(self.lingjun_nodes.contains(id), "RESOURCE_NOT_FOUND", "The node does not exist.")?;
                Ok(json!({"NodeId": id, "ZoneId": format!("{REGION}-a"), "OperatingState": "Using"}))
            }
            _ => Err(unknown_action()),
        }
    }

    /// A call by the owner. `params` may nest, and its field `id` fixes the id of what the call creates.
    pub fn console(&mut self, action: &str, params: &Value) -> Outcome {
        self.console = Some(Console { id: params["id"].as_str().map(str::to_owned) });
        let outcome = self.call(action, &Params::flatten(params));
        self.console = None;
        self.finish_jobs();
        outcome
    }

    /// Everything that a controller can change, by name, without ids, empty sections or attributes at their default.
    ///
    /// | Section | Holds |
    /// |---|---|
    /// | `clb` | Attributes, `tags`, `listeners` by `tcp:80` (each with its `group` and `domains`), `groups` |
    /// | `nlb` | Attributes, `tags`, `zones`, `listeners` by `TCP:80` or `TCP:1000-2000` |
    /// | `nlb_groups` | Attributes, `tags`, `backends` |
    /// | `security_groups` | Attributes, `tags`, `rules` |
    /// | `routes` | By table, the instance that each range leads to |
    /// | `source_dest_check_on` | Interface ids |
    ///
    /// A backend reads `ecs i-1 port=30080 weight=100 description`, with an address after the id of an interface.
    pub fn state(&mut self) -> Value {
        self.finish_jobs();
        let checking = self.interfaces.values().filter(|interface| interface.source_dest_check);
        without_empty(json!({
            "clb": by_name(self.clbs.values().map(|clb| (clb.name(), clb.summary()))),
            "nlb": by_name(self.nlb.balancers.values().map(|nlb| (nlb.name(), self.nlb.summary(nlb)))),
            "nlb_groups": by_name(self.nlb.groups.values().map(|group| (group.name(), group.summary()))),
            "security_groups": by_name(self.security_groups.values().map(|group| (group.name(), group.summary()))),
            "routes": self.routes.summary(),
            "source_dest_check_on": checking.map(|interface| interface.id.as_str()).collect::<Value>(),
        }))
    }

    /// The entry of [`state`](Self::state) for the CLB or NLB with this id.
    pub fn balancer(&mut self, id: &str) -> Option<Value> {
        self.finish_jobs();
        let clb = self.clbs.get(id).map(slb::Clb::summary);
        clb.or_else(|| self.nlb.balancers.get(id).map(|nlb| self.nlb.summary(nlb)))
    }

    /// The id of the CLB or NLB that has this tag.
    pub fn balancer_tagged(&self, key: &str, value: &str) -> Option<String> {
        let clbs = self.clbs.iter().map(|(id, clb)| (id, &clb.tags));
        let mut all = clbs.chain(self.nlb.balancers.iter().map(|(id, nlb)| (id, &nlb.tags)));
        all.find(|(_, tags)| tags.0.get(key).is_some_and(|own| own == value)).map(|(id, _)| id.clone())
    }

    /// The backends of every CLB and NLB group with this name, as [`state`](Self::state) spells them.
    pub fn backends(&mut self, group: &str) -> Vec<String> {
        self.finish_jobs();
        let of_clbs = self.clbs.values().flat_map(|clb| clb.backends_of(group));
        let of_nlbs = self.nlb.groups.values().filter(|own| own.name() == group).flat_map(|own| &own.servers);
        let mut backends: Vec<_> = of_clbs.chain(of_nlbs).map(backend::Backend::summary).collect();
        backends.sort();
        backends
    }

    /// The name of each CLB group, and how many backends it has.
    pub fn group_sizes(&self) -> impl Iterator<Item = (&str, usize)> {
        self.clbs.values().flat_map(slb::Clb::group_sizes)
    }

    fn new_id(&mut self, prefix: &str) -> String {
        self.serial += 1;
        let fixed = self.console.as_mut().and_then(|console| console.id.take());
        fixed.unwrap_or_else(|| format!("{prefix}-{:06}", self.serial))
    }

    /// How long the present call's work takes.
    fn lasting(&self, duration: Duration) -> Duration {
        if self.console.is_some() { Duration::ZERO } else { duration }
    }
}

fn unknown_action() -> Refusal {
    not_found("InvalidAction.NotFound", "Action")
}
