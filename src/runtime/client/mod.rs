//! The Kubernetes API client: JSON in, bytes out, so that each caller parses only what it reads.

mod account;
mod connection;
mod dial;
mod error;
mod inspection;
mod kubeconfig;
mod path;
pub mod rehearsal;
mod source;
mod throttle;
mod transport;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    Method, Request, Response, StatusCode,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER, USER_AGENT},
};
use http_body_util::{BodyExt as _, Full, Limited};
use hyper::body::Incoming;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tracing::trace;

use self::transport::{Lane, Transport};
pub use self::{
    account::Account,
    connection::Connection,
    dial::proxy_to,
    error::Error,
    kubeconfig::{RunsProgram, confined_folder},
    path::{Path, Resource},
    source::{Source, current_cluster, without_excerpt},
    throttle::{Bucket, Rate},
};
use super::{metrics::REST_CLIENT, read_only};

pub const DEFAULT_USER_AGENT: &str = concat!("deckhand/", env!("CARGO_PKG_VERSION"));
/// etcd stores at most 1.5 MiB by default; JSON with managed fields can be several times that.
pub const MAX_OBJECT_BYTES: usize = 32 << 20;
/// Just past the minute after which kube-apiserver gives up on a request.
const REPLY_TIMEOUT: Duration = Duration::from_secs(65);
/// As in client-go.
const MAX_RETRIES: u32 = 10;
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(5);

const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const APPLY_PATCH: &str = "application/apply-patch+yaml";

#[derive(Clone)]
pub struct Client {
    connection: Arc<Connection>,
    user_agent: &'static str,
    bucket: Option<Arc<Bucket>>,
    impersonated: Option<Arc<str>>,
    account: Option<Arc<Account>>,
}

/// The body of a successful reply.
pub struct Reply(pub Bytes);

impl Reply {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(&self.0).map_err(|error| Error::unreadable::<T>(&error))
    }

    /// Of a listing without pages. A reply that lacks them is an error, and not an empty list.
    pub fn items<T: DeserializeOwned>(&self) -> Result<Vec<T>, Error> {
        #[derive(serde::Deserialize)]
        struct List<T> {
            items: Vec<T>,
        }

        Ok(self.parse::<List<T>>()?.items)
    }
}

struct Call<'a> {
    method: Method,
    path: &'a Path,
    body: Option<(&'static str, Bytes)>,
    is_watch: bool,
}

impl Client {
    fn new(connection: Arc<Connection>, user_agent: &'static str, rate: Option<Rate>) -> Self {
        Self {
            connection,
            user_agent,
            bucket: rate.and_then(Bucket::new).map(Arc::new),
            impersonated: None,
            account: None,
        }
    }

    /// The same client, acting with the rights of `user`.
    pub fn impersonating(&self, user: &str) -> Self {
        Self { impersonated: Some(user.into()), ..self.clone() }
    }

    /// The same client, with the tokens of `account`. Its connection must have no credentials of its own.
    pub fn acting_as(self, account: Arc<Account>) -> Self {
        Self { account: Some(account), ..self }
    }

    pub async fn get(&self, path: &Path) -> Result<Reply, Error> {
        if rehearsal::is_on() {
            return Box::pin(rehearsal::get(self, path)).await;
        }
        self.list(path).await?.collect().await
    }

    /// `None` only if the server says that there is no such object.
    pub async fn find(&self, path: &Path) -> Result<Option<Reply>, Error> {
        match self.get(path).await {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn create(&self, collection: &Path, object: &Value) -> Result<Reply, Error> {
        self.write(Method::POST, collection, JSON, object).await
    }

    pub async fn replace(&self, path: &Path, object: &Value) -> Result<Reply, Error> {
        self.write(Method::PUT, path, JSON, object).await
    }

    pub async fn merge(&self, path: &Path, patch: &Value) -> Result<Reply, Error> {
        self.write(Method::PATCH, path, MERGE_PATCH, patch).await
    }

    /// A strategic merge patch, which merges lists such as conditions and finalizers by key. Built-in kinds only.
    pub async fn merge_by_key(&self, path: &Path, patch: &Value) -> Result<Reply, Error> {
        self.write(Method::PATCH, path, "application/strategic-merge-patch+json", patch).await
    }

    /// A JSON patch, whose `test` steps guard single fields where a resource version would guard them all.
    pub async fn edit(&self, path: &Path, steps: &Value) -> Result<Reply, Error> {
        self.write(Method::PATCH, path, "application/json-patch+json", steps).await
    }

    pub async fn server_side_apply(&self, path: &Path, object: &Value) -> Result<Reply, Error> {
        self.write(Method::PATCH, path, APPLY_PATCH, object).await
    }

    /// Deletes the very instance and version given, and leaves its dependents to the garbage collector.
    pub async fn delete(&self, path: &Path, uid: &str, resource_version: &str) -> Result<Reply, Error> {
        let options = serde_json::json!({
            "apiVersion": "v1",
            "kind": "DeleteOptions",
            "propagationPolicy": "Background",
            "preconditions": { "uid": uid, "resourceVersion": resource_version },
        });
        self.write(Method::DELETE, path, JSON, &options).await
    }

    /// A GET whose reply is read piece by piece.
    pub async fn list(&self, path: &Path) -> Result<Body, Error> {
        self.send(&Call { method: Method::GET, path, body: None, is_watch: false }).await
    }

    /// Like [`Self::list`], but takes no token, and ends when the credentials change.
    pub async fn watch(&self, path: &Path) -> Result<Body, Error> {
        self.send(&Call { method: Method::GET, path, body: None, is_watch: true }).await
    }

    async fn write(&self, method: Method, path: &Path, kind: &'static str, body: &Value) -> Result<Reply, Error> {
        if rehearsal::is_on() {
            return Box::pin(rehearsal::write(self, method, path, kind, body)).await;
        }
        if !(method == Method::POST && path.stores_nothing()) {
            read_only::permit(format_args!("{method} {path}"))?;
        }
        let body = Some((kind, serde_json::to_vec(body).unwrap_or_default().into()));
        self.send(&Call { method, path, body, is_watch: false }).await?.collect().await
    }

    /// Repeats a request only when the server has said that it did nothing with it.
    async fn send(&self, call: &Call<'_>) -> Result<Body, Error> {
        let mut retries = 0;
        loop {
            if let Some(bucket) = self.bucket.as_ref().filter(|_| !call.is_watch) {
                let waited = bucket.take().await;
                REST_CLIENT.throttled(&call.method, &self.connection.current().server, waited);
            }
            let mut replaced = self.connection.subscribe();
            let transport = replaced.borrow_and_update().clone();
            let lane = call.is_watch.then(|| transport.lane());
            let (head, incoming) = self.send_once(&transport, call, lane.clone()).await?.into_parts();
            let body = Body { incoming, transport: transport.clone(), watch: lane.map(|lane| (lane, replaced)) };
            if head.status.is_success() {
                return Ok(body);
            }
            let refusal = Error::refusal(head.status, &body.collect().await.map(|reply| reply.0).unwrap_or_default());
            if let Some(delay) = retry_after(&head).filter(|_| retries < MAX_RETRIES) {
                tokio::time::sleep(delay).await;
            } else if !(refusal.is_unauthorized() && retries == 0 && self.renew_credentials(&transport).await) {
                return Err(refusal);
            }
            REST_CLIENT.retried(&call.method, &transport.server, head.status);
            retries += 1;
        }
    }

    /// True if there are newer ones to try.
    async fn renew_credentials(&self, refused: &Arc<Transport>) -> bool {
        let Some(account) = &self.account else { return self.connection.replace(refused).await };
        account.discard_token().await;
        true
    }

    async fn send_once(
        &self,
        transport: &Arc<Transport>,
        call: &Call<'_>,
        lane: Option<Lane>,
    ) -> Result<Response<Incoming>, Error> {
        let mut request = Request::builder()
            .method(&call.method)
            .uri(call.path.to_uri()?)
            .header(USER_AGENT, self.user_agent)
            .header(ACCEPT, "application/json, */*");
        if let Some((kind, _)) = &call.body {
            request = request.header(CONTENT_TYPE, *kind);
        }
        if let Some(user) = &self.impersonated {
            request = request.header("impersonate-user", &**user);
        }
        if let Some(account) = &self.account {
            request = request.header(AUTHORIZATION, account.bearer().await?);
        }
        if let Some(lane) = lane {
            request = request.extension(lane);
        }
        let body = Full::new(call.body.as_ref().map(|(_, bytes)| bytes.clone()).unwrap_or_default());
        let request = request.body(body).map_err(|error| unanswered(transport, &error.into()))?;

        let started = Instant::now();
        let outcome = timeout(REPLY_TIMEOUT, transport.send(request)).await.unwrap_or_else(|late| Err(late.into()));
        let status = outcome.as_ref().ok().map(Response::status);
        REST_CLIENT.finished(&call.method, &transport.server, status, started.elapsed());
        trace!(method = %call.method, path = %call.path, status = status.map(|status| status.as_u16()), "request");
        if outcome.is_err() {
            // Pooled HTTP/1.1 connections may be just as dead, and a plugin's certificate may have expired.
            self.connection.replace(transport).await;
        }
        outcome.map_err(|error| unanswered(transport, &error))
    }
}

fn retry_after(head: &http::response::Parts) -> Option<Duration> {
    if head.status != StatusCode::TOO_MANY_REQUESTS && !head.status.is_server_error() {
        return None;
    }
    let seconds = head.headers.get(RETRY_AFTER)?.to_str().ok()?.trim().parse().ok()?;
    Some(Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER))
}

fn unanswered(transport: &Transport, error: &anyhow::Error) -> Error {
    let host = transport.server.authority().map(ToString::to_string).unwrap_or_default();
    Error::Unanswered { host, cause: error.root_cause().to_string() }
}

/// A reply that is still arriving.
pub struct Body {
    incoming: Incoming,
    transport: Arc<Transport>,
    watch: Option<(Lane, watch::Receiver<Arc<Transport>>)>,
}

impl Body {
    /// The next piece, or `None` at the end. A watch also ends when it has been quiet for longer than the
    /// server's bookmarks are apart, which is what finds a dead HTTP/1.1 connection.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        loop {
            let frame = match &mut self.watch {
                Some((_, replaced)) => tokio::select! {
                    frame = timeout(REPLY_TIMEOUT + Duration::from_secs(10), self.incoming.frame()) => {
                        frame.unwrap_or(None)
                    }
                    _ = replaced.changed() => None,
                },
                None => timeout(REPLY_TIMEOUT, self.incoming.frame())
                    .await
                    .map_err(|late| unanswered(&self.transport, &late.into()))?,
            };
            let frame = frame.transpose().map_err(|error| unanswered(&self.transport, &error.into()))?;
            match frame.map(hyper::body::Frame::into_data) {
                Some(Ok(data)) => return Ok(Some(data)),
                Some(Err(_trailers)) => {}
                None => return Ok(None),
            }
        }
    }

    pub fn too_large(&self) -> Error {
        unanswered(&self.transport, &anyhow::anyhow!("an object is larger than {MAX_OBJECT_BYTES} bytes"))
    }

    async fn collect(self) -> Result<Reply, Error> {
        let whole = timeout(REPLY_TIMEOUT, Limited::new(self.incoming, MAX_OBJECT_BYTES).collect()).await;
        let whole = whole.unwrap_or_else(|late| Err(late.into()));
        whole.map(|body| Reply(body.to_bytes())).map_err(|error| unanswered(&self.transport, &anyhow::anyhow!(error)))
    }
}
