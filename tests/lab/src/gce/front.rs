//! Google's host names on loopback, reached as a user behind an inspecting proxy reaches them.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use crate::pki::Authority;
use crate::runtime::{Task, block_on};
use crate::{Port, Proxy};

const HOSTS: [&str; 2] = ["compute.googleapis.com", "gkeauth.googleapis.com"];

/// Whatever host is asked for, its proxy leads only to the simulator.
pub struct Front {
    /// For `HTTPS_PROXY`.
    pub proxy: Proxy,
    /// For `SSL_CERT_FILE`, in PEM.
    pub authority: String,
    _listener: Task,
    _port: Port,
}

impl Front {
    pub fn start(simulator: SocketAddr) -> Result<Self> {
        let (port, authority) = (Port::reserve()?, Authority::new()?);
        let identity = authority.issue_server_for(&HOSTS)?;
        let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes())?];
        let tls = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?)?;
        let (tls, listener) = (TlsAcceptor::from(Arc::new(tls)), block_on(async { port.bind()?.listen(1024) })?);
        let listener = Task::spawn(async move {
            while let Ok((caller, _)) = listener.accept().await {
                tokio::spawn(forward(caller, tls.clone(), simulator));
            }
        });
        let authority = authority.identity().certificate;
        Ok(Self { proxy: Proxy::start(&port)?, authority, _listener: listener, _port: port })
    }
}

async fn forward(caller: TcpStream, tls: TlsAcceptor, simulator: SocketAddr) -> Result<()> {
    let mut caller = tls.accept(caller).await?;
    Ok(tokio::io::copy_bidirectional(&mut caller, &mut TcpStream::connect(simulator).await?).await.map(drop)?)
}
