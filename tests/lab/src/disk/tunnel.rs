//! The cluster's network, as the API server sees it.
//!
//! The API server reaches nodes and Services through this proxy, as it would through Konnectivity. Only addresses that
//! the lab has routed answer, each from a port on loopback.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixListener, UnixStream};

use crate::Sandbox;
use crate::runtime::{Task, block_on, lock};

/// By `host:port`. `None` accepts a connection and stays silent.
type Routes = Arc<Mutex<HashMap<String, Option<SocketAddr>>>>;

pub struct Tunnel {
    routes: Routes,
    flag: String,
    _listener: Task,
    _sandbox: Sandbox,
}

impl Tunnel {
    pub fn start() -> Result<Self> {
        let (sandbox, routes) = (Sandbox::new()?, Routes::default());
        let socket = sandbox.dir().join("socket");
        let connection = json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": socket}}});
        let egress = json!({
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": connection}],
        });
        let flag =
            format!("--egress-selector-config-file={}", sandbox.write("egress.json", egress.to_string())?.display());
        let (listener, shared) = (block_on(async { UnixListener::bind(socket) })?, Arc::clone(&routes));
        let listener = Task::spawn(async move {
            while let Ok((caller, _)) = listener.accept().await {
                tokio::spawn(connect(caller, Arc::clone(&shared)));
            }
        });
        Ok(Self { routes, flag, _listener: listener, _sandbox: sandbox })
    }

    /// For kube-apiserver.
    pub fn flag(&self) -> &str {
        &self.flag
    }

    pub fn route(&self, address: String, target: Option<SocketAddr>) {
        lock(&self.routes).insert(address, target);
    }
}

async fn connect(caller: UnixStream, routes: Routes) -> Result<()> {
    let (mut caller, mut head) = (BufReader::new(caller), String::new());
    while caller.read_line(&mut head).await? > "\r\n".len() {}
    let address = head.split(' ').nth(1).context("no address")?;
    let target = *lock(&routes).get(address).context("no route")?;
    let Some(target) = target else {
        return Ok(tokio::io::copy(&mut caller, &mut tokio::io::sink()).await.map(drop)?);
    };
    let mut server = TcpStream::connect(target).await?;
    server.set_nodelay(true)?;
    caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    Ok(tokio::io::copy_bidirectional(&mut caller, &mut server).await.map(drop)?)
}
