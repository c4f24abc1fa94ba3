//! The authorities that Google's servers are checked against, found as Go finds them.

use std::{env, path::PathBuf};

use anyhow::{Result, ensure};
use rustls::RootCertStore;
use rustls_native_certs::load_certs_from_paths;

/// The first that exists counts.
const BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const FOLDERS: [&str; 2] = ["/etc/ssl/certs", "/etc/pki/tls/certs"];

/// `SSL_CERT_FILE` replaces only the bundle and `SSL_CERT_DIR` only the folders, so either can add a proxy's authority.
pub fn load() -> Result<RootCertStore> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let usual = || BUNDLES.into_iter().map(PathBuf::from).find(|path| path.exists());
    let bundle = variable("SSL_CERT_FILE").map(PathBuf::from).or_else(usual);
    let folders = match variable("SSL_CERT_DIR") {
        Some(list) => env::split_paths(&list).collect(),
        None => Vec::from(FOLDERS.map(PathBuf::from)),
    };
    let mut found = load_certs_from_paths(bundle.as_deref(), None).certs;
    found.extend(folders.iter().flat_map(|folder| load_certs_from_paths(None, Some(folder)).certs));
    found.sort_unstable_by(|a, b| a.cmp(b));
    found.dedup();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found);
    ensure!(!roots.is_empty(), "there are no root certificates in /etc/ssl/certs: name a PEM file in SSL_CERT_FILE");
    Ok(roots)
}
