//! Orderly exit: the first signal drains, the second aborts.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

/// Leaves time to release the lease inside the ten seconds that the Go programs allow themselves.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// For a command that has files to remove before it ends. From this call on, no such signal ends the process.
pub fn interruption() -> Result<impl Future<Output = anyhow::Error>> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup(), SignalKind::quit()];
    let mut signals = kinds.into_iter().map(signal).collect::<Result<Vec<_>, _>>()?;
    Ok(async move {
        futures::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
        anyhow::anyhow!("stopped by a signal")
    })
}

#[derive(Clone, Default)]
pub struct Shutdown(CancellationToken);

impl Shutdown {
    /// Requested with this one, and also by itself.
    pub fn child(&self) -> Self {
        Self(self.0.child_token())
    }

    pub fn request(&self) {
        self.0.cancel();
    }

    pub fn is_requested(&self) -> bool {
        self.0.is_cancelled()
    }

    pub async fn requested(&self) {
        self.0.cancelled().await;
    }

    /// Runs `work` only until shutdown is requested.
    pub fn unless_requested<T>(&self, work: impl Future<Output = T>) -> impl Future<Output = Option<T>> {
        // Boxed, or each future that wraps it would hold room for another copy.
        self.0.run_until_cancelled(Box::pin(work))
    }

    /// Gives `work` a few seconds past the request to end by itself.
    pub async fn drain(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let deadline = async {
            self.requested().await;
            tokio::time::sleep(DRAIN_TIMEOUT).await;
        };
        tokio::select! {
            outcome = work => outcome,
            () = deadline => {
                warn!("abandoning work that did not finish in time");
                Ok(())
            }
        }
    }

    /// Runs `work`, which the first signal asks to stop and the second stops.
    pub async fn by_signal(work: impl AsyncFnOnce(&Self) -> Result<()>) -> Result<()> {
        let shutdown = Self::default();
        tokio::select! {
            biased;
            outcome = shutdown.on_signals() => outcome,
            outcome = Box::pin(work(&shutdown)) => outcome,
        }
    }

    /// Ends, with an error, only at the second signal.
    pub async fn on_signals(&self) -> Result<()> {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut next = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        next().await;
        info!("shutting down");
        self.request();
        next().await;
        bail!("stopped by a second signal")
    }
}
