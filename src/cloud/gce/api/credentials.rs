//! The bearer token for Compute, from the source that `token-url` in gce.conf picks.

use std::{env, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use google_cloud_auth::credentials::{self as adc, CacheableResource, mds};
use http::{Extensions, HeaderMap, HeaderValue, header::AUTHORIZATION};
use k8s_openapi::jiff::Timestamp;
use reqwest::{Client, Url};
use serde::Deserialize;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use super::{
    Config, Error, ErrorKind,
    config::TokenSource,
    metadata::{DEFAULT_HOST, Metadata},
    meters::TOKENS,
    transport::{self, Transports},
};
use crate::runtime::{
    client::{Bucket, Rate},
    flags::given,
};

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const TIMEOUT: Duration = Duration::from_secs(30);
/// A token is renewed this long before it ends, or half way if it is short-lived.
const MARGIN: Duration = Duration::from_mins(2);
const LONGEST_LIFE: Duration = Duration::from_hours(12);
/// Callers that queued behind a failed renewal share its failure.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// The token URL's own quota.
const EXCHANGES: Rate = Rate { qps: 0.05, burst: 3 };

pub enum Credentials {
    Instance(Arc<InstanceAccount>),
    Exchanged(Box<Exchange>),
    ApplicationDefault(Defaults),
}

pub struct InstanceAccount {
    metadata: Metadata,
    token: Renewed,
}

/// Trades the instance's token for another.
pub struct Exchange {
    account: Arc<InstanceAccount>,
    http: Client,
    url: Url,
    body: String,
    pace: Option<Bucket>,
    token: Renewed,
}

/// Application Default Credentials, and when they were loaded.
pub struct Defaults(parking_lot::Mutex<(Instant, adc::Credentials)>);

impl Credentials {
    pub fn new(config: &Config, account: Arc<InstanceAccount>, transports: &Transports) -> Result<Self> {
        Ok(match &config.token_source {
            TokenSource::Metadata => Self::Instance(account),
            TokenSource::Url(url) => Self::Exchanged(Box::new(Exchange {
                account,
                http: transports.to(url)?,
                url: url.clone(),
                body: config.token_body.clone(),
                pace: Bucket::new(EXCHANGES),
                token: Renewed::default(),
            })),
            TokenSource::ApplicationDefault => Self::ApplicationDefault(Defaults(Defaults::load()?.into())),
        })
    }

    /// The domain under which the APIs live.
    pub async fn universe(&self) -> String {
        let own = match self {
            Self::ApplicationDefault(defaults) => defaults.current().universe_domain().await,
            _ => None,
        };
        own.unwrap_or_else(|| "googleapis.com".into())
    }

    pub async fn headers(&self) -> Result<HeaderMap, Error> {
        let bearer = |token| HeaderMap::from_iter([(AUTHORIZATION, token)]);
        let headers = match self {
            Self::Instance(account) => account.token().await.map(bearer),
            Self::Exchanged(exchange) => exchange.token.get(exchange.trade()).await.map(bearer),
            Self::ApplicationDefault(defaults) => defaults.headers().await,
        };
        headers.map_err(|error| error.during("get a token"))
    }

    /// Compute has refused `headers`, so the next call needs another token.
    pub async fn discard(&self, headers: &HeaderMap) {
        let token = match self {
            Self::Instance(account) => &account.token,
            Self::Exchanged(exchange) => &exchange.token,
            Self::ApplicationDefault(defaults) => return defaults.reload(),
        };
        token.discard(headers.get(AUTHORIZATION)).await;
    }
}

/// The file that holds the Application Default Credentials, unless they are the instance's.
pub fn default_file() -> Option<PathBuf> {
    let from_gcloud = || Some(env::home_dir()?.join(".config/gcloud/application_default_credentials.json"));
    given(env::var("GOOGLE_APPLICATION_CREDENTIALS").ok()).or_else(|| from_gcloud().filter(|file| file.exists()))
}

impl Defaults {
    /// Here and below, the library's errors are dropped: they can quote the credentials file.
    fn load() -> Result<(Instant, adc::Credentials)> {
        let found = match default_file() {
            Some(_) => adc::Builder::default().with_scopes([SCOPE]).build(),
            // The library's own default is a name, and the cluster's DNS may be waiting for its Node to be initialised.
            None => {
                mds::Builder::default().with_endpoint(format!("http://{DEFAULT_HOST}")).with_scopes([SCOPE]).build()
            }
        };
        let found = found.ok().context(
            "token-url is nil, but the Application Default Credentials cannot be read: \
             GOOGLE_APPLICATION_CREDENTIALS must name a JSON credentials file",
        )?;
        Ok((Instant::now(), found))
    }

    fn current(&self) -> adc::Credentials {
        self.0.lock().1.clone()
    }

    /// After one refusal the library never asks again. Starting over also picks up a key that has been rotated.
    fn reload(&self) {
        let mut held = self.0.lock();
        if held.0.elapsed() >= REST_AFTER_FAILURE
            && let Ok(fresh) = Self::load()
        {
            *held = fresh;
        }
    }

    async fn headers(&self) -> Result<HeaderMap, Error> {
        match timeout(TIMEOUT, self.current().headers(Extensions::new())).await {
            Ok(Ok(CacheableResource::New { data, .. })) => Ok(data),
            Ok(Err(error)) if !error.is_transient() => {
                self.reload();
                Err(Error::new(ErrorKind::Other, "the Application Default Credentials are incomplete or were refused"))
            }
            _ => Err(Error::new(ErrorKind::Unavailable, "the Application Default Credentials' issuer did not answer")),
        }
    }
}

impl InstanceAccount {
    pub fn new(metadata: Metadata) -> Arc<Self> {
        Arc::new(Self { metadata, token: Renewed::default() })
    }

    async fn token(&self) -> Result<HeaderValue, Error> {
        #[derive(Deserialize)]
        struct Reply {
            access_token: String,
            expires_in: u64,
        }

        let fetch = async {
            let reply = self.metadata.get("instance/service-accounts/default/token").await?;
            let Reply { access_token, expires_in } = transport::json(reply).await?;
            Token::new(&access_token, Duration::from_secs(expires_in))
        };
        self.token.get(fetch).await
    }
}

impl Exchange {
    async fn trade(&self) -> Result<Token, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Reply {
            access_token: String,
            expire_time: Option<Timestamp>,
        }

        if let Some(pace) = &self.pace {
            pace.take().await;
        }
        TOKENS.requests.inc();
        let trade = async {
            let own = self.account.token().await?;
            let request = self.http.post(self.url.clone()).header(AUTHORIZATION, &own).body(self.body.clone());
            let reply = transport::send(request.timeout(TIMEOUT)).await;
            if reply.as_ref().is_err_and(|error| error.is(ErrorKind::Unauthenticated)) {
                self.account.token.discard(Some(&own)).await;
            }
            let Reply { access_token, expire_time } = transport::json(reply?).await?;
            let life = expire_time.map(|end| end.duration_since(Timestamp::now()).try_into().unwrap_or_default());
            Token::new(&access_token, life.unwrap_or(LONGEST_LIFE))
        };
        trade.await.inspect_err(|_| TOKENS.failures.inc())
    }
}

struct Token {
    header: HeaderValue,
    renew_at: Instant,
    ends_at: Instant,
}

impl Token {
    fn new(text: &str, life: Duration) -> Result<Self, Error> {
        let header = HeaderValue::try_from(format!("Bearer {text}")).ok().filter(|_| !text.is_empty());
        let mut header = header.ok_or_else(|| Error::new(ErrorKind::Other, "the reply holds no usable token"))?;
        header.set_sensitive(true);
        let life = life.min(LONGEST_LIFE);
        let ends_at = Instant::now() + life;
        Ok(Self { header, renew_at: ends_at - MARGIN.min(life / 2), ends_at })
    }
}

/// A token that all callers share, and that one of them renews.
#[derive(Default)]
struct Renewed(Mutex<Renewal>);

#[derive(Default)]
struct Renewal {
    token: Option<Token>,
    failure: Option<(Instant, Error)>,
}

impl Renewed {
    async fn get(&self, fetch: impl Future<Output = Result<Token, Error>>) -> Result<HeaderValue, Error> {
        let Renewal { token, failure } = &mut *self.0.lock().await;
        if let Some(token) = token.as_ref().filter(|token| Instant::now() < token.renew_at) {
            return Ok(token.header.clone());
        }
        let error = match failure.as_ref().filter(|(at, _)| at.elapsed() < REST_AFTER_FAILURE) {
            Some((_, error)) => error.clone(),
            None => match Box::pin(fetch).await {
                Ok(new) => return Ok(token.insert(new).header.clone()),
                Err(error) => failure.insert((Instant::now(), error)).1.clone(),
            },
        };
        token.as_ref().filter(|token| Instant::now() < token.ends_at).map(|token| token.header.clone()).ok_or(error)
    }

    async fn discard(&self, refused: Option<&HeaderValue>) {
        self.0.lock().await.token.take_if(|token| Some(&token.header) == refused);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_token_is_renewed_early_and_serves_to_its_end_if_that_fails() {
        let renewed = Renewed::default();
        let hour = |text| async move { Token::new(text, Duration::from_hours(1)) };
        let outage = || async { Err(Error::new(ErrorKind::Unavailable, "down")) };
        assert_eq!(renewed.get(hour("a")).await.unwrap(), "Bearer a");
        assert_eq!(renewed.get(hour("b")).await.unwrap(), "Bearer a");
        tokio::time::advance(Duration::from_mins(59)).await;
        assert_eq!(renewed.get(outage()).await.unwrap(), "Bearer a");
        tokio::time::advance(Duration::from_secs(30)).await;
        assert_eq!(renewed.get(hour("c")).await.unwrap(), "Bearer c");
        tokio::time::advance(Duration::from_mins(61)).await;
        assert!(renewed.get(outage()).await.is_err());
    }
}
