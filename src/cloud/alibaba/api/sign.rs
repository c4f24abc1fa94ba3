//! Alibaba Cloud's two request signatures.

use std::collections::BTreeMap;

use aws_lc_rs::hmac;
use base64::{Engine as _, engine::general_purpose::STANDARD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};

use super::{Call, Params, Product};
use crate::runtime::digest::sha256_hex;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const V3: &str = "ACS3-HMAC-SHA256";

#[derive(Clone, PartialEq)]
pub struct Key {
    pub id: String,
    pub secret: String,
    /// Comes with a temporary key.
    pub token: Option<String>,
}

/// What makes one try differ from the next.
pub struct Stamp {
    pub time: String,
    pub nonce: String,
}

pub struct Signed {
    pub query: String,
    pub headers: Headers,
    pub body: String,
}

type Headers = BTreeMap<&'static str, String>;

/// Each product is signed as the vendor's SDK for it signs: private clouds know no other way.
pub fn sign(call: &Call, host: &str, region: &str, key: &Key, stamp: Stamp) -> Signed {
    if matches!(call.product, Product::Ecs | Product::Vpc | Product::Slb) {
        let params = (Params::default().set("RegionId", region).and(call.params.clone()))
            .set("Action", call.action)
            .set("Version", call.product.version())
            .set("Format", "JSON")
            .set("AccessKeyId", &key.id)
            .maybe("SecurityToken", key.token.as_ref())
            .set("Timestamp", stamp.time)
            .set("SignatureNonce", stamp.nonce)
            .set("SignatureMethod", "HMAC-SHA1")
            .set("SignatureVersion", "1.0");
        let query = canonical(params.iter());
        let query = format!("{query}&Signature={}", encode(&signature_v1(&query, &key.secret)));
        let headers = Headers::from([("content-length", "0".into())]);
        return Signed { query, headers, body: String::new() };
    }

    let part = |in_query| canonical(call.params.iter().filter(|(name, _)| call.is_in_query(name) == in_query));
    let (query, body) = (part(true), part(false));
    let mut headers = Headers::from([
        ("host", host.into()),
        ("x-acs-action", call.action.into()),
        ("x-acs-version", call.product.version().into()),
        ("x-acs-date", stamp.time),
        ("x-acs-signature-nonce", stamp.nonce),
        ("x-acs-content-sha256", sha256_hex(body.as_bytes())),
    ]);
    headers.extend(key.token.clone().map(|token| ("x-acs-security-token", token)));
    headers.extend((!body.is_empty()).then(|| ("content-type", "application/x-www-form-urlencoded".into())));
    headers.insert("authorization", authorization_v3(&query, &headers, &body, key));
    headers.insert("content-length", body.len().to_string());
    Signed { query, headers, body }
}

pub fn encode(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, RESERVED)
}

fn canonical<'a>(sorted: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    sorted.map(|(name, value)| format!("{}={}", encode(name), encode(value))).collect::<Vec<_>>().join("&")
}

fn signature_v1(query: &str, secret: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, format!("{secret}&").as_bytes());
    STANDARD.encode(hmac::sign(&key, format!("POST&%2F&{}", encode(query)).as_bytes()))
}

fn authorization_v3(query: &str, headers: &Headers, body: &str, key: &Key) -> String {
    let names = headers.keys().copied().collect::<Vec<_>>().join(";");
    let lines = headers.iter().map(|(name, value)| format!("{name}:{}", value.trim())).collect::<Vec<_>>().join("\n");
    let request = format!("POST\n/\n{query}\n{lines}\n\n{names}\n{}", sha256_hex(body.as_bytes()));
    let text = format!("{V3}\n{}", sha256_hex(request.as_bytes()));
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.secret.as_bytes()), text.as_bytes());
    format!("{V3} Credential={},SignedHeaders={names},Signature={}", key.id, hex::encode(signature))
}

#[cfg(test)]
mod tests {
    //! The expected signatures are those that the vendor's Go SDKs gave for the same requests, with made-up keys.

    use super::*;

    #[test]
    fn version_1_agrees_with_the_vendors_sdk() {
        let call = (Product::Slb.call("TagResources").list("ResourceId", ["lb-000001"]))
            .set("ResourceType", "instance")
            .set("SignatureType", "")
            .tags([("empty", ""), ("team", "a b*~é")]);
        let key = Key { id: "EXAMPLEKEYID".into(), secret: "example/secret+key".into(), token: None };
        let stamp = Stamp { time: "2026-12-25T17:13:01Z".into(), nonce: "baeefca1ff978f6440cde8c16b275221".into() };
        let query = sign(&call, "unused", "cn-hangzhou", &key, stamp).query;
        assert!(query.ends_with("&Signature=H2EGhoAc8G8UeH%2B9UbpFSMZM2H0%3D"), "{query}");
    }

    #[test]
    fn version_3_agrees_with_the_vendors_sdk() {
        let call = (Product::Nlb.call("ListServerGroups").set("MaxResults", 100).set("NextToken", ""))
            .tags([("kubernetes.do.not.delete", "a23a48bee447d484d91c7b5ca51f1ba5"), ("ack.aliyun.com", "c0ffee")]);
        let token = Some("example+sts/token= ~*".into());
        let key = Key { id: "STS.EXAMPLEKEYID".into(), secret: "example-role-secret".into(), token };
        let stamp = Stamp { time: "2026-12-25T17:37:09Z".into(), nonce: "63f5c1f353ab568ab71103159689898f".into() };
        let Signed { query, mut headers, body } = sign(&call, "127.0.0.1:36399", "cn-hangzhou", &key, stamp);
        assert_eq!(body, "MaxResults=100&NextToken=");

        // The SDK signs two headers more, which the API does not ask for.
        headers.retain(|name, _| !["authorization", "content-length"].contains(name));
        headers.extend([("x-acs-accesskey-id", key.id.clone()), ("x-acs-credentials-provider", "static_sts".into())]);
        let authorization = authorization_v3(&query, &headers, &body, &key);
        assert!(authorization.ends_with("e01556dc06dd6cad54a83cff1e33735712a69662dbc922d9a33689621ab63e95"));
    }
}
