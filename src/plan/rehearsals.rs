//! The plan of a role that keeps Kubernetes objects: its own passes are rehearsed, and their writes become changes.

use anyhow::Result;
use serde_json::Value;

use super::{Action, Cause, Change, Field, Report, diff};
use crate::runtime::client::{
    Connection,
    rehearsal::{self, Write},
};

const WORKLOADS: [&str; 3] = ["Deployment", "DaemonSet", "StatefulSet"];
/// Other kinds without which pods stop, or cannot be reached.
const SERVING: [&str; 6] = ["Namespace", "Pod", "ReplicaSet", "Service", "Ingress", "Gateway"];

pub struct Rehearsals<'a> {
    pub report: &'a Report,
    /// Objects on any other server are named with theirs.
    host: String,
    /// Picks, from an object before and after, the parts of its status that are more than bookkeeping.
    pub status: fn(&Value, &Value) -> Vec<Field>,
    /// The cause of a change, where its object tells of a better one than the pass does.
    pub cause_of: fn(&Value) -> Option<Cause>,
}

impl<'a> Rehearsals<'a> {
    pub fn new(report: &'a Report, cluster: &Connection) -> Self {
        Self { report, host: cluster.host(), status: |_, _| Vec::new(), cause_of: |_| None }
    }

    /// A pass that fails, or any read in it, makes the plan incomplete.
    pub async fn run<T>(&self, cause: &Cause, pass: impl Future<Output = Result<T>>) -> Option<T> {
        let (outcome, record) = self.report.about(cause.clone(), rehearsal::run(pass)).await;
        let is_whole = record.unread.is_empty();
        for write in &record.writes {
            let [before, after] = [&write.before, &write.after].map(|object| object.as_ref().unwrap_or(&Value::Null));
            // A pass that could not read says so in the status, and in earnest it would have had the right.
            let status = if is_whole && outcome.is_ok() { (self.status)(before, after) } else { Vec::new() };
            let better = (self.cause_of)(after).or_else(|| (self.cause_of)(before));
            if let Some(change) = self.describe(write, status) {
                self.report.change(better.as_ref().unwrap_or(cause), change);
            }
        }
        record.warnings.into_iter().for_each(|warning| self.report.note(cause, warning));
        record.unread.into_iter().for_each(|(path, error)| self.report.unread(path, error));
        match outcome {
            Err(error) if is_whole => self.report.unread(format_args!("{} {}", cause.kind, cause.name), error),
            outcome => return outcome.ok(),
        }
        None
    }

    fn describe(&self, write: &Write, status: Vec<Field>) -> Option<Change> {
        let (action, object, fields) = match (&write.before, &write.after) {
            (None, after) => (Action::Create, after.as_ref()?, diff::fields(&Value::Null, after.as_ref()?)),
            (Some(before), None) => (Action::Delete, before, Vec::new()),
            (Some(before), Some(after)) => (Action::Update, after, [diff::fields(before, after), status].concat()),
        };
        if action == Action::Update && fields.is_empty() {
            return None;
        }
        let (kind, name) = (object["kind"].as_str().unwrap_or_default(), name_of(object));
        let name = if write.server() == self.host { name } else { format!("{name} on {}", write.server()) };
        let interrupts_traffic = match action {
            Action::Create => false,
            Action::Update => fields.iter().any(|field| interrupts(kind, field)),
            Action::Delete => WORKLOADS.contains(&kind) || SERVING.contains(&kind),
        };
        Some(Change { fields, interrupts_traffic, ..Change::of(action, kind.to_owned(), name) })
    }
}

/// `namespace/name`, or the name alone.
fn name_of(object: &Value) -> String {
    let parts = ["namespace", "name"].map(|field| object["metadata"][field].as_str());
    parts.into_iter().flatten().collect::<Vec<_>>().join("/")
}

fn interrupts(kind: &str, Field { name, new, .. }: &Field) -> bool {
    let is_under = |paths: &[&str]| paths.iter().any(|path| name.starts_with(path));
    match kind {
        "Service" => is_under(&["spec.selector", "spec.ports", "spec.type"]),
        _ if WORKLOADS.contains(&kind) => {
            is_under(&["spec.template."]) || (name == "spec.replicas" && new.as_deref() == Some("0"))
        }
        _ => false,
    }
}
