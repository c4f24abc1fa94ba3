//! Where the access key comes from, and how it is kept fresh.

mod addon;

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, Result, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    process::Command,
    sync::Notify,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use super::{
    api::{Key, encode},
    config::Config,
    fields::Fields,
    metadata::Metadata,
    variable,
};
use crate::runtime::{backoff::Backoff, files, pod};

const PERIOD: Duration = Duration::from_mins(10);
/// However often the cloud doubts the key, its source is not asked more often than this.
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
const PROGRAM_TIMEOUT: Duration = Duration::from_secs(30);

/// Chosen once, at start.
pub enum Source {
    AddonToken,
    /// The cloud config, else the environment. With a `uid`, the program `servicetoken` trades the key for another.
    Key {
        config: PathBuf,
        trades_in: Option<String>,
    },
    RamRole(Metadata),
}

pub struct Grant {
    key: Key,
    expires: Option<Timestamp>,
}

impl Source {
    pub fn choose(config: &Config, path: &Path, region: &str, metadata: Metadata) -> Result<Self> {
        let (source, name) = if pod::path(addon::PATH).exists() {
            (Self::AddonToken, addon::PATH)
        } else if config.key()?.is_some() {
            let trades_in = config.uid.is_some().then(|| region.into());
            (
                Self::Key { config: path.into(), trades_in },
                if config.uid.is_some() { "servicetoken" } else { "cloud config" },
            )
        } else if environment_key().is_some() {
            (Self::Key { config: path.into(), trades_in: None }, "environment")
        } else {
            (Self::RamRole(metadata), "RAM role")
        };
        info!(source = name, "reading credentials");
        Ok(source)
    }

    pub async fn fetch(&self) -> Result<Grant> {
        match self {
            Self::AddonToken => {
                let read = || addon::parse(&files::read_text(&pod::path(addon::PATH))?, Timestamp::now());
                read().context(addon::PATH)
            }
            Self::Key { config, trades_in } => {
                let config = Config::read(config)?;
                let key = config.key()?.or_else(environment_key).context("the cloud config no longer has a key")?;
                match trades_in.as_deref().zip(config.uid) {
                    Some(_) if pod::copy().is_some() => {
                        bail!("with --from no program is run, not even servicetoken: pass a --cloud-config without uid")
                    }
                    Some((region, uid)) => trade(&key, &uid, region).await.context("run servicetoken"),
                    None => Ok(Grant { key, expires: None }),
                }
            }
            Self::RamRole(metadata) => {
                let role = metadata.line("ram/security-credentials/").await;
                let role = role.context("no access key is configured, and the instance's RAM role is unknown")?;
                let text = metadata.text(&format!("ram/security-credentials/{}", encode(&role))).await?;
                Grant::parse(&text, ["AccessKeyId", "AccessKeySecret", "SecurityToken"]).context("the RAM role's key")
            }
        }
    }
}

fn environment_key() -> Option<Key> {
    Some(Key { id: variable("ACCESS_KEY_ID")?, secret: variable("ACCESS_KEY_SECRET")?, token: None })
}

async fn trade(key: &Key, uid: &str, region: &str) -> Result<Grant> {
    let arguments = [("uid", uid), ("key", &key.id), ("secret", &key.secret), ("region", region)];
    let mut command = Command::new("servicetoken");
    command.args(arguments.map(|(name, value)| format!("--{name}={value}"))).stdin(Stdio::null()).kill_on_drop(true);
    let output = timeout(PROGRAM_TIMEOUT, command.output()).await.context("it took too long")??;
    ensure!(output.status.success(), "{}", output.status);
    Grant::parse(&String::from_utf8_lossy(&output.stdout), ["accesskey", "accessSecret", "token"]).context("its output")
}

impl Grant {
    fn parse(text: &str, [id, secret, token]: [&str; 3]) -> Result<Self> {
        let fields = Fields::parse(text)?;
        let key = Key { id: fields.required(id)?, secret: fields.required(secret)?, token: fields.text(token)? };
        Ok(Self { key, expires: expiry(&fields) })
    }
}

/// As in the Go program, a time that cannot be read is no reason to refuse the key.
fn expiry(fields: &Fields) -> Option<Timestamp> {
    fields.text("expiration").ok()??.parse().ok()
}

/// Half of the key's remaining life, at most the period. A source that hands out expired keys is asked at leisure.
fn pause_before_refresh(expires: Option<Timestamp>, now: Timestamp) -> Duration {
    let life = |expires: Timestamp| Duration::try_from(expires.duration_since(now)).unwrap_or(Duration::from_secs(20));
    expires.map_or(PERIOD, |expires| (life(expires) / 2).min(PERIOD))
}

/// The key in use.
pub struct Keyring {
    key: Mutex<Arc<Key>>,
    doubted: Notify,
}

impl Keyring {
    /// The keyring, and the task that keeps it fresh. A failed refresh leaves the old key in place.
    pub fn new(source: Source, Grant { key, mut expires }: Grant) -> (Arc<Self>, impl Future<Output = Infallible>) {
        let keyring = Arc::new(Self { key: Mutex::new(Arc::new(key)), doubted: Notify::new() });
        let shared = keyring.clone();
        let refresh = async move {
            loop {
                let pause = pause_before_refresh(expires, Timestamp::now());
                let _ = tokio::join!(sleep(SHORTEST_PERIOD), timeout(pause, keyring.doubted.notified()));
                let mut backoff = RETRY;
                let grant = loop {
                    match source.fetch().await {
                        Ok(grant) => break grant,
                        Err(error) => {
                            warn!(error = format!("{error:#}"), "cannot refresh the credentials; keeping the old");
                        }
                    }
                    backoff.wait().await;
                };
                expires = grant.expires;
                *keyring.key.lock() = Arc::new(grant.key);
            }
        };
        (shared, refresh)
    }

    pub fn current(&self) -> Arc<Key> {
        self.key.lock().clone()
    }

    /// Asks for a refresh now, because the cloud has refused the key.
    pub fn doubt(&self) {
        self.doubted.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_refreshed_before_it_expires_and_at_least_every_ten_minutes() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (expires, pause) in [(None, 600), (Some(21_600), 600), (Some(60), 30), (Some(-5), 10)] {
            assert_eq!(pause_before_refresh(expires.map(at), at(0)).as_secs(), pause, "{expires:?}");
        }
    }
}
