//! What becomes of an object that a work no longer wants. This is the only place where a workload is deleted for good.

use std::time::Duration;

use http::StatusCode;
use serde_json::Value;
use tracing::{info, warn};

use super::{
    Agent,
    live::Sight,
    memory::{Memory, Remembered},
    owner::Owner,
};
use crate::{
    ocm::api::work::{AppliedWork, DeleteOption, ObjectId},
    runtime::client::Error,
};

#[derive(Debug, PartialEq)]
enum Disposal {
    /// It is gone, or it is not this work's.
    Forget,
    /// It stays, without this work's owner reference.
    Release,
    Delete,
    /// It has been deleted, and something holds it.
    Await,
}

/// `instance` is the uid that the work applied, or empty if the reply to that write never came.
fn plan(live: &Value, instance: &str, owner: Owner<'_>, is_orphaned: bool) -> Disposal {
    if !owner.owns(live) {
        Disposal::Forget
    } else if is_orphaned || owner.shares(live) {
        Disposal::Release
    } else if !instance.is_empty() && live["metadata"]["uid"] != instance {
        Disposal::Forget
    } else if live["metadata"]["deletionTimestamp"].is_null() {
        Disposal::Delete
    } else {
        Disposal::Await
    }
}

/// The objects that are not gone yet.
#[derive(Default)]
pub struct Holds {
    /// Each names an object and what keeps it.
    pub reasons: Vec<String>,
    /// When to look again, if no watch will say.
    pub retry: Option<Duration>,
}

impl Agent {
    /// Deals with each remembered object that `is_unwanted`, and forgets it once nothing is left to do.
    pub(super) async fn dispose(
        &self,
        record: &AppliedWork,
        option: &DeleteOption,
        memory: &mut Memory,
        is_unwanted: impl Fn(&ObjectId) -> bool,
    ) -> Holds {
        let mut unwanted: Vec<_> = memory.objects.keys().filter(|id| is_unwanted(id)).cloned().collect();
        // A work may bring the role that lets the agent delete its other objects.
        unwanted.sort_by_cached_key(|id| (id.group == "rbac.authorization.k8s.io", id.clone()));
        let (mut holds, mut has_failed) = (Holds::default(), false);
        for id in unwanted {
            let Some(remembered) = memory.objects.get_mut(&id) else { continue };
            // Should the manifest come back, it is new again.
            remembered.progress = super::apply::Progress::default();
            match self.dispose_of(&id, remembered, Owner(&record.metadata), !option.owns(&id)).await {
                Ok(None) => drop(memory.objects.remove(&id)),
                Ok(Some(live)) => {
                    holds.reasons.push(format!("{id} {}", what_holds(&live)));
                    holds.retry = holds.retry.or(remembered.tracked.next_poll());
                }
                Err(error) => {
                    warn!(object = %id, %error, "cannot dispose of an object");
                    holds.reasons.push(format!("{id} cannot be deleted: {error}"));
                    has_failed = true;
                }
            }
        }
        if has_failed {
            holds.retry = holds.retry.into_iter().chain([memory.stuck.fail()]).min();
        } else {
            memory.stuck.reset();
        }
        holds
    }

    /// Returns the object while it is still to be waited for.
    async fn dispose_of(
        &self,
        id: &ObjectId,
        remembered: &Remembered,
        owner: Owner<'_>,
        is_orphaned: bool,
    ) -> Result<Option<Value>, Error> {
        let tracked = &remembered.tracked;
        // A cache may be behind. That is safe before a write, which names the version, but not before giving up.
        let (mut sight, mut is_fresh) = match tracked.observe().await {
            // A manifest that never came to an object must not hold up the work.
            Err(error) if remembered.uid.is_empty() && is_out_of_reach(&error) => return Ok(None),
            seen => (seen?, false),
        };
        loop {
            let disposal =
                sight.object().map_or(Disposal::Forget, |live| plan(live, &remembered.uid, owner, is_orphaned));
            let outcome = match (disposal, sight) {
                (Disposal::Await, Sight::Present(live)) => return Ok(Some(live.object)),
                (Disposal::Release, Sight::Present(live)) => {
                    let released = owner.write(&self.clients.other, &tracked.path(), &live.object, false).await;
                    released.inspect(|_| info!(object = %id, "released")).map(|_| None)
                }
                (Disposal::Delete, Sight::Present(live)) => {
                    let text = |field: &str| live.object["metadata"][field].as_str().unwrap_or_default();
                    let deleted =
                        self.clients.other.delete(&tracked.path(), text("uid"), text("resourceVersion")).await;
                    deleted.inspect(|_| info!(object = %id, "deleted")).and_then(|reply| {
                        let left: Value = reply.parse()?;
                        let is_held = !left["metadata"]["deletionTimestamp"].is_null();
                        if is_held { tracked.put(&reply).map(|_| Some(left)) } else { Ok(None) }
                    })
                }
                _ if is_fresh => return Ok(None),
                _ => {
                    (sight, is_fresh) = match tracked.fetch().await {
                        // The role may have gone with the work, and then the watch has the last word.
                        Err(error) if is_out_of_reach(&error) => return Ok(None),
                        seen => (seen?, true),
                    };
                    continue;
                }
            };
            match outcome {
                Err(error) if !is_fresh && (error.is_conflict() || error.is_not_found()) => {
                    (sight, is_fresh) = (tracked.fetch().await?, true);
                }
                outcome => return outcome,
            }
        }
    }
}

/// Whether asking again would get the same answer.
fn is_out_of_reach(error: &Error) -> bool {
    let is_final =
        |code| matches!(code, StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN | StatusCode::METHOD_NOT_ALLOWED);
    matches!(error, Error::BadName(_)) || error.code().is_some_and(is_final)
}

fn what_holds(live: &Value) -> String {
    // A Namespace has a second list.
    let lists = [&live["metadata"]["finalizers"], &live["spec"]["finalizers"]];
    let finalizers: Vec<_> =
        lists.into_iter().filter_map(Value::as_array).flatten().filter_map(Value::as_str).collect();
    if finalizers.is_empty() {
        "is still terminating".into()
    } else {
        format!("is held by finalizer {}", finalizers.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::runtime::object::Meta;

    #[test]
    fn only_the_very_instance_that_this_work_alone_owns_is_deleted() {
        let record = Meta { uid: "ours".into(), ..Meta::default() };
        let work = |uid| json!({ "kind": "AppliedManifestWork", "uid": uid });
        let stranger = json!({ "kind": "Widget", "uid": "w" });
        for (owners, instance, is_orphaned, expected) in [
            (json!([work("ours")]), "1", false, Disposal::Delete),
            (json!([work("ours"), stranger]), "", false, Disposal::Delete),
            (json!([work("ours")]), "2", false, Disposal::Forget),
            (json!([work("ours")]), "1", true, Disposal::Release),
            (json!([work("ours"), work("theirs")]), "1", false, Disposal::Release),
            (json!([work("theirs")]), "1", false, Disposal::Forget),
            (json!(null), "", false, Disposal::Forget),
        ] {
            let live = json!({ "metadata": { "uid": "1", "ownerReferences": owners } });
            assert_eq!(plan(&live, instance, Owner(&record), is_orphaned), expected, "{live} {instance:?}");
        }
    }
}
