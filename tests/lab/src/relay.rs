//! A TCP relay on loopback that can fail the way networks do.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::Port;
use crate::control_plane::must;
use crate::runtime::{Task, block_on, lock};

/// A connection's fate: forwarded at first, silent once this changes, closed once the sender is dropped.
type Fate = watch::Sender<()>;

pub struct Relay {
    port: Port,
    target: SocketAddr,
    listener: Mutex<Option<Task>>,
    connections: Arc<Mutex<Vec<Fate>>>,
}

impl Relay {
    pub fn start(target: &Port) -> Result<Self> {
        let (port, target) = (Port::reserve()?, target.address());
        let relay = Self { port, target, listener: Mutex::default(), connections: Arc::default() };
        relay.listen()?;
        Ok(relay)
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.port)
    }

    /// Closes every connection and refuses new ones, like a server that is down.
    pub fn refuse(&self) {
        if let Some(listener) = lock(&self.listener).take() {
            listener.finish();
        }
        lock(&self.connections).clear();
    }

    /// Keeps today's connections open but never forwards on them again, like a NAT gateway that has forgotten them.
    /// New connections work.
    pub fn black_hole(&self) {
        for fate in lock(&self.connections).iter() {
            fate.send_replace(());
        }
    }

    /// Accepts connections again after [`refuse`](Self::refuse). Silenced connections stay silent.
    #[track_caller]
    pub fn recover(&self) {
        must(self.listen());
    }

    fn listen(&self) -> Result<()> {
        let mut slot = lock(&self.listener);
        if slot.is_none() {
            // A child that another thread is starting holds a copy of the old listener until it has called exec.
            let bind = || block_on(async { self.port.bind()?.listen(1024) }).ok();
            let listener = crate::poll(crate::PATIENCE, bind).with_context(|| format!("listen on {}", self.port))?;
            *slot = Some(Task::spawn(accept(listener, self.target, Arc::clone(&self.connections))));
        }
        Ok(())
    }
}

/// Also serves `target` at another address of this machine, until dropped.
pub struct Exposure {
    _listener: Task,
}

impl Exposure {
    pub fn start(address: &str, target: &Port) -> Result<Self> {
        let listener = block_on(TcpListener::bind(address)).with_context(|| format!("listen on {address}"))?;
        Ok(Self { _listener: Task::spawn(accept(listener, target.address(), Arc::default())) })
    }
}

async fn accept(listener: TcpListener, target: SocketAddr, connections: Arc<Mutex<Vec<Fate>>>) {
    loop {
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            continue;
        };
        let (fate, follower) = watch::channel(());
        let mut connections = lock(&connections);
        connections.retain(|fate| !fate.is_closed());
        connections.push(fate);
        tokio::spawn(forward(client, target, follower));
    }
}

async fn forward(mut client: TcpStream, target: SocketAddr, mut fate: watch::Receiver<()>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::select! {
        biased;
        _ = fate.changed() => {}
        copied = tokio::io::copy_bidirectional(&mut client, &mut server) => return copied.map(drop),
    }
    while fate.changed().await.is_ok() {}
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::{self, ErrorKind, Read, Write};
    use std::net::{TcpListener, TcpStream};
    use std::thread;
    use std::time::Duration;

    use super::*;
    use crate::eventually;

    fn relay_to_echo_server() -> (Relay, Port) {
        let port = Port::reserve().unwrap();
        let listener = TcpListener::bind(port.address()).unwrap();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                thread::spawn(move || io::copy(&mut &stream, &mut &stream));
            }
        });
        (Relay::start(&port).unwrap(), port)
    }

    fn echo(mut stream: &TcpStream) -> Result<(), ErrorKind> {
        stream.write_all(b"x").and_then(|()| stream.read_exact(&mut [0])).map_err(|error| error.kind())
    }

    #[test]
    fn a_black_hole_silences_old_connections_and_serves_new_ones() {
        let (relay, _server) = relay_to_echo_server();
        let old = TcpStream::connect(relay.address()).unwrap();
        assert_eq!(echo(&old), Ok(()));

        relay.black_hole();
        old.set_read_timeout(Some(Duration::from_millis(300))).unwrap();
        assert_eq!(echo(&old), Err(ErrorKind::WouldBlock));
        assert_eq!(echo(&TcpStream::connect(relay.address()).unwrap()), Ok(()));
    }

    #[test]
    fn refusing_cuts_connections_until_recovery() {
        let (relay, _server) = relay_to_echo_server();
        let old = TcpStream::connect(relay.address()).unwrap();
        assert_eq!(echo(&old), Ok(()));

        relay.refuse();
        assert!(echo(&old).is_err());
        let refusal = eventually("the port is closed", || TcpStream::connect(relay.address()).err());
        assert_eq!(refusal.kind(), ErrorKind::ConnectionRefused);

        relay.recover();
        assert_eq!(echo(&TcpStream::connect(relay.address()).unwrap()), Ok(()));
    }
}
