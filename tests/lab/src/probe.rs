//! One HTTPS request to a program's own port, with control over the handshake.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use http::Request;
use http::header::{HOST, HeaderName};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CipherSuite, ClientConfig, DigitallySignedStruct, ProtocolVersion, SignatureScheme, SupportedProtocolVersion,
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::api::with_identity;
use crate::runtime::block_on;
use crate::{Identity, PATIENCE};

/// Like a kubelet's probe, it accepts any server certificate. The reply carries the certificate for a test to judge.
#[derive(Clone)]
#[must_use]
pub struct Probe {
    address: SocketAddr,
    versions: Vec<&'static SupportedProtocolVersion>,
    suites: Option<Vec<CipherSuite>>,
    headers: Vec<(HeaderName, String)>,
    identity: Option<Identity>,
}

#[derive(Debug)]
pub struct ProbeReply {
    pub status: u16,
    pub body: String,
    pub version: ProtocolVersion,
    pub suite: CipherSuite,
    /// The server's own certificate, in DER.
    pub certificate: Vec<u8>,
}

impl Probe {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, versions: rustls::ALL_VERSIONS.to_vec(), suites: None, headers: Vec::new(), identity: None }
    }

    /// Offers only these versions, such as `&[&rustls::version::TLS12]`.
    pub fn versions(self, versions: &[&'static SupportedProtocolVersion]) -> Self {
        Self { versions: versions.to_vec(), ..self }
    }

    /// Offers only these suites.
    pub fn suites(self, suites: &[CipherSuite]) -> Self {
        Self { suites: Some(suites.to_vec()), ..self }
    }

    pub fn token(self, token: &str) -> Self {
        self.header("authorization", &format!("Bearer {token}"))
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((HeaderName::from_static(name), value.to_owned()));
        self
    }

    pub fn certificate(self, identity: &Identity) -> Self {
        Self { identity: Some(identity.clone()), ..self }
    }

    /// Any HTTP status is a reply. A refused connection or a failed handshake is an error.
    pub fn get(&self, path: &str) -> Result<ProbeReply> {
        block_on(async { tokio::time::timeout(PATIENCE, self.exchange(path)).await? })
            .with_context(|| format!("GET https://{}{path}", self.address))
    }

    /// [`get`](Self::get), once the port answers.
    #[track_caller]
    pub fn wait(&self, path: &str) -> ProbeReply {
        crate::eventually(&format!("{} answers {path}", self.address), || self.get(path).ok())
    }

    async fn exchange(&self, path: &str) -> Result<ProbeReply> {
        let connector = TlsConnector::from(Arc::new(self.tls_config()?));
        let stream = connector.connect(self.address.ip().into(), TcpStream::connect(self.address).await?).await?;
        let (_, session) = stream.get_ref();
        let version = session.protocol_version().context("no TLS version")?;
        let suite = session.negotiated_cipher_suite().context("no cipher suite")?.suite();
        let certificate = session.peer_certificates().and_then(<[_]>::first).context("no certificate")?.to_vec();

        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let mut request = Request::get(path).header(HOST, self.address.to_string());
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let response = sender.send_request(request.body(String::new())?).await?;
        let status = response.status().as_u16();
        let body = String::from_utf8_lossy(&response.into_body().collect().await?.to_bytes()).into_owned();
        Ok(ProbeReply { status, body, version, suite, certificate })
    }

    fn tls_config(&self) -> Result<ClientConfig> {
        let mut provider = aws_lc_rs::default_provider();
        if let Some(suites) = &self.suites {
            provider.cipher_suites.retain(|suite| suites.contains(&suite.suite()));
        }
        let verifier = Arc::new(AnyCertificate(provider.signature_verification_algorithms));
        let tls = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_protocol_versions(&self.versions)?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        match &self.identity {
            Some(identity) => with_identity(tls, identity),
            None => Ok(tls.with_no_client_auth()),
        }
    }
}

/// Trusts any certificate, but still checks that the server holds its key.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
