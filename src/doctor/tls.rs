//! The TLS profile and the certificate of a role's own port.

use anyhow::Context as _;
use rustls::{SignatureAlgorithm, sign::CertifiedKey};

use super::{Doctor, Finding, OrFix as _, Outcome, certificates};
use crate::runtime::tls::{self, CertificateFiles, Profile};

/// `origin` says where the settings are. Without `pair`, the port serves an RSA certificate of deckhand's own.
pub fn profile(origin: &str, min_version: &str, suites: &[&str], pair: Option<&CertifiedKey>) -> Outcome {
    let fix = format!("correct {origin}");
    Profile::new(min_version, suites).or_fix(&fix)?;
    if min_version == "VersionTLS13" {
        return Ok(Finding::ok(format!("TLS 1.3 only, by {origin}")));
    }
    let (served, dropped): (Vec<&str>, Vec<&str>) = suites.iter().partition(|name| tls::is_served_suite(name));
    let is_rsa = pair.is_none_or(|pair| pair.key.algorithm() == SignatureAlgorithm::RSA);
    let family = if is_rsa { "TLS_ECDHE_RSA_" } else { "TLS_ECDHE_ECDSA_" };
    let mut remarks = Vec::new();
    if matches!(min_version, "VersionTLS10" | "VersionTLS11") {
        remarks.push(format!("{min_version} is raised to TLS 1.2"));
    }
    if !dropped.is_empty() {
        remarks.push(format!("deckhand does not serve {}", dropped.join(", ")));
    }
    if !suites.is_empty() && !served.iter().any(|name| name.starts_with(family)) {
        remarks.push(format!("the certificate needs a {family}* suite, so no TLS 1.2 client can connect"));
    }
    if !remarks.is_empty() {
        return Ok(Finding::warning(remarks.join("; "), format!("if a client relies on that, {fix} or the client")));
    }
    let suites = if suites.is_empty() { "the default".into() } else { served.len().to_string() };
    Ok(Finding::ok(format!("TLS 1.2 or later, with {suites} cipher suites, by {origin}")))
}

pub fn profile_in_flags(flags: &tls::Flags, pair: Option<&CertifiedKey>) -> Outcome {
    let (min_version, suites) = flags.as_written();
    let origin = if flags.are_given() { "--tls-min-version and --tls-cipher-suites" } else { "default" };
    profile(origin, min_version, &suites, pair)
}

pub fn validity(what: &str, pair: &CertifiedKey, fix: &str) -> Finding {
    let blocks: Vec<_> = pair.cert.iter().map(|der| pem::Pem::new("CERTIFICATE", der.to_vec())).collect();
    certificates::chain(what, pem::encode_many(&blocks).as_bytes(), fix)
}

impl Doctor {
    /// Without `files`, the role signs its own.
    pub fn serving_certificate(&self, files: Option<&CertificateFiles>) -> Option<CertifiedKey> {
        let fix = "mount a valid certificate with its key";
        let pair = files.map(|files| files.load().context("the serving certificate")).transpose().or_fix(fix);
        let finding = pair.as_ref().map_err(Finding::clone).map(|pair| match pair {
            Some(pair) => validity("the serving certificate", pair, fix),
            None => Finding::ok("none is given, so a self-signed one is made at each start"),
        });
        self.note("serving-certificate", finding);
        pair.ok().flatten()
    }
}
