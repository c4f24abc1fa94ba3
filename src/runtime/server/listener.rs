//! Accepts connections, and holds each to limits that no honest caller meets.

use std::{collections::VecDeque, convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use axum::{Router, response::IntoResponse as _};
use http::{HeaderValue, Request, StatusCode, header::CONNECTION};
use hyper::{
    body::{Body as _, Incoming},
    server::conn::http1,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::CertificateDer;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt as _;
use tracing::{debug, info, warn};

use crate::runtime::tls::ServerTls;

const MAX_CONNECTIONS: usize = 512;
const MAX_HEADER_BYTES: usize = 64 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Ends a caller that never reads its reply, and brings a busy one under the current TLS profile.
const LONGEST_CONNECTION: Duration = Duration::from_mins(10);

/// The chain that the caller showed. Nobody has checked its signer yet.
#[derive(Clone, Default)]
pub struct CallerChain(pub Arc<[CertificateDer<'static>]>);

#[derive(Clone, Copy)]
pub struct Limits {
    pub body_bytes: usize,
    /// How long a caller may take to begin and finish its next request's headers.
    pub idle: Duration,
}

pub struct Listener {
    socket: TcpListener,
    limits: Limits,
}

impl Listener {
    /// Takes Go's `host:port`.
    pub async fn bind(address: &str) -> Result<Self> {
        let bound = match wildcard_port(address) {
            Some(port) => TcpListener::bind(&[SocketAddr::from(([0; 16], port)), ([0; 4], port).into()][..]).await,
            None => TcpListener::bind(address).await,
        };
        let socket = bound.with_context(|| format!("listen on {address}"))?;
        info!(address = %socket.local_addr()?, "listening");
        Ok(Self { socket, limits: Limits { body_bytes: 1 << 20, idle: Duration::from_secs(30) } })
    }

    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Serves HTTPS, or plain HTTP without `tls`.
    pub async fn serve(self, routes: Router, tls: Option<Arc<ServerTls>>) -> Infallible {
        let (mut connections, mut by_age) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
        loop {
            tokio::select! {
                accepted = self.socket.accept() => match accepted {
                    Ok((stream, _)) => {
                        // The oldest makes room, so that idle callers cannot keep a liveness probe waiting.
                        by_age.retain(|connection| !connection.is_finished());
                        if by_age.len() >= MAX_CONNECTIONS && let Some(oldest) = by_age.pop_front() {
                            oldest.abort();
                        }
                        let connection = connect(stream, routes.clone(), tls.clone(), self.limits);
                        by_age.push_back(connections.spawn(timeout(LONGEST_CONNECTION, connection)));
                    }
                    Err(error) => {
                        warn!(%error, "cannot accept a connection");
                        sleep(Duration::from_secs(1)).await;
                    }
                },
                Some(ended) = connections.join_next() => {
                    if let Ok(Ok(Err(error))) = ended {
                        debug!(error = format!("{error:#}"), "a connection failed");
                    }
                }
            }
        }
    }
}

/// In Go each of these hosts means every address of both families, and probes in an IPv6 cluster rely on it.
fn wildcard_port(address: &str) -> Option<u16> {
    let (host, port) = address.rsplit_once(':')?;
    matches!(host, "" | "0.0.0.0" | "[::]").then(|| port.parse().ok())?
}

async fn connect(stream: TcpStream, routes: Router, tls: Option<Arc<ServerTls>>, limits: Limits) -> Result<()> {
    stream.set_nodelay(true)?;
    let Some(tls) = tls else { return answer(Box::new(stream), routes, CallerChain::default(), limits).await };
    let stream = timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(tls.config()?).accept(stream)).await??;
    let chain = CallerChain(stream.get_ref().1.peer_certificates().unwrap_or_default().into());
    answer(Box::new(stream), routes, chain, limits).await
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

async fn answer(stream: Box<dyn Stream>, routes: Router, chain: CallerChain, limits: Limits) -> Result<()> {
    let opened = Instant::now();
    let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(chain.clone());
        let routes = routes.clone();
        async move {
            if request.body().size_hint().lower() > limits.body_bytes as u64 {
                return Ok(StatusCode::PAYLOAD_TOO_LARGE.into_response());
            }
            routes.oneshot(request).await.map(|mut response| {
                // Asks a busy caller to reconnect, well before its connection is cut in the middle of a request.
                if opened.elapsed() > LONGEST_CONNECTION / 2 {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                response
            })
        }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(limits.idle).max_buf_size(MAX_HEADER_BYTES);
    Ok(http.serve_connection(TokioIo::new(stream), service).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_no_host_listens_on_both_families() {
        assert_eq!([":8443", "0.0.0.0:8443", "[::]:8443"].map(wildcard_port), [Some(8443); 3]);
        assert_eq!(["127.0.0.1:8443", "[::1]:8443", "8443", ":x"].map(wildcard_port), [None; 4]);
    }
}
