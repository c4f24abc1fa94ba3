//! The process's own port: health checks and metrics.

mod access;
mod health;
mod listener;

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    response::{IntoResponse as _, Response},
    routing::get,
};
use http::header::CONTENT_TYPE;

pub use self::{
    access::Access,
    health::{Endpoint, Health},
    listener::Listener,
};
use super::metrics;

/// `/metrics` is open unless `access` is given.
pub fn routes(health: Health, access: Option<Access>) -> Router {
    metrics::publish_build_info();
    health.routes().merge(Router::new().route("/metrics", get(serve_metrics)).with_state(access.map(Arc::new)))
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
