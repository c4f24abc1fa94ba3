//! The allocator's flags, and what they must say together.

use std::str::FromStr;

use anyhow::{Context as _, Result, ensure};
use ipnet::IpNet;
use tracing::warn;

use super::{Settings, pool::Pool};

/// None, one, or one of each IP family.
#[derive(Clone, Debug, PartialEq)]
pub struct Ranges(pub Vec<IpNet>);

impl FromStr for Ranges {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = |text: &str| text.trim().parse().ok().context("write a range such as 10.64.0.0/14");
        let ranges = text.trim().split_terminator(',').map(parse).collect::<Result<Vec<IpNet>>>()?;
        let is_dual_stack = matches!(ranges[..], [a, b] if a.addr().is_ipv4() != b.addr().is_ipv4());
        ensure!(ranges.len() < 2 || is_dual_stack, "write one range, or one of each IP family");
        Ok(Self(ranges.iter().map(IpNet::trunc).collect()))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Allocator {
    /// Cut from `--cluster-cidr`
    #[value(name = "RangeAllocator")]
    #[default]
    Range,
    /// The instance's alias range and IPv6 range
    #[value(name = "CloudAllocator")]
    Cloud,
    /// Cut from `--cluster-cidr`, and added to the instance as an alias
    #[value(name = "IPAMFromCluster")]
    FromCluster,
    /// The instance's first alias range
    #[value(name = "IPAMFromCloud")]
    FromCloud,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Pod ranges")]
#[group(id = "gce-ipam")]
pub struct Flags {
    /// Give each Node its pod ranges
    #[arg(long)]
    allocate_node_cidrs: bool,
    /// Where they come from
    #[arg(long, value_name = "TYPE", default_value = "RangeAllocator")]
    cidr_allocator_type: Allocator,
    /// The Services' ranges: no Node gets a part of them, and they set `CloudAllocator`'s families
    #[arg(long, value_name = "CIDRS", default_value = "", hide_default_value = true)]
    service_cluster_ip_range: Ranges,
    /// The prefix length of a Node's range in a single-stack cluster
    #[arg(long, value_name = "BITS", value_parser = clap::value_parser!(u8).range(..=128))]
    node_cidr_mask_size: Option<u8>,
    /// The same for IPv4 in any cluster [default: 24]
    #[arg(long, value_name = "BITS", value_parser = clap::value_parser!(u8).range(..=32))]
    node_cidr_mask_size_ipv4: Option<u8>,
    /// The same for IPv6 [default: 64]
    #[arg(long, value_name = "BITS", value_parser = clap::value_parser!(u8).range(..=128))]
    node_cidr_mask_size_ipv6: Option<u8>,
    /// With `CloudAllocator`: match each Node's interfaces to GKE's Networks
    #[arg(long)]
    enable_multi_networking: bool,
    /// With `CloudAllocator`: keep the Nodes' zones and subnetworks in the `NodeTopology`
    #[arg(long)]
    enable_multi_subnet_cluster: bool,
}

impl Flags {
    pub fn takes_aliases(&self) -> bool {
        self.cidr_allocator_type == Allocator::Cloud
    }

    pub fn joins_networks(&self) -> bool {
        self.allocate_node_cidrs && self.takes_aliases() && self.enable_multi_networking
    }

    /// `None` if there is nothing to allocate.
    pub fn settings(&self, Ranges(cluster): &Ranges) -> Result<Option<Settings>> {
        let is_gke = self.allocate_node_cidrs && self.takes_aliases();
        if !is_gke && (self.enable_multi_networking || self.enable_multi_subnet_cluster) {
            warn!(
                "--enable-multi-networking and --enable-multi-subnet-cluster have no effect without \
                 --allocate-node-cidrs and --cidr-allocator-type=CloudAllocator"
            );
        }
        if !self.allocate_node_cidrs {
            return Ok(None);
        }
        let sizes = [self.node_cidr_mask_size, self.node_cidr_mask_size_ipv4, self.node_cidr_mask_size_ipv6];
        let [any, ipv4, ipv6] = sizes.map(|size| size.filter(|size| *size > 0));
        ensure!(
            any.is_none() || (cluster.len() < 2 && ipv4.or(ipv6).is_none()),
            "--node-cidr-mask-size is for one IP family and stands alone: use --node-cidr-mask-size-ipv4 and -ipv6"
        );
        let allocator = self.cidr_allocator_type;
        ensure!(allocator == Allocator::Cloud || !cluster.is_empty(), "--allocate-node-cidrs needs --cluster-cidr");
        let families = match allocator {
            Allocator::Range => &cluster[..],
            Allocator::Cloud => &[],
            Allocator::FromCluster | Allocator::FromCloud => &cluster[..1],
        };
        let pool = |range: &IpNet| {
            let usual = if range.addr().is_ipv4() { ipv4.unwrap_or(24) } else { ipv6.unwrap_or(64) };
            Pool::new(*range, any.unwrap_or(usual)).context("--cluster-cidr and --node-cidr-mask-size")
        };
        let pools = families.iter().map(pool).collect::<Result<_>>()?;
        Ok(Some(Settings {
            allocator,
            pools,
            service_ranges: self.service_cluster_ip_range.0.clone(),
            joins_networks: self.joins_networks(),
            keeps_topology: is_gke && self.enable_multi_subnet_cluster,
        }))
    }
}
