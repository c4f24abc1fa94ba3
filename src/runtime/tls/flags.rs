//! The flags that set a TLS profile.

use anyhow::{Context as _, Result};

use super::Profile;

#[derive(clap::Args)]
#[group(id = "tls")]
pub struct Flags {
    /// Lowest TLS version to serve: `VersionTLS12` or `VersionTLS13`
    #[arg(long, value_name = "VERSION")]
    tls_min_version: Option<String>,
    /// Cipher suites for TLS 1.2, by IANA name, joined by commas
    #[arg(long, value_name = "NAMES")]
    tls_cipher_suites: Option<String>,
}

impl Flags {
    pub fn are_given(&self) -> bool {
        [&self.tls_min_version, &self.tls_cipher_suites].into_iter().flatten().any(|value| !value.is_empty())
    }

    pub fn profile(&self) -> Result<Profile> {
        let (min_version, suites) = self.as_written();
        Profile::new(min_version, &suites).context("--tls-min-version and --tls-cipher-suites")
    }

    pub fn as_written(&self) -> (&str, Vec<&str>) {
        let suites = split_suites(self.tls_cipher_suites.as_deref().unwrap_or_default());
        (self.tls_min_version.as_deref().unwrap_or_default(), suites.collect())
    }
}

pub fn split_suites(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|name| !name.is_empty())
}
