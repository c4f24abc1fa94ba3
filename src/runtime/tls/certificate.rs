//! Certificates with their keys: from PEM, from files that are rotated, or self-signed.

use std::{convert::Infallible, fs, path::PathBuf};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use rcgen::{CertificateParams, DnType, KeyPair, PKCS_RSA_SHA256, RsaKeySize};
use rustls::{
    InconsistentKeys,
    crypto::aws_lc_rs::sign::any_supported_type,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject as _},
    sign::CertifiedKey,
};
use tracing::{info, warn};

use crate::runtime::files::Snapshot;

pub fn key_pair(certificate: &[u8], key: &[u8]) -> Result<CertifiedKey> {
    // PEM errors quote the line that they stumbled over, so they are not passed on.
    let chain: Vec<_> = CertificateDer::pem_slice_iter(certificate).map_while(Result::ok).collect();
    ensure!(!chain.is_empty(), "there is no PEM certificate");
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| anyhow!("there is no unencrypted PEM private key"))?;
    let pair = CertifiedKey::new(chain, any_supported_type(&key)?);
    // Other errors only mean that rustls cannot read the certificate, as with X.509 v1. The peer may.
    if matches!(pair.keys_match(), Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch))) {
        bail!("the key does not belong to the certificate");
    }
    Ok(pair)
}

/// RSA, so that a profile of `TLS_ECDHE_RSA_*` suites alone can be served.
pub fn self_signed() -> Result<CertifiedKey> {
    let key = KeyPair::generate_rsa_for(&PKCS_RSA_SHA256, RsaKeySize::_2048)?;
    let mut params = CertificateParams::new(["localhost".into(), "127.0.0.1".into()])?;
    params.distinguished_name.push(DnType::CommonName, "localhost");
    key_pair(params.self_signed(&key)?.pem().as_bytes(), key.serialize_pem().as_bytes())
}

pub struct CertificateFiles {
    certificate: PathBuf,
    key: PathBuf,
    seen: Snapshot,
}

impl CertificateFiles {
    pub fn new(certificate: PathBuf, key: PathBuf) -> Self {
        Self { seen: Snapshot::take([certificate.clone(), key.clone()]), certificate, key }
    }

    pub fn exist(&self) -> bool {
        self.certificate.exists() && self.key.exists()
    }

    pub fn load(&self) -> Result<CertifiedKey> {
        let read = |path: &PathBuf| fs::read(path).with_context(|| format!("read {}", path.display()));
        key_pair(&read(&self.certificate)?, &read(&self.key)?)
            .with_context(|| format!("load {} and {}", self.certificate.display(), self.key.display()))
    }

    /// Hands over each new pair. A broken or half-written one is passed over.
    pub async fn follow(mut self, changed: impl Fn(CertifiedKey)) -> Infallible {
        loop {
            self.seen.changed().await;
            match self.load() {
                Ok(pair) => {
                    changed(pair);
                    info!(file = %self.certificate.display(), "serving a new certificate");
                }
                Err(error) => warn!(error = format!("{error:#}"), "keeping the serving certificate in use"),
            }
        }
    }
}
