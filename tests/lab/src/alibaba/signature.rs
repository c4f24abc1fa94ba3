//! The two schemes by which a caller signs a request: V1 in its parameters, V3 in its headers.

use aws_lc_rs::hmac::{self, HMAC_SHA1_FOR_LEGACY_USE_ONLY, HMAC_SHA256};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::params::Params;
use crate::cloud::Request;
use crate::digest::sha256_hex;

const V3: &str = "ACS3-HMAC-SHA256";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// What a request says of itself, whichever the scheme. A field that it lacks is empty.
pub struct Claims {
    pub action: String,
    pub version: String,
    pub key_id: String,
    pub token: String,
    pub time: String,
    pub nonce: String,
}

impl Claims {
    pub fn of(request: &Request, params: &Params) -> Self {
        let key_id = authorization(request, "Credential");
        let field = |parameter, header| match key_id {
            Some(_) => request.header(header).unwrap_or_default().to_owned(),
            None => params.text(parameter),
        };
        Self {
            action: field("Action", "x-acs-action"),
            version: field("Version", "x-acs-version"),
            key_id: key_id.map_or_else(|| params.text("AccessKeyId"), str::to_owned),
            token: field("SecurityToken", "x-acs-security-token"),
            time: field("Timestamp", "x-acs-date"),
            nonce: field("SignatureNonce", "x-acs-signature-nonce"),
        }
    }
}

/// Those of the query, and of the body if it is a form.
pub fn parameters(request: &Request) -> Params {
    let is_form = request.header("content-type").is_some_and(|kind| kind.contains("x-www-form-urlencoded"));
    Params(request.query.iter().cloned().chain(if is_form { request.form() } else { Vec::new() }).collect())
}

pub fn is_signed_with(request: &Request, secret: &str) -> bool {
    match authorization(request, "Signature") {
        Some(signature) => v3(request, secret).is_some_and(|expected| expected == signature),
        None => is_v1_signed(request, secret),
    }
}

fn authorization<'a>(request: &'a Request, field: &str) -> Option<&'a str> {
    let mut fields = request.header("authorization")?.strip_prefix(V3)?.trim_start().split(',');
    fields.find_map(|pair| pair.strip_prefix(field)?.strip_prefix('='))
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

fn canonical(params: &Params) -> String {
    params.0.iter().map(|(name, value)| format!("{}={}", encode(name), encode(value))).collect::<Vec<_>>().join("&")
}

fn is_v1_signed(request: &Request, secret: &str) -> bool {
    let mut params = parameters(request);
    let signature = params.0.remove("Signature");
    let text = format!("{}&%2F&{}", request.method, encode(&canonical(&params)));
    let key = hmac::Key::new(HMAC_SHA1_FOR_LEGACY_USE_ONLY, format!("{secret}&").as_bytes());
    (params.get("SignatureMethod"), params.get("SignatureVersion")) == (Some("HMAC-SHA1"), Some("1.0"))
        && signature == Some(BASE64_STANDARD.encode(hmac::sign(&key, text.as_bytes())))
}

/// `None` if the request leaves out of its signature something that it must sign.
fn v3(request: &Request, secret: &str) -> Option<String> {
    let names = authorization(request, "SignedHeaders")?;
    let signed: Vec<_> = names.split(';').collect();
    let must_be_signed = |name: &&str| matches!(*name, "host" | "content-type") || name.starts_with("x-acs-");
    let mut mandatory = request.headers.keys().map(http::HeaderName::as_str).filter(must_be_signed);
    let body_hash = sha256_hex(&request.body);
    let is_complete = signed.is_sorted() && mandatory.all(|name| signed.contains(&name));
    if !is_complete || request.header("x-acs-content-sha256")? != body_hash {
        return None;
    }
    let line = |name: &&str| Some(format!("{name}:{}\n", request.header(name)?.trim()));
    let headers = signed.iter().map(line).collect::<Option<String>>()?;
    let query = canonical(&Params(request.query.iter().cloned().collect()));
    let text = [request.method.as_str(), &request.path, &query, &headers, names, &body_hash].join("\n");
    let key = hmac::Key::new(HMAC_SHA256, secret.as_bytes());
    Some(hex::encode(hmac::sign(&key, format!("{V3}\n{}", sha256_hex(text.as_bytes())).as_bytes())))
}
