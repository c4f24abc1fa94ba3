//! An HTTPS server on loopback that gives scripted answers, for what a real server cannot be made to say.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use crate::runtime::{Task, block_on, lock};
use crate::{Port, server_identity};

#[derive(Clone, Debug)]
pub struct StubRequest {
    /// Where it arrived, as `https://127.0.0.1:PORT`.
    pub origin: String,
    pub path: String,
    pub body: String,
    pub time: Instant,
}

type Answer = dyn Fn(&StubRequest) -> Response<String> + Send + Sync;

struct Script {
    origin: String,
    answer: Box<Answer>,
    requests: Mutex<Vec<StubRequest>>,
}

pub struct Stub {
    authority: String,
    script: Arc<Script>,
    _listener: Task,
    _port: Port,
}

impl Stub {
    pub fn start(answer: impl Fn(&StubRequest) -> Response<String> + Send + Sync + 'static) -> Result<Self> {
        let (port, (identity, authority)) = (Port::reserve()?, server_identity()?);
        let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes())?];
        let tls = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?)?;
        let origin = format!("https://{port}");
        let script = Arc::new(Script { origin, answer: Box::new(answer), requests: Mutex::default() });
        let (tls, shared) = (TlsAcceptor::from(Arc::new(tls)), Arc::clone(&script));
        let listener = block_on(async { port.bind()?.listen(1024) })?;
        let listener = Task::spawn(async move {
            while let Ok((caller, _)) = listener.accept().await {
                tokio::spawn(serve(caller, tls.clone(), Arc::clone(&shared)));
            }
        });
        Ok(Self { authority, script, _listener: listener, _port: port })
    }

    pub fn url(&self) -> &str {
        &self.script.origin
    }

    /// The CA of its certificate, in PEM.
    pub fn authority(&self) -> &str {
        &self.authority
    }

    pub fn requests(&self) -> Vec<StubRequest> {
        lock(&self.script.requests).clone()
    }
}

async fn serve(caller: TcpStream, tls: TlsAcceptor, script: Arc<Script>) -> Result<()> {
    let service = hyper::service::service_fn(|request| answer(Arc::clone(&script), request));
    Ok(http1::Builder::new().serve_connection(TokioIo::new(tls.accept(caller).await?), service).await?)
}

async fn answer(script: Arc<Script>, request: Request<Incoming>) -> Result<Response<String>> {
    let (time, path) = (Instant::now(), request.uri().path().to_owned());
    let body = String::from_utf8_lossy(&request.into_body().collect().await?.to_bytes()).into_owned();
    let request = StubRequest { origin: script.origin.clone(), path, body, time };
    lock(&script.requests).push(request.clone());
    Ok((script.answer)(&request))
}
