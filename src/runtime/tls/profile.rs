//! A minimum TLS version and a list of cipher suites, under Go's names.

use anyhow::{Result, bail, ensure};
use rustls::{
    ALL_VERSIONS, SupportedCipherSuite, SupportedProtocolVersion,
    crypto::{
        CryptoProvider,
        aws_lc_rs::{self, cipher_suite as suite},
    },
    version::TLS13,
};
use tracing::warn;

static ONLY_TLS13: [&SupportedProtocolVersion; 1] = [&TLS13];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    only_tls13: bool,
    /// As in Go, the list binds TLS 1.2 alone, and an empty one allows every suite.
    suites: Vec<SupportedCipherSuite>,
}

impl Profile {
    pub fn new(min_version: &str, suite_names: &[&str]) -> Result<Self> {
        let only_tls13 = match min_version {
            "" | "VersionTLS12" => false,
            "VersionTLS13" => true,
            "VersionTLS10" | "VersionTLS11" => {
                warn!(min_version, "deckhand serves nothing below TLS 1.2");
                false
            }
            _ => bail!("unknown TLS version {min_version:?}: write VersionTLS12 or VersionTLS13"),
        };
        let mut suites = Vec::new();
        for name in suite_names {
            match look_up(name) {
                Some(Known::Served(suite)) => suites.push(suite),
                Some(Known::GoOnly) => warn!(suite = name, "dropping a cipher suite that deckhand does not serve"),
                None => bail!("unknown cipher suite {name:?}: use IANA names, such as {EXAMPLE}"),
            }
        }
        ensure!(
            only_tls13 || suite_names.is_empty() || !suites.is_empty(),
            "deckhand serves none of the cipher suites {}: add one with GCM or CHACHA20, such as {EXAMPLE}",
            suite_names.join(", "),
        );
        Ok(Self { only_tls13, suites })
    }

    pub(super) fn versions(&self) -> &'static [&'static SupportedProtocolVersion] {
        if self.only_tls13 { &ONLY_TLS13 } else { ALL_VERSIONS }
    }

    pub(super) fn provider(&self) -> CryptoProvider {
        let mut provider = aws_lc_rs::default_provider();
        let allowed = |suite: &SupportedCipherSuite| self.suites.is_empty() || self.suites.contains(suite);
        provider.cipher_suites.retain(|suite| suite.tls13().is_some() || allowed(suite));
        provider
    }
}

const EXAMPLE: &str = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256";

enum Known {
    Served(SupportedCipherSuite),
    GoOnly,
}

/// Whether a Go program would take this name.
pub fn is_known_suite(name: &str) -> bool {
    look_up(name).is_some()
}

pub fn is_served_suite(name: &str) -> bool {
    matches!(look_up(name), Some(Known::Served(_)))
}

fn look_up(name: &str) -> Option<Known> {
    let (exchange, cipher) = name.strip_prefix("TLS_").map(|rest| rest.split_once("_WITH_").unwrap_or(("", rest)))?;
    Some(Known::Served(match (exchange, cipher) {
        ("", "AES_128_GCM_SHA256") => suite::TLS13_AES_128_GCM_SHA256,
        ("", "AES_256_GCM_SHA384") => suite::TLS13_AES_256_GCM_SHA384,
        ("", "CHACHA20_POLY1305_SHA256") => suite::TLS13_CHACHA20_POLY1305_SHA256,
        ("ECDHE_RSA", "AES_128_GCM_SHA256") => suite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
        ("ECDHE_RSA", "AES_256_GCM_SHA384") => suite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
        ("ECDHE_RSA", "CHACHA20_POLY1305" | "CHACHA20_POLY1305_SHA256") => {
            suite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256
        }
        ("ECDHE_ECDSA", "AES_128_GCM_SHA256") => suite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
        ("ECDHE_ECDSA", "AES_256_GCM_SHA384") => suite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
        ("ECDHE_ECDSA", "CHACHA20_POLY1305" | "CHACHA20_POLY1305_SHA256") => {
            suite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256
        }
        ("RSA", "AES_128_GCM_SHA256" | "AES_256_GCM_SHA384")
        | ("RSA" | "ECDHE_RSA", "3DES_EDE_CBC_SHA")
        | (
            "RSA" | "ECDHE_RSA" | "ECDHE_ECDSA",
            "RC4_128_SHA" | "AES_128_CBC_SHA" | "AES_256_CBC_SHA" | "AES_128_CBC_SHA256",
        ) => return Some(Known::GoOnly),
        _ => return None,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CBC: &str = "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA";

    #[test]
    fn what_only_go_serves_is_raised_or_dropped() {
        assert_eq!(Profile::new("VersionTLS10", &[]).unwrap(), Profile::default());
        assert_eq!(Profile::new("", &[CBC, EXAMPLE]).unwrap(), Profile::new("", &[EXAMPLE]).unwrap());
    }

    #[test]
    fn a_list_with_nothing_usable_matters_only_below_tls13() {
        assert!(Profile::new("VersionTLS12", &[CBC]).unwrap_err().to_string().contains(CBC));
        assert!(Profile::new("VersionTLS13", &[CBC]).is_ok());
    }

    #[test]
    fn an_unknown_name_is_refused_even_beside_good_ones() {
        for name in ["ECDHE-RSA-AES128-GCM-SHA256", "TLS_ECDHE_ECDSA_WITH_3DES_EDE_CBC_SHA", "tls_aes_128_gcm_sha256"] {
            assert!(Profile::new("", &[EXAMPLE, name]).unwrap_err().to_string().contains(name));
        }
        assert!(Profile::new("TLSv1.3", &[]).is_err());
    }
}
