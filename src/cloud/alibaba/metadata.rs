//! The instance's metadata service.

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::api;

const DEFAULT_ENDPOINT: &str = "http://100.100.100.200";
const TOKEN_LIFE: Duration = Duration::from_hours(6);
const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Metadata {
    http: reqwest::Client,
    base: String,
    uses_tokens: bool,
    /// The session token, and until when it is used.
    token: Mutex<Option<(String, Instant)>>,
}

impl Metadata {
    pub fn new(http: reqwest::Client, endpoint: Option<&str>, uses_tokens: bool) -> Self {
        let base = format!("{}/latest", endpoint.unwrap_or(DEFAULT_ENDPOINT).trim().trim_end_matches('/'));
        Self { http, base, uses_tokens, token: Mutex::default() }
    }

    pub async fn line(&self, path: &str) -> Result<String> {
        let line = self.text(path).await?.lines().next().unwrap_or_default().trim().to_owned();
        ensure!(!line.is_empty(), "the metadata service has no {path}");
        Ok(line)
    }

    pub async fn text(&self, path: &str) -> Result<String> {
        let mut request = self.http.get(format!("{}/meta-data/{path}", self.base));
        if self.uses_tokens {
            request = request.header("X-aliyun-ecs-metadata-token", self.token().await?);
        }
        // The service may have forgotten the token, so a failure costs it.
        let text = fetch(request).await.inspect_err(|_| *self.token.lock() = None);
        text.with_context(|| format!("read {path} from the metadata service"))
    }

    async fn token(&self) -> Result<String> {
        let held = self.token.lock().clone();
        if let Some((token, _)) = held.filter(|(_, until)| Instant::now() < *until) {
            return Ok(token);
        }
        let request = (self.http.put(format!("{}/api/token", self.base)))
            .header("X-aliyun-ecs-metadata-token-ttl-seconds", TOKEN_LIFE.as_secs())
            .header("content-length", 0);
        let token = fetch(request).await.context("get a token from the metadata service (see --enable-imdsv2)")?;
        let token = token.trim().to_owned();
        *self.token.lock() = Some((token.clone(), Instant::now() + TOKEN_LIFE / 2));
        Ok(token)
    }
}

async fn fetch(request: reqwest::RequestBuilder) -> Result<String> {
    let reply = request.timeout(TIMEOUT).send().await.map_err(|error| anyhow!(api::describe(error)))?;
    ensure!(reply.status().is_success(), "it answered {}", reply.status());
    let body = api::read_body(reply).await.map_err(|problem| anyhow!(problem))?;
    Ok(String::from_utf8_lossy(&body).into_owned())
}
