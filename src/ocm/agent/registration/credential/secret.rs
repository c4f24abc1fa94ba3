//! The Secret that holds the agent's hub credential, and its copy as files, which is what the clients read.

use std::{
    convert::Infallible,
    fs::{self, DirBuilder},
    io::Write as _,
    os::unix::fs::DirBuilderExt as _,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, Result};
use tokio::sync::watch;
use tracing::{info, warn};

use super::{AGENT_NAME, CLUSTER_NAME, Enrolment, HubCredential, Progress, Signing, Standing, holds_companions};
use crate::{
    ocm::{
        agent::{
            Identity, Settings, checked_cluster_name,
            registration::{Tasks, flags::Driver},
        },
        process::Process,
    },
    runtime::{
        backoff::Backoff,
        cache::Cache,
        client::{Client, Connection, DEFAULT_USER_AGENT},
        conditions::{Condition, Truth},
        secret::{self, Data, SECRETS, Secret},
        watch::Watch,
    },
};

pub struct HubSecret {
    client: Client,
    namespace: String,
    name: String,
    folder: PathBuf,
    cache: Arc<Cache<Secret>>,
    changes: watch::Receiver<()>,
}

impl HubSecret {
    /// Returns once the files are those of the Secret, if there is one.
    pub async fn open(process: &Process, name: &str, folder: &Path, tasks: &mut Tasks) -> Result<Self> {
        let client = process.management.client(DEFAULT_USER_AGENT, Some(process.rate));
        let (cache, (changed, changes)) = (Arc::<Cache<Secret>>::default(), watch::channel(()));
        let watch = Watch::new(&client, SECRETS.named(&process.home, name));
        tasks.spawn(cache.clone().follow(watch, move |_| changed.send_replace(())));
        cache.whole().await.with_context(|| format!("read Secret {}/{name}", process.home))?;
        let secret =
            Self { client, namespace: process.home.clone(), name: name.into(), folder: folder.into(), cache, changes };
        secret.mirror()?;
        Ok(secret)
    }

    /// Flags first, then what an earlier run stored, then a new name.
    pub(in super::super) fn identity(&self, settings: &Settings) -> Result<Identity> {
        let stored = |key| fs::read_to_string(self.folder.join(key)).ok().filter(|value| !value.is_empty());
        let random_id = || std::iter::repeat_with(fastrand::lowercase).take(5).collect();
        let cluster = settings
            .cluster_name
            .clone()
            .or_else(|| stored(CLUSTER_NAME))
            .unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let agent_id = settings.agent_id.clone().or_else(|| stored(AGENT_NAME)).unwrap_or_else(random_id);
        Ok(Identity { cluster: checked_cluster_name(cluster)?, agent_id })
    }

    pub async fn store(&self, credential: &HubCredential, mut issued: Data) -> Result<()> {
        issued.extend(credential.companions());
        let saved = secret::save(&self.client, &self.namespace, &self.name, &issued).await;
        self.cache.put(&saved.with_context(|| format!("write Secret {}/{}", self.namespace, self.name))?)?;
        info!(secret = self.name, "stored a hub credential");
        self.mirror()
    }

    /// Writes the kubeconfig and the names that the flags call for, and keeps any certificate.
    pub async fn put_right(&self, credential: &HubCredential) -> Result<()> {
        if self.cache.get(&self.name).is_some_and(|held| holds_companions(&held, &credential.companions())) {
            return self.mirror();
        }
        self.store(credential, Data::new()).await
    }

    /// Waits until someone else has put a usable credential in the Secret, as a restore from a backup does.
    pub async fn supplied(&self, credential: &HubCredential) {
        let is_usable = |(): &()| self.mirror().is_ok() && credential.check().is_ok();
        let _ = self.changes.clone().wait_for(is_usable).await;
    }

    fn mirror(&self) -> Result<()> {
        let Some(secret) = self.cache.get(&self.name) else { return Ok(()) };
        let write = |key: &str, content: &[u8]| -> Result<()> {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(content)?;
            file.persist(self.folder.join(key))?;
            Ok(())
        };
        for (key, content) in &secret.data {
            if fs::read(self.folder.join(key)).ok().as_ref() != Some(&content.0) {
                write(key, &content.0).with_context(|| format!("write {key} in {}", self.folder.display()))?;
            }
        }
        Ok(())
    }

    /// Follows the Secret, renews the certificate, and moves `hub` over to each new one at once.
    pub async fn keep_current(
        &self,
        credential: &HubCredential,
        signing: &Signing,
        hub: &Connection,
        standing: &Standing,
        report: &watch::Sender<Option<Condition>>,
    ) -> Infallible {
        let mut enrolment = Enrolment::new(credential.request());
        let (mut secret_changes, mut csr_changes) = (self.changes.clone(), signing.changes());
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
        loop {
            secret_changes.mark_unchanged();
            csr_changes.mark_unchanged();
            let outcome = self.renew_if_due(credential, signing, &mut enrolment, standing, report).await;
            hub.reload().await;
            match outcome {
                Ok(rest) => {
                    backoff.reset();
                    tokio::select! {
                        () = tokio::time::sleep(rest) => {}
                        _ = secret_changes.changed() => {}
                        _ = csr_changes.changed() => {}
                    }
                }
                Err(error) => {
                    let error = format!("{error:#}");
                    warn!(error, "cannot renew the hub credential; retrying");
                    standing.remark(&format!("cannot renew the credential: {error}"));
                    report.send_replace(Some(Enrolment::condition(Err(error))));
                    backoff.wait().await;
                }
            }
        }
    }

    /// Says when to look again.
    pub async fn renew_if_due(
        &self,
        credential: &HubCredential,
        signing: &Signing,
        enrolment: &mut Enrolment,
        standing: &Standing,
        report: &watch::Sender<Option<Condition>>,
    ) -> Result<Duration> {
        const UNTIL_A_CHANGE: Duration = Duration::from_mins(5);
        self.mirror()?;
        standing.remark("");
        if matches!(credential.driver, Driver::AwsIrsa { .. }) {
            return self.put_right(credential).await.map(|()| UNTIL_A_CHANGE);
        }
        let (held, companions) = (self.cache.get(&self.name), credential.companions());
        let rest = enrolment.rest(held.as_deref(), &companions);
        if !rest.is_zero() {
            // A failure can end without a new certificate of our own.
            if let Some(held) = held.filter(|_| report.borrow().as_ref().is_some_and(|c| c.status != Truth::True)) {
                report.send_replace(Some(Enrolment::condition(Ok(&held.data))));
            }
            return Ok(rest);
        }
        match enrolment.advance(signing).await? {
            Progress::Issued(issued) => {
                self.store(credential, issued.clone()).await?;
                enrolment.stored();
                report.send_replace(Some(Enrolment::condition(Ok(&issued))));
                Ok(Duration::ZERO)
            }
            Progress::Held(hold) => {
                standing.remark(&hold.to_string());
                if hold.is_stuck() {
                    report.send_replace(Some(Enrolment::condition(Err(hold.to_string()))));
                }
                Ok(UNTIL_A_CHANGE)
            }
        }
    }
}
