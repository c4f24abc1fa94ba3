//! HTTP, for the API and for the metadata service.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use reqwest::{Client, Proxy, Response};

use crate::cloud::http;

const TIMEOUT: Duration = Duration::from_secs(20);

pub fn http_client(variable: impl Fn(&str) -> Option<String>) -> Result<Client> {
    for name in ["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"] {
        // The parser's error would show the proxy's password.
        ensure!(variable(name).is_none_or(|url| Proxy::all(url).is_ok()), "{name} must be a URL");
    }
    let builder = http::builder().timeout(TIMEOUT).pool_idle_timeout(Duration::from_secs(30));
    builder.build().context("set up HTTPS, which needs a CA bundle")
}

pub async fn read_body(reply: Response) -> Result<Vec<u8>, String> {
    http::body(reply).await.map_err(describe)?.ok_or_else(|| "the reply is too large".into())
}

/// Leaves out the URL, which holds the signature and the token.
pub fn describe(error: reqwest::Error) -> String {
    format!("{:#}", anyhow::Error::new(error.without_url()))
}
