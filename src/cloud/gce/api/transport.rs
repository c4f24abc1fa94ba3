//! HTTP clients, and replies of a bounded size.

use std::{
    net::IpAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context as _, Result};
use http::header::RETRY_AFTER;
use reqwest::{Client, ClientBuilder, RequestBuilder, Response, Url};
use rustls::{ClientConfig, crypto::aws_lc_rs::default_provider};
use serde::de::DeserializeOwned;

use super::{Error, ErrorKind, roots};
use crate::{
    cloud::http::{MAX_REPLY_BYTES, body},
    runtime::client::DEFAULT_USER_AGENT,
};

const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(2);

pub struct Transports {
    direct: Client,
    /// Made on first use, because it reads the system's root certificates into memory.
    tls: Arc<OnceLock<ClientConfig>>,
    public: OnceLock<Client>,
}

impl Transports {
    pub fn new() -> Result<Self> {
        Ok(Self {
            direct: builder().no_proxy().tls_certs_only([]).build()?,
            tls: Arc::default(),
            public: OnceLock::new(),
        })
    }

    /// With connections to Google of its own, so that its hung calls use up nobody else's HTTP/2 streams.
    pub fn apart(&self) -> Self {
        Self { direct: self.direct(), tls: self.tls.clone(), public: OnceLock::new() }
    }

    /// For plain HTTP that must not pass through a proxy.
    pub fn direct(&self) -> Client {
        self.direct.clone()
    }

    pub fn to(&self, url: &Url) -> Result<Client> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
        if url.scheme() == "http" && is_local {
            return Ok(self.direct());
        }
        if let Some(client) = self.public.get() {
            return Ok(client.clone());
        }
        let client = builder().tls_backend_preconfigured(self.tls()?).build().context("set up TLS")?;
        Ok(self.public.get_or_init(|| client).clone())
    }

    fn tls(&self) -> Result<ClientConfig> {
        if let Some(tls) = self.tls.get() {
            return Ok(tls.clone());
        }
        let mut tls = ClientConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots::load()?)
            .with_no_client_auth();
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(self.tls.get_or_init(|| tls).clone())
    }
}

fn builder() -> ClientBuilder {
    crate::cloud::http::builder()
        .user_agent(DEFAULT_USER_AGENT)
        .connect_timeout(Duration::from_secs(10))
        .pool_max_idle_per_host(16)
        .http2_keep_alive_interval(Duration::from_secs(30))
}

/// A successful reply, whose body has yet to be read.
pub async fn send(request: RequestBuilder) -> Result<Response, Error> {
    let response = request.send().await.map_err(Error::unanswered)?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.trim().parse().ok());
    let mut error = Error::refusal(status, &bytes(response).await?);
    error.retry_after = seconds.map(|seconds| Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER));
    Err(error)
}

pub async fn bytes(response: Response) -> Result<Vec<u8>, Error> {
    body(response).await.map_err(Error::unanswered)?.ok_or_else(too_large)
}

pub async fn json<T: DeserializeOwned>(response: Response) -> Result<T, Error> {
    parse(&bytes(response).await?)
}

pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(json).map_err(|error| Error::unreadable(&error))
}

pub fn check_size(bytes: usize) -> Result<(), Error> {
    if bytes > MAX_REPLY_BYTES { Err(too_large()) } else { Ok(()) }
}

fn too_large() -> Error {
    Error::new(ErrorKind::Other, format!("a reply is larger than {MAX_REPLY_BYTES} bytes"))
}
