//! Compute's errors, in a reply and in an operation.

use std::fmt::Display;

use http::Response;
use serde_json::{Value, json};

use crate::cloud::{Refusal, json_reply};

pub type Outcome<T> = Result<T, Refusal>;

pub const ALREADY_EXISTS: &str = "alreadyExists";
pub const IN_USE: &str = "resourceInUseByAnotherResource";

pub fn not_found(path: impl Display) -> Refusal {
    Refusal::new(404, "notFound", format!("The resource '{path}' was not found"))
}

pub fn already_exists(path: impl Display) -> Refusal {
    Refusal::new(409, ALREADY_EXISTS, format!("The resource '{path}' already exists"))
}

pub fn in_use(path: &str, user: &str) -> Refusal {
    Refusal::new(400, IN_USE, format!("The resource '{path}' is already being used by '{user}'"))
}

pub fn not_ready(path: &str) -> Refusal {
    Refusal::new(400, "resourceNotReady", format!("The resource '{path}' is not ready"))
}

pub fn invalid(field: &str, value: impl Display, problem: &str) -> Refusal {
    Refusal::new(400, "invalid", format!("Invalid value for field '{field}': '{value}'. {problem}"))
}

/// Refuses a resource's `field` unless a rule holds.
pub fn require(holds: bool, resource: &Value, field: &str, problem: &str) -> Outcome<()> {
    if holds {
        return Ok(());
    }
    let value = resource[field].as_str().map_or_else(|| resource[field].to_string(), String::from);
    Err(invalid(&format!("resource.{field}"), value, problem))
}

pub fn reply(outcome: Outcome<Value>) -> Response<String> {
    match outcome {
        Ok(body) => json_reply(200, &body),
        Err(Refusal { status, code, message }) => {
            let domain =
                if matches!(code.as_str(), "rateLimitExceeded" | "quotaExceeded") { "usageLimits" } else { "global" };
            let errors = json!([{"message": message, "domain": domain, "reason": code}]);
            json_reply(status, &json!({"error": {"code": status, "message": message, "errors": errors}}))
        }
    }
}

/// The fields of a failed operation, which has other words for the same errors.
pub fn in_operation(Refusal { status, code, message }: &Refusal) -> Value {
    let code = match code.as_str() {
        "notFound" => "RESOURCE_NOT_FOUND".to_owned(),
        ALREADY_EXISTS => "RESOURCE_ALREADY_EXISTS".to_owned(),
        "invalid" => "INVALID_FIELD_VALUE".to_owned(),
        "forbidden" => "PERMISSIONS_ERROR".to_owned(),
        shouted if !shouted.contains(char::is_lowercase) => shouted.to_owned(),
        camel => {
            camel.chars().flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain(c.to_uppercase())).collect()
        }
    };
    let reason = http::StatusCode::from_u16(*status).ok().and_then(|status| status.canonical_reason());
    json!({
        "httpErrorStatusCode": status,
        "httpErrorMessage": reason.unwrap_or_default().to_uppercase(),
        "error": {"errors": [{"code": code, "message": message}]},
    })
}
