//! What `deckhand plan` printed.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

use super::Manager;
use crate::control_plane::must;
use crate::object::{items, text};
use crate::process::output_of;

#[derive(Debug)]
pub struct Plan {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// `null` unless all of `stdout` is JSON.
    pub json: Value,
}

impl Plan {
    /// The manager's plan as JSON, with these flags after its own.
    #[track_caller]
    pub fn of(manager: &Manager, flags: &[&str]) -> Self {
        let mut command = manager.bare_command();
        command.args(["plan", "-o", "json"]).args(manager.arguments()).args(flags);
        Self::run(command)
    }

    #[track_caller]
    pub fn run(command: Command) -> Self {
        let output = must(output_of(command));
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        Self { code: output.status.code(), json: serde_json::from_str(&stdout).unwrap_or_default(), stdout, stderr }
    }

    #[track_caller]
    #[expect(clippy::return_self_not_must_use, reason = "it is an assertion, which may end a chain")]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.stdout, self.stderr);
        self
    }

    /// No changes, and no orphans either.
    #[track_caller]
    pub fn assert_safe(self) {
        let plan = self.exits(0);
        assert_eq!((text(&plan.json["verdict"]), plan.orphans()), ("noChanges", Vec::new()));
    }

    /// Exit code 1, with a complaint that holds `words`.
    #[track_caller]
    pub fn assert_unread(self, words: &str) {
        let plan = self.exits(1);
        assert!(
            plan.json["verdict"] == "incomplete" && plan.json["unread"].to_string().contains(words),
            "{}",
            plan.stdout
        );
    }

    /// Each as `action kind name`, in order, for the cause `Kind name`.
    pub fn changes_for(&self, cause: &str) -> Vec<String> {
        let is_meant =
            |group: &&Value| format!("{} {}", text(&group["cause"]["kind"]), text(&group["cause"]["name"])) == cause;
        items(&self.json["groups"]).iter().filter(is_meant).flat_map(headlines).collect()
    }

    pub fn changes(&self) -> BTreeSet<String> {
        items(&self.json["groups"]).iter().flat_map(headlines).collect()
    }

    /// Each as `kind name`.
    pub fn orphans(&self) -> Vec<String> {
        let line = |orphan: &Value| format!("{} {}", text(&orphan["kind"]), text(&orphan["name"]));
        items(&self.json["orphans"]).iter().map(line).collect()
    }

    /// What a controller's log says that it applied, in the form of [`changes`](Self::changes).
    pub fn applied_in(log: &str) -> BTreeSet<String> {
        let changes = log.lines().filter_map(|line| Some(line.split_once("applying change=")?.1));
        let headline =
            |change: &str| change.split(": ").next().unwrap_or_default().replace(" (interrupts traffic)", "");
        changes.map(headline).collect()
    }
}

fn headlines(group: &Value) -> impl Iterator<Item = String> {
    items(&group["changes"]).iter().map(|change| ["action", "kind", "name"].map(|key| text(&change[key])).join(" "))
}
