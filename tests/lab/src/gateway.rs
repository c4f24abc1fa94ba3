//! An HTTPS proxy in front of an API server, which reads each request and can fail it.
//!
//! Requests pass through [`Calls`] under the names `kube.write`, `kube.list` and `kube.get`, so the simulators' faults
//! work on them too. Events, Leases and reviews come on timers, and pass untouched.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context as TaskContext, Poll};

use anyhow::{Context, Result};
use http::header::{ACCEPT_ENCODING, CONTENT_TYPE, HOST, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response};
use http_body_util::{BodyExt, Either};
use hyper::body::{Body, Bytes, Frame, Incoming};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::cloud::{Call, Calls, Order, json_reply};
use crate::pki::long_validity;
use crate::runtime::{Task, block_on};
use crate::{Api, ControlPlane, Credential, Kubeconfig, Port, Subject};

const UNTOUCHED: [&str; 4] = ["/events", "/leases", "/tokenreviews", "accessreviews"];

/// It has the API server's own certificate, so a kubeconfig needs only its address.
pub struct Gateway {
    shared: Arc<Shared>,
    _listener: Task,
    port: Port,
}

struct Shared {
    calls: Calls,
    /// Shows no certificate, so that a caller's token counts.
    for_tokens: Api,
    /// Acts as the caller who showed a certificate.
    for_certificates: Api,
    watches: watch::Sender<Watches>,
}

#[derive(Clone, Copy, Default)]
struct Watches {
    are_stalled: bool,
    /// Those that began under an earlier number have expired.
    era: u32,
}

impl Gateway {
    pub fn start(cluster: &ControlPlane, calls: &Calls) -> Result<Self> {
        let admin = cluster.issue_certificate(&Subject::new("gateway", &["system:masters"]), long_validity());
        let shared = Arc::new(Shared {
            calls: calls.clone(),
            for_tokens: cluster.api_as(Credential::Token(String::new())),
            for_certificates: cluster.api_as(Credential::Certificate(admin)),
            watches: watch::Sender::default(),
        });
        let (port, tls, serving) = (Port::reserve()?, acceptor(cluster)?, Arc::clone(&shared));
        let listener = block_on(async { port.bind()?.listen(1024) })?;
        let listener = Task::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((caller, _)) = listener.accept().await {
                connections.spawn(serve(caller, tls.clone(), Arc::clone(&serving)));
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { shared, _listener: listener, port })
    }

    /// The same login, through this gateway.
    pub fn reroute(&self, kubeconfig: &Kubeconfig) -> Kubeconfig {
        Kubeconfig { server: format!("https://{}", self.port), ..kubeconfig.clone() }
    }

    /// Watches stay open, and deliver nothing.
    pub fn stall_watches(&self) {
        self.shared.watches.send_modify(|watches| watches.are_stalled = true);
    }

    /// Delivers all that was held back.
    pub fn resume_watches(&self) {
        self.shared.watches.send_modify(|watches| watches.are_stalled = false);
    }

    /// Drops all that was held back, and ends each open watch with 410 Gone.
    pub fn expire_watches(&self) {
        self.shared.watches.send_modify(|watches| *watches = Watches { are_stalled: false, era: watches.era + 1 });
    }
}

fn acceptor(cluster: &ControlPlane) -> Result<TlsAcceptor> {
    let (provider, mut roots) = (Arc::new(rustls::crypto::aws_lc_rs::default_provider()), RootCertStore::empty());
    roots.add(CertificateDer::from_pem_slice(cluster.authority().as_bytes())?)?;
    let callers = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider));
    let chain = vec![CertificateDer::from_pem_file(cluster.dir().join("server.crt"))?];
    let tls = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(callers.allow_unauthenticated().build()?)
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(cluster.dir().join("server.key"))?)?;
    Ok(TlsAcceptor::from(Arc::new(tls)))
}

/// The headers that make the gateway act as a certificate's subject.
type Caller = Vec<(&'static str, HeaderValue)>;

fn caller_of(certificate: &[u8]) -> Result<Caller> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate)?;
    let users = certificate.subject().iter_common_name().map(|name| ("impersonate-user", name));
    let groups = certificate.subject().iter_organization().map(|name| ("impersonate-group", name));
    users.chain(groups).map(|(header, name)| Ok((header, name.as_str()?.parse()?))).collect()
}

async fn serve(stream: TcpStream, tls: TlsAcceptor, shared: Arc<Shared>) -> Result<()> {
    stream.set_nodelay(true)?;
    let stream = tls.accept(stream).await?;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let caller = certificate.map(|certificate| caller_of(certificate)).transpose()?.unwrap_or_default();
    let service = hyper::service::service_fn(|request| answer(Arc::clone(&shared), caller.clone(), request));
    Ok(http1::Builder::new().serve_connection(TokioIo::new(stream), service).await?)
}

/// An error closes the connection without a reply.
async fn answer(
    shared: Arc<Shared>,
    caller: Caller,
    request: Request<Incoming>,
) -> Result<Response<Either<String, Feed>>> {
    let (head, body) = request.into_parts();
    let body = String::from_utf8(body.collect().await?.to_bytes().into())?;
    let (path, query) = (head.uri.path().to_owned(), head.uri.query().unwrap_or_default().to_owned());
    if query.contains("watch=true") {
        let watches = shared.watches.subscribe();
        let era = watches.borrow().era;
        let (reply, events) = shared.forward(head, &caller, body).await?.into_parts();
        let (sender, receiver) = mpsc::channel(16);
        tokio::spawn(async move {
            tokio::select! {
                () = sender.closed() => {}
                _ = relay_events(events, &sender, watches, era) => {}
            }
        });
        return Ok(Response::from_parts(reply, Either::Right(Feed(receiver))));
    }
    let is_write = head.method != Method::GET;
    let read = if query.contains("limit=") { "kube.list" } else { "kube.get" };
    let call =
        Call::new(if is_write { "kube.write" } else { read }, format!("{} {path}", head.method), is_write, Value::Null);
    let exchange = shared.exchange(head, &caller, body);
    if UNTOUCHED.iter().any(|part| path.contains(part)) {
        return Ok(exchange.await?.map(Either::Left));
    }
    let reply = shared.calls.serve(call, |order| async move {
        match order {
            Order::Proceed => {
                exchange.await.unwrap_or_else(|error| failure(503, "ServiceUnavailable", &error.to_string()))
            }
            Order::Refuse(refusal) | Order::FailLater(refusal) => {
                failure(refusal.status, &refusal.code, &refusal.message)
            }
        }
    });
    Ok(reply.await.context("the reply is lost")?.map(Either::Left))
}

impl Shared {
    async fn forward(&self, mut head: Parts, caller: &Caller, body: String) -> Result<Response<Incoming>> {
        head.headers.remove(HOST);
        head.headers.remove(ACCEPT_ENCODING);
        for (name, value) in caller {
            head.headers.append(*name, value.clone());
        }
        let api = if caller.is_empty() { &self.for_tokens } else { &self.for_certificates };
        api.pass_on(Request::from_parts(head, body)).await
    }

    async fn exchange(&self, head: Parts, caller: &Caller, body: String) -> Result<Response<String>> {
        let (head, body) = self.forward(head, caller, body).await?.into_parts();
        let mut reply = Response::new(String::from_utf8(body.collect().await?.to_bytes().into())?);
        *reply.status_mut() = head.status;
        for name in [CONTENT_TYPE, RETRY_AFTER] {
            reply.headers_mut().extend(head.headers.get(&name).map(|value| (name.clone(), value.clone())));
        }
        Ok(reply)
    }
}

/// Whole lines only, so that the 410 never lands inside an event.
async fn relay_events(
    mut events: Incoming,
    sender: &mpsc::Sender<Bytes>,
    mut watches: watch::Receiver<Watches>,
    era: u32,
) -> Result<()> {
    let mut pending = Vec::new();
    loop {
        let now = *watches.borrow_and_update();
        if now.era != era {
            let gone = json!({"type": "ERROR", "object": status(410, "Expired", "too old resource version")});
            return Ok(sender.send(format!("{gone}\n").into()).await?);
        }
        if let Some(end) = pending.iter().rposition(|byte| *byte == b'\n').filter(|_| !now.are_stalled) {
            sender.send(pending.drain(..=end).collect()).await?;
        }
        tokio::select! {
            changed = watches.changed() => changed?,
            frame = events.frame(), if !now.are_stalled => match frame {
                Some(frame) => pending.extend_from_slice(&frame?.into_data().unwrap_or_default()),
                None => return Ok(sender.send(pending.into()).await?),
            },
        }
    }
}

fn status(code: u16, reason: &str, message: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message})
}

fn failure(code: u16, reason: &str, message: &str) -> Response<String> {
    json_reply(code, &status(code, reason, message))
}

struct Feed(mpsc::Receiver<Bytes>);

impl Body for Feed {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut TaskContext<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_recv(context).map(|chunk| chunk.map(|chunk| Ok(Frame::data(chunk))))
    }
}
