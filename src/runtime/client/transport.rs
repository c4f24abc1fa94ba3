//! HTTP to one API server under one set of credentials.
//!
//! kube supplies TLS roots, exec plugins and OIDC. The HTTP client beneath is ours, because kube's speaks
//! HTTP/1.1 only: no ping would find a dead connection, and each watch would hold a TLS session.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, Result, anyhow, bail};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::Client as HttpClient,
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::{AuthError, ConfigExt as _};
use parking_lot::Mutex;
use rustls::{client::Resumption, sign::SingleCertAndKey};
use tower::{BoxError, Layer as _, ServiceBuilder, ServiceExt as _, util::BoxCloneSyncService};

use super::{
    dial::Dialer,
    source::{Credentials, Settings, without_excerpt},
};
use crate::runtime::tls;

/// A connection that has been quiet this long is pinged, and dropped if the ping takes as long again.
const PING_AFTER: Duration = Duration::from_secs(15);
/// kube-apiserver allows 100 streams on a connection, and hyper would queue the rest for ever.
const WATCHES_PER_CONNECTION: usize = 64;
/// Bounds what a server may send ahead of our reading.
const STREAM_WINDOW: u32 = 256 << 10;
const CONNECTION_WINDOW: u32 = 1 << 20;

type Pool = HttpClient<HttpsConnector<Dialer>, Full<Bytes>>;

pub struct Transport {
    pub server: http::Uri,
    pub credentials: Credentials,
    connector: HttpsConnector<Dialer>,
    /// Each is one HTTP/2 connection. Its reference count says how many watches it carries.
    lanes: Mutex<Vec<Arc<Pool>>>,
    service: BoxCloneSyncService<Request<Full<Bytes>>, Response<Incoming>, BoxError>,
}

/// A place on a connection, held for as long as a watch runs.
#[derive(Clone)]
pub struct Lane(Arc<Pool>);

impl Transport {
    /// Blocks while an exec plugin runs.
    pub fn new(Settings { mut config, credentials, proxy_url }: Settings) -> Result<Self> {
        if config.cluster_url.host().is_none() || config.cluster_url.scheme().is_none() {
            bail!("the server must be a URL such as https://host:6443");
        }
        config.auth_info.token = credentials.token.clone().filter(|token| !token.is_empty()).map(Into::into);
        if credentials.token.iter().any(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            bail!("the token holds a space, a line break or another character that no token has");
        }

        let authorize = config.auth_layer().map_err(|error| describe(&error))?;
        if authorize.is_some() {
            // kube would run the plugin again, to look for a client certificate.
            config.auth_info.exec = None;
        }
        let mut tls = config.rustls_client_config().map_err(|error| describe(&error))?;
        tls.resumption = Resumption::disabled();
        match (&credentials.certificate, &credentials.key) {
            (Some(certificate), Some(key)) => {
                let identity = tls::key_pair(certificate, key).context("load the client certificate")?;
                tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
            }
            (None, None) => {}
            _ => bail!("client-certificate and client-key must be given together"),
        }

        let dialer = Dialer::new(&config.cluster_url, proxy_url.as_deref(), tls.clone())?;
        let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
        if let Some(name) = config.tls_server_name.clone() {
            let name = name.try_into().context("read tls-server-name")?;
            https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let connector = https.enable_all_versions().wrap_connector(dialer);

        let calls = Arc::new(pool(connector.clone()));
        let lanes = Mutex::new(vec![calls.clone()]);
        let send = tower::service_fn(move |mut request: Request<Full<Bytes>>| {
            let lane = request.extensions_mut().remove::<Lane>();
            lane.as_ref().map_or(&calls, |lane| &lane.0).request(request)
        });
        let send = config.extra_headers_layer()?.layer(send.map_err(BoxError::from));
        let service = ServiceBuilder::new().layer(config.base_uri_layer()).option_layer(authorize).service(send);
        Ok(Self {
            server: config.cluster_url,
            credentials,
            connector,
            lanes,
            service: BoxCloneSyncService::new(service),
        })
    }

    pub fn lane(&self) -> Lane {
        let mut lanes = self.lanes.lock();
        if let Some(free) = lanes.iter().find(|lane| Arc::strong_count(lane) <= WATCHES_PER_CONNECTION) {
            return Lane(free.clone());
        }
        let added = Arc::new(pool(self.connector.clone()));
        lanes.push(added.clone());
        Lane(added)
    }

    pub async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response<Incoming>> {
        self.service.clone().oneshot(request).await.map_err(|error| match error.downcast::<AuthError>() {
            Ok(error) => describe_auth(&error),
            Err(other) => anyhow::Error::from_boxed(other),
        })
    }
}

fn pool(connector: HttpsConnector<Dialer>) -> Pool {
    HttpClient::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        // An HTTP/2 connection counts as idle even while it carries watches.
        .pool_idle_timeout(Duration::from_mins(10))
        .http2_keep_alive_interval(PING_AFTER)
        .http2_keep_alive_timeout(PING_AFTER)
        .http2_keep_alive_while_idle(true)
        .http2_initial_stream_window_size(STREAM_WINDOW)
        .http2_initial_connection_window_size(CONNECTION_WINDOW)
        .build(connector)
}

fn describe(error: &kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Auth(error) => describe_auth(error),
        other => without_excerpt(other),
    }
}

/// kube's own text for these two quotes the plugin's output, which is the credential.
fn describe_auth(error: &AuthError) -> anyhow::Error {
    match error {
        AuthError::AuthExecRun { out, .. } => {
            anyhow!("the exec plugin failed ({}): {}", out.status, String::from_utf8_lossy(&out.stderr).trim())
        }
        AuthError::AuthExecParse(_) => anyhow!("the exec plugin did not print an ExecCredential"),
        other => without_excerpt(other),
    }
}
