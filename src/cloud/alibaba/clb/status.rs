//! Where a Service says that it is reached.

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::live::Balancer;
use crate::cloud::{
    alibaba::{
        api::{Api, Product},
        balancer::{
            Job,
            annotations::{EXTERNAL_IP_TYPE, HOSTNAME},
        },
    },
    service::Ingress,
};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Eip {
    ip_address: String,
}

pub async fn ingress(api: &Api, job: &Job<'_>, balancer: &Balancer) -> Result<Vec<Ingress>> {
    let at = |address: String| Ingress { ip: Some(address), hostname: None };
    if let Some(hostname) = job.annotations.text(&HOSTNAME) {
        return Ok(vec![Ingress { ip: None, hostname: Some(hostname.into()) }]);
    }
    if job.annotations.is_on(&EXTERNAL_IP_TYPE) && balancer.id != crate::plan::UNKNOWN {
        let call = Product::Vpc.call("DescribeEipAddresses").set("AssociatedInstanceType", "SlbInstance");
        let eips: Vec<Eip> =
            api.numbered_pages(call.set("AssociatedInstanceId", &balancer.id), "EipAddresses.EipAddress").await?;
        if !eips.is_empty() {
            return Ok(eips.into_iter().map(|eip| at(eip.ip_address)).collect());
        }
        job.warn(
            "FailedSetEIPAddress",
            format!("Load balancer [{}] has no elastic IP, so its own address is published", balancer.id),
        );
    }
    let address = balancer.get("Address");
    ensure!(!address.is_empty(), "load balancer {} has no address yet", balancer.id);
    Ok(vec![at(address.into())])
}
