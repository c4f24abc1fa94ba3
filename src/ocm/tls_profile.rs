//! The `ocm-tls-profile` ConfigMap.

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use serde::Deserialize;
use tracing::warn;

use crate::runtime::{
    client::Resource,
    tls::{self, Profile, split_suites},
};

pub const CONFIG_MAPS: Resource = Resource::of::<ConfigMap>();
pub const NAME: &str = "ocm-tls-profile";

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct ProfileMap {
    data: Data,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
struct Data {
    #[serde(rename = "minTLSVersion")]
    min_version: String,
    #[serde(rename = "cipherSuites")]
    suites: String,
}

impl ProfileMap {
    /// The minimum version as a flag spells it.
    pub fn min_version(&self) -> Result<&'static str> {
        Ok(match self.data.min_version.trim() {
            "VersionTLS10" | "TLSv1.0" => "VersionTLS10",
            "VersionTLS11" | "TLSv1.1" => "VersionTLS11",
            "VersionTLS12" | "TLSv1.2" | "" => "VersionTLS12",
            "VersionTLS13" | "TLSv1.3" => "VersionTLS13",
            other => bail!("ConfigMap {NAME}: unknown minTLSVersion {other:?}: write VersionTLS12 or VersionTLS13"),
        })
    }

    /// Unlike a flag, the ConfigMap may list suites that Go does not know: it is often a copy of a
    /// platform-wide profile that was written for other servers too.
    pub fn suites(&self) -> Result<Vec<&str>> {
        // Go takes the old, short names of the ChaCha20 suites in flags only.
        let is_known = |name: &&str| tls::is_known_suite(name) && !name.ends_with("_POLY1305");
        let (known, unknown): (Vec<_>, Vec<_>) = split_suites(&self.data.suites).partition(is_known);
        ensure!(
            unknown.is_empty() || !known.is_empty(),
            "ConfigMap {NAME}: cipherSuites has only unknown names ({}): use IANA names",
            unknown.join(", "),
        );
        Ok(known)
    }

    pub fn profile(&self) -> Result<Profile> {
        let suites = self.suites()?;
        for suite in split_suites(&self.data.suites).filter(|name| !suites.contains(name)) {
            warn!(suite, config_map = NAME, "dropping an unknown cipher suite");
        }
        Profile::new(self.min_version()?, &suites)
    }
}
