//! Finds the network interface behind a pod's address.

use std::{collections::HashMap, net::IpAddr, rc::Rc};

use anyhow::{Context as _, Result};
use ipnet::IpNet;
use serde::Deserialize;
use serde_json::Value;

use super::endpoints::Endpoint;
use crate::{
    cloud::alibaba::{
        account::Account,
        api::{Api, Pool, Product},
        balancer::{Job, Kind},
    },
    runtime::object::items,
};

const ADDRESSES_IN_A_CALL: usize = 100;

pub struct Interfaces<'a> {
    api: Api,
    vpc: &'a str,
    /// For IPv4, and for IPv6.
    pools: [Pool<IpAddr, (IpAddr, Location)>; 2],
}

#[derive(Clone, Debug)]
pub enum Location {
    Interface(Rc<str>),
    OutsideTheVpc,
}

/// Where one Service's endpoints are, by address and holder. What was not found is not in it, and is asked for again.
#[derive(Default)]
pub struct Known(HashMap<(IpAddr, u64), Location>);

impl Known {
    pub fn get(&self, endpoint: &Endpoint) -> Option<&Location> {
        self.0.get(&(endpoint.address, endpoint.holder))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Interface {
    network_interface_id: String,
    #[serde(default)]
    private_ip_address: Value,
    #[serde(default)]
    private_ip_sets: Value,
    #[serde(default)]
    ipv6_sets: Value,
}

impl<'a> Interfaces<'a> {
    pub fn new(account: &'a Account) -> Self {
        let pools = std::array::from_fn(|_| Pool::new(ADDRESSES_IN_A_CALL));
        Self { api: account.api.limited(account.limits.calls()), vpc: &account.vpc, pools }
    }

    /// Asks only about the endpoints that `before` does not have.
    pub async fn locate(&self, job: &Job<'_>, endpoints: &[&Endpoint], before: &Known) -> Result<Known> {
        let mut new: Vec<_> = endpoints.iter().filter(|new| before.get(new).is_none()).map(|new| new.address).collect();
        new.sort_unstable();
        new.dedup();
        let batches =
            new.chunk_by(|a, b| a.is_ipv4() == b.is_ipv4()).flat_map(|family| family.chunks(ADDRESSES_IN_A_CALL));
        let ask = async |batch: &[IpAddr]| {
            self.pools[usize::from(batch[0].is_ipv6())].ask(batch, async |all| self.look_up(all).await).await
        };
        let found = job.in_parallel(batches.map(ask)).await.context("find the pods' interfaces")?;
        let mut found: HashMap<_, _> = found.iter().flat_map(|found| found.iter().cloned()).collect();

        new.retain(|address| !found.contains_key(address));
        if job.kind == Kind::Clb && !new.is_empty() {
            let ranges = self.ranges().await?;
            let outside = new.into_iter().filter(|address| !ranges.iter().any(|range| range.contains(address)));
            found.extend(outside.map(|address| (address, Location::OutsideTheVpc)));
        }
        let known = endpoints.iter().filter_map(|endpoint| {
            let location = before.get(endpoint).or_else(|| found.get(&endpoint.address))?;
            Some(((endpoint.address, endpoint.holder), location.clone()))
        });
        Ok(Known(known.collect()))
    }

    /// The addresses are of one family.
    async fn look_up(&self, mut addresses: Vec<IpAddr>) -> Result<Vec<(IpAddr, Location)>> {
        addresses.sort_unstable();
        addresses.dedup();
        let filter = if addresses[0].is_ipv4() { "PrivateIpAddress" } else { "Ipv6Address" };
        let call = Product::Ecs.call("DescribeNetworkInterfaces").set("VpcId", self.vpc).set("Status", "InUse");
        let interfaces: Vec<Interface> =
            self.api.pages(call.list(filter, addresses), "NetworkInterfaceSets.NetworkInterfaceSet").await?;
        let located = interfaces.iter().flat_map(|interface| {
            let location = Location::Interface(interface.network_interface_id.as_str().into());
            let v4 = items(&interface.private_ip_sets["PrivateIpSet"]).map(|set| &set["PrivateIpAddress"]);
            let v6 = items(&interface.ipv6_sets["Ipv6Set"]).map(|set| &set["Ipv6Address"]);
            let all = v4.chain(v6).chain([&interface.private_ip_address]);
            all.filter_map(move |address| Some((address.as_str()?.parse().ok()?, location.clone())))
        });
        Ok(located.collect())
    }

    async fn ranges(&self) -> Result<Vec<IpNet>> {
        let vpc: Value = self.api.call(&Product::Vpc.call("DescribeVpcAttribute").set("VpcId", self.vpc)).await?;
        let v4 = items(&vpc["SecondaryCidrBlocks"]["SecondaryCidrBlock"]).chain([&vpc["CidrBlock"]]);
        let v6 = items(&vpc["Ipv6CidrBlocks"]["Ipv6CidrBlock"])
            .map(|block| &block["Ipv6CidrBlock"])
            .chain([&vpc["Ipv6CidrBlock"]]);
        let ranges: Vec<_> = v4.chain(v6).filter_map(|range| range.as_str()?.parse().ok()).collect();
        anyhow::ensure!(!ranges.is_empty(), "DescribeVpcAttribute gave no range for {}", self.vpc);
        Ok(ranges)
    }
}
