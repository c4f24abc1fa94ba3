//! Loopback ports that nothing else takes between choosing one and listening on it.
//!
//! Binding port 0 and closing it again races with every other test and every outgoing connection. So ports come from
//! below the kernel's ephemeral range, and labs in different processes keep out of each other's way by holding the UDP
//! port of the same number: a lock that needs no file and dies with its process.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use tokio::net::TcpSocket;

const RANGE: Range<u16> = 20_000..30_000;

/// Only moves forward, so that a test does not inherit the address, and with it the hub hash, of a finished one.
static CURSOR: AtomicUsize = AtomicUsize::new(0);

/// A TCP port on 127.0.0.1, reserved until dropped. Displays as `127.0.0.1:PORT`.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        RANGE
            .filter_map(|_| RANGE.cycle().nth(CURSOR.fetch_add(1, Ordering::Relaxed) % RANGE.len()))
            .find_map(|number| Self::claim((Ipv4Addr::LOCALHOST, number).into()).ok())
            .with_context(|| format!("no free loopback port in {RANGE:?}"))
    }

    fn claim(address: SocketAddr) -> std::io::Result<Self> {
        let port = Self { address, _lock: UdpSocket::bind(address)? };
        port.bind()?;
        Ok(port)
    }

    /// Fails if another program listens here.
    pub(crate) fn bind(&self) -> std::io::Result<TcpSocket> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(self.address)?;
        Ok(socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_port_cannot_be_claimed_again_but_can_be_listened_on() {
        let port = Port::reserve().unwrap();
        assert!(Port::claim(port.address()).is_err());
        assert!(std::net::TcpListener::bind(port.address()).is_ok());
    }
}
