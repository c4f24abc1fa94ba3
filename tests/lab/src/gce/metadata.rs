//! The metadata server.

use std::collections::BTreeMap;

use http::{HeaderValue, Response};
use serde_json::Value;

use super::cloud::Shared;
use super::tokens::TokenSource;
use super::{NETWORK, PROJECT, PROJECT_NUMBER, ZONES};
use crate::cloud::{Call, Order, Request, json_reply, text_reply};

const TOKEN: &str = "instance/service-accounts/default/token";

pub fn defaults() -> BTreeMap<String, String> {
    [
        ("", "instance/\nproject/\n".to_owned()),
        ("project/project-id", PROJECT.to_owned()),
        ("project/numeric-project-id", PROJECT_NUMBER.to_owned()),
        ("instance/zone", format!("projects/{PROJECT_NUMBER}/zones/{}", ZONES[0])),
        ("instance/hostname", format!("demo-control-plane.c.{PROJECT}.internal")),
        ("instance/network-interfaces/0/network", format!("projects/{PROJECT_NUMBER}/networks/{NETWORK}")),
        ("instance/service-accounts/default/email", format!("{PROJECT_NUMBER}-compute@developer.gserviceaccount.com")),
    ]
    .map(|(key, value)| (key.to_owned(), value))
    .into()
}

pub async fn answer(shared: &Shared, request: &Request) -> Option<Response<String>> {
    let key = request.path.trim_start_matches("/computeMetadata/v1").trim_start_matches('/');
    let call = Call::new(if key == TOKEN { "token.metadata" } else { "metadata.get" }, key, false, Value::Null);
    let answer = |order| async move {
        let mut state = shared.state();
        let mut reply = match order {
            Order::Refuse(refusal) | Order::FailLater(refusal) => text_reply(refusal.status, refusal.message),
            Order::Proceed if request.origin.is_some() => text_reply(403, "The request came through a proxy."),
            Order::Proceed if request.header("metadata-flavor") != Some("Google") => {
                text_reply(403, "Missing Metadata-Flavor:Google header.")
            }
            Order::Proceed if key == TOKEN => json_reply(200, &state.tokens.grant(TokenSource::Metadata)),
            Order::Proceed => {
                state.metadata.get(key).map_or_else(|| text_reply(404, "Not Found"), |it| text_reply(200, it))
            }
        };
        reply.headers_mut().insert("metadata-flavor", HeaderValue::from_static("Google"));
        reply
    };
    shared.calls.serve(call, answer).await
}
