//! `--controllers`.

use std::str::FromStr;

use anyhow::{Result, bail};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Name {
    Node,
    Lifecycle,
    Route,
    Ipam,
    Service,
    /// For the load balancer classes that GKE gives its older balancers.
    GkeService,
    ParamSets,
    Tenants,
}

const NAMES: [(Name, &str, &str); 8] = [
    (Name::Node, "cloud-node-controller", "cloud-node"),
    (Name::Lifecycle, "cloud-node-lifecycle-controller", "cloud-node-lifecycle"),
    (Name::Route, "node-route-controller", "route"),
    (Name::Ipam, "node-ipam-controller", "nodeipam"),
    (Name::Service, "service-lb-controller", "service"),
    (Name::GkeService, "gke-service-lb-controller", "gke-service"),
    (Name::ParamSets, "gkenetworkparamset", "gkenetworkparamset"),
    (Name::Tenants, "gke-tenant-controller-manager", "gke-tenant"),
];

impl Name {
    pub fn full(self) -> &'static str {
        NAMES[self as usize].1
    }
}

/// One item of the list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice {
    Defaults,
    On(Name),
    Off(Name),
    Nothing,
}

impl FromStr for Choice {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let (name, is_on) = text.strip_prefix('-').map_or((text, true), |name| (name, false));
        Ok(match NAMES.iter().find(|(_, full, alias)| [*full, *alias].contains(&name)) {
            Some((name, ..)) if is_on => Self::On(*name),
            Some((name, ..)) => Self::Off(*name),
            None if text == "*" => Self::Defaults,
            None if text.is_empty() => Self::Nothing,
            None => bail!("the controllers are {}", NAMES.map(|(_, _, alias)| alias).join(", ")),
        })
    }
}

/// The first mention of a controller decides, wherever `*` stands.
pub fn chosen(choices: &[Choice]) -> Vec<Name> {
    let is_on =
        |name: &Name| match choices.iter().find(|choice| [Choice::On(*name), Choice::Off(*name)].contains(choice)) {
            Some(mention) => *mention == Choice::On(*name),
            None => {
                choices.contains(&Choice::Defaults)
                    && ![Name::GkeService, Name::ParamSets, Name::Tenants].contains(name)
            }
        };
    NAMES.iter().map(|(name, ..)| *name).filter(is_on).collect()
}

#[cfg(test)]
mod tests {
    use super::{Name::*, *};

    #[test]
    fn the_list_reads_as_in_kubernetes() {
        for (list, names) in [
            ("*", &[Node, Lifecycle, Route, Ipam, Service][..]),
            ("-route,*,-node-ipam-controller,-gke-tenant", &[Node, Lifecycle, Service]),
            ("*,gke-service,-service,-cloud-node", &[Lifecycle, Route, Ipam, GkeService]),
            ("route,-route,-service,service", &[Route]),
            ("gkenetworkparamset", &[ParamSets]),
            ("-route", &[]),
        ] {
            let choices: Vec<_> = list.split(',').map(|item| item.parse().unwrap()).collect();
            assert_eq!(chosen(&choices), names, "{list}");
        }
        assert!(["routes", "-routes", "-*"].iter().all(|item| item.parse::<Choice>().is_err()));
        assert!(NAMES.iter().all(|(name, full, _)| name.full() == *full));
    }
}
