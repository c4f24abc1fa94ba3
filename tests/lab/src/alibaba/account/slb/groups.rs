//! A CLB's server groups and their backends.

use serde_json::{Value, json};

use super::Clb;
use crate::alibaba::account::backend::Backend;
use crate::alibaba::account::{Account, unknown_action};
use crate::alibaba::params::{Outcome, Params, not_found, require};
use crate::cloud::Refusal;

pub struct Group {
    pub name: String,
    pub backends: Vec<Backend>,
}

/// `BackendServers` is JSON text, whose keys may start with either case.
fn given_backends(params: &Params) -> Outcome<Vec<(Params, Backend)>> {
    let capital = |key: &str| key.get(..1).map_or_else(String::new, |first| first.to_uppercase() + &key[1..]);
    let parse = |entry: &Value| {
        let entry = Params(Params::flatten(entry).0.into_iter().map(|(key, value)| (capital(&key), value)).collect());
        let kind = entry.get("Type").unwrap_or("ecs");
        require(matches!(kind, "ecs" | "eni"), "BackendServer.InvalidType", "The type must be ecs or eni.")?;
        entry.required_number("Port", 1..=65535)?;
        let backend = Backend::given(kind, &entry)?;
        Ok((entry, backend))
    };
    params.json_list("BackendServers", 40)?.iter().map(parse).collect()
}

impl Account {
    pub(super) fn clb_group_action(&mut self, action: &str, params: &Params) -> Outcome {
        let id = params.text("VServerGroupId");
        match action {
            "CreateVServerGroup" => return self.create_clb_group(params),
            "DescribeVServerGroups" => {
                let groups = self.clb(params)?.groups.iter().map(|(id, group)| {
                    json!({"VServerGroupId": id, "VServerGroupName": group.name, "ServerCount": group.backends.len()})
                });
                return Ok(json!({"VServerGroups": {"VServerGroup": groups.collect::<Value>()}}));
            }
            "DescribeVServerGroupAttribute" => {
                let clb = self.clb_with_group(params)?;
                let group = &clb.groups[&id];
                let backends =
                    group.backends.iter().map(|Backend { kind, id, ip, port, weight, description, .. }| {
                        json!({
                            "ServerId": id, "ServerIp": ip, "Type": kind, "Port": port, "Weight": weight,
                            "Description": description,
                        })
                    });
                return Ok(json!({
                    "VServerGroupId": id, "VServerGroupName": group.name, "LoadBalancerId": clb.id,
                    "BackendServers": {"BackendServer": backends.collect::<Value>()},
                }));
            }
            "DeleteVServerGroup" => {
                let clb = self.clb_with_group(params)?;
                let is_used = clb.listeners.iter().any(|listener| listener.group == id);
                require(!is_used, "RspoolVipExist", "A listener uses the server group.")?;
                clb.groups.remove(&id);
            }
            "AddVServerGroupBackendServers" => {
                params.required("BackendServers")?;
                let clb = self.clb_with_group(params)?.id.clone();
                let added = self.admit_backends(&clb, &id, params)?;
                self.clb_group(params)?.backends.extend(added);
            }
            // One that is not in the group is ignored.
            "RemoveVServerGroupBackendServers" => {
                params.required("BackendServers")?;
                let given = given_backends(params)?;
                self.clb_group(params)?.backends.retain(|own| !given.iter().any(|(_, backend)| own.is(backend)));
            }
            "SetVServerGroupAttribute" => {
                let group = self.clb_group(params)?;
                let mut backends = group.backends.clone();
                for (entry, given) in given_backends(params)? {
                    let own = backends.iter_mut().find(|own| own.is(&given));
                    own.ok_or_else(|| not_found("BackendServer.NotFound", "backend"))?.update(&entry, &given);
                }
                group.backends = backends;
                if let Some(name) = params.get("VServerGroupName") {
                    name.clone_into(&mut group.name);
                }
            }
            _ => return Err(unknown_action()),
        }
        Ok(json!({"VServerGroupId": id}))
    }

    fn clb_with_group(&mut self, params: &Params) -> Outcome<&mut Clb> {
        let id = params.required("VServerGroupId")?;
        self.clbs.values_mut().find(|clb| clb.groups.contains_key(id)).ok_or_else(no_such_group)
    }

    fn clb_group(&mut self, params: &Params) -> Outcome<&mut Group> {
        self.clb_with_group(params)?.groups.get_mut(&params.text("VServerGroupId")).ok_or_else(no_such_group)
    }

    /// Names may repeat, and there is no `ClientToken`: a repeated call makes a second group.
    fn create_clb_group(&mut self, params: &Params) -> Outcome {
        let (clb, name) = (self.clb(params)?.id.clone(), params.text("VServerGroupName"));
        require(name.chars().count() <= 80, "InvalidParameter", "The VServerGroupName may have 80 characters.")?;
        let backends = self.admit_backends(&clb, "", params)?;
        let id = self.new_id("rsp");
        self.clb(params)?.groups.insert(id.clone(), Group { name, backends });
        Ok(json!({"VServerGroupId": id}))
    }

    /// The call's backends, if all of them can join the group.
    fn admit_backends(&self, clb: &str, group: &str, params: &Params) -> Outcome<Vec<Backend>> {
        let groups = &self.clbs[clb].groups;
        let present = groups.get(group).map_or(&[][..], |group| &group.backends);
        let mut added = Vec::new();
        for (_, backend) in given_backends(params)? {
            let backend = self.resolve(backend)?;
            let is_new = !present.iter().chain(&added).any(|own| own.is(&backend));
            require(is_new, "BackendServer.Duplicate", "The backend is in the server group already.")?;
            added.push(backend);
        }
        let total = groups.values().map(|group| group.backends.len()).sum::<usize>() + added.len();
        let fits = added.is_empty() || total <= self.quotas.backends_per_clb;
        require(fits, "InstanceBackendServerNumberOverLimit", "The load balancer has too many backends.")?;
        Ok(added)
    }
}

pub fn no_such_group() -> Refusal {
    not_found("InvalidParameter.VServerGroupId", "VServerGroupId")
}
