//! Checks as text, a line each, and as JSON.

use serde_json::{Value, json};

use super::{Check, Status};
use crate::plan::{Colour, Palette};

const STATUSES: [(Status, &str, Colour); 4] = [
    (Status::Ok, "ok", Colour::Green),
    (Status::Warning, "warning", Colour::Yellow),
    (Status::Failed, "failed", Colour::Red),
    (Status::Skipped, "skipped", Colour::Dim),
];

pub fn is_healthy(checks: &[Check]) -> bool {
    checks.iter().all(|check| check.finding.status != Status::Failed)
}

pub fn line(Check { name, finding }: &Check, palette: Palette) -> String {
    let (_, word, colour) = STATUSES.into_iter().find(|(status, ..)| *status == finding.status).unwrap_or(STATUSES[0]);
    let line = format!("{} {name:<24} {}", palette.paint(colour, format!("{word:<8}")), finding.detail);
    match &finding.fix {
        Some(fix) => format!("{line}\n{:34}{} {fix}", "", palette.paint(Colour::Bold, "fix:")),
        None => line,
    }
}

pub fn summary(checks: &[Check]) -> String {
    counts(checks).map(|(word, count)| format!("{count} {word}")).collect::<Vec<_>>().join(", ")
}

pub fn json(checks: &[Check]) -> Value {
    json!({ "healthy": is_healthy(checks), "summary": counts(checks).collect::<Value>(), "checks": checks })
}

fn counts(checks: &[Check]) -> impl Iterator<Item = (&'static str, usize)> {
    let count = |status| checks.iter().filter(|check| check.finding.status == status).count();
    STATUSES.map(|(status, word, _)| (word, count(status))).into_iter()
}
