//! Waiting for Ctrl-C.

use anyhow::Result;
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

use crate::narrator;

/// Prompts only once the handler is in place, so that a quick answer is not lost.
pub fn wait(prompt: &str) -> Result<()> {
    Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut interrupts = signal(SignalKind::interrupt())?;
        narrator::line(prompt);
        interrupts.recv().await;
        Ok(())
    })
}
