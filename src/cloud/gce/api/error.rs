//! Why a call failed, in the terms that callers branch on.

use std::time::Duration;

use http::StatusCode;
use serde::Deserialize;

const MAX_MESSAGE_BYTES: usize = 600;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    pub(super) retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum ErrorKind {
    /// Compute's own word that the resource, or one that the request names, does not exist.
    NotFound,
    AlreadyExists,
    InUse,
    /// Another operation on the resource is under way.
    NotReady,
    MemberAlreadyExists,
    MemberNotFound,
    /// The fingerprint is out of date: read the resource again.
    Stale,
    /// Too many calls. Google answers this with 403 too.
    RateLimited,
    /// Too many resources.
    QuotaExceeded,
    /// The account lacks a permission.
    Forbidden,
    Unauthenticated,
    /// Any other 400.
    Invalid,
    /// A server error or no answer. A write may have happened all the same.
    Unavailable,
    Other,
}

/// The `error` of a reply or of an operation.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Report {
    message: String,
    errors: Vec<Detail>,
    details: Vec<Detail>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Detail {
    /// In lower camel case in a reply.
    reason: String,
    /// In upper snake case in an operation.
    code: String,
    domain: String,
    message: String,
}

impl Error {
    pub(super) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let mut message: String = message.into();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self { kind, message, retry_after: None }
    }

    pub(super) fn refusal(status: StatusCode, body: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Envelope {
            error: Report,
        }

        if let Ok(Envelope { error }) = serde_json::from_slice(body) {
            return Self::of(status.as_u16(), &error);
        }
        // A proxy's page, or a wrong endpoint's, says nothing about a resource.
        let kind = match kind_of_status(status.as_u16()) {
            kind @ (ErrorKind::RateLimited | ErrorKind::Unauthenticated | ErrorKind::Unavailable) => kind,
            _ => ErrorKind::Other,
        };
        Self::new(kind, format!("the server answered {status}"))
    }

    pub(super) fn of(status: u16, report: &Report) -> Self {
        let all = || report.errors.iter().chain(&report.details);
        let message = [&report.message].into_iter().chain(all().map(|detail| &detail.message));
        let message = message.map(String::as_str).find(|text| !text.is_empty()).unwrap_or("the request failed");
        let kind = match all().find_map(Detail::kind).unwrap_or_else(|| kind_of_status(status)) {
            ErrorKind::NotFound if names_only_a_project(message) => ErrorKind::Other,
            // The Go program goes by these words alone.
            ErrorKind::Invalid if message.contains("being used by") => ErrorKind::InUse,
            kind => kind,
        };
        let reason = all().flat_map(|detail| [&detail.reason, &detail.code]).find(|text| !text.is_empty());
        Self::new(kind, format!("{message} ({status}{})", reason.map(|text| format!(" {text}")).unwrap_or_default()))
    }

    /// The cause alone: the outer layers quote the URL.
    pub(super) fn unanswered(error: reqwest::Error) -> Self {
        let host = error.url().and_then(|url| url.host_str()).unwrap_or("the server").to_owned();
        let error = anyhow::Error::from(error.without_url());
        Self::new(ErrorKind::Unavailable, format!("no answer from {host}: {}", error.root_cause()))
    }

    /// The reply's text is left out: it could hold a token.
    pub(super) fn unreadable(error: &serde_json::Error) -> Self {
        let kind = if error.is_eof() { ErrorKind::Unavailable } else { ErrorKind::Other };
        Self::new(kind, format!("cannot read the reply at byte {} of line {}", error.column(), error.line()))
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn is(&self, kind: ErrorKind) -> bool {
        self.kind == kind
    }

    /// Whether the same call may work later with nobody's help.
    pub fn is_passing(&self) -> bool {
        matches!(self.kind, ErrorKind::NotReady | ErrorKind::RateLimited | ErrorKind::Unavailable)
    }

    /// For the failure of a step on the way, such as getting a token, whose 404 or 403 is not the resource's.
    pub(super) fn during(self, step: &str) -> Self {
        let kind = if self.is_passing() { ErrorKind::Unavailable } else { ErrorKind::Other };
        Self { retry_after: self.retry_after, ..Self::new(kind, format!("{step}: {self}")) }
    }
}

impl Detail {
    fn kind(&self) -> Option<ErrorKind> {
        let reason = format!("{}{}", self.reason, self.code).replace('_', "").to_ascii_lowercase();
        Some(match reason.as_str() {
            "notfound" | "resourcenotfound" => ErrorKind::NotFound,
            "alreadyexists" | "resourcealreadyexists" => ErrorKind::AlreadyExists,
            "resourceinusebyanotherresource" => ErrorKind::InUse,
            "resourcenotready" => ErrorKind::NotReady,
            "memberalreadyexists" => ErrorKind::MemberAlreadyExists,
            "membernotfound" => ErrorKind::MemberNotFound,
            "conditionnotmet" => ErrorKind::Stale,
            "quotaexceeded" => ErrorKind::QuotaExceeded,
            // Such as `userRateLimitExceeded` and `RESOURCE_OPERATION_RATE_EXCEEDED`.
            _ if reason.ends_with("ratelimitexceeded") || reason.ends_with("rateexceeded") => ErrorKind::RateLimited,
            // A daily limit, or an API that is turned off: a 403, yet no missing permission.
            _ if self.domain == "usageLimits" => ErrorKind::QuotaExceeded,
            _ => return None,
        })
    }
}

fn kind_of_status(status: u16) -> ErrorKind {
    match status {
        400 => ErrorKind::Invalid,
        401 => ErrorKind::Unauthenticated,
        403 => ErrorKind::Forbidden,
        404 => ErrorKind::NotFound,
        409 => ErrorKind::AlreadyExists,
        412 => ErrorKind::Stale,
        429 => ErrorKind::RateLimited,
        408 | 500 | 502..=504 => ErrorKind::Unavailable,
        _ => ErrorKind::Other,
    }
}

/// A mistyped project is a 404 as well, and must not read as if everything in it were gone.
fn names_only_a_project(message: &str) -> bool {
    let resource = message.split('\'').nth(1).and_then(|quoted| quoted.strip_prefix("projects/"));
    resource.is_some_and(|rest| !rest.contains('/'))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{ErrorKind::*, *};

    #[test]
    fn the_reason_decides_before_the_status() {
        for (status, reason, kind) in [
            (403, "rateLimitExceeded", RateLimited),
            (403, "userRateLimitExceeded", RateLimited),
            (403, "RESOURCE_OPERATION_RATE_EXCEEDED", RateLimited),
            (403, "QUOTA_EXCEEDED", QuotaExceeded),
            (403, "forbidden", Forbidden),
            (400, "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE", InUse),
            (400, "resourceNotReady", NotReady),
            (400, "invalid", Invalid),
            (412, "conditionNotMet", Stale),
            (503, "backendError", Unavailable),
        ] {
            let body = json!({ "error": { "code": status, "errors": [{ "reason": reason }] } }).to_string();
            assert_eq!(Error::refusal(StatusCode::from_u16(status).unwrap(), body.as_bytes()).kind, kind, "{reason}");
        }
    }

    #[test]
    fn a_resource_in_use_is_known_without_a_reason_too() {
        let body = json!({ "error": { "message": "The group 'g' is already being used by 'b'" } }).to_string();
        assert_eq!(Error::refusal(StatusCode::BAD_REQUEST, body.as_bytes()).kind, InUse);
    }

    #[test]
    fn only_computes_word_on_a_resource_means_that_it_is_gone() {
        let missing = |what: &str| json!({ "error": { "message": format!("The resource '{what}' was not found") } });
        for (body, kind) in [
            (missing("projects/p/zones/z/instances/n").to_string(), NotFound),
            (missing("projects/p").to_string(), Other),
            ("<html>Not Found</html>".into(), Other),
        ] {
            assert_eq!(Error::refusal(StatusCode::NOT_FOUND, body.as_bytes()).kind, kind, "{body}");
        }
    }
}
