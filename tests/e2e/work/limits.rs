//! Large works, and works of many kinds.

use lab::{Agent, Lab, eventually};
use serde_json::json;

use super::fixtures::*;

#[test]
fn a_work_of_500_kb_is_applied_repaired_and_deleted() {
    let agent = joined();
    let large = agent.settings("large", &"x".repeat(300_000));
    let small: Vec<_> = (0..100).map(|at| agent.settings(&format!("small-{at}"), &"y".repeat(2000))).collect();
    agent.deliver("app", &spec(&small.iter().chain([&large]).collect::<Vec<_>>()));
    assert_eq!(agent.recorded("app").len(), 101);

    agent.edit(&large, &json!({ "data": { "key": "" } }));
    eventually("the edit is undone", || agent.live(&large)["data"] == large["data"]);
    agent.withdraw("app");
    assert_eq!(agent.managed().list(&agent.workload_path("v1", "configmaps")).len(), 0);
}

/// On a pair of its own, because so many definitions slow down every namespace's deletion.
#[test]
fn works_that_span_100_kinds_are_applied_and_each_kind_is_watched() {
    let mut agent = Agent::new(&Lab::start().unwrap(), crate::BINARY);
    agent.allow(&agent.group(), &["*"]);
    agent.start().wait_joined();
    let kinds: Vec<_> = (0..100).map(|at| format!("Kind{at}")).collect();
    for (at, kinds) in kinds.chunks(25).enumerate() {
        let manifests: Vec<_> =
            kinds.iter().flat_map(|kind| [agent.custom(kind, "one"), agent.definition(kind)]).collect();
        agent.deliver(&format!("work-{at}"), &spec(&manifests.iter().collect::<Vec<_>>()));
    }
    let objects: Vec<_> = kinds.iter().map(|kind| agent.custom(kind, "one")).collect();
    objects.iter().for_each(|object| agent.remove(object));
    for object in &objects {
        eventually("the object is back", || agent.find(object));
    }
    eventually("every kind is watched", || {
        let requests = agent.managed_requests();
        let is_watched =
            |plural: String| requests.iter().any(|r| r.is_watch() && r.code == 200 && r.resource == plural);
        kinds.iter().all(|kind| is_watched(format!("{}s", kind.to_lowercase())))
    });
}
