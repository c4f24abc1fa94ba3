//! Where each product is served.

use anyhow::{Context as _, Result};
use http::uri::Authority;

use super::Product;

pub struct Hosts {
    pub(super) scheme: &'static str,
    by_product: Vec<Authority>,
}

impl Hosts {
    /// `variable` reads the environment, and gives nothing for a variable that is empty.
    pub fn new(region: &str, network: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let suffix = if matches!(network, "" | "public") { String::new() } else { format!("-{network}") };
        let host = |product: Product| {
            let name = format!("{}_ENDPOINT", product.name().to_uppercase().replace('-', "_"));
            let Some(text) = variable(&name) else {
                let host = format!("{}{suffix}.{region}.aliyuncs.com", product.name());
                return host.parse().with_context(|| format!("{host} is no host: check the region and --network"));
            };
            let rest = text.trim().split_once("://").map_or(text.trim(), |(_, rest)| rest);
            let host = rest.split(['/', '?', '#']).next().and_then(|host| host.rsplit('@').next()).unwrap_or(rest);
            host.parse::<Authority>().with_context(|| format!("write {name} as host, host:port or a URL"))
        };
        let scheme = if variable("ALICLOUD_CLIENT_SCHEME").as_deref() == Some("HTTP") { "http" } else { "https" };
        Ok(Self { scheme, by_product: Product::ALL.into_iter().map(host).collect::<Result<_>>()? })
    }

    pub(super) fn of(&self, product: Product) -> &str {
        self.by_product[product as usize].as_str()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_network_picks_the_default_host() {
        let host = |network, product| Hosts::new("cn-beijing", network, |_| None).unwrap().of(product).to_owned();
        assert_eq!(host("vpc", Product::Slb), "slb-vpc.cn-beijing.aliyuncs.com");
        assert_eq!(host("public", Product::Eflo), "eflo-controller.cn-beijing.aliyuncs.com");
    }

    #[test]
    fn only_the_host_and_port_of_an_override_count() {
        for text in ["gw.example:81", "http://gw.example:81", "https://user@gw.example:81/path?x", "gw.example:81/\n"] {
            let variable = |name: &str| (name == "EFLO_CONTROLLER_ENDPOINT").then(|| text.to_owned());
            let hosts = Hosts::new("r", "vpc", variable).unwrap();
            assert_eq!((hosts.scheme, hosts.of(Product::Eflo)), ("https", "gw.example:81"), "{text}");
        }
    }
}
