//! The programs of the two pods that the controller starts on a node.

mod containers;
pub mod mount;

use anyhow::Result;

use crate::runtime::shutdown::Shutdown;

/// Where a holder has its disk.
pub const DISK_PATH: &str = "/disk";

/// A holder only has to exist. As a container's first process it would ignore a signal that it does not wait for.
pub async fn hold() -> Result<()> {
    let shutdown = Shutdown::default();
    shutdown.unless_requested(shutdown.on_signals()).await.unwrap_or(Ok(()))
}
