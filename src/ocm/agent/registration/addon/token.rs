//! Service account tokens from the hub, for add-ons.

use anyhow::{Context as _, Result};
use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use crate::runtime::{
    client::Client,
    conditions::{Condition, Conditions as _, Truth},
};

pub const KEY: &str = "token";

/// What a token says of itself. Only the hub checks its signature.
pub struct Claims {
    pub issued: Timestamp,
    pub expires: Timestamp,
    pub account_uid: String,
}

impl Claims {
    pub fn of(token: &[u8]) -> Option<Self> {
        let payload = URL_SAFE_NO_PAD.decode(token.split(|byte| *byte == b'.').nth(1)?).ok()?;
        let claims: Value = serde_json::from_slice(&payload).ok()?;
        let time = |name: &str| Timestamp::from_second(claims[name].as_i64()?).ok();
        let account_uid = claims["kubernetes.io"]["serviceaccount"]["uid"].as_str()?.into();
        Some(Self { issued: time("iat")?, expires: time("exp")?, account_uid })
    }
}

/// The account that the hub has prepared, or `None` while it has not.
pub fn ready_account_uid(conditions: &Vec<Condition>) -> Result<Option<&str>> {
    let Some(ready) = conditions.find("TokenInfrastructureReady").filter(|ready| ready.status == Truth::True) else {
        return Ok(None);
    };
    let uid = ready.message.split_once("UID: ").and_then(|(_, rest)| rest.split_once(')'));
    Ok(Some(uid.context("the message of condition TokenInfrastructureReady has no (UID: …)")?.0))
}

pub async fn request(hub: &Client, cluster: &str, addon: &str, seconds: u32) -> Result<(String, Claims)> {
    let account = format!("{addon}-agent");
    let issued = hub.token(cluster, &account, seconds.into()).await;
    let token = issued.with_context(|| format!("request a token for {cluster}/{account}"))?.token;
    let claims = Claims::of(token.as_bytes()).context("the hub's token is not a service account's JWT")?;
    Ok((token, claims))
}

pub fn condition(outcome: Result<&Claims, String>) -> Condition {
    let (status, reason, message) = match outcome {
        Ok(claims) => (Truth::True, "AddonTokenRefreshed", format!("The token expires at {}", claims.expires)),
        Err(reason) => (Truth::False, "TokenCreationFailed", format!("No new token: {reason}")),
    };
    Condition::new("TokenRefreshed", status, reason, message)
}
