//! A plain HTTP server on loopback, for a simulator to answer on.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::Port;
use crate::runtime::{Task, block_on};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    /// The scheme and host, if the caller took this server for a proxy.
    pub origin: Option<String>,
    /// As sent, still percent-encoded.
    pub path: String,
    /// Decoded, in the order sent.
    pub query: Vec<(String, String)>,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// The body, read as `application/x-www-form-urlencoded`.
    pub fn form(&self) -> Vec<(String, String)> {
        form_urlencoded::parse(&self.body).into_owned().collect()
    }

    async fn read(request: http::Request<Incoming>) -> Result<Self> {
        let (head, body) = request.into_parts();
        Ok(Self {
            method: head.method,
            origin: head.uri.scheme().zip(head.uri.authority()).map(|(scheme, host)| format!("{scheme}://{host}")),
            path: head.uri.path().to_owned(),
            query: form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect(),
            headers: head.headers,
            body: body.collect().await?.to_bytes().into(),
        })
    }
}

/// Stops, and closes its connections, when dropped.
pub struct Server {
    _listener: Task,
    port: Port,
}

impl Server {
    /// An answer of `None` closes the connection without a reply. An answer is abandoned when its caller hangs up.
    pub fn start<A, F>(answer: A) -> Result<Self>
    where
        A: Fn(Request) -> F + Send + Sync + 'static,
        F: Future<Output = Option<Response<String>>> + Send + 'static,
    {
        let (port, answer) = (Port::reserve()?, Arc::new(answer));
        let listener = block_on(async { port.bind()?.listen(1024) })?;
        let listener = Task::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((caller, _)) = listener.accept().await {
                connections.spawn(serve(caller, Arc::clone(&answer)));
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { _listener: listener, port })
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// `http://127.0.0.1:PORT`
    pub fn url(&self) -> String {
        format!("http://{}", self.port)
    }
}

async fn serve<F>(caller: TcpStream, answer: Arc<impl Fn(Request) -> F>) -> Result<()>
where
    F: Future<Output = Option<Response<String>>>,
{
    caller.set_nodelay(true)?;
    let service = hyper::service::service_fn(move |request| {
        let answer = Arc::clone(&answer);
        async move {
            let request = Request::read(request).await?;
            answer(request).await.context("the reply is lost")
        }
    });
    Ok(http1::Builder::new().serve_connection(TokioIo::new(caller), service).await?)
}

pub fn json_reply(status: u16, body: &Value) -> Response<String> {
    reply(status, "application/json; charset=UTF-8", body.to_string())
}

pub fn text_reply(status: u16, body: impl Into<String>) -> Response<String> {
    reply(status, "text/plain", body.into())
}

fn reply(status: u16, content_type: &str, body: String) -> Response<String> {
    Response::builder().status(status).header(CONTENT_TYPE, content_type).body(body).expect("an HTTP status")
}
