//! Where the cluster lives: its project, region and network.

use anyhow::{Context as _, Result, ensure};
use ipnet::IpNet;
use serde::Deserialize;
use tracing::warn;

use super::{Collection, Compute, Config, Link, metadata::Metadata};
use crate::plan;

/// Names the subnetwork of a Node's pool, which need not be the cluster's.
pub const POOL_SUBNET_LABEL: &str = "cloud.google.com/gke-node-pool-subnet";
/// Where an auto mode network puts its subnetworks.
const AUTO_MODE_RANGE: IpNet = IpNet::new_assert(std::net::IpAddr::V4(std::net::Ipv4Addr::new(10, 128, 0, 0)), 9);

#[derive(Clone, Debug)]
#[expect(clippy::struct_field_names, reason = "the network's project is another project")]
pub struct Project {
    pub id: String,
    /// The host of a Shared VPC, or else `id`.
    pub network_project: String,
    pub region: String,
    /// The zone that the process runs in.
    pub zone: String,
    pub network: Link,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Subnetwork {
    Known(Link),
    /// gce.conf names none, and the network does not imply one.
    Unknown,
    /// A legacy network has none.
    Legacy,
}

impl Subnetwork {
    pub fn link(&self) -> Option<&Link> {
        match self {
            Self::Known(link) => Some(link),
            Self::Unknown | Self::Legacy => None,
        }
    }
}

pub fn region_of(zone: &str) -> Option<&str> {
    zone.rsplit_once('-').map(|(region, _)| region).filter(|region| !region.is_empty())
}

pub(super) fn is_number(project: &str) -> bool {
    project.bytes().all(|byte| byte.is_ascii_digit())
}

impl Project {
    pub(super) async fn resolve(config: &Config, metadata: &Metadata, compute: &Compute) -> Result<Self> {
        let setting = async |value: &Option<String>, name, key| match value {
            Some(value) => Ok(value.clone()),
            None => metadata.name(key, name).await,
        };
        let id = setting(&config.project_id, "project-id", "project/project-id").await?;
        let zone = setting(&config.local_zone, "local-zone", "instance/zone").await?;
        let network = setting(&config.network_name, "network-name", "instance/network-interfaces/0/network").await?;
        let region = region_of(&zone).with_context(|| format!("local-zone {zone:?} is not like us-central1-a"))?;

        let host = config.network_project_id.clone().filter(|host| *host != id);
        let id = name_of(id, compute).await?;
        let network_project = match host {
            Some(host) => name_of(host, compute).await?,
            None => id.clone(),
        };
        let networks = Link::project(&network_project).global("networks");
        let mut network = link_or_name(&network, &networks).context("network-name in gce.conf")?;
        if network.project_id() != network_project {
            let owner = name_of(network.project_id().into(), compute).await?;
            network = Link::project(&owner).global("networks").named(network.name());
        }
        let project = Self { id, network_project, region: region.into(), zone, network };
        project.configured_subnetwork(config)?;
        Ok(project)
    }

    /// For a link that a listing of the network's project gave. It has that project's name, where we may know a number.
    pub fn is_on_network(&self, listed: &Link) -> bool {
        self.network.project_id() == self.network_project && listed.name() == self.network.name()
    }

    pub fn is_shared_vpc(&self) -> bool {
        self.id != self.network_project
    }

    pub fn global(&self, kind: &'static str) -> Collection {
        Link::project(&self.id).global(kind)
    }

    /// For the global kinds that live beside the network: `firewalls` and `routes`.
    pub fn shared(&self, kind: &'static str) -> Collection {
        Link::project(&self.network_project).global(kind)
    }

    pub fn regional(&self, kind: &'static str) -> Collection {
        Link::project(&self.id).collection("regions").named(&self.region).collection(kind)
    }

    pub fn zonal(&self, zone: &str, kind: &'static str) -> Collection {
        self.zones().named(zone).collection(kind)
    }

    pub(super) fn zones(&self) -> Collection {
        Link::project(&self.id).collection("zones")
    }

    pub fn subnetworks(&self) -> Collection {
        Link::project(&self.network_project).collection("regions").named(&self.region).collection("subnetworks")
    }

    fn configured_subnetwork(&self, config: &Config) -> Result<Option<Link>> {
        let named = config.subnetwork_name.as_ref().map(|name| link_or_name(name, &self.subnetworks()));
        named.transpose().context("subnetwork-name in gce.conf")
    }

    pub(super) async fn subnetwork(&self, config: &Config, compute: &Compute) -> Result<Subnetwork> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Network {
            #[serde(rename = "IPv4Range")]
            legacy_range: Option<String>,
            #[serde(default)]
            auto_create_subnetworks: bool,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Candidate {
            name: String,
            network: Link,
            ip_cidr_range: Option<IpNet>,
        }

        if let Some(link) = self.configured_subnetwork(config)? {
            return Ok(Subnetwork::Known(link));
        }
        let read = async {
            let network: Option<Network> = compute.get(&self.network).await?;
            if network.as_ref().is_some_and(|network| network.legacy_range.as_ref().is_some_and(|r| !r.is_empty())) {
                return Ok(Subnetwork::Legacy);
            }
            if !network.is_some_and(|network| network.auto_create_subnetworks) {
                return Ok(Subnetwork::Unknown);
            }
            let mut found: Vec<Candidate> = compute.list(&self.subnetworks(), None).await?;
            found.retain(|candidate| {
                self.is_on_network(&candidate.network)
                    && candidate.ip_cidr_range.is_some_and(|range| AUTO_MODE_RANGE.contains(&range))
            });
            Ok::<_, super::Error>(match &found[..] {
                [only] => Subnetwork::Known(self.subnetworks().named(&only.name)),
                _ => Subnetwork::Unknown,
            })
        };
        match read.await {
            // An account in a Shared VPC often may not read the network, and the Go program goes on without.
            Err(error) if error.is(super::ErrorKind::Forbidden) && plan::may_guess() => {
                warn!(%error, "cannot tell the cluster's subnetwork: set subnetwork-name in gce.conf");
                Ok(Subnetwork::Unknown)
            }
            other => {
                other.with_context(|| format!("read network {}, as gce.conf has no subnetwork-name", self.network))
            }
        }
    }
}

/// Links in replies hold a project's name, so a number would equal none of them.
pub(super) async fn name_of(project: String, compute: &Compute) -> Result<String> {
    #[derive(Deserialize)]
    struct Named {
        name: String,
    }

    if !is_number(&project) {
        return Ok(project);
    }
    match compute.get::<Named>(&Link::project(&project)).await {
        Ok(Some(Named { name })) => Ok(name),
        Err(error) if error.is_passing() || !plan::may_guess() => {
            Err(error).with_context(|| format!("read the name of project {project}"))
        }
        outcome => {
            let error = outcome.err().map(|error| error.to_string());
            warn!(project, error, "cannot read the project's name: give that in gce.conf, not its number");
            Ok(project)
        }
    }
}

/// Takes a name, a whole link, or a link that leaves out the project.
fn link_or_name(text: &str, usual: &Collection) -> Result<Link> {
    let link = if !text.contains('/') {
        usual.named(text)
    } else if text.starts_with("global/") || text.starts_with("regions/") {
        format!("projects/{}/{text}", usual.path().project_id()).parse()?
    } else {
        text.parse()?
    };
    let kind = usual.path().name();
    ensure!(link.is_requestable() && link.kind() == kind, "{text:?} is neither a name nor a link to one of the {kind}");
    Ok(link)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_is_a_name_or_a_link() {
        let networks = Link::project("host").global("networks");
        for text in ["n", "global/networks/n", "https://www.googleapis.com/compute/v1/projects/host/global/networks/n"]
        {
            assert_eq!(link_or_name(text, &networks).unwrap(), networks.named("n"), "{text}");
        }
        for text in ["a b", "a/b", "projects/host/regions/r/subnetworks/n"] {
            assert!(link_or_name(text, &networks).is_err(), "{text}");
        }
    }
}
