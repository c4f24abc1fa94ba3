//! Alibaba Cloud's RPC API: signed calls, their retries, and a bound on how many are under way.

mod call;
mod error;
mod hosts;
mod pages;
mod pool;
mod sign;
mod transport;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned, de::IgnoredAny};
use serde_json::Value;
use tokio::sync::Semaphore;
use tracing::{debug, trace};

use self::sign::{Signed, Stamp};
pub use self::{
    call::{Call, Params, Product},
    error::Error,
    hosts::Hosts,
    pool::Pool,
    sign::{Key, encode},
    transport::{describe, http_client, read_body},
};
use super::{credentials::Keyring, metrics};
use crate::runtime::{
    backoff::{Backoff, jitter},
    read_only,
};

const MAX_MESSAGE_BYTES: usize = 400;
const THROTTLED_PAUSE: Duration = Duration::from_millis(800);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const SHORT_PAUSES: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(2));
const BUSY_TRIES: usize = 8;
const UNANSWERED_TRIES: usize = 3;

#[derive(Clone)]
pub struct Api {
    shared: Arc<Shared>,
    places: Arc<Semaphore>,
}

struct Shared {
    http: reqwest::Client,
    keyring: Arc<Keyring>,
    settings: Settings,
}

pub struct Settings {
    pub hosts: Hosts,
    pub region: String,
    pub cluster_id: String,
    /// Tries of one throttled call.
    pub throttled_tries: usize,
    /// Tells Apsara Stack whose load balancer is being made.
    pub ascm_context: Option<String>,
}

impl Api {
    pub fn new(http: reqwest::Client, keyring: Arc<Keyring>, settings: Settings) -> Self {
        Self { shared: Arc::new(Shared { http, keyring, settings }), places: Arc::new(Semaphore::new(1)) }
    }

    /// A handle whose clones have at most `calls` under way. A call that waits to be tried again holds no place.
    pub fn limited(&self, calls: usize) -> Self {
        Self { shared: self.shared.clone(), places: Arc::new(Semaphore::new(calls.clamp(1, 1024))) }
    }

    pub async fn call<T: DeserializeOwned>(&self, call: &Call) -> Result<T, Error> {
        parse(&self.send(call).await?).map_err(|problem| Error::unanswered(call.action, problem))
    }

    /// For a call whose reply says nothing more.
    pub async fn run(&self, call: &Call) -> Result<(), Error> {
        self.call::<IgnoredAny>(call).await.map(drop)
    }

    /// The headers of the reply to a read, whatever its status.
    pub async fn headers(&self, read: &Call) -> Result<http::HeaderMap, Error> {
        let reply = self.request(read, &self.shared.keyring.current()).send().await;
        reply.map(|reply| reply.headers().clone()).map_err(|error| Error::unanswered(read.action, describe(error)))
    }

    /// Tries again while the cloud is throttling or busy, and after a lost reply if that can do no harm.
    async fn send(&self, call: &Call) -> Result<Vec<u8>, Error> {
        if !call.is_read() {
            read_only::permit("it").map_err(|refusal| Error::unanswered(call.action, refusal.to_string()))?;
        }
        let (mut throttled, mut busy, mut unanswered) =
            (1..self.shared.settings.throttled_tries, 1..BUSY_TRIES, 1..UNANSWERED_TRIES);
        let mut pauses = SHORT_PAUSES;
        loop {
            let Failure { error, retry_after } = match Box::pin(self.try_once(call)).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            let pause = if error.is_throttling() {
                throttled.next().map(|_| jitter(retry_after.unwrap_or(THROTTLED_PAUSE).min(LONGEST_PAUSE), 0.5))
            } else if error.is_busy() {
                busy.next().map(|_| pauses.fail())
            } else if !error.is_definite() && call.is_repeatable() {
                unanswered.next().map(|_| pauses.fail())
            } else {
                None
            };
            if error.blames_the_key() {
                self.shared.keyring.doubt();
            }
            let Some(pause) = pause else { return Err(error) };
            debug!(%error, ?pause, "trying a cloud call again");
            tokio::time::sleep(pause).await;
        }
    }

    async fn try_once(&self, call: &Call) -> Result<Vec<u8>, Failure> {
        let _place = self.places.acquire().await;
        let (began, key) = (Instant::now(), self.shared.keyring.current());
        let outcome = self.exchange(call, &key).await;
        let code = outcome.as_ref().err().map(|failure| &failure.error);
        let result = code.map_or("ok", |error| if error.is_throttling() { "throttled" } else { "error" });
        metrics::called(call, result);
        trace!(action = call.action, result, took = ?began.elapsed(), "cloud call");
        outcome
    }

    async fn exchange(&self, call: &Call, key: &Key) -> Result<Vec<u8>, Failure> {
        let lost = |problem| Failure { error: Error::unanswered(call.action, problem), retry_after: None };
        let reply = self.request(call, key).send().await.map_err(|error| lost(describe(error)))?;
        let status = reply.status();
        let header = |name| reply.headers().get(name)?.to_str().ok()?.parse().ok();
        let retry_after =
            header("x-acs-retry-after").map(Duration::from_millis).or(header("retry-after").map(Duration::from_secs));
        let body = read_body(reply).await.map_err(lost)?;
        if status.is_success() {
            return Ok(body);
        }
        let Refusal { code, message, request_id } = parse(&body).unwrap_or_default();
        let code = if code.is_empty() { format!("HTTP {}", status.as_u16()) } else { code };
        let message = without_secrets(message, key);
        let error = Error::Refused { action: call.action, status: status.as_u16(), code, message, request_id };
        Err(Failure { error, retry_after })
    }

    fn request(&self, call: &Call, key: &Key) -> reqwest::RequestBuilder {
        let Settings { hosts, region, cluster_id, ascm_context, .. } = &self.shared.settings;
        let time = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let stamp = Stamp { time, nonce: uuid::Uuid::new_v4().simple().to_string() };
        let host = hosts.of(call.product);
        let Signed { query, mut headers, body } = sign::sign(call, host, region, key, stamp);
        headers.insert("user-agent", format!("ack.ccm/deckhand-{} ClusterId/{cluster_id}", env!("CARGO_PKG_VERSION")));
        headers.insert("accept", "application/json".into());
        if (call.product, call.action) == (Product::Slb, "CreateLoadBalancer") {
            headers.extend(ascm_context.clone().map(|context| ("x-acsproxy-ascm-context", context)));
        }
        let separator = if query.is_empty() { "" } else { "?" };
        let request = self.shared.http.post(format!("{}://{host}/{separator}{query}", hosts.scheme));
        headers.into_iter().fold(request, |request, (name, value)| request.header(name, value)).body(body)
    }
}

/// Reads a field that is `null` as one that is left out, as the vendor's SDKs do.
fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    fn prune(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                fields.values_mut().for_each(prune);
            }
            Value::Array(items) => items.iter_mut().for_each(prune),
            _ => {}
        }
    }
    let pruned = |_| {
        serde_json::from_slice(json).and_then(|mut value| {
            prune(&mut value);
            T::deserialize(value)
        })
    };
    serde_json::from_slice(json).or_else(pruned).map_err(|error| format!("unreadable reply: {error}"))
}

struct Failure {
    error: Error,
    retry_after: Option<Duration>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Refusal {
    code: String,
    message: String,
    request_id: String,
}

/// A refused signature is answered with the whole text that should have been signed, token included.
fn without_secrets(mut message: String, key: &Key) -> String {
    for secret in key.token.iter().chain([&key.secret]).filter(|secret| !secret.is_empty()) {
        let once = encode(secret).to_string();
        for spelling in [&encode(&once).to_string(), &once, secret] {
            message = message.replace(spelling, "<hidden>");
        }
    }
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    message
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_null_field_is_an_absent_one() {
        let refusals: Vec<Refusal> = parse(br#"[{"Code": "A", "Message": null}]"#).unwrap();
        assert_eq!((&*refusals[0].code, &*refusals[0].message), ("A", ""));
    }

    #[test]
    fn an_echoed_token_is_hidden_however_it_is_encoded() {
        let key = Key { id: "id".into(), secret: "s3cret".into(), token: Some("a+b".into()) };
        assert_eq!(without_secrets("a+b a%2Bb a%252Bb s3cret".into(), &key), "<hidden> <hidden> <hidden> <hidden>");
    }
}
