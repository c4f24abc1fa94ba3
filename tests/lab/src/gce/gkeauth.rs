//! The issuer of tenants' tokens, and the record of whose token was shown for which project.

use std::collections::{BTreeMap, BTreeSet};

use http::Response;
use serde_json::Value;

use super::cloud::Shared;
use super::errors::{self, Outcome};
use crate::cloud::{Call, Order, Refusal, Request};
use crate::object::text;

/// Holds every token that is not a tenant's.
pub const CLUSTER: &str = "cluster";

#[derive(Default)]
pub struct GkeAuth {
    /// The one project that each tenant's token is good for.
    pub projects: BTreeMap<String, String>,
    /// Each holder with each project that its token was shown for, granted or not.
    pub shown: BTreeSet<(String, String)>,
    holders: BTreeMap<String, String>,
}

impl GkeAuth {
    pub fn admit(&mut self, request: &Request, project: &str) -> Outcome<()> {
        let tenant = self.holders.get(request.header("authorization").unwrap_or_default());
        self.shown.insert((tenant.map_or(CLUSTER, String::as_str).to_owned(), project.to_owned()));
        if tenant.is_some_and(|tenant| self.projects[tenant] != project) {
            return Err(Refusal::new(403, "forbidden", format!("Required permission for 'projects/{project}'")));
        }
        Ok(())
    }
}

/// What a tenant must post.
pub fn body(tenant: &str) -> String {
    format!(r#"{{"secretOf":"{tenant}"}}"#)
}

pub async fn answer(shared: &Shared, request: &Request) -> Option<Response<String>> {
    let tenant = request.path.strip_suffix(":generateTenantToken").and_then(|path| path.split_once("/tenants/"));
    let tenant = tenant.map_or("", |(_, name)| name);
    let issue = |order| {
        let state = &mut *shared.state();
        if let Order::Refuse(refusal) | Order::FailLater(refusal) = order {
            return Err(refusal);
        }
        if request.header("host") != Some("gkeauth.googleapis.com") || !state.gkeauth.projects.contains_key(tenant) {
            return Err(Refusal::new(404, "notFound", "There is no such tenant."));
        }
        if request.method != "POST" || request.body != body(tenant).as_bytes() {
            return Err(Refusal::new(400, "invalid", "Post the tenant's body."));
        }
        let reply = state.tokens.generate(request)?;
        state.gkeauth.holders.insert(format!("Bearer {}", text(&reply["accessToken"])), tenant.to_owned());
        Ok(reply)
    };
    let call = Call::new("token.tenant", tenant, false, Value::Null);
    shared.calls.serve(call, |order| async move { errors::reply(issue(order)) }).await
}
