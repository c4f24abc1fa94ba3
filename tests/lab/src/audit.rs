//! What a user asked of an API server, from the server's own audit log.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result};
use serde::Deserialize;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

/// Everyone but the lab itself and the control plane, which are all in `system:masters`.
pub const POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: None, userGroups: ['system:masters']}
  - {level: Metadata}
";

/// Fields that a request does not have are empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AuditedRequest {
    /// As RBAC names it: `get`, `list`, `watch`, `create`, `update`, `patch`, `delete`.
    pub verb: String,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    pub user_agent: String,
    pub code: u16,
    pub uri: String,
    /// When the server received it.
    pub time: SystemTime,
}

impl AuditedRequest {
    pub fn is_watch(&self) -> bool {
        self.verb == "watch"
    }

    /// Whether it asked for a change, granted or not.
    pub fn is_write(&self) -> bool {
        matches!(self.verb.as_str(), "create" | "update" | "patch" | "delete" | "deletecollection")
    }
}

/// Reads each line of the log once, however many tests ask.
pub struct AuditLog {
    path: PathBuf,
    offset: u64,
    /// A watch is logged when it starts and again when it ends.
    seen: HashSet<String>,
    by_user: HashMap<String, Vec<AuditedRequest>>,
}

impl AuditLog {
    pub fn new(path: PathBuf) -> Self {
        Self { path, offset: 0, seen: HashSet::new(), by_user: HashMap::new() }
    }

    pub fn requests_of(&mut self, user: &str) -> Result<Vec<AuditedRequest>> {
        self.catch_up().with_context(|| format!("read {}", self.path.display()))?;
        Ok(self.by_user.get(user).cloned().unwrap_or_default())
    }

    pub fn requests_since(&mut self, time: SystemTime) -> Result<Vec<AuditedRequest>> {
        self.catch_up().with_context(|| format!("read {}", self.path.display()))?;
        let mut requests: Vec<_> = self.by_user.values().flatten().filter(|it| it.time >= time).cloned().collect();
        requests.sort_by_key(|request| request.time);
        Ok(requests)
    }

    fn catch_up(&mut self) -> Result<()> {
        let mut reader = BufReader::new(File::open(&self.path)?);
        reader.seek(SeekFrom::Start(self.offset))?;
        let mut line = Vec::new();
        // A line without its end is still being written.
        while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            self.record(serde_json::from_slice(&line)?)?;
            self.offset += line.len() as u64;
            line.clear();
        }
        Ok(())
    }

    fn record(&mut self, event: Event) -> Result<()> {
        if self.seen.insert(event.id) {
            let ObjectRef { resource, subresource, namespace, name } = event.object_ref;
            self.by_user.entry(event.user.username).or_default().push(AuditedRequest {
                verb: event.verb,
                resource,
                subresource,
                namespace,
                name,
                user_agent: event.user_agent,
                code: event.response_status.code,
                uri: event.uri,
                time: OffsetDateTime::parse(&event.request_received_timestamp, &Rfc3339)?.into(),
            });
        }
        Ok(())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    #[serde(rename = "auditID")]
    id: String,
    #[serde(rename = "requestURI")]
    uri: String,
    verb: String,
    user: User,
    user_agent: String,
    object_ref: ObjectRef,
    response_status: Status,
    request_received_timestamp: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ObjectRef {
    resource: String,
    subresource: String,
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: u16,
}
