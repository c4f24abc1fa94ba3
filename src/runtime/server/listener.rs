//! Accepts connections, and holds each to limits that no honest caller meets.

use std::{collections::VecDeque, convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use axum::{Router, response::IntoResponse as _};
use http::{Request, StatusCode};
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
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt as _;
use tracing::{debug, info, warn};

use crate::runtime::tls::ServerTls;

const MAX_CONNECTIONS: usize = 512;
const MAX_HEADER_BYTES: usize = 64 << 10;
const MAX_BODY_BYTES: u64 = 1 << 20;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a caller may take to begin and finish its next request's headers.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// Ends a caller that never reads its reply, and brings a busy one under the current TLS profile.
const LONGEST_CONNECTION: Duration = Duration::from_mins(10);

/// The chain that the caller showed. Nobody has checked its signer yet.
#[derive(Clone, Default)]
pub struct CallerChain(pub Arc<[CertificateDer<'static>]>);

pub struct Listener(TcpListener);

impl Listener {
    /// Takes Go's `host:port`.
    pub async fn bind(address: &str) -> Result<Self> {
        let bound = match wildcard_port(address) {
            Some(port) => TcpListener::bind(&[SocketAddr::from(([0; 16], port)), ([0; 4], port).into()][..]).await,
            None => TcpListener::bind(address).await,
        };
        let listener = bound.with_context(|| format!("listen on {address}"))?;
        info!(address = %listener.local_addr()?, "serving health checks and metrics");
        Ok(Self(listener))
    }

    /// Serves HTTPS, or plain HTTP without `tls`.
    pub async fn serve(self, routes: Router, tls: Option<Arc<ServerTls>>) -> Infallible {
        let (mut connections, mut by_age) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
        loop {
            tokio::select! {
                accepted = self.0.accept() => match accepted {
                    Ok((stream, _)) => {
                        // The oldest makes room, so that idle callers cannot keep a liveness probe waiting.
                        by_age.retain(|connection| !connection.is_finished());
                        if by_age.len() >= MAX_CONNECTIONS && let Some(oldest) = by_age.pop_front() {
                            oldest.abort();
                        }
                        let connection = connect(stream, routes.clone(), tls.clone());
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

async fn connect(stream: TcpStream, routes: Router, tls: Option<Arc<ServerTls>>) -> Result<()> {
    stream.set_nodelay(true)?;
    let Some(tls) = tls else { return answer(Box::new(stream), routes, CallerChain::default()).await };
    let stream = timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(tls.config()?).accept(stream)).await??;
    let chain = CallerChain(stream.get_ref().1.peer_certificates().unwrap_or_default().into());
    answer(Box::new(stream), routes, chain).await
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

async fn answer(stream: Box<dyn Stream>, routes: Router, chain: CallerChain) -> Result<()> {
    let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(chain.clone());
        let routes = routes.clone();
        async move {
            if request.body().size_hint().lower() > MAX_BODY_BYTES {
                return Ok(StatusCode::PAYLOAD_TOO_LARGE.into_response());
            }
            routes.oneshot(request).await
        }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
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
