//! The way of a Compute request: its method, its credentials, its quota, and its answer.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use http::Response;
use serde_json::{Value, json};

use super::cloud::{Shared, State};
use super::errors::{self, ALREADY_EXISTS, IN_USE, Outcome, invalid, not_found};
use super::link::{Path, last_part, link};
use super::schema::{self, COLLECTIONS, COMMON_PARAMETERS, Collection};
use super::writes::{self, Caller};
use super::{PROJECT, PROJECT_NUMBER, fields, listing};
use crate::cloud::{Call, Order, Refusal, Request, text_reply};
use crate::object::text;

/// How soon a waiting caller notices that a test has cut its operation short.
const WAIT_STEP: Duration = Duration::from_millis(100);

pub struct RateQuota {
    calls: usize,
    window: Duration,
    /// When the window began and how many calls it has had, by project and group of methods.
    spent: HashMap<(String, &'static str), (Instant, usize)>,
}

impl RateQuota {
    pub fn new(calls: usize, window: Duration) -> Self {
        Self { calls, window, spent: HashMap::new() }
    }

    fn spend(&mut self, path: &Path, method: &str) -> Outcome<()> {
        let group = match method {
            _ if path.kind == "operations" => "Operation read requests",
            "get" => "Read requests",
            _ if schema::is_mutating(method) => "Queries",
            _ => "List requests",
        };
        let (start, spent) = self.spent.entry((path.project.clone(), group)).or_insert((Instant::now(), 0));
        if start.elapsed() >= self.window {
            (*start, *spent) = (Instant::now(), 0);
        }
        *spent += 1;
        if *spent <= self.calls {
            return Ok(());
        }
        Err(Refusal::new(403, "rateLimitExceeded", format!("Quota exceeded for quota metric '{group}'.")))
    }
}

struct Route {
    collection: &'static Collection,
    method: &'static str,
    path: Path,
}

fn route(request: &Request) -> Option<Route> {
    // The Go program reads instances through the beta API.
    let path = ["/compute/v1/", "/compute/beta/"].into_iter().find_map(|root| request.path.strip_prefix(root))?;
    let (mut path, action) = Path::split(path)?;
    if path.project == PROJECT_NUMBER {
        PROJECT.clone_into(&mut path.project);
    }
    let is_aggregated = path.scope == "aggregated";
    let collection =
        COLLECTIONS.iter().find(|it| it.kind == path.kind && (is_aggregated || it.level == path.level()))?;
    let candidates = match (is_aggregated, path.name.is_empty(), action) {
        (true, true, _) => vec!["aggregatedList"],
        (true, false, _) => return None,
        (false, true, _) => vec!["list", "insert"],
        (false, false, "") => vec!["get", "delete", "patch", "update"],
        (false, false, action) => vec![action],
    };
    let method =
        collection.methods().find(|it| candidates.contains(it) && request.method == schema::http_method(it))?;
    Some(Route { collection, method, path })
}

pub async fn answer(shared: &Shared, request: &Request) -> Option<Response<String>> {
    let Some(mut route) = route(request) else {
        let call = Call::new("unknown", format!("{} {}", request.method, request.path), false, Value::Null);
        return shared.calls.serve(call, |_| async { text_reply(404, "Not Found") }).await;
    };
    let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    if route.method == "insert" {
        text(&body["name"]).clone_into(&mut route.path.name);
    }
    let (name, mutating) = (format!("{}.{}", route.path.kind, route.method), schema::is_mutating(route.method));
    let input = if mutating { body.clone() } else { request.query.iter().cloned().collect() };
    let call = Call::new(name, route.path.name.as_str(), mutating, input);
    shared
        .calls
        .serve(call, |order| async { errors::reply(carry_out(shared, request, &route, body, order).await) })
        .await
}

async fn carry_out(shared: &Shared, request: &Request, route: &Route, body: Value, order: Order) -> Outcome<Value> {
    admit(&mut shared.state(), request, route)?;
    let doom = match order {
        Order::Proceed => None,
        Order::FailLater(refusal) if schema::is_mutating(route.method) => Some(refusal),
        Order::Refuse(refusal) | Order::FailLater(refusal) => return Err(refusal),
    };
    let Route { method, path, .. } = route;
    if *method == "wait" {
        wait(shared, &path.to_string()).await;
    }
    let reply = match *method {
        "get" | "wait" => get(&shared.state(), path)?,
        "list" => listing::list(&shared.state(), &shared.calls, request, path)?,
        "aggregatedList" => listing::aggregated(&shared.state(), &shared.calls, request, path, route.collection.level)?,
        "listInstances" => listing::members(&shared.state(), &shared.calls, request, path, body)?,
        _ => write(&mut shared.state(), request, route, body, doom)?,
    };
    match request.parameter("fields") {
        Some(mask) => fields::select(&reply, mask).ok_or_else(|| invalid("fields", mask, "Invalid field selection.")),
        None => Ok(reply),
    }
}

fn admit(state: &mut State, request: &Request, Route { collection, method, path }: &Route) -> Outcome<()> {
    state.tokens.accept(request)?;
    state.gkeauth.admit(request, &path.project)?;
    if !state.store.has_project(&path.project) {
        return Err(not_found(format!("projects/{}", path.project)));
    }
    if path.location().is_some_and(|location| state.store.get(&location).is_none()) {
        return Err(invalid(path.level().trim_end_matches('s'), last_part(&path.scope), "Unknown location."));
    }
    if state.unreachable.contains(&path.scope) {
        return Err(listing::unreachable(&path.scope));
    }
    let is_known = |name: &str| COMMON_PARAMETERS.contains(&name) || schema::parameters(method).contains(&name);
    if let Some((name, value)) = request.query.iter().find(|(name, _)| !is_known(name)) {
        return Err(invalid(name, value, "Cannot bind query parameter."));
    }
    let is_json = request.header("content-type").is_some_and(|it| it.starts_with("application/json"));
    if schema::is_mutating(method) && schema::request(collection, method).is_some() && !is_json {
        return Err(Refusal::new(400, "parseError", "The body must be application/json."));
    }
    if request.method == "POST" && request.header("content-length").or(request.header("transfer-encoding")).is_none() {
        return Err(Refusal::new(411, "lengthRequired", "POST requests require a Content-length header."));
    }
    state.rate_quota.as_mut().map_or(Ok(()), |quota| quota.spend(path, method))
}

fn get(state: &State, path: &Path) -> Outcome<Value> {
    let key = path.to_string();
    let found = match path.kind.as_str() {
        "projects" => {
            let own = link(&format!("projects/{}", path.project));
            Some(json!({"kind": "compute#project", "name": path.project, "selfLink": own}))
        }
        "operations" => state.operations.by_path.get(&key).cloned(),
        _ => state.store.show(&key),
    };
    found.ok_or_else(|| not_found(key))
}

async fn wait(shared: &Shared, operation: &str) {
    let deadline = Instant::now() + shared.state().operations.wait_limit;
    let due = || shared.state().operations.due(operation).filter(|_| Instant::now() < deadline);
    while let Some(due) = due() {
        tokio::time::sleep_until(due.min(deadline).min(Instant::now() + WAIT_STEP).into()).await;
    }
}

fn write(state: &mut State, request: &Request, route: &Route, body: Value, doom: Option<Refusal>) -> Outcome<Value> {
    let (State { store, operations, .. }, Route { method, path, .. }) = (state, route);
    let request_id = request.parameter("requestId");
    if let Some(id) = request_id {
        if !is_request_id(id) {
            return Err(invalid("requestId", id, "It must be a UUID, and not zero."));
        }
        if let Some(operation) = operations.repeated(path, method, id) {
            return Ok(operation);
        }
    }
    let change = match writes::plan(store, Caller::Client, path, method, body, request.parameter("networkInterface")) {
        Err(refusal) if !(operations.late_errors && [ALREADY_EXISTS, IN_USE].contains(&refusal.code.as_str())) => {
            return Err(refusal);
        }
        change => doom.map_or(change, Err),
    };
    Ok(operations.begin(store, path, method, request_id, change))
}

fn is_request_id(id: &str) -> bool {
    id.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && u128::from_str_radix(&id.replace('-', ""), 16).is_ok_and(|number| number != 0)
}
