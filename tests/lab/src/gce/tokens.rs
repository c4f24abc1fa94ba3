//! Who issues bearer tokens, and which of them Compute accepts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::Response;
use serde_json::{Value, json};

use super::PROJECT;
use super::cloud::Shared;
use super::errors::{self, Outcome};
use super::store::timestamp;
use crate::cloud::{Call, Order, Refusal, Request, json_reply};
use crate::object::text;

const REFRESH_TOKEN: &str = "1//lab-refresh-token";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TokenSource {
    Metadata,
    /// The `token-url` of gce.conf.
    Url,
    /// An exchange for a refresh token, a signed assertion or a federated token.
    OAuth,
    /// A JWT that a service account's key has signed.
    SelfSigned,
}

pub struct Tokens {
    pub lifetime: Duration,
    pub used: BTreeSet<TokenSource>,
    issued: BTreeMap<String, (TokenSource, SystemTime)>,
    public_keys: Vec<Vec<u8>>,
}

impl Default for Tokens {
    fn default() -> Self {
        let lifetime = Duration::from_secs(3599);
        Self { lifetime, used: BTreeSet::new(), issued: BTreeMap::new(), public_keys: Vec::new() }
    }
}

impl Tokens {
    pub fn issue(&mut self, source: TokenSource) -> String {
        let token = format!("ya29.lab-{:032x}", fastrand::u128(..));
        self.issued.insert(token.clone(), (source, SystemTime::now() + self.lifetime));
        token
    }

    /// A new token, as OAuth replies with it.
    pub fn grant(&mut self, source: TokenSource) -> Value {
        json!({"access_token": self.issue(source), "expires_in": self.lifetime.as_secs(), "token_type": "Bearer"})
    }

    pub fn issued(&self) -> Vec<String> {
        self.issued.keys().cloned().collect()
    }

    pub fn revoke(&mut self) {
        self.issued.values_mut().for_each(|(_, expiry)| *expiry = UNIX_EPOCH);
    }

    pub fn accept(&mut self, request: &Request) -> Outcome<()> {
        let source = self.source_of(request)?;
        self.used.insert(source);
        Ok(())
    }

    fn source_of(&self, request: &Request) -> Outcome<TokenSource> {
        let token = request.header("authorization").and_then(|it| it.strip_prefix("Bearer ")).unwrap_or_default();
        let issued =
            self.issued.get(token).filter(|(_, expiry)| SystemTime::now() < *expiry).map(|(source, _)| *source);
        let source = issued.or_else(|| self.verify(token).map(|()| TokenSource::SelfSigned));
        source.ok_or_else(|| Refusal::new(401, "authError", "Request had invalid authentication credentials."))
    }

    fn verify(&self, jwt: &str) -> Option<()> {
        let decode = |part: &str| BASE64_URL_SAFE_NO_PAD.decode(part.trim_end_matches('=')).ok();
        let (signed, signature) = jwt.rsplit_once('.')?;
        let claims: Value = serde_json::from_slice(&decode(signed.split_once('.')?.1)?).ok()?;
        let signature = decode(signature)?;
        let mut keys = self.public_keys.iter().map(|key| UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key));
        let is_signed = keys.any(|key| key.verify(signed.as_bytes(), &signature).is_ok());
        let is_current = SystemTime::now() < UNIX_EPOCH + Duration::from_secs(claims["exp"].as_u64()?);
        let is_for_compute =
            text(&claims["scope"]).split(' ').any(|it| it.ends_with("/cloud-platform") || it.ends_with("/compute"))
                || text(&claims["aud"]).starts_with("https://compute.");
        (is_signed && is_current && is_for_compute).then_some(())
    }

    pub fn service_account_key(&mut self, url: &str) -> Result<Value> {
        let key = KeyPair::generate(KeySize::Rsa2048)?;
        self.public_keys.push(key.public_key().as_ref().to_vec());
        Ok(json!({
            "type": "service_account",
            "project_id": PROJECT,
            "private_key_id": "lab-key",
            "private_key": pem::encode(&pem::Pem::new("PRIVATE KEY", key.as_der()?.as_ref())).replace('\r', ""),
            "client_email": format!("manager@{PROJECT}.iam.gserviceaccount.com"),
            "client_id": "1",
            "token_uri": format!("{url}/token/oauth"),
        }))
    }

    pub fn generate(&mut self, request: &Request) -> Outcome<Value> {
        if self.source_of(request)? != TokenSource::Metadata {
            return Err(Refusal::new(403, "forbidden", "Only the instance's own account may ask."));
        }
        Ok(
            json!({"accessToken": self.issue(TokenSource::Url), "expireTime": timestamp(SystemTime::now() + self.lifetime)}),
        )
    }

    fn exchange(&mut self, form: &Value) -> Response<String> {
        let is_granted = match text(&form["grant_type"]).trim_start_matches("urn:ietf:params:oauth:grant-type:") {
            "refresh_token" => form["refresh_token"] == REFRESH_TOKEN,
            "jwt-bearer" => self.verify(text(&form["assertion"])).is_some(),
            "token-exchange" => !text(&form["subject_token"]).is_empty(),
            _ => false,
        };
        if !is_granted {
            return json_reply(400, &json!({"error": "invalid_grant"}));
        }
        let mut grant = self.grant(TokenSource::OAuth);
        grant["issued_token_type"] = "urn:ietf:params:oauth:token-type:access_token".into();
        json_reply(200, &grant)
    }
}

pub fn user_credentials(url: &str) -> Value {
    json!({
        "type": "authorized_user",
        "client_id": "lab.apps.googleusercontent.com",
        "client_secret": "lab-client-secret",
        "refresh_token": REFRESH_TOKEN,
        "token_uri": format!("{url}/token/oauth"),
    })
}

pub fn federated_credentials(url: &str, token_file: &Path) -> Value {
    json!({
        "type": "external_account",
        "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/lab/providers/lab",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": format!("{url}/token/oauth"),
        "credential_source": {"file": token_file, "format": {"type": "text"}},
    })
}

pub async fn answer(shared: &Shared, request: &Request) -> Option<Response<String>> {
    let is_oauth = request.path == "/token/oauth";
    let body = Value::from(String::from_utf8_lossy(&request.body));
    let call = Call::new(if is_oauth { "token.oauth" } else { "token.url" }, "", false, body);
    let answer = |order| async move {
        let tokens = &mut shared.state().tokens;
        match order {
            Order::Refuse(refusal) | Order::FailLater(refusal) => errors::reply(Err(refusal)),
            Order::Proceed if request.method != "POST" => errors::reply(Err(Refusal::new(405, "invalid", "Use POST."))),
            Order::Proceed if is_oauth => tokens.exchange(
                &serde_json::from_slice(&request.body).unwrap_or_else(|_| request.form().into_iter().collect()),
            ),
            Order::Proceed => errors::reply(tokens.generate(request)),
        }
    };
    shared.calls.serve(call, answer).await
}
