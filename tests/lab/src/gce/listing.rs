//! Lists, in pages.

use serde_json::{Value, json};

use super::cloud::State;
use super::errors::{Outcome, invalid, not_found};
use super::filter::Filter;
use super::link::{Path, link};
use super::schema;
use super::store::prune;
use crate::cloud::{Calls, Refusal, Request};

const LONGEST_PAGE: usize = 500;

/// What a request asks of a page.
struct Query {
    filter: Option<Filter>,
    length: usize,
    /// The last path of the page before. Unlike an offset, it skips nothing when the list changes between pages.
    after: String,
}

struct Page<'a> {
    items: Vec<(&'a str, Value)>,
    token: Option<String>,
}

impl Query {
    fn read(calls: &Calls, request: &Request) -> Outcome<Self> {
        let given = |name| request.parameter(name).filter(|value| !value.is_empty());
        let filter = |it| Filter::parse(it).ok_or_else(|| invalid("filter", it, "Invalid list filter expression."));
        let length = match given("maxResults").map(|number| (number, number.parse())) {
            None | Some((_, Ok(0))) => LONGEST_PAGE,
            Some((_, Ok(length @ ..=LONGEST_PAGE))) => length,
            Some((number, _)) => return Err(invalid("maxResults", number, "It must be 0 to 500.")),
        };
        if let Some(order) = given("orderBy").filter(|order| *order != "name" || given("filter").is_some()) {
            return Err(invalid("orderBy", order, "Only name is served, and not with a filter."));
        }
        let token = given("pageToken").unwrap_or_default();
        let after = hex::decode(token).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let after = after.ok_or_else(|| invalid("pageToken", token, "It is no page token."))?;
        Ok(Self { filter: given("filter").map(filter).transpose()?, length: calls.page_length(length), after })
    }

    /// `entries` are in the order of their paths. The filter sees them as stored, the caller as `show` has them.
    fn page<'a>(
        &self,
        entries: impl Iterator<Item = (&'a str, &'a Value)>,
        show: impl Fn(&str, &Value) -> Value,
    ) -> Page<'a> {
        let entries = entries.skip_while(|(path, _)| *path <= self.after.as_str());
        let mut entries = entries.filter(|(_, it)| self.filter.as_ref().is_none_or(|filter| filter.accepts(it)));
        let items: Vec<_> = entries.by_ref().take(self.length).map(|(path, it)| (path, show(path, it))).collect();
        let token = entries.next().and(items.last()).map(|(path, _)| hex::encode(path));
        Page { items, token }
    }
}

fn envelope(kind: &str, path: &Path, items: Value, token: Option<String>) -> Value {
    let own = path.to_string();
    let own = own.trim_end_matches('/');
    let mut reply = json!({"kind": kind, "id": own, "selfLink": link(own)});
    if items.as_array().is_none_or(|items| !items.is_empty()) {
        reply["items"] = items;
    }
    if let Some(token) = token {
        reply["nextPageToken"] = token.into();
    }
    reply
}

fn flat(kind: &str, path: &Path, Page { items, token }: Page<'_>) -> Value {
    envelope(kind, path, items.into_iter().map(|(_, item)| item).collect(), token)
}

pub fn list(state: &State, calls: &Calls, request: &Request, path: &Path) -> Outcome<Value> {
    let (query, start) = (Query::read(calls, request)?, path.collection());
    let page = if path.kind == "operations" {
        let operations = state.operations.by_path.iter().filter(|(path, _)| path.starts_with(&start));
        query.page(operations.map(|(path, it)| (path.as_str(), it)), |_, operation| operation.clone())
    } else {
        query.page(state.store.beside(path, &path.kind), |path, _| state.store.show(path).unwrap_or_default())
    };
    Ok(flat(&format!("{}List", schema::kind_field(&path.kind)), path, page))
}

pub fn aggregated(state: &State, calls: &Calls, request: &Request, path: &Path, level: &str) -> Outcome<Value> {
    let (query, project) = (Query::read(calls, request)?, format!("projects/{}/", path.project));
    let scope_of = |path: &str| path[project.len()..].split('/').take(2).collect::<Vec<_>>().join("/");
    let lost: Vec<_> = state.unreachable.iter().filter(|scope| scope.starts_with(level)).collect();
    if let Some(scope) = lost.first().filter(|_| request.parameter("returnPartialSuccess") != Some("true")) {
        return Err(unreachable(scope));
    }

    let entries = state.store.of_kind(&path.kind).filter(|(path, _)| path.starts_with(&project));
    let entries = entries.filter(|(path, _)| lost.is_empty() || !lost.contains(&&scope_of(path)));
    let entries = entries.map(|(path, resource)| (path, &resource.fields));
    let Page { items, token } = query.page(entries, |path, _| state.store.show(path).unwrap_or_default());
    let mut scopes = json!({});
    for (key, item) in items {
        let listed = &mut scopes[scope_of(key)][&path.kind];
        match listed.as_array_mut() {
            Some(listed) => listed.push(item),
            None => *listed = Value::Array(vec![item]),
        }
    }
    for (location, _) in state.store.of_kind(level).filter(|(path, _)| path.starts_with(&project)) {
        let scope = scope_of(location);
        if scopes.get(&scope).is_none() {
            let code = if lost.contains(&&scope) { "UNREACHABLE" } else { "NO_RESULTS_ON_PAGE" };
            let warning = json!({"code": code, "message": "No results.", "data": [{"key": "scope", "value": scope}]});
            scopes[scope] = json!({"warning": warning});
        }
    }
    let mut reply = envelope(&format!("{}AggregatedList", schema::kind_field(&path.kind)), path, scopes, token);
    if !lost.is_empty() {
        reply["unreachables"] = json!(lost);
    }
    Ok(reply)
}

pub fn members(state: &State, calls: &Calls, request: &Request, path: &Path, body: Value) -> Outcome<Value> {
    let (query, key) = (Query::read(calls, request)?, path.to_string());
    let group = state.store.get(&key).ok_or_else(|| not_found(&key))?;
    let body = if request.body.is_empty() { json!({}) } else { body };
    let body = schema::read("InstanceGroupsListInstancesRequest", body, &path.project, &Value::Null)?;
    let instances = group.members.iter().filter_map(|path| Some((&**path, &state.store.get(path)?.fields)));
    let instances = instances.filter(|(_, it)| body["instanceState"] != "RUNNING" || it["status"] == "RUNNING");
    let page = query.page(instances, |path, instance| {
        let mut member =
            json!({"instance": link(path), "status": instance["status"], "namedPorts": group.fields["namedPorts"]});
        prune(&mut member);
        member
    });
    Ok(flat("compute#instanceGroupsListInstances", path, page))
}

pub fn unreachable(scope: &str) -> Refusal {
    Refusal::new(503, "backendError", format!("The scope '{scope}' is unreachable."))
}
