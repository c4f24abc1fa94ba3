//! The Amazon Resource Name of an EKS cluster.

use std::str::FromStr;

use anyhow::{Error, Result, bail};

#[derive(Clone, Debug)]
pub struct ClusterArn {
    pub region: String,
    pub account: String,
    pub name: String,
}

impl FromStr for ClusterArn {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let ["arn", _partition, "eks", region, account, resource] = text.split(':').collect::<Vec<_>>()[..]
            && let Some(name) = resource.strip_prefix("cluster/")
            && ![region, account, name].contains(&"")
        {
            return Ok(Self { region: region.into(), account: account.into(), name: name.into() });
        }
        bail!("{text:?} is not a cluster's ARN, such as arn:aws:eks:us-west-2:123456789012:cluster/hub")
    }
}
