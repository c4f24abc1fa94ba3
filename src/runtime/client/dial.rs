//! Opens TCP connections to an API server, through a proxy if one is set.

use std::{
    env,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use anyhow::{Context as _, Result, bail};
use futures::{FutureExt as _, TryFutureExt as _, future::BoxFuture};
use http::Uri;
use hyper_rustls::{HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::{
        legacy::connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
        proxy::matcher::{Intercept, Matcher},
    },
    rt::TokioIo,
};
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower::{BoxError, Service, ServiceExt as _};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);

type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;

#[derive(Clone)]
pub struct Dialer {
    tcp: HttpConnector,
    proxy: Option<Intercept>,
    /// For an https proxy. Go checks it against the cluster's authorities too.
    proxy_tls: Arc<ClientConfig>,
}

impl Dialer {
    pub fn new(server: &Uri, proxy_url: Option<&str>, proxy_tls: ClientConfig) -> Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        tcp.set_keepalive(Some(TCP_KEEPALIVE));
        let proxy = match proxy_url {
            // The URL is left out of the message: it may hold a password.
            Some(url) => Some(Matcher::builder().all(url).build().intercept(server).context("proxy-url is not a URL")?),
            None if is_loopback(server) => None,
            None => environment(server).intercept(server),
        };
        if let Some(scheme) = proxy.as_ref().and_then(|proxy| proxy.uri().scheme_str())
            && !matches!(scheme, "http" | "https" | "socks5" | "socks5h")
        {
            bail!("a {scheme} proxy is not supported: use http, https or socks5");
        }
        Ok(Self { tcp, proxy, proxy_tls: Arc::new(proxy_tls) })
    }
}

/// The variables that Go reads. `ALL_PROXY` is not among them.
fn environment(server: &Uri) -> Matcher {
    let exempt = exemptions(&variable("NO_PROXY"), server);
    Matcher::builder().http(variable("HTTP_PROXY")).https(variable("HTTPS_PROXY")).no(exempt).build()
}

fn variable(name: &str) -> String {
    let spellings = [name.to_owned(), name.to_lowercase()];
    spellings.iter().filter_map(|name| env::var(name).ok()).find(|value| !value.is_empty()).unwrap_or_default()
}

/// The proxy that a Go program would take to `server`, for a client that does its own dialling.
pub fn proxy_to(server: &Uri) -> Option<String> {
    environment(server).intercept(server).filter(|_| !is_loopback(server))?;
    Some(variable(if server.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" }))
}

/// Respells the entries of `NO_PROXY` that Go reads and hyper does not: `*.domain`, `host:port`, and `*` for addresses.
fn exemptions(no_proxy: &str, server: &Uri) -> String {
    let default_port = if server.scheme_str() == Some("http") { 80 } else { 443 };
    let port = format!(":{}", server.port_u16().unwrap_or(default_port));
    let entries = no_proxy.split(',').map(str::trim).map(|entry| {
        let host = entry.strip_suffix(&port).filter(|host| !host.contains(':') || host.ends_with(']'));
        match host.unwrap_or(entry).trim_matches(['[', ']']) {
            "*" => "*,0.0.0.0/0,::/0",
            host => host.strip_prefix('*').unwrap_or(host),
        }
    });
    entries.collect::<Vec<_>>().join(",")
}

/// Go sends nothing for the local machine through a proxy from the environment.
fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
}

impl Service<Uri> for Dialer {
    type Response = Stream;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Stream, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, server: Uri) -> Self::Future {
        let tcp = self.tcp.clone();
        let Some(proxy) = &self.proxy else {
            return tcp.oneshot(server).map_ok(MaybeHttpsStream::Http).err_into().boxed();
        };
        if matches!(proxy.uri().scheme_str(), Some("socks5" | "socks5h")) {
            let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            return socks.oneshot(server).map_ok(MaybeHttpsStream::Http).err_into().boxed();
        }
        let tls = HttpsConnectorBuilder::new().with_tls_config((*self.proxy_tls).clone());
        let mut tunnel = Tunnel::new(proxy.uri().clone(), tls.https_or_http().enable_http1().wrap_connector(tcp));
        if let Some(authorization) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(authorization.clone());
        }
        tunnel.oneshot(server).err_into().boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (no_proxy, server, is_exempt) in [
            ("a.test, *.svc", "https://kubernetes.default.svc", true),
            ("*.svc", "https://hub.test", false),
            ("hub.test:6443", "https://api.hub.test:6443", true),
            ("hub.test:6443", "https://hub.test", false),
            ("10.96.0.1:443", "https://10.96.0.1", true),
            ("10.96.0.0/12", "https://10.96.0.1:443", true),
            ("[fd00::1]:443", "https://[fd00::1]", true),
            ("fd00::1:443", "https://[fd00::1]", false),
            ("*", "https://10.96.0.1", true),
            ("", "https://hub.test", false),
        ] {
            let server = server.parse().unwrap();
            let matcher = Matcher::builder().https("http://proxy.test").no(exemptions(no_proxy, &server)).build();
            assert_eq!(matcher.intercept(&server).is_none(), is_exempt, "{no_proxy} for {server}");
        }
    }
}
