//! Carries a plan out.

use std::cell::RefCell;

use anyhow::{Context as _, Result};
use futures::FutureExt as _;
use serde_json::{Value, json};

use super::{
    find,
    live::{Balancer, Domain, GroupName, Protocol, Socket, Values},
    plan::Plan,
    step::{GroupRef, Step},
};
use crate::cloud::alibaba::{
    api::{Api, Call, Params, Product::Slb},
    balancer::{
        Job,
        backends::{Backend, SomeRefused, Verb},
        tags,
    },
};

/// Gives the groups that it made. An attribute that cannot be set holds nothing else up, and a group that cannot be
/// filled holds up the listeners only if one of them could end up without backends.
pub async fn apply(api: &Api, job: &Job<'_>, balancer: &Balancer, plan: &Plan) -> Result<Vec<GroupName>> {
    let executor = Executor { api, job, balancer, made: RefCell::default() };
    let mut outcome = executor.run(&plan.attributes).await;
    let groups = job.in_parallel(plan.groups.iter().map(|lane| executor.run(lane).map(Ok))).await?;
    for error in groups.into_iter().filter_map(Result::err) {
        if plan.redirects_traffic() && !error.is::<SomeRefused>() {
            return Err(error);
        }
        outcome = outcome.and(Err(error));
    }
    for stage in &plan.stages {
        job.in_parallel(stage.iter().map(|lane| executor.run(lane))).await?;
    }
    outcome.map(|()| executor.made.into_inner())
}

struct Executor<'a> {
    api: &'a Api,
    job: &'a Job<'a>,
    balancer: &'a Balancer,
    made: RefCell<Vec<GroupName>>,
}

impl Executor<'_> {
    async fn run(&self, lane: &[Step]) -> Result<()> {
        for step in lane {
            let mut is_admitted = true;
            for (change, finding) in step.describe(self.balancer) {
                is_admitted &= self.job.admits(change, finding);
            }
            if is_admitted {
                Box::pin(self.take(step)).await?;
            }
        }
        Ok(())
    }

    async fn take(&self, step: &Step) -> Result<()> {
        let id = &self.balancer.id;
        let on_balancer = |action| Slb.call(action).set("LoadBalancerId", id);
        let on_tags = |action| Slb.call(action).set("ResourceType", "instance").list("ResourceId", [id]);
        let on_listener = |action, socket: &Socket| {
            on_balancer(action).set("ListenerPort", socket.port).set("ListenerProtocol", socket.protocol.name())
        };
        let calls = match step {
            Step::Modify(modification, values) => vec![on_balancer(modification.names().0).and(params(values))],
            Step::Tag(all) => {
                let all: Vec<_> = all.iter().collect();
                all.chunks(tags::MOST).map(|some| on_tags("TagResources").tags(some.iter().copied())).collect()
            }
            Step::Untag(keys) => {
                keys.chunks(tags::MOST).map(|some| on_tags("UntagResources").list("TagKey", some)).collect()
            }
            Step::Delete => {
                let outcome = self.api.run(&on_balancer("DeleteLoadBalancer")).await;
                return Ok(outcome.or_else(|error| if find::is_gone(&error) { Ok(()) } else { Err(error) })?);
            }
            Step::CreateGroup(name) => {
                let made: GroupName =
                    self.api.call(&on_balancer("CreateVServerGroup").set("VServerGroupName", name)).await?;
                self.made.borrow_mut().push(GroupName { name: name.clone(), ..made });
                return Ok(());
            }
            Step::EditGroup { group, description, diff } => {
                let group = self.id_of(group)?;
                let send = async |(verb, backends): (Verb, &[Backend])| {
                    Ok(self.api.run(&edit(&group, description, verb, backends)).await?)
                };
                return diff.carry_out(self.job.account.limits.clb_backends, send).await;
            }
            Step::DeleteGroup(group) => {
                let outcome = self.api.run(&Slb.call("DeleteVServerGroup").set("VServerGroupId", &group.id)).await;
                return outcome.with_context(|| {
                    format!("delete server group {}, which no listener or rule may still use", group.name)
                });
            }
            Step::CreateListener { socket, group, values } => {
                let (action, mut values) = (actions(socket.protocol).0, values.clone());
                if matches!(socket.protocol, Protocol::Tcp | Protocol::Udp) {
                    // Only these two actions spell it with a small initial.
                    let interval = values.remove("HealthCheckInterval");
                    values.extend(interval.map(|interval| ("healthCheckInterval", interval)));
                }
                let group = group.as_ref().map(|group| self.id_of(group)).transpose()?;
                vec![
                    on_balancer(action)
                        .set("ListenerPort", socket.port)
                        .maybe("VServerGroupId", group)
                        .and(params(&values)),
                ]
            }
            Step::UpdateListener { socket, group, old, new } => {
                let call = on_balancer(actions(socket.protocol).1)
                    .set("ListenerPort", socket.port)
                    .and(params(old))
                    .and(params(new));
                vec![call.set("VServerGroup", "on").set("VServerGroupId", self.id_of(group)?)]
            }
            Step::StartListener { socket, .. } => vec![on_listener("StartLoadBalancerListener", socket)],
            Step::DeleteListener(socket) => vec![on_listener("DeleteLoadBalancerListener", socket)],
            Step::CreateDomain { port, name, certificate } => {
                let call = on_balancer("CreateDomainExtension").set("ListenerPort", port);
                vec![call.set("Domain", name).set("ServerCertificateId", certificate)]
            }
            Step::UpdateDomain(Domain { id, certificate, .. }) => {
                vec![
                    Slb.call("SetDomainExtensionAttribute")
                        .set("DomainExtensionId", id)
                        .set("ServerCertificateId", certificate),
                ]
            }
            Step::DeleteDomain(domain) => vec![Slb.call("DeleteDomainExtension").set("DomainExtensionId", &domain.id)],
        };
        for call in calls {
            self.api.run(&call).await?;
        }
        Ok(())
    }

    fn id_of(&self, group: &GroupRef) -> Result<String> {
        match group {
            GroupRef::Id(id) => Ok(id.clone()),
            GroupRef::New(name) => {
                let id = self.made.borrow().iter().find(|made| made.name == *name).map(|made| made.id.clone());
                id.with_context(|| format!("server group {name} was not made"))
            }
        }
    }
}

fn params(values: &Values) -> Params {
    values.iter().map(|(name, value)| (*name, value)).collect()
}

/// Those that create and change a listener.
fn actions(protocol: Protocol) -> (&'static str, &'static str) {
    match protocol {
        Protocol::Tcp => ("CreateLoadBalancerTCPListener", "SetLoadBalancerTCPListenerAttribute"),
        Protocol::Udp => ("CreateLoadBalancerUDPListener", "SetLoadBalancerUDPListenerAttribute"),
        Protocol::Http => ("CreateLoadBalancerHTTPListener", "SetLoadBalancerHTTPListenerAttribute"),
        Protocol::Https => ("CreateLoadBalancerHTTPSListener", "SetLoadBalancerHTTPSListenerAttribute"),
    }
}

fn edit(group: &str, description: &str, verb: Verb, backends: &[Backend]) -> Call {
    let action = match verb {
        Verb::Add => "AddVServerGroupBackendServers",
        Verb::Remove => "RemoveVServerGroupBackendServers",
        Verb::Update => "SetVServerGroupAttribute",
    };
    let servers = backends.iter().map(|Backend { server, port, weight }| {
        let mut entry =
            json!({ "ServerId": server.id(), "Type": server.kind().to_lowercase(), "Port": port, "Weight": weight });
        if let Some(address) = server.address() {
            entry["ServerIp"] = json!(address);
        }
        if verb != Verb::Remove {
            entry["Description"] = description.into();
        }
        entry
    });
    Slb.call(action).set("VServerGroupId", group).set("BackendServers", servers.collect::<Value>())
}
