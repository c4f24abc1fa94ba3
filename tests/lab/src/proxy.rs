//! A proxy on loopback that speaks HTTP CONNECT and SOCKS5, and sends every caller to one server.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::Port;
use crate::runtime::{Task, block_on, lock};

type Openings = Arc<Mutex<Vec<String>>>;
type Caller = BufReader<TcpStream>;

pub struct Proxy {
    port: Port,
    openings: Openings,
    _listener: Task,
}

impl Proxy {
    pub fn start(target: &Port) -> Result<Self> {
        let (port, target, openings) = (Port::reserve()?, target.address(), Openings::default());
        let listener = block_on(async { port.bind()?.listen(1024) })?;
        let seen = Arc::clone(&openings);
        let listener = Task::spawn(async move {
            while let Ok((caller, _)) = listener.accept().await {
                tokio::spawn(tunnel(BufReader::new(caller), target, Arc::clone(&seen)));
            }
        });
        Ok(Self { port, openings, _listener: listener })
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// How each caller asked for its tunnel: the head of a CONNECT request, or `SOCKS5 host:port`.
    pub fn openings(&self) -> Vec<String> {
        lock(&self.openings).clone()
    }
}

async fn tunnel(mut caller: Caller, target: SocketAddr, openings: Openings) -> Result<()> {
    let is_socks = caller.fill_buf().await?.starts_with(&[5]);
    let opening = if is_socks { open_socks(&mut caller).await } else { open_http(&mut caller).await }?;
    lock(&openings).push(opening);
    tokio::io::copy_bidirectional(&mut caller, &mut TcpStream::connect(target).await?).await?;
    Ok(())
}

async fn open_http(caller: &mut Caller) -> Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(caller.read_line(&mut head).await? > 0, "the caller left");
    }
    caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    Ok(head)
}

/// RFC 1928, without authentication, for a caller that names its server.
async fn open_socks(caller: &mut Caller) -> Result<String> {
    caller.read_u8().await?;
    read_counted(caller).await?;
    caller.write_all(&[5, 0]).await?;
    ensure!(caller.read_u32().await?.to_be_bytes() == [5, 1, 0, 3], "not a request to connect to a name");
    let (host, port) = (String::from_utf8(read_counted(caller).await?)?, caller.read_u16().await?);
    caller.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(format!("SOCKS5 {host}:{port}"))
}

async fn read_counted(caller: &mut Caller) -> Result<Vec<u8>> {
    let mut bytes = vec![0; caller.read_u8().await?.into()];
    caller.read_exact(&mut bytes).await?;
    Ok(bytes)
}
