use http::StatusCode;
use kube::core::Status;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The server, or something in front of it, said no.
    #[error("{message}")]
    Refused { code: StatusCode, message: String },
    /// No answer came. A write may have happened all the same.
    #[error("no answer from {host}: {cause}")]
    Unanswered { host: String, cause: String },
    /// The reply's text is left out: it could be a Secret.
    #[error("cannot read the server's reply as {expected} (at byte {column} of line {line})")]
    Unreadable { expected: &'static str, line: usize, column: usize },
    #[error("{0:?} cannot be a name: it must not be empty, '.' or '..', nor hold '/' or '%'")]
    BadName(String),
    #[error("cannot act as the service account {account}: {cause}")]
    NoToken { account: String, cause: String },
    #[error(transparent)]
    ReadOnly(#[from] crate::runtime::read_only::Refusal),
}

impl Error {
    pub fn refusal(code: StatusCode, body: &[u8]) -> Self {
        match serde_json::from_slice::<Status>(body) {
            Ok(status) if !status.message.is_empty() => {
                let code = StatusCode::from_u16(status.code).unwrap_or(code);
                Self::Refused { code, message: status.message }
            }
            _ => Self::Refused { code, message: format!("the server answered {code}") },
        }
    }

    pub fn unreadable<T>(error: &serde_json::Error) -> Self {
        Self::Unreadable { expected: std::any::type_name::<T>(), line: error.line(), column: error.column() }
    }

    pub fn code(&self) -> Option<StatusCode> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(StatusCode::NOT_FOUND)
    }

    /// The object changed since it was read, exists already, or has fields that another manager owns.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(StatusCode::CONFLICT)
    }

    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(StatusCode::FORBIDDEN)
    }

    pub fn is_unauthorized(&self) -> bool {
        self.code() == Some(StatusCode::UNAUTHORIZED)
    }
}
