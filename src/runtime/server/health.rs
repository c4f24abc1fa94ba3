//! `/healthz`, `/livez` and `/readyz`, answering as a Kubernetes component does.

use std::{fmt::Write as _, sync::Arc};

use axum::{
    Router,
    extract::{Path, Query},
    routing::get,
};
use http::StatusCode;
use parking_lot::Mutex;

use crate::runtime::shutdown::Shutdown;

#[derive(Clone, Copy, PartialEq)]
pub enum Endpoint {
    Health,
    Live,
    Ready,
}

/// A pass, with a remark for `?verbose` if there is one, or the reason for a failure. Anyone may read both.
type Verdict = Result<Option<String>, String>;

struct Check {
    endpoint: Endpoint,
    name: &'static str,
    run: Box<dyn Fn() -> Verdict + Send>,
}

#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<Vec<Check>>>);

impl Health {
    pub fn add(&self, endpoint: Endpoint, name: &'static str, run: impl Fn() -> Verdict + Send + 'static) {
        self.0.lock().push(Check { endpoint, name, run: Box::new(run) });
    }

    pub fn unready_at(&self, shutdown: &Shutdown) {
        let shutdown = shutdown.clone();
        self.add(Endpoint::Ready, "shutdown", move || {
            if shutdown.is_requested() { Err("the process is shutting down".into()) } else { Ok(None) }
        });
    }

    pub(super) fn routes(self) -> Router {
        let endpoints = [(Endpoint::Health, "healthz"), (Endpoint::Live, "livez"), (Endpoint::Ready, "readyz")];
        endpoints.into_iter().fold(Router::new(), |router, (endpoint, path)| {
            self.add(endpoint, "ping", || Ok(None));
            let (health, same) = (self.clone(), self.clone());
            let all = async move |Query(query): Query<Vec<(String, String)>>| health.all(endpoint, path, &query);
            let one = async move |Path(name): Path<String>| same.one(endpoint, &name);
            router.route(&format!("/{path}"), get(all)).route(&format!("/{path}/{{name}}"), get(one))
        })
    }

    fn all(&self, endpoint: Endpoint, path: &str, query: &[(String, String)]) -> (StatusCode, String) {
        let excluded = |name| query.iter().any(|(key, names)| key == "exclude" && names.split(',').any(|n| n == name));
        let (mut report, mut failed) = (String::new(), false);
        for Check { name, run, .. } in self.0.lock().iter().filter(|check| check.endpoint == endpoint) {
            let _ = match (!excluded(*name)).then(run) {
                None => writeln!(report, "[+]{name} excluded: ok"),
                Some(Ok(None)) => writeln!(report, "[+]{name} ok"),
                Some(Ok(Some(remark))) => writeln!(report, "[+]{name} ok: {remark}"),
                Some(Err(reason)) => {
                    failed = true;
                    writeln!(report, "[-]{name} failed: {reason}")
                }
            };
        }
        if failed {
            (StatusCode::INTERNAL_SERVER_ERROR, format!("{report}{path} check failed\n"))
        } else if query.iter().any(|(key, _)| key == "verbose") {
            (StatusCode::OK, format!("{report}{path} check passed\n"))
        } else {
            (StatusCode::OK, "ok".into())
        }
    }

    fn one(&self, endpoint: Endpoint, name: &str) -> (StatusCode, String) {
        let checks = self.0.lock();
        match checks.iter().find(|check| check.endpoint == endpoint && check.name == name).map(|check| (check.run)()) {
            Some(Ok(_)) => (StatusCode::OK, "ok".into()),
            Some(Err(reason)) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{reason}\n")),
            None => (StatusCode::NOT_FOUND, "there is no such check\n".into()),
        }
    }
}
