//! A service account to act as, with tokens that another client asks the API server for.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use http::HeaderValue;
use k8s_openapi::api::core::v1::ServiceAccount;
use serde::Deserialize;
use serde_json::json;
use tokio::{sync::Mutex, time::Instant};

use super::{Client, Error, Resource};

const ACCOUNTS: Resource = Resource::of::<ServiceAccount>();
const LIFE: Duration = Duration::from_hours(1);
/// A server may grant less than was asked for. The 401 that follows brings a new token too.
const RENEW_AFTER: Duration = Duration::from_mins(45);

pub struct Account {
    issuer: Client,
    namespace: &'static str,
    name: &'static str,
    token: Mutex<Option<(Instant, HeaderValue)>>,
}

impl Account {
    /// The account is created at its first use, if need be.
    pub fn new(issuer: Client, namespace: &'static str, name: &'static str) -> Arc<Self> {
        Arc::new(Self { issuer, namespace, name, token: Mutex::default() })
    }

    /// The value of `Authorization`. Boxed, because one client's request waits for another's here.
    pub(super) fn bearer(&self) -> BoxFuture<'_, Result<HeaderValue, Error>> {
        Box::pin(async {
            let mut token = self.token.lock().await;
            if let Some((_, header)) = token.as_ref().filter(|(issued, _)| issued.elapsed() < RENEW_AFTER) {
                return Ok(header.clone());
            }
            let Self { namespace, name, .. } = self;
            // The refusal must not pass for one of the request that needed the token.
            let explain =
                |error| Error::NoToken { account: format!("{namespace}/{name}"), cause: format!("{error:#}") };
            Ok(token.insert((Instant::now(), self.issue().await.map_err(explain)?)).1.clone())
        })
    }

    pub(super) async fn discard_token(&self) {
        *self.token.lock().await = None;
    }

    async fn issue(&self) -> anyhow::Result<HeaderValue> {
        let request = || self.issuer.token(self.namespace, self.name, LIFE.as_secs());
        let issued = match request().await {
            Err(error) if error.is_not_found() => {
                let account = json!({ "metadata": { "name": self.name } });
                match self.issuer.create(&ACCOUNTS.collection(self.namespace), &account).await {
                    Err(error) if !error.is_conflict() => Err(error),
                    _ => request().await,
                }
            }
            other => other,
        };
        let mut header = HeaderValue::try_from(format!("Bearer {}", issued?.token))?;
        header.set_sensitive(true);
        Ok(header)
    }
}

/// Has no `Debug`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Issued {
    pub token: String,
    pub expiration_timestamp: String,
}

impl Client {
    pub async fn token(&self, namespace: &str, account: &str, seconds: u64) -> Result<Issued, Error> {
        #[derive(Deserialize)]
        struct Request {
            status: Issued,
        }

        let (path, spec) = (ACCOUNTS.object(namespace, account).join("token"), json!({ "expirationSeconds": seconds }));
        Ok(self.create(&path, &json!({ "spec": spec })).await?.parse::<Request>()?.status)
    }
}
