//! Runs a controller's own pass with its writes held back. Each write is answered as the server would be expected to
//! answer it, and later reads see the result, so the pass goes on to its end as it would in earnest.

mod defaults;
mod server_side;
mod target;

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use http::{Method, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tracing::{Instrument as _, error_span};

use self::target::Target;
use super::{APPLY_PATCH, Client, Error, JSON, MERGE_PATCH, Path, Reply};
use crate::runtime::{object, patch, watch::Item};

/// Stands in for what only the server can make up. As a resource version it is no number, so caches take it as news.
const PLANNED: &str = "planned";

/// Shared by all passes, so that each finds what the earlier ones would have left.
static STAGE: LazyLock<Mutex<Stage>> = LazyLock::new(Mutex::default);

tokio::task_local! {
    static RECORD: Arc<Mutex<Record>>;
}

#[derive(Default)]
struct Stage {
    /// `None` is an object that would be gone.
    objects: HashMap<Target, Option<Value>>,
    /// A server that has let one request time out is not waited for again.
    silent: HashMap<String, Error>,
}

/// What one pass asked for.
#[derive(Default)]
pub struct Record {
    pub writes: Vec<Write>,
    /// Every read that failed, whatever the pass made of it.
    pub unread: Vec<(String, Error)>,
    /// What its Warning Events would say.
    pub warnings: Vec<String>,
}

/// The sum of a pass's writes to one object. There is no `Debug`, because it may be a Secret.
pub struct Write {
    pub before: Option<Value>,
    pub after: Option<Value>,
    target: Target,
}

impl Write {
    pub fn server(&self) -> &str {
        &self.target.server
    }
}

pub async fn run<T>(pass: impl Future<Output = T>) -> (T, Record) {
    let record = Arc::<Mutex<Record>>::default();
    // The span tells the pass's "created" and "deleted" from real ones, at any log level.
    let outcome = RECORD.scope(record.clone(), Box::pin(pass)).instrument(error_span!("rehearsal")).await;
    let record = std::mem::take(&mut *record.lock());
    (outcome, record)
}

pub fn is_on() -> bool {
    RECORD.try_with(|_| ()).is_ok()
}

/// The objects of one kind that the present pass has created so far.
pub fn created(kind: &str) -> Vec<Value> {
    let of_kind = |record: &mut Record| {
        let new = record.writes.iter().filter(|write| write.before.is_none()).flat_map(|write| &write.after);
        new.filter(|object| object["kind"] == kind).cloned().collect()
    };
    with_record(of_kind).unwrap_or_default()
}

pub fn warn(warning: String) {
    with_record(|record| record.warnings.push(warning));
}

fn with_record<T>(edit: impl FnOnce(&mut Record) -> T) -> Option<T> {
    RECORD.try_with(|record| edit(&mut record.lock())).ok()
}

/// An item of a listing as the rehearsed writes have left it. Objects that they created are not listed.
pub fn listed(client: &Client, collection: &Path, item: &Item<'_>, each: &mut dyn FnMut(&[u8])) {
    let target = is_on().then(|| Target::of(client, collection)).flatten();
    let target =
        target.map(|(all, _)| Target { namespace: item.namespace.to_string(), name: item.name.to_string(), ..all });
    match target.and_then(|target| STAGE.lock().objects.get(&target).cloned()) {
        None => each(item.json),
        Some(staged) => staged.iter().for_each(|object| each(&reply(object).0)),
    }
}

/// Notes the read as failed unless it ends well, so that one which the pass gives up on counts too.
pub async fn reading<T>(
    client: &Client,
    path: &Path,
    read: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    struct Unless<'a>(&'a Path, Option<Error>);
    impl Drop for Unless<'_> {
        fn drop(&mut self) {
            with_record(|record| record.unread.extend(self.1.take().map(|error| (self.0.to_string(), error))));
        }
    }
    if !is_on() {
        return read.await;
    }
    let host = client.connection.host();
    let mut failure = Unless(path, Some(Error::Unanswered { host: host.clone(), cause: "timed out".into() }));
    let silent = STAGE.lock().silent.get(&host).cloned();
    let outcome = if let Some(error) = silent { Err(error) } else { read.await };
    failure.1 =
        outcome.as_ref().err().filter(|error| !error.is_not_found() && !matches!(error, Error::BadName(_))).cloned();
    if let Some(error @ Error::Unanswered { .. }) = &failure.1 {
        STAGE.lock().silent.insert(host, error.clone());
    }
    outcome
}

pub(super) async fn get(client: &Client, path: &Path) -> Result<Reply, Error> {
    let target = Target::of(client, path).filter(|(_, subresource)| subresource.is_empty());
    let staged = target.and_then(|(target, _)| STAGE.lock().objects.get(&target).cloned());
    match staged {
        Some(staged) => staged.as_ref().map(reply).ok_or_else(|| refusal(StatusCode::NOT_FOUND, "it would be gone")),
        None => reading(client, path, async { client.list(path).await?.collect().await }).await,
    }
}

pub(super) async fn write(
    client: &Client,
    method: Method,
    path: &Path,
    form: &str,
    body: &Value,
) -> Result<Reply, Error> {
    path.to_uri()?;
    let unknown = || refusal(StatusCode::NOT_IMPLEMENTED, &format!("a plan cannot foresee {method} {path}"));
    let (mut target, subresource) = Target::of(client, path).ok_or_else(unknown)?;
    if method == Method::POST && path.stores_nothing() {
        // A reader may not ask. Taking every answer for a yes shows the most that could change.
        return Ok(reply(&json!({ "status": { "allowed": true } })));
    }
    if subresource == "token" {
        let request = target.typed(json!({ "kind": "TokenRequest", "spec": body["spec"] }));
        with_record(|record| record.writes.push(Write { before: None, after: Some(request), target }));
        return Ok(reply(&json!({ "status": { "token": PLANNED, "expirationTimestamp": PLANNED } })));
    }
    if method == Method::POST {
        body["metadata"]["name"].as_str().unwrap_or_default().clone_into(&mut target.name);
    }
    let before: Option<Value> = match get(client, &target.path()).await {
        Err(error) if error.is_not_found() => None,
        found => Some(found?.parse()?),
    };
    let after = match (method.as_str(), form, &before) {
        ("POST", _, Some(_)) => return Err(refusal(StatusCode::CONFLICT, "it already exists")),
        ("POST", ..) | (_, APPLY_PATCH, None) => newborn(&target, body),
        (.., None) => return Err(refusal(StatusCode::NOT_FOUND, "it does not exist")),
        ("DELETE", _, Some(before)) => return Ok(delete(target, before)),
        ("PUT", JSON, Some(before)) => updated(before, body.clone(), &subresource)?,
        (_, APPLY_PATCH, Some(before)) => updated(before, server_side::applied(before, body, path)?, &subresource)?,
        (_, MERGE_PATCH, Some(before)) => {
            let mut merged = before.clone();
            patch::apply(&mut merged, body);
            updated(before, merged, &subresource)?
        }
        _ => return Err(unknown()),
    };
    let answer = reply(&after);
    if !path.stores_nothing() && before.as_ref() != Some(&after) {
        let after = Some(after).filter(|after| !is_terminating(after) || is_held(after));
        STAGE.lock().objects.insert(target.clone(), after.clone());
        note(Write { before, after, target });
    }
    Ok(answer)
}

fn newborn(target: &Target, sent: &Value) -> Value {
    let mut object = target.typed(sent.clone());
    object["metadata"]["uid"] = json!(format!("{PLANNED}-{}", STAGE.lock().objects.len() + 1));
    object["metadata"]["resourceVersion"] = json!(PLANNED);
    object
}

/// Preconditions are not checked: the live controller may write between a plan's listing and its pass.
fn updated(before: &Value, mut sent: Value, subresource: &str) -> Result<Value, Error> {
    let mut after = before.clone();
    if subresource == "status" {
        after["status"] = sent["status"].take();
    } else {
        defaults::fill(&mut sent, before);
        if let Some(field) = defaults::immutable_field(before, &sent) {
            return Err(refusal(StatusCode::UNPROCESSABLE_ENTITY, &format!("{field} is immutable")));
        }
        after = sent;
    }
    if after != *before {
        after["metadata"]["resourceVersion"] = json!(PLANNED);
    }
    Ok(after)
}

fn delete(target: Target, before: &Value) -> Reply {
    let mut left = before.clone();
    let marks = json!({ "deletionTimestamp": object::now(), "resourceVersion": PLANNED });
    patch::apply(&mut left["metadata"], &marks);
    let left = Some(left).filter(is_held);
    let answer = reply(left.as_ref().unwrap_or(&json!({ "kind": "Status", "status": "Success" })));
    STAGE.lock().objects.insert(target.clone(), left);
    if !is_terminating(before) {
        note(Write { before: Some(before.clone()), after: None, target });
    }
    answer
}

fn note(write: Write) {
    with_record(|record| match record.writes.iter_mut().rfind(|earlier| earlier.target == write.target) {
        Some(earlier) if earlier.after.is_some() => earlier.after = write.after,
        // What is done to it on its way out is part of the delete.
        Some(_) if write.before.is_some() => {}
        _ => record.writes.push(write),
    });
}

fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

fn is_held(object: &Value) -> bool {
    // A Namespace has a second list.
    let has_some = |part: &str| !patch::is_zero(&object[part]["finalizers"]);
    has_some("metadata") || (object["kind"] == "Namespace" && has_some("spec"))
}

fn reply(object: &Value) -> Reply {
    Reply(object.to_string().into())
}

fn refusal(code: StatusCode, message: &str) -> Error {
    Error::Refused { code, message: message.into() }
}
