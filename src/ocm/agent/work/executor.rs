//! A work's executor: an account whose rights limit what the work may apply. The agent still writes as itself.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::Notify, task::JoinSet, time::Instant};

use super::{apply::Task, hub::edition};
use crate::{
    ocm::{api::work::ServiceAccount, update},
    runtime::{
        client::{Client, Resource},
        digest::fingerprint,
        queue::{Key, Queue},
        watch::{Event, Watch},
    },
};

const RBAC: &str = "rbac.authorization.k8s.io";
const RBAC_RESOURCES: [&str; 4] = ["roles", "rolebindings", "clusterroles", "clusterrolebindings"];
/// How long an answer stands. Rights can also come from authorizers that no watch shows.
const VALID_FOR: Duration = Duration::from_mins(5);
/// Gives the API server's own RBAC cache time to take in what our watch has just seen.
const RBAC_SETTLE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
#[error("not allowed to apply the resource: executor {user} {lack}")]
pub struct NotAllowed {
    user: String,
    lack: String,
}

/// Proof that one manifest has passed.
pub struct Clearance {
    of: u64,
    until: Instant,
}

impl Clearance {
    pub fn time_left(&self) -> Duration {
        self.until.saturating_duration_since(Instant::now())
    }
}

pub struct Executors {
    client: Client,
    /// With gate `ExecutorValidatingCaches`.
    cache: Option<Arc<RightsCache>>,
    /// Started by the first work that has an executor.
    rbac_watches: OnceLock<JoinSet<Infallible>>,
}

struct RightsCache {
    queue: Arc<Queue>,
    state: Mutex<Rights>,
    changed: Notify,
}

#[derive(Default)]
struct Rights {
    /// When each review was last allowed. Refusals are held by the manifest that failed.
    allowed: HashMap<String, Instant>,
    /// The works to wake when RBAC changes.
    askers: HashSet<Key>,
    epoch: u64,
}

impl Executors {
    pub fn new(client: Client, queue: Arc<Queue>, is_cached: bool) -> Self {
        let cache = is_cached.then(|| Arc::new(RightsCache { queue, state: Mutex::default(), changed: Notify::new() }));
        Self { client, cache, rbac_watches: OnceLock::new() }
    }

    /// Changes whenever earlier answers may no longer hold.
    pub fn epoch(&self) -> u64 {
        self.cache.as_ref().map_or(0, |cache| cache.state.lock().epoch)
    }

    /// Succeeds if the work has no executor, or one that may apply this manifest.
    pub async fn clear(&self, task: &Task<'_>, clearance: &mut Option<Box<Clearance>>) -> Result<()> {
        let held = clearance.take();
        let Some(executor) = task.executor else { return Ok(()) };
        if let Some(cache) = &self.cache {
            self.rbac_watches.get_or_init(|| cache.watch(&self.client));
            cache.state.lock().askers.insert(task.key.clone());
        }
        let of = fingerprint((edition(task.work), self.epoch()));
        if let Some(held) = held.filter(|held| held.of == of && !held.time_left().is_zero()) {
            *clearance = Some(held);
            return Ok(());
        }

        let subject = executor.subject.as_ref().filter(|subject| subject.kind == "ServiceAccount");
        let account = subject.and_then(|subject| subject.service_account.as_ref());
        let account = account.context("spec.executor.subject needs type ServiceAccount and a serviceAccount")?;
        let user = format!("system:serviceaccount:{}:{}", account.namespace, account.name);
        for verb in ["create", "update", "patch", "get"].into_iter().chain(task.wanted.is_owned.then_some("delete")) {
            let allowed = self.may(&user, account, verb, task).await.context("review the executor's rights")?;
            ensure!(allowed, NotAllowed { user, lack: format!("may not {verb} {}", task.id) });
        }
        if task.id.group == RBAC && RBAC_RESOURCES.contains(&task.id.resource.as_str()) {
            self.refuse_escalation(user, task).await?;
        }
        *clearance = Some(Box::new(Clearance { of, until: Instant::now() + VALID_FOR }));
        Ok(())
    }

    /// Forgets a work that is gone.
    pub fn forget(&self, key: &Key) {
        self.cache.iter().for_each(|cache| _ = cache.state.lock().askers.remove(key));
    }

    async fn may(&self, user: &str, account: &ServiceAccount, verb: &str, task: &Task<'_>) -> Result<bool> {
        let review = json!({ "spec": {
            "user": user,
            "groups": ["system:serviceaccounts", format!("system:serviceaccounts:{}", account.namespace), "system:authenticated"],
            "resourceAttributes": {
                "verb": verb,
                "group": task.id.group,
                "version": task.meta.version,
                "resource": task.id.resource,
                "namespace": task.id.namespace,
                "name": task.id.name,
            },
        }});
        let (question, epoch) = (review.to_string(), self.epoch());
        let is_fresh = |at: &Instant| at.elapsed() < VALID_FOR;
        if self.cache.as_ref().is_some_and(|cache| cache.state.lock().allowed.get(&question).is_some_and(is_fresh)) {
            return Ok(true);
        }
        let reply = self.client.create(&Resource::of::<SubjectAccessReview>().collection(""), &review).await?;
        let is_allowed = reply.parse::<Value>()?["status"]["allowed"] == true;
        if let Some(cache) = self.cache.as_ref().filter(|_| is_allowed && epoch == self.epoch()) {
            let allowed = &mut cache.state.lock().allowed;
            if allowed.len() == allowed.capacity() {
                allowed.retain(|_, at| is_fresh(at));
            }
            allowed.insert(question, Instant::now());
        }
        Ok(is_allowed)
    }

    /// The right to write a role is not the right to grant what is in it. Only the server can tell the two apart.
    async fn refuse_escalation(&self, user: String, task: &Task<'_>) -> Result<()> {
        let resource = Resource {
            group: RBAC.into(),
            version: task.meta.version.clone().into(),
            plural: task.id.resource.clone().into(),
        };
        let trial = resource.collection(&task.id.namespace).query("dryRun", "All");
        match self.client.impersonating(&user).create(&trial, &update::created(task.wanted.body())?).await {
            Err(error) if error.is_forbidden() => {
                Err(NotAllowed { user, lack: format!("would escalate: {error}") }.into())
            }
            Err(error) if !error.is_conflict() => Err(error.into()),
            _ => Ok(()),
        }
    }
}

impl RightsCache {
    /// Keeps nothing of what it sees: any change at all makes every answer doubtful.
    fn watch(self: &Arc<Self>, client: &Client) -> JoinSet<Infallible> {
        let follow = |plural| {
            let (cache, watch) = (self.clone(), Watch::new(client, Resource::new(RBAC, "v1", plural).collection("")));
            async move {
                let mut sink = |event: Event<'_>| {
                    if matches!(event, Event::Present(_) | Event::Deleted(_) | Event::Listed(_)) {
                        cache.changed.notify_one();
                    }
                };
                watch.run(&mut sink).await
            }
        };
        let mut tasks: JoinSet<_> = RBAC_RESOURCES.into_iter().map(follow).collect();
        tasks.spawn(self.clone().expire());
        tasks
    }

    async fn expire(self: Arc<Self>) -> Infallible {
        loop {
            self.changed.notified().await;
            tokio::time::sleep(RBAC_SETTLE).await;
            let mut rights = self.state.lock();
            rights.epoch += 1;
            rights.allowed.clear();
            rights.askers.iter().for_each(|key| self.queue.add(key.clone()));
        }
    }
}
