//! A transport that follows its source: rotated tokens and certificates apply without a restart.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, timeout},
};
use tracing::{info, warn};

use super::{Client, Rate, Source, transport::Transport};
use crate::runtime::files;

/// A rebuild may run an exec plugin, so a server that keeps refusing must not cause one for each request.
const REBUILD_AT_MOST_EVERY: Duration = Duration::from_secs(5);
/// An exec plugin that hangs must not hold up every later reload.
const BUILD_TIMEOUT: Duration = Duration::from_mins(1);

pub struct Connection {
    source: Source,
    transport: watch::Sender<Arc<Transport>>,
    /// When a failure last forced a rebuild. Held during every reload, so that they do not overlap.
    rebuilt: Mutex<Option<Instant>>,
}

impl Connection {
    pub async fn open(source: Source) -> Result<Arc<Self>> {
        let transport = watch::Sender::new(build(source.clone()).await?);
        let connection = Arc::new(Self { source, transport, rebuilt: Mutex::new(None) });
        let follower = Arc::downgrade(&connection);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(files::POLL_PERIOD).await;
                let Some(connection) = follower.upgrade() else { return };
                connection.reload().await;
            }
        });
        Ok(connection)
    }

    /// A client with a token bucket of its own, or none.
    pub fn client(self: &Arc<Self>, user_agent: &'static str, rate: Option<Rate>) -> Client {
        Client::new(self.clone(), user_agent, rate)
    }

    /// The server's host and port.
    pub fn host(&self) -> String {
        self.transport.borrow().server.authority().map(ToString::to_string).unwrap_or_default()
    }

    /// The authorities that the server is checked against, as PEM.
    pub fn authorities(&self) -> Option<Vec<u8>> {
        self.transport.borrow().credentials.authorities.clone()
    }

    /// Switches to the credentials on disk if they differ. Running watches move over too.
    pub async fn reload(&self) {
        let _no_overlap = self.rebuilt.lock().await;
        self.reload_if_changed().await;
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Arc<Transport>> {
        self.transport.subscribe()
    }

    pub(super) fn current(&self) -> Arc<Transport> {
        self.transport.borrow().clone()
    }

    /// Gives up on `failed`, whose credentials or connections have stopped working. True if there is a newer one.
    pub(super) async fn replace(&self, failed: &Arc<Transport>) -> bool {
        let is_current = || Arc::ptr_eq(failed, &self.transport.borrow());
        let mut rebuilt = self.rebuilt.lock().await;
        if is_current() {
            self.reload_if_changed().await;
        }
        if is_current() && rebuilt.is_none_or(|at| at.elapsed() >= REBUILD_AT_MOST_EVERY) {
            *rebuilt = Some(Instant::now());
            self.rebuild().await;
        }
        !is_current()
    }

    async fn reload_if_changed(&self) {
        match self.source.load() {
            Ok(settings) if settings.credentials == self.transport.borrow().credentials => {}
            Ok(_) => {
                info!(server = %self.current().server, "credentials changed");
                self.rebuild().await;
            }
            Err(error) => warn!(error = format!("{error:#}"), "keeping the credentials in use"),
        }
    }

    async fn rebuild(&self) {
        match build(self.source.clone()).await {
            // Caches, names and hashes belong to the first server. Another needs a restart.
            Ok(transport) if transport.server != self.current().server => {
                warn!(server = %transport.server, "the kubeconfig names another server: restart to use it");
            }
            Ok(transport) => drop(self.transport.send_replace(transport)),
            Err(error) => warn!(error = format!("{error:#}"), "keeping the credentials in use"),
        }
    }
}

async fn build(source: Source) -> Result<Arc<Transport>> {
    let build = move || {
        let settings = source.load()?;
        let server = settings.config.cluster_url.clone();
        Transport::new(settings).map(Arc::new).with_context(|| format!("set up a client for {server}"))
    };
    timeout(BUILD_TIMEOUT, tokio::task::spawn_blocking(build)).await.context("the exec plugin did not finish")??
}
