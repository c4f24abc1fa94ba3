//! What both clouds' HTTP clients have in common.

use reqwest::{Client, ClientBuilder, Proxy, Response, redirect::Policy};

use crate::runtime::client::proxy_to;

/// A Compute instance may carry 512 KiB of metadata, and a target pool names thousands of instances.
pub const MAX_REPLY_BYTES: usize = 16 << 20;

/// Follows no redirect, since the next host would be handed the credential. It takes the proxy that Go would.
pub fn builder() -> ClientBuilder {
    Client::builder().redirect(Policy::none()).proxy(Proxy::custom(|url| proxy_to(&url.as_str().parse().ok()?)))
}

/// `None` if it is larger than [`MAX_REPLY_BYTES`].
pub async fn body(mut reply: Response) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await? {
        if body.len() + chunk.len() > MAX_REPLY_BYTES {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}
