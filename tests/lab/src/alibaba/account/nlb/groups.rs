//! NLB server groups, which belong to the account and outlive any load balancer.

use serde_json::{Value, json};

use super::{CONFIGURING, DELETING, PAGING, find};
use crate::alibaba::account::attributes::Rule::{AnyCase, List, Number, OneOf, Switch, Text};
use crate::alibaba::account::attributes::{Attributes, Table, merged, sorted, without_empty};
use crate::alibaba::account::backend::Backend;
use crate::alibaba::account::tags::Tags;
use crate::alibaba::account::{Account, VPC, unknown_action};
use crate::alibaba::params::{Outcome, Params, among, missing, not_found, require};

const FIXED: Table = &[
    ("ServerGroupType", AnyCase(&["Instance", "Ip"])),
    ("Protocol", AnyCase(&["TCP", "UDP", "TCPSSL"])),
    ("VpcId", OneOf(&["", VPC])),
    ("AddressIPVersion", AnyCase(&["ipv4", "DualStack"])),
    ("AnyPortEnabled", Switch(false)),
    ("ResourceGroupId", Text("rg-default", 64)),
];
const SETTINGS: Table = &[
    ("ServerGroupName", Text("", 128)),
    ("Scheduler", AnyCase(&["Wrr", "Rr", "Sch", "Tch", "Qch", "Wlc"])),
    ("IpVersionAffinityMode", OneOf(&["NonAffinity", "Affinity"])),
    ("ConnectionDrainEnabled", Switch(false)),
    ("ConnectionDrainTimeout", Number(0, 0, 900)),
    ("PreserveClientIpEnabled", Switch(true)),
];
const HEALTH: Table = &[
    ("HealthCheckEnabled", Switch(true)),
    ("HealthCheckType", AnyCase(&["TCP", "HTTP", "UDP"])),
    ("HealthCheckConnectPort", Number(0, 0, 65535)),
    ("HealthyThreshold", Number(2, 2, 10)),
    ("UnhealthyThreshold", Number(2, 2, 10)),
    ("HealthCheckConnectTimeout", Number(5, 1, 300)),
    ("HealthCheckInterval", Number(5, 1, 50)),
    ("HealthCheckDomain", Text("", 80)),
    ("HealthCheckUrl", Text("", 80)),
    ("HttpCheckMethod", AnyCase(&["GET", "HEAD"])),
    ("HealthCheckHttpCode", List(&["http_2xx"], 4)),
];

#[derive(Clone)]
pub struct Group {
    pub(super) fixed: Attributes,
    settings: Attributes,
    health: Attributes,
    pub tags: Tags,
    pub servers: Vec<Backend>,
}

impl Group {
    pub fn name(&self) -> &str {
        self.settings.text("ServerGroupName")
    }

    pub fn summary(&self) -> Value {
        let attributes = merged(self.fixed.changed(), self.settings.changed());
        let health = without_empty(json!({"HealthCheck": self.health.changed()}));
        let backends = sorted(self.servers.iter().map(Backend::summary));
        merged(merged(attributes, health), json!({"tags": self.tags.0, "backends": backends}))
    }

    pub(super) fn takes_any_port(&self) -> bool {
        *self.fixed.get("AnyPortEnabled") == true
    }

    fn given_servers(&self, params: &Params) -> Outcome<Vec<(Params, Backend)>> {
        let kinds: &[_] = if self.fixed.text("ServerGroupType") == "Ip" { &["Ip"] } else { &["Ecs", "Eni"] };
        let parse = |entry: Params| {
            let server = Backend::given(entry.required("ServerType")?, &entry)?;
            require(kinds.contains(&&*server.kind), "Mismatch.ServerType", "The group does not take this type.")?;
            let fits = (server.port == 0) == self.takes_any_port();
            require(fits, "IllegalParam.Port", "The port is 0 in a group that takes any port, and only there.")?;
            let is_reachable = !server.ip.contains(':') || self.fixed.text("AddressIPVersion") == "DualStack";
            require(is_reachable, "Mismatch.AddressIPVersion", "The group takes no IPv6 servers.")?;
            Ok((entry, server))
        };
        params.required_objects("Servers", 200)?.into_iter().map(parse).collect()
    }

    fn server(&mut self, given: &Backend) -> Outcome<&mut Backend> {
        let server = self.servers.iter_mut().find(|own| own.is(given));
        server.ok_or_else(|| not_found("ResourceNotFound.backendServer", "server"))
    }
}

impl Account {
    pub(super) fn nlb_group_action(&mut self, action: &str, params: &Params) -> Outcome {
        match action {
            "CreateServerGroup" => return self.create_nlb_group(params),
            "ListServerGroups" => return self.list_nlb_groups(params),
            "ListServerGroupServers" => return self.list_nlb_servers(params),
            _ => {}
        }
        let id = params.required("ServerGroupId")?;
        let mut group = find(&mut self.nlb.groups, "serverGroup", id)?.clone();
        self.nlb.ensure_usable("serverGroup", id)?;
        self.nlb.ensure_idle(id)?;
        if action == "DeleteServerGroup" {
            let is_used = self.nlb.listeners.values().any(|listener| listener.group == id);
            require(!is_used, "ResourceInUse.serverGroup", "A listener uses the server group.")?;
            return Ok(self.start_job(id, DELETING));
        }
        self.configure_nlb_group(&mut group, action, params)?;
        self.nlb.groups.insert(id.to_owned(), group);
        // The Go program changes servers without waiting for a change of attributes, so that one holds no lock.
        let locked = if action == "UpdateServerGroupAttribute" { "" } else { id };
        Ok(self.start_job(locked, CONFIGURING))
    }

    fn configure_nlb_group(&self, group: &mut Group, action: &str, params: &Params) -> Outcome<()> {
        match action {
            "UpdateServerGroupAttribute" => {
                group.settings = group.settings.with(params)?;
                group.health = group.health.with(&params.object("HealthCheckConfig"))?;
            }
            "AddServersToServerGroup" => {
                for (_, server) in group.given_servers(params)? {
                    let server = self.resolve(server)?;
                    let is_new = !group.servers.iter().any(|own| own.is(&server));
                    require(is_new, "ResourceAlreadyAssociated.backendServer", "The server is in the group already.")?;
                    group.servers.push(Backend { status: "Adding", ..server });
                }
                let fits = group.servers.len() <= self.quotas.servers_per_group;
                require(fits, "QuotaExceeded.ServersNum", "The group has too many servers.")?;
            }
            "RemoveServersFromServerGroup" => {
                for (_, given) in group.given_servers(params)? {
                    group.server(&given)?.status = "Removing";
                }
            }
            "UpdateServerGroupServersAttribute" => {
                for (entry, given) in group.given_servers(params)? {
                    group.server(&given)?.update(&entry, &given);
                }
            }
            _ => return Err(unknown_action()),
        }
        Ok(())
    }

    fn create_nlb_group(&mut self, params: &Params) -> Outcome {
        params.required("ServerGroupName")?;
        params.required("VpcId")?;
        let group = Group {
            fixed: Attributes::new(&[FIXED], params)?,
            settings: Attributes::new(&[SETTINGS], params)?,
            health: Attributes::new(&[HEALTH], &params.object("HealthCheckConfig"))?,
            tags: Tags::given(params)?,
            servers: Vec::new(),
        };
        let has_no_port = *group.health.get("HealthCheckConnectPort") == 0;
        if group.takes_any_port() && *group.health.get("HealthCheckEnabled") == true && has_no_port {
            return Err(missing("HealthCheckConfig.HealthCheckConnectPort"));
        }
        let id = self.new_id("sgp");
        self.nlb.groups.insert(id.clone(), group);
        Ok(merged(self.start_job(&id, "Creating"), json!({"ServerGroupId": id})))
    }

    fn list_nlb_groups(&self, params: &Params) -> Outcome {
        let (ids, names) = (params.list("ServerGroupIds", 20)?, params.list("ServerGroupNames", 20)?);
        let tags = Tags::given(params)?;
        let found = self.nlb.groups.iter().filter(|(id, group)| {
            among(&ids, id) && among(&names, group.name()) && params.admits("VpcId", VPC) && group.tags.has_all(&tags)
        });
        let page = PAGING.by_token(params, found.map(|entry| (entry.0.clone(), entry)))?;
        Ok(page.reply(&["ServerGroups"], |(id, group)| {
            let users = self.nlb.listeners.values().filter(|listener| listener.group == *id);
            let more = json!({
                "ServerGroupId": id, "ServerGroupStatus": self.nlb.status_of(id, "Available"),
                "HealthCheck": group.health.all(), "Tags": group.tags.describe(""), "ServerCount": group.servers.len(),
                "RelatedLoadBalancerIds": users.map(|listener| &*listener.balancer).collect::<Value>(),
            });
            merged(merged(group.fixed.all(), group.settings.all()), more)
        }))
    }

    fn list_nlb_servers(&mut self, params: &Params) -> Outcome {
        let group = params.required("ServerGroupId")?;
        let servers = find(&mut self.nlb.groups, "serverGroup", group)?.servers.iter();
        let page = PAGING.by_token(params, servers.map(|own| (format!("{} {} {}", own.id, own.ip, own.port), own)))?;
        Ok(page.reply(&["Servers"], |Backend { kind, id, ip, port, weight, description, status }| {
            json!({
                "ServerGroupId": group, "ServerId": id, "ServerIp": ip, "ServerType": kind, "Port": port,
                "Weight": weight, "Description": description, "Status": status,
            })
        }))
    }
}
