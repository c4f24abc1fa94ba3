//! What a check comes to.

use std::fmt::Display;

use serde::Serialize;

use crate::runtime::client;

/// More than this would bury the rest of the line.
const MOST_LISTED: usize = 20;

/// In the order of how much they matter.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Nothing is known, for good or ill.
    Skipped,
    Warning,
    Failed,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub status: Status,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

/// The error is the finding of a check that ends early.
pub type Outcome<T = Finding> = Result<T, Finding>;

impl Finding {
    pub fn ok(detail: impl Into<String>) -> Self {
        Self::new(Status::Ok, &detail.into(), None)
    }

    pub fn skipped(reason: impl Into<String>) -> Self {
        Self::new(Status::Skipped, &reason.into(), None)
    }

    pub fn warning(detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Status::Warning, &detail.into(), Some(&fix.into()))
    }

    pub fn failed(detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Status::Failed, &detail.into(), Some(&fix.into()))
    }

    fn new(status: Status, detail: &str, fix: Option<&str>) -> Self {
        Self { status, detail: printable(detail), fix: fix.map(printable) }
    }

    /// The gravest of several findings, as one. `None` if there are none.
    pub fn gravest(findings: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut findings: Vec<_> = findings.into_iter().collect();
        let status = findings.iter().map(|finding| finding.status).max()?;
        findings.retain(|finding| finding.status == status);
        let fix = Some(listed(findings.iter().flat_map(|finding| &finding.fix), "; ")).filter(|fix| !fix.is_empty());
        Some(Self { status, detail: listed(findings.iter().map(|finding| &finding.detail), "; "), fix })
    }
}

/// A read that the caller may not make says nothing about the role.
impl From<client::Error> for Finding {
    fn from(error: client::Error) -> Self {
        if error.is_forbidden() {
            Self::skipped(format!("run it with more rights to see: {error}"))
        } else {
            Self::failed(error.to_string(), "look into the API server's health, and run again")
        }
    }
}

pub trait OrFix<T> {
    /// Makes a failure of the error.
    fn or_fix(self, fix: &str) -> Outcome<T>;
}

impl<T, E: Into<anyhow::Error>> OrFix<T> for Result<T, E> {
    fn or_fix(self, fix: &str) -> Outcome<T> {
        self.map_err(|error| Finding::failed(format!("{:#}", error.into()), fix))
    }
}

/// Joins the items, without repeats, and counts those that are too many.
pub fn listed(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    let mut seen = std::collections::HashSet::new();
    let mut items: Vec<_> =
        items.into_iter().map(|item| item.to_string()).filter(|it| seen.insert(it.clone())).collect();
    if items.len() > MOST_LISTED {
        let rest = items.split_off(MOST_LISTED).len();
        items.push(format!("and {rest} more"));
    }
    items.join(separator)
}

/// Servers and objects supply parts of the text. It must stay one line, steer no terminal, and hold no URL's password.
fn printable(text: &str) -> String {
    let without_password = |word: &str| {
        let (scheme, rest) = word.split_at(word.find("://").map_or(0, |at| at + 3));
        match rest.rsplit_once('@') {
            Some((user, host)) if user.contains(':') && !user.starts_with("system:") => format!("{scheme}{host}"),
            _ => word.to_owned(),
        }
    };
    let words = text.split(|character: char| character.is_whitespace() || character.is_control());
    words.filter(|word| !word.is_empty()).map(without_password).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outside_text_stays_one_harmless_line() {
        let finding = Finding::ok("a\nb\u{1b}[2J at https://me:pass@host:6443/x, me:pass@host, as jo@example.com");
        assert_eq!(finding.detail, "a b [2J at https://host:6443/x, host, as jo@example.com");
    }

    #[test]
    fn only_the_gravest_findings_are_kept() {
        let all = [Finding::ok("a"), Finding::failed("b", "x"), Finding::warning("c", "y"), Finding::failed("d", "x")];
        let Finding { status, detail, fix } = Finding::gravest(all).unwrap();
        assert_eq!((status, &*detail, fix.as_deref()), (Status::Failed, "b; d", Some("x")));
    }
}
