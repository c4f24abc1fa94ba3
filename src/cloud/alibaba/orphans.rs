//! Finds what has this cluster's tag, and the tag of a Service that no longer wants it.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    account::Account,
    api::Product::{Ecs, Nlb, Slb},
    balancer::{
        Kind,
        tags::{CLUSTER, OWNER},
    },
    config::UNNAMED_CLUSTER,
};
use crate::{
    cloud::service::{Claim, Service, is_balancer_name},
    plan::Report,
};

pub struct Tagged {
    kind: Kind,
    noun: &'static str,
    id: String,
    owner: String,
}

/// All that the cluster has made for load balancers of this kind.
pub async fn tagged(account: &Account, kind: Kind) -> Result<Vec<Tagged>> {
    let Account { api, cluster_id, .. } = account;
    let mut found = Vec::new();
    let mut keep = |noun, id_field: &str, listed: Vec<Value>| {
        found.extend(listed.iter().filter(|item| tag(item, CLUSTER) == Some(cluster_id)).filter_map(|item| {
            // The cluster's tag is also on what ACK itself makes, such as the API server's load balancer.
            let owner = tag(item, OWNER).filter(|owner| is_balancer_name(owner))?;
            Some(Tagged { kind, noun, id: item[id_field].as_str()?.into(), owner: owner.into() })
        }));
    };
    if kind == Kind::Clb {
        let call =
            Slb.call("DescribeLoadBalancers").set("Tags", json!([{ "TagKey": CLUSTER, "TagValue": cluster_id }]));
        keep("CLB", "LoadBalancerId", api.numbered_pages(call, "LoadBalancers.LoadBalancer").await?);
        return Ok(found);
    }
    let mark = [(CLUSTER, cluster_id)];
    keep("NLB", "LoadBalancerId", api.pages(Nlb.call("ListLoadBalancers").tags(mark), "LoadBalancers").await?);
    keep("server group", "ServerGroupId", api.pages(Nlb.call("ListServerGroups").tags(mark), "ServerGroups").await?);
    let firewalls = api.pages(Ecs.call("DescribeSecurityGroups").tags(mark), "SecurityGroups.SecurityGroup");
    keep("security group", "SecurityGroupId", firewalls.await?);
    Ok(found)
}

/// Each product spells tags in its own way.
fn tag<'a>(item: &'a Value, key: &str) -> Option<&'a str> {
    let tags = item["Tags"].as_array().or_else(|| item["Tags"]["Tag"].as_array())?;
    let tag = tags.iter().find(|tag| tag["Key"] == key || tag["TagKey"] == key)?;
    tag["Value"].as_str().or_else(|| tag["TagValue"].as_str())
}

pub fn report(account: &Account, tagged: &[Tagged], services: &[Arc<Service>], report: &Report) {
    let by_name: HashMap<_, _> = services.iter().map(|service| (service.balancer_name(), service)).collect();
    let claims = |kind: Kind, service: &Service| kind.claim(service, account.gates) != Claim::NotOurs;
    for Tagged { kind, noun, id, owner } in tagged {
        let mut reason = match by_name.get(owner) {
            Some(service) if claims(*kind, service) => continue,
            // Another controller serves it, and may use the same tags.
            Some(service)
                if service.is_load_balancer() && !claims(Kind::Clb, service) && !claims(Kind::Nlb, service) =>
            {
                continue;
            }
            Some(service) => format!("Service {} no longer asks for it", service.key()),
            None => format!("no Service has the UID in its tag {OWNER}={owner}"),
        };
        if account.cluster_id == UNNAMED_CLUSTER {
            reason += "; it may be another cluster's, as the cloud config has no clusterID";
        }
        report.orphan(*noun, id, reason);
    }
}
