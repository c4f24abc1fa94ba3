//! TLS for the process's own port. The profile and the certificate can change under a running server.

mod certificate;
mod flags;
mod profile;

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use rustls::{
    DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, UnixTime},
    server::{
        NoServerSessionStorage,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::{CertifiedKey, SingleCertAndKey},
};

pub use self::{
    certificate::{CertificateFiles, key_pair, self_signed},
    flags::{Flags, split_suites},
    profile::{Profile, is_known_suite, is_served_suite},
};

pub struct ServerTls(Mutex<(Profile, Arc<CertifiedKey>)>);

impl ServerTls {
    pub fn new(profile: Profile, certificate: CertifiedKey) -> Self {
        Self(Mutex::new((profile, Arc::new(certificate))))
    }

    pub fn set_profile(&self, profile: Profile) {
        self.0.lock().0 = profile;
    }

    pub fn set_certificate(&self, certificate: CertifiedKey) {
        self.0.lock().1 = Arc::new(certificate);
    }

    /// The settings for one new connection.
    pub fn config(&self) -> Result<Arc<ServerConfig>> {
        let (profile, certificate) = self.0.lock().clone();
        let provider = Arc::new(profile.provider());
        let callers = Arc::new(AnyCaller(provider.signature_verification_algorithms));
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(profile.versions())?
            .with_client_cert_verifier(callers)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(certificate)));
        // A resumed session would outlive the profile that it was made under.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config))
    }
}

/// Proves only that a caller holds the key of the certificate that it shows. Who signed that certificate is
/// checked by the routes that care, so that a probe never fails over it.
#[derive(Debug)]
struct AnyCaller(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for AnyCaller {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
