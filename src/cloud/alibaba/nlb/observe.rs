//! Reads what the cloud has for one Service. Each filter is checked again here, since a delete may rest on it.

use anyhow::{Context as _, Result, bail};

use super::{
    client::{Client, is_gone},
    live::{Balancer, Certificate, Group, GroupServer, Listener, SecurityGroup},
};
use crate::cloud::{
    alibaba::{
        api::Product::{Ecs, Nlb},
        balancer::{
            Job, SECURITY_GROUP_LABEL,
            annotations::VGROUP_PORT,
            others_naming, served_on,
            tags::{OWNER, mark_a_cluster, mark_another},
        },
    },
    service::Service,
};

const IDS_IN_A_CALL: usize = 20;
const DELETING: &str = "Deleting";

pub fn tells_of_a_firewall(job: &Job<'_>) -> bool {
    !job.service.spec.load_balancer_source_ranges.is_empty() || job.service.labels.contains_key(SECURITY_GROUP_LABEL)
}

impl Client {
    pub async fn balancer(&self, job: &Job<'_>) -> Result<Option<Balancer>> {
        if job.reused().is_some() { self.reused_balancer(job).await } else { self.own_balancer(job).await }
    }

    pub async fn reused_balancer(&self, job: &Job<'_>) -> Result<Option<Balancer>> {
        let Some(id) = job.reused() else { return Ok(None) };
        self.balancer_by_id(id).await
    }

    pub async fn balancer_by_id(&self, id: &str) -> Result<Option<Balancer>> {
        match self.api.call::<Balancer>(&Nlb.call("GetLoadBalancerAttribute").set("LoadBalancerId", id)).await {
            Ok(live) if live.id == id => Ok(Some(live)),
            Ok(live) => bail!("asked for the NLB {id}, the cloud answered with {:?}", live.id),
            Err(error) if is_gone(&error) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// The one with the Service's tag, else the one with its default name. Beside an `id`, a name proves nothing.
    pub async fn own_balancer(&self, job: &Job<'_>) -> Result<Option<Balancer>> {
        let (list, name) = (Nlb.call("ListLoadBalancers"), &job.default_name);
        let tagged = async |key: &str, value: &str| {
            Ok(self.api.pages(list.clone().tags([(key, value)]), "LoadBalancers").await?)
        };
        let mut found = self.by_tag.candidates(job, tagged).await?;
        found.retain(|live| job.owns(&live.tags));
        if found.is_empty() && job.reused().is_none() {
            let read = async |names: Vec<String>| {
                Ok(self.api.pages(list.list("LoadBalancerNames", names), "LoadBalancers").await?)
            };
            found = self.by_name.ask(std::slice::from_ref(name), read).await?.to_vec();
            // Nothing in the cloud tells that an NLB is reused. A Service that asks for one with a cluster's tag is
            // refused, and does not hide it from the Service that is on it.
            let is_reused = |live: &Balancer| {
                let is_on_it = |service: &Service| served_on(service) == Some(&live.id);
                let mut others = others_naming(&self.services, job, &live.id).filter_map(|key| self.services.get(&key));
                let is_still_ours = is_on_it(job.service) && mark_a_cluster(&live.tags);
                others.any(|other| is_on_it(&other) || !is_still_ours)
            };
            found.retain(|live| live.name == *name && !mark_another(&live.tags, name) && !is_reused(live));
        }
        if found.len() > 1 {
            let ids = found.iter().map(|live| &*live.id).collect::<Vec<_>>().join(", ");
            bail!("several NLBs are marked as {name}: {ids}; delete or unmark all but one");
        }
        Ok(found.pop())
    }

    pub async fn listeners(&self, balancer: &str) -> Result<Vec<Listener>> {
        let call = Nlb.call("ListListeners").list("LoadBalancerIds", [balancer]);
        let mut found: Vec<Listener> = self.api.pages(call, "Listeners").await?;
        found.retain(|live| live.load_balancer_id.is_empty() || live.load_balancer_id == balancer);
        Ok(found)
    }

    pub async fn read_certificates(&self, listener: &mut Listener) -> Result<()> {
        let call = Nlb.call("ListListenerCertificates").set("ListenerId", &listener.id).set("MaxResults", 50);
        let all = self.api.pages::<Certificate>(call, "Certificates").await?.into_iter();
        let additional = all.filter(|held| !held.is_default && !held.certificate_type.eq_ignore_ascii_case("Ca"));
        listener.additional_certificates = additional.map(|held| held.certificate_id).collect();
        Ok(())
    }

    /// Those with the Service's tags.
    pub async fn own_groups(&self, job: &Job<'_>) -> Result<Vec<Group>> {
        let tagged = async |key: &str, value: &str| {
            Ok(self.api.pages(Nlb.call("ListServerGroups").tags([(key, value)]), "ServerGroups").await?)
        };
        let (mut found, own) = (self.groups_by_tag.candidates(job, tagged).await?, job.own_tags());
        found
            .retain(|live| own.iter().all(|(key, value)| live.tags.get(key) == Some(value)) && live.status != DELETING);
        Ok(found)
    }

    /// Those that `vgroup-port` names, as far as they exist.
    pub async fn users_groups(&self, job: &Job<'_>) -> Result<Vec<Group>> {
        let entries =
            job.annotations.text(&VGROUP_PORT).filter(|_| job.reused().is_some()).unwrap_or_default().split(',');
        let mut ids: Vec<_> =
            entries.filter_map(|entry| Some(entry.split_once(':')?.0.trim())).filter(|id| !id.is_empty()).collect();
        ids.sort_unstable();
        ids.dedup();
        self.groups(&ids).await
    }

    pub async fn groups(&self, ids: &[&str]) -> Result<Vec<Group>> {
        let mut found = Vec::new();
        for ids in ids.chunks(IDS_IN_A_CALL) {
            let groups = self
                .api
                .pages::<Group>(Nlb.call("ListServerGroups").list("ServerGroupIds", ids), "ServerGroups")
                .await?;
            found.extend(groups.into_iter().filter(|live| ids.contains(&&*live.id)));
        }
        Ok(found)
    }

    /// Without those that are on their way out.
    pub async fn servers(&self, group: &str) -> Result<Vec<GroupServer>> {
        let call = Nlb.call("ListServerGroupServers").set("ServerGroupId", group);
        let mut found: Vec<GroupServer> =
            self.api.pages(call, "Servers").await.with_context(|| format!("read group {group}"))?;
        found.retain(|server| server.status != "Removing");
        Ok(found)
    }

    /// The Service's own security group, without its rules. Those who use no source ranges may have given no right
    /// to look for it.
    pub async fn firewall(&self, job: &Job<'_>) -> Result<Option<SecurityGroup>> {
        let call = Ecs.call("DescribeSecurityGroups").tags([(OWNER, &job.default_name)]);
        let mut found: Vec<SecurityGroup> = match self.api.pages(call, "SecurityGroups.SecurityGroup").await {
            Err(error) if error.is_denial() && !tells_of_a_firewall(job) => Vec::new(),
            listed => listed?,
        };
        found.retain(|live| job.owns(&live.tags.tag));
        if found.len() > 1 {
            bail!("several security groups have the tag {OWNER}={}; delete or untag all but one", job.default_name);
        }
        Ok(found.pop())
    }

    pub async fn with_rules(&self, id: &str) -> Result<SecurityGroup> {
        let call = Ecs.call("DescribeSecurityGroupAttribute").set("SecurityGroupId", id);
        Ok(SecurityGroup { id: id.into(), ..self.api.call(&call).await? })
    }
}
