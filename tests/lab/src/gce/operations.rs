//! Operations: writes that take time.
//!
//! An inserted resource shows at once, but nothing may use it until its operation ends. Any other write shows only
//! then. Meanwhile the resource takes no second write.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

use super::errors::{self, Outcome};
use super::link::{Path, link};
use super::store::{Busy, Store, prune, timestamp};
use super::writes::Change;
use crate::cloud::merge;

struct Pending {
    operation: String,
    target: String,
    due: Instant,
    /// What is left to do at the end.
    rest: Outcome<Option<Change>>,
}

pub struct Operations {
    pub time: Duration,
    pub wait_limit: Duration,
    pub late_errors: bool,
    pub by_path: BTreeMap<String, Value>,
    /// The operation of each `requestId`, by method, target and id.
    by_request: HashMap<String, String>,
    pending: Vec<Pending>,
}

impl Default for Operations {
    fn default() -> Self {
        Self {
            time: Duration::from_millis(20),
            wait_limit: Duration::from_mins(2),
            late_errors: false,
            by_path: BTreeMap::new(),
            by_request: HashMap::new(),
            pending: Vec::new(),
        }
    }
}

impl Operations {
    /// The operation that an earlier call with this `requestId` began.
    pub fn repeated(&self, target: &Path, method: &str, request_id: &str) -> Option<Value> {
        self.by_path.get(self.by_request.get(&format!("{method} {target} {request_id}"))?).cloned()
    }

    pub fn begin(
        &mut self,
        store: &mut Store,
        target: &Path,
        method: &str,
        request_id: Option<&str>,
        change: Outcome<Change>,
    ) -> Value {
        let (id, key) = (store.next_id(), target.to_string());
        let rest = change.map(|change| {
            let busy = match method {
                "insert" => Busy::Inserting,
                "delete" => Busy::Deleting,
                _ => Busy::Updating,
            };
            store.busy.insert(key.clone(), busy);
            if busy != Busy::Inserting {
                return Some(change);
            }
            change.apply(store);
            None
        });

        let path = Path::new(&target.project, &target.scope, "operations", &format!("operation-{id}"));
        let now = timestamp(SystemTime::now());
        let mut operation = json!({
            "kind": "compute#operation", "id": id, "name": path.name, "selfLink": link(&path.to_string()),
            "operationType": method, "clientOperationId": request_id,
            "targetLink": link(&key), "targetId": store.get(&key).map(|target| &target.fields["id"]),
            "status": "RUNNING", "progress": 0, "insertTime": now, "startTime": now,
        });
        if let Some((field, location)) = path.location_field() {
            operation[field] = location.into();
        }
        prune(&mut operation);
        self.by_path.insert(path.to_string(), operation.clone());
        self.by_request.extend(request_id.map(|id| (format!("{method} {target} {id}"), path.to_string())));
        self.pending.push(Pending { operation: path.to_string(), target: key, due: Instant::now() + self.time, rest });
        operation
    }

    /// Ends the operations that are due.
    pub fn settle(&mut self, store: &mut Store) {
        let now = Instant::now();
        for Pending { operation, target, rest, .. } in self.pending.extract_if(.., |pending| pending.due <= now) {
            let operation = self.by_path.entry(operation).or_default();
            merge(operation, &json!({"status": "DONE", "progress": 100, "endTime": timestamp(SystemTime::now())}));
            match rest {
                Ok(change) => {
                    store.busy.remove(&target);
                    // The administrator may have deleted it meanwhile.
                    if let Some(change) = change.filter(|_| store.get(&target).is_some()) {
                        change.apply(store);
                    }
                }
                Err(refusal) => merge(operation, &errors::in_operation(&refusal)),
            }
        }
    }

    /// `None` once it is done.
    pub fn due(&self, operation: &str) -> Option<Instant> {
        self.pending.iter().find(|pending| pending.operation == operation).map(|pending| pending.due)
    }

    pub fn hurry(&mut self) {
        self.pending.iter_mut().for_each(|pending| pending.due = Instant::now());
    }

    pub fn pending(&self) -> usize {
        self.pending.len()
    }
}
