//! The process's own port: health checks and metrics.

mod access;
mod health;
mod listener;

use std::{convert::Infallible, sync::Arc};

use anyhow::{Context as _, Result};
use axum::{
    Router,
    extract::{Request, State},
    response::{IntoResponse as _, Response},
    routing::get,
};
use http::header::CONTENT_TYPE;
use tokio::task::JoinSet;

pub use self::{
    access::{Access, ClientAuthorities},
    health::{Endpoint, Health},
    listener::{Limits, Listener},
};
use super::metrics;

/// `/metrics` is open unless `access` is given.
pub fn routes(health: Health, access: Option<Access>) -> Router {
    health.routes().merge(metrics_route(access))
}

/// controller-runtime's two plain HTTP ports, each at Go's `host:port`. An address of `0`, or none, turns one off.
pub async fn serve_plain(
    metrics_address: &str,
    health_address: &str,
    health: Health,
    tasks: &mut JoinSet<Infallible>,
) -> Result<()> {
    let ports = [("metrics", metrics_address, metrics_route(None)), ("health checks", health_address, health.routes())];
    for (purpose, address, routes) in ports {
        if !matches!(address, "" | "0") {
            let listener = Listener::bind(address).await.with_context(|| format!("serve {purpose}"))?;
            tasks.spawn(listener.serve(routes, None));
        }
    }
    Ok(())
}

fn metrics_route(access: Option<Access>) -> Router {
    metrics::publish_build_info();
    Router::new().route("/metrics", get(serve_metrics)).with_state(access.map(Arc::new))
}

async fn serve_metrics(State(access): State<Option<Arc<Access>>>, request: Request) -> Response {
    let (head, _body) = request.into_parts();
    if let Some(access) = access
        && let Err(refusal) = access.check(&head).await
    {
        return refusal.into_response();
    }
    ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], metrics::render()).into_response()
}
