//! The instance metadata service.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use http::{Method, Response};
use serde_json::json;

use super::keys::Keys;
use super::{REGION, VPC};
use crate::cloud::{Request, text_reply};

const ROLE: &str = "worker-role";

pub struct Metadata {
    pub demands_token: bool,
    pub role_lifetime: Duration,
    /// IMDSv2 tokens, and when each ends.
    sessions: HashMap<String, Instant>,
}

impl Default for Metadata {
    fn default() -> Self {
        Self { demands_token: true, role_lifetime: Duration::from_hours(6), sessions: HashMap::new() }
    }
}

/// `token`, or the path below `meta-data/`.
pub fn item(request: &Request) -> Option<&str> {
    request.path.strip_prefix("/latest/meta-data/").or_else(|| request.path.strip_prefix("/latest/api/"))
}

impl Metadata {
    pub fn end_sessions(&mut self) {
        self.sessions.values_mut().for_each(|end| *end = Instant::now());
    }

    /// Each read of the role's credentials gets a new key.
    pub fn answer(&mut self, item: &str, request: &Request, keys: &mut Keys) -> Response<String> {
        if item == "token" {
            return self.open_session(request);
        }
        match request.header("x-aliyun-ecs-metadata-token") {
            None if self.demands_token => return text_reply(403, "Forbidden"),
            Some(token) if self.sessions.get(token).is_none_or(|end| *end <= Instant::now()) => {
                return text_reply(401, "Unauthorized");
            }
            _ => {}
        }
        let text = match item {
            "region-id" => REGION.to_owned(),
            "zone-id" => format!("{REGION}-a"),
            "vpc-id" => VPC.to_owned(),
            "vswitch-id" => "vsw-a".to_owned(),
            "ram/security-credentials" | "ram/security-credentials/" => ROLE.to_owned(),
            _ if item.strip_prefix("ram/security-credentials/") == Some(ROLE) => {
                let key = keys.issue(Some(self.role_lifetime));
                let credentials = json!({
                    "AccessKeyId": key.id, "AccessKeySecret": key.secret, "SecurityToken": key.token,
                    "Expiration": key.expiration(), "Code": "Success",
                });
                format!("{credentials:#}")
            }
            _ => return text_reply(404, "Not Found"),
        };
        text_reply(200, text)
    }

    fn open_session(&mut self, request: &Request) -> Response<String> {
        let seconds = request.header("x-aliyun-ecs-metadata-token-ttl-seconds").and_then(|text| text.parse().ok());
        let Some(seconds @ 1..=21600) = seconds.filter(|_| request.method == Method::PUT) else {
            return text_reply(400, "Bad Request");
        };
        let token = format!("labsession-{}", self.sessions.len());
        self.sessions.insert(token.clone(), Instant::now() + Duration::from_secs(seconds));
        text_reply(200, token)
    }
}
