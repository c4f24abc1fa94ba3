//! The `admission.k8s.io/v1` envelope. The object inside stays text until someone needs it.

use std::time::Duration;

use axum::{
    extract::Request,
    response::{IntoResponse as _, Response},
};
use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use http::{StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt as _, LengthLimitError, Limited};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{json, value::RawValue};
use tokio::time::timeout;

/// The API server takes 3 MiB, and the review of an update holds the object twice.
pub const MAX_BYTES: usize = 7 << 20;
/// The API server's own default for a whole call.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Review {
    uid: String,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub operation: String,
    pub dry_run: Option<bool>,
    object: Option<Box<RawValue>>,
    old_object: Option<Box<RawValue>>,
}

#[derive(Default)]
pub struct Admitted {
    pub patch: json_patch::Patch,
    pub warning: Option<String>,
}

/// The error is the text of a denial.
pub type Verdict = Result<Admitted, String>;

pub async fn read(request: Request) -> Result<Review, Response> {
    #[derive(Deserialize)]
    struct Envelope {
        request: Review,
    }
    let body = match timeout(READ_TIMEOUT, Limited::new(request.into_body(), MAX_BYTES).collect()).await {
        Ok(Ok(body)) => body.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(StatusCode::PAYLOAD_TOO_LARGE.into_response()),
        Ok(Err(_)) => return Err(StatusCode::BAD_REQUEST.into_response()),
        Err(_) => return Err(StatusCode::REQUEST_TIMEOUT.into_response()),
    };
    let malformed = |_| (StatusCode::BAD_REQUEST, "this is not an AdmissionReview with a request\n").into_response();
    serde_json::from_slice(&body).map(|Envelope { request }| request).map_err(malformed)
}

impl Review {
    pub fn object<T: DeserializeOwned>(&self) -> Result<T, String> {
        parse(self.object.as_deref().ok_or("the review holds no object")?)
    }

    pub fn old_object<T: DeserializeOwned>(&self) -> Result<Option<T>, String> {
        self.old_object.as_deref().map(parse).transpose()
    }

    pub fn answer(&self, verdict: Verdict) -> Response {
        let mut response = json!({ "uid": self.uid, "allowed": verdict.is_ok() });
        match verdict {
            Ok(Admitted { patch, warning }) => {
                if !patch.is_empty() {
                    response["patchType"] = json!("JSONPatch");
                    response["patch"] = json!(BASE64.encode(json!(patch).to_string()));
                }
                if let Some(warning) = warning {
                    response["warnings"] = json!([warning]);
                }
            }
            Err(message) => response["status"] = json!({ "code": 403, "reason": "Forbidden", "message": message }),
        }
        let review = json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response });
        ([(CONTENT_TYPE, "application/json")], review.to_string()).into_response()
    }
}

fn parse<T: DeserializeOwned>(object: &RawValue) -> Result<T, String> {
    serde_json::from_str(object.get()).map_err(|error| format!("cannot read the object: {error}"))
}
