//! Why a call failed. No variant holds a URL or a header, since those carry the signature and the token.

/// Refusals that pass by themselves, because another change to the same resource is still under way.
const BUSY: [&str; 7] =
    ["conflict", "incorrectstatus", "configuring", "processing", "busy", "serviceisstopping", "incorrectroute"];
/// These hold one of those words, and last.
const LASTING: [&str; 2] = ["conflict.port", "cidr"];

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{action}: {code}: {message} (request {request_id})")]
    Refused { action: &'static str, status: u16, code: String, message: String, request_id: String },
    /// A write may have worked all the same.
    #[error("{action}: {problem}")]
    Unanswered { action: &'static str, problem: String },
}

impl Error {
    pub(super) fn unanswered(action: &'static str, problem: impl Into<String>) -> Self {
        Self::Unanswered { action, problem: problem.into() }
    }

    /// The cloud's own code, or nothing.
    pub fn code(&self) -> &str {
        match self {
            Self::Refused { code, .. } => code,
            Self::Unanswered { .. } => "",
        }
    }

    /// Whether the code holds one of `parts`, in any letter case. The cloud's products do not agree on that.
    pub fn is(&self, parts: &[&str]) -> bool {
        let code = self.code().to_ascii_lowercase();
        parts.iter().any(|part| code.contains(&part.to_ascii_lowercase()))
    }

    /// Whether it is certain that the call changed nothing.
    pub fn is_definite(&self) -> bool {
        matches!(self, Self::Refused { status: ..500, .. })
    }

    /// Whether the account may not make such a call at all.
    pub fn is_denial(&self) -> bool {
        self.is(&["Forbidden", "NoPermission", "Unauthorized", "InvalidAction"])
    }

    pub(super) fn is_throttling(&self) -> bool {
        self.is(&["throttling"]) || matches!(self, Self::Refused { status: 429, .. })
    }

    pub(super) fn is_busy(&self) -> bool {
        self.is(&BUSY) && !self.is(&LASTING)
    }

    pub fn blames_the_key(&self) -> bool {
        self.is(&["InvalidSecurityToken", "InvalidAccessKeyId", "SignatureDoesNotMatch"])
    }
}
