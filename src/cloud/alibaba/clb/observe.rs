//! Reads as much of a CLB as concerns one Service.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;

use super::{
    live::{Balancer, Domain, GroupName, Listener, Live, LiveGroup, Protocol, Validity},
    wanted::{self, Wanted},
};
use crate::{
    cloud::{
        alibaba::{
            api::{Api, Product::Slb},
            balancer::{
                Job, Kind,
                annotations::{Annotations, CERT_ID, ID, VGROUP_PORT},
                backends::{Backend, Group, Member, Server},
                names::Owner,
            },
        },
        service::{Claim, Services},
    },
    runtime::cache,
};

pub struct Observer<'a> {
    pub api: &'a Api,
    pub job: &'a Job<'a>,
    pub services: &'a Services,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct BackendServer {
    server_id: String,
    server_ip: String,
    r#type: String,
    port: u16,
    weight: u8,
    description: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Certificate {
    server_certificate_id: String,
    expire_time_stamp: Option<i64>,
}

impl Observer<'_> {
    /// `visited` are further groups of the user's to look into.
    pub async fn all(&self, balancer: Balancer, wanted: &Wanted<'_>, visited: &BTreeSet<String>) -> Result<Live> {
        let groups = async {
            let named = self.job.annotations.pairs(&VGROUP_PORT, ':').flatten();
            let mut extra: BTreeSet<_> = named.map(|(id, _)| id.to_owned()).chain(visited.iter().cloned()).collect();
            let all = self.groups(&balancer.id).await?;
            extra.extend(
                all.iter().filter(|group| self.job.owner.owns(Kind::Clb, &group.name)).map(|group| group.id.clone()),
            );
            self.members(all, wanted.groups, &extra).await
        };
        let (groups, listeners) = tokio::try_join!(groups, self.listeners(&balancer.id, wanted))?;
        let certificates = self.certificates(wanted, &listeners).await?;
        Ok(Live { balancer, groups, listeners, certificates })
    }

    pub async fn groups(&self, balancer: &str) -> Result<Vec<GroupName>> {
        let call = Slb.call("DescribeVServerGroups").set("LoadBalancerId", balancer);
        Ok(self.api.items(&call, "VServerGroups.VServerGroup").await?)
    }

    /// Reads the backends of those of `groups` that are wanted, or whose ids are in `extra`.
    pub async fn members(
        &self,
        groups: Vec<GroupName>,
        wanted: &[Group],
        extra: &BTreeSet<String>,
    ) -> Result<Vec<LiveGroup>> {
        let concerns = |named: &GroupName| extra.contains(&named.id) || wanted.iter().any(|group| named.is(group));
        let reads = groups.into_iter().filter(concerns).map(|named| async move {
            let call = Slb.call("DescribeVServerGroupAttribute").set("VServerGroupId", &named.id);
            let servers: Vec<BackendServer> = self.api.items(&call, "BackendServers.BackendServer").await?;
            let has_strangers = servers.iter().any(|server| !self.job.owner.owns(Kind::Clb, &server.description));
            let members = servers.into_iter().filter_map(
                |BackendServer { server_id, server_ip, r#type, port, weight, description }| {
                    let server = Server::reported(&r#type, &server_id, &server_ip)?;
                    Some(Member { backend: Backend { server, port, weight }, description })
                },
            );
            Ok(LiveGroup { named, members: members.collect(), has_strangers })
        });
        self.job.in_parallel(reads).await
    }

    async fn listeners(&self, balancer: &str, wanted: &Wanted<'_>) -> Result<Vec<Listener>> {
        if !self.job.manages_listeners() {
            return Ok(Vec::new());
        }
        let call = Slb.call("DescribeLoadBalancerListeners").list("LoadBalancerId", [balancer]);
        let listeners: Vec<Listener> = self.api.pages(call, "Listeners").await?;
        let reads = listeners.into_iter().map(|mut listener| async move {
            listener.rival = self.rival(balancer, &listener);
            if wanted.listeners.iter().any(|asked| asked.socket == listener.socket && asked.domains.is_some()) {
                let call = Slb.call("DescribeDomainExtensions").set("LoadBalancerId", balancer);
                let call = call.set("ListenerPort", listener.socket.port);
                listener.domains = self.api.items::<Domain>(&call, "DomainExtensions.DomainExtension").await?;
            }
            Ok(listener)
        });
        self.job.in_parallel(reads).await
    }

    fn rival(&self, balancer: &str, listener: &Listener) -> Option<String> {
        let maker = Owner::named_in(Kind::Clb, listener.get("Description"))?;
        let key = cache::key(maker.namespace, maker.name);
        let other =
            self.services.get(&key).filter(|_| maker != self.job.owner && maker.cluster == self.job.owner.cluster)?;
        let annotations = Annotations::new(&other, Kind::Clb);
        // A mistake in its annotations must not cost it the port.
        let has_port = other.spec.ports.iter().filter(|port| port.number == listener.socket.port).any(|port| {
            wanted::socket(annotations, port).ok().is_none_or(|socket| socket.clashes_with(listener.socket))
        });
        let is_here =
            annotations.text(&ID) == Some(balancer) && Kind::Clb.claim(&other, self.job.account.gates) == Claim::Wanted;
        (is_here && has_port).then_some(key)
    }

    /// Only where a listener that serves is at stake. For a new one, the cloud's own refusal will do.
    async fn certificates(&self, wanted: &Wanted<'_>, listeners: &[Listener]) -> Result<BTreeMap<String, Validity>> {
        let Some(new) = self.job.annotations.text(&CERT_ID) else { return Ok(BTreeMap::new()) };
        let secure = wanted.listeners.iter().filter(|asked| asked.socket.protocol == Protocol::Https);
        let at_stake = secure.filter_map(|asked| listeners.iter().find(|live| live.socket.clashes_with(asked.socket)));
        let changes = at_stake.map(|live| live.get("ServerCertificateId")).filter(|old| *old != new);
        let ids: BTreeSet<_> = changes.flat_map(|old| [old, new]).filter(|id| !id.is_empty()).collect();
        let reads = ids.into_iter().map(|id| async move {
            let call = Slb.call("DescribeServerCertificates").set("ServerCertificateId", id);
            let found: Vec<Certificate> = self.api.items(&call, "ServerCertificates.ServerCertificate").await?;
            let validity = match found.iter().find(|found| found.server_certificate_id == id) {
                None => Validity::Missing,
                Some(found) if found.expire_time_stamp.is_some_and(|end| end < Timestamp::now().as_millisecond()) => {
                    Validity::Expired
                }
                Some(_) => Validity::Valid,
            };
            Ok((id.to_owned(), validity))
        });
        Ok(self.job.in_parallel(reads).await?.into_iter().collect())
    }
}
